"""The search under a caller's own transformations."""

import dataclasses
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import jaxmix as jm
from jaxmix.compat import enable_x64
from tests.engine.jobs import FULL, JOBS, PAIR, SLOW_JOBS, TRUTH

KEY = jax.random.key(0)


def chosen_k(key):
    return jm.core.select(TRUTH.sample(1000, seed=key), key=key, max_k=5).k


@pytest.mark.slow
def test_jit_of_vmap_chooses_as_the_host_api_does():
    keys = jax.random.split(KEY, 500)
    chosen = jax.jit(jax.vmap(chosen_k))(keys)
    datasets = jax.vmap(lambda key: TRUTH.sample(1000, seed=key))(keys)
    expected = jm.select_many(datasets, max_k=5).k
    assert len(set(expected)) > 1  # The truth is close enough to call that the choice varies.
    assert (chosen == expected).mean() >= 0.98


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_it_lowers_with_no_callback(platform, pretend):
    pretend()
    traced = jax.jit(jax.vmap(chosen_k)).trace(jax.random.split(KEY, 4))
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert "stablehlo.while" in text
    assert not re.findall(r"callback|infeed|outfeed|stablehlo\.(?:send|recv)|[<x]f64>", text)


@pytest.mark.slow
@pytest.mark.parametrize("job", JOBS | SLOW_JOBS)
@pytest.mark.sweep(2)
def test_every_model_under_scan_and_vmap_reaches_the_host_apis_fit(job):
    tables, options = (JOBS | SLOW_JOBS)[job]
    expected = jm.select(**tables, **FULL | options, max_k=2)

    def select(_, tables):
        return None, jax.vmap(lambda each: jm.core.select(**each, **options, key=KEY, max_k=2))(
            tables
        )

    stacked = {name: np.float32(table)[None, None] for name, table in tables.items()}
    found = jax.tree.map(lambda leaf: leaf[0, 0], jax.lax.scan(select, None, stacked)[1])
    assert found.k == expected.k == 2
    assert found.scores.dtype == jnp.float32
    assert jm.Status.names(found.statuses).tolist() == ["converged"] * 2
    np.testing.assert_allclose(found.scores, expected.scores, atol=0.1)
    given = {name: table for name, table in tables.items() if name != "x"}
    own = found.best.mixture.log_prob(tables["x"], **given).sum()
    assert own == pytest.approx(float(found.best.log_likelihood), abs=0.01)


@pytest.mark.slow
def test_every_model_passes_the_checks_of_shard_map():
    """In a process of its own, which has two devices."""
    command = [sys.executable, "-m", "tests.engine.sharded"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.fixture(scope="module")
def select():
    def run(x, weight):
        return jm.core.select(x, key=KEY, max_k=3, sample_weight=weight)

    return jax.jit(run)


@pytest.mark.slow
def test_the_result_is_a_pytree_of_padded_mixtures(select):
    found = select(PAIR, np.ones(200))
    assert (found.k, found.mixtures.loc.shape, found.needs_precision) == (2, (3, 3), False)
    assert (found.mixtures.weights > 0).sum(1).tolist() == [1, 2, 3]
    totals = jax.vmap(lambda mixture: mixture.log_prob(PAIR).sum())(found.mixtures)
    np.testing.assert_allclose(totals, found.log_likelihoods, rtol=1e-5)
    one = stats.norm.logpdf(PAIR, PAIR.mean(), PAIR.std()).sum()
    assert found.scores[0] == pytest.approx(2 * np.log(200) - 2 * one, rel=1e-5)
    np.testing.assert_array_equal(found.best.mixture.loc, found.mixtures.loc[1])


@pytest.mark.slow
def test_rows_with_no_weight_or_no_value_are_left_out(select):
    x, weight = np.r_[np.nan, 1e6, PAIR[2:]], np.r_[1, 0, np.ones(198)]
    expected = jm.select(PAIR[2:], max_k=3)
    assert select(x, weight).scores[1] == pytest.approx(expected.scores[1], abs=0.01)


@pytest.mark.parametrize(
    ("x", "statuses"),
    [
        (np.full(200, 0.1), ["invalid"] * 3),
        (np.r_[np.inf, PAIR[1:]], ["invalid"] * 3),
        (np.full(200, np.nan), ["invalid"] * 3),
        (np.arange(200.0) % 3, ["converged", "infeasible", "infeasible"]),
    ],
)
def test_what_cannot_be_fitted_has_a_status(select, x, statuses):
    found = select(x, np.ones(200))
    assert jm.Status.names(found.statuses).tolist() == statuses
    assert found.k == statuses.count("converged")
    assert np.isinf(found.scores[1:]).all()


def test_a_negative_weight_is_invalid(select):
    assert select(PAIR, np.r_[-1, np.ones(199)]).k == 0


def test_data_that_float32_cannot_resolve_is_flagged(select):
    assert select(PAIR + 1e6 * (np.arange(200) % 2), np.ones(200)).needs_precision


@pytest.mark.slow
def test_a_batch_of_fits_has_each_data_sets_own_gradient():
    def upper_means(batch):
        return jax.vmap(lambda x: jm.core.fit(x, 2, key=KEY).mixture.loc[1])(batch).sum()

    # Clusters so far apart share no row, so a mean is that of its own 100.
    batch = PAIR + np.array([[20], [-40]]) * (np.arange(200) % 2)
    is_upper = batch > batch.mean(1, keepdims=True)
    np.testing.assert_allclose(jax.jit(jax.grad(upper_means))(batch), is_upper / 100, atol=1e-4)


@pytest.mark.slow
def test_it_keeps_the_precision_that_it_is_given():
    with enable_x64(True):
        for dtype in np.float32, np.float64:
            found = jm.core.fit(PAIR.astype(dtype), 2, key=KEY, family=jm.StudentT())
            assert {leaf.dtype for leaf in jax.tree.leaves(found[:3])} == {np.dtype(dtype)}
            assert found.converged


@pytest.mark.parametrize("entry", [jm.select, jm.select_many, lambda x: jm.fit(x, 2)])
def test_the_host_api_points_a_tracer_to_the_core(entry):
    with pytest.raises(TypeError, match=r"use jm\.core\.select"):
        jax.jit(entry)(PAIR.reshape(2, 100))


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.zeros((2, 3, 4)), {}, "use jax.vmap"),
        (PAIR, {"covariates": PAIR[:9]}, "Give covariates a row for each"),
        (PAIR, {"seed": 0}, "Unknown option 'seed'"),
        (PAIR, {"max_k": 0}, "max_k"),
        (PAIR, {"missing": 1}, "missing must be"),
        (PAIR.reshape(100, 2), {"family": jm.Laplace()}, "univariate"),
    ],
)
def test_bad_calls_are_named(x, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jm.core.select(x, key=KEY, **options)


# Derivatives.

START = jm.Mixture(jm.Gaussian(), [0.5, 0.5], [0.0, 3.0], [1.0, 1.0])
OVERLAPPING = PAIR - 3 * (np.arange(200) % 2)
DIRECTION = np.random.default_rng(1).normal(size=200)


def scipy_maximum(x):
    def loss(v):
        return -np.log(stats.norm.pdf(x[:, None], v[1:3], v[3:]) @ [v[0], 1 - v[0]]).sum()

    start = optimize.minimize(loss, [0.5, 0, 3, 1, 1], method="Nelder-Mead").x
    return optimize.root(lambda v: [loss(v + h) - loss(v - h) for h in 1e-5 * np.eye(5)], start).x


@pytest.mark.slow
def test_shifting_the_data_shifts_the_means_alone():
    x = jnp.asarray(OVERLAPPING)
    _, moved = jax.jvp(lambda x: jm.core.maximise(START, x)[:2], (x,), (jnp.ones_like(x),))
    np.testing.assert_allclose(moved[0].loc, 1, atol=1e-3)
    np.testing.assert_allclose([moved[0].scale, moved[0].weights], 0, atol=1e-3)
    assert moved[1] == pytest.approx(0, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("entry", ["maximise", "fit", "select"])
def test_both_modes_agree_with_differences_of_scipys_maxima(entry):
    up, down = (scipy_maximum(OVERLAPPING + h * DIRECTION) for h in (1e-3, -1e-3))
    exact = {"key": KEY, "estimator": jm.EM(tol=1e-9)}

    def parameters(h):
        x = OVERLAPPING + h * DIRECTION
        mixture = {
            "maximise": lambda: jm.core.maximise(START, x, tol=1e-9),
            "fit": lambda: jm.core.fit(x, 2, **exact),
            "select": lambda: jm.core.select(x, max_k=3, **exact).best,
        }[entry]().mixture
        return jnp.r_[mixture.weights[0], mixture.loc[:2], mixture.scale[:2]]

    with enable_x64(True):
        for mode in jax.jacfwd, jax.jacrev:
            np.testing.assert_allclose(mode(parameters)(0.0), (up - down) / 2e-3, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("job", [job for job in JOBS | SLOW_JOBS if job != "counts"])
@pytest.mark.sweep(3)
def test_every_models_gradient_agrees_with_differences_of_its_fits(job):
    tables, options = (JOBS | SLOW_JOBS)[job]
    estimator = options.get("estimator", jm.EM())
    options = options | {"estimator": dataclasses.replace(estimator, tol=1e-12)}
    direction = np.random.default_rng(2).normal(size=tables["x"].shape)

    def outline(h):
        found = jm.core.fit(**tables | {"x": tables["x"] + h * direction}, k=2, key=KEY, **options)
        parameters = jax.tree.leaves(found.mixture)
        return found.log_likelihood / 100 + sum(jnp.sin(leaf).sum() for leaf in parameters)

    with enable_x64(True):
        outline = jax.jit(jax.value_and_grad(outline))
        (up, _), (_, slope), (down, _) = map(outline, (1e-4, 0.0, -1e-4))
        assert float(slope) == pytest.approx(float(up - down) / 2e-4, rel=0.02, abs=2e-3)


@pytest.mark.slow
def test_an_order_with_no_fit_does_not_spoil_the_gradient():
    def total(x):
        return jm.core.select(x, key=KEY, max_k=3).log_likelihoods[0]

    x = jnp.array([0.0, 1.0, 3.0])
    np.testing.assert_allclose(jax.grad(total)(x), (x.mean() - x) / x.var(), rtol=1e-4)

"""The search finds the maximum, and says "converged" only of one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxmix as jm
from bench import maxima, references
from bench.densities import MARRON_WAND, TIGHT_CLUSTER, TWO_NORMALS, TWO_SPHERES, unequal_clusters
from jaxmix.solvers.loop import Evaluation, Goal, Iterate, solve
from jaxmix.solvers.newton import Newton

SEED = 1618
slow = pytest.mark.slow


def assert_rate(successes, promised):
    """Fails if the rate is significantly lower; `bench.maxima` measures it closely."""
    assert stats.binom.cdf(np.sum(successes), len(successes), promised) > 0.02


@pytest.mark.parametrize(
    ("truth", "n", "sets"),
    [
        (TWO_NORMALS, 200, 20),
        pytest.param(TWO_NORMALS, 2000, 40, marks=slow),
        pytest.param(TWO_NORMALS, 20_000, 15, marks=slow),
        pytest.param(TWO_SPHERES, 1000, 40, marks=slow),
    ],
    ids=["200", "2,000", "20,000", "three columns"],
)
def test_scipy_gains_nothing_from_a_converged_fit(truth, n, sets):
    gains = np.hstack(maxima.gains(truth, n, sets, SEED, max_k=9 if n == 200 else 6))
    assert len(gains) > 3 * sets
    assert_rate(gains < 0.05, 0.98)


def test_the_references_see_a_short_fit():
    [x] = maxima.draws(TWO_NORMALS, 500, 1, SEED)
    top = TWO_NORMALS.log_prob(x).sum() + (gain := references.gain(TWO_NORMALS, x))
    assert gain > 0.2
    assert references.bic_from(TWO_NORMALS, x) == pytest.approx(5 * np.log(500) - 2 * top, abs=0.05)


@pytest.mark.parametrize(
    ("name", "n"),
    [
        pytest.param(name, n, marks=() if n == 1000 and "comb" in name else slow)
        for name in MARRON_WAND
        for n in (1000, 20_000)
    ],
)
def test_marron_and_wands_densities(name, n):
    assert_rate(maxima.shortfalls(MARRON_WAND[name], n, 40 if n == 1000 else 6, SEED) < 1, 0.95)


@slow
def test_a_tight_cluster_in_a_wide_field():
    assert_rate(maxima.shortfalls(TIGHT_CLUSTER, 5040, 30, SEED) < 1, 0.95)


@slow
def test_fifteen_unequal_clusters():
    truths = [unequal_clusters(15, np.random.default_rng([SEED, i])) for i in range(6)]
    assert_rate([maxima.shortfalls(truth, 5000, 1, SEED, 20)[0] < 1 for truth in truths], 0.95)


@slow
def test_digits():
    ours, theirs = maxima.digits(5)
    assert np.median(ours) >= np.median(theirs)


@slow
@pytest.mark.parametrize("name", ["bimodal", "claw", "asymmetric claw"])
def test_a_fit_does_not_hang_on_max_k(name):
    datasets = maxima.draws(MARRON_WAND[name], 1000, 30, SEED)
    few, many = (jm.select_many(datasets, max_k=top, prune=False) for top in (4, 6))
    assert_rate((abs(few.log_likelihoods - many.log_likelihoods[:, :4]) < 0.01).all(1), 0.99)
    is_own = few.statuses[:, 3] != "redundant"
    apart = jm.fit_many(datasets, 4).log_likelihoods - few.log_likelihoods[:, 3]
    assert_rate(abs(apart[is_own]) < 0.01, 0.99)


@slow
def test_the_test_reads_the_tables_likelihoods():
    for x in maxima.draws(TWO_NORMALS, 300, 5, SEED):
        result = jm.select(x, max_k=4)
        test = result.lrt(19)
        implied = 2 * np.diff(result.finished().log_likelihoods)[: len(test.orders)]
        np.testing.assert_allclose(test.statistics, implied, atol=0.01)


def test_one_component_and_distant_ones_have_their_closed_forms():
    [x] = maxima.draws(TWO_NORMALS, 300, 1, SEED)
    one = jm.select(x).fits[1].mixture
    np.testing.assert_allclose([*one.loc, *one.scale], [x.mean(), x.std()], rtol=1e-7)
    two = jm.select(np.r_[x, 100 + x[:100]]).fits[2].mixture
    np.testing.assert_allclose(
        [*two.weights, *two.scale], [0.75, 0.25, x.std(), x[:100].std()], rtol=1e-6
    )


@slow
def test_a_parameter_on_a_bound_is_named():
    x = np.random.default_rng(SEED).random(500)
    fit = jm.fit(x, 1, family=jm.StudentT())
    assert fit.on_bounds == {"df": (0,)}
    assert "df" in repr(fit).splitlines()[-1]
    apart = np.r_[0.1 * x, 9 + 10 * x]
    assert jm.fit(apart, 2, bounds=jm.Bounds(scale=(0.5, 100))).on_bounds == {"scale": (0,)}
    assert jm.fit(apart, 2).on_bounds == {}


@pytest.mark.parametrize(("high", "expected"), [(np.inf, [0, 0.5**0.5]), (0.5, [0, 0.5])])
def test_newton_leaves_a_saddle_and_keeps_to_its_box(high, expected):
    def height(theta):
        return -(theta[0, 0] ** 2) + theta[0, 1] ** 2 - theta[0, 1] ** 4

    def evaluate(theta, _):
        here, ones = Iterate.unevaluated(theta), jnp.ones_like(theta)
        return Evaluation(
            here._replace(objective=height(theta)),
            None,
            ones,
            jax.grad(height)(theta),
            box=jnp.stack([-np.inf * ones, high * ones]),
            reach=ones,
            information=-jax.hessian(height)(theta).reshape(2, 2),
        )

    found = solve(Newton(), evaluate, jnp.array([[0.3, 1e-3]]), Goal(1e-6, 100))
    np.testing.assert_allclose(found.theta[0], expected, atol=2e-3)
    assert found.remaining < 1e-6

"""An accelerator's way of working, forced on whatever device there is."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmix as jm
from bench.transfers import counting_transfers
from jaxmix.studies import Scenario
from jaxmix.studies.truths import Source
from tests.engine.jobs import PAIR, TRUTH

LINES = jm.Mixture(jm.Gaussian(), [0.5, 0.5], coef=[[0, 2], [1, -2]], scale=0.3)
COLUMNS = jm.Mixture(jm.Gaussian(), [0.5, 0.5], [[0, 0], [5, 5]], scale=1.0)


def normal(key, n):
    return jax.random.normal(key, (n,))


def awkward(key, n):
    """In turn: plain, with a gross outlier, rounded, constant, and with a far, narrow cluster."""
    x, kind = normal(key, n) + 6 * (np.arange(n) % 2), jax.random.randint(key, (), 0, 5)
    return jnp.stack([x, x.at[0].set(1e4), x.round(), 0 * x, x + 1e8 * (np.arange(n) % 2)])[kind]


def across_the_grain(key, n):
    x = COLUMNS.sample(n, seed=key) @ jnp.array([[1, 1], [0, 0.01]])
    return x.at[0, 1].add(4 * jax.random.bernoulli(key))


def study(truth, replicates=16, **options):
    return jm.study(truth, 300, replicates, max_k=2, seed=3, progress=False, **options)


@pytest.mark.slow
def test_a_chunk_of_a_study_is_one_upload_and_one_download_of_its_records(pretend, monkeypatch):
    pretend()
    study(TRUTH)
    monkeypatch.setattr(Source, "traced", lambda *_: pytest.fail("It was traced again."))
    with counting_transfers() as moved:
        study(jm.Mixture(jm.Gaussian(), TRUTH.weights, TRUTH.loc + 1, 2.0))
    assert (len(moved.uploads), len(moved.downloads)) == (1, 1)
    assert max(moved.uploads + moved.downloads) < 16 * 300 * 8 / 10


@pytest.mark.slow
@pytest.mark.parametrize(
    "work",
    [
        lambda result: jm.select_many(PAIR + np.arange(16)[:, None], max_k=2),
        lambda result: result.bootstrap(16),
        lambda result: result.bootstrap(16, method="parametric"),
    ],
    ids=["select_many", "resamples", "draws"],
)
def test_so_is_any_other_batch(pretend, work):
    result = jm.select(PAIR, max_k=2)
    pretend()
    work(result)
    with counting_transfers() as moved:
        work(result)
    assert (len(moved.uploads), len(moved.downloads)) == (1, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "truth",
    [TRUTH, awkward, across_the_grain, Scenario(LINES, covariates=normal)],
    ids=["mixture", "awkward", "two columns", "regression"],
)
def test_a_study_has_the_fits_that_the_host_gets(pretend, truth):
    on_host = study(truth, 40, set_aside=True)
    pretend()
    on_device = study(truth, 40, set_aside=True)
    expected, found = on_host.evidence(300), on_device.evidence(300)
    np.testing.assert_array_equal(found.n, expected.n)
    np.testing.assert_allclose(found.log_likelihoods[:, 0], expected.log_likelihoods[:, 0])
    np.testing.assert_array_equal(on_device.chosen().k, on_host.chosen().k)
    if truth in (awkward, across_the_grain):
        assert 299 in found.n


@pytest.mark.slow
def test_an_array_is_sorted_on_the_device_and_has_the_results_of_a_list(pretend):
    x = PAIR + np.arange(12)[:, None]
    x[1, 7], x[2], x[3, 5], x[4, 9] = 1e4, 1, np.nan, np.inf
    expected = jm.select_many(list(x), max_k=2)
    pretend()
    found = jm.select_many(x, max_k=2)
    np.testing.assert_allclose(found.scores, expected.scores, atol=0.01)
    assert (found[1].outliers, found[3].n_dropped) == ((7,), 1)
    assert [each.reason for each in found] == [each.reason for each in expected]
    assert "row 9" in found[4].reason


@pytest.mark.slow
@pytest.mark.parametrize("method", ["nonparametric", "parametric"])
@pytest.mark.parametrize("histogram", [False, True], ids=["rows", "histogram"])
@pytest.mark.sweep(3)
def test_a_bootstrap_has_the_replicates_that_the_host_gets(pretend, method, histogram):
    values, counts = np.unique(PAIR.round(1), return_counts=True)
    fit = jm.fit(values, 2, sample_weight=1000 * counts) if histogram else jm.fit(PAIR, 2)
    expected = fit.bootstrap(16, method=method).samples
    pretend()
    for name, found in fit.bootstrap(16, method=method).samples.items():
        np.testing.assert_allclose(found, expected[name], atol=1e-3)

"""The order of the columns changes no fit, not even at an order with many local maxima."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxmix as jm
from jaxmix.search.ordering import sort_key


@pytest.fixture
def rng():
    return np.random.default_rng(25)


def clusters(rng, n=300):
    return rng.normal(rng.normal(0, 2, (3, 3))[rng.integers(3, size=n)], [1, 0.5, 2])


def assert_alike(found, moved, order):
    np.testing.assert_array_equal(moved.log_likelihoods, found.log_likelihoods)
    for own, other in zip(found.fits.values(), moved.fits.values(), strict=True):
        own, other = own.mixture, other.mixture
        source = np.lexsort(own.loc[:, order].T[::-1])
        np.testing.assert_array_equal(other.loc, own.loc[source][:, order])
        np.testing.assert_array_equal(
            other.covariance, own.covariance[np.ix_(source, order, order)]
        )


@pytest.mark.parametrize("kind", ["plain", "ranks", "missing"])
def test_the_rows_are_sorted_alike(rng, kind):
    x = clusters(rng).T
    x = stats.rankdata(x, axis=1) if kind == "ranks" else x
    x[rng.random(x.shape) < 0.1 * (kind == "missing")] = np.nan
    for order in [2, 1, 0], [1, 2, 0]:
        np.testing.assert_allclose(sort_key(x[order]), sort_key(x), rtol=1e-12)


def test_a_symmetric_table_is_sorted_alike_in_any_order_of_its_rows(rng):
    half = rng.normal(size=(2, 100))
    x = np.hstack([half, half[::-1]])
    for rows in (rng.permutation(200) for _ in range(20)):
        np.testing.assert_array_equal(sort_key(x[:, rows]), sort_key(x)[rows])


@pytest.mark.slow
def test_the_biopsies_default_selection(rng):
    table = pd.read_csv(Path(__file__).parents[1] / "families/data/biopsy.csv")
    x = table.drop(columns="class").to_numpy(float)
    found = jm.select(x)
    for order in np.arange(9)[::-1], rng.permutation(9):
        moved = jm.select(x[:, order])
        assert (moved.k, moved.best.mixture.family) == (found.k, found.best.mixture.family)
        np.testing.assert_array_equal(moved.log_likelihoods, found.log_likelihoods)


@pytest.mark.slow
@pytest.mark.parametrize("as_ranks", [False, True])
def test_each_data_set_of_a_batch_has_its_parameters_in_its_own_columns(rng, as_ranks):
    x, orders = clusters(rng), [[0, 1, 2], [2, 1, 0], [1, 2, 0], [0, 2, 1]]
    x = stats.rankdata(x, axis=0) if as_ranks else x
    found = jm.select_many([x[:, order] for order in orders], family=jm.Gaussian(), max_k=6)
    for moved, order in zip(found, orders, strict=True):
        assert_alike(found[0], moved, order)
        weights, *own = moved.best.mixture.parameters.values()
        each = [
            stats.multivariate_normal(*law).logpdf(x[:, order]) for law in zip(*own, strict=True)
        ]
        expected = special.logsumexp(each, 0, weights[:, None]).sum()
        assert moved.best.log_likelihood == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
def test_a_start_and_bounds_follow_their_columns(rng):
    x, highest = clusters(rng) + 20, np.array([np.inf, 15, np.inf])

    def select(order):
        start = jm.Mixture(jm.Gaussian(), [0.5, 0.5], x[:2, order], covariance=[np.eye(3)] * 2)
        return jm.select(
            x[:, order], max_k=3, init=start, bounds=jm.Bounds(loc=(0, highest[order]))
        )

    found = select([0, 1, 2])
    assert found.fits[1].mixture.loc[0, 1] == pytest.approx(15)
    for order in [1, 2, 0], [2, 1, 0]:
        assert_alike(found, select(order), order)


@pytest.mark.slow
def test_intervals_and_truncation_follow_their_columns(rng):
    x = rng.normal(rng.choice([0, 4], (300, 1)), 1, (300, 2))
    x, least = x[x[:, 0] > -1], np.array([-1, -np.inf])
    low, high = np.minimum(x, [np.inf, 5]), np.where(x > [np.inf, 5], np.inf, x)

    def select(order):
        cells = jm.Intervals(low[:, order], high[:, order])
        return jm.select(cells, max_k=3, truncation=(least[order], None))

    assert_alike(select([0, 1]), select([1, 0]), [1, 0])


@pytest.mark.slow
@pytest.mark.parametrize("family", [jm.Poisson(), jm.Categorical()], ids=repr)
def test_columns_of_one_law(rng, family):
    chances = rng.uniform(0.15, 0.85, (3, 6))[rng.integers(3, size=400)]
    x, order = rng.binomial(2, chances), rng.permutation(6)
    found, moved = (jm.select(own, family=family, max_k=6) for own in (x, x[:, order]))
    np.testing.assert_array_equal(moved.log_likelihoods, found.log_likelihoods)
    np.testing.assert_allclose(moved.fits[1].mixture.mean(), x.mean(0)[order], rtol=1e-4)
    own = moved.fits[3]
    assert own.mixture.log_prob(x[:, order]).sum() == pytest.approx(own.log_likelihood, abs=1e-6)

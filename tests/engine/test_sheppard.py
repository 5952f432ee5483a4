"""Gaussians in several rounded columns have the scales of the values before rounding."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import jaxmix as jm
from bench import ties

pytestmark = pytest.mark.slow


@pytest.fixture
def rng():
    return np.random.default_rng(13)


def log_density(x, loc, matrix, steps):
    """By the definition, over the cells that each row has."""
    cells, density = np.diag(np.square(steps) / 12), np.empty(len(x))
    for seen in np.unique(~np.isnan(x), axis=0):
        law = stats.multivariate_normal(loc[seen], (matrix + cells)[np.ix_(seen, seen)])
        rows = (~np.isnan(x) == seen).all(1)
        density[rows] = law.logpdf(x[rows][:, seen])
    ratio = np.linalg.eigvals(np.linalg.solve(matrix, cells)).real
    return density + (np.log1p(ratio) - ratio).sum() / 2


def height(x, weights, locs, matrices, steps):
    each = [log_density(x, *own, steps) for own in zip(locs, matrices, strict=True)]
    return special.logsumexp(each, 0, np.reshape(weights, (-1, 1))).sum()


def test_ratings_have_two_classes_with_scales_under_0_62(rng):
    found = jm.select_many([ties.ratings(rng) for _ in range(30)])
    variances = [np.diagonal(each.best.mixture.covariance, axis1=1, axis2=2) for each in found]
    assert np.mean([len(each) == 2 and each.max() < 0.62**2 for each in variances]) >= 0.9


def test_the_likelihood_is_the_definitions_in_any_order_of_the_columns(rng):
    x = ties.ratings(rng) * (steps := [1, 1, 2, 0.5])
    fit, reverse = jm.fit(x, 2), jm.fit(x[:, ::-1], 2)
    assert reverse.log_likelihood == pytest.approx(fit.log_likelihood, abs=0.01)
    expected = height(x, *fit.mixture.parameters.values(), steps)
    assert fit.log_likelihood == pytest.approx(expected, abs=1e-6)


def test_the_biopsies_classes_show_with_their_own_scales():
    table = pd.read_csv(Path(__file__).parents[1] / "families/data/biopsy.csv")
    is_malignant, x = table.pop("class") == "malignant", table.to_numpy(float)
    fit, reverse = (jm.fit(own, 2, family=jm.Gaussian("VVI")) for own in (x, x[:, ::-1]))
    assert reverse.log_likelihood == pytest.approx(fit.log_likelihood, abs=0.01)
    labels = fit.mixture.predict(x)
    assert np.mean(labels == is_malignant) > 0.9
    for label, matrix in enumerate(fit.mixture.covariance):
        # No scale goes below that of one cell.
        own = x[labels == label].std(0).clip(12**-0.5)
        np.testing.assert_allclose(np.sqrt(matrix.diagonal()), own, rtol=0.2)


def test_it_is_maximised_with_missing_cells_and_an_exact_column(rng):
    x = rng.multivariate_normal([0.3, 0], [[0.4, 0.3], [0.3, 1]], 600)
    x += np.outer(rng.random(600) < 0.3, [2, 4])
    x[:, 0] = x[:, 0].round()
    x[:40, 0] = x[40:80, 1] = np.nan
    fit = jm.fit(x, 2)

    def at(v):
        roots = np.zeros((2, 2, 2))
        roots[:, *np.tril_indices(2)] = v[5:].reshape(2, 3)
        weights = special.softmax([v[0], 0])
        return height(x, weights, v[1:5].reshape(2, 2), roots @ roots.mT, [1, 0])

    found = fit.mixture
    roots = np.linalg.cholesky(found.covariance)[:, *np.tril_indices(2)]
    start = np.r_[special.logit(found.weights[0]), found.loc.ravel(), roots.ravel()]
    assert fit.log_likelihood == pytest.approx(at(start), abs=1e-6)
    assert -optimize.minimize(lambda v: -at(v), start, tol=0.01).fun - at(start) < 0.01


def test_a_censored_cell_counts_by_the_tail_of_the_recorded_values(rng):
    x = rng.multivariate_normal([0.3, 0], [[0.4, 0.3], [0.3, 1]], 2000)
    x = np.c_[x[:, 0].round(), x[:, 1].clip(max=1)]
    best, is_top = jm.select(x, family=jm.Gaussian(), max_k=2).best, x[:, 1] == 1
    assert (best.k, best.blocks[0].low) == (1, 1)

    def at(v):
        root = np.array([[v[2], 0], v[3:]])
        (a, b), (_, c) = root @ root.T + np.diag([1 / 12, 0])
        tail = stats.norm(v[1] + b / a * (x[is_top, 0] - v[0]), np.sqrt(c - b * b / a)).logsf(1)
        seen = np.where(np.c_[0 * is_top, is_top], np.nan, x)
        return log_density(seen, v[:2], root @ root.T, [1, 0]).sum() + tail.sum()

    root = np.linalg.cholesky(best.mixture.covariance[0])
    start = np.r_[best.mixture.loc[0], root[np.tril_indices(2)]]
    assert best.log_likelihood == pytest.approx(at(start), abs=1e-6)
    assert -optimize.minimize(lambda v: -at(v), start, tol=0.01).fun - at(start) < 0.01


def test_a_rounded_normal_is_one_component_of_its_own_scale(rng):
    datasets = [rng.normal(rng.random(2), [0.45, 0.7], (100_000, 2)).round() for _ in range(10)]
    found = jm.select_many(datasets, family=jm.Gaussian())
    assert (found.k == 1).all()
    # The recorded values' are 0.53 and 0.76, and averaging alone gives 0.61 and 0.81.
    scales = np.mean([np.sqrt(each.best.mixture.covariance[0].diagonal()) for each in found], 0)
    assert abs(scales - [0.45, 0.7]).max() < 0.05


@pytest.mark.parametrize("code", ["VVV", "VII", "EVE"])
def test_no_fit_beats_the_frequencies_of_the_grid(code):
    cells = np.array([*itertools.product(range(3), repeat=2)], float)
    counts = np.r_[4000, 20, 3000, 10, 5, 30, 10, 20, 2000]
    fit = jm.fit(cells, 3, sample_weight=counts, family=jm.Gaussian(code))
    assert fit.log_likelihood < -counts.sum() * stats.entropy(counts)
    assert sorted(fit.mixture.loc.round().tolist()) == cells[[0, 2, 8]].tolist()


def test_a_parametric_bootstrap_is_centred_on_the_fit(rng):
    x = rng.normal(rng.choice([0, 4], (2000, 1)), 0.6, (2000, 2)).round()
    fit = jm.fit(x, 2, family=jm.Gaussian())
    found = fit.bootstrap(60, method="parametric").samples["scale_matrix"]
    # Draws from the fit's own matrices would come back 0.03 wider.
    np.testing.assert_allclose(found.mean(0), fit.mixture.scale_matrix, atol=0.01)


def test_a_t_only_averages_and_so_do_its_rivals(rng):
    x = ties.ratings(rng)[:, :2]
    found = jm.select(x, family=[jm.Gaussian(), jm.StudentT(df=5)], max_k=2)
    [covariance] = found.candidates[jm.Gaussian()][1].mixture.covariance
    np.testing.assert_allclose(covariance, np.cov(x.T, bias=True) + np.eye(2) / 12, atol=1e-3)

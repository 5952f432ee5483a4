"""Bounds, missing cells, regressions and experts, against SciPy's optimisers and closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import jaxmix as jm

WAITING = jm.data.load("faithful").waiting.to_numpy(float)


def maximum(log_likelihood, start, **options):
    return -optimize.minimize(lambda v: -log_likelihood(v), start, tol=1e-12, **options).fun


def two_lines(rng, n=300):
    x, z = rng.normal(size=(2, n))
    second = rng.random(n) < special.expit(2 * z)
    return np.where(second, 3 - x, 2 * x) + 0.4 * rng.normal(size=n), x, z


@pytest.mark.slow
def test_bounds_give_the_constrained_maximum():
    fit = jm.fit(WAITING, 2, bounds=jm.Bounds(scale=(6.5, 9), loc=(56, 90), min_weight=0.4))
    expected = maximum(
        lambda v: np.log(stats.norm.pdf(WAITING[:, None], v[1:3], v[3:]) @ [v[0], 1 - v[0]]).sum(),
        [0.5, 60, 80, 7, 7],
        bounds=[(0.4, 0.6), (56, 90), (56, 90), (6.5, 9), (6.5, 9)],
    )
    assert fit.log_likelihood == pytest.approx(expected, abs=1e-3)
    assert (fit.mixture.weights[0], fit.mixture.loc[0]) == pytest.approx((0.4, 56))

    fixed = jm.fit(WAITING, 2, bounds=jm.Bounds(scale=(5, 5), loc=(0, 99), min_weight=0.1))
    assert (fixed.n_parameters, fixed.mixture.scale) == (3, pytest.approx([5, 5]))


@pytest.mark.slow
def test_a_lower_scale_bound_replaces_the_guard():
    x = np.r_[np.random.default_rng(0).normal(size=200), [6.0] * 15]
    fit = jm.fit(x, 2, bounds=jm.Bounds(scale=(0.01, 9), loc=(-9, 9), min_weight=0.01))
    assert (fit.atoms, fit.mixture.scale[1]) == ((), pytest.approx(0.01))


@pytest.mark.slow
def test_bounds_on_eigenvalues_and_in_a_box():
    x = jm.data.load("faithful").to_numpy()
    fit = jm.fit(x, 1, bounds=jm.Bounds(scale=(1, 10)))
    variances = np.linalg.eigvalsh(np.cov(x.T, bias=True)).clip(1, 100)
    np.testing.assert_allclose(np.linalg.eigvalsh(fit.mixture.covariance[0]), variances)

    boxed = jm.fit(x, 1, bounds=jm.Bounds(loc=([0, 0], [3, 99])))
    slope = np.polyfit(*x.T, 1)
    np.testing.assert_allclose(boxed.mixture.loc[0], [3, np.polyval(slope, 3)], rtol=1e-3)


@pytest.mark.slow
def test_one_component_matches_scipys_fits():
    x = np.random.default_rng(0).standard_t(3, 1001)
    laplace = jm.select(x, family=jm.Laplace()).fits[1].mixture
    assert (laplace.loc[0], laplace.scale[0]) == pytest.approx(stats.laplace.fit(x), rel=1e-4)
    t = jm.select(x, family=jm.StudentT()).fits[1]
    assert t.log_likelihood == pytest.approx(stats.t.logpdf(x, *stats.t.fit(x)).sum(), abs=1e-3)


@pytest.mark.slow
def test_laplace_locations_are_weighted_medians():
    rng = np.random.default_rng(1)
    x = rng.laplace(size=1200) + rng.choice([0, 4], 1200)
    mixture = jm.select(x, family=jm.Laplace()).best.mixture
    shares = mixture.predict_proba(x).T
    medians = [np.quantile(x, 0.5, weights=share, method="inverted_cdf") for share in shares]
    np.testing.assert_allclose(mixture.loc, medians, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("df", [None, 4])
def test_missing_cells_are_integrated_out(df):
    rng = np.random.default_rng(2)
    x = rng.multivariate_normal([1, 2], [[1, 0.8], [0.8, 2]], 300)
    x[x[:, 0] > 1.5, 1] = np.nan  # Dropping these rows would bias the second mean.
    x[:20, 0] = np.nan
    empty, whole = np.isnan(x).all(1), ~np.isnan(x).any(1)

    def log_likelihood(v):
        root = np.array([[v[2], 0], [v[3], v[4]]])
        matrix = root @ root.T
        total = stats.multivariate_t(v[:2], matrix, df or np.inf).logpdf(x[whole]).sum()
        alone = stats.t.logpdf(x[~whole], df or np.inf, v[:2], np.sqrt(np.diag(matrix)))
        return total + np.nansum(alone)

    result = jm.select(x, family=jm.StudentT(df) if df else jm.Gaussian())
    assert (result.k, result.n_dropped) == (1, empty.sum())
    expected = maximum(log_likelihood, [1, 2, 1, 0.5, 1])
    assert result.best.log_likelihood == pytest.approx(expected, abs=2e-3)


@pytest.mark.slow
def test_no_component_flattens_onto_its_few_complete_rows():
    """One row in thirteen is complete. No direction of the truth has a deviation below 1."""
    tables = []
    for rng in map(np.random.default_rng, range(11, 31)):
        x = rng.normal(size=(600, 6)) + rng.normal(size=(600, 2)) @ rng.normal(0.7, 0.5, (2, 6))
        x += 3 * (rng.random((600, 1)) < 0.4) * rng.normal(0.5, 1, 6)
        x[rng.random(x.shape) < 0.35] = np.nan
        x[0] = 0, *[np.nan] * 5
        tables.append(x)
    for result in jm.select_many(tables, max_k=4, family=jm.Gaussian(), prune=False):
        for fit in result.fits.values():
            assert fit.status in ("converged", "guarded")
            assert np.linalg.eigvalsh(fit.mixture.covariance).min() > 0.02**2


@pytest.mark.slow
def test_experts_reach_the_maximum():
    y, x, z = two_lines(np.random.default_rng(3))

    def log_likelihood(v):
        prior = special.expit(v[6] + v[7] * z)
        first, second = (stats.norm.pdf(y, a + b * x, s) for a, b, s in (v[:3], v[3:6]))
        return np.log((1 - prior) * first + prior * second).sum()

    tables = {"covariates": pd.DataFrame({"dose": x}), "concomitants": 1000 * z + 5}
    fit = jm.fit(y, 2, **tables)
    assert fit.n_parameters == 8
    expected = maximum(log_likelihood, [0, 2, 0.4, 3, -1, 0.4, 0, 2], method="Nelder-Mead")
    assert fit.log_likelihood == pytest.approx(expected, abs=2e-3)
    assert fit.mixture.log_prob(y, **tables).sum() == pytest.approx(fit.log_likelihood)
    assert "coef[dose]" in repr(fit)


@pytest.mark.slow
def test_separable_concomitants_stay_finite():
    x, z, noise = np.random.default_rng(4).normal(size=(3, 200))
    fit = jm.fit(x + 9 * (z > 0) + noise, 2, covariates=x, concomitants=z)
    assert fit.status == "converged"
    assert 10 < fit.mixture.gate[1, 1] < 1000


@pytest.mark.slow
def test_regression_atoms_and_one_line():
    x, noise = np.random.default_rng(5).normal(size=(2, 100, 200))
    y = 1 + 2 * x + noise
    chosen = jm.select_many(y[:, :100], covariates=x[:, :100], max_k=4).k
    assert (chosen == 1).mean() >= 0.97

    y[0, :30] = 0
    result = jm.select(y[0], covariates=x[0], max_k=4)
    assert (result.k, result.atoms) == (1, (jm.Atom(0, 0.15),))
    np.testing.assert_allclose(
        result.best.mixture.coef[0], np.polyfit(x[0, 30:], y[0, 30:], 1)[::-1]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "law"), [(jm.Laplace(), stats.laplace()), (jm.StudentT(4), stats.t(4))]
)
def test_robust_regressions(family, law):
    y, x, _ = two_lines(np.random.default_rng(6))

    def log_likelihood(v):
        first, second = (law.pdf((y - a - b * x) / s) / s for a, b, s in (v[:3], v[3:6]))
        return np.log(v[6] * first + (1 - v[6]) * second).sum()

    result = jm.select(y, covariates=x, family=family, max_k=4)
    start = [0, 2, 0.4, 3, -1, 0.4, 0.5]
    expected = maximum(log_likelihood, start, method="Nelder-Mead", options={"maxfev": 5000})
    assert result.k == 2
    assert result.best.log_likelihood == pytest.approx(expected, abs=0.02)


@pytest.mark.slow
def test_families_are_chosen_with_orders():
    x = np.random.default_rng(7).laplace(size=1000)
    result = jm.select(x, family=[jm.Gaussian(), jm.Laplace()])
    assert (result.family, result.k) == (jm.Laplace(), 1)
    np.testing.assert_array_equal(result.by_family[jm.Gaussian()].scores, jm.select(x).scores)
    many = jm.select_many([x, WAITING], family=[jm.Gaussian(), jm.Laplace()])
    assert (many.families, many.k.tolist()) == ([jm.Laplace(), jm.Gaussian()], [1, 2])

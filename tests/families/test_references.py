"""Against flexmix, poLCA, statsmodels and direct maximisation by SciPy."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import jaxmix as jm
from tests.families.glm_fits import DATA, STORED, regressions

pytestmark = pytest.mark.slow

R_FITS = pd.read_csv(DATA / "r_fits.csv", keep_default_na=False)


@pytest.mark.parametrize("name", R_FITS.dataset.unique())
def test_every_fit_of_r_is_reached(name):
    frame, rows = pd.read_csv(DATA / f"{name}.csv"), R_FITS[R_FITS.dataset == name]
    _, model, response, columns, *_ = rows.iloc[0]
    response, _, trials = response.partition("/")
    result = jm.select(
        frame[response.split("+")],
        family=getattr(jm, model.capitalize())(),
        covariates=frame[columns.split("+")] if columns else None,
        trials=frame[trials] if trials else None,
        max_k=4,
        prune=False,
    )
    fits = [result.fits[k] for k in rows.k]
    assert [fit.n_parameters for fit in fits] == rows.n_params.tolist()
    assert (np.array([fit.log_likelihood for fit in fits]) > rows.loglik - 0.01).all()
    assert fits[0].log_likelihood == pytest.approx(rows.loglik.iloc[0], abs=1e-3)


@pytest.mark.parametrize("name", ["Poisson", "NegativeBinomial", "Binomial", "Gamma"])
def test_one_component_is_statsmodels_glm(name):
    (y, given), stored = regressions()[name], json.loads(STORED.read_text())[name]
    fit = jm.fit(y, 1, family=getattr(jm, name)(), **given)
    prefix = "Treatment" * (name == "Binomial")
    keys = ["const", *(each.removeprefix(prefix) for each in fit.mixture.names.covariates)]
    coef, errors = (np.array([stored[part][key] for key in keys]) for part in ("coef", "errors"))
    assert abs((fit.mixture.coef[0] - coef) / errors).max() < 2e-3
    if name == "Gamma":  # statsmodels estimates the shape by moments.
        mean = fit.mixture.mean(**given)
        top = optimize.minimize_scalar(
            lambda shape: -stats.gamma.logpdf(y, shape, scale=mean / shape).sum(), bounds=(1, 100)
        )
        assert fit.log_likelihood == pytest.approx(-top.fun, abs=1e-5)
    else:
        assert fit.log_likelihood == pytest.approx(stored["llf"], abs=1e-5)
        np.testing.assert_allclose(fit.information().standard_errors["coef"][0], errors, rtol=1e-3)


def test_directions_have_three_modes():
    rng = np.random.default_rng(0)
    x = np.degrees(rng.vonmises(np.radians(np.repeat([10, 150, 260], [600, 500, 400])), 8)) % 360
    result = jm.select(x, family=jm.VonMises(360), max_k=4)
    np.testing.assert_allclose(result.best.mixture.loc, [10, 150, 260], atol=3)

    # A mode at 0 is on both ends of the range, and its standard error must not span it.
    fit = jm.fit((x - result.best.mixture.loc[0]) % 360, 3, family=jm.VonMises(360))
    assert fit.bootstrap(20).standard_errors["loc"].max() < 2


def maximum(log_likelihood, start):
    options = {"xatol": 1e-7, "fatol": 1e-9, "maxiter": 10_000, "maxfev": 10_000}
    return -optimize.minimize(
        lambda v: -log_likelihood(v), start, method="Nelder-Mead", options=options
    ).fun


def test_zero_truncated_counts():
    rng = np.random.default_rng(0)
    x = np.r_[rng.negative_binomial(2, 0.6, 600), rng.negative_binomial(10, 0.3, 400)]
    x = x[x > 0]

    def log_likelihood(v):
        weights, size, mu = special.softmax([0, v[0]]), np.exp(v[1:3]), np.exp(v[3:])
        law = stats.nbinom(size, size / (size + mu))
        return np.log(law.pmf(x[:, None]) @ weights / (law.sf(0) @ weights)).sum()

    fit = jm.fit(x, 2, family=jm.NegativeBinomial(), truncation=(1, None))
    top = maximum(log_likelihood, np.log([0.7, 2, 10, 1.3, 23]))
    assert fit.log_likelihood == pytest.approx(top, abs=2e-3)
    assert np.isfinite(fit.information().standard_errors["size"]).all()


def test_a_censored_gamma_regression():
    rng = np.random.default_rng(0)
    covariate = rng.normal(size=300)
    y = rng.gamma(3, np.exp(1 + 0.5 * covariate) / 3)
    is_censored = y > 4

    def log_likelihood(v):
        law = stats.gamma(np.exp(v[2]), scale=np.exp(v[0] + v[1] * covariate - v[2]))
        return np.where(is_censored, law.logsf(4), law.logpdf(y)).sum()

    seen = jm.Intervals(np.minimum(y, 4), np.where(is_censored, np.inf, y))
    fit = jm.fit(seen, 1, family=jm.Gamma(), covariates=covariate)
    assert fit.log_likelihood == pytest.approx(maximum(log_likelihood, [1, 0.5, 1]), abs=1e-3)


def test_concomitants_of_counts():
    rng = np.random.default_rng(0)
    group = rng.choice(["a", "b"], 800)
    x = rng.poisson(np.where(rng.random(800) < np.where(group == "a", 0.2, 0.7), 9, 2))

    def log_likelihood(v):
        second = special.expit(v[0] + v[1] * (group == "b"))
        chances = stats.poisson.pmf(x[:, None], np.exp(v[2:]))
        return np.log((1 - second) * chances[:, 0] + second * chances[:, 1]).sum()

    fit = jm.fit(x, 2, family=jm.Poisson(), concomitants=pd.Series(group, name="group"))
    assert fit.log_likelihood == pytest.approx(maximum(log_likelihood, [-1, 2, 1, 2]), abs=2e-3)
    assert "gate[groupb]" in fit.to_frame()

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxmix as jm

WEIGHTS, LOC, SCALE = np.array([0.3, 0.7]), np.array([-1.0, 2.0]), np.array([0.5, 3.0])
MATRICES = np.array([[[2.0, 0.6, 0.1], [0.6, 1.0, -0.3], [0.1, -0.3, 0.5]], np.eye(3)])
CENTRES = np.array([[0.0, 1.0, 2.0], [3.0, -1.0, 0.0]])
UNIVARIATE = {
    "gaussian": (jm.Gaussian(), {}, stats.norm(LOC, SCALE)),
    "laplace": (jm.Laplace(), {}, stats.laplace(LOC, SCALE)),
    "t5": (jm.StudentT(5), {}, stats.t(5, LOC, SCALE)),
    "t": (jm.StudentT(), {"df": [0.7, 150]}, stats.t([0.7, 150], LOC, SCALE)),
}


@pytest.fixture(params=UNIVARIATE)
def pair(request):
    family, extra, reference = UNIVARIATE[request.param]
    return jm.Mixture(family, WEIGHTS, LOC, SCALE, **extra), reference


def test_univariate_methods_agree_with_scipy(pair):
    mixture, reference = pair
    x = np.r_[np.linspace(-30, 30, 41), LOC]
    joint = np.log(WEIGHTS) + reference.logpdf(x[:, None])
    np.testing.assert_allclose(mixture.log_prob(x), special.logsumexp(joint, 1), rtol=1e-10)
    np.testing.assert_allclose(mixture.predict_proba(x), special.softmax(joint, 1), atol=1e-10)
    np.testing.assert_array_equal(mixture.predict(x), joint.argmax(1))
    np.testing.assert_allclose(mixture.cdf(x), reference.cdf(x[:, None]) @ WEIGHTS, rtol=1e-9)


def test_quantile_inverts_scipys_cdf(pair):
    mixture, reference = pair
    levels = np.array([1e-9, 0.01, 0.5, 0.99])
    found = mixture.quantile(levels)
    np.testing.assert_allclose(reference.cdf(found[:, None]) @ WEIGHTS, levels, rtol=1e-8)
    assert mixture.quantile([0, 1]).tolist() == [-np.inf, np.inf]
    assert np.ndim(mixture.quantile(0.5)) == 0


def test_draws_follow_the_distribution(pair):
    mixture, reference = pair
    draws = mixture.sample(20_000, seed=1)
    assert stats.kstest(draws, lambda x: reference.cdf(x[:, None]) @ WEIGHTS).pvalue > 0.001
    np.testing.assert_array_equal(draws, mixture.sample(20_000, seed=jax.random.key(1)))


@pytest.mark.slow
@pytest.mark.parametrize("df", [None, 6])
def test_multivariate_density_missing_cells_and_draws(df):
    family = jm.StudentT(df) if df else jm.Gaussian()
    mixture = jm.Mixture(family, WEIGHTS, CENTRES, scale_matrix=MATRICES)

    def reference(row):
        seen = ~np.isnan(row)
        parts = [(loc[seen], m[seen][:, seen]) for loc, m in zip(CENTRES, MATRICES, strict=True)]
        laws = [
            stats.multivariate_t(*p, df) if df else stats.multivariate_normal(*p) for p in parts
        ]
        return np.log(WEIGHTS @ [law.pdf(row[seen]) for law in laws])

    x = 2 * np.random.default_rng(0).normal(size=(8, 3))
    x[0, 1] = x[1, :2] = x[2, ::2] = np.nan
    np.testing.assert_allclose(mixture.log_prob(x), [reference(row) for row in x], rtol=1e-10)
    assert mixture.predict(np.full((1, 3), np.nan)).tolist() == [-1]

    np.testing.assert_allclose(mixture.covariance, MATRICES * (1.5 if df else 1))
    draws, labels = mixture.sample(100_000, seed=0, return_labels=True)
    assert labels.mean() == pytest.approx(0.7, abs=0.01)
    np.testing.assert_allclose(np.cov(draws[labels == 0].T), mixture.covariance[0], atol=0.12)


def test_experts():
    coef, gate = np.array([[1.0, 2.0], [0.0, -1.0]]), np.array([[0.0, 0.0], [0.5, 3.0]])
    mixture = jm.Mixture(jm.Gaussian(), WEIGHTS, coef=coef, scale=SCALE, gate=gate)
    x, z, y = np.random.default_rng(0).normal(size=(3, 20_000))
    means, prior = np.c_[x**0, x] @ coef.T, special.softmax(np.c_[z**0, z] @ gate.T, 1)
    tables = {"covariates": x, "concomitants": z}
    density = (prior * stats.norm.pdf(y[:, None], means, SCALE)).sum(1)
    np.testing.assert_allclose(mixture.log_prob(y, **tables), np.log(density))
    np.testing.assert_allclose(mixture.mean(**tables), (prior * means).sum(1))
    draws = mixture.sample(seed=0, **tables)
    levels = (prior * stats.norm.cdf(draws[:, None], means, SCALE)).sum(1)
    assert stats.kstest(levels, "uniform").pvalue > 0.001
    with pytest.raises(ValueError, match="covariates="):
        mixture.log_prob(y)


def test_numpy_input_is_float64_without_changing_jax():
    mixture = jm.Mixture(jm.Gaussian(), [0.5, 0.5], loc=[1e9, 1e9 + 8], scale=[1, 1])
    assert mixture.predict(1e9 + np.array([3.9, 4.1])).tolist() == [0, 1]
    assert jnp.zeros(1).dtype == jnp.float32


def test_methods_are_pure():
    def median(shift):
        return jm.Mixture(jm.Gaussian(), [0.5, 0.5], [shift, 4.0], [1.0, 1.0]).quantile(
            jnp.array(0.5)
        )

    value, slope = jax.jit(jax.value_and_grad(median))(2.0)
    assert (value, slope) == pytest.approx((3, 0.5), abs=1e-4)
    mixture = jm.Mixture(jm.Gaussian(), WEIGHTS, LOC, SCALE)
    keys = jax.random.split(jax.random.key(0), 3)
    draws = jax.jit(jax.vmap(lambda key: mixture.sample(5, seed=key)))(keys)
    np.testing.assert_allclose(draws[1], mixture.sample(5, seed=keys[1]), atol=1e-4)


@pytest.mark.slow
def test_columns_are_matched_by_name():
    frame = jm.data.load("faithful")
    mixture = jm.select(frame).best.mixture
    shuffled = frame[["waiting", "eruptions"]].assign(note="text")
    np.testing.assert_array_equal(mixture.predict(shuffled), mixture.predict(frame.to_numpy()))
    with pytest.raises(ValueError, match="eruptions"):
        mixture.predict(pd.DataFrame({"waiting": [1], "other": [2]}))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weights": [0.5, 0.6]}, "sum to 1"),
        ({"scale": [1, -1]}, "positive"),
        ({"loc": [0, 1, 2]}, "shape"),
        ({"loc": [0, np.nan]}, "finite"),
        ({"family": jm.StudentT()}, "df"),
        ({"loc": CENTRES, "scale": None, "covariance": -MATRICES}, "positive definite"),
    ],
)
def test_bad_parameters_are_named(change, message):
    good = {"family": jm.Gaussian(), "weights": WEIGHTS, "loc": LOC, "scale": SCALE}
    with pytest.raises(ValueError, match=message):
        jm.Mixture(**good | change)

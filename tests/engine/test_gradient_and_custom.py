import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize, stats

import jaxmix as jm

slow = pytest.mark.slow


@slow
@pytest.mark.parametrize(
    ("name", "k", "options"),
    [
        ("acidity", 3, {}),
        ("galaxies", 3, {}),
        pytest.param("iris", 3, {}, marks=slow),
        pytest.param("iris", 3, {"family": jm.Gaussian("spherical", tied=True)}, marks=slow),
        pytest.param("faithful", 2, {"family": jm.StudentT()}, marks=slow),
        pytest.param("acidity", 2, {"family": jm.Laplace()}, marks=slow),
        pytest.param(
            "acidity", 3, {"bounds": jm.Bounds(scale=(0.3, 0.6), min_weight=0.33)}, marks=slow
        ),
    ],
    ids=str,
)
def test_gradient_and_em_reach_the_same_maximum(name, k, options):
    x = jm.data.load(name).select_dtypes("number")
    by_em, by_gradient = (jm.fit(x, k, estimator=e, **options) for e in (jm.EM(), jm.Gradient()))
    assert by_gradient.status == "converged"
    assert by_gradient.log_likelihood == pytest.approx(by_em.log_likelihood, abs=0.005)


@slow
def test_the_given_optimiser_does_the_work():
    x = jm.data.load("acidity")
    idle, adam = (
        jm.fit(x, 3, estimator=jm.Gradient(optimiser, max_iter=2000)).log_likelihood
        for optimiser in (optax.sgd(0.0), optax.adam(0.01))
    )
    assert idle < adam - 0.01
    assert adam > -178.782  # mclust's value


class Triangular(jm.CustomFamily):
    parameters = {"mode": (None, None), "left": (0, None), "right": (0, None)}

    def log_density(self, x, mode, left, right):
        height = 1 - jnp.where(x < mode, (mode - x) / left, (x - mode) / right)
        return jnp.log(2 * jnp.maximum(height, 0) / (left + right))

    def sample(self, key, mode, left, right):
        return jax.random.triangular(key, mode - left, mode, mode + right)


class Poisson(jm.CustomFamily):
    parameters = {"rate": (0, None)}

    def log_density(self, x, rate):
        return x * jnp.log(rate) - rate - jax.scipy.special.gammaln(x + 1)


@slow
def test_a_triangular_mixture():
    truth = jm.Mixture(Triangular(), [0.6, 0.4], mode=[1, 7], left=[1, 4], right=[3, 1])
    x = truth.sample(1000, seed=0)
    density = 0.6 * stats.triang.pdf(x, 0.25, 0, 4) + 0.4 * stats.triang.pdf(x, 0.8, 3, 5)
    np.testing.assert_allclose(truth.log_prob(x), np.log(density))
    result = jm.select(x, family=Triangular(), max_k=3)
    assert (result.k, result.best.n_parameters) == (2, 7)
    assert result.best.log_likelihood > np.log(density).sum()
    np.testing.assert_allclose(result.best.mixture.mode, [1, 7], atol=0.3)


@slow
@pytest.mark.parametrize("estimator", [jm.EM(), jm.Gradient()], ids=["EM", "Gradient"])
def test_a_discrete_family_keeps_its_ties(estimator):
    rng = np.random.default_rng(0)
    x = np.r_[rng.poisson(2, 300), rng.poisson(6, 200)]
    top = optimize.minimize(
        lambda v: -np.log(stats.poisson.pmf(x[:, None], v[1:]) @ [v[0], 1 - v[0]]).sum(),
        [0.6, 2, 6],
        bounds=[(0.01, 0.99), (0.1, 20), (0.1, 20)],
    )
    fit = jm.fit(x, 2, family=Poisson(), estimator=estimator)
    assert fit.log_likelihood == pytest.approx(-top.fun, abs=2e-3)


def test_a_custom_familys_mistakes_are_named():
    with pytest.raises(ValueError, match="rate must lie in"):
        jm.Mixture(Poisson(), [1.0], rate=[-1])
    with pytest.raises(TypeError, match="takes the parameters rate"):
        jm.Mixture(Poisson(), [1.0], loc=[1])
    with pytest.raises(TypeError, match="method sample"):
        jm.Mixture(Poisson(), [1.0], rate=[1]).sample(3, seed=0)
    with pytest.raises(ValueError, match="1 column"):
        jm.select(np.eye(3), family=Poisson())

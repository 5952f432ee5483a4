"""Against SciPy's joint densities, and the textbook formulas for two columns."""

import jax
import numpy as np
import pytest
from scipy import integrate, stats

import jaxmix as jm
from jaxmix.observations import Columns

_ROOTS = np.random.default_rng(0).normal(size=(2, 3, 3))
WEIGHTS, LOC = [0.3, 0.7], np.array([[0.0, 1, -1], [2, -1, 0.5]])
MATRICES = _ROOTS @ _ROOTS.mT + np.eye(3)
NAMES = Columns(("a", "b", "c"))
NORMALS = jm.Mixture(jm.Gaussian(), WEIGHTS, LOC, scale_matrix=MATRICES, names=NAMES)
TS = jm.Mixture(jm.StudentT(4), WEIGHTS, LOC, scale_matrix=MATRICES, names=NAMES)


def joint(kind, **options):
    parts = [kind(*each, **options) for each in zip(LOC, MATRICES, strict=True)]
    return lambda *point: np.dot(WEIGHTS, [part.pdf(point) for part in parts])


@pytest.mark.parametrize(
    ("mixture", "density"),
    [(NORMALS, joint(stats.multivariate_normal)), (TS, joint(stats.multivariate_t, df=4))],
)
def test_a_marginal_is_the_integral_of_the_joint(mixture, density):
    marginal = mixture.marginal(["c", 0])
    integral = integrate.quad(lambda b: density(1.2, b, -0.4), -np.inf, np.inf)[0]
    assert marginal.names.response == ("c", "a")
    assert marginal.log_prob([-0.4, 1.2]) == pytest.approx(np.log(integral), abs=1e-7)


def test_one_column_is_univariate():
    expected = WEIGHTS @ stats.t.cdf(0.3, 4, LOC[:, 1], np.sqrt(MATRICES[:, 1, 1]))
    assert TS.marginal("b").cdf(0.3) == pytest.approx(expected)


def test_a_conditional_is_proportional_to_the_joint():
    density = joint(stats.multivariate_normal)
    total = integrate.quad(lambda b: density(1.2, b, -0.4), -np.inf, np.inf)[0]
    conditional = NORMALS.conditional({"c": -0.4, "a": 1.2})
    expected = [np.log(density(1.2, b, -0.4) / total) for b in (-2, 0, 3)]
    assert conditional.log_prob([-2, 0, 3]) == pytest.approx(expected, abs=1e-7)

    marginal = WEIGHTS @ stats.norm.pdf(0.5, LOC[:, 1], np.sqrt(MATRICES[:, 1, 1]))
    expected = np.log(density(1.0, 0.5, 2.0) / marginal)
    assert NORMALS.conditional({"b": 0.5}).log_prob([1.0, 2.0]) == pytest.approx(expected)


def test_the_bivariate_formulas_hold_under_jit_and_grad():
    rho, sx, sy = 0.6, 2.0, 3.0
    matrix = [[sx**2, rho * sx * sy], [rho * sx * sy, sy**2]]
    normal = jm.Mixture(jm.Gaussian(), [1], [[1, 5]], covariance=[matrix])
    conditional = normal.conditional({0: 3.0})
    assert conditional.loc == pytest.approx(5 + rho * sy / sx * (3 - 1))
    assert conditional.scale == pytest.approx(sy * np.sqrt(1 - rho**2))
    slope = jax.jit(jax.grad(lambda x: normal.conditional({0: x}).loc[0]))(3.0)
    assert slope == pytest.approx(rho * sy / sx)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NORMALS.marginal("d"), "among"),
        (lambda: NORMALS.marginal(["a", 0]), "distinct"),
        (lambda: NORMALS.conditional({"a": 0, "b": 0, "c": 0}), "left free"),
        (lambda: TS.conditional({"a": 0}), "Gaussian"),
        (lambda: NORMALS.marginal("a").marginal(0), "one column"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()

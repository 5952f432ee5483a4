"""Point masses in a Mixture, against SciPy and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxmix as jm

WEIGHTS, LOC, SCALE = np.array([0.3, 0.7]), np.array([-1.0, 2.0]), np.array([0.5, 3.0])
ATOMS = [jm.Atom(4.1, 0.1), jm.Atom(0, 0.3)]
MIXTURE = jm.Mixture(jm.Gaussian(), WEIGHTS, LOC, SCALE, atoms=ATOMS)
LAW = stats.norm(LOC, SCALE)
MATRIX = np.array([[2.0, 0.6], [0.6, 1.0]])
PLANE = jm.Mixture(
    jm.Gaussian(), [1], [[0, 1]], covariance=MATRIX, atoms=[([0, 0], 0.1), ([0, 5], 0.3)]
)


def cdf(x):
    return 0.6 * LAW.cdf(np.asarray(x)[..., None]) @ WEIGHTS + 0.3 * (x >= 0) + 0.1 * (x >= 4.1)


def test_an_atom_has_its_own_probability_and_label():
    x = np.array([0, 4.1, 1e-300, -1, 9, np.nan])
    joint = 0.6 * WEIGHTS * LAW.pdf(x[2:5, None])
    expected = np.log(np.r_[0.3, 0.1, joint.sum(1), np.nan])
    np.testing.assert_allclose(MIXTURE.log_prob(x), expected, rtol=1e-12)
    assert MIXTURE.predict(x).tolist() == [3, 2, 1, 0, 1, -1]
    posterior = MIXTURE.predict_proba(x)
    assert posterior[:2].tolist() == [[0, 0, 0, 1], [0, 0, 1, 0]]
    np.testing.assert_allclose(posterior[2:5], np.c_[joint / joint.sum(1)[:, None], [[0, 0]] * 3])
    assert np.isnan(posterior[5]).all()
    np.testing.assert_allclose(MIXTURE.without_atoms().log_prob(0), np.log(LAW.pdf(0) @ WEIGHTS))


def test_the_cdf_jumps_and_the_quantile_rests():
    x = np.array([-3, -1e-9, 0, 2, 4.1, 7])
    np.testing.assert_allclose(MIXTURE.cdf(x), cdf(x), rtol=1e-12)
    np.testing.assert_allclose(MIXTURE.quantile(cdf(x)), x, atol=1e-10)
    inside = cdf(np.array([0, 0, 4.1])) - [0.29, 0.01, 0.05]
    assert MIXTURE.quantile(inside).tolist() == [0, 0, 4.1]
    np.testing.assert_equal(MIXTURE.quantile([0, 1, 2]), [-np.inf, np.inf, np.nan])
    assert MIXTURE.mean() == pytest.approx(0.6 * WEIGHTS @ LOC + 0.41)


def test_atoms_take_over_some_of_the_components_draws():
    draws, labels = MIXTURE.sample(20_000, seed=1, return_labels=True)
    assert stats.chisquare(np.bincount(labels), 20_000 * np.r_[0.6 * WEIGHTS, 0.1, 0.3])[1] > 0.001
    assert (set(draws[labels == 2]), set(draws[labels == 3])) == ({4.1}, {0})
    plain = MIXTURE.without_atoms().sample(20_000, seed=1)
    np.testing.assert_array_equal(draws[labels < 2], plain[labels < 2])
    assert stats.kstest(draws[labels < 2], lambda x: LAW.cdf(x[:, None]) @ WEIGHTS).pvalue > 0.001


def test_marginals_missing_cells_and_conditionals_agree():
    normal = stats.multivariate_normal([0, 1], MATRIX)
    x = np.array([[0, 5], [0, 1], [0, np.nan], [np.nan, 5], [np.nan, 2]])
    expected = [0.3, 0.6 * normal.pdf([0, 1]), 0.4, 0.3, 0.6 * stats.norm.pdf(1)]
    np.testing.assert_allclose(np.exp(PLANE.log_prob(x)), expected)
    first = PLANE.marginal(0)
    assert first.log_prob(0) == pytest.approx(np.log(0.4))
    assert first.quantile([0.31, 0.69]).tolist() == [0, 0]
    on, off = PLANE.conditional({0: 0}), PLANE.conditional({0: 1})
    assert (on.mean(), on.cdf(4)) == pytest.approx((3.75, 0.25))
    assert on.quantile([0.2, 0.3]).tolist() == [0, 5]
    assert off.log_prob(5) == pytest.approx(stats.norm.logpdf(5, 1.3, np.sqrt(0.82)))


def test_an_atom_of_experts_is_a_response():
    coef, gate = np.array([[1.0, 2.0], [0.0, -1.0]]), np.array([[0.0, 0.0], [0.5, 3.0]])
    mixture = jm.Mixture(jm.Gaussian(), WEIGHTS, coef=coef, scale=SCALE, gate=gate, atoms=ATOMS)
    x, y = np.array([0.3, -1, np.nan]), np.array([0, 1, 0])
    means, prior = np.c_[[1] * 3, x] @ coef.T, special.softmax(np.c_[[1] * 3, x] @ gate.T, 1)
    tables = {"covariates": x, "concomitants": x}
    density = 0.6 * prior[1] @ stats.norm.pdf(1, means[1], SCALE)
    np.testing.assert_allclose(mixture.log_prob(y, **tables), np.log([0.3, density, np.nan]))
    np.testing.assert_allclose(mixture.mean(**tables), 0.6 * (prior * means).sum(1) + 0.41)


def test_atoms_are_leaves_under_jit_vmap_and_grad():
    def of(value, weight):
        return jm.Mixture(jm.Gaussian(), [1], [0], [1], atoms=[jm.Atom(value, weight)])

    x = jnp.array([0.1, 0.1, 1, 2, 3])
    slope = jax.jit(jax.vmap(jax.grad(lambda weight: of(0.1, weight).log_prob(x).sum())))
    np.testing.assert_allclose(slope(jnp.array([0.4, 0.5])), [0, 2 / 0.5 - 3 / 0.5], atol=1e-5)
    [atom] = jax.grad(lambda mixture: mixture.log_prob(x).sum())(of(0.1, 0.5)).atoms
    assert atom == pytest.approx((0, -2))
    # Below the atom the quantile is Φ⁻¹(level / (1 − weight)), and on it, the atom's value.
    slopes = jax.jit(jax.jacrev(lambda *atom: of(*atom).quantile(jnp.array([0.25, 0.7])), (0, 1)))
    np.testing.assert_allclose(slopes(1.0, 0.5), [[0, 1], [1 / stats.norm.pdf(0), 0]], atol=1e-4)


@pytest.mark.parametrize("mixture", [MIXTURE, PLANE, PLANE.marginal(0)])
def test_parameters_and_repr_make_the_mixture_again(mixture):
    for again in jm.Mixture(mixture.family, **mixture.parameters), eval(repr(mixture), names()):
        jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, rtol=1e-5), again, mixture)
    assert "atoms" not in mixture.without_atoms().parameters


def names():
    return {name: getattr(jm, name) for name in ("Mixture", "Gaussian", "Atom")}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"atoms": jm.Atom(0, 0.1)}, "atoms must be a list"),
        ({"atoms": [jm.Atom([0, 1], 0.1)]}, "atoms needs a value of 1 number"),
        ({"atoms": [jm.Atom(np.inf, 0.1)]}, "atoms must be finite"),
        ({"atoms": [jm.Atom(0, 0.6), jm.Atom(1, 0.6)]}, "atoms.*at most 1"),
        ({"atoms": [jm.Atom(0, np.nan)]}, "atoms must be at least 0"),
        ({"atoms": [jm.Atom("0", 0.1)]}, "atoms' values must be numbers"),
        ({"loc": ["1", "2"]}, "loc must be numbers"),
        ({"scale": [1, None]}, "scale must be numbers"),
        ({"weights": {"a": 1}}, "weights must be numbers"),
        ({"loc": [[0, 1], [2]]}, "loc must be numbers, in rows of equal length"),
        ({"loc": [1j, 2]}, "loc must be numbers"),
    ],
)
def test_bad_atoms_and_wrong_types_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        jm.Mixture(jm.Gaussian(), **{"weights": WEIGHTS, "loc": LOC, "scale": SCALE} | change)

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxmix as jm

X = np.random.default_rng(0).normal(size=(3, 201)) + 4 * (np.arange(201) % 2)
START = {
    "weights": np.array([0.4, 0.6]),
    "loc": np.array([0.5, 3.0]),
    "scale": np.array([1.0, 2.0]),
}
LAWS = {jm.Gaussian(): stats.norm, jm.Laplace(): stats.laplace, jm.StudentT(5): stats.t(5).dist}


def joint(family, x, weights, loc, scale):
    shape = (5,) if isinstance(family, jm.StudentT) else ()
    return weights * LAWS[family].pdf(x[:, None], *shape, loc, scale)


def total(family, x, **parameters):
    return np.log(joint(family, x, **parameters).sum(1)).sum()


@pytest.mark.parametrize("family", LAWS, ids=repr)
def test_objectives_under_jit_vmap_and_grad(family):
    mixture = jm.Mixture(family, **START)
    values = jax.jit(jax.vmap(jm.core.log_likelihood, (None, 0)))(mixture, X)
    np.testing.assert_allclose(values, [total(family, x, **START) for x in X], rtol=1e-5)

    objective = jax.jit(jax.vmap(jax.value_and_grad(jm.core.penalised_objective), (None, 0, None)))
    value, gradient = objective(mixture, X, jm.BIC())
    assert value[0] == pytest.approx((2.5 * np.log(201) - float(values[0])) / 201, rel=1e-5)
    for name in "loc", "scale":
        up, down = (
            total(family, X[0], **START | {name: START[name] + [h, 0]}) for h in (1e-6, -1e-6)
        )
        assert getattr(gradient, name)[0, 0] == pytest.approx((down - up) / 2e-6 / 201, rel=1e-3)


@pytest.mark.parametrize("family", LAWS, ids=repr)
def test_em_step_is_the_textbook_one(family):
    stepped = jax.jit(jax.vmap(jm.core.em_step, (None, 0)))(jm.Mixture(family, **START), X)
    x, residual = X[0], X[0][:, None] - START["loc"]
    share = joint(family, x, **START)
    share /= share.sum(1, keepdims=True)
    if isinstance(family, jm.Laplace):
        loc = [np.quantile(x, 0.5, weights=w, method="inverted_cdf") for w in share.T]
        scale = (share * abs(residual)).sum(0) / share.sum(0)
    else:
        reweighted = share * (
            1 if family == jm.Gaussian() else 6 / (5 + (residual / START["scale"]) ** 2)
        )
        loc = x @ reweighted / reweighted.sum(0)
        scale = np.sqrt((reweighted * (x[:, None] - loc) ** 2).sum(0) / share.sum(0))
    np.testing.assert_allclose(stepped.weights[0], share.mean(0), rtol=1e-5)
    np.testing.assert_allclose(stepped.loc[0], loc, atol=1e-5)
    np.testing.assert_allclose(stepped.scale[0], scale, rtol=1e-5)


@pytest.mark.slow
def test_maximise_under_jit_and_vmap_reaches_scikit_learns_maximum():
    from sklearn.mixture import GaussianMixture

    x = np.stack([X, np.random.default_rng(1).normal(size=X.shape) + X / 2], axis=-1)
    start = jm.Mixture(jm.Gaussian(), [0.5, 0.5], [[1, 0], [3, 1]], scale=1.0)
    found = jax.jit(jax.vmap(jm.core.maximise, (None, 0)))(start, x)
    expected = [GaussianMixture(2, tol=1e-10, random_state=0).fit(d).score(d) * 201 for d in x]
    np.testing.assert_allclose(found.log_likelihood, expected, atol=0.005)
    assert found.converged.all()


def test_em_step_can_be_scanned():
    start = jax.tree.map(jnp.asarray, jm.Mixture(jm.StudentT(), **START, df=4))

    def step(mixture, _):
        return jm.core.em_step(mixture, X[0]), jm.core.log_likelihood(mixture, X[0])

    _, path = eqx.filter_jit(jax.lax.scan)(step, start, None, 20)
    assert (np.diff(path) > -1e-3).all()
    assert path[-1] > path[0] + 10


CENTRES, MATRIX = np.array([[0.0, 1.0, 2.0], [3.0, -1.0, 0.0]]), np.eye(3) + 0.4


@pytest.mark.slow
def test_missing_cells_count_alike_with_and_without_jit():
    mixture = jm.Mixture(jm.Gaussian(), [0.3, 0.7], CENTRES, covariance=MATRIX)
    x = np.random.default_rng(2).normal(size=(300, 3))
    x[0, 1] = x[1, :2] = x[2] = np.nan

    def density(row):
        seen = ~np.isnan(row)
        laws = [stats.multivariate_normal(loc[seen], MATRIX[seen][:, seen]) for loc in CENTRES]
        return mixture.weights @ [law.pdf(row[seen]) for law in laws]

    expected = np.log([density(row) for row in np.delete(x, 2, 0)]).sum()
    total = jm.core.log_likelihood
    batched = jax.jit(jax.vmap(total, (None, 0)))(mixture, np.stack([x, np.nan_to_num(x)]))
    found = [total(mixture, x), jax.jit(total)(mixture, x), batched[0]]
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    eager, traced = jax.grad(total)(mixture, x).loc, jax.jit(jax.grad(total))(mixture, x).loc
    assert np.isfinite(eager).all()
    np.testing.assert_allclose(traced, eager, rtol=1e-4)


@pytest.mark.slow
def test_a_zero_weight_has_the_ratio_of_densities_as_its_gradient():
    parameters = START | {"weights": np.array([0.0, 1.0])}
    gradient = jax.grad(jm.core.log_likelihood)(jm.Mixture(jm.Gaussian(), **parameters), X[0])
    each = stats.norm.pdf(X[0][:, None], START["loc"], START["scale"])
    np.testing.assert_allclose(gradient.weights, (each / each[:, 1:]).sum(0), rtol=1e-4)
    assert (gradient.loc[0], gradient.scale[0]) == (0, 0)


@pytest.mark.slow
def test_a_stack_of_mixtures_works_under_vmap():
    each = [jm.Mixture(jm.StudentT(5), **START | {"loc": START["loc"] + i}) for i in range(3)]
    stack, x = jax.tree.map(lambda *leaves: jnp.stack(leaves), *each), X[0]

    def methods(m):
        return m.component_log_probs(x), m.predict(x), m.mean(), m.covariance, m.quantile(0.3)

    found = jax.vmap(methods)(stack)
    expected = stats.t.logpdf(x[:, None], 5, START["loc"] + 2, START["scale"])
    np.testing.assert_allclose(found[0][2], expected, rtol=1e-4)
    for stacked, alone in zip(found, methods(each[2]), strict=True):
        np.testing.assert_allclose(stacked[2], alone, rtol=1e-4)
    assert jax.vmap(lambda m: m.sample(7, seed=0))(stack).shape == (3, 7)

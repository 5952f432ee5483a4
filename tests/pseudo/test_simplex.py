import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

from jaxmix.compat import enable_x64
from jaxmix.solvers.simplex import simplex_qp

K = 20
solve_many = jax.jit(jax.vmap(simplex_qp))


@pytest.fixture(autouse=True)
def float64():
    with enable_x64(True):
        yield


def inner(first, second):
    (loc, scale), (other_loc, other_scale) = first, second
    return stats.norm.pdf(loc[:, None], other_loc, np.hypot(scale[:, None], other_scale))


def random_problem(rng, k, kind):
    """A, b, and the squared norm of the target that b holds the inner products with."""
    if kind == "low rank":
        vectors = rng.normal(size=(k, rng.integers(1, k + 2))) * 10 ** rng.uniform(-2, 2, (k, 1))
        target = rng.normal(size=vectors.shape[1])
        return vectors @ vectors.T, vectors @ target, target @ target
    loc = rng.normal(size=k) * (0.1 if kind == "crowded" else 3)
    scale = 10 ** rng.uniform(*((-6, 0.5) if kind == "scales apart" else (-0.3, 0.3)), k)
    if kind == "coinciding":
        source = rng.integers(0, k // 2 + 1, k) % k
        loc, scale = loc[source] + rng.choice([0, 1e-12, 1e-8, 1e-4], k), scale[source]
    kernels = rng.normal(size=12) * 2, np.full(12, 10 ** rng.uniform(-1, 0))
    parts = loc, scale
    return inner(parts, parts), inner(parts, kernels).mean(1), inner(kernels, kernels).mean()


def lawson_hanson(A, b, norm):
    """SciPy's NNLS finds the point of a convex hull nearest to the target, up to a factor."""
    gram = A - b - b[:, None] + norm
    length = np.sqrt(gram.diagonal())
    values, axes = np.linalg.eigh(gram / length / length[:, None])
    rows = np.vstack([np.sqrt(values.clip(0))[:, None] * axes.T, length.min() / length])
    weights = optimize.nnls(rows, np.eye(len(rows))[-1], maxiter=10_000)[0] / length
    return weights / weights.sum()


def objective(A, b, weights):
    return weights @ A @ weights - 2 * b @ weights


def padded(problems):
    A, b = np.zeros((len(problems), K, K)), np.full((len(problems), K), -np.inf)
    for i, (matrix, linear, _) in enumerate(problems):
        A[i, : len(linear), : len(linear)], b[i, : len(linear)] = matrix, linear
    return A, b


KINDS = ["plain", "crowded", "coinciding", "scales apart", "low rank"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("hundreds", [1, pytest.param(20, marks=pytest.mark.slow)])
def test_objective_matches_an_independent_solver(kind, hundreds):
    rng = np.random.default_rng([KINDS.index(kind), hundreds])
    worst = 0
    for _ in range(hundreds):
        problems = [random_problem(rng, rng.integers(1, K + 1), kind) for _ in range(100)]
        solved = np.asarray(solve_many(*padded(problems)))
        assert (solved >= 0).all()
        np.testing.assert_allclose(solved.sum(1), 1, rtol=1e-14)
        for weights, (A, b, norm) in zip(solved, problems, strict=True):
            assert not weights[len(b) :].any()
            expected = objective(A, b, lawson_hanson(A, b, norm))
            worst = max(worst, abs(objective(A, b, weights[: len(b)]) / expected - 1))
    print(f"{kind}: largest relative difference {worst:.1e}")
    assert worst < 1e-9


@pytest.mark.parametrize("kind", ["plain", "scales apart"])
def test_two_weights_match_the_closed_form_even_when_tiny(kind):
    rng = np.random.default_rng(1)
    problems = [random_problem(rng, 2, kind) for _ in range(100)]
    A, b = padded(problems)
    solved = solve_many(A, b)
    for i, j in (0, 1), (1, 0):
        spread = A[:, i, i] - 2 * A[:, i, j] + A[:, j, j]
        expected = np.clip((b[:, i] - b[:, j] + A[:, j, j] - A[:, i, j]) / spread, 0, 1)
        np.testing.assert_allclose(solved[:, i], expected, rtol=1e-9)


def test_a_linear_objective_picks_the_best_vertex():
    weights = simplex_qp(np.zeros((5, 5)), np.array([1.0, 3.0, -2.0, 2.5, 0.0]))
    np.testing.assert_array_equal(weights, [0, 1, 0, 0, 0])


def test_gradients_match_finite_differences():
    rng, step, sparse = np.random.default_rng(2), 1e-7, 0
    cost = rng.normal(size=5)
    gradient = jax.jit(jax.grad(lambda A, b: jnp.dot(cost, simplex_qp(A, b)), argnums=(0, 1)))
    for _ in range(40):
        (A, b, _), dA, db = (
            random_problem(rng, 5, "plain"),
            rng.normal(size=(5, 5)),
            rng.normal(size=5),
        )
        up, down = (np.asarray(simplex_qp(A + t * dA, b + t * db)) for t in (step, -step))
        assert ((up > 0) == (down > 0)).all()
        sparse += (up == 0).any()
        by_A, by_b = gradient(A, b)
        expected = cost @ (up - down) / (2 * step)
        assert (by_A * dA).sum() + by_b @ db == pytest.approx(expected, rel=1e-5, abs=1e-7)
    assert sparse > 10


def test_float32_is_accurate_to_its_own_rounding():
    rng = np.random.default_rng(3)
    problems = [random_problem(rng, 8, kind) for kind in KINDS[:4] * 25]
    with enable_x64(False):
        solved = [np.asarray(simplex_qp(A, b)) for A, b, _ in problems]
    for weights, (A, b, norm) in zip(solved, problems, strict=True):
        assert weights.dtype == np.float32
        expected = objective(A, b, lawson_hanson(A, b, norm))
        assert objective(A, b, weights) == pytest.approx(expected, rel=1e-4, abs=1e-5)


def test_a_batch_is_refused_with_advice():
    with pytest.raises(ValueError, match="vmap"):
        simplex_qp(np.ones((4, 3, 3)), np.ones((4, 3)))

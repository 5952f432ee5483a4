"""A convex quadratic on the simplex: projected gradient finds the support, and exact solves
finish on it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxmix import linalg
from jaxmix.tracing import varying_like

Vector = Float[Array, " k"]
Matrix = Float[Array, "k k"]
Mask = Bool[Array, " k"]

_GRADIENT_STEPS = 8
_SOLVES_PER_WEIGHT = 30


def simplex_qp(A: ArrayLike, b: ArrayLike) -> Vector:
    """The weights w ≥ 0, Σ w = 1, that minimise wᵀAw − 2bᵀw.

    `A` is (k, k) and positive semi-definite; its diagonal may span many orders of magnitude.
    An entry of −∞ in `b` holds that weight at 0, so that problems can be padded to one size.
    The solver stops once the KKT conditions hold to within rounding. Derivatives are those of
    the solution on its support, not of the iterations.

    >>> simplex_qp(jnp.eye(3), jnp.array([0.5, 0.25, -1.0]))  # [0.625, 0.375, 0]
    """
    matrix, linear = jnp.asarray(A), jnp.asarray(b)
    if linear.ndim != 1 or not linear.size or matrix.shape != 2 * linear.shape:
        raise ValueError(
            f"A must be (k, k) and b (k,), not {matrix.shape} and {linear.shape}. "
            "For many problems, use jax.vmap(simplex_qp)."
        )
    dtype = jnp.result_type(float, matrix, linear)
    return _compiled(matrix.astype(dtype), linear.astype(dtype))


@jax.jit
def _compiled(A: Matrix, b: Vector) -> Vector:
    allowed = b != -jnp.inf
    return _minimise((A + A.T) / 2, jnp.where(allowed, b, 0), allowed)


class _State(NamedTuple):
    weights: Vector
    finished: Bool[Array, ""]
    solves: Int[Array, ""]


@jax.custom_jvp
def _minimise(A: Matrix, b: Vector, allowed: Mask) -> Vector:
    """Each run of solves ends at the minimum of a face, and gradient steps then leave that face
    downhill. So no face recurs, and the loop ends.
    """

    def iterate(state: _State) -> _State:
        weights = state.weights
        move = _newton_move(A, _times(A, weights) - b, weights > 0)
        room = jnp.where(move < 0, weights / -move, jnp.inf)
        length = jnp.minimum(room.min(), 1)
        weights = jnp.where(room <= length, 0, jnp.maximum(weights + length * move, 0))
        weights /= weights.sum()

        excess = _excess_slope(A, b, weights)
        may_gain = allowed & (excess < -1)
        finished = ~(may_gain | ((weights > 0) & (excess > 1))).any()
        is_wrong_face = (length == 1) & (may_gain & (weights == 0)).any()
        weights = lax.cond(is_wrong_face, lambda: _descend(A, b, allowed, weights), lambda: weights)
        return _State(weights, finished, state.solves + 1)

    def is_running(state: _State) -> Array:
        return ~state.finished & (state.solves < _SOLVES_PER_WEIGHT * len(b))

    spread = jnp.where(allowed, 1 / _curvatures(A), 0)
    start = _State(spread / spread.sum(), jnp.array(False), jnp.array(0))
    return lax.while_loop(is_running, iterate, varying_like(_times(A, b), start)).weights


@_minimise.defjvp
def _minimise_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Vector, Vector]:
    (A, b, allowed), (dA, db, _) = primals, tangents
    weights = _minimise(A, b, allowed)
    return weights, _newton_move(A, _times(dA, weights) - db, weights > 0)


def _newton_move(A: Matrix, slope: Vector, support: Mask) -> Vector:
    """The move within the support, summing to 0, that levels `slope` there. Linear in `slope`."""
    # The flattest weight takes up the others' moves, which keeps tiny ones relatively accurate.
    curvatures = _curvatures(A)
    pivot = jnp.where(support, curvatures, jnp.inf).argmin()
    is_pivot = jnp.arange(len(A)) == pivot
    free = support & ~is_pivot
    reduced = (A - A[pivot]) - (A[pivot] - A[pivot, pivot])[:, None]
    # Where components coincide, the ridge makes the move long instead of undefined.
    ridge = jnp.where(free, _rounding(A) * curvatures, 1)
    reduced = jnp.where(free & free[:, None], reduced, 0) + linalg.from_diagonal(ridge)
    move = linalg.solve_positive(reduced, jnp.where(free, slope[pivot] - slope, 0))
    return jnp.where(is_pivot, -move.sum(), move)


def _excess_slope(A: Matrix, b: Vector, weights: Vector) -> Vector:
    """Each slope less the multiplier, in units of its rounding error. The KKT conditions are
    that none is negative, and that those on the support are 0.
    """
    slope, size = _times(A, weights) - b, _times(abs(A), weights) + abs(b)
    return (slope - (weights * slope).sum()) / (_rounding(A) * (size + (weights * size).sum()))


def _descend(A: Matrix, b: Vector, allowed: Mask, start: Vector) -> Vector:
    """Nesterov's projected gradient, in a diagonal metric that bounds A (by Gershgorin)."""
    root = jnp.sqrt(_curvatures(A))
    metric = jnp.maximum(root * _times(abs(A), allowed / root), root**2)

    def step(index: Array, points: tuple[Vector, Vector]) -> tuple[Vector, Vector]:
        weights, ahead = points
        slope = _times(A, ahead) - b
        slope -= (ahead * slope).sum()  # A common part would only cancel in the projection.
        new = _projected(ahead - slope / metric, metric, allowed)
        return new, new + index / (index + 3) * (new - weights)

    steps = jnp.arange(_GRADIENT_STEPS, dtype=start.dtype)
    return lax.scan(lambda points, i: (step(i, points), None), (start, start), steps)[0][0]


def _projected(point: Vector, metric: Vector, allowed: Mask) -> Vector:
    """The nearest point of the simplex, max(0, point − level / metric)."""
    # If the weights that outlast j's are the support, the level is this; the true one is largest.
    kept = allowed & (point * metric >= (point * metric)[:, None])
    levels = (jnp.where(kept, point, 0).sum(1) - 1) / jnp.where(kept, 1 / metric, 0).sum(1)
    return jnp.where(allowed, jnp.maximum(point - levels.max() / metric, 0), 0)


def _curvatures(A: Matrix) -> Vector:
    """The diagonal, kept positive."""
    diagonal, precision = linalg.diagonal(A), jnp.finfo(A.dtype)
    return jnp.where(diagonal > 0, diagonal, precision.eps * diagonal.max() + precision.tiny**0.5)


def _rounding(A: Matrix) -> float:
    return 4 * len(A) * float(jnp.finfo(A.dtype).eps)


def _times(A: Matrix, vector: Vector) -> Vector:
    return (A * vector).sum(1)  # Unlike a matrix product, this fuses, and keeps full precision.

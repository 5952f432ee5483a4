"""Linear algebra on stacks of small matrices. The smallest are spelled out entry by entry, which
XLA fuses, where a library call would cost more than the arithmetic.
"""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float

from jaxmix.tracing import varying_like

Matrices = Float[Array, "*stack p p"]

_SPELLED_OUT = 3
_SWEPT = 32
"""Up to this size, a CPU works through a stack's columns faster than it calls LAPACK for each."""


def matmul(a: Array, b: Array) -> Array:
    if a.shape[-1] > _SPELLED_OUT:
        return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)
    return _sum(a[..., i, None] * b[..., i, None, :] for i in range(a.shape[-1]))


def diagonal(matrices: Matrices) -> Float[Array, "*stack p"]:
    p = matrices.shape[-1]
    return matrices.reshape(*matrices.shape[:-2], p * p)[..., :: p + 1]


def from_diagonal(entries: Float[Array, "*stack p"]) -> Matrices:
    """For NumPy or JAX."""
    xp = entries.__array_namespace__()
    return entries[..., None] * xp.eye(entries.shape[-1], dtype=entries.dtype)


def padded(matrices: Matrices) -> Matrices:
    """With just enough on the diagonal that rounding cannot make a Cholesky factor fail."""
    p = matrices.shape[-1]
    if p == 1:
        return matrices
    return matrices + from_diagonal(4 * p * jnp.finfo(matrices.dtype).eps * diagonal(matrices))


def cholesky(matrices: Matrices, is_diagonal: bool = False) -> Matrices:
    if is_diagonal or (p := matrices.shape[-1]) == 1:
        return from_diagonal(jnp.sqrt(diagonal(matrices)))
    if p > _SPELLED_OUT:
        return _cholesky(matrices)
    root: dict[Any, Array] = {}
    for i, j in zip(*np.tril_indices(p), strict=True):
        rest = _sum([matrices[..., i, j], *(-root[i, m] * root[j, m] for m in range(j))])
        root[i, j] = jnp.sqrt(rest) if i == j else rest / root[j, j]
    return _lower(root, p)


def invert_lower(lower: Matrices, is_diagonal: bool = False) -> Matrices:
    if is_diagonal or (p := lower.shape[-1]) == 1:
        return from_diagonal(1 / diagonal(lower))
    if p > _SPELLED_OUT:
        return _invert_lower(lower)
    inverse: dict[Any, Array] = {(i, i): 1 / lower[..., i, i] for i in range(p)}
    for i, j in zip(*np.tril_indices(p, -1), strict=True):
        inverse[i, j] = -inverse[i, i] * _sum(lower[..., i, m] * inverse[m, j] for m in range(j, i))
    return _lower(inverse, p)


def divide(rows: Float[Array, "*stack m p"], gram: Matrices) -> Float[Array, "*stack m p"]:
    """rows · gram⁻¹, damped just enough to stay finite where `gram` is singular."""
    precision = jnp.finfo(gram.dtype)
    if gram.shape[-1] == 1:
        return rows / (gram + precision.tiny**0.5)
    damping = precision.tiny**0.5 * jnp.eye(gram.shape[-1], dtype=gram.dtype)
    inverse_root = invert_lower(cholesky(padded(gram) + damping))
    return matmul(matmul(rows, inverse_root.mT), inverse_root)


def solve_positive(
    matrix: Float[Array, "m m"], vector: Float[Array, " m"], used: Any = None
) -> Float[Array, " m"]:
    """matrix⁻¹ · vector, or NaN if the matrix is not positive definite. Past the first `used`
    entries, the vector is 0 and the matrix is diagonal.
    """

    def solve(_: Any, vector: Array) -> Array:
        system = lax.stop_gradient(matrix), vector[:, None]
        swept = functools.partial(_swept_solve, len(matrix) if used is None else used)
        on_cpu = swept if len(matrix) <= _SWEPT else _solve_positive
        return lax.platform_dependent(*system, cpu=on_cpu, default=_solve_positive)[:, 0]

    return lax.custom_linear_solve(lambda x: (matrix * x).sum(1), vector, solve, symmetric=True)


def _one_at_a_time(function: Callable[..., Any], swept: Callable[..., Any] | None = None) -> Any:
    """On a CPU, even under `vmap`. A batched LAPACK call hands its matrices to XLA's thread pool
    and waits on a thread of that same pool, so as many such calls as cores wait for ever. Traced
    code must therefore reach LAPACK only through this. `swept` does the same to a whole stack.
    """

    def in_turn(*stacks: Matrices) -> Any:
        lead = stacks[0].shape[:-2]
        if not lead:
            return function(*stacks)
        if swept and stacks[0].shape[-1] <= _SWEPT:
            return swept(*stacks)
        each = [stack.reshape(-1, *stack.shape[-2:]) for stack in stacks]
        found = lax.map(lambda matrices: function(*matrices), each)
        return jax.tree.map(lambda leaf: leaf.reshape(*lead, *leaf.shape[1:]), found)

    @jax.custom_batching.custom_vmap
    def run(*stacks: Matrices) -> Any:
        return lax.platform_dependent(*stacks, cpu=in_turn, default=function)

    @run.def_vmap
    def stacked(size: int, is_batched: list[bool], *stacks: Matrices) -> tuple[Any, Any]:
        pairs = zip(stacks, is_batched, strict=True)
        found = run(*(stack if has else lax.broadcast(stack, (size,)) for stack, has in pairs))
        return found, jax.tree.map(lambda _: True, found)

    return jax.jit(lambda *stacks: run(*stacks))


@_one_at_a_time
def _solve_positive(matrix: Matrices, columns: Array) -> Array:
    return cho_solve((lax.linalg.cholesky(matrix, symmetrize_input=False), True), columns)


def _swept_solve(used: Any, matrix: Float[Array, "m m"], columns: Float[Array, "m c"]) -> Array:
    """Gauss–Jordan elimination. The pivots are all positive if the matrix is positive definite."""
    index = np.arange(len(matrix), dtype=np.int32)

    def eliminate(j: Any, both: Array) -> Array:
        row = both[j] / jnp.where(both[j, j] > 0, both[j, j], jnp.nan)
        return jnp.where((index == j)[:, None], row, both - both[:, j, None] * row)

    return lax.fori_loop(0, used, eliminate, jnp.hstack([matrix, columns]))[:, len(matrix) :]


def _swept_cholesky(matrices: Matrices) -> Matrices:
    index = np.arange(matrices.shape[-1], dtype=np.int32)

    def eliminate(rest: Matrices, j: Any) -> tuple[Matrices, Array]:
        row = rest[..., j, :]
        column = jnp.where(index >= j, row / jnp.sqrt(row[..., j, None]), 0)
        return rest - column[..., None] * column[..., None, :], column

    return jnp.moveaxis(lax.scan(eliminate, (matrices + matrices.mT) / 2, index)[1], 0, -1)


def _swept_inverse(lower: Matrices) -> Matrices:
    def substitute(rest: Matrices, step: tuple[Any, Array]) -> tuple[Matrices, Array]:
        j, column = step
        row = rest[..., j, :] / column[..., j, None]
        return rest - column[..., None] * row[..., None, :], row

    steps = np.arange(lower.shape[-1], dtype=np.int32), jnp.moveaxis(lower, -1, 0)
    return jnp.moveaxis(lax.scan(substitute, _identity_like(lower), steps)[1], 0, -2)


def _solved_inverse(lower: Matrices) -> Matrices:
    return lax.linalg.triangular_solve(lower, _identity_like(lower), left_side=True, lower=True)


def _identity_like(matrices: Matrices) -> Matrices:
    identity = jnp.eye(matrices.shape[-1], dtype=matrices.dtype) + jnp.zeros_like(matrices)
    return varying_like(matrices, identity)


_cholesky = jax.custom_jvp(_one_at_a_time(jnp.linalg.cholesky, _swept_cholesky))
_invert_lower = jax.custom_jvp(_one_at_a_time(_solved_inverse, _swept_inverse))
pinv = jax.custom_jvp(_one_at_a_time(jnp.linalg.pinv))


@jax.custom_jvp
@_one_at_a_time
def eigh(matrices: Matrices) -> tuple[Float[Array, "*stack p"], Matrices]:
    """The eigenvalues in rising order, and the eigenvectors as columns."""
    values, vectors = jnp.linalg.eigh(matrices)
    return values, vectors


@eigh.defjvp
def _eigh_jvp(primals: tuple[Matrices], tangents: tuple[Matrices]) -> tuple[Any, Any]:
    """Vectors that share a value do not turn towards each other."""
    (values, vectors), (change,) = eigh(*primals), tangents
    turned = matmul(matmul(vectors.mT, (change + change.mT) / 2), vectors)
    gaps = values[..., None, :] - values[..., None]
    rates = (gaps != 0) / jnp.where(gaps != 0, gaps, 1)
    return (values, vectors), (diagonal(turned), matmul(vectors, rates * turned))


@pinv.defjvp
def _pinv_jvp(primals: tuple[Matrices], tangents: tuple[Matrices]) -> tuple[Matrices, Matrices]:
    """Golub and Pereyra's, for a rank that stays the same."""
    (matrix,), (change,), inverse = primals, tangents, pinv(*primals)
    identity = jnp.eye(matrix.shape[-1], dtype=matrix.dtype)
    products = (
        (-inverse, change, inverse),
        (inverse, inverse.mT, change.mT, identity - matmul(matrix, inverse)),
        (identity - matmul(inverse, matrix), change.mT, inverse.mT, inverse),
    )
    return inverse, _sum(functools.reduce(matmul, factors) for factors in products)


@_cholesky.defjvp
def _cholesky_jvp(primals: tuple[Matrices], tangents: tuple[Matrices]) -> tuple[Matrices, Matrices]:
    root, (change,) = _cholesky(*primals), tangents
    whitener = _invert_lower(root)
    white = matmul(matmul(whitener, (change + change.mT) / 2), whitener.mT)
    return root, matmul(root, (jnp.tril(white) + jnp.tril(white, -1)) / 2)


@_invert_lower.defjvp
def _inverse_jvp(primals: tuple[Matrices], tangents: tuple[Matrices]) -> tuple[Matrices, Matrices]:
    inverse = _invert_lower(*primals)
    return inverse, -matmul(matmul(inverse, jnp.tril(*tangents)), inverse)


def _sum(terms: Iterable[Any]) -> Array:
    return functools.reduce(operator.add, terms)


def _lower(entries: dict[Any, Array], p: int) -> Matrices:
    zero = jnp.zeros_like(entries[0, 0])
    flat = [entries.get((i, j), zero) for i in range(p) for j in range(p)]
    return jnp.stack(flat, axis=-1).reshape(*zero.shape, p, p)


def link_lapack() -> None:
    """JAX does so when it first lowers a call to it. A program from disk was lowered elsewhere."""
    traced = jax.jit(jnp.linalg.cholesky).trace(np.eye(2, dtype=np.float32))
    traced.lower(lowering_platforms=("cpu",))

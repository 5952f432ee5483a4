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
from jaxtyping import Array, Float

Matrices = Float[Array, "*stack p p"]

_SPELLED_OUT = 3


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


def _one_at_a_time(function: Callable[[Matrices], Matrices]) -> Any:
    """On a CPU, even under `vmap`. A batched LAPACK call hands its matrices to XLA's thread pool
    and waits on a thread of that same pool, so as many such calls as cores wait for ever.
    """

    def in_turn(stack: Matrices) -> Matrices:
        return lax.map(function, stack.reshape(-1, *stack.shape[-2:])).reshape(stack.shape)

    @jax.custom_batching.custom_vmap
    def run(stack: Matrices) -> Matrices:
        return lax.platform_dependent(stack, cpu=in_turn, default=function)

    run.def_vmap(lambda size, is_batched, stack: (run(stack), is_batched[0]))
    return jax.custom_jvp(jax.jit(lambda stack: run(stack)))


_cholesky = _one_at_a_time(jnp.linalg.cholesky)


@_one_at_a_time
def _invert_lower(lower: Matrices) -> Matrices:
    identity = jnp.eye(lower.shape[-1], dtype=lower.dtype) + jnp.zeros_like(lower)
    return lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True)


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

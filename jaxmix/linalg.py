"""Linear algebra on stacks of small matrices. The smallest are spelled out entry by entry, which
XLA fuses, where a library call would cost more than the arithmetic.
"""

import functools
import operator
from collections.abc import Iterable
from typing import Any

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
        return jnp.linalg.cholesky(matrices)
    root: dict[Any, Array] = {}
    for i, j in zip(*np.tril_indices(p), strict=True):
        rest = _sum([matrices[..., i, j], *(-root[i, m] * root[j, m] for m in range(j))])
        root[i, j] = jnp.sqrt(rest) if i == j else rest / root[j, j]
    return _lower(root, p)


def invert_lower(lower: Matrices, is_diagonal: bool = False) -> Matrices:
    if is_diagonal or (p := lower.shape[-1]) == 1:
        return from_diagonal(1 / diagonal(lower))
    if p > _SPELLED_OUT:
        identity = jnp.broadcast_to(jnp.eye(p, dtype=lower.dtype), lower.shape)
        return lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True)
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


def _sum(terms: Iterable[Any]) -> Array:
    return functools.reduce(operator.add, terms)


def _lower(entries: dict[Any, Array], p: int) -> Matrices:
    zero = jnp.zeros_like(entries[0, 0])
    flat = [entries.get((i, j), zero) for i in range(p) for j in range(p)]
    return jnp.stack(flat, axis=-1).reshape(*zero.shape, p, p)

"""The M-step's maximisers under each constraint."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxmix import linalg
from jaxmix.families.elliptical.generator import Covariance
from jaxmix.linalg import Matrices
from jaxmix_kernels import Layout


def structured(matrices: Matrices, covariance: Covariance) -> Matrices:
    if covariance == "full":
        return matrices
    variances = linalg.diagonal(matrices)
    if covariance == "spherical":
        variances = 0 * variances + variances.mean(-1, keepdims=True)
    return linalg.from_diagonal(variances)


def resolvable_variance(
    coef: Float[Array, "k p c"], layout: Layout, grain: Float[Array, " k"] | None = None
) -> Float[Array, "k p"]:
    """Below this, a component would fit rounding error, or a coreset's nodes instead of rows.
    `grain` is the mean variance of the groups that its nodes stand for.
    """
    eps, square = jnp.finfo(coef.dtype).eps, (coef * coef).sum(2)
    if layout == "matmul":
        least = jnp.broadcast_to(64 * eps * (1 + square.sum(1, keepdims=True)), square.shape)
    else:
        least = (8 * eps) ** 2 * (square + 1e-6)
    return least if grain is None else jnp.maximum(least, 1.5 * grain[:, None])


def floored_root(matrices: Matrices, least: Float[Array, "k #p"], is_diagonal: bool) -> Matrices:
    """The Cholesky factor, with each column's variance given the earlier ones at least `least`.
    The likelihood separates in those variances, so clipping them is exact.
    """
    least = jnp.broadcast_to(least, matrices.shape[:-1])
    if is_diagonal or matrices.shape[-1] == 1:
        variance = jnp.maximum(linalg.diagonal(matrices), least)
        return linalg.from_diagonal(jnp.sqrt(variance))
    root = linalg.cholesky(linalg.padded(matrices) + linalg.from_diagonal(least / 16))
    return floored(root, least)


def floored(root: Matrices, least: Float[Array, "k p"]) -> Matrices:
    return root * jnp.maximum(1, jnp.sqrt(least) / linalg.diagonal(root))[:, None]


def clipped_root(root: Matrices, scale: Float[Array, " 2"], is_diagonal: bool) -> Matrices:
    """The Cholesky factor, with the roots of the matrix's eigenvalues between the two scales."""
    if is_diagonal or root.shape[-1] == 1:
        return linalg.from_diagonal(jnp.clip(linalg.diagonal(root), *scale))
    variances, axes = linalg.eigh(linalg.matmul(root, root.mT))
    stretched = axes * jnp.clip(variances, *scale**2)[:, None]
    return linalg.cholesky(linalg.matmul(stretched, axes.mT))


def boxed(
    target: Float[Array, "k p 1"],
    start: Float[Array, "k p 1"],
    whitener: Matrices,
    box: Float[Array, "2 p"],
) -> Float[Array, "k p 1"]:
    """The point of the box nearest `target` in each component's metric, by coordinate descent."""
    p, (low, high) = target.shape[1], box[..., None]
    clipped = jnp.clip(target, low, high)
    if p == 1:
        return clipped
    precision = linalg.matmul(whitener.mT, whitener)

    def descend(index: Array, loc: Array) -> Array:
        slope = linalg.matmul(precision, loc - target)
        better = jnp.clip(loc - slope / linalg.diagonal(precision)[..., None], low, high)
        return jnp.where((jnp.arange(p) == index % p)[:, None], better, loc)

    loc = lax.fori_loop(0, 4 * p, descend, jnp.clip(start, low, high))
    return jnp.where((clipped == target).all(1, keepdims=True), target, loc)

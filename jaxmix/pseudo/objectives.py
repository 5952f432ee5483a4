"""The inner products of normal densities, and the pseudo-likelihood that is built on them."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxmix.solvers.simplex import Vector, simplex_qp
from jaxmix_kernels import ABSENT


def normal(deviation: Any, variance: Any) -> Any:
    """The centred normal density. For NumPy or JAX."""
    xp = deviation.__array_namespace__()
    return xp.exp(deviation**2 * (-0.5 / variance)) * (1 / xp.sqrt(2 * math.pi * variance))


def gram(loc: Any, variance: Any) -> Any:
    """A: the inner products of the components with each other. For NumPy or JAX."""
    return normal(loc[:, None] - loc, variance[:, None] + variance)


def log_weights(weights: Vector) -> Vector:
    """Finite, with a finite derivative, at a weight of 0."""
    is_absent = weights == 0
    return jnp.where(is_absent, ABSENT, jnp.log(jnp.where(is_absent, 1, weights)))


def pseudo_log_likelihood(
    loc: ArrayLike,
    scale: ArrayLike,
    x: ArrayLike,
    bandwidth: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
) -> Float[Array, ""]:
    """Σ_t log Σ_i v_i N(x_t; loc_i, scale_i²), where the weights v bring the mixture nearest in
    L2 to the Gaussian kernel estimate of `x` with this bandwidth.

    Unlike the likelihood, it stays bounded as a scale goes to 0.
    """
    loc, scale, x, bandwidth = map(jnp.asarray, (loc, scale, x, bandwidth))
    counts = jnp.ones_like(x) if sample_weight is None else jnp.asarray(sample_weight)
    if (loc.ndim, x.ndim, bandwidth.ndim, scale.shape, counts.shape) != (
        1,
        1,
        0,
        loc.shape,
        x.shape,
    ):
        raise ValueError(
            "Give loc and scale the shape (k,), x and sample_weight (n,), and one bandwidth, not "
            f"{loc.shape}, {scale.shape}, {x.shape}, {counts.shape} and {bandwidth.shape}."
        )
    kernels = normal(x - loc[:, None], scale[:, None] ** 2 + bandwidth**2)
    weights = simplex_qp(gram(loc, scale**2), (counts * kernels).sum(1) / counts.sum())
    densities = jax.scipy.stats.norm.logpdf(x, loc[:, None], scale[:, None])
    return (counts * jax.nn.logsumexp(log_weights(weights)[:, None] + densities, axis=0)).sum()

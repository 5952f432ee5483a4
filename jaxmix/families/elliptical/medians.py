"""The exact location step for Laplace components."""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxmix_kernels import Components, Points, Profile, Sums, log_joint


def weighted_medians(
    profile: Profile, components: Components, sums: Sums, points: Points
) -> Float[Array, " k"]:
    """Each component's median of the sorted points, weighted by its shares.

    The pass has already found how unevenly the shares fall about the current location, so only
    a window around it is read. If the median lies beyond, the window's edge is still uphill.
    """
    (x,), weight = points.values, points.weight
    window = min(max(64, math.isqrt(len(x)) // 2), len(x))  # A step is about a standard error.
    imbalance = (sums.cross * components.whitener)[:, 0, 0]  # Σ share · sign(residual)

    def median(j: Array, loc: Array, imbalance: Array) -> Array:
        first = jnp.clip(jnp.searchsorted(x, loc) - window // 2, 0, len(x) - window)
        near, near_weight = (lax.dynamic_slice_in_dim(a, first, window) for a in (x, weight))
        joint = log_joint(profile, components, Points(near[None], near_weight))
        share = near_weight * jax.nn.softmax(joint, axis=0)[j]
        before = (share * (1 - jnp.sign(near - loc))).sum() / 2
        is_short = jnp.cumsum(share) - before < imbalance / 2
        return near[jnp.minimum(is_short.sum(), window - 1)]

    loc = components.coef[:, 0, 0]
    return jax.vmap(median)(jnp.arange(len(loc)), loc, imbalance)

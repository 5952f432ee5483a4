"""The log-probability of an interval, and by a given rule that of a Gaussian box."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxmix import linalg
from jaxmix.families.elliptical.generator import DensityGenerator
from jaxmix.tracing import any_in_batch

_once = lax.optimization_barrier
"""Without it, XLA computes a cdf or a quantile anew in each of the many terms of a gradient."""


def narrowest_first(
    z: Float[Array, "sides 2 #k n"],
    box: Float[Array, "sides 2 k n"],
    is_open: Bool[Array, "sides 2 1 n"],
    matrix: Float[Array, "k n sides sides"],
) -> tuple[Array, Bool[Array, "sides 2 #k n"], Array]:
    """By the standard ends z. The later sides then vary least, which makes the error about ten
    times smaller.
    """
    is_open, below = jnp.broadcast_to(is_open, z.shape), special.ndtr(z)
    chance = jnp.where(is_open[:, 1], 1, below[:, 1]) - jnp.where(is_open[:, 0], 0, below[:, 0])
    order = jnp.argsort(lax.stop_gradient(chance), axis=0)
    box, is_open = (jnp.take_along_axis(each, order[:, None], 0) for each in (box, is_open))
    order = jnp.moveaxis(order, 0, -1)
    matrix = jnp.take_along_axis(matrix, order[..., None], -2)
    return box, is_open, jnp.take_along_axis(matrix, order[..., None, :], -1)


def log_between(family: DensityGenerator, z: Float[Array, "2 *cells"], shape: Any) -> Array:
    """At location 0 and scale 1. Either end may be infinite."""
    return _between(family, z[0], z[1], shape)[0]


def _between(
    family: DensityGenerator, low: Array, high: Array, shape: Any
) -> tuple[Array, Array, Array]:
    """Also the log-cdf at the low end, and whether the interval was first mirrored to bring it
    into the lower tail, where that is accurate.
    """
    is_mirrored, eps = low > -high, jnp.finfo(low.dtype).eps
    z = jnp.where(is_mirrored, -high, low), jnp.where(is_mirrored, -low, high)
    first, last = finite = _once([jnp.where(jnp.isinf(end), 0, end) for end in z])
    below, through = _once(
        [
            jnp.where(jnp.isinf(end), jnp.minimum(end, 0), family.log_cdf(own, shape))
            for end, own in zip(z, finite, strict=True)
        ]
    )
    # The two would cancel in a narrow interval, over which the density is nearly constant.
    is_narrow = jnp.isfinite(low) & jnp.isfinite(high) & (last - first < eps**0.25)
    middle = family.profile(((first + last) / 2) ** 2, shape, 1).log_kernel
    narrow = (
        family.log_normaliser(shape, 1) + middle + jnp.log(jnp.where(is_narrow, last - first, 1))
    )
    wide = through + jnp.log(-jnp.expm1(jnp.minimum(below - through, -eps)))
    return _once(jnp.where(is_narrow, narrow, wide)), below, is_mirrored


@jax.custom_jvp
def _quantile(share: Array) -> Array:
    """The normal's. Its derivative is 1 / density, which is simpler than its approximation's."""
    return _once(special.ndtri(share))


_quantile.defjvps(lambda change, z, _: change * jnp.exp((z * z + math.log(2 * math.pi)) / 2))


def log_box(
    family: DensityGenerator,
    is_open: Bool[Array, "sides 2 *#boxes"],
    used: Int[Array, ""] | None,
    levels: Float[ArrayLike, "sides-1 nodes *#boxes"],
    weights: Float[ArrayLike, "nodes *#boxes"],
    box: Float[Array, "sides 2 *boxes"],
    root: Float[Array, "*boxes sides sides"],
) -> Float[Array, "*boxes"]:
    """Genz's separation of variables: each side's interval has a probability given the sides
    before it, which are integrated over the quantiles of their own intervals. Any past the
    `used` ones are unbounded, and cost nothing.
    """
    dtype, precision, last = box.dtype, jnp.finfo(box.dtype), len(box) - 1
    columns = jnp.moveaxis(root, (-1, -2), (0, 1))[:, :, None]
    pivots = jnp.moveaxis(linalg.diagonal(root), -1, 0)

    def within(side: Any, shift: Any) -> tuple[Array, Array]:
        low, high = (
            jnp.where(is_open[side, end], far, (box[side, end] - shift) / pivots[side])
            for end, far in enumerate((-np.inf, np.inf))
        )
        return low, high

    def drawn(side: Any, shift: Any) -> tuple[Array, Array]:
        """The side's log-probability, and how its draw shifts each side."""
        low, high = within(side, shift)
        log_mass, log_below, is_mirrored = _between(family, low, high, jnp.zeros((), dtype))
        level = jnp.asarray(levels, dtype)[side]
        share = jnp.exp(log_below) + jnp.where(is_mirrored, 1 - level, level) * jnp.exp(log_mass)
        draw = _quantile(jnp.clip(share, precision.tiny**0.5, 1 - precision.eps))
        return log_mass, columns[side] * jnp.clip(jnp.where(is_mirrored, -draw, draw), low, high)

    def if_used(side: Any, step: Callable[..., Any], state: Any) -> Any:
        if used is None or last <= 1:
            return step(side, state)
        return lax.cond(any_in_batch(side < used), lambda: step(side, state), lambda: state)

    def added(side: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        log_mass, shifts = drawn(side, state[1][side])
        return state[0] + log_mass, state[1] + shifts

    def ended(side: int, total: Array) -> Array:
        return total + _between(family, *within(side, shifts[side]), jnp.zeros((), dtype))[0]

    total, shifts = drawn(0, 0) if last else jnp.zeros((2, 1), dtype)
    total += jnp.log(jnp.asarray(weights, dtype))
    if last > 1:  # A loop, since the time to compile a gradient grows far faster than the sides.
        total, shifts = lax.fori_loop(
            1, last, lambda i, state: if_used(i, added, state), (total, shifts)
        )
    total = if_used(last, ended, total)
    return jax.nn.logsumexp(total, axis=0)

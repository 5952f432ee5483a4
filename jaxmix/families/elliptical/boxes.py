"""The probability of an interval, and under a Gaussian that of a box, as logarithms."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxmix import linalg
from jaxmix.families.elliptical import adaptive
from jaxmix.families.elliptical.cubature import Lattices, rule
from jaxmix.families.elliptical.generator import DensityGenerator
from jaxmix.tables import DataError
from jaxmix.tracing import any_in_batch, map_first, varying_like
from jaxmix_kernels import Components, Points, conditioned, einsum, log_joint, split

MOST_SIDES = 16
"""The most cells of a row that may be intervals."""
_SMOOTH_PAIR = 0.95
"""Up to this correlation, the rule for two sides gives seven digits."""
_WORST_ERROR = 1.0
"""Of any rough rule, with room to spare."""

_once = lax.optimization_barrier
"""Without it, XLA computes a cdf or a quantile anew in each of the many terms of a gradient."""


class Steering(NamedTuple):
    """What a pass of a fit takes in place of the rule that all rows share."""

    lattices: Lattices
    order: Int[Array, ""] | None
    """If given, so many components go in turn, and the padding after them costs nothing."""


def check(family: DensityGenerator, p: int, sides: int) -> None:
    if sides and p > 1 and not family.is_normal:
        raise DataError(
            f"Intervals and truncation in several columns need Gaussian components, not {family!r}."
        )
    if sides > MOST_SIDES:
        raise DataError(
            f"{sides} cells of a row are intervals or truncated, and the limit is {MOST_SIDES}."
        )


def is_rough(family: DensityGenerator, sides: int) -> bool:
    """Whether the rule that steers a fit may give fewer than six digits."""
    return sides > 1 and _is_correlated(family)


def _is_correlated(family: DensityGenerator) -> bool:
    return family.structure.orientation != "I"


def log_probabilities(
    family: DensityGenerator,
    components: Components,
    points: Points,
    ends: Float[Array, "2 p n"],
    sides: int,
    tolerance: Any = None,
    steering: Steering | None = None,
) -> Float[Array, "k n"]:
    """The density of each row's exact cells, times the probability of its intervals given those.
    `components` has a `log_peak` for every count of cells that are missing or intervals.
    In float64, a rough rule's values are refined to within each component's and row's `tolerance`.
    With `steering`, there are only first derivatives.
    """
    (_, p, c), is_interval = components.coef.shape, ends[0] < ends[1]
    is_open, (response, design) = jnp.isinf(ends), split(points, p, c)
    centre = einsum("kpc,cn->kpn", components.coef, design)
    # Infinities go round the arithmetic, where they would make the derivatives NaN.
    finite = jnp.where(is_interval & ~is_open, ends, 0)[:, None]
    offsets = finite - centre
    if p == 1:
        z = jnp.where(is_open, ends, offsets[:, :, 0] * components.whitener[:, 0])
        z = jnp.where(is_interval, z, np.array([-1, 1], z.dtype)[:, None, None])
        of_interval = log_between(family, z, components.shape[:, None])
        return jnp.where(is_interval, of_interval, log_joint(family.profile, components, points))

    exact = points._replace(values=jnp.where(is_interval, jnp.nan, response))
    if points.jitter is not None:
        exact = exact._replace(jitter=jnp.where(is_interval, 0, points.jitter))
    log_density, mean, spread = conditioned(family.profile, components, exact)
    assert spread is not None
    picked = is_interval & (jnp.cumsum(is_interval, 0) == np.arange(1, sides + 1)[:, None, None])
    axes, is_spare = picked.astype(mean.dtype), ~picked.any(1)
    vectors = einsum("spn,hkpn->knsh", axes, spread)
    matrix = linalg.matmul(vectors, vectors.mT) + linalg.from_diagonal(
        is_spare.T + 0 * axes[:, 0].T
    )
    box = einsum("spn,ekpn->sekn", axes, offsets - mean)
    is_open = ((picked[:, None] & is_open).any(2) | is_spare[:, None])[:, :, None]
    if sides > 2:
        z = box / jnp.sqrt(jnp.moveaxis(linalg.diagonal(matrix), -1, 0))[:, None]
        if steering is not None:
            # A fit would stall at the jump where its order changed. Its data is standardised.
            z = einsum("spn,ekpn->sekn", axes, finite)
        box, is_open, matrix = _narrowest_first(z, box, is_open, matrix)
    root = linalg.cholesky(matrix)
    if steering is not None:
        of_nodes = functools.partial(
            _log_box, family, is_open[:, :, 0], steering.lattices.sides.max()
        )
        return log_density + _linearised(of_nodes, steering, box, root)
    levels, weights = rule(sides, box.dtype if _is_correlated(family) else None)
    found = _log_box(
        family, is_open, None, levels[..., None, None], weights[:, None, None], box, root
    )
    if tolerance is not None and is_rough(family, sides) and box.dtype == np.float64:
        is_wanted = (is_interval.sum(0) > 1) & jnp.isfinite(found) & (tolerance < _WORST_ERROR)
        if sides == 2:
            is_wanted &= matrix[..., 0, 1] ** 2 > _SMOOTH_PAIR**2 * linalg.diagonal(matrix).prod(-1)
        ends = jnp.where(is_open, np.array([-np.inf, np.inf])[:, None, None], box)
        each = found, ends.transpose(2, 3, 0, 1), matrix, jnp.broadcast_to(tolerance, found.shape)
        found += _corrections(is_wanted, *lax.stop_gradient(each))
    return log_density + found


def _linearised(
    of_nodes: Callable[..., Array],
    steering: Steering,
    box: Float[Array, "sides 2 k n"],
    root: Float[Array, "k n sides sides"],
) -> Float[Array, "k n"]:
    """Reverse mode cannot follow loops of unknown length, so they gather each box's gradient."""
    lattices, box = steering.lattices, jnp.moveaxis(box, 2, 0)
    fixed = varying_like(lattices.sides, lax.stop_gradient((box, root)))

    def of_component(*at: Array) -> tuple[Array, ...]:
        def added(index: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
            (before, weight, by_box, by_root), nodes = state, lattices.block(index)
            own, pull_back = jax.vjp(functools.partial(of_nodes, *nodes), *at)
            total = jnp.logaddexp(before, own)
            kept, (of_box, of_root) = jnp.exp(before - total), pull_back(jnp.exp(own - total))
            by_box, by_root = kept * by_box + of_box, kept[:, None, None] * by_root + of_root
            return total, weight + nodes[1].sum(0), by_box, by_root

        zeros = jnp.zeros_like(at[0][0, 0])
        empty = varying_like(at[1], (zeros - jnp.inf, zeros, *map(jnp.zeros_like, at)))
        total, weight, *slopes = lax.fori_loop(jnp.int32(0), lattices.blocks, added, empty)
        return total - jnp.log(weight), *slopes

    found, by_box, by_root = map_first(varying_like(fixed[1], steering.order), of_component, *fixed)
    moved = (by_box * (box - fixed[0])).sum((1, 2)) + (by_root * (root - fixed[1])).sum((2, 3))
    return found + moved


def _corrections(is_wanted: Bool[Array, "k n"], *each: Array) -> Float[Array, "k n"]:
    """One box at a time, and only those that are wanted. Derivatives keep the rough rule."""

    def of_box(index: Array) -> Array:
        return adaptive.correction(*(lax.collapse(own, 0, 2)[index] for own in each))

    order = jnp.argsort(~is_wanted.ravel())
    found = map_first(is_wanted.sum(dtype=jnp.int32), of_box, order)
    return found.at[order].set(found).reshape(is_wanted.shape)


def _narrowest_first(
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


def _log_box(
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

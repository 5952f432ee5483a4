"""The likelihood of a row with intervals: given its exact cells, they form a box."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxmix import linalg
from jaxmix.families.elliptical import adaptive
from jaxmix.families.elliptical.cubature import rule
from jaxmix.families.elliptical.generator import DensityGenerator
from jaxmix.families.elliptical.genz import log_between, log_box, narrowest_first
from jaxmix.families.elliptical.steering import Steering, linearised
from jaxmix.tables import DataError
from jaxmix.tracing import map_first
from jaxmix_kernels import Components, Points, conditioned, einsum, log_joint, split

MOST_SIDES = 16
"""The most cells of a row that may be intervals."""
_SMOOTH_PAIR = 0.95
"""Up to this correlation, the rule for two sides gives seven digits."""
_WORST_ERROR = 1.0
"""Of any rough rule, with room to spare."""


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
        box, is_open, matrix = narrowest_first(z, box, is_open, matrix)
    root = linalg.cholesky(matrix)
    if steering is not None:
        of_nodes = functools.partial(
            log_box, family, is_open[:, :, 0], steering.lattices.sides.max()
        )
        return log_density + linearised(of_nodes, steering, box, root)
    levels, weights = rule(sides, box.dtype if _is_correlated(family) else None)
    found = log_box(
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


def _corrections(is_wanted: Bool[Array, "k n"], *each: Array) -> Float[Array, "k n"]:
    """One box at a time, and only those that are wanted. Derivatives keep the rough rule."""

    def of_box(index: Array) -> Array:
        return adaptive.correction(*(lax.collapse(own, 0, 2)[index] for own in each))

    order = jnp.argsort(~is_wanted.ravel())
    found = map_first(is_wanted.sum(dtype=jnp.int32), of_box, order)
    return found.at[order].set(found).reshape(is_wanted.shape)

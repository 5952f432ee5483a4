"""Ways to share the rows among one component more: cuts of a single component, and k-means."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxmix import linalg
from jaxmix.families.model import TINY_MASS
from jaxmix.observations import Data
from jaxmix.search.settings import STARTS
from jaxmix.tracing import repeat
from jaxmix_kernels import einsum, stored

Shares = Float[Array, "k n"]
"""Each row's weight times each component's responsibility for it."""

GOLDEN_RATIO, GOLDEN_WORD = 0.618034, np.uint32(2654435761)
"""Its multiples are spread evenly, modulo 1 and modulo 2³²."""
_LOG_RADII, _BISECTIONS = (-20.0, 6.0), 9
"""Where a neighbourhood's squared radius is sought, in its component's own metric."""


class Cuts(NamedTuple):
    """Candidates: each takes some of its parent's rows for a new component."""

    parent: Int[Array, " cuts"]
    taken: Bool[Array, "cuts n"]
    kind: Int[np.ndarray, " cuts"]
    """Negative for a cut in two, and otherwise the index of a neighbourhood's share."""


def halves(
    deviation: Float[Array, "#k features n"], share: Shares, uniforms: Array
) -> tuple[Bool[Array, "k views n"], linalg.Matrices]:
    """Each component in two; and what whitens its deviations."""
    k, features = len(share), deviation.shape[1]
    portion = share / (share.sum(1, keepdims=True) + TINY_MASS)
    deviation = deviation - (deviation * portion[:, None]).sum(2, keepdims=True)
    white = linalg.matmul(whitener := _whitener(deviation, portion), deviation)
    # In the data's own metric, a cut crosses the longest axis. In the component's, it can part
    # clusters that lie side by side.
    views = jnp.concatenate([deviation, white]) if features > 1 else white
    sides = _two_means(views, jnp.tile(portion, (len(views) // k, 1)), uniforms[-features:] - 0.5)
    return sides.reshape(-1, *share.shape).swapaxes(0, 1), whitener


def with_halves(sides: Bool[Array, "k views n"], groups: Cuts) -> Cuts:
    k, views, n = sides.shape
    view, halved = np.divmod(np.arange(k * views, dtype=np.int32), k)
    taken = jnp.r_[sides.swapaxes(0, 1).reshape(-1, n), groups.taken]
    return Cuts(jnp.r_[halved, groups.parent], taken, np.r_[-1 - view, groups.kind])


def count_of_neighbourhoods(k: int, features: int, starts: int) -> int:
    count = STARTS.centres_per_ten_orders * -(-k // 10) // max(1, features // STARTS.local_features)
    return max(count, len(STARTS.neighbourhoods) * starts // 2)


def neighbourhoods(
    share: Shares, fewest: Any, count: int, offset: Array, distances: Callable[..., Array]
) -> Cuts:
    """About rows spread through the data. Each takes at least `fewest` of its owner's rows.

    `distances` takes the owners and the rows at the centres.
    """
    dtype, kinds, places = share.dtype, len(STARTS.neighbourhoods), np.arange(count, dtype=np.int32)
    centres = _rows_at(share.sum(0), (places.astype(dtype) + kinds * offset) / count)
    owner, kind = share[:, centres].argmax(0).astype(np.int32), places % kinds
    wanted = share.sum(1)[owner] * np.array(STARTS.neighbourhoods, dtype)[kind]
    taken = _nearest(distances(owner, centres), share[owner], jnp.maximum(wanted, fewest))
    return Cuts(owner, taken, kind)


def distances_from(
    centres: Int[Array, " cuts"],
    deviation: Float[Array, "#cuts features n"],
    whitener: Float[Array, "cuts features features"],
) -> Float[Array, "cuts n"]:
    """Each row's mean square from the row at each centre."""
    white = linalg.matmul(whitener, deviation)
    return ((white - white[np.arange(len(white)), :, centres][..., None]) ** 2).mean(1)


def k_means(data: Data, share: Shares, order: Any, count: int, offset: Any) -> Array:
    """(count, k, n) shares, by Lloyd's steps from rows spread evenly through the data; and in every
    second partition, from the fit's own centres and one such row. EM cannot move rows between
    components that have many parameters each, but k-means can. Distances are in the metric of the
    fit's pooled covariance, which is free of units and stresses the columns that part clusters.
    """
    points, components = jnp.nan_to_num(data.values), np.arange(len(share), dtype=np.int32)[:, None]
    if len(points) > 1:
        means = einsum("kn,pn->pk", share, points) / (share.sum(1) + TINY_MASS)
        residual = points - einsum("pk,kn->pn", means, share / (share.sum(0) + TINY_MASS))
        points = linalg.matmul(_whitener(residual[None], data.weight[None]), points[None])[0]
    offsets = (offset + GOLDEN_RATIO * np.arange(count, dtype=share.dtype))[:, None, None]
    is_inherited = (np.arange(count) % 2 == 1)[:, None, None]
    places = offsets + jnp.where(is_inherited, 0, components.astype(share.dtype) / order)
    is_seed = _rows_at(data.weight, places) == jnp.arange(len(data))
    first = jnp.where(is_inherited & (components < order - 1), share, is_seed)

    def step(members: Array) -> Array:
        mass = members.sum(2, keepdims=True) + TINY_MASS
        centres = einsum("skn,pn->skp", members, points) / mass
        closeness = einsum("skp,pn->skn", centres, points) - (centres**2).sum(2, keepdims=True) / 2
        closeness = stored(jnp.where(components < order, closeness, -jnp.inf))
        return (closeness == closeness.max(1, keepdims=True)) * data.weight

    return repeat(STARTS.k_means_steps * (1 + len(points).bit_length()), step, first)


def _whitener(deviation: Float[Array, "k features n"], weight: Shares) -> linalg.Matrices:
    scatter = einsum("kan,kbn->kab", deviation * weight[:, None], deviation)
    ridge = jnp.finfo(weight.dtype).tiny ** 0.5 * np.eye(scatter.shape[1], dtype=weight.dtype)
    return linalg.invert_lower(linalg.cholesky(linalg.padded(scatter) + ridge))


def _rows_at(weight: Float[Array, " n"], places: Array) -> Array:
    """Those at these shares of the way through the points, padding aside. Shares wrap round."""
    used = jnp.where(weight > 0, jnp.arange(1, len(weight) + 1), 0).max()
    return ((places - jnp.floor(places)) * used).astype(jnp.int32)


def _two_means(
    points: Float[Array, "cuts features n"], portion: Float[Array, "cuts n"], direction: Array
) -> Bool[Array, "cuts n"]:
    """Lloyd's steps for two groups of centred points, from a cut across `direction`."""

    def step(side: Array) -> Array:
        own = portion * side
        first, mass = (points * own[:, None]).sum(2), own.sum(1, keepdims=True)
        # The two means are first / mass and −first / (1 − mass).
        middle = (first**2).sum(1, keepdims=True) * (1 / mass - 1 / (1 - mass)) / 2
        return (first[..., None] * points).sum(1) > middle

    return repeat(STARTS.two_means_steps, step, (direction[:, None] * points).sum(1) > 0)


def _nearest(
    distance: Float[Array, "cuts n"], weight: Float[Array, "cuts n"], wanted: Float[Array, " cuts"]
) -> Bool[Array, "cuts n"]:
    """The nearest points that hold the wanted weight, by bisection, which needs no sort."""

    def halve(state: tuple[Array, Array]) -> tuple[Array, Array]:
        radius, factor = state
        held = jnp.where(distance <= (radius * factor)[:, None], weight, 0).sum(1)
        return jnp.where(held >= wanted, radius * factor, radius), jnp.sqrt(factor)

    low, high = _LOG_RADII
    first = jnp.full_like(wanted, np.exp(high)), np.exp((low - high) / 2, dtype=wanted.dtype)
    return distance <= repeat(_BISECTIONS, halve, first)[0][:, None]

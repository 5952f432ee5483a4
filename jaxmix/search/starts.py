"""Starts for an order, from its neighbours' fits: splits of the one below, and merges of the one
above. They are made from responsibilities and log-densities alone, so they serve every family.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxmix import linalg
from jaxmix.observations import Data
from jaxmix.search import degeneracy
from jaxmix.search.gating import TINY_MASS
from jaxmix.search.ordering import ranks
from jaxmix.search.problem import Search
from jaxmix.search.settings import STARTS
from jaxmix.solvers.loop import Iterate
from jaxmix.tracing import repeat
from jaxmix_kernels import Layout, einsum

Thetas = Float[Array, "starts k parameters"]

_LARGEST_LOG_RATIO = 60.0
"""Of two densities: sums of such ratios stay within float32."""
_GOLDEN = np.uint32(2654435761)
_GOLDEN_RATIO = 0.618034
_RADII, _BISECTIONS = (-20.0, 6.0), 9
"""Where a neighbourhood's log squared radius is sought, in its component's own metric."""


class Posterior(NamedTuple):
    log_density: Float[Array, " n"]
    responsibility: Float[Array, "k n"]


class Cuts(NamedTuple):
    """Candidates: each takes some of its parent's rows for a new component."""

    parent: Int[Array, " cuts"]
    taken: Bool[Array, "cuts n"]
    kind: Int[np.ndarray, " cuts"]
    """Negative for a cut in two, and otherwise the index of a neighbourhood's share."""


@dataclasses.dataclass(frozen=True)
class Starts:
    """For one round of one order, on the coarsest level.

    Attributes:
        lap: the rounds that the order has had, after which it tries the next best candidates.
    """

    search: Search
    data: Data
    context: Any
    strength: Any
    order: Int[Array, ""]
    lap: Int[Array, ""]
    uniforms: Float[Array, " numbers"]

    @property
    def layout(self) -> Layout:
        return self.search.layouts[0]

    def posterior(self, fit: Iterate) -> Posterior:
        """By the components' average weights. Padding has no mass."""
        joint = self.search.model.log_densities(
            fit.theta[:, self.search.mixing :], self.data, self.layout
        )
        joint += jnp.log(fit.mass / fit.mass.sum())[:, None]
        total = jax.nn.logsumexp(joint, axis=0)
        return Posterior(total, jnp.exp(joint - total))

    def merges(self, above: Iterate, posterior: Posterior, count: int) -> Thetas:
        """Drop a component; the first M-step hands its rows to the others. Without a refit that
        loses n log(1 − weight) − Σ log(1 − responsibility), and the least losses go first.
        """
        n, components = above.mass.sum(), np.arange(len(above.mass))
        rest = jnp.maximum(1 - posterior.responsibility, jnp.finfo(n.dtype).eps)
        loss = n * jnp.log(1 - above.mass / n) - einsum("kn,n->k", jnp.log(rest), self.data.weight)
        place = ranks(jnp.where(components <= self.order, jnp.nan_to_num(loss), jnp.inf))
        wanted = (np.arange(count) + count * jnp.maximum(self.lap - 1, 0)) % (self.order + 1)
        return jnp.where(
            (place == wanted[:, None])[..., None], above.theta[self.order], above.theta
        )

    def grown(self, below: Iterate, posterior: Posterior) -> Thetas:
        """Every start with one component more than `below`: partitions by k-means, then splits."""
        search, n = self.search, len(self.data)
        share = posterior.responsibility * self.data.weight
        cuts, clusters = self._cuts(below, share), self._clusters(share)
        parts = jnp.stack([cuts.taken, ~cuts.taken], axis=1) * share[cuts.parent, None]
        weights = jnp.concatenate([parts.reshape(-1, n), clusters.reshape(-1, n)])
        free = search.model.start(weights, self.data, self.context, self.layout)
        of_parts, of_clusters = jnp.split(free, [2 * len(parts)])
        log_mass = jnp.log(clusters.sum(2, keepdims=True) + TINY_MASS)
        logits = jnp.pad(log_mass, ((0, 0), (0, 0), (0, search.mixing - 1)))
        of_clusters = of_clusters.reshape(*logits.shape[:2], free.shape[1])
        is_live = (search.orders <= self.order)[:, None]
        partitions = jnp.where(is_live, jnp.concatenate([logits, of_clusters], axis=2), below.theta)
        splits = self._splits(
            below, posterior, cuts, parts, of_parts, search.starts - len(clusters)
        )
        return jnp.concatenate([splits[:1], partitions, splits[1:]])

    def _clusters(self, share: Float[Array, "k n"]) -> Float[Array, "partitions k n"]:
        """Lloyd's steps from rows spread evenly through the data, and in every second partition
        from the fit's own centres and one such row. EM cannot move rows between components that
        have many parameters each, but k-means can.
        """
        points, components = jnp.nan_to_num(self.data.values), np.arange(len(share))
        partitions = np.arange((self.search.starts + 2) // STARTS.per_partition)
        offsets = (self.uniforms[1] + partitions.astype(share.dtype) * _GOLDEN_RATIO) % 1
        is_inherited = (partitions % 2 == 1)[:, None]
        places = jnp.where(
            is_inherited, offsets[:, None], (components + offsets[:, None]) / self.order
        )
        rows = self._rows_at(places)
        own = (components < self.order - 1)[:, None] & is_inherited[..., None]
        members = jnp.where(own, share, rows[..., None] == np.arange(len(self.data)))

        def step(members: Array) -> Array:
            centres = einsum("skn,pn->skp", members, points) / (
                members.sum(2, keepdims=True) + TINY_MASS
            )
            closeness = (
                einsum("skp,pn->skn", centres, points) - (centres**2).sum(2, keepdims=True) / 2
            )
            closeness = jnp.where((components < self.order)[:, None], closeness, -jnp.inf)
            return (closeness == closeness.max(1, keepdims=True)) * self.data.weight

        return repeat(STARTS.k_means_steps, step, members.astype(share.dtype))

    def _rows_at(self, places: Any) -> Int[Array, "..."]:
        """Those at these shares of the way through the points."""
        used = jnp.where(
            self.data.weight > 0, np.arange(len(self.data), dtype=np.int32) + 1, 0
        ).max()
        return (places * used).astype(jnp.int32)

    def _splits(
        self,
        below: Iterate,
        posterior: Posterior,
        cuts: Cuts,
        parts: Array,
        free: Array,
        count: int,
    ) -> Thetas:
        """The cuts' two parts are scored, and the best of each kind are taken."""
        search, model = self.search, self.search.model
        gain, mass = self._gains(free, parts.sum(2), posterior, cuts.parent)
        log_volume = model.log_scales(free, mass.ravel()).sum(1).reshape(mass.shape)
        gain -= degeneracy.handicap(mass, log_volume, True, self.strength)

        is_live = cuts.parent < self.order - 1
        is_sound = is_live & (parts.sum(2).min(1) > self.strength + 0.5) & jnp.isfinite(gain)
        is_halving, is_rival = cuts.kind < 0, cuts.kind == cuts.kind[:, None]
        place = ranks(jnp.where(is_sound, -gain, jnp.inf), is_rival)
        sound = jnp.maximum((is_rival & is_sound).sum(1, dtype=jnp.int32), 1)
        skipped = is_halving * self.lap * max(count // 3, 1)
        priority = (place - skipped) % sound / np.where(is_halving, STARTS.halving_priority, 1)
        queue = ranks(priority + len(place) * (2 - is_sound.astype(int) - is_live))
        chosen = (queue == np.arange(count)[:, None]).argmax(1)

        parent, components = cuts.parent[chosen], np.arange(search.max_k)[:, None]
        logits = jnp.repeat(below.theta[parent, None, : search.mixing], 2, axis=1)
        log_share = jnp.log(mass / mass.sum(1, keepdims=True))[chosen]
        pairs = [logits.at[..., 0].add(log_share), free.reshape(len(mass), 2, -1)[chosen]]
        new, rest = jnp.split(jnp.concatenate(pairs, axis=2), 2, axis=1)
        theta = jnp.where(components == parent[:, None, None], rest, below.theta)
        return jnp.where(components == self.order - 1, new, theta)

    def _gains(
        self, free: Array, mass: Float[Array, "cuts 2"], posterior: Posterior, parent: Array
    ) -> tuple[Float[Array, " cuts"], Float[Array, "cuts 2"]]:
        """Σ log(1 − r + Σ_part weight · density / fitted density), where r is the parent's
        responsibility, after a few EM steps that share its weight between the parts.
        """
        weight, n = self.data.weight, self.data.weight.sum()
        log_ratio = (
            self.search.model.log_densities(free, self.data, self.layout) - posterior.log_density
        )
        ratio = jnp.exp(jnp.minimum(log_ratio, _LARGEST_LOG_RATIO)).reshape(*mass.shape, -1) / n
        others = jnp.maximum(1 - posterior.responsibility[parent], jnp.finfo(n.dtype).eps)

        def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
            own = state[0][..., None] * ratio
            total = others + own[:, 0] + own[:, 1]
            new = einsum("cpn,n->cp", own / total[:, None], weight) + TINY_MASS
            return new * (mass.sum(1) / new.sum(1))[:, None] + TINY_MASS, total

        mass, total = repeat(STARTS.weight_steps, step, (mass, others))
        return einsum("cn,n->c", jnp.log(total), weight), mass

    def _cuts(self, below: Iterate, share: Float[Array, "k n"]) -> Cuts:
        """Each component in two, and neighbourhoods of rows within the component that owns them."""
        deviation = self.search.model.deviations(below.theta[:, self.search.mixing :], self.data)
        portion = share / (share.sum(1, keepdims=True) + TINY_MASS)
        deviation = deviation - (deviation * portion[:, None]).sum(2, keepdims=True)
        covariance = einsum("kan,kbn->kab", deviation * portion[:, None], deviation)
        features, tiny = deviation.shape[1], jnp.finfo(share.dtype).tiny ** 0.5
        root = linalg.cholesky(
            linalg.padded(covariance) + tiny * np.eye(features, dtype=share.dtype)
        )
        white = linalg.matmul(linalg.invert_lower(root), deviation)
        # In the data's own metric, a cut crosses the longest axis. In the component's, it can part
        # clusters that lie side by side.
        views = jnp.concatenate([deviation, white]) if features > 1 else white
        halved = np.arange(len(views))
        direction = (self.uniforms[1 : 1 + features] - 0.5).astype(share.dtype)
        halves = _two_means(views, portion[halved % len(share)], direction)

        count = max(STARTS.centres, STARTS.centres_per_order * max(len(share), self.search.starts))
        count //= max(1, features // STARTS.local_features)
        kind = np.arange(count := max(count, self.search.starts)) % len(STARTS.neighbourhoods)
        centres = self._rows_at((np.arange(count) + 3 * self.uniforms[0]) % count / count)
        owner = share[:, centres].argmax(0)
        distance = ((white[owner] - white[owner, :, centres][..., None]) ** 2).mean(1)
        wanted = share.sum(1)[owner] * np.array(STARTS.neighbourhoods, share.dtype)[kind]
        nearest = _nearest(distance, share[owner], jnp.maximum(wanted, 2 * self.strength + 0.5))
        return Cuts(
            jnp.concatenate([halved % len(share), owner]).astype(jnp.int32),
            jnp.concatenate([halves, nearest]),
            np.r_[-1 - halved // len(share), kind],
        )


def uniforms_for(
    seed: UInt32[Array, " 2"], counters: tuple[Any, ...], count: int
) -> Float[Array, " count"]:
    """Numbers in [0, 1) from a multiplicative hash. Starts need only be spread out, and Threefry
    would take longer to compile than they do.
    """
    state = seed[0]
    for word in seed[1], *counters, np.arange(count), 0:
        state = (state ^ (state >> 15) ^ jnp.uint32(word)) * _GOLDEN + 1
    return (state >> 8).astype(jnp.float32) * 2.0**-24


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

    def halve(ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        is_enough = jnp.where(distance <= jnp.exp(middle)[:, None], weight, 0).sum(1) >= wanted
        return jnp.where(is_enough, ends[0], middle), jnp.where(is_enough, middle, ends[1])

    low, high = (jnp.full_like(wanted, end) for end in _RADII)
    return distance <= jnp.exp(repeat(_BISECTIONS, halve, (low, high))[1])[:, None]

"""Starts for an order: the fit of the order below with a component split, or the order's own fit
with one split and one dropped. They are made from responsibilities and log-densities alone, so
they serve every family.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxmix.families.model import TINY_MASS, Free
from jaxmix.observations import Data
from jaxmix.search import degeneracy, footprint, gating, partitions
from jaxmix.search.insertion import crowded_cells
from jaxmix.search.ordering import ranks
from jaxmix.search.posterior import Posterior, in_blocks, layout_for, log_densities
from jaxmix.search.problem import Search
from jaxmix.search.settings import STARTS
from jaxmix.solvers.loop import Iterate
from jaxmix.tracing import repeat
from jaxmix_kernels import einsum, stored

Thetas = Float[Array, "starts k parameters"]

_LARGEST_LOG_RATIO = 60.0
"""Of two densities: sums of such ratios stay within float32."""


@dataclasses.dataclass(frozen=True)
class Starts:
    """For one round of one order.

    Attributes:
        lap: the rounds that the order has had, after which it tries the next best candidates.
        base: the fit that gains a component.
        is_swap: whether that is the order's own fit, which must then also lose one.
    """

    search: Search
    data: Data
    context: Any
    strength: Any
    order: Int[Array, ""]
    lap: Int[Array, ""]
    uniforms: Float[Array, " numbers"]
    base: Iterate
    is_swap: Bool[Array, ""]

    @functools.cached_property
    def posterior(self) -> Posterior:
        return Posterior.of(self.search, self.base, self.data, self.context)

    def _places(self, parents: Int[Array, " starts"]) -> Int[Array, " starts"]:
        """Where each start puts its new component: last, or in place of one that would be missed
        little. Without a refit, dropping one loses n log(1 − weight) − Σ log(1 − responsibility).
        """
        weight, n, components = self.data.weight, self.data.weight.sum(), self.search.orders - 1
        rest = jnp.maximum(1 - self.posterior.responsibility, jnp.finfo(n.dtype).eps)
        loss = n * jnp.log(1 - self.base.mass / n) - einsum("kn,n->k", jnp.log(rest), weight)
        rank = ranks(jnp.where(components < self.order, loss, jnp.inf))
        wanted = np.arange(len(parents)) % STARTS.drops % jnp.maximum(self.order - 1, 1)
        wanted += wanted >= rank[parents]
        return jnp.where(self.is_swap, (rank == wanted[:, None]).argmax(1), self.order - 1)

    def grown(self) -> Thetas:
        """The best split, a background, partitions by k-means, and the next best splits."""
        search, below, share = self.search, self.base, self._share
        starts = footprint.starts_at_once(search.starts)
        count = (starts + STARTS.per_partition // 2) // STARTS.per_partition
        clusters = partitions.k_means(self.data, share, self.order, count, self.uniforms[1])
        clusters = jnp.concatenate([self._background()[None], clusters])[: starts - 1]
        cuts, parts = self._cuts(self._neighbourhoods)
        shares = jnp.concatenate(stored([parts, clusters.reshape(-1, len(self.data))]))
        rows = self._started(stored(shares))
        of_parts, of_clusters = jnp.split(rows, [len(parts)])
        is_live = (search.orders <= self.order)[:, None]
        fresh = gating.beside_noise(of_clusters.reshape(-1, *below.theta.shape), search.model.form)
        fresh = jnp.where(is_live, fresh, below.theta)
        splits, _ = self._splits(cuts, of_parts, starts - len(fresh))
        return jnp.concatenate([splits[:1], fresh, splits[1:]])

    def inserted(self, count: int) -> tuple[Thetas, Float[Array, ""]]:
        """The best halvings and tight clusters, and the most that any gains at once."""
        cells = crowded_cells(self.data, self.posterior.log_density, self._fewest, self.uniforms)
        owner = einsum("cn,kn->ck", cells.astype(self._share.dtype), self._share).argmax(1)
        crowded = partitions.Cuts(owner.astype(np.int32), cells, np.zeros(len(cells), np.int32))
        cuts, parts = self._cuts(lambda whitener: crowded)
        return self._splits(cuts, self._started(parts), count)

    def _background(self) -> partitions.Shares:
        """Each component keeps its core, and the new one takes all their rims. In a swap it
        replaces the widest. No split leads from a row of clusters to spikes on a common base.
        """
        search, fit, share = self.search, self.base, self._share
        joint = jnp.log(self.posterior.responsibility) + self.posterior.log_density
        height = jnp.where(share > 0, joint - joint.max(1, keepdims=True), -jnp.inf)
        volume = search.model.log_scales(fit.theta[:, search.mixing :], fit.mass).sum(1)
        widest = jnp.where(search.orders <= self.order, volume, -jnp.inf).argmax()
        is_new = (search.orders - 1 == jnp.where(self.is_swap, widest, self.order - 1))[:, None]
        cores = jnp.where(is_new, 0, share * jnp.exp(height * STARTS.rim / self.data.widths[0]))
        return cores + is_new * (share - cores).sum(0)

    @functools.cached_property
    def _share(self) -> partitions.Shares:
        return self.posterior.responsibility * self.data.weight

    @property
    def _fewest(self) -> Array:
        return STARTS.fewest * self.strength + STARTS.spare_rows

    def _cuts(self, groups: Callable[[Array], partitions.Cuts]) -> tuple[partitions.Cuts, Array]:
        """Also the shares of the two sides of each."""
        search = self.search

        def halves(free: Free, share: partitions.Shares) -> tuple[Array, Array]:
            return partitions.halves(search.model.deviations(free, self.data), share, self.uniforms)

        free = self.base.theta[:, search.mixing :]
        sides, whitener = in_blocks(search, self.data, halves, free, self._share)
        cuts = partitions.with_halves(sides, groups(whitener))
        is_own = stored(cuts.taken)[:, None] == np.array([[True], [False]])
        parts = jnp.where(is_own, self._share[cuts.parent, None], 0)
        return cuts, parts.reshape(-1, len(self.data))

    def _neighbourhoods(self, whitener: Float[Array, "k features features"]) -> partitions.Cuts:
        search, free = self.search, self.base.theta[:, self.search.mixing :]

        def of_block(owners: Array, centres: Array) -> Array:
            deviation = search.model.deviations(free[owners], self.data)
            return partitions.distances_from(centres, deviation, whitener[owners])

        starts = footprint.starts_at_once(search.starts)
        count = partitions.count_of_neighbourhoods(search.max_k, whitener.shape[1], starts)
        distances = functools.partial(in_blocks, search, self.data, of_block)
        return partitions.neighbourhoods(
            self._share, self._fewest, count, self.uniforms[0], distances
        )

    def _started(self, shares: partitions.Shares) -> Float[Array, "k parameters"]:
        search = self.search
        logits = jnp.log(shares.sum(1, keepdims=True) + TINY_MASS)
        layout = layout_for(search, self.data)
        start = functools.partial(
            search.model.start, data=self.data, context=self.context, layout=layout
        )
        free = in_blocks(search, self.data, start, shares)
        return jnp.hstack([jnp.pad(logits, ((0, 0), (0, search.mixing - 1))), free])

    def _splits(
        self, cuts: partitions.Cuts, parts: Array, count: int
    ) -> tuple[Thetas, Float[Array, ""]]:
        """`parts` has a row of theta for each side of each cut. The kinds of cut take turns."""
        search, free, taken = self.search, parts[:, self.search.mixing :], jnp.exp(parts[:, 0])
        below = self.base
        gain, mass = self._gains(free, taken.reshape(-1, 2), cuts.parent)
        log_volume = search.model.log_scales(free, mass.ravel()).sum(1).reshape(mass.shape)
        gain -= degeneracy.handicap(mass, log_volume, True, self.strength)

        is_live = cuts.parent < self.order - 1 + self.is_swap
        has_rows = taken.reshape(-1, 2).min(1) > self.strength + STARTS.spare_rows
        is_sound = is_live & has_rows & jnp.isfinite(gain)
        gain, is_rival = jnp.where(is_sound, gain, -jnp.inf), cuts.kind == cuts.kind[:, None]
        gain, is_sound = stored((gain, is_sound))
        place = ranks(-gain, is_rival)
        # Each round has new neighbourhoods, but the same halves.
        pace = np.where(cuts.kind < 0, STARTS.halving_priority, 1).astype(np.int32)
        tried = (cuts.kind < 0) * jnp.maximum(self.lap - self.is_swap, 0) * pace
        turn = (place - tried) % jnp.maximum((is_rival & is_sound).sum(1), 1) / pace
        queue = ranks(turn + len(place) * (2 - is_sound.astype(int) - is_live))
        chosen = (queue == np.arange(count)[:, None]).argmax(1)

        parent, components = cuts.parent[chosen], np.arange(search.max_k)[:, None]
        log_share = jnp.log(mass / mass.sum(1, keepdims=True))[chosen, :, None]
        logits = below.theta[parent, None, : search.mixing] + log_share * (
            np.arange(search.mixing) == 0
        )
        pairs = jnp.concatenate([logits, free.reshape(len(mass), 2, -1)[chosen]], axis=2)
        theta = jnp.where(components == parent[:, None, None], pairs[:, 1:], below.theta)
        is_place = components == self._places(parent)[:, None, None]
        return jnp.where(is_place, pairs[:, :1], theta), gain.max()

    def _gains(
        self, free: Array, mass: Float[Array, "cuts 2"], parent: Array
    ) -> tuple[Float[Array, " cuts"], Float[Array, "cuts 2"]]:
        """Σ log(1 − r + Σ_part weight · density / fitted density), where r is the parent's
        responsibility, after a few EM steps that share its weight between the parts.
        """
        search, posterior, weight = self.search, self.posterior, self.data.weight
        n, log_ratio = weight.sum(), log_densities(search, free, self.data) - posterior.log_density
        ratio = jnp.exp(jnp.minimum(log_ratio, _LARGEST_LOG_RATIO)).reshape(*mass.shape, -1) / n
        others = jnp.maximum(1 - posterior.responsibility[parent], jnp.finfo(n.dtype).eps)

        def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
            own = state[0][..., None] * ratio
            total = others + own[:, 0] + own[:, 1]
            new = einsum("cpn,n->cp", own / total[:, None], weight) + TINY_MASS
            return new * (mass.sum(1) / new.sum(1))[:, None], total

        mass, total = repeat(STARTS.weight_steps, step, (mass, others))
        return einsum("cn,n->c", jnp.log(total), weight), mass


def uniforms_for(seed: UInt32[Array, " 2"], counters: tuple[Any, ...], count: int) -> Array:
    """float32 numbers in [0, 1) from a multiplicative hash. Starts need only be spread out, and
    Threefry would take longer to compile than they do.
    """
    state = seed[0]
    for word in seed[1], *counters, np.arange(count), 0:
        state = (state ^ (state >> 15) ^ jnp.uint32(word)) * partitions.GOLDEN_WORD + 1
    return (state >> 8).astype(jnp.float32) * 2.0**-24

"""Starts for an order: the fit of the order below with a component split, or the order's own fit
with one split and one dropped. They are made from responsibilities and log-densities alone, so
they serve every family.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxmix.families.model import TINY_MASS
from jaxmix.observations import Data
from jaxmix.search import degeneracy, partitions
from jaxmix.search.ordering import ranks
from jaxmix.search.problem import Search
from jaxmix.search.settings import STARTS
from jaxmix.solvers.loop import Iterate
from jaxmix.tracing import repeat
from jaxmix_kernels import einsum

Thetas = Float[Array, "starts k parameters"]

LARGEST_LOG_RATIO = 60.0
"""Of two densities: sums of such ratios stay within float32."""


class Posterior(NamedTuple):
    log_density: Float[Array, " n"]
    responsibility: Float[Array, "k n"]

    @staticmethod
    def of(search: Search, fit: Iterate, data: Data) -> "Posterior":
        """By the components' average weights. Padding has no mass."""
        joint = search.model.log_densities(fit.theta[:, search.mixing :], data, search.layouts[0])
        joint += jnp.log(fit.mass / data.weight.sum())[:, None]
        relative = jnp.exp(joint - (top := joint.max(0)))
        return Posterior(top + jnp.log(relative.sum(0)), relative / relative.sum(0))


@dataclasses.dataclass(frozen=True)
class Starts:
    """For one round of one order, on the coarsest level.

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
        return Posterior.of(self.search, self.base, self.data)

    def places(self, parents: Int[Array, " starts"]) -> Int[Array, " starts"]:
        """Where each start puts its new component: last, or in place of one that would be missed
        little. Without a refit, dropping one loses n log(1 − weight) − Σ log(1 − responsibility).
        """
        weight, n, components = self.data.weight, self.data.weight.sum(), self.search.orders - 1
        rest = jnp.maximum(1 - self.posterior.responsibility, jnp.finfo(n.dtype).eps)
        loss = n * jnp.log(1 - self.base.mass / n) - einsum("kn,n->k", jnp.log(rest), weight)
        rank = ranks(jnp.where(components < self.order, loss, jnp.inf))
        wanted = np.arange(len(parents)) % STARTS.drops % jnp.maximum(self.order - 1, 1)
        wanted += wanted >= jnp.where(parents < 0, len(rank), rank[parents])
        return jnp.where(self.is_swap, (rank == wanted[:, None]).argmax(1), self.order - 1)

    def grown(self) -> Thetas:
        """The best split, partitions by k-means, and the next best splits."""
        below, posterior = self.base, self.posterior
        search, model, data = self.search, self.search.model, self.data
        share = posterior.responsibility * data.weight
        deviation = model.deviations(below.theta[:, search.mixing :], data)
        fewest = STARTS.fewest * self.strength + STARTS.spare_rows
        cuts = partitions.cuts(deviation, share, fewest, search.starts, self.uniforms)
        parts = jnp.stack([cuts.taken, ~cuts.taken], axis=1) * share[cuts.parent, None]
        count = (search.starts + STARTS.per_partition // 2) // STARTS.per_partition
        clusters = partitions.k_means(data, share, self.order, count, self.uniforms[1])

        weights = jnp.concatenate([each.reshape(-1, len(data)) for each in (parts, clusters)])
        free = model.start(weights, data, self.context, search.layouts[0])
        logits = jnp.pad(
            jnp.log(weights.sum(1) + TINY_MASS)[:, None], ((0, 0), (0, search.mixing - 1))
        )
        of_parts, of_clusters = jnp.split(jnp.hstack([logits, free]), [2 * len(parts)])
        is_live = (search.orders <= self.order)[:, None]
        fresh = jnp.where(is_live, of_clusters.reshape(count, *below.theta.shape), below.theta)
        splits = self._splits(below, posterior, cuts, of_parts, search.starts - count)
        return jnp.concatenate([splits[:1], fresh, splits[1:]])

    def _splits(
        self, below: Iterate, posterior: Posterior, cuts: partitions.Cuts, parts: Array, count: int
    ) -> Thetas:
        """`parts` has a row of theta for each side of each cut. The kinds of cut take turns."""
        search, free, taken = self.search, parts[:, self.search.mixing :], jnp.exp(parts[:, 0])
        gain, mass = self._gains(free, taken.reshape(-1, 2), posterior, cuts.parent)
        log_volume = search.model.log_scales(free, mass.ravel()).sum(1).reshape(mass.shape)
        gain -= degeneracy.handicap(mass, log_volume, True, self.strength)

        is_live = cuts.parent < self.order - 1 + self.is_swap
        has_rows = taken.reshape(-1, 2).min(1) > self.strength + STARTS.spare_rows
        is_sound, is_rival = (
            is_live & has_rows & jnp.isfinite(gain),
            cuts.kind == cuts.kind[:, None],
        )
        place = ranks(jnp.where(is_sound, -gain, jnp.inf), is_rival)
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
        return jnp.where(components == self.places(parent)[:, None, None], pairs[:, :1], theta)

    def _gains(
        self, free: Array, mass: Float[Array, "cuts 2"], posterior: Posterior, parent: Array
    ) -> tuple[Float[Array, " cuts"], Float[Array, "cuts 2"]]:
        """Σ log(1 − r + Σ_part weight · density / fitted density), where r is the parent's
        responsibility, after a few EM steps that share its weight between the parts.
        """
        weight, n = self.data.weight, self.data.weight.sum()
        log_ratio = self._log_densities(free) - posterior.log_density
        ratio = jnp.exp(jnp.minimum(log_ratio, LARGEST_LOG_RATIO)).reshape(*mass.shape, -1) / n
        others = jnp.maximum(1 - posterior.responsibility[parent], jnp.finfo(n.dtype).eps)

        def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
            own = state[0][..., None] * ratio
            total = others + own[:, 0] + own[:, 1]
            new = einsum("cpn,n->cp", own / total[:, None], weight) + TINY_MASS
            return new * (mass.sum(1) / new.sum(1))[:, None], total

        mass, total = repeat(STARTS.weight_steps, step, (mass, others))
        return einsum("cn,n->c", jnp.log(total), weight), mass

    def _log_densities(self, free: Array) -> Float[Array, "k n"]:
        return self.search.model.log_densities(free, self.data, self.search.layouts[0])


def uniforms_for(seed: UInt32[Array, " 2"], counters: tuple[Any, ...], count: int) -> Array:
    """float32 numbers in [0, 1) from a multiplicative hash. Starts need only be spread out, and
    Threefry would take longer to compile than they do.
    """
    state, golden = seed[0], np.uint32(2654435761)
    for word in seed[1], *counters, np.arange(count), 0:
        state = (state ^ (state >> 15) ^ jnp.uint32(word)) * golden + 1
    return (state >> 8).astype(jnp.float32) * 2.0**-24

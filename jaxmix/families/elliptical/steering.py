"""The rule for boxes that a fit climbs by. It is cheap, and smooth in the parameters."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxmix.families.elliptical.cubature import NODES_TO_CROWD, crowded, folded, generating_vector
from jaxmix.observations import Data
from jaxmix.tracing import map_first, varying_like

BLOCK, _MOST_DOUBLINGS = {"float32": 8, "float64": 32}, 13
"""The fewest nodes, which are also those held at once. In float32 a fit never escalates."""


class Lattices(NamedTuple):
    """One for each row, to steer a fit. Their shifts differ, so that their errors do not add up. A
    row's nodes grow with its sides, and as the fourth root of the weight that multiplies its error.
    """

    sides: Int[Array, " n"]
    doublings: Int[Array, " n"]
    steps: Float[Array, "dimensions n"]
    shifts: Float[Array, "dimensions n"]

    @staticmethod
    def of(most_sides: int, rows: Data, position: Int[Array, " n"], effort: Any) -> "Lattices":
        sides, dtype = rows.is_interval.sum(0, dtype=jnp.int32), rows.weight.dtype
        doublings = sides // 4 + jnp.maximum(jnp.frexp(rows.weight)[1], 0) // 4 + 2 * effort
        doublings = jnp.minimum(doublings, _MOST_DOUBLINGS)
        counts = [BLOCK[dtype.name] << each for each in range(_MOST_DOUBLINGS + 1)]
        steps = np.array([generating_vector(most_sides - 1, count) / count for count in counts])
        shifts = np.random.default_rng(0).random((most_sides - 1, 1)).astype(dtype) * (position + 1)
        steps = jnp.asarray(steps, dtype)[doublings].T
        return Lattices(sides, doublings, steps, shifts - jnp.floor(shifts))

    @property
    def blocks(self) -> Int[Array, ""]:
        """Those of the longest lattice. The others go round again, which changes nothing."""
        return 1 << self.doublings.max()

    def block(self, index: Array) -> tuple[Float[Array, "dimensions m n"], Float[Array, "m n"]]:
        """Some nodes, and their weights up to a factor."""
        size = BLOCK[self.steps.dtype.name]
        along = size * index + np.arange(size, dtype=np.int32)[:, None]
        nodes = along * self.steps[:, None] + self.shifts[:, None]
        nodes -= jnp.floor(nodes)
        is_crowded = size << self.doublings >= NODES_TO_CROWD ** (self.sides - 1).clip(0)
        is_crowded &= np.arange(1, len(nodes) + 1)[:, None, None] < self.sides
        nodes, density = jnp.where(is_crowded, jnp.array(crowded(nodes)), jnp.array(folded(nodes)))
        return lax.optimization_barrier((nodes, density.prod(0)))


class Steering(NamedTuple):
    """What a pass of a fit takes in place of the rule that all rows share."""

    lattices: Lattices
    order: Int[Array, ""] | None
    """If given, so many components go in turn, and the padding after them costs nothing."""


def linearised(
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

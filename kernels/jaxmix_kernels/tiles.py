"""Sums over long data, a tile at a time, and on several devices if it is spread over them."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import PartitionSpec
from jaxtyping import Array, Int

POINTS_AXIS = "jaxmix_points"
"""Under a mesh with this axis, a tiled pass gives each device a run of the points."""
_SHORTEST_SHARD = 2**17
"""Fewer points take less time than adding across the devices does."""


def can_shard(size: int, devices: int) -> bool:
    """Whether so many points are worth spreading over so many devices, and divide into tiles."""
    return size >= devices * _SHORTEST_SHARD and size % (128 * devices) == 0


def over_tiles[Tree, Total](
    sums_of: Callable[[Tree], Total],
    points: Tree,
    tile: int | None,
    rows: Int[Array, ""] | None = None,
) -> Total:
    """Add `sums_of` over the tiles that hold the first `rows` points; the rest cost nothing.
    Each of their arrays has them on its last axis.
    """
    size = jax.tree.leaves(points)[0].shape[-1]
    devices = jax.sharding.get_abstract_mesh().shape.get(POINTS_AXIS, 1)
    if tile is None or devices == 1 or not can_shard(size, devices):
        return _on_one_device(sums_of, points, tile, rows)
    each = size // devices

    def of_shard(shard: Tree) -> Total:
        own = None if rows is None else jnp.clip(rows - each * lax.axis_index(POINTS_AXIS), 0, each)
        return lax.psum(_on_one_device(sums_of, shard, math.gcd(tile, each), own), POINTS_AXIS)

    split: Any = jax.tree.map(along_points, points)
    return jax.shard_map(of_shard, in_specs=(split,), out_specs=PartitionSpec(), check_vma=False)(
        points
    )


def along_points(leaf: Any) -> PartitionSpec:
    """For an array with the points on its last axis."""
    return PartitionSpec(*[None] * (leaf.ndim - 1), POINTS_AXIS)


def _on_one_device[Tree, Total](
    sums_of: Callable[[Tree], Total],
    points: Tree,
    tile: int | None,
    rows: Int[Array, ""] | None,
) -> Total:
    size = jax.tree.leaves(points)[0].shape[-1]
    if tile is None or tile >= size:
        return sums_of(points)
    sums_of = jax.jit(sums_of)  # Traced once, though it is used twice.

    def sums_at(index: Array | int) -> Total:
        return sums_of(
            jax.tree.map(
                lambda leaf: lax.dynamic_slice_in_dim(leaf, index * tile, tile, -1), points
            )
        )

    return lax.fori_loop(
        0,
        ((size if rows is None else rows) + tile - 1) // tile,
        lambda index, total: jax.tree.map(jnp.add, total, sums_at(index)),
        jax.tree.map(jnp.zeros_like, jax.eval_shape(sums_at, 0)),
    )

"""Sums over long data, a tile at a time."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from jaxmix_kernels.interface import Points

Total = TypeVar("Total")


def over_tiles(
    sums_of: Callable[[Points], Total],
    points: Points,
    tile: int | None,
    rows: Int[Array, ""] | None = None,
) -> Total:
    """Add `sums_of` over the tiles that hold the first `rows` points; the rest cost nothing."""
    size = points.weight.shape[0]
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

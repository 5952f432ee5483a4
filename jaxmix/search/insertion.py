"""Where a fit most wants a tight component. No split finds a small cluster inside a wide one."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxmix.observations import Data
from jaxmix.search.partitions import GOLDEN_RATIO, GOLDEN_WORD
from jaxmix.search.settings import STARTS
from jaxmix_kernels import einsum, stored


def crowded_cells(
    data: Data, log_density: Float[Array, " n"], fewest: Array, uniforms: Array
) -> Bool[Array, "grids n"]:
    """Grids of several widths each name the cell that the fitted density explains worst.

    If a flat density over a cell of c rows is e^L times the fit's, on average, it gains about
    c (L − 1 + e^−L). The cells are hashed, so the time is linear in the rows in any dimension.
    """
    points, weight, n = jnp.nan_to_num(data.values), data.weight, data.weight.sum()
    centred = points - einsum("pn,n->p", points, weight)[:, None] / n
    widths = np.array(STARTS.cell_widths, weight.dtype)[:, None, None]
    sides = widths * jnp.sqrt(einsum("pn,n->p", centred**2, weight) / n)[:, None]
    turns = GOLDEN_RATIO * np.arange(len(widths), dtype=weight.dtype)[:, None, None]
    corners = jnp.floor(centred / sides + uniforms[-len(points) :, None] + turns).astype(jnp.int32)
    factors = np.cumprod(np.full((len(points), 1), GOLDEN_WORD), axis=0, dtype=np.uint32)
    slots = 2 * len(data)
    cells = ((corners.astype(jnp.uint32) * factors).sum(1, dtype=jnp.uint32) >> 4) % slots
    if data.grain is not None:  # A node stands for a group, which may be wider than its cell.
        sides = jnp.sqrt(sides**2 + 12 * data.grain)

    def most_crowded(cells: Array, log_mass: Array) -> Array:
        count, total = (jax.ops.segment_sum(weight * each, cells, slots) for each in (1, log_mass))
        excess = jnp.maximum(jnp.log(count / n) - total / count, 0)
        gain = jnp.where(count > fewest, count * (excess + jnp.exp(-excess) - 1), -1)
        return cells == stored(gain).argmax()

    log_mass = stored(log_density + jnp.log(sides[:, : data.widths[0]]).sum(1))
    return jax.vmap(most_crowded)(cells.astype(jnp.int32), log_mass)

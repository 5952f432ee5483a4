"""Rows in an order that depends on neither the caller's order nor the units."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxmix.observations import Data
from jaxmix.tracing import namespace
from jaxmix_kernels import stored


def sort_key(values: Any) -> Any:
    """One column's value, or a fixed direction through several. Rows that lack as many cells lie
    together, so that most tiles of the pass have few. NumPy or JAX.
    """
    xp, columns = namespace(values), values.shape[-2]
    if columns == 1:
        return values[..., 0, :]
    key: Any = 0
    for index in range(columns) if xp is np else [np.arange(columns)[:, None]]:
        # NumPy takes a column at a time, which long data can afford.
        part = values[..., index, None, :] if xp is np else values
        is_missing = xp.isnan(part)
        low = xp.where(is_missing, np.inf, part).min(-1, keepdims=True)
        width = xp.where(is_missing, -np.inf, part).max(-1, keepdims=True) - low
        position = xp.where(is_missing, -np.pi, (part - low) / xp.where(width > 0, width, 1))
        direction = np.exp(np.sin(index)).astype(values.dtype)
        key = key + (direction * position + 16 * columns * is_missing).sum(-2)
    return key


def in_order(data: Data, capacity: int) -> Data:
    """The usable rows, sorted, those with more intervals first; and then padding, which repeats
    the last with a weight of 0.
    """
    is_usable, values = data.is_usable, jax.lax.stop_gradient(data.values)
    keys = [jnp.where(is_usable, sort_key(values), np.inf)]
    if data.ends is not None:
        keys.append(-data.is_interval.sum(0) * is_usable)
    order = jnp.lexsort(keys)
    places, used = np.arange(capacity, dtype=np.int32), is_usable.sum(-1, keepdims=True)
    rows = jnp.take_along_axis(order, jnp.minimum(places, jnp.maximum(used - 1, 0)), -1)
    return data.take(rows).replace(weight=jnp.where(places < used, data.counts[rows], 0))


def usable(data: Data) -> Data:
    """In the same order. A row that cannot be used becomes another, with a weight of 0."""
    keep = data.is_usable
    filled = data.map_rows(lambda field: jnp.where(keep, field, field[..., keep.argmax(), None]))
    return filled.replace(weight=jnp.where(keep, data.counts, 0))


def ranks(values: Float[Array, " m"], among: Any = True) -> Any:
    """Each value's place from the least, with ties in order. `among[i, j]` says whether j counts
    for i. For a few dozen values, comparing every pair is faster than XLA's sort.
    """
    values, is_earlier = stored(values), np.tri(len(values), k=-1, dtype=np.float32)
    before = (values < values[:, None]) + (values == values[:, None]) * is_earlier
    return stored((before * np.float32(among)).sum(1).astype(np.int32))

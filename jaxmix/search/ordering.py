"""Rows and columns in an order that depends on neither the caller's order nor the units."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxmix.observations import Data
from jaxmix.tracing import namespace
from jaxmix_kernels import stored


def sort_key(values: Any, weight: Any = 1.0) -> Any:
    """One column's value, or a fixed direction through several. Rows that lack as many cells lie
    together, so that most tiles of the pass have few. NumPy or JAX.
    """
    xp, columns = namespace(values), values.shape[-2]
    if columns == 1:
        return values[..., 0, :]
    positions = _positions(values)
    place = _signatures(positions, weight).argsort(stable=True).argsort()
    positions *= xp.exp(xp.sin(place.astype(values.dtype)))[..., None]
    return positions.sum(-2) + 16 * columns * xp.isnan(values).sum(-2).astype(values.dtype)


def response_order(data: Data) -> Any:
    """Whatever order the responses come in, this index leaves them in the same one."""
    return _signatures(_positions(data.values), data.counts)[: data.widths[0]].argsort(stable=True)


def _positions(values: Any) -> Any:
    """From 0 to 1 in each column, and −π where missing."""
    xp = namespace(values)
    low = xp.nanmin(values, -1, keepdims=True, initial=np.inf)
    width = xp.nanmax(values, -1, keepdims=True, initial=-np.inf) - low
    return xp.fmax((values - low) / xp.where(width > 0, width, 1), -np.pi)


def _signatures(positions: Any, weight: Any) -> Any:
    """A moment of each column with the others, so that even columns of ranks differ in it. It is
    rounded, so that equal ones stay equal in any order of summing.
    """
    emphasis = weight * positions.sum(-2) ** 2
    emphasis /= emphasis.sum(-1, keepdims=True) + np.finfo(positions.dtype).tiny
    return (positions * emphasis[..., None, :]).sum(-1).astype(np.float32)


def in_order(data: Data, capacity: int) -> Data:
    """The usable rows, sorted, those with more intervals first; and then padding, which repeats
    the last with a weight of 0.
    """
    is_usable, values = data.is_usable, jax.lax.stop_gradient(data.values)
    keys = [jnp.where(is_usable, sort_key(values, data.counts * is_usable), np.inf)]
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

"""A few weighted points with nearly the likelihood of many, on which most of the work is done."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxmix.families.model import Model
from jaxmix.observations import Data
from jaxmix.search.settings import CORESETS


def sizes(model: Model, capacity: int, max_k: int) -> list[int]:
    """Those of the levels, of which the last is the rows."""
    tens = math.ceil(max_k / 10)  # So that a fit does not depend on `max_k` within each ten.
    if model.coreset == "nodes":
        coarse = CORESETS.nodes_per_ten_orders * tens
        fine = _rounded(CORESETS.fine_nodes_per_root_row * math.sqrt(capacity), 2 * coarse)
        return [coarse, fine, capacity]
    size = _rounded(10 * tens * CORESETS.rows_per_coefficient * (sum(model.form.widths) + 1), 512)
    if model.coreset is None or size >= capacity:
        return [capacity]
    smaller = [size]
    while CORESETS.least_thinning * (size := CORESETS.growth * size) <= capacity:
        smaller.append(size)
    return [*smaller, capacity]


def levels(model: Model, data: Data, max_k: int) -> tuple[Data, ...]:
    *smaller, _ = sizes(model, len(data), max_k)
    fixed = lax.stop_gradient(data)
    if model.coreset != "nodes":
        return *(subsample(fixed, size) for size in smaller), data
    return *nodes(fixed, *smaller), data


def is_distinct(data: Data) -> Bool[Array, " n"]:
    """Whether each sorted row has weight, and is not a repeat of the one before."""
    values = jnp.where(jnp.isnan(data.told), jnp.inf, data.told)
    before = jnp.pad(values[:, :-1], ((0, 0), (1, 0)), constant_values=-jnp.inf)
    return (values != before).any(0) & (data.weight > 0)


def nodes(data: Data, coarse: int, fine: int) -> tuple[Data, Data]:
    """Sorted univariate points as so many nodes, two for each group of neighbours.

    The two match their group's count, mean, variance and skewness (they are its Gauss
    quadrature rule), so a smooth log-density's sum is off only in the fourth power of its width.
    Each coarse group is a run of fine ones.
    """
    (x,), is_new = data.values, is_distinct(data)
    group = (_measure(x, is_new, coarse // 2) * (fine // coarse)).astype(jnp.int32)

    def totals(*terms: Array) -> Array:
        stacked = jnp.stack(terms, axis=1)
        return jax.ops.segment_sum(
            stacked, group, fine // 2, indices_are_sorted=True, mode="clip"
        ).T

    tied = [] if data.jitter is None else [data.weight * data.jitter[0]]
    count, first, distinct, *jitter = totals(data.weight, data.weight * x, is_new, *tied)
    mean = _ratio(first, count)
    deviation = x - mean.at[group].get(mode="clip")
    second, third = totals(data.weight * deviation**2, data.weight * deviation**3)

    def rule(runs: int) -> Data:
        def pooled(terms: Array) -> Array:
            return terms.reshape(-1, runs).sum(1)

        total = pooled(count)
        per_row = _ratio(1, total)
        centre = pooled(first) * per_row
        off = mean - centre.repeat(runs)
        variance = pooled(second + count * off**2) * per_row
        skew = pooled(third + 3 * second * off + count * off**3) * per_row
        lean = _ratio(skew, 2 * variance)
        reach, side = jnp.sqrt(variance + lean**2), np.array([-1, 1], x.dtype)
        values = (centre + lean)[:, None] + side * reach[:, None]
        weight = total[:, None] * (1 - side * _ratio(lean, reach)[:, None]).clip(0) / 2
        grain = jnp.where(pooled(distinct) > 2, variance, 0).repeat(2)
        cells = (pooled(*jitter) * per_row).repeat(2)[None] if jitter else None
        return data.replace(
            values=values.reshape(1, -1),
            weight=weight.ravel(),
            used=None,
            grain=grain,
            jitter=cells,
        )

    return rule(fine // coarse), rule(1)


def _measure(x: Float[Array, " n"], is_new: Bool[Array, " n"], groups: int) -> Float[Array, " n"]:
    """Half a measure of rank plus half a measure of √gap, rising from 0 to `groups`.

    Rank resolves narrow clusters, gaps resolve tails, and a wide gap always spans a whole group.
    """
    rows, is_step = is_new.sum(dtype=x.dtype), is_new & (jnp.arange(len(x)) > 0)
    gap = jnp.where(is_step, jnp.sqrt(x - jnp.pad(x[:-1], (1, 0))), 0)
    # Capping the widest gaps lowers the total, and so the cap; a robust first guess ends that.
    total = jnp.sqrt(jnp.minimum(gap, gap.sum() / rows)).sum() ** 2 / rows
    gap = jnp.minimum(gap, 4 * total / groups)
    return jnp.cumsum((groups - 0.01) / 2 * (gap / gap.sum() + is_step / rows))


def subsample(data: Data, size: int) -> Data:
    """`size` rows by systematic importance sampling, or all of them if there are no more. Remote
    rows are kept more often, so that a small, distant cluster is not lost.
    """
    weight, rows = data.weight, (data.weight > 0).sum(dtype=jnp.int32)
    distance = (jnp.nan_to_num(data.values) ** 2).sum(0)
    appeal = weight * (1 + distance * weight.sum() / (weight * distance).sum())
    if data.labels is not None:  # However few they are, they say which component is which.
        known = weight * (data.labels >= 0)
        appeal += known * _ratio(weight.sum(), known.sum())
    through = jnp.cumsum(jnp.where(rows > size, appeal * (size / appeal.sum()), 1))
    places = np.arange(size, dtype=weight.dtype) + 0.5
    chosen = jnp.minimum(jnp.searchsorted(through, places), rows - 1)
    kept = jnp.where(rows > size, weight[chosen] / appeal[chosen], weight[chosen] * (places < rows))
    return data.take(chosen).replace(
        weight=kept * (weight.sum() / kept.sum()),
        used=None if data.used is None else jnp.minimum(rows, size),
        thinning=jnp.maximum(rows.astype(weight.dtype) / size, 1),
    )


def _ratio(top: Array | int, bottom: Array) -> Array:
    """0 for an empty group, or one of a single value."""
    return jnp.where(bottom > 0, top / bottom, 0)


def _rounded(size: float, step: int) -> int:
    return step * math.ceil(size / step)

"""The histogram of a column whose cells may be intervals."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes

from jaxmix.mixture.atoms import remainder
from jaxmix.plots import style
from jaxmix.plots.margins import Margin
from jaxmix.plots.scene import Scene
from jaxmix.results.rows import ends_of

Edges = Float[np.ndarray, " edges"]

_FEWEST_BINS, _MOST_BINS = 10, 80
_BEYOND = 0.25
"""How far the bins go on past a limit, as a share of the data's range."""


def histogram(ax: Axes, scene: Scene, column: int, bins: Any, margin: Margin | None) -> Edges:
    """Its area is the share of the rows that the atoms leave. An interval is spread over the bins
    as the margin would have it, in bars that are hatched for that reason.
    """
    low, high = ends_of(scene.rows)[:, column]
    is_exact, is_interval = low == high, low < high
    weight = scene.weight * remainder(scene.mixture.atoms) / scene.weight[low <= high].sum()
    if bins is None:
        bins = _edges(low[is_exact], np.array([low[is_interval], high[is_interval]]))
        bins = bins if margin is None else np.unique(bins.clip(*margin.ends))
    edges = np.histogram_bin_edges(scene.rows.x[low <= high, column], bins)
    layout: dict[str, Any] = {"width": np.diff(edges), "align": "edge"}
    heights = np.histogram(low[is_exact], edges, weights=weight[is_exact])[0] / np.diff(edges)
    ax.bar(edges[:-1], heights, color=style.DATA, **layout)
    if margin is not None and is_interval.any():
        first, last = margin.below(low[is_interval]), margin.cdf(high[is_interval])
        width = np.maximum(last - first, np.finfo(float).eps)
        below = [weight[is_interval] @ ((u - first) / width).clip(0, 1) for u in margin.cdf(edges)]
        layout |= {"facecolor": "none", "edgecolor": style.DATA, "hatch": "///"}
        spread = np.diff(below) / np.diff(edges)
        for bar in ax.bar(edges[:-1], spread, bottom=heights, label="intervals", **layout):
            bar.sticky_edges.y.clear()  # Or the axis would end at the top of the bar below.
    return edges


def _edges(exact: Float[np.ndarray, " n"], intervals: Float[np.ndarray, "2 m"]) -> Edges:
    """Binned data keeps its own bins. On rounded data, every bin holds the same number of steps,
    or the bars would be ragged.
    """
    distinct = np.union1d(exact, intervals[np.isfinite(intervals)])
    before, after = _BEYOND * (np.ptp(distinct) or 1) * np.isinf(intervals).any(1)
    if not len(exact) and len(distinct) <= _MOST_BINS:
        return np.union1d(distinct, [distinct[0] - before, distinct[-1] + after])
    step = np.diff(distinct).min() if len(distinct) > 1 else 1.0
    count = np.clip(1.3 * math.sqrt(len(exact) + intervals.shape[1]), _FEWEST_BINS, _MOST_BINS)
    width = step * max(round(np.ptp(distinct) / count / step), 1)
    places = np.arange(
        -np.ceil(before / width), np.ceil((np.ptp(distinct) + step + after) / width) + 1
    )
    return distinct[0] - step / 2 + width * places

"""The grid that a column is recorded on: how wide a cell each of its values stands for."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxmix.host.ties import BLOCK_RATIO, Tally, heaps

_ON_GRID = 0.75
"""The share of an even grid's distinct values that lie on it. The rest are imputed, or slips."""
_EDGE, _EDGE_VALUES = 1.5, 10
"""How far the crowding round a busy value reaches, in widths of its cell and in values."""
_NOISE = 1e-4
"""Of an ordinary gap. Arithmetic on rounded numbers leaves some that differ by less."""


class Grid(NamedTuple):
    breaks: Float[np.ndarray, " breaks"]
    """The values at which the width changes."""
    widths: Float[np.ndarray, " breaks+1"]
    step: float
    """That of an even grid, and otherwise 0."""

    @staticmethod
    def of(tally: Tally) -> "Grid":
        """It is even if most values lie a whole number of usual gaps apart. A sparse one is not,
        but its cells are no narrower than its step. A heap was rounded more coarsely: its cell
        would hold as many other rows again. So was a busy value with none next to it.
        """
        if not tally.is_tied:
            return Grid(tally.values[:0], np.zeros(1), 0.0)
        values, counts = tally = _without_noise(tally)
        step, heaped = _step(tally, tally.gap(0.5)), heaps(tally)
        busy = np.flatnonzero((counts >= BLOCK_RATIO) & tally.has_many_values)
        gaps = np.r_[np.inf, np.diff(values), np.inf]
        gaps = np.minimum(gaps[busy], gaps[busy + 1])
        if step and not len(heaped) and (gaps < _EDGE * step).all():
            return Grid(values[:0], np.array([step]), step)
        widths = np.full(len(values), step or _step(tally, tally.gap(0)))
        widths = widths if step else np.maximum(widths, _uneven(tally))
        widths[busy] = np.maximum(widths[busy], gaps * bool(step))
        rows = counts.copy()  # At an end, more than a block's worth is no rounding.
        rows[[0, -1]] = np.minimum(counts[[0, -1]], BLOCK_RATIO * counts[[1, -2]])
        widths[heaped] = np.maximum(widths[heaped], tally.reach(heaped, rows[heaped]))
        changes = np.flatnonzero(np.diff(widths)) + 1
        return Grid(values[changes], widths[np.r_[0, changes]], step)

    def widths_at(self, column: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
        """0 for a missing cell."""
        return self.widths[np.searchsorted(self.breaks, column, "right")] * ~np.isnan(column)


def _step(tally: Tally, gap: float) -> float:
    """The step near this gap that most of the values are multiples of, or 0."""
    gaps = np.diff(tally.values)
    multiples = np.round(gaps / gap)
    is_whole = abs(gaps / gap - multiples) < 0.01
    step = gaps[is_whole].sum() / multiples[is_whole].sum()
    places = (tally.values - tally.values[tally.counts.argmax()]) / step
    return float(step) * bool((abs(places - places.round()) < 0.01).mean() >= _ON_GRID)


def _uneven(tally: Tally) -> Float[np.ndarray, " distinct"]:
    """The cell of a value that occurs c times is as wide as the way to c / 2 more rows, so that it
    is no denser than its surroundings; but beside a steep drop, no wider than twice the way to √c.
    An untied value is exact.
    """
    (values, counts), widths = tally, np.zeros(len(tally.values))
    at = np.flatnonzero(counts >= 2)
    own = counts[at]
    widths[at] = np.minimum(tally.reach(at, own / 2), 2 * tally.reach(at, np.floor(np.sqrt(own))))
    # A few ties can be chance, and say nothing of how sparse the grid is there.
    widths[at] = np.minimum(widths[at], np.where(own < BLOCK_RATIO, tally.gap(0.25), np.inf))
    # Values crowd the edge of the hole round a busier one, as fractions do round ½. So they share
    # its width.
    others = np.clip(at + np.arange(-_EDGE_VALUES, _EDGE_VALUES + 1)[:, None], 1, len(values) - 2)
    is_beside = (counts[others] > own) & (
        abs(values[others] - values[at]) <= _EDGE * widths[others]
    )
    widths[at] = np.maximum(widths[at], (widths[others] * is_beside).max(0))
    return widths


def _without_noise(tally: Tally) -> Tally:
    gaps = np.diff(tally.values)
    first = np.flatnonzero(np.r_[True, gaps > _NOISE * tally.gap(0.75)])
    return Tally(tally.values[first], np.add.reduceat(tally.counts, first))

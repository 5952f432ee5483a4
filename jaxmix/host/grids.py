"""The grid that a column is recorded on: how wide a cell each of its values stands for."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxmix.host.ties import NEIGHBOURS, Tally, heaps

_ON_GRID = 0.75
"""The share of an even grid's distinct values that lie on it. The rest are imputed, or slips."""
_EDGE = 1.5
"""How far the crowding round a busy value reaches, in widths of its cell."""
_NOISE = 1e-4
"""Of an ordinary gap. Arithmetic on rounded numbers leaves some that differ by less."""

Widths = Float[np.ndarray, " distinct"]


class Grid(NamedTuple):
    values: Float[np.ndarray, " distinct"]
    widths: Widths
    step: float
    """The one width of an even grid, and otherwise 0."""

    @staticmethod
    def of(tally: Tally) -> "Grid":
        """It is even if most values lie a whole number of usual gaps apart, and none is a heap. A
        heap was rounded more coarsely: its cell would hold as many other rows again.
        """
        if not tally.is_tied:
            return Grid(tally.values[:1], np.zeros(1), 0.0)
        values, counts = tally = _without_noise(tally)
        gaps = np.diff(values)
        usual = np.quantile(gaps, 0.5, method="higher")
        step = gaps[abs(gaps / usual - 1) < 0.01].mean()
        places = (values - values[counts.argmax()]) / step
        is_even = (abs(places - places.round()) < 0.01).mean() >= _ON_GRID
        widths, heaped = np.full(len(values), step) if is_even else _uneven(tally), heaps(tally)
        widths[heaped] = np.maximum(widths, tally.reach(counts))[heaped]
        return Grid(values, widths, float(step * (is_even and not heaped.any())))

    def widths_at(self, column: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
        """0 for a missing cell."""
        return self.widths[np.searchsorted(self.values[1:], column, "right")] * ~np.isnan(column)


def _uneven(tally: Tally) -> Widths:
    """The cell of a value that occurs c times is as wide as the way to c / 2 more rows, so that it
    is no denser than its surroundings; but beside a steep drop, no wider than twice the way to √c.
    An untied value is exact.
    """
    (values, counts), places = tally, np.arange(len(tally.values))
    own = np.minimum(tally.reach(counts / 2), 2 * tally.reach(np.floor(np.sqrt(counts))))
    widths = own = own * (counts >= 2)
    # Values crowd the edge of the hole round a busier one, as fractions do round ½. So they share
    # its width.
    widths = own
    for shift in range(-2 * NEIGHBOURS, 2 * NEIGHBOURS + 1):
        other = np.clip(places + shift, 1, len(values) - 2)
        is_beside = (counts[other] > counts) & (abs(values[other] - values) <= _EDGE * own[other])
        widths = np.maximum(widths, own[other] * (is_beside & (own > 0)))
    return widths


def _without_noise(tally: Tally) -> Tally:
    gaps = np.diff(tally.values)
    first = np.flatnonzero(np.r_[True, gaps > _NOISE * np.quantile(gaps, 0.75, method="lower")])
    return Tally(tally.values[first], np.add.reduceat(tally.counts, first))

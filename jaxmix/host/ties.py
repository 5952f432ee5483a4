"""What the ties of one column say: the grid that it is recorded on, and blocks of equal values."""

import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxmix.observations import Data

BLOCK_RATIO = 5
"""A block has this many times the rows that its place explains, and so at least this many."""
_FEWEST_FOR_BLOCKS = 20
"""Distinct values. With fewer, a column is a scale of scores, and any one of them may be common."""
_NEIGHBOURS = 5
_CHANCE_TIES = 0.01
_ON_GRID = 0.75
"""The share of an even grid's distinct values that lie on it. The rest are imputed, or slips."""
_EDGE = 1.5
"""How far the crowding round a busy value reaches, in widths of its cell."""
_TAIL_ROWS = 20, 100
_WIDEST_SPACING = 7
"""In mean spacings: chance leaves a wider gap once in a thousand times."""
_STRONG_EVIDENCE = 3.0


class Tally(NamedTuple):
    """A column's distinct values, ascending, and how often each occurs."""

    values: Float[np.ndarray, " distinct"]
    counts: Float[np.ndarray, " distinct"]

    @staticmethod
    def of(column: Float[np.ndarray, " n"], weight: Float[np.ndarray, " n"] | None) -> "Tally":
        if weight is None:
            values, counts = np.unique(column, return_counts=True)
        else:
            values, which = np.unique(column, return_inverse=True)
            counts = np.bincount(which, weight, len(values))
        observed = np.searchsorted(values, np.nan)
        return Tally(values[:observed], counts[:observed].astype(float))

    @staticmethod
    def of_columns(data: Data) -> list["Tally"]:
        """Of the responses' exact cells."""
        columns = data.x.T if data.ends is None else np.where(data.is_interval, np.nan, data.x.T)
        return [Tally.of(column, data.weight) for column in columns]


class Grid(NamedTuple):
    """The cell that each distinct value stands for."""

    values: Float[np.ndarray, " distinct"]
    widths: Float[np.ndarray, " distinct"]
    step: float
    """The one width of an even grid, and otherwise 0."""

    @staticmethod
    def of(tally: Tally) -> "Grid":
        """Even, if most of the values lie a whole number of usual gaps apart."""
        if not _is_tied(tally):
            return Grid(tally.values[:1], np.zeros(1), 0.0)
        values, counts = _without_noise(tally)
        gaps = np.diff(values)
        usual = np.quantile(gaps, 0.5, method="higher")
        step = gaps[abs(gaps / usual - 1) < 0.01].mean()
        places = (values - values[counts.argmax()]) / step
        if (abs(places - places.round()) < 0.01).mean() >= _ON_GRID:
            return Grid(values[:1], np.array([step]), float(step))
        return Grid(values, _uneven_widths(values, counts), 0.0)

    def widths_at(self, column: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
        """0 for a missing cell."""
        return self.widths[np.searchsorted(self.values[1:], column, "right")] * ~np.isnan(column)


def blocks(tally: Tally) -> Int[np.ndarray, " blocks"]:
    """The positions of values far more common than those around them. Inside the column, they must
    also outdo its other ties, and what the density around them would put in their cell.
    """
    values, counts = tally
    if len(values) < _FEWEST_FOR_BLOCKS or counts.max() < BLOCK_RATIO:
        return np.zeros(0, int)
    rank = 1 + int(np.clip(len(values) // 20, 2, 20))
    expected = np.full(len(values), np.partition(counts, -rank)[-rank])
    inner = np.flatnonzero(counts[1:-1] >= BLOCK_RATIO * expected[0]) + 1
    through = np.cumsum(counts)
    # As many rows again on either side.
    first, last = np.searchsorted(through, through[inner] + counts[inner] * np.c_[[-2, 1]])
    first, last = np.minimum(first, inner - 1), np.minimum(last, len(values) - 1)
    density = (through[last] - through[first] - counts[inner]) / (values[last] - values[first])
    cell = np.minimum(values[inner] - values[inner - 1], values[inner + 1] - values[inner])
    expected[inner] = np.max(
        [expected[inner], counts[inner - 1], counts[inner + 1], density * cell], 0
    )
    expected[[0, -1]] = counts[1 : _NEIGHBOURS + 1].max(), counts[-_NEIGHBOURS - 1 : -1].max()
    return np.flatnonzero(counts >= BLOCK_RATIO * np.maximum(expected, 1))


def tail(value: float, rows: float, rest: Tally) -> tuple[float, float] | None:
    """If a block of so many rows is a tail that was cut off the `rest`: the ends of that tail.

    In an exponential tail, the spacing after the j-th row from the end has a mean proportional to
    1 / j (Rényi). The block is such a tail if counting its rows in j makes the spacings likelier.
    One that stands apart, as half a detection limit does, needs strong evidence.
    """
    side = 1 if value > rest.values[-1] else -1
    if value == 0 or rest.values[0] < value < rest.values[-1]:  # None of a thing is an outcome.
        return None
    inward, through = -side * rest.values[::-side], np.cumsum(rest.counts[::-side])
    gaps = np.diff(inward[: 2 + np.searchsorted(through, np.clip(through[-1] / 5, *_TAIL_ROWS))])
    through = through[: len(gaps) + 1]
    count = through[-1] - through[0]

    def log_likelihood(beyond: float) -> float:
        scale = (beyond + through[:-1]) @ gaps / count
        ranks = math.lgamma(beyond + through[-1]) - math.lgamma(beyond + through[0])
        return ranks - count * math.log(scale)

    evidence = log_likelihood(rows) - log_likelihood(0)
    nearest, half_step = -side * inward[0], side * Grid.of(rest).step / 2
    if (gap := abs(value - nearest)) <= _WIDEST_SPACING * gaps[: 2 * _NEIGHBOURS].mean():
        limit, is_tail = value - half_step, evidence > 0
    else:
        limit, is_tail = nearest + half_step, evidence > _STRONG_EVIDENCE and gap < np.ptp(inward)
    ends = (float(limit), np.inf) if side > 0 else (-np.inf, float(limit))
    return ends if is_tail else None


def small_gap(tally: Tally) -> float:
    """The lower quartile of the gaps between the values."""
    gaps = np.diff(tally.values)
    return float(np.quantile(gaps, 0.25, method="lower")) if len(gaps) else 0.0


def is_untied(ascending: Any) -> Any:
    """Whether unweighted columns, sorted along the last axis, have no more ties than chance gives.
    NumPy or JAX.
    """
    is_tie = ascending[..., 1:] == ascending[..., :-1]
    has_three = (is_tie[..., 1:] & is_tie[..., :-1]).any(-1)
    return ~has_three & (is_tie.sum(-1) <= _CHANCE_TIES * ascending.shape[-1])


def _uneven_widths(values: np.ndarray, counts: np.ndarray) -> Float[np.ndarray, " distinct"]:
    """The cell of a value that occurs c times is as wide as the way to c / 2 more rows, so that it
    is no denser than its surroundings; but beside a steep drop, no wider than twice the way to √c.
    An untied value is exact.
    """
    through, places = np.cumsum(counts), np.arange(len(values))

    def reach(rows: np.ndarray) -> np.ndarray:
        above = np.searchsorted(through, through + rows).clip(max=len(values) - 1)
        below = np.searchsorted(through, through - counts - rows, "right")
        distance = abs(values[[below, above]] - values)
        return np.where(distance > 0, distance, np.inf).min(0)

    own = np.minimum(reach(counts / 2), 2 * reach(np.floor(np.sqrt(counts)))) * (counts >= 2)
    # Values crowd the edge of the hole round a busier one, as fractions do round ½. So they share
    # its width.
    widths = own
    for shift in range(-2 * _NEIGHBOURS, 2 * _NEIGHBOURS + 1):
        other = np.clip(places + shift, 1, len(values) - 2)
        is_beside = (counts[other] > counts) & (abs(values[other] - values) <= _EDGE * own[other])
        widths = np.maximum(widths, own[other] * (is_beside & (own > 0)))
    return widths


def _is_tied(tally: Tally) -> bool:
    values, counts = tally
    if len(values) < 2:
        return False
    return bool(counts.max() >= 3 or np.count_nonzero(counts >= 2) > _CHANCE_TIES * counts.sum())


def _without_noise(tally: Tally) -> Tally:
    """Arithmetic on rounded numbers leaves some that differ only in their last digits."""
    gaps = np.diff(tally.values)
    first = np.flatnonzero(np.r_[True, gaps > 1e-6 * np.quantile(gaps, 0.75, method="lower")])
    return Tally(tally.values[first], np.add.reduceat(tally.counts, first))

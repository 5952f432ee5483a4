"""What the ties of one column say: heaps, blocks of equal values, and tails cut off."""

import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxmix.observations import Data
from jaxmix.search.settings import GUARD

BLOCK_RATIO = GUARD.block_ratio
_FEWEST_FOR_BLOCKS = 12
"""Distinct values. Up to those of 0 to 10, a column is a scale, and any score may be common."""
_NEIGHBOURS = 5
_MOST_EXPLAINED = 3
"""× the column's ordinary ties. A hole that would hold more is a gap between clusters."""
_CHANCE_TIES = 0.01
_CELL_LOSS = math.log(2 * math.pi * math.e / 12) / 2
"""For each row, of a normal density that is fitted to one cell and averaged over it."""
_LEVEL = 1.3
_TAIL_ROWS = 20, 100
"""The least and the most that are read. Further in, a tail is no longer exponential."""
_WIDEST_SPACING = 7
"""In mean spacings: chance leaves a wider gap once in a thousand times."""
_STRONG_EVIDENCE = 3.0
"""In log-likelihood: odds of twenty to one."""
_WIDEST_JUMP = 1 / 3
"""Of the rest's range. A value that is further off is a code, and no stand-in for a tail."""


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

    def gap(self, share: float) -> float:
        """That quantile of the gaps between the values, which is one of them."""
        gaps, rank = np.diff(self.values), round(share * (len(self.values) - 2) + 0.01)
        return float(np.partition(gaps, rank)[rank]) if len(gaps) else 0.0

    @property
    def has_many_values(self) -> bool:
        return len(self.values) >= _FEWEST_FOR_BLOCKS

    @property
    def is_tied(self) -> bool:
        """More than by chance."""
        repeated = np.count_nonzero(self.counts >= 2)
        is_common = self.counts.max(initial=0) >= 3 or repeated > _CHANCE_TIES * self.counts.sum()
        return bool(is_common and len(self.values) > 1)

    def reach(self, at: Int[np.ndarray, " some"], rows: Any) -> Float[np.ndarray, " some"]:
        """From some values, the nearer way to so many more rows, or to the column's end."""
        (values, counts), through = self, np.cumsum(self.counts)
        above = np.searchsorted(through, through[at] + rows).clip(max=len(values) - 1)
        below = np.searchsorted(through, through[at] - counts[at] - rows, "right")
        distance = abs(values[[below, above]] - values[at])
        return np.where(distance > 0, distance, np.inf).min(0)


def heaps(tally: Tally) -> Int[np.ndarray, " heaps"]:
    """The positions of values so far above the two beside them that a component one cell wide
    would gain ½ log n. Those two must be level with the next ones, as a narrow peak's are not.
    At an end, the one side stands for both.
    """
    at = np.flatnonzero((tally.counts >= BLOCK_RATIO) & tally.has_many_values)
    counts = np.pad(tally.counts, 2, "reflect")
    own, near, far = counts[at + 2], counts[[at + 1, at + 3]], counts[at] + counts[at + 4]
    level, near = np.minimum(near.max(0), own), near.sum(0)
    gain = own * np.log(own / level) - (1 + _CELL_LOSS) * (own - level)
    is_level = near <= _LEVEL * far + 2 * np.sqrt(near + far)
    return at[(gain > np.log(tally.counts.sum()) / 2) & is_level]


def blocks(tally: Tally, is_alone: bool) -> Int[np.ndarray, " blocks"]:
    """The positions of values far more common than those around them. Inside the column, they must
    also outdo its other ties, and what the density around them would put in their cell.

    A smooth density falls to half at a sharp end. That counts if the column `is_alone`, since its
    block is then an atom, and nothing is lost by it.
    """
    values, counts = tally
    if not tally.has_many_values or counts.max() < BLOCK_RATIO:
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
    explained = np.minimum(density * cell, _MOST_EXPLAINED * expected[inner])
    expected[inner] = np.max([expected[inner], counts[inner - 1], counts[inner + 1], explained], 0)
    is_block = counts >= BLOCK_RATIO * np.maximum(expected, 1)
    # In heaped data, an end is only one more heap.
    others = counts[np.setdiff1d(heaps(tally), [0, len(values) - 1, *np.flatnonzero(is_block)])]
    for end, inward in (0, counts), (-1, counts[::-1]):
        beside = max(inward[1 : _NEIGHBOURS + 1].max(), 1)
        explained = (beside + 1) / 2 if is_alone else beside
        is_block[end] = (others >= counts[end]).sum() < 2 and counts[end] >= BLOCK_RATIO * explained
    is_code = np.diff(values)[[0, -1]] > _WIDEST_JUMP * (values[-2] - values[1])
    is_block[[0, -1]] |= is_code & (counts[[0, -1]] >= BLOCK_RATIO)
    return np.flatnonzero(is_block)


def tail(value: float, rows: float, rest: Tally, step: float) -> tuple[float, float] | None:
    """The ends of the tail that a block of so many rows stands for, if it was cut off the `rest`.
    `step` is that of their grid.

    In an exponential tail, the spacing after the j-th row from the end has a mean proportional to
    1 / j (Rényi). The block is such a tail if counting its rows in j makes the spacings likelier.
    One that stands apart, as half a detection limit does, needs strong evidence.
    """
    side = 1 if value > rest.values[-1] else -1
    if value == 0 or rest.values[0] < value < rest.values[-1]:  # None of a thing is an outcome.
        return None
    inward, through = -side * rest.values[::-side], np.cumsum(rest.counts[::-side])
    gaps = np.diff(inward[: 2 + np.searchsorted(through, np.clip(through[-1] / 5, *_TAIL_ROWS))])
    ranks = (through - rest.counts[::-side] / 2)[: len(gaps) + 1]  # At the middle of each value.

    def log_likelihood(beyond: float) -> float:
        first, last = beyond + ranks[[0, -1]] + 0.5
        scale = (beyond + (ranks[:-1] + ranks[1:]) / 2) @ gaps / (last - first)
        return math.lgamma(last) - math.lgamma(first) - (last - first) * math.log(scale)

    evidence = log_likelihood(rows) - log_likelihood(0)
    nearest, half_step = -side * inward[0], side * step / 2
    if (gap := abs(value - nearest)) <= _WIDEST_SPACING * gaps[: 2 * _NEIGHBOURS].mean():
        limit, is_tail = value - half_step, evidence > 0
    else:
        is_tail = evidence > _STRONG_EVIDENCE and gap < _WIDEST_JUMP * np.ptp(inward)
        limit = nearest + half_step
    ends = (float(limit), np.inf) if side > 0 else (-np.inf, float(limit))
    return ends if is_tail else None


def is_untied(ascending: Any) -> Any:
    """Whether unweighted columns, sorted along the last axis, have no more ties than chance gives.
    NumPy or JAX.
    """
    is_tie = ascending[..., 1:] == ascending[..., :-1]
    has_three = (is_tie[..., 1:] & is_tie[..., :-1]).any(-1)
    return ~has_three & (is_tie.sum(-1) <= _CHANCE_TIES * ascending.shape[-1])

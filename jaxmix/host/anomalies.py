"""What makes one column's likelihood misbehave: blocks of ties, gross outliers and rounding."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxmix.tracing import namespace

_ATOM_RATIO = 5
_FEWEST_FOR_ATOMS = 20
_FEWEST_FOR_OUTLIERS = 15
_OUTLIER_GAP = 1.25
_TAIL = 10
_TAIL_SURPRISE = 6.0
_CHANCE_TIES = 0.01
_BUSY_CELL = 25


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


def atoms(tally: Tally) -> Float[np.ndarray, " atoms"]:
    """Values far more common than the column's other ties, and than any value right beside them."""
    values, counts = tally
    if len(values) < _FEWEST_FOR_ATOMS or counts.max() < _ATOM_RATIO:
        return values[:0]
    rank = 1 + int(np.clip(len(values) // 20, 2, 20))
    ordinary = max(np.partition(counts, -rank)[-rank], 1)
    gaps = np.diff(values)
    is_adjacent = gaps <= 1.5 * np.median(gaps)
    beside = np.maximum(np.r_[0, counts[:-1] * is_adjacent], np.r_[counts[1:] * is_adjacent, 0])
    return values[counts >= _ATOM_RATIO * np.maximum(ordinary, beside)]


def inlying_range(tally: Tally, most: int) -> tuple[float, float]:
    """The range that is left once up to `most` gross outliers at each end are set aside.

    An outlier lies further from the rest than the rest are wide, and too far for their tail: a
    power law fitted to that tail gives such a jump a chance below exp(−6).
    """
    values, counts = tally
    most = min(most, int(counts.sum()) // 7)
    if counts.sum() < _FEWEST_FOR_OUTLIERS:
        return -np.inf, np.inf
    cumulative = np.cumsum(counts)
    ranks = np.arange(most + _TAIL + 1).clip(max=cumulative[-1] - 1) + 0.5
    middle = values[np.searchsorted(cumulative, cumulative[-1] / 2)]
    lowest = values[np.searchsorted(cumulative, ranks)]
    highest = values[np.searchsorted(cumulative, cumulative[-1] - ranks)]
    width = highest[most] - lowest[most]

    def edge(end: np.ndarray) -> float:
        wide_gaps = np.flatnonzero(abs(np.diff(end[: most + 1])) > _OUTLIER_GAP * width)
        for last in wide_gaps[::-1] if width > 0 else ():
            rest = np.r_[end[last + 1 :], (highest if end is lowest else lowest)[most:]]
            tail = np.sort(abs(rest - middle))[::-1][:_TAIL]
            tail = np.log(tail[tail > 0])
            jump = np.log(abs(end[last] - middle)) - tail[0]
            if jump > _TAIL_SURPRISE * (tail - tail[-1]).mean():
                return end[last + 1]
        return end[0]

    return edge(lowest), edge(highest)


def rounding_step(tally: Tally) -> float:
    """The usual gap between values if they are tied more than by chance, and otherwise 0."""
    values, counts = tally
    is_tied = counts.max() >= 3 or np.count_nonzero(counts >= 2) > _CHANCE_TIES * counts.sum()
    if not is_tied or len(values) < 2:
        return 0.0
    return float(np.quantile(np.diff(values), 0.25, method="lower"))


def is_coarse(tally: Tally, step: float) -> bool:
    """Whether the values fill a grid with this step, and some cell holds many rows."""
    return bool(tally.counts.max() >= _BUSY_CELL and np.median(np.diff(tally.values)) <= 1.5 * step)


def is_unremarkable(ascending: Any, most: int) -> Any:
    """A quick test that finite, unweighted columns, sorted along the last axis, have none of the
    above, where up to `most` outliers are looked for. NumPy or JAX.
    """
    xp, n = namespace(ascending), ascending.shape[-1]
    is_tie = ascending[..., 1:] == ascending[..., :-1]
    is_tied = (is_tie[..., 1:] & is_tie[..., :-1]).any(-1) | (is_tie.sum(-1) > _CHANCE_TIES * n)
    if n < _FEWEST_FOR_OUTLIERS:
        return ~is_tied
    most = min(most, n // 7)
    with np.errstate(invalid="ignore", over="ignore"):
        low, high = ascending[..., : most + 1], ascending[..., -most - 1 :]
        widest = xp.maximum(xp.diff(low), xp.diff(high)).max(-1)
        return ~is_tied & (widest <= _OUTLIER_GAP * (high[..., 0] - low[..., -1]))

"""Gross outliers: a few rows so remote that each would take a component to itself."""

from typing import Any

import numpy as np
from jaxtyping import Bool

from jaxmix.host.ties import Tally
from jaxmix.host.validity import LARGEST
from jaxmix.observations import Data
from jaxmix.tracing import namespace

_FEWEST_FOR_OUTLIERS = 15
_OUTLIER_GAP = 1.25
_TAIL = 10
_TAIL_SURPRISE = 6.0
_ROUNDS = 5


def gross_rows(data: Data, tallies: list[Tally]) -> Bool[np.ndarray, " n"]:
    """Of usable rows, whose responses have these tallies."""
    (p, covariates, _), found = data.widths, np.zeros(len(data), bool)
    for _ in range(_ROUNDS):
        rest = data.take(~found) if found.any() else data
        tallies = Tally.of_columns(rest) if found.any() else tallies
        gross = _is_gross(rest.values[:p], tallies, p + covariates + 1)
        if covariates and gross.any():
            # A response that is extreme because its covariate is belongs to its line.
            columns = rest.values[p : p + covariates]
            gross &= ~_is_gross(columns, [Tally.of(each, rest.weight) for each in columns], 2)
        if p > 1 and not gross.any():
            gross = _is_gross_jointly(rest.values[:p], rest.counts)
        if not gross.any():
            break
        found[~found] = gross
    return found


def is_compact(ascending: Any, most: int) -> Any:
    """A quick test that finite, unweighted columns, sorted along the last axis, have none among
    their `most` lowest and highest rows. NumPy or JAX.
    """
    xp, n = namespace(ascending), ascending.shape[-1]
    if n < _FEWEST_FOR_OUTLIERS:
        return np.ones(ascending.shape[:-1], bool)
    most = min(most, n // 7)
    with np.errstate(invalid="ignore", over="ignore"):
        low, high = ascending[..., : most + 1], ascending[..., -most - 1 :]
        widest = xp.maximum(xp.diff(low), xp.diff(high)).max(-1)
        return widest <= _OUTLIER_GAP * (high[..., 0] - low[..., -1])


def _inlying_range(tally: Tally, most: int) -> tuple[float, float]:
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

    def edge(end: np.ndarray, other: np.ndarray, beyond: float) -> float:
        wide_gaps = np.flatnonzero(abs(np.diff(end[: most + 1])) > _OUTLIER_GAP * width)
        for last in wide_gaps[::-1] if width > 0 else ():
            rest = np.r_[end[last + 1 :], other[most:]]
            tail = np.sort(abs(rest - middle))[::-1][:_TAIL]
            tail = np.log(tail[tail > 0])
            jump = np.log(abs(end[last] - middle)) - tail[0]
            if jump > _TAIL_SURPRISE * (tail - tail[-1]).mean():
                return end[last + 1]
        return beyond

    return edge(lowest, highest, -np.inf), edge(highest, lowest, np.inf)


def _is_gross(values: np.ndarray, tallies: list[Tally], most: int) -> Bool[np.ndarray, " n"]:
    low, high = np.array([_inlying_range(tally, most) for tally in tallies]).T[..., None]
    return ((values < low) | (values > high)).any(0)


def _is_gross_jointly(values: np.ndarray, weight: np.ndarray) -> Bool[np.ndarray, " n"]:
    """A row may be ordinary in each column, yet far across the grain of correlated ones."""
    complete = ~np.isnan(values).any(0)
    gross, weight = np.zeros_like(complete), weight[complete]
    if weight.sum() < 10 * len(values):
        return gross
    values = values if complete.all() else values[:, complete]

    def whitened(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The centred rows, the precision times each, and their squared distances."""
        with np.errstate(all="ignore"):  # Constant or vast columns are reported later.
            centred = values - (values @ weight / weight.sum())[:, None]
            centred /= abs(centred).max(1, keepdims=True) + 1 / LARGEST
            dual = np.linalg.pinv((centred * weight) @ centred.T, hermitian=True) @ centred
        return centred, dual, np.einsum("pn,pn->n", dual, centred)

    # An outlier inflates the covariance, so look along the most suspect row's own direction.
    centred, dual, q = whitened(weight)
    across = dual[:, q.argmax()] @ centred
    suspect = _is_gross(across[None], [Tally.of(across, weight)], 2)
    if suspect.any():
        # With many columns, any row is far out along some direction. So it must also lie that far
        # outside the ball that holds the others.
        q = whitened(weight * ~suspect)[2]
        gross[complete] = suspect & (q > (1 + 2 * _OUTLIER_GAP) ** 2 * q[~suspect].max())
    return gross

"""Tied values as the cells of a grid, and whether that grid is too coarse to be ignored."""

from typing import Any

import numpy as np

from jaxmix.families.model import LEAST_STEPS
from jaxmix.host.grids import Grid
from jaxmix.host.policy import Policy
from jaxmix.host.ties import BLOCK_RATIO, Tally
from jaxmix.observations import Data
from jaxmix.tracing import namespace

_CROWDED = 0.25
"""A value with this share of the rows lies under a component about as narrow as a cell."""
_BUSY = 25
"""So many rows on one value reward a density that overstates its cell, as a peaked one does, and
any on an uneven grid.
"""


def with_cells(data: Data, tallies: list[Tally], policy: Policy) -> Data:
    """On a fine grid, only the guard averages over the cells. On a coarse one, every fit does;
    or, if it is one even column, each value becomes its interval.
    """
    grids = [*map(Grid.of, tallies)]
    if not any(grid.widths.any() for grid in grids):
        return data
    widths = np.array(
        [grid.widths_at(column) for grid, column in zip(grids, data.x.T, strict=True)]
    )
    has_many = np.array([tally.has_many_values for tally in tallies])
    data = data.replace(jitter=widths**2 / 12 * ~data.is_interval, has_many_values=has_many)
    if policy.has_floor:
        return data.replace(rounding=np.array([tally.gap(0.25) for tally in tallies]))
    if not _is_coarse(data, tallies, grids, policy):
        return data
    if len(grids) == 1 and grids[0].step and not len(grids[0].breaks) and policy.takes_intervals:
        return binned(data.replace(jitter=None, rounding=np.array([grids[0].step])))
    common = np.array([grid.widths.min() for grid in grids]) ** 2 / 12
    is_corrected = policy.takes_missing and policy.takes_sheppard and common.any()
    return data.replace(
        averaged=np.bool_(policy.takes_missing), sheppard=common if is_corrected else None
    )


def binned(data: Data) -> Data:
    """Each exact response becomes the interval that rounds to it. NumPy or JAX."""
    xp, half = namespace(data), data.rounding[:, None] / 2
    ends = xp.stack([data.x.T - half, data.x.T + half])
    return data.replace(
        ends=ends if data.ends is None else xp.where(data.is_interval, data.ends, ends)
    )


def _is_coarse(data: Data, tallies: list[Tally], grids: list[Grid], policy: Policy) -> bool:
    if len(tallies) == 1 and len(tallies[0].values) == 2:  # Two cells say nothing of a scale.
        return False
    for tally, grid in zip(tallies, grids, strict=True):
        overstates = policy.is_peaked or not grid.step
        crowd = max(_CROWDED * tally.counts.sum(), BLOCK_RATIO)
        if tally.counts.max(initial=0) >= (min(crowd, _BUSY) if overstates else crowd):
            return True
    return _is_within_cells(data)


def _is_within_cells(data: Data) -> Any:
    """Whether the data as a whole is, in some column given the others."""
    p, covariates, _ = data.widths
    is_complete = ~np.isnan(data.values).any(0)
    values, weight = data.values[: p + covariates, is_complete], data.counts[is_complete]
    if weight.sum() < 2 * len(values) or len(weight) <= len(values):
        return False
    centred = values - (values @ weight / weight.sum())[:, None]
    centred /= (unit := abs(centred).max(1, keepdims=True).clip(np.finfo(float).tiny))
    precision = np.linalg.pinv((centred * weight) @ centred.T, hermitian=True).diagonal()
    cells = (data.jitter[:, is_complete] / unit[:p] ** 2) @ weight
    return (12 * LEAST_STEPS**2 * precision[:p] * cells > 1).any()

"""From a data set to the rows that are fitted, in an order that does not depend on the caller's."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxmix.families.model import LEAST_STEPS
from jaxmix.host import blocks, cells, outliers, validity
from jaxmix.host.findings import Findings
from jaxmix.host.plain import is_plain
from jaxmix.host.policy import Policy
from jaxmix.host.ties import Tally
from jaxmix.mixture.atoms import Atom, matches
from jaxmix.observations import Data
from jaxmix.search.ordering import response_order, sort_key
from jaxmix.tables import DataError

_MOST_CELLS_IN_BULK = 2**16
"""Of several columns. Testing them in bulk takes a few copies, and saves only Python's overhead."""

Window = Float[np.ndarray, "2 p"] | None


class Screened(NamedTuple):
    data: Data
    """The distinct rows that are fitted, sorted."""
    findings: Findings = Findings()


def described(data: Data, atoms: Sequence[Atom], outliers: Sequence[int]) -> Bool[np.ndarray, " n"]:
    """The rows that a fit with these atoms and outliers describes."""
    keep = data.is_usable & ~np.isinf(data.values).any(0)
    keep[list(outliers)] = False
    return keep & ~matches(atoms, data)[1] if atoms else keep


def screen_all(
    datasets: Sequence[Data], policy: Policy, window: Window
) -> list[Screened | DataError]:
    """`screen` each. Most simulated data needs only a sort, which is done for many at once."""
    samples: dict[int, Screened | DataError] = {}
    by_shape = defaultdict(list)
    for index, data in enumerate(datasets):
        extras = data.weight, data.ends, data.jitter, data.offset, data.trials, data.labels, window
        is_worth_it = len(data.values) == 1 or data.values.size <= _MOST_CELLS_IN_BULK
        if all(extra is None for extra in extras) and is_worth_it and len(data) > len(data.values):
            by_shape[data.widths, len(data)].append(index)
    for (widths, _), indices in by_shape.items():
        values = np.stack([datasets[index].values for index in indices])
        with np.errstate(all="ignore"):
            if widths == (1, 0, 0):
                values.sort()
            else:
                values = np.take_along_axis(values, sort_key(values).argsort()[:, None], 2)
            found = is_plain(Data(values, widths), policy._replace(reads_ties=True))
        for i in np.flatnonzero(found):
            samples[indices[i]] = Screened(Data(values[i], widths))
    for index, data in enumerate(datasets):
        if index not in samples:
            try:
                samples[index] = screen(data, policy, window)
            except DataError as error:
                samples[index] = error
    return [samples[index] for index in range(len(datasets))]


def screen(dataset: Data, policy: Policy, window: Window) -> Screened:
    """Check the data, read its ties, set aside what no component should fit, and merge equal rows.
    Data that has been screened before is only checked and merged.
    """
    labels, p = validity.labels_of(dataset), dataset.widths[0]
    data = dataset.replace(values=np.ascontiguousarray(dataset.values))
    keep, n_dropped = validity.usable(data.values, data.weight, p, labels)
    if window is not None and data.averaged is None:
        validity.check_window(data, keep, window, labels)
    data, findings = data if keep.all() else data.take(keep), Findings(n_dropped=n_dropped)
    is_raw, tallies = data.averaged is None and policy.reads_ties, []
    if data.ends is not None:  # The user has said what each cell is, so only the guard reads ties.
        policy = policy._replace(sets_aside=False, takes_intervals=False, takes_missing=False)
    if data.labels is not None:  # A row that is known to be a component's must stay in the fit.
        policy = policy._replace(sets_aside=False)
    if is_raw:
        tallies = Tally.of_columns(data)
    if is_raw and policy.sets_aside:
        data, tallies, findings = _set_aside(data, tallies, findings, np.flatnonzero(keep), policy)
    validity.check_ranges(data.values, labels, policy.may_be_constant)
    data = _merged(data, tallies).replace(averaged=np.bool_(data.averaged or False))
    if is_raw:
        data = cells.with_cells(data, tallies, policy)
        step = 0.0 if data.rounding is None else data.rounding.item()
        grid = {"floor": LEAST_STEPS * step} if policy.has_floor else {"rounding": step}
        findings = findings._replace(averaged=bool(data.averaged), **grid)
    data = data if window is None else _merged(data.within(window), [])
    first = 0 if policy.relates_responses else p
    validity.check_independent(data.values[first:], labels[first:], (p - first, *data.widths[1:]))
    return Screened(data, findings)


def _set_aside(
    data: Data,
    tallies: list[Tally],
    findings: Findings,
    rows: Int[np.ndarray, " n"],
    policy: Policy,
) -> tuple[Data, list[Tally], Findings]:
    """What is left, with its blocks reread. `rows` are the positions in the user's data."""
    (atoms, keep, found), total = blocks.find(data, tallies, policy), data.counts.sum()
    if atoms or found:
        data, rows = blocks.reread(data.take(keep), found), rows[keep]
        tallies = Tally.of_columns(data)
    if (gross := outliers.gross_rows(data, tallies)).any():
        left = 1 - data.counts[gross].sum() / total  # An outlier has no share in the model.
        atoms = tuple(Atom(value, weight / left) for value, weight in atoms)
        data = data.take(~gross)
        tallies = Tally.of_columns(data)
    set_aside = tuple(rows[gross].tolist())
    return data, tallies, findings._replace(atoms=atoms, blocks=found, outliers=set_aside)


def _merged(data: Data, tallies: list[Tally]) -> Data:
    """The distinct rows and their weights, sorted along a direction that ignores the units. Rows
    with more intervals come first.
    """
    if len(told := data.told) == 1 and data.ends is None and data.jitter is None:
        values, counts = (tallies or Tally.of_columns(data))[0]
        return data.replace(values=values[None], weight=counts)
    key = sort_key(told, data.counts)
    if data.ends is None:
        order = key.argsort()
    else:
        told = np.vstack([told, *data.ends[:, response_order(data)]])
        order = np.lexsort([*told, key, -data.is_interval.sum(0)])
    told = told.take(order, axis=1)
    differs = (told[:, 1:] != told[:, :-1]) & ~(np.isnan(told[:, 1:]) & np.isnan(told[:, :-1]))
    first = np.flatnonzero(np.r_[True, differs.any(0)])
    del told
    return data.take(order[first]).replace(weight=np.add.reduceat(data.counts[order], first))

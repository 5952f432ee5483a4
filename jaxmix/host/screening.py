"""From a data set to the rows that are fitted, in an order that does not depend on the caller's."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jaxmix.host import anomalies
from jaxmix.host.anomalies import Tally
from jaxmix.host.findings import Findings
from jaxmix.mixture.pytree import Atom
from jaxmix.observations import Data
from jaxmix.search.ordering import sort_key
from jaxmix.tables import DataError

_LARGEST = 1e150
COLLINEAR = 1e-13
_OUTLIER_ROUNDS = 5


class Screened(NamedTuple):
    data: Data
    """The distinct rows that are fitted, sorted."""
    findings: Findings = Findings()


def described(data: Data, atoms: Sequence[Atom], outliers: Sequence[int]) -> Bool[np.ndarray, " n"]:
    """The rows that a fit with these atoms and outliers describes."""
    keep = data.is_usable & ~np.isinf(data.values).any(0)
    keep[list(outliers)] = False
    for atom in atoms:
        keep &= (data.x != atom.value).any(1)
    return keep


def screen_all(
    datasets: Sequence[Data], guarded: bool, set_aside: bool
) -> list[Screened | DataError]:
    """`screen` each. Most simulated data needs only a sort, which is done for many at once."""
    samples: dict[int, Screened | DataError] = {}
    by_length = defaultdict(list)
    for index, dataset in enumerate(datasets):
        if dataset.weight is None and dataset.widths == (1, 0, 0) and len(dataset):
            by_length[len(dataset)].append(index)
    for indices in by_length.values():
        ascending = np.stack([datasets[index].values[0] for index in indices])
        ascending.sort()
        for i in np.flatnonzero(is_plain(ascending, 2, guarded=True)):
            samples[indices[i]] = Screened(Data(ascending[i, None], (1, 0, 0)))
    for index, dataset in enumerate(datasets):
        if index not in samples:
            try:
                samples[index] = screen(dataset, guarded, set_aside)
            except DataError as error:
                samples[index] = error
    return [samples[index] for index in range(len(datasets))]


def screen(dataset: Data, guarded: bool, set_aside: bool = True) -> Screened:
    """Check the data, set aside what no mixture should fit, and merge equal rows. Data that
    knows its `rounding` has been screened before, and loses no rows.
    """
    labels, (p, covariates, _) = _labels(dataset), dataset.widths
    values = np.ascontiguousarray(dataset.values)
    keep, n_dropped = _usable(values, dataset.weight, p, labels)

    def tally(column: int) -> Tally:
        weight = None if dataset.weight is None else dataset.weight[keep]
        return Tally.of(values[column, keep], weight)

    tallies = [tally(column) for column in range(p)]
    atoms: list[Atom] = []
    outliers = np.zeros_like(keep)
    if guarded and set_aside and dataset.rounding is None:
        weight = keep * (1 if dataset.weight is None else dataset.weight)
        for value, rows in _atoms(values[:p], weight, tallies):
            atoms.append(Atom(value if p > 1 else value.item(), weight[rows].sum() / weight.sum()))
            keep &= ~rows
        for _ in range(_OUTLIER_ROUNDS):
            tallies = [tally(column) for column in range(p)] if atoms or outliers.any() else tallies
            gross = keep & _is_gross(values[:p], tallies, p + covariates + 1)
            if covariates and gross.any():
                # A response that is extreme because its covariate is belongs to its line.
                columns = range(p, p + covariates)
                gross &= ~_is_gross(values[columns], [tally(i) for i in columns], 2)
            if p > 1 and not gross.any():
                gross[keep] = _is_gross_jointly(values[:p, keep], weight[keep])
            if not gross.any():
                break
            outliers, keep = outliers | gross, keep & ~gross

    values = values if keep.all() else values[:, keep]
    _check_ranges(values, labels)
    values, weight = _merged(values, None if dataset.weight is None else dataset.weight[keep])
    _check_independent(values, labels, dataset.widths)
    step = (
        [*map(anomalies.rounding_step, tallies)] if dataset.rounding is None else dataset.rounding
    )
    findings = Findings(tuple(atoms), tuple(np.flatnonzero(outliers).tolist()), n_dropped)
    return Screened(
        Data(values, dataset.widths, weight, rounding=np.multiply(step, guarded)), findings
    )


def is_plain(ascending: Any, most: int, guarded: bool) -> Any:
    """Whether screening would leave each sorted, unweighted column as it is. NumPy or JAX."""
    is_in_range = _is_in_range(ascending[..., 0], ascending[..., -1])
    return is_in_range & (not guarded or anomalies.is_unremarkable(ascending, most))


def _labels(data: Data) -> list[str]:
    """What a message calls each column: responses, covariates, then concomitants."""
    roles = ("column", "covariate", "concomitant")
    return [
        f"{role} {names[i]!r}" if names else f"{role} {i}"
        for role, names, width in zip(roles, data.names, data.widths, strict=True)
        for i in range(width)
    ]


def _usable(
    values: np.ndarray, weight: np.ndarray | None, p: int, labels: list[str]
) -> tuple[Bool[np.ndarray, " n"], int]:
    """The rows that count, and how many others lack every response or any covariate."""
    counts = np.ones(values.shape[1], bool) if weight is None else weight > 0
    if len(infinite := np.argwhere(np.isinf(values.T) & counts[:, None])):
        row, column = infinite[0]
        raise DataError(
            f"There is an infinity in {labels[column]}, row {row} (counting from 0). "
            "Remove the row, or make the cell NaN if it is missing."
        )
    missing = np.isnan(values)
    dropped = counts & (missing[:p].all(0) | missing[p:].any(0))
    if not (keep := counts & ~dropped).any():
        cause = "every row is missing or has weight 0" if len(keep) else "the data is empty"
        raise DataError(f"There are no rows to fit: {cause}.")
    return keep, int(dropped.sum())


def _atoms(
    response: np.ndarray, weight: np.ndarray, tallies: list[Tally]
) -> list[tuple[np.ndarray, Bool[np.ndarray, " n"]]]:
    """Whole rows that make up most of a block of ties in some column, and where they are."""
    found = {}
    for column, tally in zip(response, tallies, strict=True):
        for value in anomalies.atoms(tally):
            block = np.flatnonzero((column == value) & (weight > 0))
            rows, counts = _merged(response[:, block], weight[block])
            row = rows[:, counts.argmax()]
            if counts.max() >= max(counts.sum() / 2, 5) and not np.isnan(row).any():
                found[tuple(row)] = row, (response == row[:, None]).all(0) & (weight > 0)
    return [found[row] for row in sorted(found)]


def _is_gross(values: np.ndarray, tallies: list[Tally], most: int) -> Bool[np.ndarray, " n"]:
    low, high = np.array([anomalies.inlying_range(tally, most) for tally in tallies]).T[..., None]
    return ((values < low) | (values > high)).any(0)


def _is_gross_jointly(values: np.ndarray, weight: np.ndarray) -> Bool[np.ndarray, " n"]:
    """A row may be ordinary in each column, yet far across the grain of correlated ones."""
    complete = ~np.isnan(values).any(0)
    gross, weight = np.zeros_like(complete), weight[complete]
    if weight.sum() < 10 * len(values):
        return gross
    with np.errstate(all="ignore"):  # Constant or vast columns are reported later.
        centred = values[:, complete] if not complete.all() else values
        centred = centred - (centred @ weight / weight.sum())[:, None]
        centred /= abs(centred).max(1, keepdims=True) + 1 / _LARGEST
        precision = np.linalg.pinv((centred * weight) @ centred.T, hermitian=True)
    # An outlier inflates the covariance, so look along the most suspect row's own direction.
    suspect = np.einsum("pn,pn->n", precision @ centred, centred).argmax()
    across = (precision @ centred[:, suspect]) @ centred
    gross[complete] = _is_gross(across[None], [Tally.of(across, weight)], 2)
    return gross


def _is_in_range(low: Any, high: Any) -> Any:
    return (low > -_LARGEST) & (high < _LARGEST) & (high > low + 1 / _LARGEST)


def _check_ranges(values: np.ndarray, labels: list[str]) -> None:
    if values.shape[1] == 1:
        raise DataError("There is only one row to fit, and a component needs at least two.")
    for label, low, high in zip(
        labels, np.fmin.reduce(values, 1), np.fmax.reduce(values, 1), strict=True
    ):
        if np.isnan(low):
            raise DataError(f"Every cell of {label} is missing. Leave it out.")
        if low == high:
            raise DataError(f"The {label} is constant: it is always {low:g}. Leave it out.")
        if not _is_in_range(low, high):
            raise DataError(
                f"The {label} runs from {low:g} to {high:g}. Change its units so that its values "
                f"lie within ±{_LARGEST:g} and span more than {1 / _LARGEST:g}."
            )


def _merged(values: np.ndarray, weight: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows and their weights, sorted along a direction that ignores the units."""
    if len(values) == 1:
        tally = Tally.of(values[0], weight)
        return tally.values[None], tally.counts
    order = sort_key(values).argsort()
    values = values.take(order, axis=1)
    differs = (values[:, 1:] != values[:, :-1]) & ~(
        np.isnan(values[:, 1:]) & np.isnan(values[:, :-1])
    )
    first: Int[np.ndarray, " distinct"] = np.flatnonzero(np.r_[True, differs.any(0)])
    weight = np.add.reduceat(np.ones(len(order)) if weight is None else weight[order], first)
    return (values if len(first) == len(order) else values[:, first]), weight


def _check_independent(values: np.ndarray, labels: list[str], widths: tuple[int, ...]) -> None:
    """No column may be a linear function of the others that enter the same fit."""
    is_complete = ~np.isnan(values).any(0)
    if len(values) == 1 or (rows := is_complete.sum()) <= (
        len(values) if is_complete.all() else 5 * len(values)
    ):
        return
    columns = values[:, is_complete] if rows < len(is_complete) else values.copy()
    columns -= columns.mean(1, keepdims=True)
    columns /= np.sqrt(np.einsum("cn,cn->c", columns, columns))[:, None].clip(1 / _LARGEST)
    correlation = columns @ columns.T
    p, covariates, _ = widths
    regression = [*range(p, p + covariates), *range(p)]
    for group in regression, list(range(p + covariates, len(values))):
        group = [column for column in group if correlation[column, column] > 0]
        for position, column in enumerate(group[1:], 1):
            earlier = group[:position]
            overlap = correlation[earlier, column]
            coef = np.linalg.solve(correlation[np.ix_(earlier, earlier)], overlap)
            if correlation[column, column] - coef @ overlap < COLLINEAR:
                others = [labels[i] for i, c in zip(earlier, coef, strict=True) if abs(c) > 1e-5]
                raise DataError(
                    f"The {labels[column]} is collinear with {' and '.join(others)}: it is a "
                    "linear function of them. Leave one out."
                )

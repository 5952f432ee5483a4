"""Data that cannot be fitted, and an error that says why."""

from collections.abc import Collection
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from jaxmix.families import Family
from jaxmix.host.subspace import relations
from jaxmix.observations import Data
from jaxmix.tables import DataError

LARGEST = 1e150


def labels_of(data: Data) -> list[str]:
    """What a message calls each column: responses, covariates, then concomitants."""
    roles = ("column", "covariate", "concomitant")
    return [
        f"{role} {names[i]!r}" if names else f"{role} {i}"
        for role, names, width in zip(roles, data.names.of_tables, data.widths, strict=True)
        for i in range(width)
    ]


def usable(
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


def check_window(
    data: Data, keep: Bool[np.ndarray, " n"], window: Float[np.ndarray, "2 p"], labels: list[str]
) -> None:
    for row, column in np.argwhere((data.is_outside(window) & keep).T)[:1]:
        raise DataError(
            f"Row {row} (counting from 0) of {labels[column]} lies outside the truncation, "
            f"{window[0, column]:g} to {window[1, column]:g}, where no row could be observed."
        )


def check_support(data: Data, family: Family) -> None:
    if not np.any(is_outside := family.is_outside(data)):
        return
    for row, column in np.argwhere((is_outside & data.is_usable).T)[:1]:
        trials = "" if data.trials is None else f" of {data.trials[column, row]:.10g} trials"
        ends = data.ends[:, column, row] if data.is_interval[column, row] else data.x[row, [column]]
        raise DataError(
            f"Row {row} (counting from 0) of {labels_of(data)[column]} is "
            f"{' to '.join(f'{end:.10g}' for end in ends)}{trials}, but {family!r} takes "
            f"{family.support_in_words(int(column), data.widths[0])}."
        )


def is_in_range(low: Any, high: Any) -> Any:
    return (low > -LARGEST) & (high < LARGEST) & (high > low + 1 / LARGEST)


def check_ranges(values: np.ndarray, labels: list[str], may_be_constant: Collection[int]) -> None:
    if values.shape[1] == 1:
        raise DataError("There is only one row to fit, and a component needs at least two.")
    for column, (label, low, high) in enumerate(
        zip(labels, np.fmin.reduce(values, 1), np.fmax.reduce(values, 1), strict=True)
    ):
        if np.isnan(low):
            raise DataError(f"Every cell of {label} is missing. Leave it out.")
        if low == high and column in may_be_constant:
            continue
        if low == high:
            raise DataError(f"The {label} is constant: it is always {low:g}. Leave it out.")
        if not is_in_range(low, high):
            raise DataError(
                f"The {label} runs from {low:g} to {high:g}. Change its units so that its values "
                f"lie within ±{LARGEST:g} and span more than {1 / LARGEST:g}."
            )


def check_independent(values: np.ndarray, labels: list[str], widths: tuple[int, ...]) -> None:
    """No column may be a linear function of the others that enter the same fit."""
    p, covariates, _ = widths
    regression = [*range(p, p + covariates), *range(p)]
    for group in regression, range(p + covariates, len(values)):
        for column, slopes, _ in relations(values, group):
            others = [labels[i] for i in group if abs(slopes[i]) > 1e-5]
            raise DataError(
                f"The {labels[column]} is collinear with {' and '.join(others)}: it is a "
                "linear function of them. Leave one out."
            )

"""A call's arguments as data sets."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxmix import factors
from jaxmix.families.base import Family, Reading
from jaxmix.intervals import Intervals, as_ends, inside
from jaxmix.observations import KNOWN, Columns, Data, Factor
from jaxmix.search.plan import MAX_K
from jaxmix.tables import MAX_CELLS, MAX_COLUMNS, DataError, as_table


@dataclasses.dataclass(frozen=True, eq=False)
class Stack(Sequence[Data]):
    """Data sets of one shape, in one array. Each becomes an object only when it is asked for."""

    values: Float[np.ndarray, "sets p n"]

    @staticmethod
    def of(datasets: Any) -> "Stack | None":
        """None unless it is a plain array of numbers, with tables of a size that is allowed."""
        array = np.asarray(datasets) if isinstance(datasets, jax.Array) else datasets
        if (
            type(array) is not np.ndarray
            or array.dtype.kind not in "fiu"
            or array.ndim not in (2, 3)
        ):
            return None
        tables = np.atleast_3d(array)
        if not tables.size or tables.shape[2] > MAX_COLUMNS or tables[0].size > MAX_CELLS:
            return None
        return Stack(tables.mT.astype(float, order="C"))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> Any:
        return Data(self.values[index], (self.values.shape[1], 0, 0))


def as_dataset(
    x: Any,
    covariates: Any = None,
    concomitants: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    trials: Any = None,
    labels: Any = None,
    *,
    reading: Reading = Reading(),  # noqa: B008
) -> Data:
    ends = None
    if isinstance(x, Intervals):
        ends, response_names = as_ends(x, "the data", reading.columns)
        response = inside(ends).T
    else:
        response, response_names = factors.as_responses(x, "the data", *reading[:3])
    tables, names = {}, dict[str, Any]()
    found: list[Factor] = []
    for role, value in ("covariates", covariates), ("concomitants", concomitants):
        if value is not None:
            tables[role], names[role], own = factors.as_design(value, role)
            found += own
    known = {"sample_weight": sample_weight, "labels": labels, "offset": offset, "trials": trials}
    for role, value in known.items():
        if value is not None:
            is_shared = np.isscalar(value) and role in KNOWN
            tables[role], own_names = as_table(
                np.full(len(response), value) if is_shared else value, role
            )
            names[role] = own_names or ()
    for role, table in tables.items():
        if len(table) != len(response):
            raise DataError(f"{role} has {len(table)} rows, but the data has {len(response)}.")
    weight = None if sample_weight is None else _frequencies(tables.pop("sample_weight"))
    labels = None if labels is None else _labels(tables.pop("labels"))
    names = {role: own for role, own in names.items() if role in Columns._fields}
    for role in tables.keys() & KNOWN:
        response, tables[role] = _with_known(response, tables[role], role)
    columns = Columns(response_names or reading.columns, **names, factors=tuple(found))
    data = Data.of(response, **tables, weight=weight, ends=ends, labels=labels, names=columns)
    # A result keeps its data, to finish pruned orders, and the caller may reuse these arrays.
    return jax.tree.map(lambda leaf: leaf.copy(order="C"), data)


def as_datasets(
    items: Sequence[Any], *extras: Sequence[Any] | None, **options: Reading
) -> list[Data | DataError]:
    """`as_dataset` of each item and its entry of the others. One that is refused becomes why."""
    converted: list[Data | DataError] = []
    for parts in zip(
        items, *([None] * len(items) if e is None else e for e in extras), strict=True
    ):
        try:
            converted.append(as_dataset(*parts, **options))
        except DataError as error:
            converted.append(error)
    return converted


def with_levels(family: Family, items: Sequence[Any]) -> Family:
    """With those of these data sets, if it has categories and was given no levels."""
    tables, refusals = [], []
    for item in items if family.reading.is_open else ():
        try:
            tables.append(factors.columns_of(item, "the data", family.reading.columns)[0])
        except DataError as error:  # It is refused again when it is read.
            refusals.append(error)
    if refusals and not tables:
        raise refusals[0]
    return family.for_tables(tables) if tables else family


def shared_reading(families: Sequence[Family]) -> Reading:
    """Families that are compared must be fitted to the same numbers."""
    readings = [family.reading for family in families]
    columns = {reading.columns for reading in readings} - {None}
    if len(columns) > 1 or len({reading.levels for reading in readings}) > 1:
        raise ValueError(
            "Families that are compared must take the same columns in the same order, and the "
            "same ones as text."
        )
    has_categories = any(reading.has_categories for reading in readings)
    return Reading(next(iter(columns), None), readings[0].levels, has_categories)


def as_collection(datasets: Any) -> tuple[tuple[Hashable, ...] | None, Sequence[Any]]:
    """The keys, if there are any, and the data sets."""
    if hasattr(datasets, "ngroups"):  # A pandas GroupBy.
        datasets = dict(iter(datasets))
    if isinstance(datasets, Mapping):
        return tuple(datasets), list(datasets.values())
    if hasattr(datasets, "columns"):
        raise TypeError(
            "A DataFrame is one data set. For its groups, pass frame.groupby(by)[columns], or a "
            "dictionary of data sets."
        )
    items = list(np.asarray(datasets) if isinstance(datasets, jax.Array) else datasets)
    if items and np.isscalar(items[0]):
        raise TypeError("These are numbers, not data sets. For one data set, use select or fit.")
    return None, items


def _frequencies(table: Float[np.ndarray, "n columns"]) -> Float[np.ndarray, " n"]:
    if table.shape[1] != 1:
        raise DataError("sample_weight must have one number for each row.")
    weight = table[:, 0]
    if len(bad := np.flatnonzero(~((weight >= 0) & (weight < np.inf)))):
        raise DataError(
            f"sample_weight is {weight[bad[0]]} in row {bad[0]}; it must be finite and at least 0."
        )
    return weight


def _labels(table: Float[np.ndarray, "n columns"]) -> Float[np.ndarray, " n"]:
    if table.shape[1] != 1:
        raise DataError("labels must have one number for each row.")
    labels = np.where(np.isnan(table), -1, table)[:, 0]
    if len(bad := np.flatnonzero((labels != labels.round()) | (labels < -1) | (labels >= MAX_K))):
        raise DataError(
            f"labels is {labels[bad[0]]:g} in row {bad[0]}; it must be a component from 0 to "
            f"{MAX_K - 1}, or −1 if that is unknown."
        )
    return labels


def _with_known(response: factors.Table, table: factors.Table, role: str) -> tuple[Any, Any]:
    """A response whose offset or trials are missing counts as missing itself."""
    if table.shape[1] not in (1, response.shape[1]):
        raise DataError(f"{role} must have one column, or one for each column of the data.")
    for row, column in np.argwhere(np.isinf(table))[:1]:
        raise DataError(
            f"{role} is {table[row, column]} in row {row} (counting from 0), and must be finite. "
            "Leave the row out."
        )
    return np.where(np.isnan(table), np.nan, response), np.nan_to_num(table)

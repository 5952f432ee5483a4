"""A call's arguments as data sets."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxmix.intervals import Intervals, as_ends, inside
from jaxmix.observations import Columns, Data
from jaxmix.tables import DataError, as_table


def as_dataset(
    x: Any, covariates: Any = None, concomitants: Any = None, sample_weight: Any = None
) -> Data:
    ends = None
    if isinstance(x, Intervals):
        ends, response_names = as_ends(x, "the data")
        response = inside(ends).T
    else:
        response, response_names = as_table(x, "the data")
    given = {"covariates": covariates, "concomitants": concomitants, "sample_weight": sample_weight}
    tables: dict[str, Any] = dict.fromkeys(given, (None, None))
    for role, value in given.items():
        if value is not None:
            tables[role] = as_table(value, role)
            if len(tables[role][0]) != len(response):
                raise DataError(
                    f"{role} has {len(tables[role][0])} rows, but the data has {len(response)}."
                )
    data = Data.of(
        response,
        tables["covariates"][0],
        tables["concomitants"][0],
        weight=None if sample_weight is None else _frequencies(tables["sample_weight"][0]),
        ends=ends,
        names=Columns(response_names, tables["covariates"][1], tables["concomitants"][1]),
    )
    # A result keeps its data, to finish pruned orders, and the caller may reuse these arrays.
    return jax.tree.map(lambda leaf: leaf.copy(order="C"), data)


def as_datasets(items: Sequence[Any], *extras: Sequence[Any] | None) -> list[Data | DataError]:
    """`as_dataset` of each item and its entry of the others. One that is refused becomes why."""
    converted: list[Data | DataError] = []
    for parts in zip(
        items, *([None] * len(items) if e is None else e for e in extras), strict=True
    ):
        try:
            converted.append(as_dataset(*parts))
        except DataError as error:
            converted.append(error)
    return converted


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

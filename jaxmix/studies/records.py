"""A cell's results, as one NumPy record for each replicate, and as the table that is stored."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Bool, Int, Shaped

from jaxmix.checks import require_count
from jaxmix.criteria import Evidence
from jaxmix.search.solution import Solution, Status
from jaxmix.studies.design import Cell

if TYPE_CHECKING:
    import pyarrow as pa

Records = Shaped[np.ndarray, " replicates"]

STATUSES = np.array([status.value for status in Status])
_PREFIX = "param_"


def dtype(cell: Cell) -> np.dtype:
    """The components of all the orders lie end to end, so no space goes to padding."""
    orders = cell.plan.orders
    shapes = cell.plan.parameter_shapes(cell.widths)
    return np.dtype(
        [
            ("n_fitted", float),
            ("log_likelihood", float, orders.shape),
            ("entropy", float, orders.shape),
            ("status", np.int8, orders.shape),
            ("parameters", [(name, float, (orders.sum(), *s)) for name, s in shapes.items()]),
        ],
        align=True,
    )


def of_solutions(cell: Cell, found: Solution) -> Records:
    records = np.zeros(len(found.n), dtype(cell))
    records["n_fitted"] = found.n[:, 0]
    for name in "log_likelihood", "entropy", "status":
        records[name] = getattr(found, name)
    for name, value in found.mixture.estimated.items():
        records["parameters"][name] = value[:, live(cell)]
    return records


def evidence(cell: Cell, records: Records) -> Evidence:
    sizes = cell.plan.n_parameters(cell.widths)
    columns = (records[name] for name in ("n_fitted", "log_likelihood", "entropy"))
    return Evidence(cell.plan.orders, sizes, *columns)


def live(cell: Cell) -> Bool[np.ndarray, "orders max_k"]:
    return np.arange(cell.plan.max_k) < cell.plan.orders[:, None]


def padded(cell: Cell, records: Records) -> dict[str, np.ndarray]:
    """Each parameter as (replicates, orders, max_k, ...). An order's last component fills it."""
    places = live(cell).cumsum().reshape(live(cell).shape) - 1
    return {name: records["parameters"][name][:, places] for name in _names(records)}


def of_order(cell: Cell, records: Records, k: int) -> dict[str, np.ndarray]:
    require_count("k", k, cell.plan.min_k, cell.plan.max_k)
    first = sum(range(cell.plan.min_k, k))
    return {name: records["parameters"][name][:, first : first + k] for name in _names(records)}


def parameter_columns(cells: Sequence[Cell]) -> list[str]:
    """Those of all the cells, because pandas takes a folder's columns from its first file."""
    return [*{_PREFIX + name: None for c in cells for name in c.plan.parameter_shapes(c.widths)}]


def to_table(cell: Cell, records: Records, first: int, columns: Sequence[str]) -> "pa.Table":
    """A row for each replicate and order. A parameter is a flat list, component by component."""
    import pyarrow as pa

    k = np.tile(cell.plan.orders, len(records))
    labels = cell.labels | {"family": repr(cell.plan.family)}
    table: dict[str, Any] = {name: pa.repeat(label, len(k)) for name, label in labels.items()}
    table |= {
        "replicate": np.arange(first, first + len(records)).repeat(len(cell.plan.orders)),
        "k": k,
        "status": STATUSES[records["status"].ravel()],
        "log_likelihood": records["log_likelihood"].ravel(),
        "entropy": records["entropy"].ravel(),
        "n_parameters": np.tile(cell.plan.n_parameters(cell.widths), len(records)),
        "n_fitted": records["n_fitted"].repeat(len(cell.plan.orders)),
    }
    table |= dict.fromkeys(columns, pa.nulls(len(k), pa.large_list(pa.float64())))
    for name in _names(records):
        values = records["parameters"][name]
        ends = np.append(0, k.cumsum()) * math.prod(values.shape[2:])
        table[_PREFIX + name] = pa.LargeListArray.from_arrays(ends, values.ravel())
    return pa.table(table)


def from_table(cell: Cell, table: "pa.Table") -> Records:
    records = np.zeros(len(table) // len(cell.plan.orders), dtype(cell))
    columns: Mapping[str, np.ndarray] = {
        "n_fitted": table["n_fitted"].to_numpy()[:: len(cell.plan.orders)],
        "log_likelihood": table["log_likelihood"].to_numpy(),
        "entropy": table["entropy"].to_numpy(),
        "status": _codes(table["status"].to_numpy()),
    }
    for name, values in columns.items():
        records[name] = values.reshape(records[name].shape)
    for name in _names(records):
        values = table[_PREFIX + name].combine_chunks().flatten().to_numpy()
        records["parameters"][name] = values.reshape(records["parameters"][name].shape)
    return records


def _names(records: Records) -> tuple[str, ...]:
    return records.dtype["parameters"].names or ()


def _codes(statuses: Shaped[np.ndarray, "*fits"]) -> Int[np.ndarray, "*fits"]:
    return (statuses[..., None] == STATUSES).argmax(-1)

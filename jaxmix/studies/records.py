"""A cell's results, as one NumPy record for each replicate, and as the table that is stored."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Bool, Int, Shaped

from jaxmix import __version__
from jaxmix.checks import require_count
from jaxmix.criteria import Evidence
from jaxmix.host.fitted import Fitted
from jaxmix.mixture import Mixture
from jaxmix.search.solution import Status
from jaxmix.studies.design import Cell

if TYPE_CHECKING:
    import pyarrow as pa

Records = Shaped[np.ndarray, " replicates"]

STATUSES = np.array([status.value for status in Status])
COLUMNS = (
    *("scenario", "estimator", "n", "family", "replicate", "k", "status", "log_likelihood"),
    *("entropy", "n_parameters", "n_fitted", "n_atoms", "version"),
)
_PREFIX = "param_"


def dtype(cell: Cell) -> np.dtype:
    """The components of all the orders lie end to end, so no space goes to padding."""
    orders = cell.plan.orders
    return np.dtype(
        [
            ("n_fitted", float),
            ("n_atoms", np.int64),
            ("log_likelihood", float, orders.shape),
            ("entropy", float, orders.shape),
            ("status", np.int8, orders.shape),
            ("parameters", [(name, float, (orders.sum(), *s)) for name, s in cell.shapes.items()]),
            ("version", "S16"),
        ],
        align=True,
    )


@dataclasses.dataclass(frozen=True, eq=False)
class _Parameters(Mapping[str, np.ndarray]):
    """Padded only on request, since few criteria look at them."""

    cell: Cell
    records: Records

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.cell.shapes:
            raise KeyError(name)
        values = padded(self.cell, self.records, name)
        values[:, ~live(self.cell)] = np.nan
        return values

    def __iter__(self) -> Iterator[str]:
        return iter(self.cell.shapes)

    def __len__(self) -> int:
        return len(self.cell.shapes)


def of_fitted(cell: Cell, fitted: Fitted) -> Records:
    found = fitted.solutions
    records = np.zeros(len(found.n), dtype(cell))
    records["n_fitted"], records["version"] = found.n[:, 0], __version__
    records["n_atoms"] = fitted.n_atoms
    for name in "log_likelihood", "entropy", "status":
        records[name] = getattr(found, name)
    for name, value in found.mixture.estimated.items():
        records["parameters"][name] = value[:, live(cell)]
    return records


def evidence(cell: Cell, records: Records) -> Evidence:
    columns = records["n_fitted"], records["log_likelihood"], records["entropy"]
    parameters = _Parameters(cell, records)
    return Evidence(cell.plan.orders, cell.n_parameters, *columns, parameters, records["n_atoms"])


def live(cell: Cell) -> Bool[np.ndarray, "orders max_k"]:
    return np.arange(cell.plan.max_k) < cell.plan.orders[:, None]


def padded(cell: Cell, records: Records, name: str) -> np.ndarray:
    """A parameter as (replicates, orders, max_k, ...). An order's last component fills it."""
    return records["parameters"][name][:, live(cell).cumsum().reshape(live(cell).shape) - 1]


def mixture(cell: Cell, records: Records, i: int, k: int) -> Mixture:
    named = of_order(cell, records[i : i + 1], k)
    return Mixture.unchecked(cell.plan.family, {name: v[0].copy() for name, v in named.items()})


def of_order(cell: Cell, records: Records, k: int) -> dict[str, np.ndarray]:
    require_count("k", k, cell.plan.min_k, cell.plan.max_k)
    first = sum(range(cell.plan.min_k, k))
    return {name: records["parameters"][name][:, first : first + k] for name in cell.shapes}


def parameter_columns(cells: Sequence[Cell]) -> list[str]:
    """Those of all the cells, because pandas takes a folder's columns from its first file."""
    return [*{_PREFIX + name: None for c in cells for name in c.shapes}]


def to_table(cell: Cell, records: Records, first: int, columns: Sequence[str]) -> "pa.Table":
    """A row for each replicate and order. A parameter is a flat list, component by component."""
    import pyarrow as pa

    k = np.tile(cell.plan.orders, len(records))
    table: dict[str, Any] = {
        name: pa.repeat(label, len(k)) for name, label in cell.all_labels.items()
    }
    table |= {
        "replicate": np.arange(first, first + len(records)).repeat(len(cell.plan.orders)),
        "k": k,
        "status": STATUSES[records["status"].ravel()],
        "log_likelihood": records["log_likelihood"].ravel(),
        "entropy": records["entropy"].ravel(),
        "n_parameters": (cell.n_parameters + records["n_atoms"][:, None]).ravel(),
        "n_fitted": records["n_fitted"].repeat(len(cell.plan.orders)),
        "n_atoms": records["n_atoms"].repeat(len(cell.plan.orders)),
        "version": pa.array(records["version"].astype(str).repeat(len(cell.plan.orders))),
    }
    table |= dict.fromkeys(columns, pa.nulls(len(k), pa.large_list(pa.float64())))
    for name in cell.shapes:
        values = records["parameters"][name]
        ends = np.append(0, k.cumsum()) * math.prod(values.shape[2:])
        table[_PREFIX + name] = pa.LargeListArray.from_arrays(ends, values.ravel())
    return pa.table(table)


def from_table(cell: Cell, table: "pa.Table") -> Records:
    records = np.zeros(len(table) // len(cell.plan.orders), dtype(cell))
    # A chunk is fitted by one version, and the first of them did not say so.
    records["version"] = table["version"][0].as_py() if "version" in table.schema.names else "0.1.0"
    columns: Mapping[str, np.ndarray] = {
        "n_fitted": table["n_fitted"].to_numpy()[:: len(cell.plan.orders)],
        "n_atoms": _atoms_in(table)[:: len(cell.plan.orders)],
        "log_likelihood": table["log_likelihood"].to_numpy(),
        "entropy": table["entropy"].to_numpy(),
        "status": _codes(table["status"].to_numpy()),
    }
    for name, values in columns.items():
        records[name] = values.reshape(records[name].shape)
    for name in cell.shapes:
        values = table[_PREFIX + name].combine_chunks().flatten().to_numpy()
        records["parameters"][name] = values.reshape(records["parameters"][name].shape)
    return records


def sizes_in(table: "pa.Table") -> dict[str, int]:
    """The numbers that one component has of each parameter."""
    [row] = table[:1].to_pylist()
    return {
        name.removeprefix(_PREFIX): len(values) // row["k"]
        for name, values in row.items()
        if name.startswith(_PREFIX) and values is not None
    }


def n_parameters_in(table: "pa.Table") -> Int[np.ndarray, " rows"]:
    """Those of the components."""
    return table["n_parameters"].to_numpy() - _atoms_in(table)


def _atoms_in(table: "pa.Table") -> Int[np.ndarray, " rows"]:
    """Before version 3, a fit left out the rows on atoms, and so had no parameter for them."""
    has_them = "n_atoms" in table.schema.names
    return table["n_atoms"].to_numpy() if has_them else np.zeros(len(table), int)


def _codes(statuses: Shaped[np.ndarray, "*fits"]) -> Int[np.ndarray, "*fits"]:
    is_named = statuses[..., None] == STATUSES
    if not is_named.any(-1).all():
        raise ValueError("a status is unknown")
    return is_named.argmax(-1)

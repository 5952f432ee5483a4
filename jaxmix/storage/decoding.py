"""From the records of any format version to objects, through their checked constructors."""

import math
import operator
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from jaxmix.families import Family
from jaxmix.mixture import Mixture
from jaxmix.observations import Columns
from jaxmix.results import Atom, Fit, Fits, Selections, Status
from jaxmix.results.table import FitTable
from jaxmix.storage.vocabulary import (
    CRITERIA,
    FAMILIES,
    MOMENTS,
    PARAMETERS,
    ROLES,
    Kind,
    Record,
    Saved,
)


def document(record: Record) -> Saved:
    match record["kind"]:
        case "mixture":
            return _mixture(_built(record["family"], FAMILIES), record["mixture"])
        case "fit":
            return _fit(_built(record["family"], FAMILIES), record["fit"])
        case "selection":
            tables = _tables(record["families"], record["orders"], [record["fits"]])
            return Selections(tables, None, _built(record["criterion"], CRITERIA))[0]
        case "fits":
            data_sets = [[[fit]] for fit in record["data_sets"]]
            return Fits(_tables([record["family"]], [record["k"]], data_sets), _keys(record))
        case "selections":
            tables = _tables(record["families"], record["orders"], record["data_sets"])
            return Selections(tables, _keys(record), _built(record["criterion"], CRITERIA))
    raise ValueError(f"unknown kind {record['kind']!r}")


def _built(record: Record, kinds: Mapping[str, Kind]) -> Any:
    kind = kinds[record["name"]]
    return kind.build(**{key: record[key] for key in kind.settings})


def _tables(
    families: list[Record], orders: list[int], data_sets: list[list[list[Record]]]
) -> tuple[FitTable, ...]:
    if not families or not orders:
        raise ValueError("no family or no order")
    tables = []
    for i, family in enumerate(_built(record, FAMILIES) for record in families):
        rows = [{record["k"]: _fit(family, record) for record in each[i]} for each in data_sets]
        tables.append(FitTable.of_fits(family, orders, rows))
    return tuple(tables)


def _mixture(family: Family, record: Record) -> Mixture:
    names = [record["names"][role] for role in ROLES]
    mixture = Mixture(
        family,
        **{name: record[name] for name in PARAMETERS if name in record},
        names=Columns(*(None if each is None else tuple(map(str, each)) for each in names)),
    )
    if any(each and len(each) != width for each, width in zip(names, mixture.widths, strict=True)):
        raise ValueError("the column names do not match the parameters")
    return mixture


def _fit(family: Family, record: Record) -> Fit:
    mixture = None if record["mixture"] is None else _mixture(family, record["mixture"])
    if mixture is not None and mixture.k != record["k"]:
        raise ValueError("k does not match the parameters")
    return Fit(
        family=family,
        k=operator.index(record["k"]),
        mixture=mixture,
        log_likelihood=_number(record["log_likelihood"]),
        entropy=_number(record["entropy"]),
        n_parameters=operator.index(record["n_parameters"]),
        status=Status(record["status"]),
        reason=record["reason"],
        n_iter=operator.index(record["n_iter"]),
        n=float(record["n"]),
        atoms=tuple(_atom(atom) for atom in record["atoms"]),
        outliers=tuple(map(operator.index, record["outliers"])),
        n_dropped=operator.index(record["n_dropped"]),
        rounding=float(record["rounding"]),
        on_bounds={
            name: tuple(map(operator.index, held))
            for name, held in record.get("on_bounds", {}).items()  # Version 1 has none.
        },
    )


def _atom(record: Record) -> Atom:
    value = np.array(record["value"], float)
    return Atom(value if value.ndim else value.item(), float(record["weight"]))


def _number(value: float | None) -> float:
    return math.nan if value is None else float(value)


def _keys(record: Record) -> tuple[Hashable, ...] | None:
    if record["keys"] is None:
        return None
    keys = tuple(map(_key, record["keys"]))
    if len(keys) != len(record["data_sets"]):
        raise ValueError("the keys do not match the data sets")
    return keys


def _key(written: Any) -> Hashable:
    if isinstance(written, dict):
        ((name, text),) = written.items()
        return MOMENTS[name].fromisoformat(text)
    return tuple(map(_key, written)) if isinstance(written, list) else written

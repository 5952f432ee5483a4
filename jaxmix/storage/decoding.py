"""From the records of any format version to objects, through their checked constructors."""

import contextlib
import math
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import msgspec
import numpy as np

from jaxmix.checks import require_choice
from jaxmix.families import Family
from jaxmix.mixture import Mixture
from jaxmix.observations import Columns
from jaxmix.results import Atom, Fit, Fits, Selection, Selections
from jaxmix.results.table import FitTable
from jaxmix.storage import layout
from jaxmix.storage.vocabulary import CRITERIA, FAMILIES, MOMENTS, ROLES, Kind, Record, Saved

Rows = list[dict[int, Fit]]


@contextlib.contextmanager
def blaming(path: object, advice: str) -> Iterator[None]:
    """Whatever fails to be built from a file is that file's fault."""
    try:
        yield
    except (LookupError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ValueError(f"{path} is damaged: {cause:.300}. {advice}") from error


def document(written: Record) -> Saved:
    require_choice("kind", kind := written.get("kind"), layout.KINDS)
    record: Any = msgspec.convert(written, layout.KINDS[written["kind"]])
    if kind == "mixture":
        return mixture(built(record["family"], FAMILIES), record["mixture"])
    if kind == "fit":
        return _fit(built(record["family"], FAMILIES), record["fit"])
    if kind == "fits":
        family, orders = built(record["family"], FAMILIES), [record["k"]]
        rows = [_by_order(family, orders, [fit]) for fit in record["data_sets"]]
        return Fits(_tables(orders, {family: rows}), _keys(record))

    families, orders = [built(each, FAMILIES) for each in record["families"]], record["orders"]
    if len(set(families)) < len(families) or orders != sorted(set(orders)):
        raise ValueError("a family is repeated, or the orders do not rise")
    criterion = built(record["criterion"], CRITERIA)
    criterion.check(np.array(orders))
    candidates = [
        {
            family: _by_order(family, orders, fits)
            for family, fits in zip(families, each, strict=True)
        }
        for each in ([record["fits"]] if kind == "selection" else record["data_sets"])
    ]
    if kind == "selection":
        _size(list(candidates[0].values()))
        return Selection(candidates[0], criterion)
    by_family = {family: [each[family] for each in candidates] for family in families}
    return Selections(_tables(orders, by_family), _keys(record), criterion)


def built(record: Record, kinds: Mapping[str, Kind]) -> Any:
    require_choice("name", record.get("name"), kinds)
    kind = kinds[record["name"]]
    return kind.build(**{key: record[key] for key in kind.settings})


def _by_order(family: Family, orders: list[int], records: list[Record]) -> dict[int, Fit]:
    if [record["k"] for record in records] != orders:
        raise ValueError("the fits do not match the orders")
    return {record["k"]: _fit(family, record) for record in records}


def _tables(orders: list[int], by_family: Mapping[Family, Rows]) -> tuple[FitTable, ...]:
    slots = len(orders) * max(orders)
    layout.require_room(sum(len(rows) * slots * _size(rows) for rows in by_family.values()))
    return tuple(FitTable.of_fits(family, orders, rows) for family, rows in by_family.items())


def _size(rows: Rows) -> int:
    """The numbers in one component, which must be of one form in all these fits."""
    mixtures = [fit.mixture for row in rows for fit in row.values() if fit.mixture is not None]
    if len({each.widths for each in mixtures}) > 1:
        raise ValueError("the fits differ in their columns")
    return sum(value[0].size for value in mixtures[0].parameters.values()) if mixtures else 1


def mixture(family: Family, record: Record) -> Mixture:
    given = {name: np.array(value, float) for name, value in record.items() if name != "names"}
    # The constructor would spread a few numbers into matrices, which may be vast.
    shape = np.shape(given.get("loc", ()))
    if len(shape) == 2 and np.shape(given.get("scale_matrix", ())) != (*shape, shape[1]):
        raise ValueError("loc does not match scale_matrix")
    names = [record["names"][role] for role in ROLES]
    columns = Columns(*(None if each is None else tuple(each) for each in names))
    found = Mixture(family, **given, names=columns)
    if any(each and len(each) != width for each, width in zip(names, found.widths, strict=True)):
        raise ValueError("the column names do not match the parameters")
    return found


def _fit(family: Family, record: Record) -> Fit:
    fitted = None if record["mixture"] is None else mixture(family, record["mixture"])
    if fitted is not None and fitted.k != record["k"]:
        raise ValueError("k does not match the parameters")
    if fitted is None and record["log_likelihood"] is not None:
        raise ValueError("a log-likelihood has no mixture")
    numbers: Record = {
        name: math.nan if record[name] is None else record[name]
        for name in ("log_likelihood", "entropy")
    }
    on_bounds = record.get("on_bounds", {})  # Version 1 has none.
    converted: Record = {
        "mixture": fitted,
        "atoms": tuple(map(_atom, record["atoms"])),
        "outliers": tuple(record["outliers"]),
        "on_bounds": {name: tuple(held) for name, held in on_bounds.items()},
    }
    return Fit(family, **record | numbers | converted)


def _atom(record: Record) -> Atom:
    value = np.array(record["value"], float)
    return Atom(value if value.ndim else value.item(), record["weight"])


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

"""From the records of any format version to objects, through their checked constructors."""

import contextlib
import json
import math
import re
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import msgspec
import numpy as np

from jaxmix.checks import require_choice
from jaxmix.families import Family, Independent
from jaxmix.host.findings import Block
from jaxmix.mixture import Mixture
from jaxmix.mixture.noise import Noise
from jaxmix.observations import Columns, Dependent, Factor, Truncation
from jaxmix.results import Atom, Fit, Fits, Selection, Selections
from jaxmix.results.table import FitTable
from jaxmix.storage import layout, migration
from jaxmix.storage.vocabulary import (
    CRITERIA,
    FAMILIES,
    FORMAT,
    MOMENTS,
    ROLES,
    VERSION,
    Kind,
    Record,
    Saved,
)

Rows = list[dict[int, Fit]]
_FAULTS = LookupError, TypeError, ValueError, ArithmeticError, RecursionError, msgspec.MsgspecError
_FITS = re.compile(rb',\s*"(?:keys|fits?|mixture)"\s*:')
"""Where the head of a file ends, in the order that `encoding` writes."""


@contextlib.contextmanager
def blaming(path: object, advice: str) -> Iterator[None]:
    """Whatever fails to be built from a file is that file's fault."""
    try:
        yield
    except _FAULTS as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ValueError(f"{path} is damaged: {cause:.300}. {advice}") from error


def check_head(start: bytes) -> None:
    """From a file's first bytes. One that has been rearranged is checked only when it is whole."""
    try:
        written = json.loads(_FITS.split(start, maxsplit=1)[0] + b"}")
    except (ValueError, RecursionError):
        return
    if written.get("format") != FORMAT or written.get("version") not in range(1, VERSION + 1):
        return
    head = msgspec.convert(written, layout.Head)
    for family in [head["family"]] if "family" in head else head.get("families", ()):
        built(family, FAMILIES)
    if "criterion" in head:
        built(head["criterion"], CRITERIA)


def document(written: Record) -> Saved:
    require_choice("kind", kind := written.get("kind"), layout.KINDS)
    record: Any = msgspec.convert(written, layout.KINDS[written["kind"]])
    migration.upgrade(record, written["version"])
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
    settings = {key: record[key] for key in kind.settings}
    if kind.build is Independent:
        settings["columns"] = {name: built(dict(own), kinds) for name, own in settings["columns"]}
    return kind.build(**settings)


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
    return sum(value[0].size for value in mixtures[0].components.values()) if mixtures else 1


def mixture(family: Family, record: Record) -> Mixture:
    written = {name: record[name] for name in record.keys() - {"names", "atoms", "noise", "others"}}
    given = {name: np.array(v, float) for name, v in (record.get("others", {}) | written).items()}
    # The constructor would spread a few numbers into matrices, which may be vast.
    shape = np.shape(given.get("loc", ()))
    if len(shape) == 2 and np.shape(given.get("scale_matrix", ())) != (*shape, shape[1]):
        raise ValueError("loc does not match scale_matrix")
    names = [record["names"][role] for role in ROLES]
    columns = _columns(record["names"])
    atoms, noise = [*map(_atom, record.get("atoms", ()))], record.get("noise")
    found = Mixture(family, **given, atoms=atoms, noise=noise and Noise(**noise), names=columns)
    places = [each.column for each in columns.dependent]
    is_placed = places == sorted(set(places)) and max(places, default=0) < found.p + len(places)
    if not is_placed or any(len(each.slopes) != found.p for each in columns.dependent):
        raise ValueError("the columns that were left out do not match the parameters")
    if any(each and len(each) != width for each, width in zip(names, found.widths, strict=True)):
        raise ValueError("the column names do not match the parameters")
    return found


def _columns(record: Record) -> Columns:
    known = [
        Factor(**each | {"levels": tuple(each["levels"])}) for each in record.get("factors", ())
    ]
    for role, _, position, levels, _ in known:
        if position + len(levels) - 1 > len(record[role] or ()) or len(set(levels)) < len(levels):
            raise ValueError("a factor's levels do not match the column names")
    names: Record = {role: tuple(each) for role, each in record.items() if each is not None}
    dependent = [
        Dependent(**d | {"slopes": tuple(d["slopes"])}) for d in record.get("dependent", ())
    ]
    return Columns(**names)._replace(factors=tuple(known), dependent=tuple(dependent))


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
    if fitted is not None and record["atoms"]:
        raise ValueError("a fit has atoms outside its mixture")
    blocks, truncation = tuple(map(_block, record["blocks"])), _truncation(record["truncation"])
    if fitted is not None and any(block.column >= fitted.p for block in blocks):
        raise ValueError("a block lies beyond the mixture's columns")
    if fitted is not None and truncation and len(truncation[0]) != fitted.p:
        raise ValueError("the truncation does not match the mixture's columns")
    converted: Record = {
        "mixture": fitted,
        "atoms": tuple(map(_atom, record["atoms"])) if fitted is None else fitted.atoms,
        "outliers": tuple(record["outliers"]),
        "on_bounds": {name: tuple(held) for name, held in record["on_bounds"].items()},
        "blocks": blocks,
        "averaged": record["averaged"],
        "truncation": truncation,
    }
    return Fit(family, **record | numbers | converted)


def _atom(record: Record) -> Atom:
    value = np.array(record["value"], float)
    return Atom(value if value.ndim else value.item(), record["weight"])


def _block(record: Record) -> Block:
    low, high = _ends(record["low"], record["high"])
    return Block(record["column"], record["value"], low, high, record["rows"])


def _truncation(record: Record | None) -> Truncation | None:
    if record is None:
        return None
    if not 0 < len(record["low"]) == len(record["high"]):
        raise ValueError("the truncation needs a low and a high end for each column")
    low, high = zip(*map(_ends, record["low"], record["high"]), strict=True)
    return low, high


def _ends(low: float | None, high: float | None) -> tuple[float, float]:
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    if not low < high:
        raise ValueError(f"the low end {low} is not below the high end {high}")
    return low, high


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

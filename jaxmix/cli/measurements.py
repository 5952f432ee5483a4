"""Which columns to fit when none are named: measurements, and never labels or IDs."""

import re
import statistics
from collections.abc import Collection

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxmix.cli.layout import YEARS
from jaxmix.cli.numerals import NotNumbers
from jaxmix.cli.output import listed, tell
from jaxmix.cli.reading import Table
from jaxmix.tables import MAX_COLUMNS

_LABEL_WORDS = {"id", "index", "idx", "row", "key", "code", "zip", "label", "class", "category"}
_LABEL_WORDS |= {"cluster", "component", "group", "target", "subject", "unnamed"}
_YEAR_WORDS = {"year", "yr"}
_MOST_CODES, _HIGHEST_RATING = 5, 11
_SERIAL, CODES = "row numbers or IDs", "codes"

Columns = dict[str, Float[np.ndarray, " rows"]]


def measurements(
    table: Table, taken: Collection[str], option: str, is_weighted: bool = False
) -> pd.DataFrame:
    """The columns of measurements that have no other role. Says what it leaves out, and why."""
    kept, left_out = sort_columns(table, taken, option)
    suspects = [name for name, reason in left_out.items() if reason in (_SERIAL, CODES)]
    if is_weighted and not kept and len(suspects) == 1:
        tell(f"Taking {listed(suspects)} for the values of a histogram.")
        return table.frame(suspects)
    reasons = ", ".join(f"{name!r:.60} ({reason})" for name, reason in left_out.items())
    if not kept:
        raise ValueError(
            f"No column of measurements is left{reasons and ' besides '}{reasons}. Name the "
            f"columns with {option}; if they have run together, give the file's --separator."
        )
    if left_out:
        tell(f"Left out {reasons}. To choose the columns, use {option}.")
    if len(kept) > 1 and (doubtful := [name for name in kept if _might_be_ids(kept[name])]):
        tell(f"Fitting {listed(doubtful)}, whole numbers that never repeat. If IDs, use {option}.")
    return pd.DataFrame(kept)


def sort_columns(
    table: Table, taken: Collection[str], option: str
) -> tuple[Columns, dict[str, str]]:
    """The measurements, and why each other column is none. Stops as soon as there are too many."""
    columns: Columns = {}
    left_out: dict[str, str] = {}

    for name in (name for name in table.cells if name not in taken):
        if table.cells[name].dtype == "category":
            left_out[name] = "categories"
            continue
        try:
            values = table.numbers(name)
        except NotNumbers as error:
            left_out[name] = error.kind
            continue
        if reason := _why_not(name, values[~np.isnan(values)]):
            left_out[name] = reason
        if reason in (None, CODES):
            columns[name] = values
        if reason is None:
            check_count(len(columns.keys() - left_out.keys()), option)
    for name in _rating_items(columns):
        left_out.pop(name, None)
    kept = {name: values for name, values in columns.items() if name not in left_out}
    check_count(len(kept), option)
    return kept, left_out


def check_count(count: int, option: str) -> None:
    if count > MAX_COLUMNS:
        raise ValueError(
            f"The file has over {MAX_COLUMNS} columns of measurements, which is the limit. "
            f"Choose some with {option}, or transpose it if its rows are not observations."
        )


def _rating_items(columns: Columns) -> list[str]:
    """One column of 1 to 5 may number the sites, but several on one scale are scores."""
    tops = {}
    for name, values in columns.items():
        if np.nanmax(abs(values)) <= _HIGHEST_RATING:
            distinct = np.unique(values[~np.isnan(values)])
            if len(distinct) > 2 and _is_whole(distinct):
                tops[name] = distinct[-1]
    top = max(statistics.multimode(tops.values()), default=0)
    # Not every item reaches the top of the scale. Two short scales may well be two factors.
    items = [name for name in tops if 0.7 * top < tops[name] <= top / 0.7]
    return items if len(items) >= (2 if top >= _MOST_CODES else 3) else []


def _why_not(name: str, values: Float[np.ndarray, " observed"]) -> str | None:
    distinct = np.unique(values)
    if len(distinct) < 2:
        return "constant" if len(distinct) else "empty"
    if not _is_whole(distinct):
        return None
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    if words and words[-1] in _LABEL_WORDS:
        return "named like a label or ID"
    gaps = np.diff(distinct)
    if len(distinct) == len(values) and (np.ptp(gaps) == 0 or gaps.mean() < 2):
        return _SERIAL
    is_calendar = YEARS.start <= distinct[0] and distinct[-1] < YEARS.stop
    if is_calendar and (gaps.max() == 1 or _YEAR_WORDS.intersection(words)):
        return "years"
    counts_up = distinct[0] in (0, 1) and gaps.max() == 1
    return CODES if counts_up or len(distinct) <= min(_MOST_CODES, len(values) / 4) else None


def _might_be_ids(values: Float[np.ndarray, " rows"]) -> bool:
    return _is_whole(values) and len(np.unique(values)) == len(values)


def _is_whole(values: np.ndarray) -> bool:
    return bool(np.isfinite(values).all() and (values == values.round()).all())

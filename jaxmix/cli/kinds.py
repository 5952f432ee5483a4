"""A file's columns as counts, categories or factors, where a model takes more than measurements."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxmix.cli.measurements import CODES, check_count, sort_columns
from jaxmix.cli.numerals import NotNumbers
from jaxmix.cli.output import listed, tell
from jaxmix.cli.reading import Table
from jaxmix.cli.roles import checked
from jaxmix.observations import Levels

_MOST_LEVELS = 20
"""Of a column that is taken for a categorical item without being named."""


def frame(table: Table, names: Sequence[str], may_be_text: Collection[str]) -> pd.DataFrame:
    """Numbers, but for those of `may_be_text` that hold labels. A column of numbers with a few
    other cells is still an error.
    """
    labels = {name: _labels(table, name) for name in names if name in may_be_text}
    found = {name: column for name, column in labels.items() if column is not None}
    numbers = table.frame([name for name in names if name not in found])
    return pd.DataFrame({name: found[name] if name in found else numbers[name] for name in names})


def as_levels(table: Table, name: str, levels: Levels) -> pd.Series:
    """A column that a model has levels for. A cell is the level that is spelled like it."""
    spelled = {str(level): level for level in levels}
    spelled |= {str(v).upper(): v for v in levels if isinstance(v, bool)}
    return _text(table, name).map(lambda cell: spelled.get(cell, cell), na_action="ignore")


def checked_numbers(
    table: Table, role: str, given: pd.DataFrame, names: Sequence[str], may_stop: bool
) -> Any:
    """`roles.checked`, of the columns that hold numbers."""
    is_number = np.array([dtype.kind == "f" for dtype in given.dtypes])
    if is_number.all():
        return checked(table, role, given, names, may_stop)
    if is_number.any():
        own = [name for name, keep in zip(names, is_number, strict=True) if keep]
        checked(table, "mixed" if role == "x" else role, given.loc[:, is_number], own, may_stop)
    return given


def discrete_candidates(table: Table, taken: Collection[str], has_categories: bool) -> list[str]:
    """The columns that could be categories, or else counts."""
    numbers, left_out = sort_columns(table, taken, "--columns")
    kept = []
    for name in (name for name in table.cells if name not in taken):
        reason = left_out.get(name)
        if has_categories:
            is_label = reason in (None, CODES, "categories") or _labels(table, name) is not None
            is_kept = is_label and 1 < _text(table, name).nunique() <= _MOST_LEVELS
        else:
            is_kept = reason == CODES or (name in numbers and not np.nansum(numbers[name] % 1))
        kept += [name] * is_kept
        check_count(len(kept), "--columns")
    return kept


def discrete(table: Table, taken: Collection[str], has_categories: bool) -> list[str]:
    """The columns to fit as categories, or else as counts, when none are named."""
    kept = discrete_candidates(table, taken, has_categories)
    what = "categories" if has_categories else "counts"
    if not kept:
        raise ValueError(f"No column of {what} was found. Name the columns with --columns.")
    if others := [name for name in table.cells if name not in (*taken, *kept)]:
        tell(f"Left out {listed(others)}, as no {what}. To choose the columns, use --columns.")
    return kept


def _labels(table: Table, name: str) -> pd.Series | None:
    column = table.cells[name]
    if column.dtype.kind == "b" or column.dtype == "category":
        return column.reset_index(drop=True)
    try:
        table.numbers(name)
    except NotNumbers as error:
        return _text(table, name) if error.kind == "text" else None
    return None


def _text(table: Table, name: str) -> pd.Series:
    text = table.text(name).reset_index(drop=True)
    return text.astype(object).mask(text.str.lower().isin(table.notation.missing))

"""Tables for a paper, in LaTeX and Markdown. Every name and cell stays text."""

import re
import string
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmix.checks import require_choice, require_count

if TYPE_CHECKING:
    import pandas as pd

_ERROR = "standard_error"
# Brackets, stops and the like are inert once these are, and would only clutter the text.
_MARKDOWN = re.compile("[" + re.escape("".join(set(string.punctuation) - set("(),.=+-/%'"))) + "]")


def to_latex(table: "pd.DataFrame", *, across: str | None = None, digits: int = 3) -> str:
    """A `tabular` that needs no package. Each standard error follows its estimate in brackets.

    Args:
        across: a column, such as "n", whose values get a column of estimates each.
        digits: the decimals of a column of numbers; more, where that would show too little.
    """
    from pylatexenc.latexencode import unicode_to_latex

    def text(cell: str) -> str:
        latex = unicode_to_latex(cell, unknown_char_warning=False).replace("|", r"\textbar{}")
        # After the end of a row, a bracket or a star would be read as its argument.
        return "{}" + latex if latex.startswith(("[", "*")) else latex

    return _marked_up(table, across, digits, "latex_raw", text, minus="$-$")


def to_markdown(table: "pd.DataFrame", *, across: str | None = None, digits: int = 3) -> str:
    """The same table as `to_latex` makes, with pipes."""
    return _marked_up(table, across, digits, "pipe", lambda s: _MARKDOWN.sub(r"\\\g<0>", s), "−")


def _marked_up(
    table: "pd.DataFrame",
    across: str | None,
    digits: int,
    style: str,
    escape: Callable[[str], str],
    minus: str,
) -> str:
    import pandas as pd
    from tabulate import tabulate

    if not isinstance(table, pd.DataFrame) or not table.columns.is_unique or table.columns.empty:
        raise TypeError("Give a pandas DataFrame with distinct columns, such as study.table().")
    require_count("digits", digits, 0, 15)
    table = table.reset_index(drop=table.index.names == [None]).rename(columns=str)

    def text(value: Any) -> str:
        return escape(" ".join("".join(c if c.isprintable() else " " for c in str(value)).split()))

    numeric = {name for name, column in table.items() if column.dtype.kind in "iuf"}
    cells = pd.DataFrame(
        {
            name: _numbers(column, digits, minus) if name in numeric else column.map(text)
            for name, column in table.items()
        }
    )
    names = list(table.columns)
    estimate = names[names.index(_ERROR) - 1] if _ERROR in names[1:] else names[-1]
    if _ERROR in names[1:] and {estimate, _ERROR} <= numeric:
        value, error = _numbers(table[[estimate, _ERROR]], digits, minus).to_numpy().T
        cells[estimate] = np.where(error == "", value, value + " (" + error + ")")
        del cells[_ERROR]
    shown, values = list(cells.columns), list[str]()
    if across is not None:
        labels = table[names[: names.index(estimate)]]
        shown, values, cells = _spread(labels, cells, across, estimate)
        values = [f"{text(across)} = " * (across in numeric) + value for value in values]
    sides = ["right" if name in numeric else "left" for name in shown] + ["right"] * len(values)
    rows, headings = cells.to_numpy().tolist(), [*map(text, shown), *values]
    return tabulate(rows, headings, style, colalign=sides if rows else None, disable_numparse=True)


def _spread(
    labels: "pd.DataFrame", cells: "pd.DataFrame", across: str, estimate: str
) -> tuple[list[str], list[str], "pd.DataFrame"]:
    """The other labels, the values of `across`, and a table with a column for each of those."""
    import pandas as pd

    require_choice("across", across, list(labels) or [None])
    if labels.duplicated().any():
        raise ValueError(f"across needs rows that differ in {', '.join(labels)}.")
    rest = [name for name in labels if name != across]
    down = labels.groupby(rest, sort=False, dropna=False).ngroup() if rest else 0 * labels.index
    over = labels.groupby(across, sort=False, dropna=False).ngroup()
    wide = cells[estimate].set_axis([down, over]).unstack(fill_value="")
    stubs = [cells[name].groupby(down).first() for name in rest]
    return rest, cells[across].groupby(over).first().tolist(), pd.concat([*stubs, wide], axis=1)


def _numbers(values: Any, digits: int, minus: str) -> Any:
    """With the same decimals throughout, enough for two figures of the largest."""
    array = values.to_numpy(float, na_value=np.nan)
    largest = abs(array[np.isfinite(array)]).max(initial=0)
    decimals = max(digits, 1 - int(np.floor(np.log10(largest)))) if 0 < largest < 1 else digits

    def shown(value: Any) -> str:
        text = f"{value:,}" if isinstance(value, int) else f"{value:z.{decimals}f}"
        return "" if text == "nan" else text.replace("-", minus)

    return values.astype(object).where(values.notna(), np.nan).map(shown).astype(object)

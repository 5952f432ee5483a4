"""Last rows that summarise the others, known by their labels or by arithmetic."""

import contextlib
import itertools
import math
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxmix.cli.layout import is_numeral
from jaxmix.cli.numerals import Notation
from jaxmix.cli.output import tell
from jaxmix.storage.sheets import as_text

_LAST_ROWS, _FEWEST_ABOVE, _COLUMNS = 12, 5, 16
_SUMMARY = (
    r"(grand |sub)?totals?|sums?|means?|average|avg|median|variance|st(an)?d(ard)?\W*(dev\w*)?"
)
# Any of these alone may well be a name, or a state.
_BESIDE_SUMMARY = r"s\.?[de]|sem|cv|var|n|count|range|min(imum)?|max(imum)?|q[13]|iqr|[0-9]+%"
_PRIOR, _ODDS = 1 / 4, 1000
"""About the chance that a summary is any one usual statistic, and the odds that settle it."""

Column = Float[np.ndarray, " rows"]


def without_summaries(cells: pd.DataFrame, notation: Notation) -> pd.DataFrame:
    """Leave them out, aloud."""
    if labels := _labelled(cells):
        rows = ", ".join(f"{row} ({label!r})" for row, label in labels.items())
        tell(f"Left out as summaries of the others: row {rows}. To keep a row, rename it.")
        cells = cells.drop(index=list(labels))
    columns, end = [*itertools.islice(_numbers(cells, notation), _COLUMNS)], len(cells)
    for cut in range(end - 1, max(end - 1 - _LAST_ROWS, 0), -1):
        if _are_summaries(columns, cut, end):
            end = cut
    if end < len(cells):
        tell(
            "Left out as the sums, means or other summaries of the rows above: row "
            f"{', '.join(map(str, cells.index[end:]))}. To keep a row, move it up."
        )
    return cells.iloc[:end]


def _labelled(cells: pd.DataFrame) -> dict[int, str]:
    """The last rows that begin with a label such as Mean or Total, whatever their numbers."""
    last = cells.tail(_LAST_ROWS)
    labels, is_sure = {}, False
    for row, values in zip(last.index, last.to_numpy(object), strict=True):
        filled = ((j, str(value).strip()) for j, value in enumerate(values))
        j, label = next((item for item in filled if item[1]), (0, ""))
        match = re.fullmatch(f"(?:({_SUMMARY})|{_BESIDE_SUMMARY})[.:]?", label, re.IGNORECASE)
        if match and (as_text(cells.iloc[:, j]).str.strip() == label).sum() == 1:
            labels[row] = label
            is_sure |= bool(match[1])
    return labels if is_sure else {}


def _numbers(cells: pd.DataFrame, notation: Notation) -> Iterator[Column]:
    """The columns that are numbers written as text, with NaN for a label among the last rows."""
    split = max(len(cells) - _LAST_ROWS, 0)
    for _, column in cells.select_dtypes("string").items():
        if not any(map(is_numeral, as_text(column.iloc[split:]))):
            continue
        values = np.full(len(column), np.nan)
        for rows in slice(split), *(slice(i, i + 1) for i in range(split, len(column))):
            with contextlib.suppress(ValueError):
                values[rows] = notation.numbers(column.iloc[rows])
        values[~np.isfinite(values)] = np.nan
        if len(np.unique(np.diff(values))) > 1:  # Row numbers run on into a summary.
            yield values


def _are_summaries(columns: list[Column], cut: int, end: int) -> bool:
    """Whether the row at `cut` and most of those below it are, beyond coincidence."""
    evidence = np.array([_evidence(column[:cut], column[cut:end]) for column in columns])
    evidence = evidence.reshape(len(columns), end - cut)
    agrees = np.isfinite(evidence).any(0) & ~np.isinf(evidence).any(0)
    is_block = agrees[0] and 2 * agrees.sum() > len(agrees)
    return bool(is_block and np.nansum(evidence[:, agrees]) > math.log(_ODDS))


@np.errstate(all="ignore")
def _evidence(above: Column, below: Column) -> list[float]:
    """The log-odds that each value below is a statistic of those above, and no observation. They
    are −∞ unless it equals one to its last digit, and NaN for an empty cell.
    """
    if (n := len(above := above[~np.isnan(above)])) < _FEWEST_ABOVE:
        return [np.nan] * len(below)
    mean, sd = above.mean(), above.std(ddof=1)
    moments = np.array([mean, sd, sd**2, sd / math.sqrt(n), above.std(), above.var()])
    ranks = np.append(np.quantile(above, [0, 0.25, 0.5, 0.75, 1]), n)

    def of(value: float) -> float:
        decimals = len(np.format_float_positional(value).partition(".")[2])
        slack, most = max(10.0**-decimals, 1e-12 * abs(value)), np.inf
        if (gap := abs(n * mean - value)) <= slack * math.sqrt(n):
            slack = max(slack, gap)  # A spreadsheet adds its cells as they were before rounding.
        elif not (abs(moments - value) <= slack).any():
            if not (abs(ranks - value) <= slack).any():
                return -np.inf
            most = 0  # Observations often equal these, so they count only beside the others.
        # The chance of an observation so near: by the density at the mean, thinned further out as a
        # finite variance demands, or by the observations themselves.
        spread = max(sd, 2 * slack)
        smooth = 2 * slack / spread * (spread / max(spread, abs(value - mean))) ** 3
        chance = max(smooth, (abs(above - value) <= slack).mean(), np.finfo(float).tiny)
        return min(math.log(_PRIOR / chance), most)

    return [np.nan if np.isnan(value) else of(value) for value in below]

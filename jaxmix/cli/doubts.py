"""Numbers that are no observations, and would be fitted as a component of their own."""

import re

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxmix.cli.output import listed, tell
from jaxmix.storage.sheets import as_text

_LAST_ROWS = 12
_SUMMARY = (
    r"(grand |sub)?totals?|sums?|means?|average|avg|median|variance|st(an)?d(ard)?\W*(dev\w*)?"
)
# Any of these alone may well be a name, or a state.
_BESIDE_SUMMARY = r"s\.?[de]|sem|cv|var|n|count|range|min(imum)?|max(imum)?|q[13]|iqr|[0-9]+%"
_NINES = r"-?99+(\.9+)?|-9"


def without_summaries(cells: pd.DataFrame) -> pd.DataFrame:
    """Leave out, aloud, the last rows that begin with a label such as Mean or Total."""
    last = cells.tail(_LAST_ROWS)
    labels, is_sure = {}, False
    for row, values in zip(last.index, last.to_numpy(object), strict=True):
        filled = ((j, str(value).strip()) for j, value in enumerate(values))
        j, label = next((item for item in filled if item[1]), (0, ""))
        match = re.fullmatch(f"(?:({_SUMMARY})|{_BESIDE_SUMMARY})[.:]?", label, re.IGNORECASE)
        if match and (as_text(cells.iloc[:, j]).str.strip() == label).sum() == 1:
            labels[row] = label
            is_sure |= bool(match[1])
    if not is_sure:
        return cells
    rows = ", ".join(f"{row} ({label!r})" for row, label in labels.items())
    tell(f"Left out as summaries of the others: row {rows}. To keep a row, rename it.")
    return cells.drop(index=list(labels))


def check_missing_codes(frame: pd.DataFrame, may_stop: bool) -> None:
    """Point out a code such as -999. One that recurs would become a component, and stops a fit."""
    for name, column in frame.items():
        values = column.to_numpy()
        if (code := _missing_code(values[np.isfinite(values)])) is None:
            continue
        count = (values == float(code)).sum()
        message = (
            f"{code} looks like a code for missing in column {listed([str(name)])} ({count:,} of "
            f"its cells). If it is, add --missing {code}"
        )
        if may_stop and count > 1:
            raise ValueError(f"{message}; if it is a measurement, add --missing ''")
        tell(message)


def _missing_code(values: Float[np.ndarray, " observed"]) -> str | None:
    """An extreme of nines that is the only negative, or further off than the others spread."""
    ends = {f"{end:.7g}": end for end in (values.min(), values.max())} if len(values) else {}
    nines = {code: end for code, end in ends.items() if re.fullmatch(_NINES, code)}
    if not nines:
        return None
    others = values[~np.isin(values, list(nines.values()))]
    spread = np.ptp(others) if len(others) else 0
    for code, end in nines.items():
        if spread and (end < 0 <= others.min() or abs(others - end).min() > spread):
            return code
    return None

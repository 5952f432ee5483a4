"""Numbers that may not be what they seem: codes for a missing cell, and the halves of decimals."""

import math
import re

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxmix.cli.output import listed, tell

_NINES = r"-?99+(\.9+)?|-9"
_COINCIDENCE = 1e-3


def check_cut_decimals(cells: pd.DataFrame) -> None:
    """Point out two columns, parted by a comma, that could be one: "w,kg" over rows of 3,6.

    The tenths of a measurement take all ten digits. Unless more are absent than chance would
    explain, as when the second column is a rating or runs from 45 to 99, the doubt stops a fit.
    """
    if cells.shape[1] != 2:
        return
    whole, fraction = (column for _, column in cells.items())
    if not (
        whole.str.fullmatch("(?:[+-]?[0-9]+)?").all() and fraction.str.fullmatch("[0-9]*").all()
    ):
        return
    if fraction[fraction != ""].str.len().nunique() > 1 and fraction.str.endswith("0").any():
        return  # No program writes 3,5 beside 3,50.
    if whole.ne("").all() and (np.diff(whole.astype(float)) == 1).all():
        return  # Row numbers.
    message = (
        f"Row {cells.index[0]}, '{','.join(cells.iloc[0])}', could be one number with a decimal "
        f"comma, under the name {','.join(cells)!r:.60}. If it is, add --decimal ,"
    )
    absent = 10 - (fraction + "0").str[0].nunique()
    if math.comb(10, absent) * (1 - absent / 10) ** len(cells) > _COINCIDENCE:
        raise ValueError(f"{message} and if there are two columns, add --separator ,")
    tell(message)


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

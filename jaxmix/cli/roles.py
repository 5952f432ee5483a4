"""A file's columns as the tables that `select` and a Mixture's methods take."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from jaxmix.cli import doubts
from jaxmix.cli.output import tell
from jaxmix.cli.reading import Table
from jaxmix.intervals import Intervals

Roles = dict[str, Any]
"""A frame under each keyword. `x` is two frames of `Intervals` if a cell of it is censored."""

_CALLED = {
    "covariates": "a covariate",
    "concomitants": "a concomitant",
    "sample_weight": "a weight",
    "offset": "an offset",
    "trials": "a number of trials",
    "mixed": "a column beside categories",
}


def checked(
    table: Table, role: str, frame: pd.DataFrame, names: Sequence[str], may_stop: bool
) -> pd.DataFrame | Intervals:
    """`frame` has the numbers of the table's columns `names`, with limits for censored cells."""
    sides = np.column_stack([table.notation.sides(table.cells[name]) for name in names])
    sides *= frame.notna().to_numpy()
    if role != "x" and sides.any():
        row, column = np.argwhere(sides)[0].tolist()
        cells = table.cells[names[column]]
        raise ValueError(
            f"Column {cells.name!r:.60} has {cells.iloc[row]!r:.60} in row {cells.index[row]}: a "
            f"censored value, which {_CALLED[role]} cannot have. Put numbers in the place of its "
            f"{np.count_nonzero(sides[:, column]):,} such cells, or choose another column."
        )
    if role not in ("sample_weight", "trials"):
        doubts.check_missing_codes(frame.mask(sides != 0), may_stop)
    if not sides.any():
        return frame
    tell(f"Cells that count as censored: {np.count_nonzero(sides):,}.")
    return Intervals(frame.mask(sides < 0, -np.inf), frame.mask(sides > 0, np.inf))


def some_rows(table: pd.DataFrame | Intervals, rows: Int[np.ndarray, " rows"]) -> Any:
    """Rows with no censored cell are a plain frame, and so are fitted as they would be alone."""
    if not isinstance(table, Intervals):
        return table.iloc[rows]
    low, high = table.low.iloc[rows], table.high.iloc[rows]
    return low if low.equals(high) else Intervals(low, high)

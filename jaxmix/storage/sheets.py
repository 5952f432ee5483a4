"""Tables as CSV or TSV text that is safe to open in a spreadsheet."""

import csv
from typing import IO, Any

import pandas as pd

# Cells that a spreadsheet would evaluate. A signed number is safe, and must stay a number.
# The group is for pandas 2.2, which anchors only the first alternative of a pattern.
_FORMULA = r"(?:\s*[=+\-@]|[\t\r])"
_SIGNED_NUMBER = r" *[+-]([0-9.,]+([eE][+-]?[0-9]+)?|[iI]nf)? *"


def as_text(column: pd.Series) -> pd.Series:
    """Parquet cells may be anything, such as lists or bytes."""
    cells = column.map(str, na_action="ignore") if column.dtype == object else column
    return cells.astype("string[pyarrow]").fillna("")


def write_text(frame: pd.DataFrame, file: IO[Any], separator: str = ",") -> None:
    """With an apostrophe before whatever a spreadsheet would take for a formula."""

    def quoted(column: pd.Series) -> pd.Series:
        if column.dtype.kind != "O":
            return column
        text = as_text(column)
        return text.mask(text.str.match(_FORMULA) & ~text.str.fullmatch(_SIGNED_NUMBER), "'" + text)

    frame = frame.apply(quoted).set_axis(quoted(frame.columns.to_series()), axis=1)
    # Python's writer may leave a carriage return unquoted, where it would begin a new row.
    texts = [frame.columns, *(column for _, column in frame.select_dtypes("string").items())]
    has_return = any(text.str.contains("\r").any() for text in texts)
    quoting = csv.QUOTE_ALL if has_return else csv.QUOTE_MINIMAL
    frame.to_csv(file, sep=separator, index=False, quoting=quoting, lineterminator="\n")

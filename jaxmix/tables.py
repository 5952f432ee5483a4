"""Arrays, lists, Series and DataFrames as float64 columns, or an error that names the cause."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxmix.observations import Names

MAX_COLUMNS = 256
MAX_CELLS = 2**30


class DataError(ValueError):
    """The data cannot be fitted. In a batch, it becomes that data set's status and reason."""


def as_table(x: Any, role: str, wanted: Names = None) -> tuple[Float[np.ndarray, "n p"], Names]:
    """`x` as rows × columns, and its column names. A DataFrame gives just the `wanted` columns."""
    if hasattr(x, "columns"):
        columns, names = frame_columns(x, role, wanted)
        each = zip(columns, names, strict=True)
        return np.stack([numbers(column, f"column {name!r}") for column, name in each]).T, names
    name = getattr(x, "name", None)
    own = (name,) if isinstance(name, str) and name else None
    table = numbers(x, f"column {name!r}" if own else role)
    if table.ndim not in (1, 2):
        raise DataError(
            f"Give {role} the shape (n,) or (n, p), not {table.shape}. "
            "For several data sets, use select_many or fit_many."
        )
    return (table[:, None] if table.ndim == 1 else table), own


def frame_columns(frame: Any, role: str, wanted: Names) -> tuple[list[Any], tuple[str, ...]]:
    labels = {str(label): label for label in frame.columns}
    if len(labels) < len(frame.columns):
        raise DataError(f"Two columns of {role} have the same name; rename one.")
    if absent := [name for name in wanted or () if name not in labels]:
        raise DataError(
            f"The model needs the columns {absent}, but {role} has only {list(labels)}."
        )
    names = wanted or tuple(labels)
    if not names:
        raise DataError(f"There are no columns in {role}.")
    check_size((len(frame), len(names)), role)
    return [frame[labels[name]] for name in names], names


def check_size(shape: tuple[int, ...], what: str) -> None:
    if len(shape) == 2 and shape[1] > MAX_COLUMNS:
        raise DataError(
            f"There are {shape[1]} columns in {what}, and the limit is {MAX_COLUMNS}. "
            "Rows must be observations: transpose it, or use select_many for several data sets."
        )
    if (size := math.prod(shape)) > MAX_CELLS:
        raise DataError(f"There are {size:,} cells in {what}; the limit is {MAX_CELLS:,}.")


def numbers(x: Any, what: str) -> np.ndarray:
    if isinstance(x, np.ma.MaskedArray):
        check_size(x.shape, what)  # Before the copy.
        x = np.ma.filled(x.astype(float), np.nan)
    advice = "Leave it out, or convert it to numbers."
    if not isinstance(x, np.ndarray) and "categor" in str(getattr(x, "dtype", "")).lower():
        raise DataError(f"There are categories in {what}. {advice}")
    if isinstance(x, Sequence) and x:  # NumPy would copy all of it first.
        check_size((len(x), *([len(x[0])] if isinstance(x[0], list | tuple) else [])), what)
    try:
        array = np.asarray(x)
    except ValueError as error:
        raise DataError(
            f"The rows of {what} differ in length. For several data sets, use select_many."
        ) from error
    check_size(array.shape, what)
    if array.dtype.kind in "fiub":
        return array.astype(np.float64, copy=False)
    if array.dtype.kind not in "OUS":
        raise DataError(f"There are {array.dtype} values in {what}, not real numbers. {advice}")
    cells = np.asarray(x, object)
    found = np.full(cells.shape, np.nan)
    for place, cell in np.ndenumerate(cells):
        if hasattr(cell, "__float__") and not isinstance(cell, str | bytes):
            found[place] = cell
        elif cell is not None and type(cell).__name__ != "NAType":
            where = "".join(
                f", {axis} {i}" for axis, i in zip(("row", "column"), place, strict=False)
            )
            raise DataError(f"Found {cell!r:.60} in {what}{where}, which is not a number. {advice}")
    return found

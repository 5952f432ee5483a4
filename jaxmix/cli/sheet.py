"""What every kind of file is to its reader, and how rows of text become that."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxmix import tables
from jaxmix.cli import layout
from jaxmix.cli.layout import HEADER_ADVICE, Head, Row
from jaxmix.cli.numerals import Notation

MAX_COLUMNS = 10_000
MAX_UNPACKED_BYTES = 2**28
"""For input whose size shows only as it is read, so that a refusal is still quick."""
CORNER_ROWS, CORNER_COLUMNS = 500, 2 * tables.MAX_COLUMNS
_BLOCK_CELLS = 2**16


class Sheet(NamedTuple):
    """Both frames are indexed by the file's row numbers, from 1."""

    width: int
    corner: Callable[[], pd.DataFrame]
    """The first rows of the first columns, which are quick to get from a file of any size."""
    whole: Callable[[], pd.DataFrame]
    notation: Notation
    may_cut_decimals: bool = False
    """Whether nothing but its rows says that the commas part columns."""


def check_size(width: int, rows: int = 0) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(f"The file has over {MAX_COLUMNS:,} columns; rows must be observations.")
    if rows * width > tables.MAX_CELLS:
        raise ValueError(
            f"The file has over {tables.MAX_CELLS:,} cells: about {rows:,} rows of {width:,}."
        )


def of_rows(
    rows: Iterable[Row],
    last: int,
    header_row: int | None,
    notation: Notation,
    separator: str | None = None,
    check: Callable[[int | None, Head], None] | None = None,
) -> Sheet:
    """From a text file's rows or, with no `separator`, a workbook's. `last` is the number that the
    last row is expected to have.

    `check` sees the number of the row of names and the first rows of data, and can refuse them.
    """
    filled = (row for row in rows if "".join(row[1]).strip())
    head = {i: [cell.strip() for cell in cells] for i, cells in _block(filled)}
    check_size(max(map(len, head.values()), default=0))
    header, data = layout.split(head, header_row) if head else (None, head)
    if not data:
        raise ValueError("The file has no rows of data.")
    if check:
        check(header, data)
    names = None if header is None else head[header]
    if names is None or separator is None:
        # Here nothing suggests that a cell with no name above it has slipped out of place.
        width = max(map(len, [names or (), *data.values()]))
        unnamed = [f"x{j + 1}" if names is None else "" for j in range(width)]
        names = (names or []) + unnamed[len(names or ()) :]
    elif separator != "," and _has_row_names(names, data):  # A comma more may be a decimal one.
        names = ["", *names]

    check_size(len(names), last + 1 - min(data))

    def corner() -> pd.DataFrame:
        part = [(i, cells[:CORNER_COLUMNS]) for i, cells in data.items()]
        return _frame([part], names[:CORNER_COLUMNS], separator)

    def whole() -> pd.DataFrame:
        blocks = itertools.chain([list(data.items())], iter(lambda: _block(filled), []))
        return _frame(blocks, names, separator)

    notation = notation.settled(itertools.chain(*data.values()))
    return Sheet(len(names), corner, whole, notation)


def _block(rows: Iterator[Row]) -> list[Row]:
    block, size = [], 0
    for row in itertools.islice(rows, CORNER_ROWS):
        block.append(row)
        if (size := size + len(row[1])) > _BLOCK_CELLS:
            break
    return block


def _has_row_names(names: list[str], data: Head) -> bool:
    """R's write.table gives that column no name."""
    is_one_short = all(len(cells) == len(names) + 1 for cells in data.values())
    is_distinct = len({cells[0] for cells in data.values()}) == len(data)
    return is_one_short and is_distinct and any(cells[-1] for cells in data.values())


def _frame(blocks: Iterable[list[Row]], names: list[str], separator: str | None) -> pd.DataFrame:
    """Without the empty columns that have no name. Arrow holds text in a fraction of the room."""
    numbers, parts, count = [], [], 0
    for block in blocks:
        check_size(len(names), count := count + len(block))
        for number, cells in block:
            if len(cells) != len(names):
                _check_fit(number, cells, len(names), separator)
        numbers.append(np.array([number for number, _ in block]))
        parts.append(pa.array([cells for _, cells in block], pa.list_(pa.string())))
    rows, columns = pa.chunked_array(parts), {}
    for j, name in enumerate(names):
        column = pc.list_flatten(pc.list_slice(rows, j, j + 1, return_fixed_size_list=True))
        column = pc.utf8_trim_whitespace(column.fill_null(""))
        if name or pc.any(pc.not_equal(column, "")).as_py():
            columns[j] = pd.arrays.ArrowStringArray(column.cast(pa.large_string()).combine_chunks())
    frame = pd.DataFrame(columns, np.concatenate(numbers))
    return frame.set_axis([names[j] or f"unnamed{j + 1}" for j in columns], axis=1)


def _check_fit(number: int, cells: list[str], width: int, separator: str | None) -> None:
    found = f"Row {number} has {len(cells)} cell(s), and the table has {width} column(s)"
    if "".join(cells[width:]).strip():
        raise ValueError(
            f"{found}. For decimal commas, add --decimal , and for another separator, "
            f"--separator. {HEADER_ADVICE}."
        )
    if separator == " " and len(cells) < width:
        raise ValueError(
            f"{found}; spaces do not show which are missing. Write NA for those, put quotes round "
            "text with spaces, or give the file's --separator."
        )

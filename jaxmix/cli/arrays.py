"""Files whose columns have types: Parquet and NumPy's."""

import os
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

from jaxmix.cli.numerals import Notation
from jaxmix.cli.sheet import CORNER_COLUMNS, CORNER_ROWS, MAX_COLUMNS, Sheet, check_size

_MOST_PARTS = 4 * MAX_COLUMNS
"""A column of lists is three parts of a Parquet schema."""
_LONGEST_FOOTER = 2**24
"""About 140,000 column chunks. Parsed, it takes nine times its size."""


def read_parquet(content: IO[bytes], notation: Notation) -> Sheet:
    import pyarrow.parquet as pq

    content.seek(max(content.seek(0, os.SEEK_END) - 8, 0))
    if int.from_bytes(content.read(4), "little") > _LONGEST_FOOTER and content.read() == b"PAR1":
        raise ValueError(
            f"The Parquet file's footer is over {_LONGEST_FOOTER >> 20} MiB. Save it with fewer "
            "columns, or with larger row groups."
        )
    try:
        # The footer takes kilobytes of memory for each column, before any can be counted.
        file = pq.ParquetFile(
            content, buffer_size=2**16, pre_buffer=False, thrift_container_size_limit=_MOST_PARTS
        )
    except OSError as error:
        raise ValueError(
            f"The Parquet file is damaged, or has over {MAX_COLUMNS:,} columns or "
            f"{_MOST_PARTS:,} row groups ({str(error).strip()})."
        ) from error
    names = file.schema_arrow.names
    check_size(len(names), file.metadata.num_rows)

    def corner() -> pd.DataFrame:
        # A column at a time, as each holds a page and a dictionary in memory while it is read.
        columns = {
            name: batch[name].to_pandas()
            for name in names[:CORNER_COLUMNS]
            if (batch := next(file.iter_batches(CORNER_ROWS, columns=[name]), None))
        }
        return _from_one(pd.DataFrame(columns))

    def whole() -> pd.DataFrame:
        cells = pd.read_parquet(content)
        return _from_one(cells.reset_index(drop=not any(cells.index.names)))

    return Sheet(len(names), corner, whole, notation)


def read_npy(path: Path, notation: Notation) -> Sheet:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(f"{path} is not an array of numbers from np.save: {error}") from error
    if array.ndim not in (1, 2):
        raise ValueError(f"{path} has shape {array.shape}; save (rows,) or (rows, columns).")
    width = len(array.dtype.names or ()) or array[:1].size
    check_size(width, len(array))

    def frame(part: np.ndarray) -> pd.DataFrame:
        cells = _from_one(pd.DataFrame(part.astype(part.dtype.newbyteorder("="))))
        return cells if part.dtype.names else cells.rename(columns=lambda i: f"x{i + 1}")

    corner = array[(slice(CORNER_ROWS), slice(CORNER_COLUMNS))[: array.ndim]]
    return Sheet(width, lambda: frame(corner), lambda: frame(array), notation)


def _from_one(cells: pd.DataFrame) -> pd.DataFrame:
    cells.index += 1
    return cells

"""A file as a table of named columns."""

import argparse
import contextlib
import dataclasses
import gzip
import itertools
import sys
import tempfile
import unicodedata
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxmix import data, tables
from jaxmix.cli import arrays, delimited, doubts, extent, totals
from jaxmix.cli.layout import HEADER_ADVICE
from jaxmix.cli.numerals import Notation
from jaxmix.cli.output import STANDARD_INPUT, listed
from jaxmix.cli.sheet import MAX_UNPACKED_BYTES, Sheet
from jaxmix.storage.sheets import as_text

MAX_BYTES = 2**32
_UNREAD_ENDINGS = (".xls", ".xlsb", ".ods", ".npz", ".json", ".zip", ".bz2", ".xz", ".zst")


@dataclasses.dataclass(frozen=True)
class Table:
    """A text file's cells stay text, so that an ID such as 007 survives."""

    cells: pd.DataFrame
    """Indexed by the file's row numbers, from 1."""
    notation: Notation

    def find(self, wanted: str) -> str:
        """The column of this name, or else the only one that differs from it just in case."""
        names = list(self.cells)
        alike = [name for name in names if _plain(name) == _plain(wanted)]
        if wanted not in names and len(alike) != 1:
            raise ValueError(
                f"There is no column {wanted!r}; the file has {listed(names)}. {HEADER_ADVICE}."
            )
        return wanted if wanted in names else alike[0]

    def find_all(self, wanted: Sequence[str] | None) -> list[str]:
        """Commas separate names too, unless they are part of one."""
        parts = [[each] if each in self.cells else each.split(",") for each in wanted or ()]
        return [self.find(part) for part in itertools.chain(*parts) if part]

    def text(self, name: str) -> pd.Series:
        return as_text(self.cells[name]).str.strip().str.normalize("NFC")

    def numbers(self, name: str) -> Float[np.ndarray, " rows"]:
        return self.notation.numbers(self.cells[name])

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        check_named(len(names))
        return pd.DataFrame({name: self.numbers(name) for name in names})


def check_named(count: int) -> None:
    if count > tables.MAX_COLUMNS:
        raise ValueError(f"{count:,} columns are named; the limit is {tables.MAX_COLUMNS}.")


def read(arguments: argparse.Namespace, if_wide: Callable[[Table], None] | None = None) -> Table:
    """The file that `options.add_file` describes.

    If it has more columns than can be fitted, `if_wide` sees its top left corner first, and can
    refuse it before the rest is read.
    """
    try:
        with _opened(arguments) as sheet:
            if if_wide and sheet.width > tables.MAX_COLUMNS:
                if_wide(Table(_tidy_names(sheet.corner()), sheet.notation))
            cells = sheet.whole()
    except UnicodeError as error:
        raise ValueError(
            f"The file is not text in the encoding {arguments.encoding or 'UTF-8'}. Save it as "
            "UTF-8, or name its encoding: --encoding cp1252 is usual on Western Windows."
        ) from error
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{arguments.file} is not a whole gzip file ({error}).") from error
    if cells.empty:
        raise ValueError("The file has no rows of data.")
    cells = totals.without_summaries(_tidy_names(cells), sheet.notation)
    if sheet.may_cut_decimals and not _names_a_column(arguments, cells):
        doubts.check_cut_decimals(cells)
    return Table(cells, sheet.notation)


def _names_a_column(arguments: argparse.Namespace, cells: pd.DataFrame) -> bool:
    """Whether the user or a saved model knows one by its own name."""
    given = vars(arguments)
    is_listed = not set(map(_plain, cells)).isdisjoint(map(_plain, given.get("columns") or ()))
    return is_listed or any(map(given.get, ("response", "weights", "by", "model")))


@contextlib.contextmanager
def _opened(arguments: argparse.Namespace) -> Iterator[Sheet]:
    path: Path = arguments.file
    ending, notation = path.suffix.lower(), _notation(arguments)
    if (arguments.header_row or 0) < 0:
        raise ValueError("--header-row counts from 1, and 0 means that there is no header.")
    if path != STANDARD_INPUT:
        if not (path.is_file() or path.is_fifo()):
            raise FileNotFoundError(
                f"There is no file {path}. Give a file's path, or one of {', '.join(data.NAMES)}."
            )
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"{path} is over {MAX_BYTES >> 30} GiB; pass its arrays to jm.select.")
    if ending in _UNREAD_ENDINGS:
        raise ValueError(
            f"{path} is not text, .gz, .xlsx, Parquet or .npy; save it as one of those."
        )
    with _seekable(path) as file:
        if ending in (".parquet", ".pq"):
            yield arrays.read_parquet(file, notation)
        elif ending == ".npy":
            yield arrays.read_npy(path, notation)
        elif ending in (".xlsx", ".xlsm"):
            from jaxmix.cli import workbook  # openpyxl is slow to load.

            yield workbook.read(file, arguments, notation)
        else:
            yield delimited.read(file, arguments, notation)


def _notation(arguments: argparse.Namespace) -> Notation:
    if arguments.thousands == arguments.decimal:
        raise ValueError("--thousands and --decimal must differ; for 1.234,5 add --decimal ,")
    codes = arguments.missing or ()
    if arguments.decimal != ",":
        codes = [code for each in codes for code in each.split(",")]
    return Notation(arguments.decimal, arguments.thousands, tuple(codes))


@contextlib.contextmanager
def _seekable(path: Path) -> Iterator[IO[bytes]]:
    """A pipe or a gzip file is copied first, so that its size is known before it fills memory."""
    with (
        contextlib.nullcontext(sys.stdin.buffer)
        if path == STANDARD_INPUT
        else path.open("rb", buffering=extent.BLOCK) as file
    ):
        is_packed = path.suffix.lower() == ".gz"
        if path != STANDARD_INPUT and file.seekable() and not is_packed:
            yield file
            return
        stream = gzip.GzipFile(fileobj=file) if is_packed else file
        with tempfile.TemporaryFile() as copy:
            while block := stream.read(2**20):
                copy.write(block)
                if copy.tell() > MAX_UNPACKED_BYTES:
                    raise ValueError(
                        f"Piped or gzipped input may hold at most {MAX_UNPACKED_BYTES >> 20} MiB. "
                        "Save it as a plain file, and give that file's path."
                    )
            copy.seek(0)
            yield copy


def _tidy_names(cells: pd.DataFrame) -> pd.DataFrame:
    cells.columns = [unicodedata.normalize("NFC", str(name).strip()) for name in cells.columns]
    if len(repeated := cells.columns[cells.columns.duplicated()]):
        raise ValueError(f"Two columns are named {repeated[0]!r}; rename one. {HEADER_ADVICE}.")
    return cells


def _plain(name: str) -> str:
    """Without the # that NumPy puts before the first name."""
    return unicodedata.normalize("NFC", name).strip().lstrip("# ").casefold()

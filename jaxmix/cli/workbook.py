"""Excel workbooks, read by openpyxl. A formula gives its saved value, and is never run."""

import argparse
import contextlib
import warnings
import zipfile
from collections.abc import Iterator
from typing import IO, Any

import openpyxl

from jaxmix.cli import sheet
from jaxmix.cli.layout import Row
from jaxmix.cli.numerals import Notation
from jaxmix.cli.output import listed, tell

_LAST_ROW = 2**20


def read(file: IO[bytes], arguments: argparse.Namespace, notation: Notation) -> sheet.Sheet:
    # These are about styles and other features that hold no data.
    warnings.filterwarnings("ignore", module="openpyxl")
    with _library_errors():
        if (
            sum(part.file_size for part in zipfile.ZipFile(file).infolist())
            > sheet.MAX_UNPACKED_BYTES
        ):
            raise ValueError(f"it unpacks to over {sheet.MAX_UNPACKED_BYTES >> 20} MiB")
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    worksheet = _chosen(book.worksheets, arguments.sheet)
    declared, rows = worksheet.max_row or 0, _rows(worksheet, arguments.header_row or 1)
    return sheet.of_rows(rows, declared, arguments.header_row, notation)


def _chosen(worksheets: list[Any], wanted: str | None) -> Any:
    titles = [each.title for each in worksheets]
    for each in worksheets:
        if wanted is None and each.sheet_state == "visible":
            if len(titles) > 1:
                tell(f"Reading the sheet {each.title!r} of {listed(titles)}. See --sheet.")
            return each
        if wanted and each.title.casefold() == wanted.casefold():
            return each
    raise ValueError(f"Give --sheet one of the workbook's: {listed(titles)}.")


def _rows(worksheet: Any, first: int) -> Iterator[Row]:
    worksheet.reset_dimensions()  # Some programs declare too few rows, which would be cut off.
    with _library_errors():
        for number, values in enumerate(worksheet.iter_rows(first, values_only=True), first):
            if number > _LAST_ROW:
                raise ValueError(f"it has over {_LAST_ROW:,} rows")
            cells = ["" if value is None else str(value) for value in values]
            while cells and not cells[-1]:  # Cells that only have a style.
                cells.pop()
            yield number, cells


@contextlib.contextmanager
def _library_errors() -> Iterator[None]:
    """openpyxl lets through whatever its ZIP and XML readers raise."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"The workbook cannot be read ({error}); save it as CSV.") from error

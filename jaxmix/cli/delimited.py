"""Text files as rows of cells: CleverCSV finds the separator, and Python's csv splits the lines."""

import argparse
import csv
import io
import itertools
import json
import re
from collections.abc import Iterator
from typing import IO

from jaxmix.cli import sheet
from jaxmix.cli.layout import Row, is_comment
from jaxmix.cli.numerals import PLAIN, Notation
from jaxmix.cli.output import tell

_SEPARATORS, _ONE_COLUMN = ",;\t| ", "\x1f"
_END = "\x1e"
"""A blank last line, which an unclosed quote takes in."""
_SAMPLE_LINES, _SAMPLE_SIZE = 60, 2**16
_LONGEST_LINE = 2**20


def read(file: IO[bytes], arguments: argparse.Namespace, notation: Notation) -> sheet.Sheet:
    encoding = arguments.encoding or json.detect_encoding(file.read(4))  # Which Unicode it is.
    file.seek(0)
    try:
        text = io.TextIOWrapper(file, encoding, newline="")
    except LookupError as error:
        raise ValueError(f"--encoding {encoding} is not the name of a text encoding.") from error
    first = arguments.header_row or 1
    separator = (arguments.separator or "").replace(r"\t", "\t")
    separator = separator or _separator(_lines(text, first), notation)
    if len(separator) != 1:
        raise ValueError(f"--separator takes one character, not {separator!r}.")
    rows = _rows(_lines(text, first), first, separator)
    return sheet.of_rows(rows, arguments.header_row, notation, separator)


def _lines(text: IO[str], first: int) -> Iterator[str]:
    text.seek(0)
    for number in itertools.count(1):
        if not (line := text.readline(_LONGEST_LINE + 1)):
            return
        if len(line) > _LONGEST_LINE:
            raise ValueError(
                f"Row {number} has over {_LONGEST_LINE:,} characters; rows must be observations."
            )
        if number >= first:
            yield line


def _separator(lines: Iterator[str], notation: Notation) -> str:
    filled = (line.strip(" \r\n") for line in lines if line.strip() and not is_comment(line))
    sample = [line[:_SAMPLE_SIZE] for line in itertools.islice(filled, _SAMPLE_LINES)]
    usable = _SEPARATORS.replace(notation.decimal or ".", "")
    marks = [mark for mark in usable if sum(mark in line for line in sample) > len(sample) / 2]
    if re.search(r"\b[0-9]", "".join(sample[1:2])):
        # There is no title. CleverCSV favours many columns, and would split a column of lists.
        marks = [m for m in usable if m != " " and m in sample[0] and m in sample[1]] or marks
    if marks == [","] and all(re.fullmatch(PLAIN, line, re.IGNORECASE) for line in sample[1:]):
        # Rows of 3,6 may be one column or two, and only the names can tell.
        if "," not in sample[0]:
            return _ONE_COLUMN
        if not notation.decimal and re.search(", |,[0-9]+$", sample[0]):
            tell("Taking the commas to part two columns. For decimal commas, add --decimal ,")
    if len(marks) < 2:
        return "".join(marks) or _ONE_COLUMN  # Nothing to choose, and CleverCSV is slow to load.
    import clevercsv

    dialect = clevercsv.Detector().detect("\n".join(sample)[:_SAMPLE_SIZE], marks)
    if dialect is None or not dialect.delimiter:
        raise ValueError(f"The columns could be parted by any of {marks}; give --separator.")
    return dialect.delimiter


def _rows(lines: Iterator[str], number: int, separator: str) -> Iterator[Row]:
    if separator == " ":
        # NumPy puts "# " before the names, and that is no column.
        lines = (re.sub("^# +", "#", line.replace("\t", " ").strip()) + "\n" for line in lines)
    csv.field_size_limit(_LONGEST_LINE)
    reader = csv.reader(itertools.chain(lines, [_END]), delimiter=separator, skipinitialspace=True)
    first, spanning = number, []
    try:
        for cells in reader:
            following = first + reader.line_num
            if following > number + 1:
                if cells[-1].endswith(_END) or any(
                    _holds_rows(cell, separator, len(cells)) for cell in cells
                ):
                    raise csv.Error
                spanning.append(number)
            yield number, cells
            number = following
    except csv.Error as error:
        raise ValueError(
            f'A quotation mark (") in row {number} is not closed on its line, and takes in the '
            "rows below it. Remove it, or close it."
        ) from error
    if spanning:
        tell(f"Rows with a line break inside quotes: {len(spanning):,}, from row {spanning[0]}.")


def _holds_rows(cell: str, separator: str, width: int) -> bool:
    """Unlike an address or a remark, it has digits, and a row's separators for each line break."""
    breaks = len(re.findall("[\r\n]+", cell))
    gaps = breaks * (width - 1)
    return bool(breaks and re.search("[0-9]", cell) and cell.count(separator) >= gaps)

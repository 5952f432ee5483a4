"""Text files as rows of cells: CleverCSV finds the separator, and Python's csv splits the lines."""

import argparse
import csv
import functools
import io
import itertools
import json
import re
from collections.abc import Iterator
from typing import IO

from jaxmix.cli import extent, sheet
from jaxmix.cli.layout import Head, Row, is_comment, is_numeral
from jaxmix.cli.numerals import Notation
from jaxmix.cli.output import tell

_SEPARATORS, _ONE_COLUMN = ",;\t| ", "\x1f"
_END = "\x1e"
"""A blank last line, which an unclosed quote takes in."""
_START_LINES, _SAMPLE_SIZE = 200, 2**15
_CHECKED_ROWS, _CHECKED_SIZE = 60, 200
_NEARLY_ALL = 0.9
"""Not all, so that a stray remark cannot settle a doubt."""
_PROSE_COMMA = r", |[(\[][^()\[\]]*,"
"""As in "Weight, kg" and "Time (h,min)", which may each be one name."""


def read(file: IO[bytes], arguments: argparse.Namespace, notation: Notation) -> sheet.Sheet:
    encoding = arguments.encoding or json.detect_encoding(file.read(4))  # Which Unicode it is.
    lines = extent.checked_lines(file)
    try:
        text = io.TextIOWrapper(file, encoding, newline="")
    except LookupError as error:
        raise ValueError(f"--encoding {encoding} is not the name of a text encoding.") from error
    first = arguments.header_row or 1
    separator = (arguments.separator or "").replace(r"\t", "\t")
    check, may_cut = None, False
    if not separator:
        start = _start(_lines(text, first), first)
        separator = _separator(start, notation)
        check = functools.partial(_refuse_rivals, start, separator, notation)
        has_quotes = any('"' in line for line in start.values())
        may_cut = separator == "," and notation.decimal is None and not has_quotes
    if len(separator) != 1:
        raise ValueError(f"--separator takes one character, not {separator!r}.")
    rows = _rows(_lines(text, first), first, separator)
    found = sheet.of_rows(rows, lines, arguments.header_row, notation, separator, check)
    return found._replace(may_cut_decimals=may_cut)


def _lines(text: IO[str], first: int) -> Iterator[str]:
    text.seek(0)
    return itertools.islice(iter(text.readline, ""), first - 1, None)


def _start(lines: Iterator[str], first: int) -> dict[int, str]:
    """The first lines that have anything in them, by their numbers."""
    filled = ((i, line.strip(" \r\n")) for i, line in enumerate(lines, first) if line.strip())
    return {i: line[:_SAMPLE_SIZE] for i, line in itertools.islice(filled, _START_LINES)}


def _separator(start: dict[int, str], notation: Notation) -> str:
    import clevercsv  # It is slow to load, and other kinds of file can do without.

    text = "\n".join(line for line in start.values() if not is_comment(line))
    lines = _masked(text, notation).replace("\0", "").split("\n")  # CleverCSV refuses a NUL.
    # The later half, since the spaces and commas in titles and names part no columns.
    sample = "\n".join(lines[len(lines) // 2 :])[:_SAMPLE_SIZE]
    # Spaces come last, since a CSV's text may have any number of them without quotes.
    for marks in _SEPARATORS.strip(" "), " ":
        if (dialect := clevercsv.Detector().detect(sample, marks)) is None:
            raise ValueError("It is unclear what parts the columns; give it with --separator.")
        if dialect.delimiter:
            return dialect.delimiter
    return _ONE_COLUMN


def _refuse_rivals(
    start: dict[int, str], separator: str, notation: Notation, header: int | None, data: Head
) -> None:
    """Stop if another separator shows numbers that this one cuts in two, or leaves inside text.

    Names settle the matter, unless the rival parts them as it does the rows.
    """
    names = _masked(start.get(header or 0, ""), notation)
    rows = {i: _masked(start[i], notation) for i in data if i in start}
    are_names_clear = names and not (separator == "," and re.search(_PROSE_COMMA, names))

    def suits_names(row: str, rival: str) -> bool:
        count = len(_cells(names, rival))
        return count == len(_cells(row, rival)) and (count > 1 or separator not in names)

    def shows_more(row: str, rival: str) -> bool:
        if are_names_clear and not suits_names(row, rival):
            return False
        own = [] if separator == _ONE_COLUMN else _numbers(row, separator)
        return any(
            not any(each.start() <= found.start() and found.end() <= each.end() for each in own)
            for found in _numbers(row, rival)
            if not (names and rival == " " and found[0].isdecimal())  # Such as "Site 1".
            if not (notation.decimal == "." and "," in found[0])
        )

    for rival in (_ONE_COLUMN + _SEPARATORS).replace(separator, ""):
        telling = [i for i, row in rows.items() if rival in row or separator in row]
        telling = [i for i in telling if re.search("[0-9]", rows[i])][:_CHECKED_ROWS]
        doubtful = [i for i in telling if shows_more(rows[i], rival)]
        if len(doubtful) > _NEARLY_ALL * len(telling):
            one, other = (
                "as one column" if mark == _ONE_COLUMN else f"parted by {mark!r}"
                for mark in (separator, rival)
            )
            raise ValueError(
                f"Row {doubtful[0]}, {start[doubtful[0]]!r:.60}, has different numbers {one} and "
                f"{other}. Name what parts the columns with --separator or, if the commas are "
                "decimal marks, add --decimal ,"
            )


def _masked(text: str, notation: Notation) -> str:
    """Without what cannot be a separator: anything in quotes, and the marks that the user named."""
    return notation.without_marks(re.sub('"[^"]*"', '"text"', text))


def _cells(line: str, separator: str) -> list[re.Match[str]]:
    return list(re.finditer(f"[^{separator} ](?:[^{separator}]*[^{separator} ])?", line))


def _numbers(line: str, separator: str) -> list[re.Match[str]]:
    """Without the likes of "3," whose comma has no digits to mark."""
    cells = _cells(line[:_CHECKED_SIZE], separator)
    return [cell for cell in cells if is_numeral(cell[0]) and cell[0][-1] != ","]


def _rows(lines: Iterator[str], number: int, separator: str) -> Iterator[Row]:
    if separator == " ":
        # NumPy puts "# " before the names, and that is no column.
        lines = (re.sub("^# +", "#", line.replace("\t", " ").strip()) + "\n" for line in lines)
    csv.field_size_limit(extent.LONGEST_LINE)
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

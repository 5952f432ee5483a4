"""Where the table is among a sheet's first rows: below any titles, with or without names."""

import itertools
import re
import statistics

from jaxmix.cli.numerals import NUMERAL, PLAIN
from jaxmix.cli.output import tell

HEADER_ADVICE = "If the column names are in another row, give it with --header-row N"
YEARS = range(1800, 2101)

Row = tuple[int, list[str]]
"""Its number, from 1, and its cells."""
Head = dict[int, list[str]]
"""The first rows that have anything in them, without spaces round the cells."""

is_comment = re.compile(r"sep=|#(?!N/A|[A-Z/0]+[!?]|[0-9])").match
"""Errors such as #DIV/0! and labels such as #1 are cells."""
_is_plain = re.compile(PLAIN, re.IGNORECASE).fullmatch
is_numeral = re.compile(NUMERAL, re.IGNORECASE).fullmatch


def split(head: Head, header_row: int | None) -> tuple[int | None, Head]:
    """The row of column names, if there is one, and the rows of data. Says what it skips."""
    table = {i: row for i, row in head.items() if not is_comment(row[0])} or head
    header = None if header_row == 0 else min(head) if header_row else _header(head, table)
    first = header or min(table)
    if first > min(head):
        title = " ".join(head[min(head)]).strip()
        tell(f"Skipped what is above row {first}, from {title!r:.60} on. {HEADER_ADVICE}.")
    data = {i: row for i, row in head.items() if i >= first and i != header}
    if header is None and header_row is None:
        if _might_be_names(*data.values()):
            raise ValueError(
                f"Row {first} has numbers that could be column names. If they are, add "
                f"--header-row {first}; if they are data, add --header-row 0."
            )
        tell(f"Row {first} is taken for data, and the columns are named x1, x2, ….")
    return header, data


def _header(head: Head, table: Head) -> int | None:
    """Of the rows of words above the numbers, the first that has a name for each column."""
    counts = {i: sum(bool(is_numeral(cell)) for cell in row) for i, row in table.items()}
    usual = statistics.median([count for count in counts.values() if count] or [0])
    start = next((i for i in table if counts[i] > usual / 2), min(table) + 1)
    width = statistics.mode(len(row) for row in reversed(table.values()))

    def merit(i: int) -> tuple[int, bool, bool]:
        misfit = abs(1 + sum(map(bool, head[i][1:])) - width)  # Row labels need no name.
        return -misfit, i in table, all(j in head for j in range(i, start))

    rows = (i for i in head if i < start and (i in table or len(head[i]) == width))
    return max((i for i in rows if not any(map(_is_plain, head[i]))), key=merit, default=None)


def _might_be_names(first: list[str], *others: list[str]) -> bool:
    """Such as years, wavelengths above fractions, or the 0, 1, 2 that pandas writes."""

    def is_whole(row: list[str]) -> bool:
        return all(cell.isdecimal() for cell in row if _is_plain(cell))

    numbers = [int(cell) for cell in first if cell.isdecimal()]
    counts_up = {after - before for before, after in itertools.pairwise(numbers)} == {1}
    is_unlike = all(n in YEARS for n in numbers) or not any(map(is_whole, others))
    return bool(numbers) and is_whole(first) and (counts_up or is_unlike)

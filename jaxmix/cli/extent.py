"""A text file's lines, measured so quickly that one past a limit is refused before any parsing."""

import math
import os
from typing import IO

LONGEST_LINE = 2**20
COUNTED_BYTES = 2**25
_MARGIN = 1.01
"""An estimate errs high, or a file just past the limit would take minutes to be refused."""
BLOCK = 2**13
"""Open the file with no larger a buffer, or each block costs a whole one."""


def checked_lines(file: IO[bytes]) -> int:
    """Their number, which beyond `COUNTED_BYTES` is an estimate. None may be too long."""
    size, start = file.seek(0, os.SEEK_END), 0
    while size - start > LONGEST_LINE:
        if (following := _last_start(file, start, start + LONGEST_LINE + 1)) is None:
            row = "A row" if start > COUNTED_BYTES else f"Row {_count(file, start) + 1}"
            raise ValueError(f"{row} has over {LONGEST_LINE:,} bytes; rows must be observations.")
        start = following
    return _count(file, size) + (_last_start(file, max(size - 1, 0), size) is None)


def _last_start(file: IO[bytes], start: int, stop: int) -> int | None:
    """The place after the last line end in this stretch, which is read from the back."""
    for first in reversed(range(start, stop, BLOCK)):
        file.seek(first)
        if (end := max(map(file.read(min(BLOCK, stop - first)).rfind, b"\r\n"))) >= 0:
            return first + end + 1
    return None


def _count(file: IO[bytes], stop: int) -> int:
    """The line ends before `stop`, from evenly spaced blocks."""
    feeds = returns = seen = 0
    for first in range(0, stop, BLOCK * max(math.ceil(stop / COUNTED_BYTES), 1)):
        file.seek(first)
        block = file.read(min(BLOCK, stop - first))
        feeds, returns = feeds + block.count(b"\n"), returns + block.count(b"\r")
        seen += len(block)
    return math.ceil(max(feeds, returns) * (_MARGIN * stop / seen if seen < stop else 1))

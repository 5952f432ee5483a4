"""A column's cells as numbers, or what keeps them from being numbers."""

import contextlib
import dataclasses
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float, Int

from jaxmix.storage.sheets import as_text

# Patterns for cells in lower case, which Python and Arrow read alike.
_SIGN, _EXPONENT, _GAPS = "[+−-]?", "(?:e[+-]?[0-9]+)?", "'’ \u00a0\u202f"
_CURRENCY = "[A-Za-z]{0,2}[$¢£¤¥\u20a0-\u20c0]"
PLAIN = rf"{_SIGN}(?:(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+){_EXPONENT}|inf|infinity)"
_GROUPED = rf"{_SIGN}[0-9]{{1,3}}(?:[.,{_GAPS}][0-9]{{2,3}})*[.,{_GAPS}][0-9]{{3}}(?:[.,][0-9]+)?"
_AMOUNT = rf"(?:{PLAIN}|{_GROUPED})[{_GAPS}]?%?"
_BELOW, _ABOVE = (f"[{signs}]=?[ \u00a0\u202f]*" for signs in ("<≤⩽", ">≥⩾"))
_SIDE = f"(?:{_BELOW}|{_ABOVE})"
_CENSORED = f"{_SIDE}{_AMOUNT}"
_MONEY = rf"[(−-]?(?:{_CURRENCY}[{_GAPS}]*{_AMOUNT}|{_AMOUNT}{_CURRENCY})\)?"
_DEBIT = rf"\({_AMOUNT}\)|{_AMOUNT}[−-]"
NUMERAL = f"{_AMOUNT}|{_CENSORED}|{_MONEY}"
_MISSING = frozenset(["", ".", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"])


class NotNumbers(ValueError):
    """A column holds something else altogether, such as labels or dates."""

    def __init__(self, message: str, kind: str) -> None:
        super().__init__(message)
        self.kind = kind


@dataclasses.dataclass(frozen=True)
class Notation:
    """How a file writes numbers. Without a `decimal` mark, it is a point until `settled`."""

    decimal: str | None = None
    thousands: str = ""
    codes: tuple[str, ...] = ()
    """What the user says stands for a missing cell."""

    @property
    def missing(self) -> frozenset[str]:
        return _MISSING | {code.strip().lower() for code in self.codes}

    def without_marks(self, text: str) -> str:
        """Without the marks inside numbers that the user has named, which are no separators."""
        if self.thousands:
            text = re.sub(f"(?<=[0-9]){re.escape(self.thousands)}(?=[0-9]{{3}}(?![0-9]))", "", text)
        return re.sub("(?<=[0-9]),(?=[0-9])", ".", text) if self.decimal == "," else text

    def settled(self, cells: Iterable[str]) -> "Notation":
        """With a decimal comma, if these cells can mean nothing else. 1,500 alone can."""
        if self.decimal or self.thousands == ",":
            return self
        limits = (re.sub(f"^{_SIDE}", "", cell) for cell in cells)
        plain = [cell for cell in limits if re.fullmatch(f"{PLAIN} ?%?", cell.lower())]
        commas = [cell for cell in plain if "," in cell]
        is_comma = len(commas) > sum("." in cell for cell in plain) and not all(
            re.fullmatch(rf"{_SIGN}[1-9][0-9]{{0,2}},[0-9]{{3}} ?%?", cell) for cell in commas
        )
        return dataclasses.replace(self, decimal="," if is_comma or self.thousands == "." else ".")

    def numbers(self, column: pd.Series) -> Float[np.ndarray, " rows"]:
        """NaN where a cell is missing, and the limit where it is censored: see `sides`. Any other
        cell that is no number is an error.
        """
        if column.dtype.kind in "fiub":
            values = column.to_numpy(float, na_value=np.nan)
        else:
            values = self._parsed(column)
        if not self.codes:
            return values
        codes = [code.lower().replace("−", "-").replace(",", ".") for code in self.codes]
        numeric = np.array([code for code in codes if re.fullmatch(PLAIN, code)], float)
        if column.dtype == np.float32:
            numeric = numeric.astype(np.float32)
        return np.where(np.isin(values, numeric), np.nan, values)

    def sides(self, column: pd.Series) -> Int[np.ndarray, " rows"]:
        """Of a column of numbers: −1 for a cell such as <1.8, 1 for >20, and otherwise 0."""
        if column.dtype.kind in "fiub":
            return np.zeros(len(column), int)
        text = pc.utf8_trim_whitespace(pa.array(as_text(column)))
        return _matches(text, f"{_ABOVE}.*").astype(int) - _matches(text, f"{_BELOW}.*")

    def _parsed(self, column: pd.Series) -> Float[np.ndarray, " rows"]:
        text, decimal = pa.array(as_text(column)), self.decimal or "."
        if decimal == ".":
            with contextlib.suppress(pa.ArrowInvalid):
                return _floats(text)  # A clean column needs no patterns, which are slower.
        written = text = pc.utf8_lower(pc.utf8_trim_whitespace(text))
        is_missing = np.asarray(pc.is_in(text, pa.array(self.missing, text.type)))
        text = pc.replace_substring_regex(text, f"^{_SIDE}", "")
        if mark := self.thousands:
            groups = rf"{_SIGN}[0-9]{{1,3}}(?:\Q{mark}\E[0-9]{{3}})+(?:[.,][0-9]*)? ?%?"
            text = pc.if_else(_matches(text, groups), pc.replace_substring(text, mark, ""), text)
        number = PLAIN.replace("[.,]", f"[{decimal}]")
        is_number = _matches(text, number) & ~is_missing
        if not is_number.any():  # Percentages only: beside 0.5, 50% could be 50 or 0.5.
            is_number = _matches(text, f"{number}[{_GAPS}]?%") & ~is_missing
            text = pc.utf8_rtrim(text, f"{_GAPS}%")
        if not (is_number | is_missing).all():
            raise _complaint(column, written, is_number, ~is_number & ~is_missing)
        for old, new in (decimal, "."), ("−", "-"):
            text = pc.replace_substring(text, old, new)
        return _floats(pc.if_else(is_number, text, None))


def _floats(text: pa.Array) -> Float[np.ndarray, " rows"]:
    return np.asarray(text.cast(pa.float64()))


def _matches(text: pa.Array, pattern: str) -> Bool[np.ndarray, " rows"]:
    return np.asarray(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def _complaint(
    column: pd.Series,
    text: pa.Array,
    is_number: Bool[np.ndarray, " rows"],
    is_other: Bool[np.ndarray, " rows"],
) -> ValueError:
    def found(place: np.intp) -> str:
        cell, row = str(column.iloc[int(place)]), column.index[place]
        return f"Column {column.name!r:.60} has {cell!r:.60} in row {row}"

    first, half = is_other.argmax(), (is_number | is_other).sum() / 2
    if (is_money := _matches(text, _MONEY)).sum() > half:
        message = f"{found(is_money.argmax())}. To fit it, remove the currency signs."
        return NotNumbers(message, "amounts of money")
    is_amount = _matches(text, f"{_AMOUNT}|{_CENSORED}") & is_other
    is_debit = _matches(text, _DEBIT) & is_number.any()  # Alone, (1) and (2) may be labels.
    if (is_number | is_amount | is_debit).sum() < half:
        message = f"{found(first)}, which is not a number. Choose a column of numbers."
        return NotNumbers(message, "text")
    if is_debit[first]:
        return ValueError(f"{found(first)}. If it is negative, write it with a leading minus sign.")
    if _matches(text, f"{_SIDE}.*")[first] and not is_amount[first]:
        return ValueError(
            f"{found(first)}: a censored value with no number for its limit. Write the limit, as "
            "in <1.8, or choose other --columns."
        )
    if is_amount[first] and _matches(text, ".*%")[is_other].any() and is_number.any():
        return ValueError(f"{found(first)}. Write all of its cells with a % sign, or none.")
    if is_amount[first]:
        return ValueError(
            f"{found(first)}, whose marks are unclear. Name the decimal mark, as in --decimal , "
            "and any thousands mark, as in --thousands , or --thousands ' '. Every number in the "
            "file must use the same."
        )
    above = np.flatnonzero(is_other[: (is_number | is_amount).argmax()])
    rows = column.index[above[-1:]]
    advice = "".join(f" If row {i} has the column names, add --header-row {i}." for i in rows)
    return ValueError(
        f"{found(first)}, which is not a number.{advice} Delete any row of units or totals. "
        "Otherwise correct the cell, name it with --missing, or choose other --columns."
    )

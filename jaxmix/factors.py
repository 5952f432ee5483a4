"""Columns of text, categories or booleans, as numbers: codes in a response, contrasts elsewhere."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxmix.observations import Factor, Levels, Names
from jaxmix.tables import MAX_COLUMNS, DataError, as_table, check_size, frame_columns, numbers

MAX_LEVELS = MAX_COLUMNS
Table = Float[np.ndarray, "n columns"]


def columns_of(x: Any, role: str, wanted: Names = None) -> tuple[list[Any], Names]:
    """Those of any table, as they are, and their names."""
    if hasattr(x, "columns"):
        return frame_columns(x, role, wanted)
    if hasattr(x, "name"):  # A Series, whose categories an array would lose.
        return [x], (x.name,) if isinstance(x.name, str) and x.name else None
    is_plain = isinstance(x, np.ndarray) and x.dtype.kind not in "OUS"
    cells = x if is_plain else np.asarray(x, None if _is_categorical(x) else object)
    if cells.ndim not in (1, 2):
        raise DataError(f"Give {role} the shape (n,) or (n, p), not {cells.shape}.")
    check_size(cells.shape, role)
    return [x] if _is_categorical(x) else [*np.atleast_2d(cells.T)], None


def levels_of(column: Any) -> Levels | None:
    """Those that occur, in the order of its categories or else sorted as R does. None if it is
    not all text, all booleans or categorical.
    """
    kind = type(dtype := getattr(column, "dtype", None)).__name__
    has_order = kind in ("CategoricalDtype", "Enum")  # Those of pandas and Polars.
    if not has_order and np.asarray(column).dtype.kind in "fiucmM":
        return None
    import pandas as pd

    found = [v.item() if isinstance(v, np.generic) else v for v in pd.unique(_present(column)[0])]
    if has_order:
        occurring = set(found)
        found = [level for level in dtype.categories.to_list() if level in occurring]  # type: ignore[union-attr]
        return tuple(v if isinstance(v, str | int | float) else str(v) for v in found)
    if found and {*map(type, found)} in ({str}, {bool}):
        return tuple(sorted(found, key=_collated))
    return None


def shared_levels(columns: Sequence[Any]) -> Levels:
    """Those of one categorical response in all the data sets of a batch. A column that cannot be
    one is passed over, and refused when its own data set is read.
    """
    found: dict[type, list[Levels]] = {str: [], float: []}
    refusal = DataError("There are no levels for Categorical: every cell of a column is missing.")
    for column in columns:
        with contextlib.suppress(TypeError):  # Its cells are lists, say.
            levels = levels_of(column)
            if levels and all(isinstance(level, str) for level in levels):
                kind: type = str
            else:
                try:
                    values = np.unique(_as_numbers(column, "the data"))
                except DataError as error:
                    refusal = error
                    continue
                kind, levels = float, tuple(values[np.isfinite(values)].tolist())
            if len(levels) > MAX_LEVELS:
                refusal = _too_many("a column of the data", len(levels))
            elif levels:
                found[kind].append(levels)
    if not (usual := max(found.values(), key=len)):
        raise refusal
    union = dict.fromkeys(level for levels in usual for level in levels)
    if len(union) > MAX_LEVELS:
        raise _too_many("a column of the data sets", len(union))
    whole = max(usual, key=len)
    return whole if len(whole) == len(union) else tuple(sorted(union, key=_collated))


def as_responses(
    x: Any, role: str, wanted: Names, levels: Sequence[Levels | None], has_categories: bool
) -> tuple[Table, Names]:
    """`as_table` for a family with categories. A column with `levels` of text becomes positions
    among them. Only an array may hold such positions already.
    """
    if not has_categories or (_is_numeric(x) and not any(levels)):
        return as_table(x, role, wanted)
    columns, names = columns_of(x, role, wanted)
    if len(levels) > 1 and len(columns) == 1 and not names and len(columns[0]) == len(levels):
        columns = [*np.asarray(columns[0])[:, None]]  # One row.
    each = [*levels] if len(levels) == len(columns) else [next(iter(levels), None)] * len(columns)
    table = []
    for i, (column, own) in enumerate(zip(columns, each, strict=True)):
        what = f"column {names[i] if names else i!r}"
        if own is None or (not names and levels_of(column) is None):
            table.append(_as_numbers(column, what))
        else:
            table.append(_codes(column, own, what))
    return np.stack(table).T, names


def as_design(x: Any, role: str) -> tuple[Table, Names, tuple[Factor, ...]]:
    """Covariates or concomitants, with each factor replaced by its contrasts, and their names."""
    if _is_numeric(x):
        return *as_table(x, role), ()
    columns, names = columns_of(x, role)
    try:
        levels = [*map(levels_of, columns)]
    except TypeError:  # Its cells are lists, which `as_table` explains.
        levels = []
    if not any(levels):
        return *as_table(x, role), ()
    names = names or ([f"x{i}" for i in range(len(columns))] if columns[1:] else [""])  # type: ignore[assignment]
    labels: list[str] = []
    found = []
    for column, name, own in zip(columns, names or (), levels, strict=True):
        if own is None:
            labels.append(name)
            continue
        if len(own) > MAX_LEVELS:
            raise _too_many(f"column {name!r}", len(own))
        if len(own) == 1:
            raise DataError(f"Column {name!r} is constant: it is always {own[0]!r}. Leave it out.")
        is_ordered = bool(getattr(getattr(column, "dtype", None), "ordered", False))
        found.append(Factor(role, name, len(labels), own, is_ordered))
        labels += [name + suffix for suffix in _suffixes(found[-1])]
    check_size((len(columns[0]), len(labels)), role)
    if len(set(labels)) < len(labels):
        raise DataError(f"With their levels, two columns of {role} have the same name; rename one.")
    return _coded(columns, sources(tuple(labels), found, role)), tuple(labels), tuple(found)


def as_known_design(x: Any, role: str, names: Names, known: Sequence[Factor]) -> Table:
    """New rows, coded as the fitted ones were. An array of numbers is taken to be coded."""
    if not any(factor.role == role for factor in known) or _is_numeric(x):
        return as_table(x, role, names)[0]
    terms = sources(names, known, role)
    columns, _ = columns_of(x, role, tuple(terms) if any(terms) else None)
    if len(columns) != len(terms):
        raise DataError(
            f"Give {role} the {len(terms)} column(s) {list(terms)}, not {len(columns)}."
        )
    return _coded(columns, terms)


def sources(names: Names, known: Sequence[Factor], role: str) -> dict[str, Factor | None]:
    """The user's columns behind the coded ones of these names."""
    starts = {factor.position: factor for factor in known if factor.role == role}
    terms, position = {}, 0
    while names and position < len(names):
        factor = starts.get(position)
        terms[factor.name if factor else names[position]] = factor
        position += len(factor.levels) - 1 if factor else 1
    return terms


def _coded(columns: Sequence[Any], terms: dict[str, Factor | None]) -> Table:
    parts = []
    for column, (name, factor) in zip(columns, terms.items(), strict=True):
        what = f"column {name!r}" if name else "the column"
        if factor is None:
            parts.append(numbers(column, what)[:, None])
        else:
            codes, contrasts = _codes(column, factor.levels, what), _contrasts(factor)
            rows = contrasts[np.nan_to_num(codes).astype(int)]
            parts.append(np.where(np.isnan(codes)[:, None], np.nan, rows))
    return np.hstack(parts)


def _contrasts(factor: Factor) -> Float[np.ndarray, "levels columns"]:
    """R's defaults: each level against the first, or orthonormal polynomials if it is ordered."""
    count = len(factor.levels)
    if not factor.is_ordered:
        return np.eye(count)[:, 1:]
    basis, triangle = np.linalg.qr(
        np.polynomial.legendre.legvander(np.linspace(-1, 1, count), count - 1)
    )
    return (basis * np.sign(np.diag(triangle)))[:, 1:]


def _suffixes(factor: Factor) -> list[str]:
    if factor.is_ordered:
        return [f".{'LQC'[i - 1]}" if i < 4 else f"^{i}" for i in range(1, len(factor.levels))]
    return [str(v).upper() if isinstance(v, bool) else str(v) for v in factor.levels[1:]]


def _codes(column: Any, levels: Levels, what: str) -> Float[np.ndarray, " n"]:
    import pandas as pd

    cells, is_present = _present(column)
    index, distinct = pd.factorize(cells)
    places = {level: i for i, level in enumerate(levels)}
    known = np.array([places.get(v, places.get(str(v), -1)) for v in distinct], int)
    for unseen in np.flatnonzero(known < 0)[:1]:
        row = np.flatnonzero(is_present)[np.argmax(index == unseen)]
        raise DataError(
            f"The level {distinct[unseen]!r:.60} in row {row} (counting from 0) of {what} is "
            f"not one of those that the model has: {list(levels)!r:.200}."
        )
    codes = np.full(len(is_present), np.nan)
    codes[is_present] = known[index]
    return codes


def _as_numbers(column: Any, what: str) -> Float[np.ndarray, " n"]:
    """Categories that are numbers count as those."""
    return numbers(np.asarray(column) if _is_categorical(column) else column, what)


def _present(column: Any) -> tuple[np.ndarray, np.ndarray]:
    """The cells that are not missing, and where they are."""
    import pandas as pd

    cells = np.asarray(column)
    is_present = ~pd.isna(cells) & ~np.ma.getmask(column)
    return cells[is_present], is_present


def _is_categorical(x: Any) -> bool:
    return not isinstance(x, np.ndarray) and "categor" in str(getattr(x, "dtype", "")).lower()


def _is_numeric(x: Any) -> bool:
    """Whether it is an array or a list of numbers, with no names."""
    if hasattr(x, "columns") or hasattr(x, "name") or _is_categorical(x):
        return False
    try:
        return np.asarray(x).dtype.kind not in "OUS"
    except ValueError:  # Ragged, which `as_table` explains.
        return True


def _collated(level: Any) -> Any:
    return (level.casefold(), level.swapcase()) if isinstance(level, str) else level


def _too_many(what: str, count: int) -> DataError:
    return DataError(
        f"There are {count:,} levels in {what}, and the limit is {MAX_LEVELS}. If they are "
        "measurements, convert them to numbers and use another family; if IDs, leave them out."
    )

"""Responses that are known only to lie between two ends."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxmix.observations import Names
from jaxmix.tables import DataError, as_table
from jaxmix.tracing import namespace


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Intervals:
    """Censored or binned data, to give wherever `x` goes: each cell lies from `low` to `high`.

    Both are shaped as `x` would be, or one is a single number. Equal ends are an exact value, an
    infinite end is open, and NaN at both ends is a missing cell.
    """

    low: Any
    high: Any

    def __len__(self) -> int:
        return len(self.low if np.ndim(self.low) else self.high)


def as_ends(
    x: Intervals, role: str, wanted: Names = None
) -> tuple[Float[np.ndarray, "2 p n"], Names]:
    """Checked, with their columns' names. A missing cell has NaN at both ends."""
    given = [
        (end, None) if np.ndim(end) == 0 else as_table(end, f"the {side} ends of {role}", wanted)
        for side, end in (("low", x.low), ("high", x.high))
    ]
    shapes = {np.shape(table) for table, _ in given} - {()}
    if len(shapes) != 1:
        raise DataError(
            f"Give the low and high ends of {role} one shape, (n,) or (n, p), not "
            f"{np.shape(x.low)} and {np.shape(x.high)}."
        )
    [shape] = shapes
    tables = (as_table(np.broadcast_to(table, shape), role)[0].T for table, _ in given)
    low, high = ends = np.stack([*tables])
    faults = {
        "only one end is NaN; an open end is -inf or inf": np.isnan(low) != np.isnan(high),
        "the low end is above the high one": low > high,
        "both ends are the same infinity": np.isinf(low) & (low == high),
    }
    for fault, applies in faults.items():
        for row, column in np.argwhere(applies.T)[:1]:
            raise DataError(f"In row {row}, column {column} of {role} (counting from 0), {fault}.")
    names = [names for _, names in given if names]
    # A Series or a frame of ends is often named for its side, and not for what was measured.
    is_named = bool(names) and names[0] == names[-1]
    return np.where(np.isinf(ends).all(0), np.nan, ends), names[0] if is_named else None


def inside(ends: Any) -> Any:
    """The middle of each interval, or its one finite end. NumPy or JAX."""
    xp = namespace(ends)
    low, high = xp.where(xp.isinf(ends), ends[::-1], ends)
    return low + (high - low) / 2

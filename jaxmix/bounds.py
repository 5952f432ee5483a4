"""Compact parameter sets."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from jaxmix.checks import Share, require
from jaxmix.tracing import namespace

DEFAULT_DF_RANGE = (1.0, 200.0)
_ROUNDING = 1e-5


class Box(NamedTuple):
    """Bounds as arrays, so that other numbers need no other program. None where there is none."""

    scale: Any
    """(2,): low and high."""
    loc: Any
    """(2, p)"""
    df: Any
    """(2,)"""
    min_weight: Any
    volume: Any = None
    """That of the box of a noise component."""


@dataclasses.dataclass(frozen=True)
class Bounds:
    """Limits on every component, in the data's units. Either end of a pair may be None.

    Equal ends fix a parameter, which then does not count as free. Bounds add to the default
    guard against spurious components, except that a positive lower `scale` replaces it: the fit
    is then the plain maximum-likelihood estimate on the set, from all the rows.

    Attributes:
        scale: (low, high). For several columns, it bounds the roots of the eigenvalues.
        loc: (low, high), each a number or one number for each column.
        df: (low, high) for estimated degrees of freedom; by default (1, 200).
        min_weight: the least weight of a component.
    """

    scale: Any = None
    loc: Any = None
    df: Any = None
    min_weight: float = 0.0

    def __post_init__(self) -> None:
        defaults = {"scale": (0.0, math.inf), "loc": (-math.inf, math.inf), "df": DEFAULT_DF_RANGE}
        for name, default in defaults.items():
            ends = as_interval(f"Bounds' {name}", getattr(self, name), default, name == "loc")
            object.__setattr__(self, name, ends)
        if self.scale[0] < 0 or self.scale[1] <= 0 or self.df[0] <= 0:
            raise ValueError("Bounds on scale and df must be positive.")
        require("min_weight", self.min_weight, Share, "a number from 0 to 1")

    @property
    def replaces_guard(self) -> bool:
        return self.scale[0] > 0

    @property
    def limits_scale(self) -> bool:
        return self.scale != (0, math.inf)

    @property
    def limits_loc(self) -> bool:
        return any(np.isfinite(end).any() for end in self.loc)

    def box(self, p: int) -> Box:
        return Box(
            np.array(self.scale) if self.limits_scale else None,
            np.array([np.broadcast_to(end, p) for end in self.loc]) if self.limits_loc else None,
            np.array(self.df),
            np.array(self.min_weight, float) if self.min_weight else None,
        )


def noise_box(x: Any, log_volume: Any) -> tuple[Any, Any]:
    """The corners of the least box round these rows; or of one with the same centre and
    proportions, and this volume. NumPy or JAX.
    """
    xp = namespace(x)
    low, high = xp.nanmin(x, 0), xp.nanmax(x, 0)
    if log_volume is None:
        return low, high
    half = (high - low) / 2 * xp.exp((log_volume - xp.log(high - low).sum()) / len(low))
    return (low + high) / 2 - half, (low + high) / 2 + half


def is_on(values: np.ndarray, ends: tuple[Any, Any], unit: Any = None) -> np.ndarray:
    """Whether any of each component's values is at one of two different ends, to within rounding
    in `unit`, which by default is the value itself.
    """
    low, high = map(np.asarray, ends)
    gap = np.minimum(abs(values - low), abs(values - high))
    is_near = (gap < _ROUNDING * (values if unit is None else unit)) & (low < high)
    return is_near.reshape(len(values), -1).any(1)


def as_interval(
    name: str, given: Any, default: tuple[float, float], by_column: bool
) -> tuple[Any, Any]:
    """A hashable (low, high) with the open ends filled in."""
    if given is None:
        return default
    number: Any = float | list[float] | None if by_column else float | None
    require(name, given, tuple[number, number], "a pair (low, high) of numbers")
    low, high = (
        np.asarray(fallback if end is None else end, float)
        for end, fallback in zip(given, default, strict=True)
    )
    if low.ndim and high.ndim and 1 != len(low) != len(high) != 1:
        raise ValueError(f"The ends of {name} must be equally long, not {given!r:.80}.")
    if not np.all(low <= high):
        raise ValueError(f"{name} must have low ≤ high, but it is ({low}, {high}).")
    low, high = (tuple(end.tolist()) if end.ndim else float(end) for end in (low, high))  # type: ignore[assignment]
    return low, high

"""Checks of a user's settings, with errors that name them."""

import sys
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta

Positive = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
NonNegative = Annotated[float, Meta(ge=0, le=sys.float_info.max)]
Share = Annotated[float, Meta(ge=0, le=1)]


def require(name: str, value: Any, kind: Any, wanted: str) -> None:
    """That `value` is of the type `kind`, strictly: "1" is no number, and neither is True."""
    try:
        msgspec.convert(_builtin(value), kind)
    except (msgspec.ValidationError, RecursionError):
        raise ValueError(f"{name} must be {wanted}, not {value!r:.80}.") from None


def require_count(name: str, value: Any, low: int, high: int) -> None:
    kind = Annotated[int, Meta(ge=int(low), le=int(high))]
    require(name, value, kind, f"a whole number from {low} to {high:,}")


def require_positive(name: str, value: Any) -> None:
    require(name, value, Positive, "a positive number")


def require_flag(name: str, value: Any) -> None:
    require(name, value, bool, "True or False")


def require_choice(name: str, value: Any, choices: Collection[str | None], also: str = "") -> None:
    require(name, value, Literal[tuple(choices)], f"one of {', '.join(map(repr, choices))}{also}")


def require_instance(name: str, value: Any, kind: type, example: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(
            f"{name} must be an instance of {kind.__name__}, such as {example}, not {value!r}."
        )


def require_finite(name: str, value: Any) -> None:
    if not np.isfinite(value).all():
        raise ValueError(f"{name} must be finite, but it is {value.tolist()}.")


def require_known(options: Mapping[str, Any], known: Mapping[str, Any]) -> None:
    if unknown := options.keys() - known.keys():
        raise TypeError(f"Unknown option {min(unknown)!r}. The options are {', '.join(known)}.")


def _builtin(value: Any) -> Any:
    """NumPy's and JAX's numbers and arrays, as Python's."""
    if isinstance(value, list | tuple):
        return [*map(_builtin, value)]
    return np.asarray(value).tolist() if hasattr(value, "__array__") else value

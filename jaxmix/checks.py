"""Checks of a user's settings, with errors that name them."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def require_count(name: str, value: Any, low: int, high: float) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, int | np.integer)
        or not low <= value <= high
    ):
        raise ValueError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}.")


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

"""The bandwidth of the kernel estimate."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxmix.checks import Positive, require, require_positive
from jaxmix.tracing import is_traced, namespace

Column = Float[np.ndarray, " n"]
Bandwidth = float | Callable[[Any], Any] | None


def window_bandwidth(ascending: Any, counts: Any) -> Any:
    """The length of the shortest interval that holds √n rows and two distinct values. NumPy or JAX.

    That interval lies in the tallest peak, so narrow or distant components are not oversmoothed,
    as they are by rules that start from the standard deviation.
    """
    xp = namespace(ascending)
    through = xp.cumsum(counts)
    enough = xp.searchsorted(through, through - counts + xp.sqrt(through[-1]))
    last = xp.maximum(enough, xp.searchsorted(ascending, ascending, side="right"))
    widths = xp.append(ascending, np.inf)[last] - ascending
    return xp.minimum(widths.min(), ascending[-1] - ascending[0])


def check_bandwidth(bandwidth: Any) -> None:
    if not callable(bandwidth):
        wanted = "a positive number in the data's units, a function of n, or None for the default"
        require("bandwidth", bandwidth, Positive | None, wanted)


def bandwidth_at(bandwidth: Bandwidth, n: Any) -> Any:
    """For a data set of n rows."""
    if not callable(bandwidth):
        return bandwidth
    if not is_traced(value := bandwidth(n)) and not is_traced(n):
        require_positive(f"bandwidth({n:g})", value)
    return value

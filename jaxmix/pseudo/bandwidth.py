"""The default bandwidth of the kernel estimate."""

import math
from numbers import Real
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxmix.tracing import namespace

Column = Float[np.ndarray, " n"]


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
    is_number = isinstance(bandwidth, Real) and not isinstance(bandwidth, bool)
    if bandwidth is not None and not (is_number and 0 < bandwidth < math.inf):
        raise ValueError(
            "bandwidth must be a positive number in the data's units, or None to choose it from "
            f"the data, not {bandwidth!r}."
        )

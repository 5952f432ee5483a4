"""A uniform component beside a mixture's others, for clutter."""

from typing import Any, NamedTuple

from jaxmix.checks import require_finite
from jaxmix.tracing import is_traced


class Noise(NamedTuple):
    """Its share of all the rows, and the corners of its box. The density stays the same outside
    the box, so that a new row far from every component is noise too.
    """

    weight: Any
    low: Any
    high: Any


def checked(noise: Noise, p: int) -> Noise:
    """Of arrays, in its stored form, and checked as far as it is concrete."""
    weight, low, high = noise
    if weight.ndim or any(end.size != p or end.ndim > 1 for end in (low, high)):
        raise ValueError(f"noise needs one weight, and {p} number(s) for each of low and high.")
    stored = Noise(weight[()], low.reshape(p), high.reshape(p))
    if not is_traced(stored):
        require_finite("The box of the noise", stored.high - stored.low)
        if not (0 <= weight <= 1 and (stored.low < stored.high).all()):
            raise ValueError(f"noise needs a weight from 0 to 1, and low < high, not {stored}.")
    return stored

"""Products of two arrays, in full precision and in the form that suits the device."""

import contextlib
import contextvars
import functools
import math
import operator
from collections.abc import Iterator

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

_SHORT = 10
"""The most terms of a sum that is written out term by term."""
_SKINNY = 20
"""The most rows that the narrower operand may have, for a product to be one fused sum."""


_spells_out = contextvars.ContextVar("spells_out", default=False)


@contextlib.contextmanager
def spelling_out(is_on: bool = True) -> Iterator[None]:
    """Skinny products that are traced meanwhile become plain arithmetic. A CPU's library takes
    longer to set one up than to do it, and keeps XLA from making one kernel of the loop round it.

    It pays only where the compiler may reorder sums, and so vectorise them.
    """
    before = _spells_out.set(is_on)
    try:
        yield
    finally:
        _spells_out.reset(before)


def einsum(spec: str, a: Array, b: Array) -> Array:
    """Accelerators round the inputs of a product to 16 bits or so unless told otherwise."""
    of_a, of_b, kept = spec.replace("->", ",").split(",")
    size = dict(zip(of_a + of_b, a.shape + b.shape, strict=True))
    summed = [axis for axis in size if axis not in kept]
    depth = math.prod(size[axis] for axis in summed)
    width = min(
        math.prod(size[axis] for axis in own if axis not in other)
        for own, other in ((of_a, of_b), (of_b, of_a))
    )
    has_batch = any(axis in of_a and axis in of_b for axis in kept)
    is_short = depth <= _SHORT
    is_skinny = width <= _SKINNY and (width > 1 or has_batch)  # XLA spells out one vector itself.
    is_skinny &= [of_a[-1]] == [of_b[-1]] == summed
    if not _spells_out.get() or not (is_short or is_skinny):
        return jnp.einsum(spec, a, b, precision=lax.Precision.HIGHEST)

    def aligned(array: Array, own: str) -> Array:
        axes = [*kept, *summed]
        array = array.transpose([own.index(axis) for axis in axes if axis in own])
        return array.reshape(*(size[axis] if axis in own else 1 for axis in kept), depth)

    # Without the barrier, each operand would be computed anew for every entry that it is used in.
    a, b = lax.optimization_barrier((a, b))
    a, b = aligned(a, of_a), aligned(b, of_b)
    if is_short:
        return functools.reduce(operator.add, (a[..., i] * b[..., i] for i in range(depth)))
    return (a * b).sum(-1)

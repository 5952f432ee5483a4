"""Products of two arrays, in full precision and in the form that suits the device."""

import contextlib
import contextvars
import functools
import math
import operator
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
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


def stored[Tree](tree: Tree) -> Tree:
    """Computed once and kept, while spelling out. XLA would otherwise fuse the work into each use,
    and a CPU's loop is not vectorised once it holds a concatenation, a gather or a transposition.
    """
    return lax.optimization_barrier(tree) if _spells_out.get() else tree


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
    is_short = depth <= _SHORT
    is_skinny = width <= _SKINNY and [of_a[-1]] == [of_b[-1]] == summed
    if not _spells_out.get() or not (is_short or is_skinny):
        return jnp.einsum(spec, a, b, precision=lax.Precision.HIGHEST)

    def aligned(array: Array, own: str, axes: list[str]) -> Array:
        array = array.transpose([own.index(axis) for axis in axes if axis in own])
        array = array.reshape([size[axis] if axis in own else 1 for axis in axes])
        is_reused = array.size < math.prod(size.values())
        return stored(array) if is_reused else array

    # What is vectorised is the last axis: a short sum's result, and a long one's terms.
    axes = [*summed, *kept] if is_short else [*kept, *summed]
    a, b = aligned(a, of_a, axes), aligned(b, of_b, axes)
    if not is_short:
        return (a * b).sum(-1)
    terms = np.ndindex(*(size[axis] for axis in summed))
    return stored(functools.reduce(operator.add, (a[term] * b[term] for term in terms)))

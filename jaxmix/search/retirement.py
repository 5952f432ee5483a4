"""A pass for many fits side by side, in which those that have stopped cost nothing.

A vmapped loop steps every member until its slowest has finished, and every order is padded to
`max_k` components. So before each pass the running fits are gathered into blocks, highest order
first, and each block is cut down to about the components that it uses.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from jaxmix.search.settings import BLOCKS
from jaxmix.tracing import any_in_batch, varying_like


def for_running[Result](
    function: Callable[[Any, Any], Result],
    shared: Any,
    components: Any,
    order: Int[Array, ""],
    pass_bytes: int,
) -> Result:
    """`function(shared, components)`, which may close over no array that is batched.

    Args:
        components: each leaf is a scalar, or has the components on its first axis.
        order: how many of them are in use; 0 if the fit has stopped. Under `vmap`, the others' part
            of the result may be left at 0, as may all of a stopped fit's.
        pass_bytes: what one fit's pass works through.
    """
    arrays, static = eqx.partition(shared, eqx.is_array)

    @jax.jit  # Batching a loop traces its body several times.
    def of_fit(arrays: Any, components: Any) -> Result:
        return function(eqx.combine(arrays, static), components)

    return _stacked(jax.jit(functools.partial(_run, of_fit, pass_bytes)))(order, arrays, components)


def narrowly[Result](
    function: Callable[[Any, Any], Result], shared: Any, components: Any, order: Int[Array, ""]
) -> Result:
    """The same for a fit that has the device to itself: on a half or a quarter of the components,
    if that holds its order.
    """
    k = len(jax.tree.leaves(components)[0])
    widths = sorted({-(-k // part) for part in BLOCKS.narrower})
    whole = jax.jit(functools.partial(function, shared))  # Traced once, though it is used twice.
    shapes = jax.eval_shape(whole, components)

    def on(width: int) -> Result:
        return varying_like(order, _padded(whole(_leading(components, width)), shapes))

    kind = sum(jnp.int32(any_in_batch(order > width)) for width in widths[:-1])
    return lax.switch(kind, [functools.partial(on, width) for width in widths])


def block_size(fits: int, pass_bytes: int) -> int:
    """How many of these fits take a pass together."""
    return min(fits, max(-(-fits // BLOCKS.most), BLOCKS.least_bytes // pass_bytes))


def _stacked(run: Callable[..., Any]) -> Callable[..., Any]:
    """Each `vmap` gives every argument a leading axis, of length 1 if its members share it."""
    stacked = jax.custom_batching.custom_vmap(lambda *arguments: run(*arguments))

    @stacked.def_vmap
    def rule(size: int, is_batched: list[Any], *arguments: Any) -> tuple[Any, Any]:
        order, *others = jax.tree.map(
            lambda has, leaf: leaf if has else leaf[None], is_batched, list(arguments)
        )
        found = stacked(jnp.broadcast_to(order, (size, *order.shape[1:])), *others)
        return found, jax.tree.map(lambda _: True, found)

    return stacked


def _run(
    of_fit: Callable[..., Any], pass_bytes: int, order: Int[Array, " *fits"], *arguments: Any
) -> Any:
    size = block_size(order.size, pass_bytes)
    if size == order.size:
        return _all_at_once(of_fit, order.shape, arguments)
    lead, order = order.shape, order.ravel()
    leaves, structure = jax.tree.flatten(arguments)
    k = jax.tree.leaves(arguments[1])[0].shape[len(lead)]
    # The shapes that a block can have, in order of preference. Each is compiled.
    smaller = [(-(-size // part), k) for part in BLOCKS.smaller]
    kinds = list(dict.fromkeys([(size, math.ceil(k**BLOCKS.narrow)), (size, k), *smaller]))
    sizes, widths = np.array(kinds, np.int32).T
    running = (order > 0).sum(dtype=jnp.int32)
    queue = jnp.pad(jnp.argsort(-order).astype(jnp.int32), (0, size), constant_values=order.size)

    def of_block(width: int, fits: Int[Array, " size"]) -> Any:
        taken, axes = zip(*(_of_fits(leaf, lead, fits) for leaf in leaves), strict=True)

        def narrowed(*leaves: Array) -> Any:
            shared, components = jax.tree.unflatten(structure, leaves)
            return of_fit(shared, _leading(components, width))

        return jax.vmap(narrowed, axes, axis_size=len(fits))(*taken)

    def filled(count: int, width: int, fits: Int[Array, " size"]) -> Any:
        return varying_like(order, _padded(of_block(width, fits[:count]), shapes))

    def put(state: tuple[Array, Any]) -> tuple[Array, Any]:
        done, results = state
        fits = lax.dynamic_slice_in_dim(queue, done, size)
        is_half_full = (2 * (running - done) >= sizes) | (sizes == sizes[-1])
        kind = (is_half_full & (order[fits[0]] <= widths)).argmax()
        found = lax.switch(kind, [functools.partial(filled, *each) for each in kinds], fits)
        # The fits past a smaller block get zeros, until their own turn.
        results = jax.tree.map(lambda old, new: old.at[fits].set(new, mode="drop"), results, found)
        return done + jnp.asarray(sizes)[kind], results

    shapes = jax.eval_shape(functools.partial(of_block, k), queue[:size])
    blank = jax.tree.map(lambda leaf: jnp.zeros((order.size, *leaf.shape[1:]), leaf.dtype), shapes)
    start = varying_like(order, (jnp.int32(0), blank))
    _, results = lax.while_loop(lambda state: state[0] < running, put, start)
    return jax.tree.map(lambda leaf: leaf.reshape(*lead, *leaf.shape[1:]), results)


def _leading(components: Any, width: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[:width] if leaf.ndim else leaf, components)


def _padded(result: Any, shapes: Any) -> Any:
    def padded(part: Array, whole: jax.ShapeDtypeStruct) -> Array:
        ends = [(0, b - a, 0) for a, b in zip(part.shape, whole.shape, strict=True)]
        return lax.pad(part, np.zeros((), part.dtype), ends)

    return jax.tree.map(padded, result, shapes)


def _all_at_once(of_fit: Callable[..., Any], lead: tuple[int, ...], arguments: Any) -> Any:
    if not lead:
        return of_fit(*arguments)
    axes = jax.tree.map(lambda leaf: 0 if len(leaf) > 1 else None, arguments)
    arguments = jax.tree.map(lambda leaf: leaf if len(leaf) > 1 else leaf[0], arguments)
    inner = functools.partial(_all_at_once, of_fit, lead[1:])
    return jax.vmap(inner, (axes,), axis_size=lead[0])(arguments)


def _of_fits(leaf: Array, lead: tuple[int, ...], fits: Array) -> tuple[Array, int | None]:
    """Also the axis to map. What all fits share, such as one data set's rows, is not copied."""
    own, rest = leaf.shape[: len(lead)], leaf.shape[len(lead) :]
    if math.prod(own) == 1:
        return leaf.reshape(rest), None
    index = jnp.ravel_multi_index(jnp.unravel_index(fits, lead), own, mode="clip")
    return leaf.reshape(math.prod(own), *rest).at[index].get(mode="promise_in_bounds"), 0

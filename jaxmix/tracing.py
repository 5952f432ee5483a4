"""Helpers for code that must run under any of a caller's transformations."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def namespace(tree: Any) -> Any:
    """`jax.numpy` if any leaf is a JAX array, and otherwise NumPy."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(tree)) else np


def cast[Tree](tree: Tree, dtype: Any) -> Tree:
    """With every floating leaf in this precision."""
    return jax.tree.map(
        lambda leaf: leaf.astype(dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf, tree
    )


def where[Tree](condition: Bool[Array, " *lead"], yes: Tree, no: Tree) -> Tree:
    """Leaf by leaf, with the condition on the leading axes."""

    def choose(a: Any, b: Any) -> Array:
        trailing = range(condition.ndim, max(jnp.ndim(a), jnp.ndim(b)))
        return jnp.where(lax.expand_dims(condition, trailing), a, b)

    return jax.tree.map(choose, yes, no)


def varying_like[Tree](reference: Array, tree: Tree) -> Tree:
    """`tree`, typed to vary over the same `shard_map` axes as `reference`, as the initial state
    of a loop must be. XLA removes the selections that do this.
    """
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return tree
    return where(reference.ravel()[0] == 0, tree, tree)


@jax.custom_batching.custom_vmap
def any_in_batch(flag: Bool[Array, ""]) -> Bool[Array, ""]:
    """One flag for a whole `vmap`, so that a `cond` on it runs one branch instead of both."""
    return flag


@any_in_batch.def_vmap
def _any_of_axis(size: int, is_batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return any_in_batch(flags.any()), False


def once(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """A costly elementwise function, of which the value and each derivative are computed once.
    Otherwise XLA fuses a copy into every term that uses them, and there are many in a Hessian.
    """

    def slope(x: Array) -> Array:
        return jax.jvp(function, (x,), (jnp.ones_like(x),))[1]

    stored = jax.custom_jvp(lambda x: lax.optimization_barrier(function(x)))
    stored.defjvps(lambda change, _, x: change * once(slope)(x))
    return stored


def map_first(count: Any, function: Callable[..., Any], *stacked: Any) -> Any:
    """`function` of the first `count` entries, in turn. The others cost nothing, and give zeros.
    With None, it takes them all side by side.
    """
    if count is None:
        return jax.vmap(function)(*stacked)
    size, function = len(jax.tree.leaves(stacked)[0]), jax.jit(function)  # Traced once.

    def at(index: Array) -> Any:
        take = functools.partial(
            lax.dynamic_index_in_dim, index=index, keepdims=False, allow_negative_indices=False
        )
        return function(*jax.tree.map(take, stacked))

    def put(index: Array, results: Any) -> Any:
        update = functools.partial(
            lax.dynamic_update_index_in_dim, index=index, axis=0, allow_negative_indices=False
        )
        return jax.tree.map(update, results, at(index))

    shapes = jax.eval_shape(at, count)
    blank = jax.tree.map(lambda shape: lax.full((size, *shape.shape), 0, shape.dtype), shapes)
    return lax.fori_loop(jnp.int32(0), count, put, varying_like(count, blank))


def repeat[Tree](times: int, function: Callable[[Tree], Tree], state: Tree) -> Tree:
    """`function` applied so many times, and compiled once."""
    return lax.scan(lambda state, _: (function(state), None), state, length=times)[0]

"""A user's seed, as a JAX key or as its words."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray, UInt32

from jaxmix.tracing import is_traced

Seed = int | PRNGKeyArray


def as_key(seed: Seed) -> PRNGKeyArray:
    if _is_whole(seed):
        # Spelled out, because `jax.random.key` drops the upper half of a seed without x64.
        words = np.array(as_entropy(seed), np.uint32)
        return jax.random.wrap_key_data(jnp.asarray(words), impl="threefry2x32")
    if not isinstance(seed, jax.Array):
        raise TypeError(f"seed must be an int or a JAX key, not {seed!r}.")
    if jax.dtypes.issubdtype(seed.dtype, jax.dtypes.prng_key):
        return seed
    return jax.random.wrap_key_data(seed) if seed.shape else jax.random.key(seed)


def as_entropy(seed: Seed) -> tuple[int, ...]:
    """A seed for NumPy's generators; an int and its JAX key give the same one."""
    if _is_whole(seed):
        return divmod(int(seed) % 2**64, 2**32)
    with jax.core.eval_context():
        return tuple(np.asarray(jax.random.key_data(as_key(seed))).ravel().tolist())


def as_words(seed: Seed) -> UInt32[Any, " 2"]:
    """Those of a Threefry key; in NumPy, unless the seed is traced."""
    if is_traced(seed):
        return jax.random.key_data(as_key(seed)).ravel()[-2:]
    return np.array(as_entropy(seed)[-2:], np.uint32)


def spawned(entropy: tuple[int, ...], items: range) -> UInt32[np.ndarray, "items 2"]:
    """The words of a key for each item, whatever items are asked for with it."""
    raw = np.random.PCG64(entropy).advance(items.start).random_raw(len(items))
    return np.stack(np.divmod(raw, 2**32), axis=1).astype(np.uint32)


def as_int(words: Any) -> int:
    """The seed that has these two words."""
    return int(words[0]) << 32 | int(words[1])


def _is_whole(seed: Seed) -> bool:
    return isinstance(seed, int | np.integer) and not isinstance(seed, bool)

"""The E-step of any family whose rows are observed only inside a window."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxmix.observations import Data


class Shares(NamedTuple):
    log_likelihood: Float[Array, ""]
    entropy: Float[Array, ""]
    share: Float[Array, "k n"]
    """Each row's weight times each component's responsibility for it."""
    prior: Float[Array, "k #n"]
    """The components' weights among the rows that are observed."""


def window(data: Data) -> Data:
    """The same rows with the truncation as their interval; one of them, if they are all alike."""
    assert data.truncation is not None
    rows = data
    if not any(data.widths[1:]):
        rows = data.take(slice(1)).replace(weight=data.weight.sum(keepdims=True), used=None)
    is_whole = jnp.isinf(data.truncation).all(0)[:, None]
    ends = jnp.where(is_whole, jnp.nan, data.truncation[..., None] + jnp.zeros_like(rows.x.T))
    x = jnp.where(is_whole, jnp.nan, jnp.nan_to_num(rows.x.T)).T
    return rows.with_x(x).replace(ends=ends, jitter=None)


def shares(
    log_weight: Float[Array, "k #n"],
    log_density: Float[Array, "k n"],
    log_window: Float[Array, "k #n"] | None,
    weight: Float[Array, " n"],
) -> Shares:
    """A row's likelihood is Σ weight · density / Σ weight · the window's probability. A component
    may give a row no density at all.
    """
    log_prior = log_weight
    if log_window is not None:
        log_weight -= jax.nn.logsumexp(log_weight + log_window, axis=0)
        log_prior = log_weight + log_window
    joint = log_weight + log_density
    total = jax.nn.logsumexp(joint, axis=0)
    counts = (weight > 0) & (joint > -jnp.inf)
    log_posterior = jnp.where(counts, joint - total, 0)
    share = jnp.where(counts, weight * jnp.exp(log_posterior), 0)
    log_likelihood = jnp.where(weight > 0, weight * total, 0).sum()
    return Shares(log_likelihood, -(share * log_posterior).sum(), share, jnp.exp(log_prior))

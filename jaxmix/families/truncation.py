"""The E-step of any family from its log-densities, perhaps of rows seen only inside a window."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxmix.families.model import Mixing, Statistics
from jaxmix.observations import Data
from jaxmix_kernels import einsum, gate_sums, log_prior


class Shares(NamedTuple):
    log_likelihood: Float[Array, ""]
    entropy: Float[Array, ""]
    share: Float[Array, "k n"]
    """Each row's weight times each component's responsibility for it."""
    prior: Float[Array, "k #n"]
    """The components' weights among the rows that are observed."""

    def statistics(self, own: Any, data: Data) -> Statistics:
        """Under truncation the weights have no closed form, and are a gate with no slopes."""
        g = data.widths[2]
        has_gate = g or data.truncation is not None
        gate = gate_sums(self.share, self.prior, data.points, g) if has_gate else {}
        return Statistics(self.log_likelihood, self.entropy, _summed(self.share), own, **gate)


def log_weights(mixing: Mixing, live: Bool[Array, " k"], data: Data) -> Float[Array, "k #n"]:
    return jnp.where(live[:, None], log_prior(mixing, data.points), -jnp.inf)  # type: ignore[arg-type]


def window(data: Data) -> Data:
    """The same rows with the truncation as their interval; one of them, if they are all alike."""
    assert data.truncation is not None
    rows = data
    if not data.given:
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
    log_seen = log_weight
    if log_window is not None:
        log_weight -= jax.nn.logsumexp(log_weight + log_window, axis=0)
        log_seen = log_weight + log_window
    joint = log_weight + log_density
    top = jax.lax.stop_gradient(joint.max(0))
    joint -= jnp.where(top > -jnp.inf, top, 0)
    relative = jnp.exp(joint)
    total = jnp.where(top > -jnp.inf, relative.sum(0), 1)
    share = jnp.where(weight > 0, relative * (weight / total), 0)
    surprise = jnp.log(total) - (relative * jnp.where(relative > 0, joint, 0)).sum(0) / total
    terms = jnp.where(weight > 0, weight * jnp.stack([top + jnp.log(total), surprise]), 0)
    log_likelihood, entropy = _summed(terms)
    return Shares(log_likelihood, entropy, share, jnp.exp(log_seen))


def _summed(terms: Float[Array, "m n"]) -> Float[Array, " m"]:
    """As a matrix-vector product, which a CPU vectorises."""
    return einsum("mn,hn->mh", terms, jnp.ones_like(terms[:1]))[:, 0]

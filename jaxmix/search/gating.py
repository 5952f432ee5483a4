"""The weights of any family's components: plain, bounded below, or a softmax in concomitants."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxmix import linalg
from jaxmix.families.model import TINY_MASS, Conditions, Form, Mixing, Statistics, Update
from jaxmix.search.settings import GUARD, STARTS
from jaxmix_kernels import ABSENT

Logits = Float[Array, "k g+1"]
"""Each component's log weight, up to a constant, and its slopes in the concomitants."""


def mixing(logits: Logits, live: Bool[Array, " k"], form: Form) -> Mixing:
    """Beside noise, the logits are the log weights themselves, unless that leaves it none."""
    own = jnp.where(live, logits[:, 0], ABSENT)
    if not form.has_noise:
        return Mixing(jax.nn.log_softmax(own), logits[:, 1:] if logits.shape[1] > 1 else None)
    total = jax.nn.logsumexp(own)
    kept = jnp.minimum(total, -8 * jnp.finfo(own.dtype).eps)
    return Mixing(own - total + kept, None, jnp.log(-jnp.expm1(kept)))


def beside_noise(theta: Float[Array, "*fits k parameters"], form: Form) -> Array:
    """Starts whose weights are known only up to a factor, with some left for any noise."""
    if not form.has_noise:
        return theta
    return theta.at[..., 0].set(jax.nn.log_softmax(theta[..., 0]) + math.log1p(-STARTS.noise_share))


def prior(under: Conditions) -> Float[Array, " k"]:
    """The guard's multiple of each log weight."""
    return jnp.where(under.live, GUARD.weight_prior * under.strength, 0)


def update(
    logits: Logits, now: Mixing, found: Statistics, under: Conditions, min_weight: Any, n: Array
) -> tuple[Update, Logits]:
    """The M-step under the priors, and the objective's gradient."""
    live = under.live
    if found.gate_score is None or found.gate_information is None:
        count = jnp.maximum(found.mass, TINY_MASS) + prior(under)
        noise = 0 if now.log_noise is None else jnp.maximum(n - found.mass.sum(), 0)
        weights = count / (count.sum() + noise)
        if min_weight is not None:
            weights = floored(weights, live, min_weight)
        penalty = (prior(under) * jnp.where(live, now.log_weight, 0)).sum()
        gradient = count - count.sum() * jnp.exp(now.log_weight)
        return Update(jnp.log(weights)[:, None], count[:, None], penalty), gradient[:, None]

    ridge = jnp.full(logits.shape[1], GUARD.gate_ridge, logits.dtype)
    slopes = jnp.where(live[:, None], logits, 0).at[:, 0].set(0)
    score, information = found.gate_score - ridge * slopes, found.gate_information + jnp.diag(ridge)
    # Half of each component's own Newton step: exact for two, and safe for more.
    move = linalg.divide(score[:, None], information)[:, 0] / 2
    length = jnp.sqrt(jnp.maximum(1, (move**2).sum(1, keepdims=True) / GUARD.gate_move**2))
    penalty = -(ridge * slopes**2).sum() / 2
    return Update(logits + move / length, linalg.diagonal(information), penalty), score


def project(logits: Logits, live: Bool[Array, " k"], min_weight: Array | None) -> Logits:
    """They stay as they are if no weight is too small."""
    if min_weight is None:
        return logits
    total = jax.nn.logsumexp(logits[:, 0], where=live)
    return total + jnp.log(floored(jnp.exp(logits[:, 0] - total), live, min_weight))[:, None]


def floored(
    weights: Float[Array, " k"], live: Bool[Array, " k"], least: Float[Array, ""]
) -> Float[Array, " k"]:
    """max(least, c · weights), with c such that the live ones sum to 1."""
    # If the components lighter than j sit on the floor, c is this; the true c is the smallest.
    on_floor = live & (weights < weights[:, None])
    free = jnp.where(live & ~on_floor, weights, 0).sum(1)
    factor = (1 - least * on_floor.sum(1).astype(weights.dtype)) / jnp.where(live, free, 1)
    return jnp.maximum(least, weights * jnp.where(live, factor, jnp.inf).min())

"""Overdispersed counts."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy import special
from jaxtyping import Array, PRNGKeyArray

from jaxmix.families.columns.law import Own
from jaxmix.families.columns.linked import POSITIVE, At, Linked, floored_log
from jaxmix.families.columns.poisson import counts
from jaxmix.families.columns.special import beta_tails, stirling_error
from jaxmix.tracing import once

_FIRST_SIZE = 30
"""A start's is at most about this many times its mean: beyond, the likelihood is too flat."""


class NegativeBinomial(Linked):
    """Counts with mean `mu` and variance mu + mu² / `size`. In a regression,
    log mu = coef · [1, covariates], plus any `offset=`.

    Each component estimates its own size, up to 10⁶, where it is a Poisson.
    """

    location, location_range, values = "mu", POSITIVE, POSITIVE
    dispersion, is_exponential, most_precision = "size", False, 1e6

    def log_density(self, y: Array, at: At) -> Array:
        size = jnp.exp(at.log_precision)
        # log Γ(y + size) − log Γ(size) − y log size
        rising = (y + size - 0.5) * once(jnp.log1p)(y / size) - y
        rising += stirling_error(y + size) - stirling_error(size)
        spread = (y + size) * once(jax.nn.softplus)(at.eta - at.log_precision)
        return y * at.eta - spread + rising - once(special.gammaln)(y + 1)

    def tails_at(self, y: Array, at: At) -> Array:
        return beta_tails(jnp.log1p(y), at.log_precision, at.eta - at.log_precision)[::-1]

    def moments_at(self, at: At) -> tuple[Array, Array]:
        return jnp.exp(at.eta), jnp.exp(at.eta) + jnp.exp(2 * at.eta - at.log_precision)

    def draw(self, key: PRNGKeyArray, at: At) -> Array:
        first, second = jax.random.split(key)
        rate = jax.random.gamma(first, jnp.exp(at.log_precision), dtype=at.eta.dtype)
        return counts(second, rate * jnp.exp(at.eta - at.log_precision))

    def linked(self, y: Array, trials: Any) -> Array:
        return jnp.log(y + 0.5)

    def features(self, y: Array, trials: Any) -> list[Array]:
        return [y, y * y]

    def estimate(self, means: list[Array], charge: Any) -> At:
        """By moments, and so only a start."""
        mean, square = means
        excess = jnp.maximum(square - mean**2 - mean, mean / _FIRST_SIZE)
        return At(floored_log(mean), 2 * floored_log(mean) - floored_log(excess))

    def magnitude(self, own: Own) -> Array:
        return own[..., 0] + jnp.log1p(abs(own[..., 0]))

"""Poisson counts."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy import special
from jaxtyping import Array, PRNGKeyArray

from jaxmix.families import noise
from jaxmix.families.columns.law import Own
from jaxmix.families.columns.linked import POSITIVE, At, Linked, floored_log
from jaxmix.families.columns.special import gamma_tails

_LARGE = 1e4


class Poisson(Linked):
    """Counts with mean and variance `rate`. In a regression, log rate = coef · [1, covariates].

    `offset=` is added to the log rate, so give it the log of each row's exposure.
    """

    location, location_range, values = "rate", POSITIVE, POSITIVE

    def log_density(self, y: Array, at: At) -> Array:
        return y * at.eta - jnp.exp(at.eta) - special.gammaln(y + 1)

    def tails_at(self, y: Array, at: At) -> Array:
        return gamma_tails(jnp.log1p(y), at.eta)[::-1]

    def moments_at(self, at: At) -> tuple[Array, Array]:
        return jnp.exp(at.eta), jnp.exp(at.eta)

    def draw(self, key: PRNGKeyArray, at: At) -> Array:
        return counts(key, jnp.exp(at.eta))

    def linked(self, y: Array, trials: Any) -> Array:
        return jnp.log(y + 0.5)

    def features(self, y: Array, trials: Any) -> list[Array]:
        return [y]

    def estimate(self, means: list[Array], charge: Any) -> At:
        return At(floored_log(means[0]))

    def magnitude(self, own: Own) -> Array:
        return own[..., 0] + jnp.log1p(abs(own[..., 0]))


def counts(key: PRNGKeyArray, rate: Array) -> Array:
    """Poisson draws. JAX's sampler works in float32, which distorts those of a large rate. They
    come from the Cornish–Fisher expansion, whose error in the cdf falls as 1 / rate.
    """
    z = noise.normal(key, rate.shape, rate.dtype)
    large = jnp.round(rate + jnp.sqrt(rate) * z + (z * z - 1) / 6)
    return jnp.where(rate > _LARGE, large, jax.random.poisson(key, jnp.minimum(rate, _LARGE)))

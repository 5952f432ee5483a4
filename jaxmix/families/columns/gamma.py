"""Positive, skewed measurements."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxmix.families.columns.law import Own
from jaxmix.families.columns.linked import POSITIVE, At, Linked, resolved
from jaxmix.families.columns.special import LOG_ROOT_TAU, derivatives, gamma_tails, stirling_error
from jaxmix.tracing import once, repeat

_STEPS = 4
"""For the shape. Each doubles its digits, and the first guess has two."""


class Gamma(Linked):
    """Positive values with mean `mu` and variance mu² / `shape`; the scale is mu / shape. In a
    regression, log mu = coef · [1, covariates], plus any `offset=`.
    """

    location, location_range, values = "mu", POSITIVE, POSITIVE
    dispersion, has_scale = "shape", True

    def log_density(self, y: Array, at: At) -> Array:
        log_ratio = jnp.log(y) - at.eta
        return _profile(at.log_precision, once(jnp.expm1)(log_ratio) - log_ratio) - jnp.log(y)

    def tails_at(self, y: Array, at: At) -> Array:
        return gamma_tails(at.log_precision, jnp.log(y) - at.eta + at.log_precision)

    def moments_at(self, at: At) -> tuple[Array, Array]:
        return jnp.exp(at.eta), jnp.exp(2 * at.eta - at.log_precision)

    def draw(self, key: PRNGKeyArray, at: At) -> Array:
        standard = jax.random.loggamma(key, jnp.exp(at.log_precision), dtype=at.eta.dtype)
        drawn = jnp.exp(standard + at.eta - at.log_precision)
        return jnp.maximum(drawn, jnp.finfo(drawn.dtype).tiny)

    def linked(self, y: Array, trials: Any) -> Array:
        return jnp.log(y)

    def features(self, y: Array, trials: Any) -> list[Array]:
        return [y, jnp.log(y)]

    def estimate(self, means: list[Array], charge: Any) -> At:
        eta = jnp.log(means[0])
        deviance = resolved(eta - means[1]) + charge

        def step(log_shape: Array) -> Array:
            slope, bend = derivatives(lambda s: _profile(s, deviance), log_shape)
            return log_shape + jnp.log1p(-slope / bend)

        guess = (3 - deviance + jnp.sqrt((deviance - 3) ** 2 + 24 * deviance)) / (12 * deviance)
        return At(eta, repeat(_STEPS, step, jnp.log(guess)))

    def log_unit_variance(self, eta: Array) -> Array:
        return 2 * eta

    def magnitude(self, own: Own) -> Array:
        return own[..., -1] + jnp.log1p(abs(own[..., 0]))


def _profile(log_shape: Array, deviance: Array) -> Array:
    shape = jnp.exp(log_shape)
    return log_shape / 2 - LOG_ROOT_TAU - stirling_error(shape) - shape * deviance

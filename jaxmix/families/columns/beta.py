"""Proportions."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy import special
from jaxtyping import Array, PRNGKeyArray

from jaxmix.families.columns.law import Own
from jaxmix.families.columns.linked import UNIT, At, Linked, resolved
from jaxmix.families.columns.special import beta_tails, derivatives, log_gamma
from jaxmix.tracing import once, repeat

_STEPS, _MOST_SHRINKAGE = 12, 4
"""Of Newton's method. Its first guess has shapes above ½, and the true ones may be 0.001."""


class Beta(Linked):
    """Values between 0 and 1 with mean `mu` and variance mu (1 − mu) / (1 + `precision`). The usual
    shapes are a = mu · precision and b = (1 − mu) · precision.
    """

    location, location_range, values = "mu", UNIT, UNIT
    dispersion, has_scale, concordance = "precision", True, None

    def log_density(self, y: Array, at: At) -> Array:
        a, b = map(jnp.exp, _log_shapes(at))
        log_beta = log_gamma(a) + log_gamma(b) - log_gamma(a + b)
        return (a - 1) * jnp.log(y) + (b - 1) * once(jnp.log1p)(-y) - log_beta

    def tails_at(self, y: Array, at: At) -> Array:
        return beta_tails(*_log_shapes(at), special.logit(y))

    def moments_at(self, at: At) -> tuple[Array, Array]:
        variance = jnp.exp(self.log_unit_variance(at.eta)) * jax.nn.sigmoid(-at.log_precision)
        return jax.nn.sigmoid(at.eta), variance

    def draw(self, key: PRNGKeyArray, at: At) -> Array:
        a, b = map(jnp.exp, _log_shapes(at))
        drawn = jax.random.beta(key, a, b, dtype=at.eta.dtype)
        return drawn.clip(jnp.finfo(drawn.dtype).tiny, 1 - jnp.finfo(drawn.dtype).epsneg)

    def linked(self, y: Array, trials: Any) -> Array:
        return special.logit(y)

    def features(self, y: Array, trials: Any) -> list[Array]:
        return [jnp.log(y), jnp.log1p(-y)]

    def estimate(self, means: list[Array], charge: Any) -> At:
        logs = jnp.stack(means) - charge

        def step(shapes: Array) -> Array:
            """The information is diagonal less a constant, which Sherman and Morrison invert."""
            (psi, own), (of_sum, shared) = (
                derivatives(log_gamma, s) for s in (shapes, shapes.sum(0))
            )
            score = logs - psi + of_sum
            common = (score / own).sum(0) / (1 / shared - (1 / own).sum(0))
            return jnp.fmax(shapes + (score + common) / own, shapes / _MOST_SHRINKAGE)

        geometric = jnp.exp(logs)
        a, b = repeat(_STEPS, step, 0.5 + geometric / (2 * resolved(1 - geometric.sum(0))))
        return At(jnp.log(a / b), jnp.log(a + b))

    def log_unit_variance(self, eta: Array) -> Array:
        return jax.nn.log_sigmoid(eta) + jax.nn.log_sigmoid(-eta)

    def magnitude(self, own: Own) -> Array:
        return own[..., -1] + jnp.log1p(abs(own[..., -1]))


def _log_shapes(at: At) -> tuple[Array, Array]:
    return tuple(at.log_precision + jax.nn.log_sigmoid(sign * at.eta) for sign in (1, -1))

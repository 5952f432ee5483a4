"""Values whose logarithm is normal, and the normal column of an `Independent`."""

from typing import Any

import jax.numpy as jnp
from jax.scipy import special
from jaxtyping import Array, PRNGKeyArray

from jaxmix.families import noise
from jaxmix.families.columns.law import Own
from jaxmix.families.columns.linked import POSITIVE, REAL, At, Linked, resolved
from jaxmix.families.columns.special import LOG_ROOT_TAU
from jaxmix.families.model import Units


class _NormalOnLink(Linked):
    """`linked(y)` is normal with mean eta."""

    location_range, power, has_scale = REAL, -0.5, True

    def log_density(self, y: Array, at: At) -> Array:
        return (at.log_precision - self._standard(y, at) ** 2) / 2 - LOG_ROOT_TAU

    def tails_at(self, y: Array, at: At) -> Array:
        z = self._standard(y, at)
        return special.ndtr(jnp.stack([z, -z]))

    def draw(self, key: PRNGKeyArray, at: At) -> Array:
        standard = noise.normal(key, at.eta.shape, at.eta.dtype)
        return at.eta + jnp.exp(-at.log_precision / 2) * standard

    def features(self, y: Array, trials: Any) -> list[Array]:
        return [self.linked(y, trials), self.linked(y, trials) ** 2]

    def estimate(self, means: list[Array], charge: Any) -> At:
        mean, square = means
        return At(mean, -jnp.log(resolved(square - mean**2) + 2 * charge))

    def magnitude(self, own: Own) -> Array:
        return own[..., -1] + jnp.log1p(own[..., 0] ** 2)

    def _standard(self, y: Array, at: At) -> Array:
        return (self.linked(y, None) - at.eta) * jnp.exp(at.log_precision / 2)


class LogNormal(_NormalOnLink):
    """Positive values whose logarithm has mean `meanlog` and standard deviation `sdlog`. In a
    regression, meanlog = coef · [1, covariates], plus any `offset=`.
    """

    location, dispersion, values, concordance = "meanlog", "sdlog", POSITIVE, 0.0

    def log_density(self, y: Array, at: At) -> Array:
        return super().log_density(y, at) - jnp.log(y)

    def moments_at(self, at: At) -> tuple[Array, Array]:
        spread = jnp.exp(-at.log_precision)
        return jnp.exp(at.eta + spread / 2), jnp.expm1(spread) * jnp.exp(2 * at.eta + spread)

    def draw(self, key: PRNGKeyArray, at: At) -> Array:
        return jnp.exp(super().draw(key, at))

    def linked(self, y: Array, trials: Any) -> Array:
        return jnp.log(y)

    def log_unit_variance(self, eta: Array) -> Array:
        return 2 * eta


class Normal(_NormalOnLink):
    """What `Gaussian()` is in one column of an `Independent`."""

    location, dispersion, values, concordance = "loc", "scale", REAL, None
    is_standardised = True

    def moments_at(self, at: At) -> tuple[Array, Array]:
        return at.eta, jnp.exp(-at.log_precision)

    def linked(self, y: Array, trials: Any) -> Array:
        return y

    def rescaled(self, own: Own, units: Units) -> Own:
        loc = units.centre + units.unit * own[..., 0]
        return jnp.stack([loc, own[..., 1] - 2 * jnp.log(units.unit)], axis=-1)

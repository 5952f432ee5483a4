"""Directions, and times of the day or year."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special
from jaxtyping import Array, PRNGKeyArray

from jaxmix.checks import require_positive
from jaxmix.families import noise
from jaxmix.families.columns.law import LEAST, Own, Shares
from jaxmix.families.columns.linked import REAL, At, Linked, resolved
from jaxmix.families.model import Named, Units
from jaxmix.observations import Data
from jaxmix.tracing import once, repeat, varying_like

_TAU = 2 * math.pi
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(48)
_REACH = 14
"""Beyond this many times 1 / √concentration, the density is below 10⁻¹⁷ of its peak."""
_STEPS = 12
"""For the concentration. Each gains a digit."""


class VonMises(Linked):
    """Angles with density proportional to exp(`concentration` · cos(2π (x − `loc`) / period)).

    Any number is an angle. The density is per unit of the data, `loc` and draws lie from 0 to the
    period, and the cdf runs from 0. The mean is the mean direction, and the variance is the
    circular one, 1 − the mean resultant length.

    Attributes:
        period: 2π for radians, 360 for degrees, 24 for hours.
    """

    period: float = eqx.field(default=_TAU, static=True)

    location, location_range, values = "loc", REAL, REAL
    dispersion, has_scale, concordance = "concentration", True, None

    def __check_init__(self) -> None:
        require_positive("period", self.period)

    @property
    def takes_intervals(self) -> bool:
        return False

    def log_density(self, y: Array, at: At) -> Array:
        return _log_density(self._radians(y - at.eta), at) - math.log(self.period)

    def tails_at(self, y: Array, at: At) -> Array:
        def from_loc(angle: Array) -> Array:
            turns = jnp.round(angle / _TAU)
            reach = _REACH * jnp.exp(-at.log_precision / 2)
            half = (angle - _TAU * turns).clip(-reach, reach) / 2
            nodes = half * (1 + _NODES.astype(half.dtype))[:, None, None, None]
            heights = jnp.exp(_log_density(nodes, at)) / _TAU
            return turns + half * (_WEIGHTS.astype(half.dtype)[:, None, None, None] * heights).sum(
                0
            )

        ends = y.clip(0, self.period) - at.eta, -at.eta
        below = jnp.subtract(*(from_loc(self._radians(end)) for end in ends)).clip(0, 1)
        return jnp.stack([below, 1 - below])

    def moments_at(self, at: At) -> tuple[Array, Array]:
        return at.eta % self.period, 1 - _resultant(jnp.exp(at.log_precision))

    def mixed_mean(self, prior: Shares, own: Own, data: Data) -> Array:
        loc, variance = self.moments(own, data)
        length, angle = prior[:, None] * (1 - variance), self._radians(loc)
        return self._direction(*((length * part(angle)).sum(0) for part in (jnp.cos, jnp.sin)))

    def draw(self, key: PRNGKeyArray, at: At) -> Array:
        """By rejection from a normal cut at ±π, since |sin(t / 2)| ≥ |t| / π there. It keeps at
        least 2 / π of its proposals.
        """
        kappa = lax.stop_gradient(jnp.exp(at.log_precision))
        root = jnp.sqrt(2 * kappa)

        def attempt(state: tuple[PRNGKeyArray, Array]) -> tuple[PRNGKeyArray, Array]:
            key, own = jax.random.split(state[0])
            place, level = noise.uniform(own, (2, *kappa.shape), kappa.dtype)
            half_turns = lax.erf_inv((2 * place - 1) * lax.erf(root)) / root
            excess = jnp.sin(math.pi * half_turns / 2) ** 2 - half_turns**2
            is_kept = jnp.isinf(state[1]) & ~(jnp.log(level) > -2 * kappa * excess)
            return key, jnp.where(is_kept, half_turns, state[1])

        start = key, varying_like(kappa, jnp.full_like(kappa, jnp.inf))
        half_turns = lax.while_loop(lambda state: jnp.isinf(state[1]).any(), attempt, start)[1]
        return (at.eta + half_turns * self.period / 2) % self.period

    def snapped(self, data: Data) -> Array:
        return data.x.T.clip(0, self.period)

    def linked(self, y: Array, trials: Any) -> Array:
        return y

    def features(self, y: Array, trials: Any) -> list[Array]:
        return [jnp.cos(self._radians(y)), jnp.sin(self._radians(y))]

    def estimate(self, means: list[Array], charge: Any) -> At:
        length = jnp.maximum(1 - resolved(1 - jnp.hypot(*means)) - charge, LEAST)

        def rough_inverse(length: Array) -> Array:
            return length * (2 - length**2) / resolved(1 - length**2)

        def step(kappa: Array) -> Array:
            return kappa * rough_inverse(length) / rough_inverse(_resultant(kappa))

        return At(self._direction(*means), jnp.log(repeat(_STEPS, step, rough_inverse(length))))

    def near(self, eta: Any, reference: Any) -> Any:
        return reference + (eta - reference + self.period / 2) % self.period - self.period / 2

    def rescaled(self, own: Own, units: Units) -> Own:
        return own.at[..., 0].set(own[..., 0] % self.period)

    def unwrapped(self, named: Named, reference: Named) -> Named:
        shared = named.keys() & reference.keys() & {"loc"}
        return named | {name: self.near(named[name], reference[name]) for name in shared}

    def log_unit_variance(self, eta: Array) -> Array:
        return jnp.full_like(eta, 2 * math.log(self.period / _TAU))

    def magnitude(self, own: Own) -> Array:
        return own[..., -1]

    def _radians(self, x: Array) -> Array:
        return x * (_TAU / self.period)

    def _direction(self, cosine: Array, sine: Array) -> Array:
        return jnp.arctan2(sine, cosine) * (self.period / _TAU) % self.period


def _log_density(angle: Array, at: At) -> Array:
    """Per turn."""
    kappa = jnp.exp(at.log_precision)
    return -2 * kappa * once(jnp.sin)(angle / 2) ** 2 - jnp.log(once(special.i0e)(kappa))


def _resultant(kappa: Array) -> Array:
    return special.i1e(kappa) / special.i0e(kappa)

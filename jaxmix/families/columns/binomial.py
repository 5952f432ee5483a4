"""Successes in a known number of trials."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special
from jaxtyping import Array, Bool, PRNGKeyArray

from jaxmix.checks import require_count
from jaxmix.families.columns.linked import POSITIVE, UNIT, At, Linked, floored_log
from jaxmix.families.columns.special import beta_tails
from jaxmix.observations import Data
from jaxmix.tracing import namespace


class Binomial(Linked):
    """Successes, each with chance `probability`. In a regression, its logit is
    coef · [1, covariates], plus any `offset=`.

    Attributes:
        trials: their number in every cell, unless the option `trials=` gives each row its own.
    """

    trials: int = eqx.field(default=1, static=True)

    location, location_range, values = "probability", UNIT, POSITIVE

    def __check_init__(self) -> None:
        require_count("trials", self.trials, 1, 2**53)

    @property
    def takes(self) -> frozenset[str]:
        return frozenset({"offset", "trials"})

    def trials_of(self, data: Data) -> Any:
        return float(self.trials) if data.trials is None else data.trials

    def top(self, trials: Any) -> Any:
        return trials

    def values_in_words(self, column: int) -> str:
        return f"whole numbers from 0 to the trials, which are {self.trials} without trials="

    def is_supported(self, data: Data) -> Bool[Array, "q n"]:
        return super().is_supported(data) & (self.trials_of(data) % 1 == 0)

    def outcomes(self, data: Data) -> Any:
        if data.trials is None:
            return np.full(data.widths[0], 1.0 + self.trials)
        return 1 + namespace(data).max(data.trials, axis=-1)

    def log_density(self, y: Array, at: At) -> Array:
        failures = at.trials - y
        kernel = y * jax.nn.log_sigmoid(at.eta) + failures * jax.nn.log_sigmoid(-at.eta)
        if isinstance(at.trials, float) and at.trials == 1:
            return kernel
        ways = special.gammaln(y + failures + 1) - special.gammaln(y + 1)
        return kernel + (ways - special.gammaln(failures + 1))

    def tails_at(self, y: Array, at: At) -> Array:
        return beta_tails(jnp.log1p(y), jnp.log(jnp.maximum(at.trials - y, 1)), at.eta)[::-1]

    def moments_at(self, at: At) -> tuple[Array, Array]:
        mean = at.trials * jax.nn.sigmoid(at.eta)
        return mean, mean * jax.nn.sigmoid(-at.eta)

    def draw(self, key: PRNGKeyArray, at: At) -> Array:
        chance = jax.nn.sigmoid(at.eta)
        return jax.random.binomial(key, at.trials + 0 * chance, chance, dtype=chance.dtype)

    def linked(self, y: Array, trials: Any) -> Array:
        return jnp.log((y + 0.5) / (trials - y + 0.5))

    def features(self, y: Array, trials: Any) -> list[Array]:
        return [y, trials - y]

    def estimate(self, means: list[Array], charge: Any) -> At:
        successes, failures = means
        trials = jnp.maximum(successes + failures, jnp.finfo(successes.dtype).eps)
        return At(floored_log(successes / trials) - floored_log(failures / trials))

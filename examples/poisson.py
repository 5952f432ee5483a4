"""A whole family in one file: `jm.select(counts, family=Poisson())`."""

import jax
from jaxtyping import Array, PRNGKeyArray

import jaxmix as jm


class Poisson(jm.CustomFamily):
    parameters = {"rate": (0, None)}  # noqa: RUF012

    def log_density(self, x: Array, rate: Array) -> Array:
        return jax.scipy.stats.poisson.logpmf(x, rate)

    def estimate(self, x: Array, weights: Array) -> dict[str, Array]:
        """Optional: without it, the M-step is a scoring step by autodiff."""
        return {"rate": (weights * x).sum() / weights.sum()}

    def sample(self, key: PRNGKeyArray, rate: Array) -> Array:
        return jax.random.poisson(key, rate)

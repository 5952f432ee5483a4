"""A whole family in one file: `jm.select(counts, family=Geometric())`."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

import jaxmix as jm


class Geometric(jm.CustomFamily):
    """The failures before a first success."""

    parameters = {"chance": (0, 1)}  # noqa: RUF012
    is_discrete = True

    def log_density(self, x: Array, chance: Array) -> Array:
        return jnp.where(x >= 0, jnp.log(chance) + x * jnp.log1p(-chance), -jnp.inf)

    def estimate(self, x: Array, weights: Array) -> dict[str, Array]:
        """Optional: without it, the M-step is a scoring step by autodiff."""
        return {"chance": weights.sum() / (weights * (x + 1)).sum()}

    def sample(self, key: PRNGKeyArray, chance: Array) -> Array:
        return jax.random.geometric(key, chance) - 1

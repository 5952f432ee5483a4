"""The probability of an interval in one column. Both of its ends belong to it."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxmix.families.columns.law import Law, Own
from jaxmix.observations import Data


def log_cells(law: Law, own: Own, data: Data) -> Float[Array, "k n"]:
    """The log-density of an exact cell, and the log probability of an interval."""
    low, high = jnp.where(data.is_interval, data.ends, jnp.inf)
    if not law.has_scale:
        low = jnp.ceil(low) - 1
    (below_low, above_low), (below_high, above_high) = (
        law.tails(own, data.with_x(end.T))[:, :, 0] for end in (low, high)
    )
    # From the nearer tail, so that a remote interval keeps its digits.
    mass = jnp.where(below_low < 0.5, below_high - below_low, above_low - above_high)
    between = jnp.where(mass > 0, jnp.log(jnp.where(mass > 0, mass, 1)), -jnp.inf)
    exact = law.log_cells(own, data.with_x(jnp.where(data.is_interval.T, jnp.nan, data.x)))
    return jnp.where(data.is_interval, between, exact)

"""Which orders deserve effort. BIC decides, so that fits never depend on the criterion."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxmix.search.problem import Problem, Search
from jaxmix.search.settings import CONVERGENCE


class Ranking(NamedTuple):
    leader: Int[Array, ""]
    """The order that BIC prefers; the highest, while none that was asked for has a fit."""
    behind: Float[Array, " orders"]
    """The log-likelihood that each order would need to draw level, in the level's own rows."""
    tol: Float[Array, " orders"]
    """By default, an order that trails a smaller one needs only to be known to stay behind."""
    matters: Bool[Array, " orders"]
    """Whether an order gets more than one round of starts."""


def ranking(
    search: Search, problem: Problem, log_likelihoods: Float[Array, " orders"], thinning: Any
) -> Ranking:
    """Of the highest orders, as many as there are log-likelihoods."""
    n, given, count = problem.n, problem.options.tol, len(log_likelihoods)
    orders = jnp.asarray(search.orders[-count:])
    cost = problem.options.n_parameters[-count:] / 2 * jnp.log(n / thinning)
    score = log_likelihoods / thinning - cost
    is_ranked = (orders >= search.min_k) & jnp.isfinite(score)
    score = jnp.where(is_ranked, score, -jnp.inf)
    first = jnp.where(is_ranked.any(), score.argmax(), count - 1)
    # A higher order can always copy the leader, so it trails by no more than its extra cost.
    behind = jnp.fmin(score.max() - score, abs(cost - cost[first]))

    past = orders - orders[first] - (n < CONVERGENCE.little_data)
    shares = jnp.asarray(CONVERGENCE.shares_of_gap, n.dtype)
    share = shares[past.clip(0, len(shares) - 1)] * jnp.minimum(1, n / CONVERGENCE.ample_data)
    tol = jnp.where(jnp.isnan(given), jnp.maximum(CONVERGENCE.tol, share * behind), given)
    return Ranking(orders[first], behind, tol, (past <= 1) | ~jnp.isnan(given))

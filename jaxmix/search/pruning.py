"""Which orders may be left short. The search prunes by BIC, and only for a criterion that is at
least as strict, so a fit never depends on which of those is in use.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxmix.criteria import Criterion, Evidence, chosen_orders
from jaxmix.search.problem import Problem, Search
from jaxmix.search.settings import PRUNING
from jaxmix.tracing import namespace


class Ranking(NamedTuple):
    leader: Int[Array, ""]
    """The order that BIC prefers; the highest, while none that was asked for has a fit."""
    needed: Bool[Array, " orders"]
    """Those up to the one after the leader, or to the last that could still overtake it."""


def ranking(
    search: Search, problem: Problem, log_likelihoods: Float[Array, " orders"], thinning: Any
) -> Ranking:
    """Of the highest orders, as many as there are log-likelihoods."""
    count, heights = len(log_likelihoods), log_likelihoods / thinning
    orders, sizes = jnp.asarray(search.orders[-count:]), problem.options.n_parameters[-count:]
    is_ranked = (orders >= search.min_k) & jnp.isfinite(heights)
    score = jnp.where(is_ranked, scores(problem, log_likelihoods, thinning), -jnp.inf)
    leader = orders[jnp.where(is_ranked.any(), score.argmax(), count - 1)]
    is_near = orders <= leader + 1
    is_rival = score + attainable(heights, sizes, ~is_near) - heights >= score.max()
    is_needed = orders <= jnp.where((is_ranked & is_rival) | is_near, orders, 0).max()
    return Ranking(leader, is_needed | ~problem.options.prune)


def scores(problem: Problem, log_likelihoods: Float[Array, " orders"], thinning: Any) -> Array:
    """−BIC / 2, as if the level's own rows were all the data."""
    sizes = problem.options.n_parameters[-len(log_likelihoods) :]
    return log_likelihoods / thinning - sizes / 2 * jnp.log(problem.n / thinning)


def attainable(log_likelihoods: Any, n_parameters: Any, is_short: Any) -> Any:
    """The most that each order can be expected to reach. Those that are short come last, and are
    allowed more than they have gained over the others so far. NumPy or JAX.
    """
    xp = namespace(log_likelihoods)
    is_firm = ~is_short & xp.isfinite(log_likelihoods)
    height = xp.where(is_firm, log_likelihoods, -np.inf).max(-1, keepdims=True)
    added = n_parameters - xp.where(is_firm, n_parameters, 0).max(-1, keepdims=True)
    with np.errstate(invalid="ignore"):
        gain = PRUNING.growth * xp.fmax(log_likelihoods - height, 0) + PRUNING.per_parameter * added
        return xp.where(is_short, height + gain, log_likelihoods)


def unfinished(criterion: Criterion) -> ValueError:
    """For a result that cannot finish what `could_win`."""
    return ValueError(
        f"{criterion} could choose an order that was pruned, and this result does not hold the "
        "data to finish it. Run it again with prune=False."
    )


def could_win(
    criterion: Criterion, evidence: Evidence, is_pruned: Bool[np.ndarray, "*sets orders"]
) -> Bool[np.ndarray, " *sets"]:
    """Whether a pruned order has to be finished before this criterion can choose."""
    if criterion.is_strict or not is_pruned.any():
        return np.zeros(is_pruned.shape[:-1], bool)
    if not criterion.is_monotone:
        return np.any(is_pruned, axis=-1)
    hoped = evidence._replace(
        log_likelihoods=attainable(evidence.log_likelihoods, evidence.n_parameters, is_pruned),
        entropies=np.where(is_pruned, 0, evidence.entropies),
    )
    k = chosen_orders(evidence.orders, criterion.scores(hoped))
    return (is_pruned & (evidence.orders <= k[..., None] + 1)).any(-1)

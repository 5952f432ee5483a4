"""Which orders may be left short. The search prunes by BIC, and only for a criterion that is at
least as strict, so a fit never depends on which of those is in use.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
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
    spare: Bool[Array, " orders"]
    """The one after the leader, unless it or a later one could."""


def ranking(
    search: Search, problem: Problem, log_likelihoods: Float[Array, " orders"], thinning: Any
) -> Ranking:
    """Of the highest orders, as many as there are log-likelihoods; or of all the candidates."""
    if problem.feasible.ndim > 1:
        return _across_variants(search, problem, log_likelihoods, thinning)
    count, heights = len(log_likelihoods), log_likelihoods / thinning
    orders, sizes = jnp.asarray(search.orders[-count:]), problem.options.n_parameters[-count:]
    is_ranked = (orders >= search.min_k) & jnp.isfinite(heights)
    score = scores(search, problem, log_likelihoods, thinning)
    leader = orders[jnp.where(is_ranked.any(), score.argmax(), count - 1)]
    is_near, prune = orders <= leader + 1, problem.options.prune
    hope = attainable(heights, sizes, jnp.stack([orders > leader, ~is_near]))
    is_rival = is_ranked & (score + jnp.where(is_near, *hope) - heights >= score.max())
    last = jnp.where(is_rival, orders, leader).max()
    is_needed = is_near | (orders <= last)
    return Ranking(leader, is_needed | ~prune, is_needed & (orders > last) & prune)


def scores(search: Search, problem: Problem, log_likelihoods: Array, thinning: Any) -> Array:
    """−BIC / 2 of the highest orders, as if the level's own rows were all the data."""
    count, heights = log_likelihoods.shape[-1], log_likelihoods / thinning
    is_ranked = (search.orders[-count:] >= search.min_k) & jnp.isfinite(heights)
    charge = problem.options.n_parameters[..., -count:] / 2 * jnp.log(problem.n / thinning)
    return jnp.where(is_ranked, heights - charge, -jnp.inf)


def highest_within(
    search: Search, log_likelihoods: Float[Array, "variants orders"]
) -> tuple[Int[Array, "variants orders"], Float[Array, "variants orders"]]:
    """Of the other variants that each one contains, the highest at each order, and its height."""
    is_inner = search.nesting & ~np.eye(len(log_likelihoods), dtype=bool)
    heights = jnp.where(
        is_inner[..., None] & ~jnp.isnan(log_likelihoods), log_likelihoods, -jnp.inf
    )
    return heights.argmax(1), heights.max(1)


def _across_variants(
    search: Search, problem: Problem, log_likelihoods: Float[Array, " fits"], thinning: Any
) -> Ranking:
    """The leading variant needs what it would alone, and the others only what might overtake it."""
    variants = jnp.arange(len(problem.feasible))
    each = log_likelihoods.reshape(len(variants), -1)
    each = jnp.maximum(each, highest_within(search, each)[1])  # No fit ends below one of those.
    own = jax.vmap(lambda v, each: ranking(search, search.specialised(problem, v), each, thinning))
    leaders, needed, spare = own(variants, each)
    score, sizes = scores(search, problem, each, thinning), problem.options.n_parameters
    hope = hoped_for(each / thinning, sizes[:, -each.shape[1] :]) - each / thinning
    is_leading = variants == (first := score.max(1).argmax())
    may_lead = is_leading[:, None] | ~(score + hope < score.max())
    needed &= may_lead | ~problem.options.prunes_variants
    return Ranking(leaders[first], needed.ravel(), spare.ravel())


def hoped_for(log_likelihoods: Any, n_parameters: Any) -> Any:
    """`attainable`, if each order is the only short one. The first has nothing to be measured
    against, and so no bound. NumPy or JAX.
    """
    xp = namespace(log_likelihoods)
    heights, sizes = (
        xp.stack([each[..., :-1], each[..., 1:]], -1) for each in (log_likelihoods, n_parameters)
    )
    later = attainable(heights, sizes, np.array([False, True]))[..., 1]
    return xp.concatenate([xp.full_like(log_likelihoods[..., :1], np.inf), later], -1)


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


def could_any_win(
    criterion: Criterion, evidence: Sequence[Evidence], is_pruned: Sequence[np.ndarray]
) -> Bool[np.ndarray, "families *sets"]:
    """`could_win` for families that are compared. The search prunes across them by BIC, and a
    stricter criterion can prefer a simpler family whose own choice it left short.
    """
    found = np.array(
        [could_win(criterion, *each) for each in zip(evidence, is_pruned, strict=True)]
    )
    if len(found) == 1 or not criterion.is_strict:
        return found
    each = np.array([criterion.scores(own) for own in evidence])
    for i, own in enumerate(evidence):
        with np.errstate(invalid="ignore"):
            hope = hoped_for(own.log_likelihoods, own.n_parameters) - own.log_likelihoods
            may_lead = each[i] - 2 * hope < each.min((0, -1))[..., None]
        is_near = own.orders <= chosen_orders(own.orders, each[i])[..., None]
        found[i] = (is_pruned[i] & is_near & may_lead).any(-1)
    return found

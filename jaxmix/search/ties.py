"""Components that lie on one tied value. A heap, or the sharp end of a grid, rewards one although
it is no cluster. So it is charged as if it were as wide as the narrowest of the others, and at
least `block_ratio` times as wide. A cluster that other columns or a gap set apart can afford that.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxmix.search import footprint
from jaxmix.search.posterior import Posterior
from jaxmix.search.problem import Problem, Search, Stage
from jaxmix.search.pruning import scores
from jaxmix.search.settings import GUARD
from jaxmix.solvers.loop import Iterate
from jaxmix.tracing import any_in_batch


def looked_at(search: Search, sizes: Sequence[int], is_rough: bool) -> tuple[int, int]:
    """The level where they are looked for, and how many of its points. Nodes blur the values, so
    one column takes a finer level; and if that is long, only its commonest values.
    """
    has_nodes = search.model.coreset == "nodes"
    level = min(has_nodes + (not is_rough), len(sizes) - 1)
    return level, min(sizes[level], GUARD.commonest) if has_nodes and not is_rough else sizes[level]


def bytes_of_fit(search: Search, points: int, itemsize: int) -> int:
    return search.max_k * footprint.of_candidate(search.model, points, itemsize)


def charges(
    stage: Stage, problem: Problem, fits: Iterate, is_rough: bool = False, is_wanted: Any = True
) -> Float[Array, " fits"]:
    """In log-likelihood. That of a fit which is not wanted is unused."""
    search, none = stage.search, jnp.zeros_like(fits.objective)
    level, points = looked_at(search, [*map(len, problem.levels)], is_rough)
    data = problem.levels[level]
    is_charged = search.model.is_screened and stage.objective.is_likelihood
    if data.has_many_values is None or not is_charged:
        return none
    if is_cut := points < len(data):
        data = data.take(lax.top_k(data.weight, points)[1])
    x = data.values[: data.widths[0]]
    if data.ends is not None:  # A censored cell's value only stands in for it.
        x = jnp.where(jnp.isinf(data.ends).any(0), jnp.nan, x)

    def charge(fit: Iterate) -> Float[Array, ""]:
        posterior = Posterior.of(search, fit, data, problem.context)
        share = posterior.responsibility * data.weight
        mode = x[:, (jnp.log(share) + posterior.log_density).argmax(1), None]
        on_mode = jnp.where(x[:, None] == mode, share, 0).sum(2)
        elsewhere = (fit.mass if is_cut else share.sum(1)) - on_mode
        is_block = on_mode > GUARD.block_ratio * jnp.maximum(elsewhere, 1)
        is_block &= data.has_many_values[:, None]
        variance = _variances(x, data.jitter, share)
        others = jnp.where(is_block | ~(variance > 0), jnp.inf, variance).min(1, keepdims=True)
        widening = jnp.nan_to_num(jnp.sqrt(others / variance), posinf=0).clip(GUARD.block_ratio)
        return jnp.where(is_block, jnp.log(widening) * fit.mass, 0).sum()

    def if_wanted(fit: Iterate, is_wanted: Bool[Array, ""], zero: Array) -> Array:
        return lax.cond(any_in_batch(is_wanted), lambda: charge(fit), lambda: zero)

    is_wanted = is_wanted & jnp.isfinite(fits.objective) & data.has_many_values.any()
    each = bytes_of_fit(search, points, x.dtype.itemsize)
    return search.backend.map(if_wanted, fits, is_wanted, none, each=each)


def _variances(
    x: Float[Array, "p n"], jitter: Float[Array, "p n"] | None, share: Float[Array, "k n"]
) -> Float[Array, "p k"]:
    """Of each component's rows, spread over their cells. NaN for one with none."""

    def mean(terms: Array) -> Array:
        is_seen = ~jnp.isnan(x)[:, None]
        return jnp.where(is_seen, terms * share, 0).sum(2) / (is_seen * share).sum(2)

    squares = (x[:, None] - mean(x[:, None])[..., None]) ** 2
    return mean(squares if jitter is None else squares + jitter[:, None])


def is_unearned(
    search: Search,
    problem: Problem,
    log_likelihoods: Float[Array, " fits"],
    charges: Float[Array, " fits"],
) -> Bool[Array, " fits"]:
    """Whether a fit that is charged then loses to a lower order by BIC."""
    net = (log_likelihoods - charges).reshape(-1, count := len(search.asked_orders))
    net, is_lower = scores(search, problem, net, 1), np.tri(count, k=-1, dtype=bool)
    return (charges > 0) & (is_lower & (net[:, None] > net[..., None])).any(2).ravel()

"""Starts for the variants of a model, such as covariance structures, that are compared in one
search. A few scouts have rounds of their own, and every variant starts from its neighbours' fits.
"""

import functools
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxmix.search import degeneracy
from jaxmix.search.multistart import multistart
from jaxmix.search.problem import Problem, Progress, Search, Stage
from jaxmix.search.pruning import highest_within, ranking, scores
from jaxmix.search.settings import ROUNDS, VARIANTS
from jaxmix.solvers.loop import Goal, Iterate
from jaxmix.tracing import cast, varying_like, where


def scout(stage: Stage, problem: Problem, before: None) -> Progress:
    """`multistart` for each variant in turn. Unless all are to be searched, only for the scouts."""

    def of_variant(variant: Int[Array, ""], is_searched: Bool[Array, ""]) -> Progress:
        own = stage.search.specialised(problem, variant)
        return multistart(stage, own._replace(feasible=own.feasible & is_searched), None)

    is_searched = _is_searched(stage.search, problem)
    indices = jnp.arange(len(is_searched), dtype=jnp.int32)
    return lax.map(lambda each: of_variant(*each), (indices, is_searched))


def adapt(stage: Stage, problem: Problem, before: Progress) -> Progress:
    """Narrowest first, each variant's orders run briefly from three fits: that of the nearest
    scout that contains it, the highest that it contains, and the best that any has so far.
    """
    search, problem = stage.search, lax.stop_gradient(problem)
    orders, thinning = search.asked_orders, stage.thinning(problem, 0)
    scouts = jax.tree.map(lambda leaf: leaf[:, -len(orders) :], cast(before.fits, problem.n.dtype))
    has_fit = jnp.isfinite(scouts.objective)
    heights = jnp.where(has_fit, scouts.objective, jnp.nan).ravel()
    leader = ranking(search, problem, heights, thinning).leader
    is_near = (orders <= leader + VARIANTS.reach) | ~problem.options.prunes_variants
    each = stage.fit_bytes(thinning.dtype.itemsize)

    def of_variant(done: Iterate, variant: Int[Array, ""]) -> tuple[Iterate, None]:
        own, contains = search.specialised(problem, variant), jnp.asarray(search.nesting)
        is_wider = contains[:, variant, None] & has_fit
        inner, height = highest_within(search, done.log_likelihood)
        best = scores(search, problem, done.log_likelihood, thinning).argmax(0)
        sources = (scouts, is_wider.argmax(0)), (done, inner[variant]), (done, best)
        thetas = jnp.stack([fits.theta[at, np.arange(len(orders))] for fits, at in sources], 1)

        has_inner = height[variant] > -jnp.inf
        tries_all = is_near & (orders > 1)  # One component has one maximum.
        from_scout = is_wider.any(0) & (is_near | has_fit[variant] | ~has_inner)
        from_inner = has_inner & (tries_all | ~from_scout)
        from_best = tries_all & (variant > 0) & (best != inner[variant])
        runs = jnp.stack([from_scout, from_inner, from_best], 1)
        steps = jnp.where(is_near, ROUNDS.brief_steps, VARIANTS.least_steps)
        budgets = runs * (own.feasible[-len(orders) :] * steps)[:, None]
        found = search.backend.map(
            functools.partial(_winner, stage, own), orders, thetas, budgets, each=3 * each
        )
        return jax.tree.map(lambda stack, one: stack.at[variant].set(one), done, found), None

    blank = varying_like(problem.n, Iterate.unevaluated(scouts.theta))
    done, _ = lax.scan(of_variant, blank, jnp.arange(len(has_fit), dtype=jnp.int32))
    fits = jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2), done)
    needed = ranking(search, problem, fits.log_likelihood, thinning).needed
    flag = before.needs_precision.any()
    return Progress(
        fits._replace(steps=0 * fits.steps), needed & False, needed & False, ~needed, flag
    )


def best_within(search: Search, fits: Iterate, on_ties: Bool[Array, " fits"]) -> Iterate:
    """For each candidate, that fit. It is also a point of the candidate's own variant."""
    count = len(search.asked_orders)
    heights = jnp.where(jnp.isfinite(fits.objective) & ~on_ties, fits.log_likelihood, jnp.nan)
    inner, height = highest_within(search, heights.reshape(-1, count))
    taken = jax.tree.map(itemgetter((inner * count + np.arange(count)).ravel()), fits)
    return taken._replace(log_likelihood=height.ravel(), steps=fits.steps)


def no_worse_than_within(search: Search, tol: Any, progress: Progress) -> Progress:
    """A fit that is pruned, or that the guard holds, may have ended below one that it contains."""
    fits, inner = progress.fits, best_within(search, progress.fits, progress.on_ties)
    lack = jnp.where(jnp.isfinite(fits.objective), inner.log_likelihood - fits.log_likelihood, 0)
    guarded = progress.guarded | (lack > tol)
    on_ties = progress.on_ties & ~(lack > 0)
    return progress._replace(fits=where(lack > 0, inner, fits), guarded=guarded, on_ties=on_ties)


def _is_searched(search: Search, problem: Problem) -> Bool[Array, " variants"]:
    is_scout = np.array([model.is_scout for model in search.model.variants])
    return is_scout | ~problem.options.prunes_variants


def _winner(
    stage: Stage, problem: Problem, order: Array, thetas: Array, budgets: Int[Array, " starts"]
) -> Iterate:
    def run(theta: Array, budget: Array) -> Iterate:
        goal = Goal(ROUNDS.tol * stage.thinning(problem, 0), budget, feasible=False)
        return stage.solve(problem, 0, order, True, theta, goal)

    rivals = stage.search.backend.map(run, thetas, budgets)
    merit = degeneracy.merit(stage, problem, rivals, order, stage.strength(problem, 0))
    return jax.tree.map(itemgetter(merit.argmax()), rivals)

"""The last word on a device without float64 is the host's. float32 finds a maximum well, since an
error in a parameter costs only its square, but it cannot measure the height there: a sum over a
million rows is off by about 1.
"""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from jaxmix.search.problem import Problem, Progress, Stage
from jaxmix.search.pruning import ranking
from jaxmix.search.settings import CONVERGENCE
from jaxmix.solvers.loop import Goal, Iterate, Theta
from jaxmix.tracing import cast, where


def finish(stage: Stage, problem: Problem, before: Progress) -> Progress:
    """Every order is evaluated on the rows. Those up to BIC's leader also take any steps that are
    left, which seldom are any. A data set that float32 misjudged is flagged.
    """
    search, options, rough = stage.search, problem.options, cast(before.fits, problem.n.dtype)
    of_variant, orders = search.candidates
    exists = jnp.isfinite(rough.objective) & ~before.needs_precision
    leader = ranking(search, problem, jnp.where(exists, rough.log_likelihood, jnp.nan), 1).leader
    is_held = before.guarded & (not search.model.has_penalty)
    goes_on = (orders <= leader) & ~is_held & ~before.pruned
    budget = exists * (1 + goes_on * jnp.maximum(options.max_iter - rough.steps, 0))

    def solve(variant: Any, order: Array, guarded: Array, theta: Theta, budget: Array) -> Iterate:
        own = search.specialised(problem, variant)
        return stage.solve(own, 0, order, guarded, theta, Goal(options.tol, budget))

    exact = search.backend.map(solve, of_variant, orders, before.guarded, rough.theta, budget)
    exact = exact._replace(steps=rough.steps + exact.steps - 1)

    allowed = CONVERGENCE.misjudged + CONVERGENCE.misjudged_per_row * problem.n
    is_misjudged = exists & ~before.pruned & ~(abs(exact.objective - rough.objective) < allowed)
    return before._replace(
        fits=where(exists & jnp.isfinite(exact.objective), exact, rough),
        converged=before.converged | (exact.remaining < options.tol),
        needs_precision=before.needs_precision | is_misjudged.any(),
    )

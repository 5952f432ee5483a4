"""Where a rough quadrature has found the maxima, a fine one measures their heights."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxmix.search.problem import Problem, Progress, Stage, searching
from jaxmix.solvers.loop import Iterate, Theta
from jaxmix.tracing import any_in_batch, where


def refine(stage: Stage, problem: Problem, before: Progress) -> Progress:
    return before._replace(fits=with_heights(before.fits, _measured(stage, problem, before).fits))


def with_heights(rough: Iterate, fine: Iterate) -> Iterate:
    """They keep the derivatives that they had."""
    heights = {
        name: getattr(fine, name) + (own - lax.stop_gradient(own))
        for name in ("objective", "log_likelihood", "entropy")
        for own in [getattr(rough, name)]
    }
    exists = jnp.isfinite(rough.objective) & jnp.isfinite(fine.objective)
    return where(exists, rough._replace(**heights), rough)


@searching
def _measured(stage: Stage, problem: Problem, before: Progress) -> Progress:
    """Not the pruned fits, which are most of the components and no maxima."""
    search = stage.search

    def measure(
        variant: Any, order: Array, guarded: Array, theta: Theta, is_kept: Array
    ) -> Iterate:
        def evaluated() -> Iterate:
            target = stage.target(search.specialised(problem, variant), -1, order, guarded)
            here = stage.objective.evaluate(theta, target, gradient=False).here
            return where(is_kept, here, skipped)

        skipped = Iterate.unevaluated(theta)
        return lax.cond(any_in_batch(is_kept), evaluated, lambda: skipped)

    each = *search.candidates, before.guarded, before.fits.theta, ~before.pruned
    fits = search.backend.map(measure, *each)
    return before._replace(fits=fits)

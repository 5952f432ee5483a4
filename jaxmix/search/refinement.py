"""Where a rough quadrature has found the maxima, a fine one measures their heights."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxmix.search.problem import Problem, Progress, Stage, searching
from jaxmix.solvers.loop import Iterate, Theta
from jaxmix.tracing import where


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
    search = stage.search

    def measure(variant: Any, order: Array, guarded: Array, theta: Theta) -> Iterate:
        target = stage.target(search.specialised(problem, variant), -1, order, guarded)
        return stage.objective.evaluate(theta, target, gradient=False).here

    fits = search.backend.map(measure, *search.candidates, before.guarded, before.fits.theta)
    return before._replace(fits=fits)

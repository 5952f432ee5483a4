"""From `init` alone, on the rows, with no guard: one step of EM, or the nearest maximum."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import lax

from jaxmix.families.model import Named
from jaxmix.mixture import Mixture
from jaxmix.observations import Data
from jaxmix.search import convergence
from jaxmix.search.ordering import in_order, usable
from jaxmix.search.preparation import Origin, prepare
from jaxmix.search.problem import Options, Problem, Search, Stage
from jaxmix.search.refinement import with_heights
from jaxmix.search.solution import Solution, Status, described
from jaxmix.solvers.loop import Goal


@functools.partial(jax.jit, static_argnums=0)
def step(search: Search, data: Data, options: Options) -> Named:
    origin, problem, stage = _prepared(search, data, options)
    target = stage.target(problem, 0, search.max_k, False)
    here, proposal, *_ = stage.objective.evaluate(problem.given[1], target.in_one_piece(), False)
    fit = here._replace(theta=proposal)
    return described(search, origin, fit, target.under.live, sort=False)


@functools.partial(jax.jit, static_argnums=0)
def maximum(search: Search, data: Data, options: Options) -> Solution:
    origin, problem, stage = _prepared(search, data, options)
    fixed, k = lax.stop_gradient(problem), search.max_k
    goal = Goal(fixed.options.tol, jnp.maximum(fixed.options.max_iter, 2), feasible=False)
    fit = stage.solve(fixed, 0, k, False, fixed.given[1], goal)
    fit = convergence.differentiable(stage, problem, jnp.int32(k), jnp.array(False), fit)
    if search.model.is_rough:
        target = dataclasses.replace(stage, refines=True).target(fixed, 0, k, False)
        fine = stage.objective.evaluate(lax.stop_gradient(fit.theta), target, False).here
        fit = with_heights(fit, fine)
    named = described(search, origin, fit, search.orders > 0, sort=False)
    status = jnp.where(fit.remaining < goal.tol, Status.CONVERGED.code, Status.MAX_ITER.code)
    return Solution(
        Mixture.unchecked(search.family, named),
        fit.log_likelihood - origin.log_jacobian,
        fit.entropy,
        jnp.where(jnp.isfinite(fit.objective), status, Status.FAILED.code).astype(jnp.int8),
        fit.steps,
        origin.n,
        search.model.is_unresolved(fit.theta[:, search.mixing :], stage.layout).any(),
    )


def _prepared(search: Search, data: Data, options: Options) -> tuple[Origin, Problem, Stage]:
    # Only a median needs the rows sorted.
    data = in_order(data, len(data)) if search.model.has_cusp else usable(data)
    origin, problem = prepare(search, data, options)
    rows = (len(problem.levels) - 1,)
    stage = Stage(search, search.objective, search.solver, rows, (0.0,), "xla", entropy=True)
    return origin, problem, stage

"""The maximum of an objective that a quadrature only approximates."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxmix.solvers import loop
from jaxmix.solvers.loop import Evaluation, Goal, Iterate, Solver, Theta
from jaxmix.tracing import varying_like

_SETTLED = 0.005
"""A finer rule that gains no more than this on the last one's maximum ends the climb."""

_State = tuple[Iterate, Array, Array]


def solve(solver: Solver, evaluate: Callable[..., Evaluation], theta: Theta, goal: Goal) -> Iterate:
    """Each `effort` of `evaluate` goes on from the maximum of the one before, so the dear rules
    take few steps, and only data that needs them pays for them.
    """

    def with_more_effort(state: _State) -> _State:
        before, effort, _ = state
        own, is_later = functools.partial(evaluate, effort=effort), effort > 0

        def run(budget: Array) -> Iterate:
            limited = goal._replace(budget=budget, feasible=goal.feasible | is_later)
            return loop.solve(solver, own, before.theta, limited)

        both = lax.map(run, jnp.stack([is_later, goal.budget - before.steps]))
        best = jax.tree.map(lambda leaf: leaf[1], both)
        has_moved = best.objective - both.objective[0] > jnp.maximum(goal.tol, _SETTLED)
        is_open = has_moved & (best.remaining < goal.tol) & ~jnp.asarray(goal.is_start)
        remaining, steps = jnp.where(is_open, jnp.inf, best.remaining), before.steps + best.steps
        best = best._replace(remaining=remaining, steps=steps)
        return best, effort + 1, is_open & (steps < goal.budget)

    start = varying_like(theta, (Iterate.unevaluated(theta), jnp.int32(0), jnp.array(True)))
    return lax.while_loop(lambda state: state[2], with_more_effort, start)[0]

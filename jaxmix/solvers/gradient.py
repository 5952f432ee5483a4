"""Any optax optimiser as a solver."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Float

from jaxmix.solvers.loop import Evaluate, Goal, Iterate, Solver, Theta, is_running
from jaxmix.tracing import varying_like, where


class _State(NamedTuple):
    origin: Theta
    unit: Theta
    n: Float[Array, ""]
    position: Theta
    optimiser: Any
    milestone: Float[Array, ""]


@dataclasses.dataclass(frozen=True)
class Optax(Solver):
    """The optimiser minimises the mean objective, in coordinates whose unit is a standard error
    for a single row, so its settings do not depend on the data's size or units.

    Attributes:
        optimiser: None is L-BFGS.
        horizon: `remaining` is this many times the gain of the proposal, as for SQUAREM.
        window: at a kink the steps do not shrink, so this many with no gain end the fit too.
    """

    optimiser: optax.GradientTransformation | None = None
    horizon: float = 100.0
    window: int = 30

    @functools.cached_property
    def _optimiser(self) -> optax.GradientTransformationExtraArgs:
        return optax.with_extra_args_support(
            self.optimiser or optax.lbfgs(linesearch=_backtracking())
        )

    def numbers(self, parameters: int) -> int:
        """L-BFGS remembers ten pairs, and each step builds them anew."""
        return super().numbers(parameters) + 60 * parameters

    def init(self, evaluate: Evaluate, theta: Theta, goal: Goal) -> _State:
        first = evaluate(theta, goal.budget > 0)
        origin = first.project(jnp.where(goal.feasible, theta, first.proposal))
        n, position = first.here.mass.sum(), jnp.zeros_like(theta)
        unit = lax.rsqrt(first.metric / n + 1e-6)
        return _State(origin, unit, n, position, self._optimiser.init(position), n - jnp.inf)

    def step(
        self, evaluate: Evaluate, best: Iterate, state: _State, goal: Goal
    ) -> tuple[Iterate, _State]:
        origin, unit, n = state[:3]
        project = evaluate(origin, jnp.array(False)).project  # XLA drops the unused pass.

        @jax.jit  # The line search calls it too.
        def survey(position: Theta) -> tuple[Iterate, Theta]:
            theta = project(origin + unit * position)
            here, proposal, metric, gradient, *_ = evaluate(theta, is_running(best, goal))
            move = proposal - theta
            # Where a constraint binds, the gradient points out of the set but EM's move does not.
            trial = theta + gradient / jnp.maximum(metric, 1e-6 * n)
            binds = abs(project(trial) - trial) * jnp.sqrt(metric) > jnp.finfo(n.dtype).eps ** 0.5
            slope = unit * jnp.where(binds, metric * move, gradient) / n
            return here._replace(remaining=self.horizon * (metric * move**2).sum() / 2), -slope

        @jax.custom_jvp
        def loss(position: Theta) -> Array:
            return -survey(position)[0].objective / n

        @loss.defjvp
        def loss_jvp(primals: tuple[Theta], tangents: tuple[Theta]) -> tuple[Array, Array]:
            here, slope = survey(*primals)
            return -here.objective / n, (slope * tangents[0]).sum()

        here, slope = survey(state.position)
        position = (here.theta - origin) / unit
        update, optimiser = self._optimiser.update(
            slope, state.optimiser, position, value=-here.objective / n, grad=slope, value_fn=loss
        )
        ends_window = best.steps % self.window == self.window - 1
        best = where(here.objective >= best.objective, here, best)
        is_still = ends_window & (best.objective - state.milestone < goal.tol / self.horizon)
        is_still &= best.remaining < self.horizon
        return best._replace(remaining=jnp.where(is_still, 0, best.remaining)), state._replace(
            position=position + update,
            optimiser=optimiser,
            milestone=jnp.where(ends_window, best.objective, state.milestone),
        )


def _backtracking(
    armijo: float = 1e-4, halvings: int = 20
) -> optax.GradientTransformationExtraArgs:
    """Halves a step until it delivers a share of its promise. Optax's own line searches fail the
    checks of `shard_map`.
    """

    def update(step: Theta, state: Any, position: Theta, **given: Any) -> tuple[Theta, Any]:
        # Where the objective is not concave, L-BFGS may point the wrong way.
        step = jnp.where((step * given["grad"]).sum() < 0, step, -step)
        promise = armijo * (step * given["grad"]).sum()

        def is_too_long(length: Array) -> Array:
            reached = given["value_fn"](position + length * step)
            return ~(reached <= given["value"] + length * promise) & (length > 0.5**halvings)

        first = varying_like(promise, jnp.ones_like(promise))
        return lax.while_loop(is_too_long, lambda length: length / 2, first) * step, state

    return optax.GradientTransformationExtraArgs(optax.init_empty_state, update)

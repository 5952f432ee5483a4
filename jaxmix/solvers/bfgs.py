"""BFGS within a box, with one pass over the data an iteration."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxmix.solvers.loop import Evaluate, Goal, Iterate, Solver, Theta, is_running
from jaxmix.tracing import where


class _Line(NamedTuple):
    """The search from the best point so far, with the parameters flattened."""

    gradient: Float[Array, " m"]
    """0 where a bound holds the parameter."""
    box: Float[Array, "2 m"]
    inverse: Float[Array, "m m"]
    direction: Float[Array, " m"]
    length: Float[Array, ""]


@dataclasses.dataclass(frozen=True)
class Bfgs(Solver):
    """For objectives whose curvature EM's metric does not see. The objective never falls by more
    than rounding.

    Attributes:
        horizon: `remaining` is this many times the step's promised gain, since curvature that is
            not learnt yet can hide more.
        armijo: the share of that promise that a step must deliver.
        damping: Powell's: a step counts as having at least this share of the assumed curvature.
    """

    horizon: float = 30.0
    armijo: float = 1e-4
    damping: float = 0.2

    def numbers(self, parameters: int) -> int:
        return super().numbers(parameters) + 4 * parameters**2

    def init(self, evaluate: Evaluate, theta: Theta, goal: Goal) -> _Line:
        zero = jnp.zeros(theta.size, theta.dtype)
        everywhere = jnp.stack([zero - jnp.inf, zero + jnp.inf])
        return _Line(zero, everywhere, jnp.diag(zero), zero, zero[0])

    def step(
        self, evaluate: Evaluate, best: Iterate, state: _Line, goal: Goal
    ) -> tuple[Iterate, _Line]:
        line, origin = state, best.theta.ravel()
        trial = jnp.clip(origin + line.length * line.direction, *line.box)
        found = evaluate(trial.reshape(best.theta.shape), is_running(best, goal))
        gradient, box = found.gradient.ravel(), found.box.reshape(2, -1)

        is_first = best.objective == -jnp.inf
        gain = found.here.objective - best.objective
        promise = line.length * (line.gradient * line.direction).sum()
        rounding = 4 * jnp.finfo(trial.dtype).eps * abs(best.objective)
        accepted = (gain >= self.armijo * promise - rounding) & jnp.isfinite(gradient).all()
        # The box moves with the point. Only a start is pushed into it; later, it just holds.
        may_stray = (best.steps == 0) & jnp.logical_not(goal.feasible)
        accepted &= ~(may_stray & (trial != jnp.clip(trial, *box)).any())

        held = ((trial <= box[0]) & (gradient < 0)) | ((trial >= box[1]) & (gradient > 0))
        gradient = jnp.where(held, 0, gradient)
        inverse = jnp.where(
            is_first,
            jnp.diag(1 / found.metric.ravel()),
            self._updated(line, trial - origin, jnp.where(held, 0, line.gradient - gradient)),
        )
        direction = jnp.where(held, 0, (inverse * gradient).sum(1))
        onward = _Line(
            gradient,
            jnp.stack([jnp.minimum(box[0], trial), jnp.maximum(box[1], trial)]),
            inverse,
            direction,
            1 / jnp.maximum((abs(direction) / found.reach.ravel()).max(), 1),
        )
        # The top of the parabola through both points. `fmax` also covers a gain of NaN.
        shrink = jnp.fmin(jnp.fmax(promise / (2 * (promise - gain)), 0.1), 0.5)
        back = line._replace(length=line.length * shrink, box=jnp.where(may_stray, box, line.box))

        to_come = self.horizon * abs((gradient * direction).sum()) / 2
        stalled = jnp.where(is_first, jnp.inf, jnp.fmin(best.remaining, self.horizon**2 * promise))
        return where(
            accepted,
            (found.here._replace(remaining=to_come), onward),
            (best._replace(remaining=stalled), back),
        )

    def _updated(self, line: _Line, move: Array, change: Array) -> Float[Array, "m m"]:
        """With Powell's damping: where the objective is not concave, steps grow."""
        expected = line.length * line.gradient
        assumed, found = (move * expected).sum(), (move * change).sum()
        damped = (1 - self.damping) * assumed / (assumed - found)
        trust = jnp.where(found < self.damping * assumed, damped, 1)
        change = trust * change + (1 - trust) * expected
        curvature, image = (move * change).sum(), (line.inverse * change).sum(1)
        half = ((1 + (change * image).sum() / curvature) / 2 * move - image) / curvature
        updated = line.inverse + move[:, None] * half + half[:, None] * move
        return jnp.where((assumed > 0) & (curvature > 0), updated, line.inverse)

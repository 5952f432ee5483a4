"""EM, accelerated by squared extrapolation (Varadhan and Roland's SQUAREM)."""

import dataclasses
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxmix.solvers.loop import Evaluate, Goal, Iterate, Solver, Theta, is_running
from jaxmix.tracing import where
from jaxmix_kernels import stored

_FIRST, _SECOND, _EXTRAPOLATED = range(3)


class _State(NamedTuple):
    theta: Theta
    """The point to evaluate next."""
    fallback: Theta
    phase: Int[Array, ""]
    longest: Float[Array, ""]
    horizon: Float[Array, ""]
    milestone: Float[Array, ""]
    """The objective when the current window began."""


@dataclasses.dataclass(frozen=True)
class Squarem(Solver):
    """Two steps r and r + v from θ, then θ + 2αr + α²v with α = ‖r‖ / ‖v‖, then a step from there
    to regain the constraints. A point that loses is replaced by a fallback, which then moves
    halfway to the best point. So the proposals need only point uphill.

    If steps shrink by a factor λ, α estimates 1 / (1 − λ), and about α times the next step's gain
    ½ Σ metric · r² is still to come. That is `remaining`, with the largest α seen.

    Attributes:
        least_horizon: α is taken to be at least this, as a slow direction can hide behind others.
        window, windows_to_come: at a cusp or a moving floor the steps need not shrink, so
            `remaining` is also at most this multiple of the real gain over a window of steps.
        growth: the limit on α starts at this, and is multiplied or divided by it.
        slack: what an extrapolation may lose, since the step after it usually wins that back.
    """

    least_horizon: float = 100.0
    window: int = 12
    windows_to_come: float = 30.0
    growth: float = 4.0
    slack: float = 1.0

    needs_gradient: ClassVar[bool] = False

    def init(self, evaluate: Evaluate, theta: Theta, goal: Goal) -> _State:
        phase = jnp.where(goal.feasible, _FIRST, _EXTRAPOLATED).astype(jnp.int32)
        numbers = (jnp.array(n, theta.dtype) for n in (self.growth, self.least_horizon, -jnp.inf))
        return _State(theta, theta, phase, *numbers)

    def step(
        self, evaluate: Evaluate, best: Iterate, state: _State, goal: Goal
    ) -> tuple[Iterate, _State]:
        theta, phase, precision = state.theta, state.phase, jnp.finfo(state.theta.dtype)
        here, proposal, metric, *_ = evaluate(theta, is_running(best, goal))

        def gain_of(move: Theta) -> Array:
            return (metric * move * move).sum() / 2

        last, step = theta - best.theta, proposal - theta
        gain, last_gain = gain_of(step), gain_of(last)
        extrapolated, second = phase == _EXTRAPOLATED, phase == _SECOND
        slack = 4 * precision.eps * abs(best.objective) + jnp.where(extrapolated, self.slack, 0)
        sound = (here.objective >= best.objective - slack) & jnp.isfinite(gain)
        sound, second, extrapolated = stored((sound, second, extrapolated))
        accepted, extrapolates = sound & ~extrapolated, sound & second

        wanted = jnp.sqrt(last_gain / (gain_of(step - last) + precision.tiny))
        alpha = stored(jnp.clip(wanted, 1, state.longest))
        further = best.theta + 2 * alpha * last + alpha**2 * (step - last)
        growth = jnp.where(sound, 1, 1 / self.growth)
        growth = jnp.where(extrapolates & (wanted > alpha), self.growth, growth)
        horizon = jnp.maximum(state.horizon, jnp.where(extrapolates, alpha, 0))

        onward = jnp.where(sound, jnp.where(second, further, proposal), state.fallback)
        retreat = (jnp.where(sound, theta, best.theta) + onward) / 2
        fallback = jnp.where(sound & extrapolated, state.fallback, retreat)
        stalled = jnp.fmin(best.remaining, jnp.where(extrapolated, jnp.inf, last_gain * horizon))
        remaining = jnp.where(accepted, gain * horizon, stalled)

        ends_window = best.steps % self.window == self.window - 1
        best = where(accepted, here, best)
        by_window = self.windows_to_come * abs(best.objective - state.milestone)
        remaining = jnp.fmin(remaining, jnp.where(ends_window, by_window, jnp.inf))
        return best._replace(remaining=remaining), _State(
            onward,
            jnp.where(extrapolates, proposal, fallback),
            jnp.where(accepted, phase + 1, _FIRST),
            jnp.maximum(state.longest * growth, 2),
            horizon,
            jnp.where(ends_window, best.objective, state.milestone),
        )

"""Newton's method within a box, damped towards EM's own metric (Levenberg and Marquardt)."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxmix import linalg
from jaxmix.solvers.loop import Evaluate, Evaluation, Goal, Iterate, Solver, Theta, is_running
from jaxmix.tracing import varying_like, where
from jaxmix_kernels import stored


class _Quadratic(NamedTuple):
    """The objective about the best point, in flat coordinates in which the metric is 1."""

    unit: Float[Array, " m"]
    gradient: Float[Array, " m"]
    information: Float[Array, "m m"]
    box: Float[Array, "2 m"]
    reach: Float[Array, " m"]
    held: Bool[Array, " m"]
    """Whether a step of EM's size meets the box. Such a parameter moves on its own."""

    @staticmethod
    def of(found: Evaluation) -> "_Quadratic":
        unit = lax.rsqrt(found.metric).ravel()
        gradient = unit * found.gradient.ravel()
        box = (found.box - found.here.theta).reshape(2, -1) / unit
        # The box moves with the point. Only a start is pushed into it; later, it just holds.
        box = jnp.stack([jnp.minimum(box[0], 0), jnp.maximum(box[1], 0)])
        held = (gradient < box[0]) | (gradient > box[1])
        unit, gradient, box, held = stored((unit, gradient, box, held))
        information = unit * found.information * unit[:, None]
        information = jnp.where(held | held[:, None], jnp.diag(held), information)
        return _Quadratic(unit, gradient, information, box, found.reach.ravel() / unit, held)


class _Step(NamedTuple):
    damping: Float[Array, ""]
    move: Float[Array, " m"]
    promise: Float[Array, ""]
    decrement: Float[Array, ""]


@dataclasses.dataclass(frozen=True)
class Newton(Solver):
    """With gradient g, observed information J and the metric M, a step is δ = (J + λM)⁻¹ g.

    `remaining` is ½ gᵀδ · λ / λ₀, which bounds the Newton decrement at the least damping λ₀. So it
    goes on over a plateau or a saddle, where λ is large or J + λ₀M has no Cholesky factor.

    Attributes:
        least_damping: λ₀. A surplus component leaves J a curvature of as low as M / n.
        growth: the most that λ is multiplied or divided by at a time.
        most_damping: at this, no step is to be had.
        most_caution: the cap on λ / λ₀ there, since rounding alone can keep λ large.
    """

    least_damping: float = 1e-6
    growth: float = 4.0
    most_damping: float = 1e8
    most_caution: float = 1e3

    def numbers(self, parameters: int) -> int:
        return super().numbers(parameters) + 6 * parameters**2

    def init(self, evaluate: Evaluate, theta: Theta, goal: Goal) -> tuple[Theta, _Quadratic, _Step]:
        zero = jnp.zeros(theta.size, theta.dtype)
        blank = _Quadratic(zero, zero, jnp.diag(zero), jnp.stack([zero, zero]), zero, zero > 0)
        return theta, blank, _Step(zero[0], zero, zero[0], zero[0])

    def step(
        self, evaluate: Evaluate, best: Iterate, state: tuple[Theta, _Quadratic, _Step], goal: Goal
    ) -> tuple[Iterate, tuple[Theta, _Quadratic, _Step]]:
        trial, quadratic, last = state
        runs = is_running(best, goal)
        found = evaluate(trial, runs)
        inside = jnp.clip(trial, *found.box)
        strays = (best.steps == 0) & jnp.logical_not(goal.feasible) & (inside != trial).any()

        rounding = 4 * jnp.finfo(trial.dtype).eps * abs(found.here.objective)
        ratio = (found.here.objective - best.objective + rounding) / (last.promise + rounding)
        accepted = stored((ratio > 0) & jnp.isfinite(found.information.sum()) & ~strays)
        has_gained = accepted & (found.here.objective >= best.objective)
        best, quadratic = where(accepted, (found.here, _Quadratic.of(found)), (best, quadratic))
        # Nielsen's rule: the better the last promise was kept, the less damping. A step that loses
        # within rounding is taken, but damped, or float32 could swing to and fro for ever.
        change = jnp.where(
            has_gained, jnp.maximum(1 - (2 * ratio - 1) ** 3, 1 / self.growth), self.growth
        )
        damping = jnp.maximum(last.damping * change, self.least_damping)
        # Under `vmap` a fit that has stopped still steps, and must not keep the others waiting.
        # With no tolerance to meet, the point is only evaluated.
        moves = runs & (goal.tol < jnp.inf)
        damping = jnp.where(moves, damping, self.growth * self.most_damping)
        step = self._trusted(quadratic, damping, found.moving)

        exists = best.objective > -jnp.inf
        caution = jnp.minimum(step.damping / self.least_damping, self.most_caution)
        best = best._replace(remaining=jnp.where(exists, caution * step.decrement, jnp.inf))
        is_stuck = exists & moves & jnp.isnan(step.promise)  # As when a component has collapsed.
        best = best._replace(steps=jnp.where(is_stuck, goal.budget, best.steps).astype(jnp.int32))
        onward = best.theta + (quadratic.unit * step.move).reshape(trial.shape)
        is_last = goal.is_start & (best.remaining < goal.tol)
        best = best._replace(theta=jnp.where(is_last, onward, best.theta))
        return best, (jnp.where(exists, onward, inside), quadratic, step)

    def _trusted(self, quadratic: _Quadratic, damping: Float[Array, ""], moving: Any) -> _Step:
        """The step with the least further damping that climbs, and stays within reach."""
        _, gradient, information, box, reach, held = quadratic

        def damped(before: _Step) -> _Step:
            damping = before.damping * self.growth
            matrix = information + damping * jnp.eye(len(gradient), dtype=damping.dtype)
            full = linalg.solve_positive(matrix, gradient, moving)
            move = jnp.clip(full, *box)
            promise = (move * (gradient - (information * move).sum(1) / 2)).sum()
            return _Step(damping, move, promise, (gradient * jnp.where(held, move, full)).sum() / 2)

        def is_rash(step: _Step) -> Bool[Array, ""]:
            is_sound = (step.promise >= 0) & (abs(step.move) <= reach).all()
            return ~is_sound & (step.damping < self.most_damping)

        untried = _Step(damping / self.growth, gradient, damping + jnp.nan, damping)
        return lax.while_loop(is_rash, damped, varying_like(gradient, untried))

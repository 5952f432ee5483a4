"""The one loop. It is written for one fit, with one evaluation an iteration; `vmap` batches it."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxmix.tracing import varying_like

Theta = Float[Array, "k parameters"]

_HOPELESS_STEPS = 20
"""With no finite objective by now, a solver has halved its way back to the start for nothing."""


class Iterate(NamedTuple):
    """A point and what is known of it. A solver holds, and returns, the best that it has seen."""

    theta: Any
    objective: Any
    log_likelihood: Any
    entropy: Any
    mass: Any
    """Each component's expected count of rows."""
    remaining: Any = jnp.inf
    """An estimate of the objective that is still to be gained."""
    steps: Any = 0

    @staticmethod
    def unevaluated(theta: Float[Array, "*fits k parameters"]) -> "Iterate":
        zero = jnp.zeros_like(theta[..., 0, 0])
        known = zero - jnp.inf, zero + jnp.nan, zero, jnp.zeros_like(theta[..., 0])
        return Iterate(theta, *known, zero + jnp.inf, zero.astype(jnp.int32))


class Evaluation(NamedTuple):
    """What one pass over the data finds. A solver reads the fields that it needs."""

    here: Iterate
    proposal: Any
    """A feasible theta, uphill. A maximum is its own proposal."""
    metric: Theta
    """The diagonal of the information: a move δ is worth about ½ Σ metric · δ²."""
    gradient: Any = None
    project: Any = None
    """A function onto the constraints."""
    box: Any = None
    """The constraints as (2, k, parameters): low and high."""
    reach: Any = None
    """The longest move to trust in each parameter."""
    information: Any = None
    """Minus the Hessian, with theta flattened."""
    moving: Any = None
    """If given, only so many leading parameters are in use."""


class Goal(NamedTuple):
    """When to stop: once `remaining` is below `tol`, or after `budget` steps."""

    tol: Any
    budget: Any
    feasible: Any = True
    """If the start may break a constraint, it is stepped from but never returned."""
    is_start: Any = False
    """Whether the result only starts another run, so that its last step need not be evaluated."""
    relaxed: tuple[Any, Any] | None = None
    """A number of steps, and the looser `tol` that holds after them."""

    def is_met(self, best: Iterate) -> Bool[Array, "*fits"]:
        if self.relaxed is None:
            return best.remaining < self.tol
        steps, looser = self.relaxed
        return best.remaining < jnp.where(best.steps < steps, self.tol, looser)


Evaluate = Callable[[Theta, Bool[Array, ""]], Evaluation]
"""(theta, whether the fit is still running) -> evaluation. A GPU kernel skips fits that are not."""


class Solver(abc.ABC):
    """Hashable, so that a compiled program can be found by its solver."""

    needs_gradient: ClassVar[bool] = True

    def numbers(self, parameters: int) -> int:
        """About how many it holds for one fit, an evaluation's included."""
        return 16 * parameters

    @abc.abstractmethod
    def init(self, evaluate: Evaluate, theta: Theta, goal: Goal) -> Any:
        """The solver's own state."""

    @abc.abstractmethod
    def step(
        self, evaluate: Evaluate, best: Iterate, state: Any, goal: Goal
    ) -> tuple[Iterate, Any]:
        """The best point so far with its `remaining`, and the next state. A solver that can go no
        further may give up its budget, as `steps`.
        """


def is_running(best: Iterate, goal: Goal) -> Bool[Array, ""]:
    is_hopeless = (best.steps >= _HOPELESS_STEPS) & ~(best.objective > -jnp.inf)
    return (best.steps < goal.budget) & ~goal.is_met(best) & ~is_hopeless


@jax.named_scope("solver")
def solve(solver: Solver, evaluate: Evaluate, theta: Theta, goal: Goal) -> Iterate:
    def iterate(carry: tuple[Iterate, Any]) -> tuple[Iterate, Any]:
        best, state = solver.step(evaluate, *carry, goal)
        return best._replace(steps=jnp.maximum(carry[0].steps + 1, best.steps)), state

    start = varying_like(theta, (Iterate.unevaluated(theta), solver.init(evaluate, theta, goal)))
    return lax.while_loop(lambda carry: is_running(carry[0], goal), iterate, start)[0]

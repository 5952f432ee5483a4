"""What the stages of a search share: its static description, and one data set's arrays."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxmix.bounds import Box
from jaxmix.families import Family
from jaxmix.families.model import Conditions, Model, Named, Pass, Units
from jaxmix.observations import Data
from jaxmix.search import footprint
from jaxmix.search.backend import Backend
from jaxmix.search.retirement import for_running, narrowly
from jaxmix.search.settings import BLOCKS
from jaxmix.solvers import escalating
from jaxmix.solvers.loop import Evaluation, Goal, Iterate, Solver, Theta, solve
from jaxmix.tracing import varying_like
from jaxmix_kernels import Layout


class Options(NamedTuple):
    """The numbers that a user sets. They are arguments, so other values compile nothing."""

    seed: Any
    """The two words of a key."""
    prune: Any
    max_iter: Any
    tol: Any
    box: Box
    n_parameters: Any
    """For each order from 1 on; with variants, for each of those first."""
    init: Named | None
    setting: Any
    """The estimator's own, such as a bandwidth."""
    repeats: Any
    prunes_variants: Any = None
    """Whether an order may be left short because another variant is sure to beat it."""


class Problem(NamedTuple):
    """One standardised data set, ready for the solvers."""

    levels: tuple[Data, ...]
    """Coresets of growing size, and last the rows themselves."""
    n: Float[Array, ""]
    feasible: Bool[Array, "*variants max_k"]
    options: Options
    context: Any
    """The model's."""
    setting: Any
    """The objective's."""
    given: Float[Array, "2 k parameters"]
    """The starts that need no search: the one component, and `init`."""
    strength: Any = None
    """Where the model has variants, each one's."""


class Progress(NamedTuple):
    """Where each order stands between two stages."""

    fits: Iterate
    guarded: Bool[Array, " orders"]
    converged: Bool[Array, " orders"]
    pruned: Bool[Array, " orders"]
    needs_precision: Bool[Array, ""]
    on_ties: Any = None
    """After convergence, whether a fit owes its height to a component on one tied value."""


class Target(NamedTuple):
    """What one fit is evaluated on."""

    model: Model
    problem: Problem
    visits: tuple[tuple[Data, Pass], ...]
    level: Any
    """Which of `visits`. It is the same across a batch, so only that one is computed."""
    under: Conditions
    tol: Any = 0.0
    """What the solver is to reach. Anything that only steers it need be no more exact."""
    row_bytes: int | None = None
    """Those of a pass, where fits that run side by side are to be retired as they stop."""
    narrows: bool = False
    """Whether a long pass leaves out most of the padding, where they run in turn."""

    def over_data[Result](self, function: Callable[..., Result], *components: Any) -> Result:
        """Only `function` is compiled for each level; the solver round it is compiled once."""
        passes = [functools.partial(self.over, i, function) for i in range(len(self.visits))]
        return lax.switch(self.level, passes, *components)

    def over[Result](
        self, level: int, function: Callable[..., Result], *components: Any, is_wanted: Any = True
    ) -> Result:
        """`function(data, under, *components)`, which closes over no array. The components are on
        the first axis of each. Of a fit that has stopped, or is not wanted, the result is unused.
        """
        data, visit = self.visits[level]
        active = self.under.visit.active & is_wanted
        visit = self.under.visit._replace(tile=visit.tile, entropy=visit.entropy, active=active)
        under = self.under._replace(visit=visit)
        is_long = self.narrows and data.values.size >= BLOCKS.long
        if self.row_bytes is None and not is_long:
            return varying_like(data.values, function(data, under, *components))

        def of_fit(shared: tuple[Data, Conditions], own: tuple[Any, ...]) -> Result:
            (data, under), (live, *components) = shared, own
            return function(data, under._replace(live=live), *components)

        order, size = under.live.sum(dtype=jnp.int32), visit.tile or len(data)
        shared, own = (data, under), (under.live, *components)
        if self.row_bytes is None:
            found = narrowly(of_fit, shared, own, order)
        else:
            found = for_running(of_fit, shared, own, active * order, size * self.row_bytes)
        return varying_like(data.values, found)

    def box(self, theta: Theta, grain: Float[Array, " k"]) -> Float[Array, "2 k parameters"]:
        """The model's, beside plain weights, which have no limit."""
        anywhere = np.array([-np.inf, np.inf], theta.dtype)[:, None, None] + 0 * grain[:, None]
        box = jnp.concatenate([anywhere, self.model.box(theta[:, 1:], grain, self.under)], axis=2)
        return jnp.where(self.under.live[:, None], box, anywhere)

    def in_one_piece(self) -> "Target":
        """The last level, with no tiles and no GPU kernel, so that it can be differentiated."""
        data, visit = self.visits[-1]
        under = self.under._replace(visit=self.under.visit._replace(layout="xla", effort=None))
        visits = ((data, visit._replace(tile=None)),)
        return self._replace(visits=visits, level=0, under=under, row_bytes=None, narrows=False)


class Objective(abc.ABC):
    """What an estimator maximises. Hashable, like a solver.

    Attributes:
        is_likelihood: if not, it needs no guard, and has maxima of its own to be searched for.
        least_rows: a component whose weight is worth fewer is redundant.
        node_share: if given, the share of the tolerance to converge to on nodes.
    """

    is_likelihood: ClassVar[bool] = False
    least_rows: ClassVar[float] = 0.0
    node_share: ClassVar[float | None] = None

    def passes(self, model: Model) -> int:
        """The memory of an evaluation, as a number of E-steps."""
        return 1

    def setting(self, given: Any, data: Data, units: Units) -> Any:
        """`Options.setting` for this standardised data set."""
        return None

    @abc.abstractmethod
    def evaluate(self, theta: Theta, target: Target, gradient: bool) -> Evaluation:
        """A row of theta has a component's log weight, its gate slopes, and its free parameters."""


@dataclasses.dataclass(frozen=True)
class Search:
    """All that is static in a search. Every order is padded to `max_k` components.

    Attributes:
        init_k: the order that starts from `init`, or 0.
        init_alone: whether that start has no rivals.
        is_small: whether the fits are small, smooth and boxed enough for Newton's method.
        layouts: of the pass, for the starts and for convergence.
        dtypes: the precisions of the same two.
        fallback: the layouts to take if a kernel that the user did not ask for fails.
        is_retried: whether the host searches again, more precisely, a data set that needs it.
    """

    family: Family
    model: Model
    objective: Objective
    solver: Solver
    min_k: int
    max_k: int
    starts: int
    init_k: int
    init_alone: bool
    is_small: bool
    backend: Backend
    layouts: tuple[Layout, Layout]
    dtypes: tuple[Any, Any]
    fallback: tuple[Layout, Layout] | None = None
    is_retried: bool = False

    @property
    def orders(self) -> Int[np.ndarray, " max_k"]:
        return np.arange(1, self.max_k + 1, dtype=np.int32)

    @property
    def asked_orders(self) -> Int[np.ndarray, " orders"]:
        """Those below `min_k` serve only to make starts."""
        return self.orders[self.min_k - 1 :]

    @property
    def candidates(self) -> tuple[Int[np.ndarray, " fits"] | None, Int[np.ndarray, " fits"]]:
        """The variant, if there are any, and the order of each fit that was asked for."""
        if not (count := len(self.model.variants)):
            return None, self.asked_orders
        variants = np.arange(count, dtype=np.int32).repeat(len(self.asked_orders))
        return variants, np.tile(self.asked_orders, count)

    @property
    def nesting(self) -> Bool[np.ndarray, "variants variants"]:
        """Whether each variant contains each."""
        each = self.model.variants
        return np.array([[outer.contains(inner) for inner in each] for outer in each])

    def specialised(self, problem: Problem, variant: Any) -> Problem:
        """That of one variant, whose index may be traced; or with None, the same."""
        if variant is None:
            return problem
        return problem._replace(
            feasible=problem.feasible[variant],
            options=problem.options._replace(n_parameters=problem.options.n_parameters[variant]),
            context=self.model.specialised(problem.context, variant),
            strength=problem.strength[variant],
        )

    @property
    def is_local(self) -> bool:
        """Whether there is nothing to do but follow `init`."""
        return self.init_alone and self.min_k == self.max_k

    @property
    def mixing(self) -> int:
        """The leading columns of theta, which set the weights."""
        return 1 + self.model.form.widths[2]

    @property
    def parameters(self) -> int:
        """The size of one fit's theta."""
        return self.max_k * (self.mixing + self.model.size)


@dataclasses.dataclass(frozen=True)
class Stage:
    """One solver on one objective, taken through some of a problem's levels in turn."""

    search: Search
    objective: Objective
    solver: Solver
    levels: tuple[int, ...]
    smoothing: tuple[float, ...]
    layout: Layout
    is_wide: bool = False
    """Whether even a CPU takes its fits side by side: they are short, and cheap to pad."""
    entropy: bool = False
    """It is wanted only where the fits are final."""
    refines: bool = False

    def thinning(self, problem: Problem, turn: Any) -> Float[Array, ""]:
        return jnp.stack([problem.levels[level].thinning for level in self.levels])[turn]

    def strength(self, problem: Problem, turn: Any) -> Float[Array, ""]:
        """That of the guard, in the weights of the level."""
        rows = self.search.model.strength if problem.strength is None else problem.strength
        rows *= self.objective.is_likelihood
        return rows * problem.options.repeats * self.thinning(problem, turn)

    def row_bytes(self, itemsize: int) -> int:
        """What one fit's evaluation works in, for each row of a tile."""
        model = self.search.model
        each = footprint.of_row(model, self.search.max_k, self.layout, itemsize)
        return self.objective.passes(model) * each

    def fit_bytes(self, itemsize: int) -> int:
        """What one fit holds beside that."""
        return self.solver.numbers(self.search.parameters) * itemsize

    def target(self, problem: Problem, turn: Any, order: Any, guarded: Any) -> Target:
        search, distinct = self.search, sorted(set(self.levels))
        last, each = len(problem.levels) - 1, self.row_bytes(problem.n.dtype.itemsize)
        visits = tuple(
            (data, Pass(tile=search.backend.tile(data, self.is_wide, each), entropy=is_rows))
            for level in distinct
            for data, is_rows in [(problem.levels[level], self.entropy and level == last)]
        )
        strength = jnp.where(guarded & search.model.has_penalty, self.strength(problem, turn), 0)
        smoothing = jnp.asarray(self.smoothing, problem.n.dtype)[turn]
        in_turn = search.backend.in_turn
        visit = Pass(self.layout, smoothing=smoothing, refines=self.refines, in_turn=in_turn)
        if search.model.form.has_ties:
            is_averaged = problem.levels[0].averaged | (guarded & self.objective.is_likelihood)
            visit = visit._replace(averaging=is_averaged.astype(problem.n.dtype))
        under = Conditions(search.orders <= order, strength, problem.context, visit)
        level = jnp.asarray([distinct.index(level) for level in self.levels], jnp.int32)[turn]
        # A CPU takes its fits in turn, and the Mosaic kernels skip those that have stopped.
        row_bytes = None if in_turn or self.layout == "mosaic" else each
        target = Target(search.model, problem, visits, level, under, row_bytes=row_bytes)
        return target._replace(narrows=in_turn)

    def solve(
        self, problem: Problem, turn: Any, order: Any, guarded: Any, theta: Theta, goal: Goal
    ) -> Iterate:
        target = self.target(problem, turn, order, guarded)._replace(tol=goal.tol)

        def evaluate(theta: Theta, active: Bool[Array, ""], effort: Any = 0) -> Evaluation:
            visit = target.under.visit._replace(active=active, effort=effort)
            under, needed = target.under._replace(visit=visit), self.solver.needs_gradient
            return self.objective.evaluate(theta, target._replace(under=under), needed)

        if not self.search.model.has_constraints and problem.options.box.min_weight is None:
            goal = goal._replace(feasible=True)
        if self.entropy and self.search.model.is_rough and theta.dtype == np.float64:
            return escalating.solve(self.solver, evaluate, theta, goal)
        return solve(self.solver, evaluate, theta, goal)


def searching(function: Callable[..., Progress]) -> Callable[..., Progress]:
    """A stage's loops, which are never differentiated. Under a caller's `vmap`, a CPU takes the
    data sets through them in turn, and so pays for no branch or step that only others need.
    """

    @functools.wraps(function)
    def run(stage: Stage, *arrays: Any) -> Progress:
        of_arrays: Any = functools.partial(function, stage)
        if stage.search.backend.in_turn:
            of_arrays = jax.custom_batching.sequential_vmap(jax.jit(of_arrays))
        return of_arrays(*lax.stop_gradient(arrays))

    return run

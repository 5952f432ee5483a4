"""Rounds of short runs that find each order's maximum, from the lowest order up and back again."""

import dataclasses
import functools
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxmix.search import degeneracy
from jaxmix.search.problem import Problem, Progress, Search, Stage
from jaxmix.search.pruning import ranking
from jaxmix.search.settings import CORESETS, GUARD, ROUNDS, STARTS
from jaxmix.search.starts import Starts, Thetas, uniforms_for
from jaxmix.solvers.loop import Goal, Iterate
from jaxmix.tracing import cast, varying_like, where


class _State(NamedTuple):
    fits: Iterate
    """Each order's best so far. It has mass once it exists, and a log-likelihood once it has been
    evaluated on the current level.
    """
    stale: Bool[Array, " max_k"]
    """Whether a neighbour has found better since the order's last round."""
    rounds: Int[Array, " max_k"]
    due: Bool[Array, " max_k"]
    is_brief: Bool[Array, " max_k"]


def multistart(stage: Stage, problem: Problem, before: Progress | None) -> Progress:
    """A round runs an order's incumbent beside splits and merges of its neighbours, and keeps the
    best. The lowest stale order goes next. A second level, where more rows can show a component
    that a subsample could not, begins at the leader and goes up for as long as the lead does.
    """
    search, problem = stage.search, lax.stop_gradient(problem)

    def on_level(carry: tuple[Iterate, Array], turn: Array) -> tuple[tuple[Iterate, Array], None]:
        (before, first), rounds = carry, _Rounds(stage, problem, turn)
        # A level that holds few more rows than the first has little more to show.
        is_visited = (turn == 0) | (problem.levels[0].thinning > CORESETS.least_thinning)
        fits = before._replace(log_likelihood=before.log_likelihood + jnp.nan)
        stale = is_visited & (search.orders == first)
        state = _State(fits, stale, 0 * fits.steps, stale & problem.feasible, stale & (turn > 0))
        fits = lax.while_loop(lambda state: state.due.any(), rounds.run, state).fits
        leader = ranking(search, problem, fits.log_likelihood, rounds.thinning).leader
        return where(is_visited, (fits, leader), carry), None

    start = varying_like(problem.n, _beginning(search, problem, before))
    (fits, leader), _ = lax.scan(on_level, start, jnp.arange(len(stage.levels), dtype=jnp.int32))
    flag = (
        _needs_precision(stage, problem, fits, leader) if before is None else before.needs_precision
    )
    nowhere = jnp.zeros_like(problem.feasible)
    return Progress(fits._replace(steps=0 * fits.steps), nowhere, nowhere, flag)


def _beginning(search: Search, problem: Problem, before: Progress | None) -> tuple[Iterate, Array]:
    """The incumbents, and the order of the first round."""
    orders, n = search.orders, problem.n

    def given(theta: Array, k: int) -> Iterate:
        fits = Iterate.unevaluated(jnp.broadcast_to(theta, (search.max_k, *theta.shape)))
        return fits._replace(mass=n / k * ((orders[:, None] == k) & (orders <= k)))

    if before is None:
        fits, first = given(problem.given[0], 1), search.init_k if search.is_local else 1
    else:
        fits, first = cast(before.fits, n.dtype), search.min_k
    if search.init_k:
        is_init = jnp.asarray(orders == search.init_k)
        fits = where(is_init, given(problem.given[1], search.init_k), fits)
    return fits, jnp.int32(first)


def _needs_precision(stage: Stage, problem: Problem, fits: Iterate, leader: Array) -> Array:
    """Past the leader a narrow component is chance: a real one would have taken the lead."""
    search, model = stage.search, stage.search.model
    free = fits.theta[..., search.mixing :]
    is_narrow = jax.vmap(lambda free: model.is_unresolved(free, stage.layout))(free)
    has_narrow = (is_narrow & (fits.mass > GUARD.real * model.rows_needed(1))).any(1)
    has_failed = ~jnp.isfinite(fits.objective) & (search.orders >= search.min_k)
    return (problem.feasible & (has_failed | (has_narrow & (search.orders <= leader)))).any()


@dataclasses.dataclass(frozen=True)
class _Rounds:
    """Those on one level."""

    stage: Stage
    problem: Problem
    turn: Int[Array, ""]

    @property
    def thinning(self) -> Float[Array, ""]:
        return self.stage.thinning(self.problem, self.turn)

    def run(self, state: _State) -> _State:
        search, index = self.stage.search, state.due.argmax().astype(jnp.int32)
        thetas, runs, has_incumbent = self._starts(state, index)
        steps = jnp.where(state.rounds[index] == 0, ROUNDS.first_steps, ROUNDS.later_steps)
        steps = jnp.where(state.is_brief[index], ROUNDS.brief_steps, steps)
        rivals = self._rivals(thetas, runs & state.due.any(), index + 1, steps)
        merit = self._merit(rivals, index + 1)
        best, lead = merit.argmax(), merit.max() - merit[0]
        is_replaced = (search.orders == index + 1) & (merit.max() > -jnp.inf)
        winner = jax.tree.map(lambda leaf: leaf[best][None], rivals)
        fits = where(is_replaced, winner, state.fits)
        return self._scheduled(state, index, fits, jnp.where(has_incumbent, lead, jnp.inf))

    def _scheduled(self, before: _State, index: Array, fits: Iterate, gain: Array) -> _State:
        """The state after a round in which this order gained so much over its incumbent."""
        search, orders, is_first_level = self.stage.search, self.stage.search.orders, self.turn == 0
        ranked = ranking(search, self.problem, fits.log_likelihood, self.thinning)
        # Past the leader, a gain is of interest only if it closes much of the gap.
        worth = ROUNDS.worthwhile_gain + (index >= ranked.leader) * ranked.behind[index] / 2
        improved = gain > worth * self.thinning
        was_new = jnp.isnan(before.fits.log_likelihood)[index]
        is_usable, is_new = self._is_usable(fits), jnp.isnan(fits.log_likelihood)

        # No order above the top one will send it into another round.
        again = (improved & (index + 1 == search.max_k)) | (was_new & ~is_usable[index])
        stale = jnp.where(orders == index + 1, again, before.stale)
        stale |= ((orders == index) & improved) | ((orders == index + 2) & (improved | was_new))
        # An `init` that left a component empty needs the orders below after all.
        stale |= (orders == 1) & is_new & ~is_usable[index] & (fits.mass.sum(1)[index - 1] == 0)

        is_near = jnp.where(is_first_level, ranked.matters, orders <= ranked.leader + 1)
        is_needed = orders >= search.min_k - 1
        is_open = is_needed & (orders > 1) & ~self._is_closed & (search.starts > 1)
        is_wanted = jnp.where(is_new, is_first_level | is_near, is_near & is_open) | ~is_usable
        rounds = before.rounds + (orders == index + 1)
        due = stale & is_wanted & self.problem.feasible & (rounds < ROUNDS.most)
        is_far = ~ranked.matters & ~jnp.append(True, ranked.matters[:-1])
        return _State(fits, stale, rounds, due, (is_far & is_first_level) | ~is_needed)

    @property
    def _is_closed(self) -> Bool[np.ndarray, " max_k"]:
        search = self.stage.search
        return (search.orders == search.init_k) & search.init_alone

    def _is_usable(self, fits: Iterate) -> Bool[Array, " max_k"]:
        """Under another objective, an `init` with no rivals may end on a plateau, and stays."""
        orders = self.stage.search.orders
        is_full = ~degeneracy.has_empty(fits.mass, orders[:, None] >= orders)
        return is_full if self.stage.objective.is_likelihood else is_full | self._is_closed

    def _starts(
        self, state: _State, index: Int[Array, ""]
    ) -> tuple[Thetas, Bool[Array, " starts"], Bool[Array, ""]]:
        """The incumbent and the merges, where there are any, push out the least likely splits."""
        search, problem, fits = self.stage.search, self.problem, state.fits
        lap, places = state.rounds[index], np.arange(search.starts)
        strength = self.stage.strength(problem, 0)
        uniforms = uniforms_for(
            problem.options.seed, (index, lap, self.turn), sum(search.model.form.widths) + 2
        )
        coarse = problem.levels[0]
        starts = Starts(search, coarse, problem.context, strength, index + 1, lap, uniforms)
        sides = index + np.array([-1, 1], np.int32)
        neighbours = jax.tree.map(lambda leaf: leaf[sides.clip(0, search.max_k - 1)], fits)
        has_below, has_above = (sides >= 0) & (sides < search.max_k) & (neighbours.mass.sum(1) > 0)
        both = neighbours, jax.vmap(starts.posterior)(neighbours)
        (below, of_below), (above, of_above) = (jax.tree.map(itemgetter(i), both) for i in (0, 1))

        is_usable = self._is_usable(fits)[index]
        has_incumbent = is_usable | ~has_below
        thetas = starts.grown(below, of_below)
        if count := search.starts // STARTS.per_merge:
            merges = starts.merges(above, of_above, count)
            thetas = jnp.where(has_above, jnp.concatenate([merges, thetas[:-count]]), thetas)
        with_incumbent = jnp.concatenate([fits.theta[index][None], thetas[:-1]])
        thetas = jnp.where(has_incumbent, with_incumbent, thetas)
        is_contested = has_below & ~(jnp.asarray(self._is_closed)[index] & is_usable)
        return thetas, is_contested | (places == 0), has_incumbent

    def _rivals(self, thetas: Thetas, runs: Array, order: Array, steps: Array) -> Iterate:
        stage, problem = self.stage, self.problem
        steps = jnp.minimum(
            steps if stage.is_wide else ROUNDS.slow_steps, problem.options.max_iter + 1
        )

        def run(theta: Array, runs: Array) -> Iterate:
            goal = Goal(ROUNDS.tol * self.thinning, runs * steps, feasible=False)
            return stage.solve(problem, self.turn, order, True, theta, goal)

        each = jax.vmap(run) if stage.is_wide else functools.partial(stage.search.backend.map, run)
        return each(thetas, runs)

    def _merit(self, rivals: Iterate, order: Array) -> Float[Array, " starts"]:
        """The objective without the guard's penalty, less the handicap. A start with an empty
        component, or with a spike that no penalty holds back, counts only if all are so.
        """
        search, strength = self.stage.search, self.stage.strength(self.problem, self.turn)
        live, log_volume = search.orders <= order, degeneracy.log_scales(search, rivals).sum(-1)
        value = rivals.log_likelihood if self.stage.objective.is_likelihood else rivals.objective
        merit = value - degeneracy.handicap(rivals.mass, log_volume, live, strength)
        is_regular = jnp.isfinite(merit) & ~degeneracy.has_empty(rivals.mass, live)
        if not search.model.has_penalty:
            is_regular &= ~degeneracy.has_spike(rivals.mass, live, strength)
        return jnp.where(is_regular | (jnp.isfinite(merit) & ~is_regular.any()), merit, -jnp.inf)

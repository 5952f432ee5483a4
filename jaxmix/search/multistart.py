"""Rounds of short runs that find each order's maximum. An order is grown from the one below and
owes nothing to those above, so its fit does not depend on which others are asked for.
"""

import dataclasses
import functools
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxmix.search import degeneracy, footprint
from jaxmix.search.posterior import Posterior
from jaxmix.search.problem import Problem, Progress, Search, Stage, searching
from jaxmix.search.pruning import ranking
from jaxmix.search.settings import GUARD, ROUNDS, STARTS
from jaxmix.search.starts import Starts, Thetas, uniforms_for
from jaxmix.solvers.loop import Goal, Iterate
from jaxmix.tracing import any_in_batch, cast, varying_like, where


class _State(NamedTuple):
    fits: Iterate
    """Each order's best so far. It has mass once it exists, and a log-likelihood once it has been
    evaluated on the current level.
    """
    first: Int[Array, ""]
    """The lowest order that has rounds on this level."""
    laps: Int[Array, " max_k"]
    """The rounds that it has had there, a brief one aside. Each block of starts counts as one."""
    is_doubted: Bool[Array, ""]
    """Whether an earlier block of this round's starts has earned another round."""
    settled: Bool[Array, " max_k"]
    needed: Bool[Array, " max_k"]
    """The others are being pruned, and have one brief round on the first level."""
    is_probing: Bool[Array, ""]
    """Whether the finer level has yet to show anything that the first did not."""


@searching
def multistart(stage: Stage, problem: Problem, before: Progress | None) -> Progress:
    """An order's first round splits the components of the order below. Its later ones run the
    winner beside swaps of its own components, for as long as those gain.

    A second, finer level can show a component that the first could not. Its rounds also insert
    tight clusters, and begin at the lowest order that stands to gain from them.
    """
    search = stage.search
    given, first = _beginning(search, problem, before)
    nowhere = jnp.zeros_like(problem.feasible)

    def on_level(before: _State, turn: Array) -> tuple[_State, None]:
        rounds = _Rounds(stage, problem, turn, before.needed & (turn > 0), given)
        fits = before.fits._replace(log_likelihood=before.fits.log_likelihood + jnp.nan)
        first = jnp.maximum(before.first, 1 + turn)  # One component has nothing to search for.
        start = _State(fits, first, 0 * before.laps, nowhere[0], nowhere, before.needed, turn > 0)
        start = varying_like(problem.n, start)
        return lax.while_loop(lambda state: rounds.due(state).any(), rounds.run, start), None

    start = _State(given, first, 0 * given.steps, nowhere[0], nowhere, ~nowhere, nowhere[0])
    turns = jnp.arange(len(stage.levels), dtype=jnp.int32)
    end, _ = lax.scan(on_level, varying_like(problem.n, start), turns)
    fits, needed = end.fits, end.needed
    flag = (
        _needs_precision(stage, problem, fits, needed) if before is None else before.needs_precision
    )
    return Progress(fits._replace(steps=0 * fits.steps), nowhere, nowhere, ~needed, flag)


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


def _needs_precision(stage: Stage, problem: Problem, fits: Iterate, needed: Array) -> Array:
    """In a pruned order a narrow component is chance: a real one would have taken the lead."""
    search, model = stage.search, stage.search.model
    free = fits.theta[..., search.mixing :]
    is_narrow = jax.vmap(lambda free: model.is_unresolved(free, stage.layout))(free)
    has_narrow = (is_narrow & (fits.mass > GUARD.real * model.rows_needed(1))).any(1)
    has_failed = ~jnp.isfinite(fits.objective) & (search.orders >= search.min_k)
    return (problem.feasible & (has_failed | (has_narrow & needed))).any()


@dataclasses.dataclass(frozen=True)
class _Rounds:
    """Those on one level."""

    stage: Stage
    problem: Problem
    turn: Int[Array, ""]
    kept: Bool[Array, " max_k"]
    """The orders that the level before needed."""
    given: Iterate
    """The fits that the stage began with."""

    @property
    def thinning(self) -> Float[Array, ""]:
        return self.stage.thinning(self.problem, self.turn)

    @property
    def blocks(self) -> int:
        """Many starts take their round in so many parts, each beside the best so far."""
        return -(-self.stage.search.starts // footprint.starts_at_once(self.stage.search.starts))

    def due(self, state: _State) -> Bool[Array, " max_k"]:
        is_new = jnp.isnan(state.fits.log_likelihood) & (self.turn == 0)
        is_open = (self.stage.search.orders >= state.first) & self.problem.feasible
        return ~state.settled & is_open & (is_new | state.needed)

    def run(self, state: _State) -> _State:
        """A round of the lowest order that is due."""
        search, index = self.stage.search, self.due(state).argmax().astype(jnp.int32)
        starts, incumbent = self._starts(state, index)
        if len(self.stage.levels) == 1:
            return self._round(state, starts, incumbent, None, self.due(state).any())

        n, count = self.problem.n, min(STARTS.insertions, search.starts - 1)
        blank = varying_like(n, (state.fits.theta[:1].repeat(count, 0), n, n < 0))
        probe = functools.partial(self._probe, starts, incumbent, count)
        inserted, height, is_promising = lax.cond(self.turn > 0, probe, lambda: blank)
        is_own = search.orders == index + 1
        heights = jnp.where(is_own, height, state.fits.log_likelihood)
        passed = state._replace(
            fits=state.fits._replace(log_likelihood=heights), settled=state.settled | is_own
        )
        has_round = (is_promising | ~state.is_probing) & self.due(state).any()
        a_round = functools.partial(self._round, state, starts, incumbent, inserted, has_round)
        return where(has_round, lax.cond(any_in_batch(has_round), a_round, lambda: passed), passed)

    def _probe(self, starts: Starts, incumbent: Iterate, count: int) -> tuple[Thetas, Array, Array]:
        """On the finer level: the best insertions, the incumbent's log-likelihood, and whether an
        insertion gains more over the order below than the incumbent does.
        """
        stage, problem, size = self.stage, self.problem, 1 + self.stage.search.model.size
        data = problem.levels[stage.levels[1]]
        finer = dataclasses.replace(starts, data=data, strength=stage.strength(problem, 1))
        thetas, gain = finer.inserted(count)
        height = Posterior.of(stage.search, incumbent, data, problem.context).log_likelihood
        own = height - finer.posterior.log_likelihood
        least = STARTS.promising * size / 2 * jnp.log(problem.n) * self.thinning
        # Merely refitting on more rows gains about this much.
        refitting = size * (problem.levels[0].thinning - self.thinning)
        return thetas, height, gain > jnp.where(own > least, own + refitting, least)

    def _starts(self, state: _State, index: Array) -> tuple[Starts, Iterate]:
        """The round's, and the incumbent, which has no mass if there is none."""
        search, problem, lap = self.stage.search, self.problem, state.laps[index]
        # A brief round leaves no trace, so pruning changes no order that is needed after all.
        own = where((lap == 0) & (self.turn == 0), self.given, state.fits)
        incumbent = jax.tree.map(itemgetter(index), own)
        lower = state.fits if self.stage.objective.is_likelihood else self.given
        below = jax.tree.map(itemgetter(jnp.maximum(index - 1, 0)), lower)
        is_swap = (lap >= self.blocks) & (index > 1) & self._is_usable(own)[index]
        count = sum(search.model.form.widths) + 2
        return Starts(
            search,
            problem.levels[0],
            problem.context,
            self.stage.strength(problem, 0),
            index + 1,
            lap,
            uniforms_for(problem.options.seed, (index, lap, self.turn), count),
            where(is_swap, incumbent, below),
            is_swap,
        ), incumbent

    def _round(
        self,
        state: _State,
        starts: Starts,
        incumbent: Iterate,
        inserted: Thetas | None,
        is_wanted: Bool[Array, ""],
    ) -> _State:
        """Insertions and the incumbent, where there are any, push out the least likely splits.
        In a batch, a data set for which the round is not wanted runs no start.
        """
        search, order, index = self.stage.search, starts.order, starts.order - 1
        has_base, is_full = (order > 1) & (starts.base.mass.sum() > 0), state.needed[index]
        alone = incumbent.theta[None].repeat(footprint.starts_at_once(search.starts), 0)
        alone = varying_like(self.problem.n, alone)
        thetas = lax.cond(any_in_batch(has_base), starts.grown, lambda: alone)
        if inserted is not None:
            thetas = _led_by(inserted, thetas, self.turn > 0)
        is_usable = self._is_usable(jax.tree.map(lambda leaf: leaf[None], incumbent))[index]
        has_incumbent = is_usable | ~has_base
        thetas = _led_by(incumbent.theta[None], thetas, has_incumbent)
        is_contested = has_base & ~(jnp.asarray(self._is_closed)[index] & is_usable)

        steps = jnp.where(has_incumbent, ROUNDS.later_steps, ROUNDS.first_steps)
        is_fine = (self.turn > 0) & (search.model.coreset == "nodes")
        steps = jnp.where(is_fine, ROUNDS.fine_steps, steps)
        runs = (is_contested | (np.arange(len(thetas)) == 0)) & is_wanted
        rivals = self._rivals(thetas, runs, order, jnp.where(is_full, steps, ROUNDS.brief_steps))
        strength, is_own = self.stage.strength(self.problem, self.turn), search.orders == order
        merit = degeneracy.merit(self.stage, self.problem, rivals, order, strength)
        winner = jax.tree.map(lambda leaf: leaf[merit.argmax()][None], rivals)
        exists = merit.max() > -jnp.inf
        fits = where(is_own & exists, winner, state.fits)

        is_level = merit.max() - merit <= ROUNDS.worthwhile_gain * self.thinning
        is_confirmed = jnp.where(has_incumbent, is_level[0], is_level.sum() >= ROUNDS.quorum)
        is_doubted = state.is_doubted | (is_contested & (search.starts > 1) & ~is_confirmed)
        is_midway = is_contested & is_full & ((starts.lap + 1) % self.blocks > 0)
        again = is_doubted | is_midway | (~self._is_usable(fits)[index] & (starts.lap == 0))
        laps = state.laps + (is_own & is_full)
        is_done = jnp.where(is_full, ~again | (laps >= ROUNDS.most * self.blocks), ~exists)
        needed = ranking(search, self.problem, fits.log_likelihood, self.thinning).needed
        # Among tight clusters, it can take two more components to gain anything.
        needed |= self.kept | (is_fine & jnp.roll(needed, 1))
        settled = state.settled | (is_own & is_done)
        # An `init` that left a component empty needs the orders below after all.
        is_stuck = search.is_local & ~has_base & ~self._is_usable(fits)[index] & (state.first > 1)
        return _State(
            fits,
            jnp.where(is_stuck, 1, state.first),
            laps,
            is_doubted & is_midway,
            settled,
            needed,
            state.is_probing & False,
        )

    @property
    def _is_closed(self) -> Bool[np.ndarray, " max_k"]:
        search = self.stage.search
        return (search.orders == search.init_k) & search.init_alone

    def _is_usable(self, fits: Iterate) -> Bool[Array, " max_k"]:
        """Under another objective, an `init` with no rivals may end on a plateau, and stays."""
        orders = self.stage.search.orders
        is_full = ~degeneracy.has_empty(fits.mass, orders[:, None] >= orders)
        return is_full if self.stage.objective.is_likelihood else is_full | self._is_closed

    def _rivals(self, thetas: Thetas, runs: Array, order: Array, steps: Array) -> Iterate:
        stage, problem = self.stage, self.problem
        steps = jnp.minimum(
            steps if stage.is_wide else ROUNDS.slow_steps, problem.options.max_iter + 1
        )

        def run(theta: Array, runs: Array) -> Iterate:
            goal = Goal(ROUNDS.tol * self.thinning, runs * steps, feasible=False)
            return stage.solve(problem, self.turn, order, True, theta, goal)

        backend, each = stage.search.backend, stage.fit_bytes(thetas.dtype.itemsize)
        if stage.is_wide:
            return backend.in_blocks(jax.vmap(run), thetas, runs, each=each)
        return backend.map(run, thetas, runs, each=each)


def _led_by(leaders: Thetas, thetas: Thetas, condition: Array) -> Thetas:
    return jnp.where(condition, jnp.concatenate([leaders, thetas[: -len(leaders)]]), thetas)

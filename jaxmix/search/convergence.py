"""Each order's best start converges on ever finer levels, and at last on the rows."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxmix.search import degeneracy, ties, variants
from jaxmix.search.problem import Problem, Progress, Search, Stage, searching
from jaxmix.search.pruning import ranking
from jaxmix.search.settings import CONVERGENCE, PRUNING, ROUNDS
from jaxmix.solvers import implicit
from jaxmix.solvers.loop import Evaluation, Goal, Iterate, Theta
from jaxmix.solvers.newton import Newton
from jaxmix.tracing import cast, varying_like, where


class _State(NamedTuple):
    fits: Iterate
    anchor: Iterate
    """Each fit's last point that is known not to have collapsed."""
    guarded: Bool[Array, " orders"]
    """Whether it has gone back to that, and keeps the guard."""
    is_sure: Bool[Array, " orders"]
    """Whether the anchor is itself the guarded maximum on the rows."""
    feasible: Bool[Array, " orders"]
    """Whether it is known to meet the constraints in this precision."""
    needed: Bool[Array, " orders"]
    """The others are only evaluated."""
    spare: Bool[Array, " orders"]
    """Whether it is needed only for as long as it is cheap."""
    pending: Bool[Array, " orders"]
    charge: Float[Array, " orders"]
    """For components on one tied value."""
    inherited: Any = None
    """Among variants, the height of the last fit that it went on from in place of its own."""


def converge(stage: Stage, problem: Problem, before: Progress) -> Progress:
    """The orders that were asked for converge without the guard, or with it if a component would
    collapse. A pruned order that proves able to win goes on too.
    """
    search, found = stage.search, _converged(stage, problem, before)
    if search.model.variants:
        return variants.no_worse_than_within(search, problem.options.tol, found)
    of_order = jax.vmap(functools.partial(differentiable, stage, problem))
    orders = jnp.asarray(search.asked_orders)
    return found._replace(fits=of_order(orders, found.guarded, found.fits))


@searching
def _converged(stage: Stage, problem: Problem, before: Progress) -> Progress:
    search = stage.search
    of_variant, orders = search.candidates
    fits = jax.tree.map(lambda leaf: leaf[-len(orders) :], before.fits)
    fits = cast(fits, problem.n.dtype)
    wanted = problem.feasible[..., search.min_k - 1 :].ravel() & jnp.isfinite(fits.objective)
    if search.is_retried:
        wanted &= ~before.needs_precision

    def on_level(state: _State, turn: Int[Array, ""]) -> tuple[_State, None]:
        attempt = functools.partial(_attempt, stage, problem, turn)
        state = state._replace(pending=wanted & jnp.isfinite(state.fits.objective))
        return lax.while_loop(lambda state: state.pending.any(), attempt, state), None

    needed, nowhere = ~before.pruned[-len(orders) :], wanted & False
    # Until the orders are ranked again, the last one that is needed is taken for the spare one.
    spare = ~jnp.roll(needed, -1) | (orders == search.max_k)
    spare &= (orders > search.min_k) & problem.options.prune
    uncharged = jnp.zeros_like(fits.objective)
    start = _State(fits, fits, nowhere, nowhere, nowhere, needed, spare, wanted, uncharged)
    if of_variant is not None:
        start = start._replace(inherited=jnp.full_like(fits.objective, -jnp.inf))
    start = varying_like(problem.n, start)
    end, _ = lax.scan(on_level, start, jnp.arange(len(stage.levels), dtype=jnp.int32))

    fits = end.fits._replace(objective=jnp.where(wanted, end.fits.objective, -jnp.inf))
    is_held = end.guarded & (not search.model.has_penalty)
    converged = is_held | (fits.remaining < problem.options.tol)
    on_ties = ties.is_unearned(search, problem, end.fits.log_likelihood, end.charge)
    pruned = ~end.needed | (end.spare & ~converged & (fits.steps < problem.options.max_iter))
    return Progress(fits, end.guarded, converged, pruned, before.needs_precision, on_ties)


def differentiable(
    stage: Stage, problem: Problem, order: Any, guarded: Any, maximum: Iterate
) -> Iterate:
    """With the implicit derivatives of a maximum on the rows."""
    inputs = problem, order, guarded, jnp.isfinite(maximum.objective)
    return implicit.as_function_of(functools.partial(_on_rows, stage), inputs, maximum)


def _on_rows(stage: Stage, theta: Theta, inputs: tuple[Problem, Any, Any, Any]) -> Evaluation:
    """An order with no fit depends on nothing."""
    problem, order, guarded, exists = inputs
    problem = where(exists, problem, lax.stop_gradient(problem))
    target = stage.target(problem, -1, order, guarded).in_one_piece()
    return stage.objective.evaluate(theta, target, gradient=False)


def _attempt(stage: Stage, problem: Problem, turn: Int[Array, ""], state: _State) -> _State:
    """One run of the solver for each pending order."""
    search, before, most = stage.search, state.fits, problem.options.max_iter
    (of_variant, orders), thinning = search.candidates, stage.thinning(problem, turn)
    is_coreset = jnp.asarray(np.array(stage.levels) < len(problem.levels) - 1)[turn]
    # A subsample shows chance clusters that the rows do not, so there the guard stays on.
    is_thinned = is_coreset & (search.model.coreset == "subsample")

    tol = problem.options.tol
    on_nodes = tol * (stage.objective.node_share or CONVERGENCE.node_share)
    on_coreset = jnp.where(is_thinned, jnp.maximum(tol, ROUNDS.tol) * thinning, on_nodes)
    tol = jnp.where(is_coreset, on_coreset, tol)
    if isinstance(stage.solver, Newton):  # One Gaussian has a closed form, which nodes share.
        is_exact = (orders == 1) & (is_coreset == (search.model.coreset == "nodes"))
        tol = jnp.where(is_exact, jnp.minimum(tol, jnp.finfo(tol.dtype).eps), tol)

    # With no penalty to converge under, a fit that would collapse is left at its anchor.
    is_held = state.guarded & (not search.model.has_penalty)
    allowed = jnp.where(is_held, 0, jnp.maximum(most - before.steps, 0))
    if search.model.imputes:  # A collapse is then slow, so it is looked for on the way.
        lap = jnp.maximum(before.steps, CONVERGENCE.first_lap)
        allowed = jnp.where(state.guarded | is_coreset, allowed, jnp.minimum(allowed, lap))
    # A first step that is not kept, and the evaluation of the last, are not counted.
    budget, is_start = state.pending * (allowed + 2), state.needed & is_coreset
    aim = jnp.where(state.needed, tol, jnp.inf)
    relaxed = _relaxed(search, problem, state.spare, aim, before.steps - 2)
    goal = Goal(aim, budget, state.feasible, is_start, relaxed)

    def solve(variant: Any, *fit: Any) -> Iterate:
        return stage.solve(search.specialised(problem, variant), turn, *fit)

    each, guarded = stage.fit_bytes(tol.dtype.itemsize), state.guarded | is_thinned
    after = search.backend.map(solve, of_variant, orders, guarded, before.theta, goal, each=each)
    after = after._replace(steps=jnp.minimum(before.steps + jnp.maximum(after.steps - 2, 1), most))
    fits = where(state.pending, after, before)

    collapsed = state.pending & ~state.guarded & ~is_thinned & stage.objective.is_likelihood
    strength = stage.strength(problem, turn)
    strength = strength if of_variant is None else strength[of_variant, None]
    collapsed &= degeneracy.has_collapsed(search, problem, state.anchor, fits, strength)
    heights = jnp.where(collapsed, jnp.nan, fits.log_likelihood)
    is_new = state.pending & ~is_coreset
    charge = jnp.where(is_new, ties.charges(stage, problem, fits, is_wanted=is_new), state.charge)
    on_ties = ties.is_unearned(search, problem, heights, charge)
    _, needed, spare = ranking(search, problem, jnp.where(on_ties, jnp.nan, heights), thinning)
    is_met = Goal(tol, most, relaxed=_relaxed(search, problem, spare, tol, 0)).is_met(fits)
    is_short = needed & ~is_met & (fits.steps < most) & ~is_held
    feasible = (state.feasible | state.pending) & ~collapsed
    # A real cluster shrinks too, from an anchor that a coreset kept wide. So it is tried again.
    lifts = (
        state.guarded & ~state.is_sure & ~is_held & ~is_coreset & (fits.remaining < tol) & needed
    )
    state = _State(
        where(collapsed, state.anchor, fits),
        where(is_thinned | lifts, fits, state.anchor),
        (state.guarded | collapsed) & ~lifts,
        state.is_sure | lifts,
        feasible,
        needed,
        spare,
        collapsed | lifts | (is_short & feasible & jnp.isfinite(fits.objective)),
        charge,
        state.inherited,
    )
    return state if of_variant is None else _inheriting(search, state, tol, ~is_coreset, on_ties)


def _relaxed(search: Search, problem: Problem, spare: Array, tol: Array, taken: Any) -> Any:
    """For fits that have `taken` some steps. On nodes, steps are cheap however long the data is."""
    if search.model.coreset == "nodes":
        return None
    if search.model.is_rough:
        return PRUNING.spare_box_steps - taken, jnp.where(spare, jnp.inf, tol)
    steps = jnp.maximum(PRUNING.spare_rows / problem.n, PRUNING.spare_steps) - taken
    sizes, count = problem.options.n_parameters, len(search.asked_orders)
    charge = (sizes[..., -1] - sizes[..., 0]) / max(search.max_k - 1, 1) / 2 * jnp.log(problem.n)
    return steps, jnp.maximum(tol, spare * PRUNING.spare_share * charge.ravel().repeat(count))


def _inheriting(
    search: Search, state: _State, tol: Array, is_on_rows: Array, on_ties: Array
) -> _State:
    """A fit that has ended below one of a variant nested in its own goes on from there."""
    inner = variants.best_within(search, state.fits, on_ties)
    is_below = inner.log_likelihood > jnp.maximum(state.fits.log_likelihood, state.inherited) + tol
    goes = (
        is_on_rows & state.needed & ~state.pending & is_below & jnp.isfinite(state.fits.objective)
    )
    return state._replace(
        fits=where(goes, inner, state.fits),
        anchor=where(goes, inner, state.anchor),
        guarded=state.guarded & ~goes,
        is_sure=state.is_sure & ~goes,
        pending=state.pending | goes,
        inherited=jnp.where(goes, inner.log_likelihood, state.inherited),
    )

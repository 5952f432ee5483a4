"""The whole search: its stages, and their order."""

import dataclasses
from collections.abc import Callable
from typing import Any

from jaxmix.observations import Data
from jaxmix.search import backend, coreset, variants
from jaxmix.search.convergence import converge
from jaxmix.search.curvature import Curvature
from jaxmix.search.finishing import finish
from jaxmix.search.likelihood import Likelihood
from jaxmix.search.multistart import multistart
from jaxmix.search.preparation import Origin, prepare
from jaxmix.search.problem import Options, Problem, Search, Stage
from jaxmix.search.refinement import refine
from jaxmix.search.settings import CONVERGENCE, ROUNDS
from jaxmix.search.solution import Solution, report
from jaxmix.solvers.newton import Newton
from jaxmix.solvers.squarem import Squarem
from jaxmix.tracing import cast

Call = Callable[..., Any]
"""(function, its static first argument, its arrays) -> the function's result."""


def _directly(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def run(search: Search, data: Data, options: Options, call: Call = _directly) -> Solution:
    """Fit every order to one data set, which is as `ordering.in_order` leaves it.

    The host passes a `call` that compiles each stage apart, and maps it over a batch.
    """
    origin, rough, problem, exact = call(_prepare, search, data, options)
    first, *others = multistarts(search, len(data))
    progress = call(variants.scout if search.model.variants else multistart, first, rough, None)
    if search.model.variants:
        progress = call(variants.adapt, adaptation(search), problem, progress)
    for stage in others:
        progress = call(multistart, stage, problem, progress)
    for stage in convergences(search, len(data)):
        progress = call(converge, stage, problem, progress)
    if exact is not None:
        stage, problem = _finishing(search), exact
        progress = call(finish, stage, problem, progress)
    if search.model.is_rough:
        last = dataclasses.replace(stage, levels=stage.levels[-1:], refines=True)
        progress = call(refine, last, problem, progress)
    return call(report, search, origin, progress)


def _prepare(
    search: Search, data: Data, options: Options
) -> tuple[Origin, Problem, Problem, Problem | None]:
    """The problem in the precision of the starts, with only their levels; in that of convergence;
    and if that is not the data's, in the data's, with only the rows.
    """
    origin, problem = prepare(search, data, options)
    levels = problem.levels[: multistarts(search, len(data))[0].levels[-1] + 1]
    rough = cast(problem._replace(levels=levels), search.dtypes[0])
    is_exact = data.values.dtype == search.dtypes[1]
    exact = None if is_exact else problem._replace(levels=problem.levels[-1:])
    return origin, rough, cast(problem, search.dtypes[1]), exact


def _finishing(search: Search) -> Stage:
    """On the host, by the solver whose first step costs least."""
    on_host = dataclasses.replace(backend.host(), room=search.backend.room)
    solver = Squarem() if search.objective.is_likelihood else search.solver
    search = dataclasses.replace(search, backend=on_host)
    return Stage(search, search.objective, solver, (0,), (0.0,), "xla", entropy=True)


def multistarts(search: Search, capacity: int) -> list[Stage]:
    """EM's rounds, and then those of any other objective, which start from EM's winners."""
    model, sizes = search.model, coreset.sizes(search.model, capacity, search.max_k)
    finer = min(1, len(sizes) - 1)
    levels = (0, finer) if search.starts > 1 else (0,)
    smoothing, is_wide = (ROUNDS.smoothing,) * len(levels), model.coreset is not None
    stages = [Stage(search, Likelihood(), Squarem(), levels, smoothing, search.layouts[0], is_wide)]
    if not search.objective.is_likelihood:
        own = search.objective, search.solver, (finer,), smoothing[:1]
        stages.append(Stage(search, *own, search.layouts[1]))
    return stages


def adaptation(search: Search) -> Stage:
    """In the precision of convergence: float32 cannot find the axes of columns in unlike units."""
    return Stage(search, Likelihood(), Squarem(), (0,), (ROUNDS.smoothing,), search.layouts[1])


def convergences(search: Search, capacity: int) -> list[Stage]:
    """A cusp stays smoothed until the last level, where only EM can finish on it."""
    sizes, is_em = coreset.sizes(search.model, capacity, search.max_k), search.solver == Squarem()
    last = len(sizes) - 1
    # `Gradient` hands its optimiser the likelihood itself, on all the rows.
    on_rows = search.objective.is_likelihood and not is_em
    levels = tuple(range(last if on_rows else min(1, last), last + 1))
    smoothing = tuple(
        min(CONVERGENCE.smoothing, (CONVERGENCE.smoothed_points / sizes[level]) ** 2)
        for level in levels
    )

    def stage(solver: Any, levels: tuple[int, ...], smoothing: tuple[float, ...]) -> Stage:
        layout = search.layouts[1]
        return Stage(search, search.objective, solver, levels, smoothing, layout, entropy=True)

    if is_em and search.is_small:
        return [Stage(search, Curvature(), Newton(), levels, smoothing, "xla")]
    if is_em and search.model.form.truncated and not search.model.has_cusp:
        from jaxmix.solvers.gradient import Optax  # Slow to import.

        # Where most rows are hidden, EM's steps are short, and so is its estimate of what remains.
        return [stage(Optax(horizon=CONVERGENCE.truncated_horizon), levels[-1:], smoothing[-1:])]
    if not search.model.has_cusp:
        return [stage(search.solver, levels, smoothing)]
    if not is_em:
        return [stage(search.solver, levels, smoothing), stage(Squarem(), (last,), (0.0,))]
    if search.model.coreset == "nodes":  # The nodes have done what the smoothed rows would.
        levels, smoothing = levels[:-1], smoothing[:-1]
    return [stage(search.solver, (*levels, last), (*smoothing, 0.0))]

"""The pure layer, for your own `jit`, `vmap`, `scan`, `shard_map`, `grad` and `jvp`.

These functions have fixed shapes and no callbacks, and compute in the precision of their data.
They do none of the host's screening: no rows are set aside, and ties are not looked for.
"""

import dataclasses
from typing import Any, TypedDict, Unpack

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from jaxmix.bounds import Bounds
from jaxmix.checks import require_count, require_known
from jaxmix.criteria import Criterion, Evidence, Penalised, as_criterion, chosen_orders
from jaxmix.families import Family
from jaxmix.families.model import Form
from jaxmix.intervals import Intervals, inside
from jaxmix.mixture import Mixture, densities, evaluation
from jaxmix.observations import KNOWN, Data
from jaxmix.pseudo.objectives import pseudo_log_likelihood
from jaxmix.search import local
from jaxmix.search.backend import default_backend, padded
from jaxmix.search.estimators import EM, Estimator
from jaxmix.search.ordering import in_order, usable
from jaxmix.search.plan import MAX_K, Plan
from jaxmix.search.problem import Options, Search
from jaxmix.search.select import run
from jaxmix.search.solution import Solution
from jaxmix.seeds import Seed
from jaxmix.solvers.simplex import simplex_qp
from jaxmix.tables import MAX_COLUMNS, DataError
from jaxmix.tracing import where
from jaxmix_kernels import Layout

__all__ = [
    "Selection",
    "Solution",
    "em_step",
    "fit",
    "log_likelihood",
    "maximise",
    "penalised_objective",
    "pseudo_log_likelihood",
    "select",
    "simplex_qp",
]


class SearchOptions(TypedDict, total=False):
    """The keywords of `select` and `fit`, which mean what they do in `jm.select`. Arrays and the
    parameters of `init` may be traced; the rest is static.
    """

    family: Family | None
    estimator: Estimator | None
    bounds: Bounds | None
    starts: int | None
    init: Mixture | None
    prune: bool | None
    layout: Layout | None
    truncation: tuple[Any, Any] | None
    covariates: ArrayLike | None
    concomitants: ArrayLike | None
    offset: ArrayLike | None
    trials: ArrayLike | None
    sample_weight: ArrayLike | None
    """A weight of 0 leaves a row out, so data sets of different lengths can share a shape."""
    missing: int | None
    """The most cells that a row lacks; a data set that lacks more is `invalid`. Traced data is
    ready for any number by default, so 0 saves compiling and memory with several columns.
    """


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Selection:
    """The fits of every order, and a criterion's choice.

    Attributes:
        k: the chosen order; 0 if no order has a fit.
        scores: lower is better, and infinity means no fit.
        solutions: with the orders on the leading axis, each padded to `max_k` components.
    """

    k: Int[Array, ""]
    scores: Float[Array, " orders"]
    solutions: Solution

    @property
    def log_likelihoods(self) -> Float[Array, " orders"]:
        return self.solutions.log_likelihood

    @property
    def statuses(self) -> Int[Array, " orders"]:
        """Codes, which `jm.Status.names` spells out."""
        return self.solutions.status

    @property
    def mixtures(self) -> Mixture:
        return self.solutions.mixture

    @property
    def needs_precision(self) -> Any:
        return self.solutions.needs_precision[..., 0]

    @property
    def best(self) -> Solution:
        """That of the chosen order; of each data set's, if they are stacked."""
        axis, index = self.k.ndim, self.scores.argmin(-1)

        def chosen(leaf: Array) -> Array:
            at = lax.expand_dims(index, range(axis, leaf.ndim))
            return jnp.take_along_axis(leaf, at, axis).squeeze(axis)

        return jax.tree.map(chosen, self.solutions)


def select(
    x: ArrayLike | Intervals,
    *,
    key: Seed,
    criterion: Criterion | None = None,
    min_k: int = 1,
    max_k: int = 9,
    **options: Unpack[SearchOptions],
) -> Selection:
    """The search of `jm.select`, for `x` of shape (n,) or (n, p). Derivatives are implicit: those
    of each order's maximum, as a function of the data.
    """
    criterion = as_criterion(criterion)
    plan, data = _plan(key, min_k, max_k, options).under(criterion), _data(x, options)
    found = _run(*_search(plan, data, options.get("missing")))
    sizes = plan.n_parameters(data.widths)
    live = jnp.arange(plan.max_k) < plan.orders[:, None]
    estimated: Any = found.mixture.estimated
    own = where(live, estimated, jax.tree.map(lambda _: jnp.nan, estimated))
    evidence = Evidence(plan.orders, sizes, found.n[0], found.log_likelihood, found.entropy, own)
    scores: Any = criterion.scores(evidence)
    return Selection(jnp.asarray(chosen_orders(plan.orders, scores)), scores, found)


def fit(
    x: ArrayLike | Intervals, k: int, *, key: Seed, **options: Unpack[SearchOptions]
) -> Solution:
    """The same search for one order."""
    require_count("k", k, 1, MAX_K)
    found = _run(*_search(_plan(key, k, k, options), _data(x, options), options.get("missing")))
    return jax.tree.map(lambda leaf: leaf[0], found)


def log_likelihood(
    mixture: Mixture, x: ArrayLike, *, sample_weight: ArrayLike | None = None, **tables: Any
) -> Float[Array, ""]:
    """Σ sample_weight · log density of the observed cells, over the rows that a fit would use.
    `tables` are `covariates=`, `concomitants=`, `offset=` and `trials=`.
    """
    given = evaluation.as_rows(mixture, x, **tables)
    mixture, data = _weighted(mixture, given, sample_weight)
    data = usable(data)
    terms = densities.log_prob(mixture, data, **evaluation.inexact_cells(given))
    return jnp.where(data.weight > 0, data.weight * terms, 0).sum()


def penalised_objective(
    mixture: Mixture, x: ArrayLike, criterion: Penalised, **tables: Any
) -> Float[Array, ""]:
    """−log-likelihood / n + α(k) · rate(n), which order selection minimises."""
    if not isinstance(criterion, Penalised) or type(criterion).score is not Penalised.score:
        raise TypeError(f"{criterion} is not a penalty on k and n alone; use one such as jm.BIC().")
    _, data = _weighted(mixture, evaluation.as_rows(mixture, x, **tables), None)
    n = data.is_usable.sum(dtype=data.values.dtype)
    [dim] = Plan(mixture.family, EM(), mixture.k, mixture.k).n_parameters(mixture.widths).tolist()
    dim += len(mixture.atoms) + 2 * bool(mixture.noise)
    return criterion.penalty(mixture.k, dim, n) - log_likelihood(mixture, x, **tables) / n


def em_step(
    mixture: Mixture,
    x: ArrayLike,
    *,
    bounds: Bounds | None = None,
    sample_weight: ArrayLike | None = None,
    **tables: Any,
) -> Mixture:
    """The mixture after one EM step. Estimated df and a gate take a Newton step within it."""
    named = local.step(*_from(mixture, x, bounds, sample_weight, tables))
    return Mixture.unchecked(mixture.family, named, mixture.names)


def maximise(
    mixture: Mixture,
    x: ArrayLike,
    *,
    tol: ArrayLike = 1e-3,
    max_iter: ArrayLike = 3000,
    bounds: Bounds | None = None,
    sample_weight: ArrayLike | None = None,
    **tables: Any,
) -> Solution:
    """Accelerated EM from `mixture`, until less than `tol` of log-likelihood is left to gain. It
    applies no guard, so bound the scales if a spike may be near. Derivatives are implicit.
    """
    search, data, options = _from(mixture, x, bounds, sample_weight, tables)
    found = local.maximum(search, data, options._replace(tol=tol, max_iter=max_iter))
    named = found.mixture.parameters
    return found._replace(mixture=Mixture.unchecked(mixture.family, named, mixture.names))


def _run(search: Search, data: Data, options: Options) -> Solution:
    """In two programs, so that outside a `jit`, data of similar length shares the large one."""
    return _searched(search, _sorted(data), options)


_searched = jax.jit(run, static_argnums=0)


@jax.jit
def _sorted(data: Data) -> Data:
    if data.known:  # A bad offset or number of trials makes the data set invalid.
        is_sound = jnp.isfinite(data.told[len(data.values) :]) | ~data.is_usable
        data = data.replace(values=jnp.where(is_sound.all(), data.values, jnp.inf))
    if data.weight is not None:  # A bad weight makes the data set invalid, as an infinity does.
        is_sound = ((data.weight >= 0) & (data.weight < jnp.inf)).all()
        data = data.replace(values=jnp.where(is_sound, data.values, jnp.inf))
    return in_order(data, padded(len(data)))


def _plan(key: Seed, min_k: int, max_k: int, options: SearchOptions) -> Plan:
    require_known(options, SearchOptions.__annotations__)
    names = "family", "estimator", "bounds", "starts", "init", "prune", "layout", "truncation"
    return Plan.of(min_k, max_k, seed=key, **{name: options.get(name) for name in names})


def _data(x: ArrayLike | Intervals, options: SearchOptions) -> Data:
    if isinstance(x, Intervals):
        ends = jnp.stack(jnp.broadcast_arrays(jnp.asarray(x.low), jnp.asarray(x.high)))
        # Ends in the wrong order make the data set invalid, as an infinity does.
        middle = jnp.where(jnp.isinf(ends).all(0), jnp.nan, inside(ends))
        data = _data(jnp.where(ends[0] > ends[1], jnp.inf, middle), options)
        ends = ends.reshape(2, *data.x.shape).mT.astype(data.values.dtype)
        return data.replace(ends=jnp.where(jnp.isnan(data.x.T), jnp.nan, ends))
    roles = "covariates", "concomitants", *KNOWN, "sample_weight"
    given: dict[str, Any] = {"x": x} | {role: options.get(role) for role in roles}
    tables = {role: jnp.asarray(table) for role, table in given.items() if table is not None}
    dtype, n = jnp.result_type(float, jnp.float32, *tables.values()), tables["x"].shape[:1]
    tables |= {
        role: jnp.full(n, tables[role])
        for role in KNOWN
        if role in tables and not tables[role].ndim
    }
    for role, table in tables.items():
        is_table = table.ndim == 2 and 0 < table.shape[1] <= MAX_COLUMNS and role != roles[-1]
        if table.shape[:1] != n or not table.size or not (is_table or table.ndim == 1):
            raise DataError(
                f"Give {role} a row for each observation, and 1 to {MAX_COLUMNS} columns, not the "
                f"shape {table.shape}. For several data sets, use jax.vmap."
            )
    weight = tables.pop("sample_weight", None)
    tables = {role: table.reshape(*n, -1).astype(dtype) for role, table in tables.items()}
    return Data.of(**tables, weight=None if weight is None else weight.astype(dtype))


def _search(plan: Plan, data: Data, missing: int | None) -> tuple[Search, Data, Options]:
    p, dtype = data.widths[0], data.values.dtype
    plan.model(data.widths)
    if missing is None:
        missing = evaluation.most_missing(data)
    else:
        require_count("missing", missing, 0, p - 1)
    form = Form(data.widths, p - 1 if missing is None else missing, p * (data.ends is not None))
    form = form._replace(known=data.known)
    if (window := plan.window(p)) is not None:
        data = _truncated(data, jnp.asarray(window, dtype))
        if form.missing:
            form = form._replace(intervals=p)
    search = plan.search(form, default_backend(), (dtype, dtype), may_be_complete=missing is None)
    return search, data, plan.numbers(data.widths, dtype)


def _truncated(data: Data, window: Float[Array, "2 p"]) -> Data:
    """A row outside the window makes the data set invalid."""
    x = jnp.where(data.is_outside(window).T, jnp.inf, data.x)
    return data.with_x(x).within(window)


def _weighted(mixture: Mixture, data: Data, weight: ArrayLike | None) -> tuple[Mixture, Data]:
    mixture, data = evaluation.as_jax(mixture, data)
    if weight is None:
        return mixture, data
    return mixture, data.replace(
        weight=jnp.broadcast_to(weight, len(data)).astype(data.values.dtype)
    )


def _from(
    mixture: Mixture, x: Any, bounds: Bounds | None, weight: Any, tables: dict[str, Any]
) -> tuple[Search, Data, Options]:
    if mixture.atoms:
        raise ValueError("Give mixture.without_atoms(), and a weight of 0 to the rows on atoms.")
    if mixture.noise:
        raise ValueError("jm.core fits no noise. Use jm.fit(x, k, noise=True).")
    given = evaluation.as_rows(mixture, x, **tables)
    mixture, data = _weighted(mixture, given, weight)
    k, bounds = mixture.k, bounds or Bounds()
    plan = Plan(mixture.family, EM(), k, k, bounds, init=mixture, layout="xla")
    return _search(plan, data, evaluation.most_missing(given))

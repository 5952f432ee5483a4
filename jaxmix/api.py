"""The four entry points. They share their options, and one data set is a batch of one."""

import contextlib
import dataclasses
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict, Unpack

import jax
import numpy as np

from jaxmix.bounds import Bounds
from jaxmix.checks import require_count, require_instance, require_known
from jaxmix.criteria import Criterion, as_criterion
from jaxmix.families import DEFAULT_FAMILY, Elliptical, Family
from jaxmix.families.base import Reading
from jaxmix.host.batching import fit_each, usual_widths
from jaxmix.host.inputs import (
    Stack,
    as_collection,
    as_dataset,
    as_datasets,
    shared_reading,
    with_levels,
)
from jaxmix.host.resident import fit_stack
from jaxmix.host.subspace import spanned
from jaxmix.mixture import Mixture
from jaxmix.observations import KNOWN, Data
from jaxmix.results import Fit, Fits, Selection, Selections
from jaxmix.results.table import FitTable
from jaxmix.search.estimators import Estimator
from jaxmix.search.plan import MAX_K, Plan
from jaxmix.seeds import Seed
from jaxmix.tables import DataError
from jaxmix_kernels import Layout

_PER_ROW = ("covariates", "concomitants", "sample_weight", "offset", "trials", "labels")


class Options(TypedDict, total=False):
    """The keywords of `select`, `fit`, `select_many` and `fit_many`.

    In a batch, `covariates`, `concomitants`, `sample_weight`, `offset`, `trials` and `labels` have
    one entry for each data set.
    """

    family: Family | Sequence[Family] | None
    """A selection takes a list, and chooses among those too. The default is `Gaussian()`, but a
    selection of several columns compares every covariance structure.
    """
    covariates: Any
    """Regress the data on these columns and an intercept. Text, categories and booleans are
    coded as R codes factors.
    """
    concomitants: Any
    """Make the weights a softmax in these columns and an intercept."""
    sample_weight: Any
    """How many times each row occurs."""
    offset: Any
    """What is added to each row's linear predictor, such as the log of its exposure."""
    trials: Any
    """Each row's number of trials, for `Binomial`."""
    labels: Any
    """The component that each row is known to come from, or −1."""
    noise: bool | float
    """Add a uniform component for clutter: over the data's box, or one of this volume."""
    bounds: Bounds | None
    estimator: Estimator | None
    """`EM()` by default."""
    starts: int | None
    """The starts that run for each order in each round: 8 by default."""
    init: Mixture | None
    """The start for its own order; the only one, unless `starts` is given."""
    prune: bool | None
    """False converges every order. By default, one that the criterion cannot choose may end as
    `pruned`, unless the estimator has a `tol`.
    """
    set_aside: bool
    """False looks for no atoms, limits or outliers: the components fit every row as it stands."""
    truncation: tuple[Any, Any] | None
    """(low, high), outside which no row could have been observed. Each is None, a number, or one
    number for each column.
    """
    seed: Seed
    layout: Layout | None
    """Force a layout of the pass: "xla", "matmul" or "mosaic"."""
    memory: float | None
    """The bytes of working memory on each device: 1 GiB, or half of an accelerator's."""
    progress: bool
    """Whether long work shows a progress bar."""


@contextlib.contextmanager
def _on_host() -> Iterator[None]:
    try:
        yield
    except jax.errors.TracerArrayConversionError as error:
        raise TypeError(
            "jm.select and jm.fit screen their data on the host, so they cannot be traced. Under "
            "jit, vmap or grad, use jm.core.select or jm.core.fit."
        ) from error


@_on_host()
def select(
    x: Any,
    *,
    criterion: Criterion | None = None,
    min_k: int = 1,
    max_k: int = 9,
    **options: Unpack[Options],
) -> Selection:
    """Fit mixtures of `min_k` to `max_k` components, and choose one (by default, by ν-BIC).

    `x` is (n,) or (n, p): an array, list, Series or DataFrame. See `Options` for the keywords.

    Raises:
        DataError: if no order can be fitted to the data.
    """
    criterion = as_criterion(criterion)
    selection = _select(_one(x, options), criterion, min_k, max_k)[0]
    if not selection.k:
        raise DataError(selection.reason)
    return selection


@_on_host()
def fit(x: Any, k: int, **options: Unpack[Options]) -> Fit:
    """Fit a mixture of `k` components. The data and options are those of `select`."""
    result = _fit(_one(x, options), k)[0]
    if result.mixture is None:
        raise DataError(result.reason)
    return result


@_on_host()
def select_many(
    datasets: Any,
    *,
    criterion: Criterion | None = None,
    min_k: int = 1,
    max_k: int = 9,
    **options: Unpack[Options],
) -> Selections:
    """`select` for each data set: of an array's first axis, a list, a mapping or a GroupBy.

    One that cannot be fitted gets k = 0, a status and a reason, and does not affect the others.
    """
    return _select(_many(datasets, options), as_criterion(criterion), min_k, max_k)


@_on_host()
def fit_many(datasets: Any, k: int, **options: Unpack[Options]) -> Fits:
    """`fit` for each data set, given as for `select_many`."""
    return _fit(_many(datasets, options), k)


def plans(min_k: int, max_k: int, options: Mapping[str, Any]) -> list[Plan]:
    """One for each family."""
    require_known(options, Options.__annotations__)
    families = _families(options)
    shared = {name: options[name] for name in options.keys() - {"family", *_PER_ROW}}
    each = [Plan.of(min_k, max_k, family=family, **shared) for family in dict.fromkeys(families)]
    rivals = tuple(plan.family for plan in each)
    return [dataclasses.replace(plan, rivals=rivals) for plan in each]


Datasets = Sequence[Data | DataError]
Keys = tuple[Hashable, ...] | None


class _Job(NamedTuple):
    datasets: Datasets
    keys: Keys
    options: Mapping[str, Any]
    """Its families have the data's levels."""
    has_family: bool


def _select(job: _Job, criterion: Criterion, min_k: int, max_k: int) -> Selections:
    each = plans(min_k, max_k, job.options)
    datasets = _in_subspace(job.datasets, each[0])
    p, covariates, _ = usual_widths(datasets, each[0])
    if p > 1 and not (job.has_family or covariates) and each[0].takes_any_structure:
        each = plans(min_k, max_k, {**job.options, "family": DEFAULT_FAMILY.structures(p)})
        each = [dataclasses.replace(plan, prunes_rivals=True) for plan in each]
    tables = _tables(datasets, [plan.under(criterion) for plan in each])
    selections = Selections(tables, job.keys, criterion)
    return selections.choose(criterion) if each[0].prunes_rivals else selections


def _fit(job: _Job, k: int) -> Fits:
    require_count("k", k, 1, MAX_K)
    plan, *others = plans(k, k, job.options)
    if others:
        raise TypeError("A fit takes one family. To compare several, use select(x, family=[...]).")
    return Fits(_tables(_in_subspace(job.datasets, plan), [plan]), job.keys)


def _tables(datasets: Datasets, each: Sequence[Plan]) -> tuple[FitTable, ...]:
    if isinstance(datasets, Stack) and len(each) == 1:
        found = [fit_stack(datasets, each[0])]
    else:
        found = [*fit_each(datasets, each).values()]
    return tuple(FitTable.of_engine(fitted, datasets) for fitted in found)


def _in_subspace(datasets: Datasets, plan: Plan) -> Datasets:
    """Unless an option is given for each of the data's own columns."""
    widths = usual_widths(datasets, plan)
    if widths[0] == 1 or plan.init or plan.truncation or plan.bounds.limits_loc or plan.volume:
        return datasets
    return spanned(datasets) if all(isinstance(f, Elliptical) for f in plan.rivals) else datasets


def _one(x: Any, given: Mapping[str, Any]) -> _Job:
    options, reading = _for_data([x], given)
    dataset = as_dataset(x, *map(options.get, _PER_ROW), reading=reading)
    return _Job([dataset], None, options, given.get("family") is not None)


def _many(datasets: Any, given: Mapping[str, Any]) -> _Job:
    keys, items = as_collection(datasets)
    options, reading = _for_data(items, given)
    extras = [_aligned(name, options.get(name), keys, len(items)) for name in _PER_ROW]
    is_plain = reading == Reading() and all(extra is None for extra in extras)
    stack = Stack.of(datasets) if is_plain else None
    found = stack or as_datasets(items, *extras, reading=reading)
    return _Job(found, keys, options, given.get("family") is not None)


def _for_data(items: Sequence[Any], options: Mapping[str, Any]) -> tuple[dict[str, Any], Reading]:
    families = [with_levels(family, items) for family in _families(options)]
    for family in families:
        family.require_takes(name for name in KNOWN if options.get(name) is not None)
    return {**options, "family": families}, shared_reading(families)


def _families(options: Mapping[str, Any]) -> list[Family]:
    """By default, that of `init`."""
    given, default = options.get("family"), getattr(options.get("init"), "family", DEFAULT_FAMILY)
    listed = given if isinstance(given, list | tuple) else [given]
    if not listed:
        raise ValueError("family is an empty list; give at least one, such as jm.Gaussian().")
    families = [default if family is None else family for family in listed]
    for family in families:
        require_instance("family", family, Family, "jm.Gaussian()")
    return families


def _aligned(name: str, given: Any, keys: Keys, count: int) -> Sequence[Any] | None:
    if given is None:
        return None
    if np.isscalar(given) and name in KNOWN:
        return [given] * count
    try:
        own_keys, items = as_collection(given)
        if own_keys is not None:
            items = [*map(dict(zip(own_keys, items, strict=True)).__getitem__, keys or ())]
    except (TypeError, KeyError):
        items = []
    if len(items) != count:
        raise ValueError(
            f"Give {name} one entry for each of the {count} data sets, under the same keys if "
            f"they have any. To share one table, pass [table] * {count}."
        )
    return items

"""All that decides a study's fits, checked before any is made."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple, cast

import numpy as np
from jaxtyping import Int, PRNGKeyArray

from jaxmix import api
from jaxmix.checks import require_count
from jaxmix.locations import Location
from jaxmix.search.estimators import EM, Estimator
from jaxmix.search.plan import Plan
from jaxmix.seeds import Seed, as_entropy, as_key
from jaxmix.studies.markov import HiddenMarkov
from jaxmix.studies.schema import plain
from jaxmix.studies.truths import ROLES, Scenario, Source
from jaxmix.tables import MAX_CELLS

MAX_REPLICATES = 10**8
MAX_GRID_CELLS = 10_000
MAX_FITTED_CELLS = 100_000
MAX_RESULT_BYTES = 2**34


class Home(NamedTuple):
    """The folder that holds a cell's fits, and the cell's number and signature there."""

    folder: Location
    number: int
    signature: str


class Cell(NamedTuple):
    """One truth, fitted one way at one sample size.

    Attributes:
        shapes: those of one component's estimated parameters.
        draws: if the cell was read from a folder, the fingerprint that its source must have.
    """

    scenario: str
    estimator: str
    n: int
    source: Source
    plan: Plan
    widths: tuple[int, ...]
    shapes: Mapping[str, tuple[int, ...]]
    n_parameters: Int[np.ndarray, " orders"]
    draws: str | None = None
    home: Home | None = None

    @property
    def labels(self) -> dict[str, Any]:
        return {"scenario": self.scenario, "estimator": self.estimator, "n": self.n}

    @property
    def all_labels(self) -> dict[str, Any]:
        return self.labels | {"family": repr(self.plan.family)}


@dataclasses.dataclass(frozen=True)
class Design:
    """The number of replicates, the criteria and the losses are no part of it."""

    cells: tuple[Cell, ...]
    seed: Seed

    @classmethod
    def of(
        cls, truth: Any, n: Any, seed: Seed, options: Mapping[str, Any], set_aside: bool = False
    ) -> "Design":
        """`set_aside` holds for the truths whose options do not say."""
        is_list = np.iterable(n) and not isinstance(n, str)
        sizes = [*itertools.islice(n, MAX_GRID_CELLS + 1)] if is_list else [n]
        if len(sizes) > MAX_GRID_CELLS:
            raise ValueError(f"A study takes at most {MAX_GRID_CELLS:,} values of n.")
        for size in sizes:
            require_count("Each n", size, 1, MAX_CELLS)
        sizes = sorted({int(size) for size in sizes})
        grid = by_name("truth", truth if isinstance(truth, Mapping) else {"": truth})
        if not 0 < len(sizes) * len(grid) <= MAX_GRID_CELLS:
            raise ValueError(
                f"A study takes 1 to {MAX_GRID_CELLS:,} pairs of a truth and an n; this one has "
                f"{len(grid):,} truths and {len(sizes):,} values of n."
            )
        shared = {"prune": False, "set_aside": set_aside} | _with_orders(options)
        scenarios = {
            name: t if isinstance(t, Scenario) else Scenario(t) for name, t in grid.items()
        }
        ways = sum(_ways(shared | each.options) for each in scenarios.values())
        if len(sizes) * ways > MAX_FITTED_CELLS:
            raise ValueError(
                f"A study takes at most {MAX_FITTED_CELLS:,} combinations of a truth, an n, an "
                f"estimator and a family; this one has {len(sizes) * ways:,}. Split it."
            )
        cells = [
            cell
            for name, each in scenarios.items()
            for cell in _cells(name, each, sizes, seed, shared)
        ]
        return cls(tuple(cells), seed)

    @property
    def key(self) -> PRNGKeyArray:
        return as_key(self.seed)

    def description(self) -> dict[str, Any]:
        """Plain values for JSON, which are equal for two designs just when their fits are."""
        fingerprint = functools.cache(lambda source, n: source.fingerprint(self.key, n))
        cells = [
            cell.labels
            | {"truth": plain(cell.source.mixture), "draws": fingerprint(cell.source, cell.n)}
            | {"fit": plain(cell.plan)}
            | _particulars(cell)
            for cell in self.cells
        ]
        return {"seed": list(as_entropy(self.seed)), "cells": cells}


def _particulars(cell: Cell) -> dict[str, Any]:
    """What else draws the data again, and a value that a function's code would not tell."""
    laws = {role: law for role, law in cell.source.tables.items() if not callable(law)}
    chain, rule = cell.source.truth, cell.plan.estimator.setting
    return plain(
        laws
        | {"transition": chain.transition if isinstance(chain, HiddenMarkov) else None}
        | {"setting": rule(cell.n) if callable(rule) else None}
    )


def by_name(what: str, given: Any) -> dict[str, Any]:
    """From a mapping, or from one value or a list, which are named as they print."""
    if isinstance(given, Mapping):
        pairs = [(str(name), value) for name, value in given.items()]
    else:
        values = given if isinstance(given, list | tuple) else [given]
        pairs = [(_label(value), value) for value in values]
    if not pairs:
        raise ValueError(f"Give at least one {what}.")
    named: dict[str, Any] = {}
    for name, value in pairs:
        if name in named:
            raise ValueError(
                f"More than one {what} is called {name}. Leave one out, or give them in a "
                "dictionary under names of your own."
            )
        named[name] = value
    return named


def _label(value: Any) -> str:
    """A criterion prints as its call. An estimator's repr would list every default too."""
    if not isinstance(value, Estimator):
        return getattr(value, "__name__", str(value))
    settings = [
        f"{field.name}={getattr(setting, '__name__', repr(setting))}"
        for field in dataclasses.fields(value)
        if isinstance(setting := getattr(value, field.name), str | int | float | FunctionType)
        and setting != field.default
    ]
    return f"{type(value).__name__}({', '.join(settings)})"


def _with_orders(options: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in options.items() if value is not None}
    if "criterion" in given:
        raise TypeError("A study takes criteria=[...], for all its truths at once.")
    if "truncation" in given:
        raise TypeError(
            "A study takes no truncation: it draws from the whole of each truth, and measures its "
            "losses against that. Fit truncated data sets with jm.select_many."
        )
    if given.get("noise") or "labels" in given:
        raise TypeError("A study takes no noise= or labels=. Fit such data with jm.select_many.")
    if given.keys() & {"offset", "trials"}:
        raise TypeError(
            "A study takes no offset or trials for each row. For a number of trials that all "
            "share, use jm.Binomial(trials)."
        )
    if "k" not in given:
        return given
    if given.keys() & {"min_k", "max_k"}:
        raise TypeError("Give k to fix the order, or min_k and max_k to choose it; not both.")
    k = given.pop("k")
    return given | {"min_k": k, "max_k": k}


def _ways(options: Mapping[str, Any]) -> int:
    """In how many a truth is fitted."""
    choices = options.get("estimator"), options.get("family")
    return math.prod(len(each) for each in choices if isinstance(each, list | tuple | Mapping))


def _cells(
    name: str, scenario: Scenario, sizes: Sequence[int], seed: Seed, shared: Mapping[str, Any]
) -> list[Cell]:
    options: dict[str, Any] = {"seed": seed, **shared, **_with_orders(scenario.options)}
    tables = {role: options.pop(role) for role in ROLES[1:] if role in options}
    source = Source(scenario.truth, tables, scenario.log_prob)
    if source.mixture is not None and "init" not in options:
        options.setdefault("family", source.mixture.family)
    orders = options.pop("min_k", 1), options.pop("max_k", 9)
    plans = [
        (label, plan)
        for label, estimator in by_name("estimator", options.pop("estimator", EM())).items()
        for plan in api.plans(*orders, options | {"estimator": estimator, "progress": False})
    ]
    widths = source.widths(seed, sizes[0])
    require_count(f"With {sum(widths)} columns, each n", sizes[-1], 1, MAX_CELLS // sum(widths))
    cells = []
    for label, plan in plans:
        form = widths, plan.parameter_shapes(widths), plan.n_parameters(widths)
        cells += [Cell(name, label, n, source, plan, *form) for n in sizes]
        if callable(rule := cast(Any, plan.estimator.setting)):
            list(map(rule, sizes))  # Refuses a bad value before any work.
    return cells

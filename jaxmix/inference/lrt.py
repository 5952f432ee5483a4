"""The sequential parametric-bootstrap test of k components against k + 1."""

import contextlib
import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxmix.checks import require_count
from jaxmix.host.batching import fit_all
from jaxmix.host.resident import Recipe
from jaxmix.inference.replicates import (
    Replicated,
    count_failures,
    entropy_of,
    pooled,
    require_level,
    sampler,
)
from jaxmix.inference.samplers import observed, source_of
from jaxmix.results import Selection, Status, display
from jaxmix.search.plan import MAX_K, MAX_STARTS, Plan
from jaxmix.seeds import Seed, spawned


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LikelihoodRatioTest(Replicated):
    """The tests that were run: each of `orders` against one component more.

    Attributes:
        statistics: twice the gain in log-likelihood from that component.
        null_statistics: the same for each replicate; NaN if it failed.
    """

    level: float
    orders: Int[np.ndarray, " tests"]
    statistics: Float[np.ndarray, " tests"]
    null_statistics: Float[np.ndarray, "tests replicates"]
    is_sequential: bool = True

    @property
    def p_values(self) -> Float[np.ndarray, " tests"]:
        """(1 + b) / (1 + B), where b of the B usable replicates gained as much as the data."""
        return _p_value(self.statistics, self.null_statistics)

    @property
    def at_max_k(self) -> bool:
        """Whether every test rejected, so that more components than `k` may be needed."""
        return bool(self.p_values[-1] <= self.level)

    @property
    def k(self) -> int:
        """The first order that is not rejected."""
        return int(self.orders[-1]) + self.at_max_k

    def _columns(self) -> dict[str, Any]:
        return {
            "k": self.orders,
            "against": self.orders + 1,
            "statistic": self.statistics,
            "p_value": self.p_values,
            "failed": np.isnan(self.null_statistics).sum(1),
        }

    def _sections(self) -> display.Sections:
        verdict = f"k = {self.k}"
        if not self.is_sequential:
            verdict = f"k = {self.orders[0]} is {'rejected' if self.at_max_k else 'not rejected'}"
        heading = (
            f"{verdict} by the bootstrap likelihood-ratio test at level {self.level:g}, "
            f"{self.replicates:,} replicates"
        )
        table = self._columns() | {
            "statistic": [f"{value:.3f}" for value in self.statistics],
            "p_value": [f"{value:.4g}" for value in self.p_values],
        }
        limit = f"Every test rejected, and k = {self.k} is the largest order fitted; raise max_k."
        remarks = [limit] * (self.at_max_k and self.is_sequential)
        return [heading, table, *self._failure_remarks(), *remarks]


@dataclasses.dataclass(frozen=True)
class Protocol:
    """The settings of a test, checked."""

    replicates: int
    level: float
    k: int | None
    starts: int | None

    def __post_init__(self) -> None:
        entropy_of(self.replicates, 0)
        require_level(self.level, 0.05)
        if 1 / (1 + self.replicates) > self.level:
            raise ValueError(
                f"{self.replicates} replicates can never reject at level {self.level:g}; "
                f"use at least {math.ceil(1 / self.level - 1)}."
            )
        for name, most in ("k", MAX_K - 1), ("starts", MAX_STARTS):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name), 1, most)

    def nulls(self, fitted: Sequence[int]) -> list[int]:
        """The orders to test in turn, given those that have a fit."""
        if orders := [k for k in fitted if k + 1 in fitted and self.k in (None, k)]:
            return orders
        pair = "k and k + 1" if self.k is None else f"{self.k} and {self.k + 1}"
        raise ValueError(
            f"The test needs fits of {pair} components, and there are fits only of {list(fitted)}. "
            "Select with max_k above min_k."
        )

    def search(self, plan: Plan, k: int, progress: bool = False) -> Plan:
        """With no start that suits only the data."""
        starts = plan.starts if self.starts is None else self.starts
        return dataclasses.replace(
            plan,
            min_k=k,
            max_k=k + 1,
            init=None,
            starts=starts,
            progress=progress and plan.progress,
        )


def likelihood_ratio_test(
    selection: Selection,
    replicates: int = 999,
    *,
    level: float = 0.05,
    k: int | None = None,
    starts: int | None = None,
    seed: Seed = 0,
) -> LikelihoodRatioTest:
    """Test k against k + 1 in the chosen family, from the lowest order until one is not rejected.

    The replicates are drawn from the fit of k components. The data is fitted again by the call
    that fits them, since a harder search of the data alone would make its p-value too small.
    `starts` sets the effort of that call; by default it is the selection's. Given `k`, only that
    order is tested.
    """
    protocol = Protocol(replicates, level, k, starts)
    [outcome] = run_tests([selection], [entropy_of(replicates, seed)], protocol, progress=True)
    if isinstance(outcome, ValueError):
        raise outcome
    return outcome


def run_tests(
    selections: Sequence[Selection],
    entropies: Sequence[tuple[int, ...]],
    protocol: Protocol,
    progress: bool = False,
) -> list[LikelihoodRatioTest | ValueError]:
    """Each data set's tests, or why there are none. Those that have come to the same order are
    fitted together, so that few replicates still fill a batch.
    """
    runs = [_Run(*pair, protocol) for pair in zip(selections, entropies, strict=True)]
    while pending := [run for run in runs if run.orders]:
        groups = defaultdict(list)
        for run in pending:
            groups[run.plan, run.orders[0]].append(run)
        for (plan, k), group in groups.items():
            search = protocol.search(plan, k, progress)
            _test_together(group, search, protocol.replicates)
    return [run.outcome() for run in runs]


class _Run:
    """One data set's way through its tests. `orders` are those still to come."""

    def __init__(self, selection: Selection, entropy: tuple[int, ...], protocol: Protocol) -> None:
        self.selection, self.entropy, self.protocol = selection, entropy, protocol
        self.tests: list[tuple[int, float, np.ndarray]] = []
        self.failures = Counter[str]()
        self.error: ValueError | None = None
        with self.guarded():
            self.plan, self.rows = source_of(selection.best).plan, observed(selection.best)
            fitted = [k for k, fit in selection.fits.items() if fit.mixture is not None]
            self.orders = protocol.nulls(fitted)

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """One data set's trouble ends its own tests, and no other's."""
        try:
            yield
        except ValueError as error:
            self.error, self.orders = error, []

    def null(self) -> Recipe:
        if self.selection.fits[k := self.orders[0]].status == Status.PRUNED:
            self.selection = self.selection.by_family[self.selection.family].finished()
        return sampler(self.selection.fits[k], "parametric", (*self.entropy, k))

    def record(self, statistic: float, heights: np.ndarray, statuses: np.ndarray) -> None:
        gains = _statistic(heights)
        self.failures += count_failures([Status.names(statuses[np.isnan(gains), 1])], len(gains))
        self.tests.append((self.orders.pop(0), statistic, gains))
        if _p_value(*self.tests[-1][1:]) > self.protocol.level:
            self.orders = []

    def outcome(self) -> LikelihoodRatioTest | ValueError:
        if self.error:
            return self.error
        replicates, level, k, _ = dataclasses.astuple(self.protocol)
        orders, statistics, null = map(np.array, zip(*self.tests, strict=True))
        return LikelihoodRatioTest(
            replicates, self.failures, level, orders, statistics, null, k is None
        )


def _test_together(runs: list[_Run], search: Plan, replicates: int) -> None:
    # The data has start draws of its own too, like any of its replicates.
    seeds = np.concatenate([spawned((*run.entropy, *b"data"), range(1)) for run in runs])
    refit = fit_all([run.rows for run in runs], search, seeds).solutions
    statistics, nulls = _statistic(refit.log_likelihood), {}
    for i, run in enumerate(runs):
        with run.guarded():
            if np.isnan(statistics[i]):
                status = Status.names(refit.status[i, 1])
                raise ValueError(f"Fitting the data again ended as {status}.")
            nulls[i] = run.null()
    for i, found in zip(nulls, pooled(list(nulls.values()), replicates, search), strict=True):
        with runs[i].guarded():
            runs[i].record(statistics[i], *found)


def _statistic(log_likelihoods: Float[np.ndarray, "*sets 2"]) -> Float[np.ndarray, " *sets"]:
    return 2 * np.maximum(log_likelihoods[..., 1] - log_likelihoods[..., 0], 0)


def _p_value(statistic: Any, null: np.ndarray) -> np.ndarray:
    return (1 + (null >= statistic[..., None]).sum(-1)) / (1 + np.isfinite(null).sum(-1))

"""The sequential parametric-bootstrap test of k components against k + 1."""

import dataclasses
import math
from collections import Counter
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxmix.host.batching import fit_all
from jaxmix.inference.replicates import (
    Replicated,
    batches,
    count_failures,
    entropy_of,
    require_level,
    sampler,
)
from jaxmix.inference.samplers import observed, source_of
from jaxmix.results import Selection, Status, display
from jaxmix.search.plan import Plan
from jaxmix.seeds import Seed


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
        heading = (
            f"k = {self.k} by the bootstrap likelihood-ratio test at level {self.level:g}, "
            f"{self.replicates:,} replicates"
        )
        table = self._columns() | {
            "statistic": [f"{value:.3f}" for value in self.statistics],
            "p_value": [f"{value:.4g}" for value in self.p_values],
        }
        limit = f"Every test rejected, and k = {self.k} is the largest order fitted; raise max_k."
        return [heading, table, *self._failure_remarks(), *[limit] * self.at_max_k]


def likelihood_ratio_test(
    selection: Selection,
    replicates: int = 999,
    *,
    level: float = 0.05,
    starts: int | None = None,
    seed: Seed = 0,
) -> LikelihoodRatioTest:
    """Test k against k + 1 in the chosen family, from the lowest order until one is not rejected.

    The replicates are drawn from the fit of k components. The data is fitted again by the call
    that fits them, since a harder search of the data alone would make its p-value too small.
    `starts` sets the effort of that call; by default it is the selection's.
    """
    entropy = entropy_of(replicates, seed)
    require_level(level, 0.05)
    if 1 / (1 + replicates) > level:
        raise ValueError(
            f"{replicates} replicates can never reject at level {level:g}; "
            f"use at least {math.ceil(1 / level - 1)}."
        )
    plan = source_of(selection.best).plan
    fitted = [k for k, fit in selection.fits.items() if fit.mixture is not None]
    orders = [k for k in fitted if k + 1 in fitted]
    if not orders:
        raise ValueError(
            f"The test needs fits of k and k + 1 components, and there are fits only of {fitted}. "
            "Select with max_k above min_k."
        )

    rows, tests, failures = observed(selection.best), [], Counter[str]()
    for k in orders:
        if selection.fits[k].status == Status.PRUNED:
            selection = selection.finished()
        null = sampler(selection.fits[k], "parametric", (*entropy, k))
        equal = _equal_search(plan, k, starts)
        refit = fit_all([rows], equal).solutions
        if np.isnan(statistic := _statistic(refit.log_likelihood[0])):
            raise ValueError(f"Fitting the data again ended as {Status.names(refit.status[0, 1])}.")
        gains, statuses = [], []
        for [table] in batches(null, replicates, equal):
            gains.append(_statistic(table.solutions.log_likelihood))
            statuses.append(Status.names(table.solutions.status[np.isnan(gains[-1]), -1]))
        failures += count_failures(statuses, replicates)
        tests.append((k, statistic, np.concatenate(gains)))
        if _p_value(*tests[-1][1:]) > level:
            break
    return LikelihoodRatioTest(
        replicates, failures, level, *map(np.array, zip(*tests, strict=True))
    )


def _equal_search(plan: Plan, k: int, starts: int | None) -> Plan:
    """With no start that suits only the data."""
    starts = plan.starts if starts is None else starts
    return dataclasses.replace(plan, min_k=k, max_k=k + 1, init=None, starts=starts)


def _statistic(log_likelihoods: Float[np.ndarray, "*sets 2"]) -> Float[np.ndarray, " *sets"]:
    return 2 * np.maximum(log_likelihoods[..., 1] - log_likelihoods[..., 0], 0)


def _p_value(statistic: np.ndarray, null: np.ndarray) -> np.ndarray:
    return (1 + (null >= statistic[..., None]).sum(-1)) / (1 + np.isfinite(null).sum(-1))

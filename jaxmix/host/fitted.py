"""The fits of a job, as they are collected."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxmix.host.findings import Findings
from jaxmix.mixture import Mixture
from jaxmix.observations import Widths
from jaxmix.search.plan import Plan
from jaxmix.search.solution import Solution, Status


@dataclasses.dataclass
class Fitted:
    """One family's fits of many data sets, with what the host knows of each.

    Attributes:
        solutions: as (data sets, orders, ...). The components past an order are NaN.
        findings: for each data set in which screening found anything.
        reasons: for each data set with an order that has no fit, why.
    """

    plan: Plan
    widths: Widths
    solutions: Solution
    findings: dict[int, Findings] = dataclasses.field(default_factory=dict)
    reasons: dict[int, str] = dataclasses.field(default_factory=dict)

    @staticmethod
    def blank(plan: Plan, widths: Widths, count: int) -> "Fitted":
        """Every data set is invalid until it has been fitted."""
        lead = count, len(plan.orders)
        named = {
            name: np.full((*lead, plan.max_k, *shape), np.nan)
            for name, shape in plan.parameter_shapes(widths).items()
        }
        solutions = Solution(
            Mixture.unchecked(plan.family, named),
            np.full(lead, np.nan),
            np.full(lead, np.nan),
            np.full(lead, Status.INVALID.code, np.int8),
            *(np.zeros(lead, dtype) for dtype in (int, float, bool)),
        )
        return Fitted(plan, widths, solutions)

    def put(self, sets: Any, found: Solution) -> None:
        """Overwrite these data sets with the first of `found`."""
        for mine, theirs in zip(*map(jax.tree.leaves, (self.solutions, found)), strict=True):
            mine[sets] = theirs[: len(sets)]
        past = np.nonzero(np.arange(self.plan.max_k) >= self.plan.orders[:, None])
        for value in self.solutions.mixture.parameters.values():
            value[np.reshape(sets, (-1, 1)), *past] = np.nan

"""How often each order, and family, is chosen when the selection is repeated on replicates."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxmix.criteria import Criterion
from jaxmix.families import Family
from jaxmix.inference.replicates import (
    Method,
    Replicated,
    batches,
    count_failures,
    entropy_of,
    sampler,
)
from jaxmix.inference.samplers import source_of
from jaxmix.results import Selection, Selections, display
from jaxmix.seeds import Seed


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class OrderBootstrap(Replicated):
    """Attributes:
    k, family: the choice for the data itself.
    counts_by_family: how many replicates chose each of `orders`, for each family.
    """

    method: Method
    criterion: Criterion
    k: int
    family: Family
    orders: Int[np.ndarray, " orders"]
    counts_by_family: dict[Family, Int[np.ndarray, " orders"]]

    @property
    def counts(self) -> Int[np.ndarray, " orders"]:
        """How many replicates chose each order, in any family."""
        return np.sum(list(self.counts_by_family.values()), axis=0)

    @property
    def shares(self) -> Float[np.ndarray, " orders"]:
        """`counts` as shares of the replicates that did not fail."""
        return self.counts / self.counts.sum()

    def _columns(self) -> dict[str, Any]:
        families = list(self.counts_by_family)
        counts = np.concatenate(list(self.counts_by_family.values()))
        names = np.repeat([repr(family) for family in families], len(self.orders))
        orders = np.tile(self.orders, len(families))
        return ({"family": names} if len(families) > 1 else {}) | {
            "k": orders,
            "count": counts,
            "share": counts / counts.sum(),
            "chosen": (orders == self.k) & (names == repr(self.family)),
        }

    def _sections(self) -> display.Sections:
        table = self._columns()
        table["share"] = [f"{share:.3f}" for share in table["share"]]
        table[""] = np.where(table.pop("chosen"), "<- chosen for the data", "")
        heading = f"Choices by {self.criterion} in {self.replicates:,} {self.method} replicates"
        return [heading, table, *self._failure_remarks()]


def bootstrap_orders(
    selection: Selection, replicates: int = 999, *, method: Method = "nonparametric", seed: Seed = 0
) -> OrderBootstrap:
    """Repeat the selection, with its families, criterion and options, on replicates of the data.

    `method` "nonparametric" resamples the rows, and "parametric" draws from the chosen fit.
    Resampled rows repeat, which looks like structure, so that method leans to larger orders.
    """
    source = sampler(selection.best, method, entropy_of(replicates, seed))
    plan, orders = source_of(selection.best).plan.under(selection.criterion), selection.orders
    # In a resample, a row has one more copy of itself on average.
    repeats = 2 if method == "nonparametric" else 1
    plans = [
        dataclasses.replace(plan, family=family, repeats=repeats) for family in selection.candidates
    ]
    counts = {family: np.zeros_like(orders) for family in selection.candidates}
    statuses = []
    for tables in batches(source, replicates, *plans):
        many = Selections(tables, None, selection.criterion)
        for family, k in zip(many.families, many.k, strict=True):
            counts[family] += orders == k
        statuses.append(many.status[many.k == 0])
    failures = count_failures(statuses, replicates)
    choice = selection.criterion, selection.k, selection.family
    return OrderBootstrap(replicates, failures, method, *choice, orders, counts)

"""The likelihood-ratio test of each data set of a batch."""

import dataclasses
import functools
import itertools
from collections.abc import Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, Int

from jaxmix.host.batching import progress_bar
from jaxmix.inference.lrt import LikelihoodRatioTest, Protocol, run_tests
from jaxmix.inference.replicates import entropy_of, sharing
from jaxmix.inference.samplers import source_of
from jaxmix.results import Selection, Selections, display
from jaxmix.seeds import Seed

if TYPE_CHECKING:
    import pandas as pd

MAX_STATISTICS = 2**27

Outcome = LikelihoodRatioTest | ValueError


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LikelihoodRatioTests(display.Displayed):
    """Indexed as the batch is. An array has NaN for a test that was not run.

    Attributes:
        orders: those that could be tested, each against one component more.
        outcomes: each data set's tests, or the error that prevented them.
    """

    protocol: Protocol
    orders: Int[np.ndarray, " orders"]
    outcomes: dict[Hashable, Outcome]

    def __len__(self) -> int:
        return len(self.outcomes)

    def __getitem__(self, key: Hashable) -> LikelihoodRatioTest:
        if isinstance(outcome := self.outcomes[key], ValueError):
            raise ValueError(str(outcome))
        return outcome

    def __iter__(self) -> Iterator[LikelihoodRatioTest]:
        return map(self.__getitem__, self.outcomes)

    @property
    def k(self) -> Int[np.ndarray, " sets"]:
        """The first order that is not rejected; 0 for a data set that could not be tested."""
        return np.array([getattr(outcome, "k", 0) for outcome in self.outcomes.values()], int)

    @functools.cached_property
    def statistics(self) -> Float[np.ndarray, "sets orders"]:
        return self._by_order("statistics")

    @functools.cached_property
    def p_values(self) -> Float[np.ndarray, "sets orders"]:
        return self._by_order("p_values")

    @property
    def reasons(self) -> dict[Hashable, str]:
        """For each data set that could not be tested, why."""
        return {key: str(e) for key, e in self.outcomes.items() if isinstance(e, ValueError)}

    def rejections(self) -> "pd.DataFrame":
        """For each order, the proportion of its tests that rejected: a size or a power."""
        import pandas as pd

        tested = pd.Series(np.isfinite(self.p_values).sum(0))
        share = (self.p_values <= self.protocol.level).sum(0) / tested
        error = np.sqrt(share * (1 - share) / tested)
        columns = {"rejected": share, "standard_error": error, "tested": tested}
        return pd.DataFrame({"k": self.orders} | columns)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each test that was run."""
        import pandas as pd

        sets, orders = np.nonzero(np.isfinite(self.p_values))
        return pd.DataFrame(
            {
                "key": pd.Series(list(self.outcomes)).to_numpy()[sets],
                "k": self.orders[orders],
                "statistic": self.statistics[sets, orders],
                "p_value": self.p_values[sets, orders],
            }
        )

    def _by_order(self, name: str) -> Float[np.ndarray, "sets orders"]:
        values = np.full((len(self), len(self.orders)), np.nan)
        for row, test in zip(values, self.outcomes.values(), strict=True):
            if isinstance(test, LikelihoodRatioTest):
                row[np.searchsorted(self.orders, test.orders)] = getattr(test, name)
        return values

    def _sections(self) -> display.Sections:
        heading = (
            f"{len(self):,} bootstrap likelihood-ratio tests of k against k + 1 at level "
            f"{self.protocol.level:g}, {self.protocol.replicates:,} replicates each"
        )
        table = self.rejections().dropna().round(3).to_dict("list")
        return [heading, table, *untested(self.reasons.values())]


def likelihood_ratio_tests(
    selections: Selections,
    replicates: int = 999,
    *,
    level: float = 0.05,
    k: int | None = None,
    starts: int | None = None,
    seed: Seed = 0,
) -> LikelihoodRatioTests:
    """`likelihood_ratio_test` for each data set, with random numbers of its own.

    One that cannot be tested gets k = 0 and a reason, and does not affect the others.
    """
    protocol, entropy = Protocol(replicates, level, k, starts), entropy_of(replicates, seed)
    orders = protocol.nulls(selections.orders.tolist())
    require_room(len(selections), replicates)
    fits = (selection.best for selection in selections)
    source = next((source_of(fit) for fit in fits if fit.mixture is not None), None)
    cells = 0 if source is None else int(selections.n.max()) * sum(source.dataset.widths)
    pairs = ((selection, (*entropy, i)) for i, selection in enumerate(selections))
    with progress_bar(len(selections), bool(source and source.plan.progress)) as bar:
        outcomes = in_batches(pairs, cells, protocol, bar)
    named = dict(zip(selections.keys(), outcomes, strict=True))
    return LikelihoodRatioTests(protocol, np.array(orders), named)


def in_batches(
    pairs: Iterator[tuple[Selection, tuple[int, ...]]], cells: int, protocol: Protocol, bar: Any
) -> list[Outcome]:
    """From each selection and its entropy. No data set has more numbers than `cells`."""
    outcomes: list[Outcome] = []
    while some := list(itertools.islice(pairs, sharing(cells, protocol.replicates))):
        selections, entropies = zip(*some, strict=True)
        outcomes += run_tests(selections, entropies, protocol)
        bar.update(len(some))
    return outcomes


def require_room(sets: int, replicates: int) -> None:
    if sets * replicates > MAX_STATISTICS:
        raise ValueError(
            f"{replicates:,} replicates for each of {sets:,} data sets are over the limit of "
            f"{MAX_STATISTICS:,} in all. A few dozen each are enough for a size or a power."
        )


def untested(reasons: Iterable[str]) -> list[str]:
    listed = list(reasons)
    return [f"{len(listed):,} could not be tested. The first: {why}" for why in listed[:1]]

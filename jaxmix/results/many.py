"""The results for many data sets: arrays, from which one data set's result is built on demand."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, Int, Shaped

from jaxmix.criteria import Criterion, Evidence, chosen_orders
from jaxmix.families import Family
from jaxmix.results import display
from jaxmix.results.single import Fit, Selection
from jaxmix.results.table import FitTable, ready_for
from jaxmix.search.solution import Solution, Status

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from jaxmix.inference import LikelihoodRatioTests


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Many[One](display.Displayed):
    """Indexed by key if the data sets had keys, and otherwise by position."""

    tables: tuple[FitTable, ...]
    """One for each family."""
    labels: tuple[Hashable, ...] | None

    def __len__(self) -> int:
        return len(self.tables[0].n)

    def __getitem__(self, key: Any) -> One:
        if self.labels is None:
            return self._at(range(len(self))[operator.index(key)])
        return self._at(self._positions[key])

    def __contains__(self, key: Hashable) -> bool:
        return key in self._positions

    def __iter__(self) -> Iterator[One]:
        return map(self._at, range(len(self)))

    def keys(self) -> tuple[Hashable, ...]:
        return tuple(range(len(self))) if self.labels is None else self.labels

    def items(self) -> Iterator[tuple[Hashable, One]]:
        return zip(self.keys(), self, strict=True)

    @property
    def n(self) -> Float[np.ndarray, " sets"]:
        """The rows fitted, counted with their weights."""
        return self.tables[0].n

    def to_frame(self, *, components: bool = False) -> "pd.DataFrame":
        """A row for each data set's (chosen) fit, or for each of its `components`."""
        import pandas as pd

        results: Iterator[tuple[Hashable, Any]] = self.items()
        if not components:
            return pd.DataFrame({"key": key} | display.outline(one) for key, one in results)
        mixtures = ((key, getattr(one, "best", one).mixture) for key, one in results)
        return pd.DataFrame(
            {"key": key} | row
            for key, mixture in mixtures
            if mixture is not None
            for row in display.rows(display.components(mixture))
        )

    @functools.cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {key: position for position, key in enumerate(self.keys())}

    def _at(self, index: int) -> One:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Selections(_Many[Selection]):
    """A selection for each data set. An array's row is that of the data set's chosen family."""

    criterion: Criterion

    @property
    def orders(self) -> Int[np.ndarray, " orders"]:
        return self.tables[0].orders

    @property
    def k(self) -> Int[np.ndarray, " sets"]:
        """The chosen orders; 0 where no order has a fit."""
        return chosen_orders(self.orders, self.scores)

    @property
    def scores(self) -> Float[np.ndarray, "sets orders"]:
        return self._scores[self._chosen, np.arange(len(self))]

    @property
    def log_likelihoods(self) -> Float[np.ndarray, "sets orders"]:
        return self._of_chosen(lambda found: found.log_likelihood)

    @property
    def entropies(self) -> Float[np.ndarray, "sets orders"]:
        return self._of_chosen(lambda found: found.entropy)

    @property
    def statuses(self) -> Shaped[np.ndarray, "sets orders"]:
        return Status.names(self._of_chosen(lambda found: found.status))

    @property
    def status(self) -> Shaped[np.ndarray, " sets"]:
        """That of each chosen fit."""
        return self.statuses[np.arange(len(self)), self.scores.argmin(1)]

    @property
    def families(self) -> list[Family]:
        return [self.tables[index].family for index in self._chosen]

    @property
    def by_family(self) -> dict[Family, "Selections"]:
        return {
            table.family: Selections((table,), self.labels, self.criterion) for table in self.tables
        }

    @property
    def evidence(self) -> Evidence:
        """What a criterion sees. With several families, ask each of `by_family`."""
        return self._only.evidence

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """Each as (sets, orders, max_k, ...), with NaN past an order's last component."""
        return self._only.parameters

    def choose(self, criterion: Criterion) -> "Selections":
        """The same fits under another criterion. Pruned orders that it could choose converge."""
        criterion = Criterion.checked(criterion)
        return Selections(ready_for(self.tables, criterion), self.labels, criterion)

    def lrt(self, replicates: int = 999, **options: Any) -> "LikelihoodRatioTests":
        """Test each data set: see `jaxmix.inference.likelihood_ratio_tests`."""
        from jaxmix.inference import likelihood_ratio_tests

        return likelihood_ratio_tests(self, replicates, **options)

    def plot(self, *, figure: "Figure | None" = None) -> "Figure":
        """How many data sets chose each k."""
        from jaxmix.plots import overview

        return overview(self, figure=figure)

    @functools.cached_property
    def _scores(self) -> Float[np.ndarray, "families sets orders"]:
        return np.stack([self.criterion.scores(table.evidence) for table in self.tables])

    @property
    def _chosen(self) -> Int[np.ndarray, " sets"]:
        return self._scores.min(2).argmin(0)

    @property
    def _only(self) -> FitTable:
        if len(self.tables) > 1:
            raise ValueError("There are several families: take one from .by_family first.")
        return self.tables[0]

    def _of_chosen(self, field: Callable[[Solution], np.ndarray]) -> np.ndarray:
        stacked = np.stack([field(table.solutions) for table in self.tables])
        return stacked[self._chosen, np.arange(len(self))]

    def _at(self, index: int) -> Selection:
        candidates = {table.family: table.fits(index) for table in self.tables}
        return Selection(candidates, self.criterion)

    def _sections(self) -> display.Sections:
        return display.of_selections(self)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fits(_Many[Fit]):
    """A fit of k components to each data set."""

    @property
    def family(self) -> Family:
        return self.tables[0].family

    @property
    def k(self) -> int:
        return int(self.tables[0].orders[0])

    @property
    def log_likelihoods(self) -> Float[np.ndarray, " sets"]:
        return self.tables[0].solutions.log_likelihood[:, 0]

    @property
    def status(self) -> Shaped[np.ndarray, " sets"]:
        return Status.names(self.tables[0].solutions.status[:, 0])

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """Each as (sets, k, ...), with NaN where there is no fit."""
        return {name: value[:, 0] for name, value in self.tables[0].parameters.items()}

    def _at(self, index: int) -> Fit:
        return self.tables[0].fits(index)[self.k]

    def _sections(self) -> display.Sections:
        return display.of_fits(self)

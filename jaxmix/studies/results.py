"""A finished study: every replicate's fits, and the tables that are made from them."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Int

from jaxmix.checks import require_count
from jaxmix.criteria import Criterion, Evidence, as_criterion, chosen_orders
from jaxmix.families import Family
from jaxmix.results.display import Displayed, Sections
from jaxmix.search import pruning
from jaxmix.search.solution import Status
from jaxmix.studies import records, summaries
from jaxmix.studies.design import Cell, Design, by_name
from jaxmix.studies.losses import LOSSES, PerFit, checked_losses, measure
from jaxmix.studies.records import Records

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

Criteria = Criterion | Sequence[Criterion] | Mapping[str, Criterion]
Choices = Int[np.ndarray, " replicates"]


def named_criteria(criteria: Criteria | None) -> dict[str, Criterion]:
    named = by_name("criterion", as_criterion(None) if criteria is None else criteria)
    return {name: Criterion.checked(criterion) for name, criterion in named.items()}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Study(Displayed):
    """The fits of every order to every replicate. No method refits.

    Tables have a `scenario` column for a grid of truths, and `estimator` and `family` columns
    where the study compares those. An order of 0 stands for a replicate with no fit at all.
    """

    design: Design
    records: tuple[Records, ...]
    """For each of the design's cells."""
    criteria: dict[str, Criterion]
    losses: tuple[str, ...] = ()
    _losses: dict[int, dict[str, PerFit]] = dataclasses.field(default_factory=dict)

    @property
    def replicates(self) -> int:
        return len(self.records[0])

    def choose(self, criteria: Criteria) -> "Study":
        """The same fits under other criteria."""
        named = named_criteria(criteria)
        for cell, fits in zip(self.design.cells, self.records, strict=True):
            is_pruned = fits["status"] == Status.PRUNED.code
            for criterion in named.values():
                if pruning.could_win(criterion, records.evidence(cell, fits), is_pruned).any():
                    raise pruning.unfinished(criterion)
        return dataclasses.replace(self, criteria=named)

    def table(self) -> "pd.DataFrame":
        """The proportion of replicates in which each criterion chose each k."""
        parts = []
        for labels, rivals, family, k in self._choices():
            for position, index in enumerate(rivals):
                cell = self.design.cells[index]
                orders = (
                    np.r_[0, cell.plan.orders] if position == 0 == k.min() else cell.plan.orders
                )
                counts = np.bincount(k[family == position], minlength=orders[-1] + 1)
                parts.append(
                    labels
                    | {"family": repr(cell.plan.family), "k": orders}
                    | summaries.proportions(counts[orders], self.replicates)
                )
        return self._frame(parts)

    def chosen(self) -> "pd.DataFrame":
        """The k that each criterion chose in each replicate."""
        names = np.array([repr(cell.plan.family) for cell in self.design.cells], object)
        return self._frame(
            labels | {"replicate": np.arange(len(k)), "family": names[rivals][family], "k": k}
            for labels, rivals, family, k in self._choices()
        )

    def fits(self) -> "pd.DataFrame":
        """A row for each replicate and order, as they are stored, with the study's losses."""
        columns = records.parameter_columns(self.design.cells)
        return self._frame(
            records.to_table(cell, self.records[index], 0, columns)
            .to_pandas()
            .assign(**{name: self._loss(name, index).ravel() for name in self.losses})
            for index, cell in enumerate(self.design.cells)
        )

    def statuses(self) -> "pd.DataFrame":
        """How many of each order's fits ended with each status."""
        return self._frame(
            _labels(cell) | {"k": k, "status": records.STATUSES[codes], "count": counts}
            for cell, fits in zip(self.design.cells, self.records, strict=True)
            for k, column in zip(cell.plan.orders, fits["status"].T, strict=True)
            for codes, counts in [np.unique(column, return_counts=True)]
        )

    def risk(self, losses: str | Sequence[str] | None = None) -> "pd.DataFrame":
        """Each loss of the fit that each criterion chose. `failed` counts those with no fit."""
        parts, every = [], np.arange(self.replicates)
        for name in self._asked(losses):
            for labels, rivals, family, k in self._choices():
                order = np.searchsorted(self.design.cells[rivals[0]].plan.orders, k)
                values = np.stack([self._loss(name, index)[every, order] for index in rivals])
                parts.append(labels | {"loss": name} | summaries.average(values[family, every]))
        risk = self._frame(parts)
        if self._has_choice:
            return risk
        return risk.drop(columns="criterion").drop_duplicates(ignore_index=True)

    def slopes(self, losses: str | Sequence[str] | None = None) -> "pd.DataFrame":
        """The least-squares slope of log mean loss on log n: −½ is the rate 1/√n."""
        return summaries.slopes(self.risk(losses))

    def bias(self) -> "pd.DataFrame":
        """Each parameter's bias and mean squared error, in the fits of the true order."""
        parts = [
            _labels(cell) | errors
            for cell, fits in zip(self.design.cells, self.records, strict=True)
            for errors in summaries.parameter_errors(cell, fits)
        ]
        if not parts:
            raise ValueError(
                "bias needs a Mixture as the truth, and its k among the orders fitted."
            )
        return self._frame(parts)

    def plot(self, losses: str | Sequence[str] | None = None) -> "Figure":
        """Draw `table()`; or `risk()` against n, given losses or if k is fixed."""
        from jaxmix.studies import plots

        if losses is None and self._has_choice:
            return plots.proportions(self.table())
        return plots.risk(self.risk(losses))

    def data(self, n: int, i: int, *, scenario: Any = None) -> Any:
        """Replicate i, drawn again: an array, or a mapping to use as `jm.select(**data)`."""
        require_count("i", i, 0, self.replicates - 1)
        cell = self.design.cells[self._find(n=n, scenario=scenario)[0]]
        draws = cell.source.draw(self.design.key, cell.n, range(i, i + 1))
        tables = {role: each[0] for role, each in draws.items()}
        return tables if len(tables) > 1 else tables["x"]

    def evidence(
        self, n: int, *, scenario: Any = None, estimator: Any = None, family: Family | None = None
    ) -> Evidence:
        """What a criterion sees: log-likelihoods and entropies, as (replicates, orders)."""
        [index] = self._find(n=n, scenario=scenario, estimator=estimator, family=family)
        return records.evidence(self.design.cells[index], self.records[index])

    def parameters(
        self,
        n: int,
        k: int,
        *,
        scenario: Any = None,
        estimator: Any = None,
        family: Family | None = None,
    ) -> dict[str, np.ndarray]:
        """Those of the fits of order k, each as (replicates, k, ...); NaN where there is none."""
        [index] = self._find(n=n, scenario=scenario, estimator=estimator, family=family)
        return records.of_order(self.design.cells[index], self.records[index], k)

    @property
    def _has_choice(self) -> bool:
        return any(len(c.plan.orders) > 1 for c in self.design.cells) or self._compares_families

    @property
    def _compares_families(self) -> bool:
        return len(self._rivals()) < len(self.design.cells)

    def _rivals(self) -> list[list[int]]:
        """The cells that a criterion chooses among: they differ only in family."""
        groups = defaultdict(list)
        for index, cell in enumerate(self.design.cells):
            groups[tuple(cell.labels.values())].append(index)
        return list(groups.values())

    def _choices(self) -> Iterator[tuple[dict[str, Any], list[int], Choices, Choices]]:
        """For each group of rivals and each criterion, every replicate's choice of rival and k."""
        for rivals in self._rivals():
            cells = [self.design.cells[index] for index in rivals]
            evidence = [records.evidence(self.design.cells[i], self.records[i]) for i in rivals]
            for name, criterion in self.criteria.items():
                scores = np.stack([criterion.scores(each) for each in evidence])
                family = scores.min(2).argmin(0)
                k = chosen_orders(cells[0].plan.orders, scores[family, np.arange(len(family))])
                yield cells[0].labels | {"criterion": name}, rivals, family, k

    def _asked(self, names: str | Sequence[str] | None) -> tuple[str, ...]:
        if not (names := names or self.losses):
            raise ValueError(f"Name one or more losses, out of {LOSSES}.")
        return checked_losses(names, self.design.cells)

    def _loss(self, name: str, index: int) -> PerFit:
        known = self._losses.setdefault(index, {})
        if name not in known:
            cell = self.design.cells[index]
            known |= measure(name, cell, self.records[index], self.design.key)
        return known[name]

    def _find(self, **wanted: Any) -> list[int]:
        """The cells with these labels. One may be left as None where there is no choice."""
        labels = dict(enumerate(map(_labels, self.design.cells)))
        for name, value in wanted.items():
            known = [*dict.fromkeys(each[name] for each in labels.values())]
            if value is None and len(known) == 1:
                continue
            [label] = by_name(name, [value])
            labels = {i: each for i, each in labels.items() if str(each[name]) == label}
            if not labels:
                raise ValueError(f"Give {name} as one of {known}, not {value!r}.")
        return list(labels)

    def _frame(self, parts: Iterable[Any]) -> "pd.DataFrame":
        """One table, without the labels that tell no rows apart."""
        is_used = {
            "scenario": any(cell.scenario for cell in self.design.cells),
            "estimator": len({cell.estimator for cell in self.design.cells}) > 1,
            "family": self._compares_families,
        }
        unused = [name for name, used in is_used.items() if not used]
        return summaries.stacked(parts).drop(columns=unused, errors="ignore")

    def _sections(self) -> Sections:
        families = dict.fromkeys(repr(cell.plan.family) for cell in self.design.cells)
        sections: Sections = [f"{self.replicates:,} replicates, fitted by {', '.join(families)}"]
        if self._has_choice:
            sections += ["The proportion that chose each k", summaries.wide(self.table())]
        if self.losses:
            sections += ["Losses", summaries.printable(self.risk())]
        elif not self._has_choice:
            sections.append("The order is fixed: see .bias() or .risk(losses) for the errors.")
        return sections + summaries.troubles(self.statuses())


def _labels(cell: Cell) -> dict[str, Any]:
    return cell.labels | {"family": repr(cell.plan.family)}

"""A study's replicates, found by their labels: what it has before any criterion or loss."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmix.checks import require_count
from jaxmix.criteria import Evidence
from jaxmix.families import Family
from jaxmix.seeds import as_int
from jaxmix.studies import absent, recognition, records, summaries
from jaxmix.studies.design import Cell, Design, by_name
from jaxmix.studies.records import Records

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Replicates:
    design: Design
    records: tuple[Records, ...]
    """For each of the design's cells."""

    @property
    def replicates(self) -> int:
        """The most that any cell has. In a study from `jm.load`, some may have fewer."""
        return max(map(len, self.records))

    def statuses(self) -> "pd.DataFrame":
        """How many of each order's fits ended with each status."""
        return self._frame(
            cell.all_labels | {"k": k, "status": records.STATUSES[codes], "count": counts}
            for cell, fits in zip(self.design.cells, self.records, strict=True)
            for k, column in zip(cell.plan.orders, fits["status"].T, strict=True)
            for codes, counts in [np.unique(column, return_counts=True)]
        )

    def versions(self) -> "pd.DataFrame":
        """How many replicates each version of jaxmix fitted."""
        return self._frame(
            cell.all_labels | {"version": names.astype(str), "replicates": counts}
            for cell, fits in zip(self.design.cells, self.records, strict=True)
            for names, counts in [np.unique(fits["version"], return_counts=True)]
        )

    def data(self, n: int, i: int, *, scenario: Any = None) -> Any:
        """Replicate i, drawn again: an array, or a mapping to use as `jm.select(**data)`."""
        require_count("i", i, 0, self.replicates - 1)
        cell = self._drawable(self._find(n=n, scenario=scenario)[0])
        draws = cell.source.draw(self.design.key, cell.n, range(i, i + 1))
        tables = {role: each[0] for role, each in draws.items()}
        return tables if len(tables) > 1 else tables["x"]

    def seed(self, n: int, i: int, *, scenario: Any = None) -> int:
        """That of replicate i's starts, with which `jm.select` repeats its fits."""
        require_count("i", i, 0, self.replicates - 1)
        cell = self.design.cells[self._find(n=n, scenario=scenario)[0]]
        recipe = cell.source.recipe(self.design.seed, cell.n, cell.widths)
        return as_int(*recipe.seeds(cell.plan, range(i, i + 1)))

    def evidence(
        self, n: int, *, scenario: Any = None, estimator: Any = None, family: Family | None = None
    ) -> Evidence:
        """What a criterion sees, with the replicates on the first axis."""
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

    def _drawable(self, index: int) -> Cell:
        """A folder may know only a truth's marginal law, which would draw other data."""
        cell, key = self.design.cells[index], self.design.key
        is_known = cell.draws is None or cell.draws == cell.source.fingerprint(key, cell.n)
        if not (is_known or recognition.is_drawn_by(cell, key, 0, self.records[index])):
            absent.code()
        return cell

    def _find(self, **wanted: Any) -> list[int]:
        """The cells with these labels. One may be left as None where there is no choice."""
        labels = {i: cell.all_labels for i, cell in enumerate(self.design.cells)}
        for name, value in wanted.items():
            known = [*dict.fromkeys(each[name] for each in labels.values())]
            if value is None and len(known) == 1:
                continue
            asked = by_name(name, value).keys()
            if asked - set(map(str, known)):
                raise ValueError(f"Give {name} as one of {known}, not {value!r}.")
            labels = {i: each for i, each in labels.items() if str(each[name]) in asked}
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

"""A finished study: every replicate's fits, and the tables that are made from them."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Int

from jaxmix.checks import require_count, require_known
from jaxmix.criteria import Criterion, as_criterion, chosen_orders
from jaxmix.results.display import Displayed, Sections
from jaxmix.search import pruning
from jaxmix.search.solution import Status
from jaxmix.studies import records, summaries
from jaxmix.studies.design import Design, by_name
from jaxmix.studies.losses import LOSSES, Loss, Losses, Measured, checked_losses, named_losses
from jaxmix.studies.replicates import Replicates

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from jaxmix.studies.lrt import StudyTests

Criteria = Criterion | Sequence[Criterion] | Mapping[str, Criterion]
Choices = Int[np.ndarray, " replicates"]


def named_criteria(criteria: Criteria | None) -> dict[str, Criterion]:
    named = by_name("criterion", as_criterion(None) if criteria is None else criteria)
    return {name: Criterion.checked(criterion) for name, criterion in named.items()}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Study(Replicates, Displayed):
    """The fits of every order to every replicate. Only `lrt` fits anything again.

    Tables have a `scenario` column for a grid of truths, and `estimator` and `family` columns
    where the study compares those. An order of 0 stands for a replicate with no fit at all.
    """

    criteria: dict[str, Criterion]
    losses: dict[str, Loss] = dataclasses.field(default_factory=dict)
    _measured: dict[int, Measured] = dataclasses.field(default_factory=dict)

    def subset(self, *, replicates: int | None = None, **wanted: Any) -> "Study":
        """The part with these values of `n`, `scenario`, `estimator` or `family`, each one value
        or a list; and with only the first so many `replicates`.
        """
        if replicates is not None:
            require_count("replicates", replicates, 1, self.replicates)
        require_known(wanted, self.design.cells[0].all_labels)
        indices = self._find(**{name: v for name, v in wanted.items() if v is not None})
        design = Design(tuple(self.design.cells[i] for i in indices), self.design.seed)
        fits = tuple(self.records[i][:replicates] for i in indices)
        return Study(design, fits, self.criteria, self.losses)

    def choose(self, criteria: Criteria) -> "Study":
        """The same fits under other criteria."""
        named = named_criteria(criteria)
        for cell, fits in zip(self.design.cells, self.records, strict=True):
            is_pruned = fits["status"] == Status.PRUNED.code
            for criterion in named.values():
                criterion.check(cell.plan.orders)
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
                    | summaries.proportions(counts[orders], len(k))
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
            .assign(**{name: self._loss(index)(loss).ravel() for name, loss in self.losses.items()})
            for index, cell in enumerate(self.design.cells)
        )

    def risk(self, losses: Losses | None = None) -> "pd.DataFrame":
        """Each loss of the fit that each criterion chose. `failed` counts those with no fit."""
        return self._frame(
            labels | summaries.average(values) for labels, values in self._losses(losses)
        )

    def differences(self, baseline: Any, losses: Losses | None = None) -> "pd.DataFrame":
        """Each criterion's or estimator's result less the `baseline`'s on the same replicates,
        with the standard error of that paired difference.

        It compares `table()`; or `risk()`, given losses or if k is fixed.
        """
        known = {
            "criterion": list(self.criteria) if self._has_choice else [],
            "estimator": [*dict.fromkeys(cell.estimator for cell in self.design.cells)],
        }
        [name] = by_name("baseline", [baseline])
        roles = [role for role, names in known.items() if name in names and len(names) > 1]
        if len(roles) != 1:
            raise ValueError(
                f"The baseline must name one of several criteria or of several estimators, and "
                f"not both. It is {name!r}, and the study has {known}."
            )
        of_choices = losses is None and self._has_choice
        outcomes = self._orders if of_choices else functools.partial(self._losses, losses)
        table = self._frame(summaries.paired(outcomes, roles[0], name))
        return table.drop(columns="failed") if of_choices else table

    def slopes(self, losses: Losses | None = None) -> "pd.DataFrame":
        """The least-squares slope of log mean loss on log n: −½ is the rate 1/√n."""
        return summaries.slopes(self.risk(losses))

    def bias(self) -> "pd.DataFrame":
        """Each parameter's bias and mean squared error, in the fits of the true order."""
        if not (parts := self._errors()):
            raise ValueError(
                "bias needs a Mixture as the truth, and its k among the orders fitted."
            )
        return self._frame(parts)

    def plot(self, losses: Losses | None = None) -> "Figure":
        """Draw `table()`; or `risk()` against n, given losses or if k is fixed."""
        from jaxmix.studies import plots

        if losses is None and self._has_choice:
            return plots.proportions(self.table())
        return plots.risk(self.risk(losses))

    def lrt(self, replicates: int = 99, **options: Any) -> "StudyTests":
        """The bootstrap likelihood-ratio test of every replicate, for its size and its power: see
        `jaxmix.studies.lrt.run`.
        """
        from jaxmix.studies import lrt

        return lrt.run(self, replicates, **options)

    def _choices(self) -> Iterator[tuple[dict[str, Any], list[int], Choices, Choices]]:
        """For each group of rivals and each criterion, every replicate's choice of rival and k."""
        for rivals in self._rivals():
            cells, count = self.design.cells, min(len(self.records[i]) for i in rivals)
            evidence = [records.evidence(cells[i], self.records[i][:count]) for i in rivals]
            for name, criterion in self.criteria.items():
                scores = np.stack([criterion.scores(each) for each in evidence])
                family = scores.min(2).argmin(0)
                k = chosen_orders(evidence[0].orders, scores[family, np.arange(count)])
                yield cells[rivals[0]].labels | {"criterion": name}, rivals, family, k

    def _orders(self) -> Iterator[summaries.Outcome]:
        """Whether each replicate chose each order of each family."""
        for labels, rivals, family, k in self._choices():
            for position, cell in enumerate(self.design.cells[index] for index in rivals):
                for order in cell.plan.orders.tolist():
                    own = {"family": repr(cell.plan.family), "k": order}
                    yield labels | own, 1.0 * ((family == position) & (k == order))

    def _losses(self, given: Losses | None) -> Iterator[summaries.Outcome]:
        """Those of each replicate's chosen fit."""
        has_choice, first = self._has_choice, next(iter(self.criteria))
        for name, loss in self._asked(given).items():
            for labels, rivals, family, k in self._choices():
                if not has_choice and labels.pop("criterion") != first:
                    continue
                values = np.full(len(k), np.nan)
                for position, index in enumerate(rivals):
                    rows = np.flatnonzero((family == position) & (k > 0))
                    chosen = rows, k[rows] - self.design.cells[index].plan.min_k
                    wanted = np.zeros(self.records[index]["status"].shape, bool)
                    wanted[chosen] = True
                    values[rows] = self._loss(index)(loss, wanted)[chosen]
                yield labels | {"loss": name}, values

    def _asked(self, given: Losses | None) -> dict[str, Loss]:
        """A name may also be that of one of the study's own losses."""
        if not (given := given or self.losses):
            raise ValueError(f"Name one or more losses, out of {LOSSES}.")
        asked = {
            name: self.losses.get(name, loss) if loss == name else loss
            for name, loss in named_losses(given).items()
        }
        return checked_losses(asked, self.design.cells)

    def _loss(self, index: int) -> Measured:
        fresh = Measured(self.design.cells[index], self.records[index], self.design.key)
        return self._measured.setdefault(index, fresh)

    def _errors(self) -> list[dict[str, Any]]:
        return [
            cell.all_labels | errors
            for cell, fits in zip(self.design.cells, self.records, strict=True)
            for errors in summaries.parameter_errors(cell, fits)
        ]

    def _sections(self) -> Sections:
        families = ", ".join(dict.fromkeys(repr(cell.plan.family) for cell in self.design.cells))
        counts = dict.fromkeys([min(map(len, self.records)), self.replicates])
        heading = (
            f"{' to '.join(f'{count:,}' for count in counts)} replicates, fitted by {families}"
        )
        tables = self._summary()
        sections: Sections = [heading]
        if "table" in tables:
            sections += ["The proportion that chose each k", summaries.wide(tables["table"])]
        if "bias" in tables:
            sections += ["The parameters' errors", summaries.printable(tables["bias"])]
        if "risk" in tables:
            sections += ["Losses", summaries.printable(tables["risk"])]
        if not tables:
            sections.append("The order is fixed: see .risk(losses) for the errors.")
        return sections + self._remarks()

    def _summary(self) -> dict[str, "pd.DataFrame"]:
        """The tables that suit this study: of choices only if there is something to choose."""
        if self._has_choice:
            tables = {"table": self.table()}
        else:
            tables = {"bias": self._frame(parts)} if (parts := self._errors()) else {}
        return tables | ({"risk": self.risk()} if self.losses else {})

    def _remarks(self) -> Sections:
        return [
            *summaries.troubles(self.statuses()),
            *summaries.setting_aside(self.design.cells),
            *summaries.mixed_versions(self.records),
        ]

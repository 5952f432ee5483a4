"""The size and power of the bootstrap likelihood-ratio test, over a study's replicates."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from jaxmix.checks import require_flag
from jaxmix.criteria import BIC
from jaxmix.host.batching import fit_all
from jaxmix.inference.lrt import Protocol, run_tests
from jaxmix.inference.lrt_many import LikelihoodRatioTests, require_room, untested
from jaxmix.inference.replicates import entropy_of, sharing
from jaxmix.results import Selections
from jaxmix.results.display import Displayed, Sections
from jaxmix.results.table import FitTable
from jaxmix.seeds import Seed
from jaxmix.studies import hosts, lrt_records, summaries, work
from jaxmix.studies.design import Cell
from jaxmix.studies.ledger import Ledger
from jaxmix.studies.records import Records
from jaxmix.studies.results import Study

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class StudyTests(Displayed):
    study: Study
    tests: tuple[LikelihoodRatioTests, ...]
    """For each of the design's cells."""
    remarks: Sections

    def rejections(self) -> "pd.DataFrame":
        """For each order, the proportion of its tests that rejected: the size at the true order,
        and the power below it.
        """
        return self._stacked(LikelihoodRatioTests.rejections)

    def table(self) -> "pd.DataFrame":
        """The proportion of replicates in which each k was the first that was not rejected."""
        import pandas as pd

        def of_cell(tests: LikelihoodRatioTests) -> pd.DataFrame:
            orders = np.r_[[0] * bool(tests.reasons), tests.orders, tests.orders[-1] + 1].astype(
                int
            )
            counts = np.bincount(tests.k, minlength=orders[-1] + 1)[orders]
            return pd.DataFrame({"k": orders} | summaries.proportions(counts, len(tests)))

        return self._stacked(of_cell)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each test that was run, with its statistic and p-value."""
        return self._stacked(LikelihoodRatioTests.to_frame).rename(columns={"key": "replicate"})

    def _stacked(self, table: Callable[[LikelihoodRatioTests], "pd.DataFrame"]) -> "pd.DataFrame":
        pairs = zip(self.study.design.cells, self.tests, strict=True)
        return self.study._frame(cell.all_labels | dict(table(tests)) for cell, tests in pairs)

    def _sections(self) -> Sections:
        protocol = self.tests[0].protocol
        heading = (
            f"The proportion of bootstrap likelihood-ratio tests that rejected k against k + 1, at "
            f"level {protocol.level:g} with {protocol.replicates:,} replicates each"
        )
        reasons = (reason for tests in self.tests for reason in tests.reasons.values())
        table = summaries.printable(self.rejections().dropna())
        return [heading, table, *untested(reasons), *self.remarks]


def run(
    study: Study,
    replicates: int = 99,
    *,
    level: float = 0.05,
    k: int | None = None,
    starts: int | None = None,
    store: bool = True,
    progress: bool = True,
) -> StudyTests:
    """Test every data set of the study, with `replicates` bootstrap replicates for each test.

    The options are those of `Selection.lrt`, and the random numbers come from the study's seed.
    `k` may be any order, whichever the study fitted. A study that has a folder stores its tests
    there and resumes from them, unless `store=False`. After `jax.distributed.initialize`, every
    process must make the same call, and they share the work.
    """
    protocol, seed = Protocol(replicates, level, k, starts), study.design.seed
    require_flag("progress", progress)
    require_flag("store", store)
    require_room(sum(counts := [*map(len, study.records)]), replicates)
    cells = [study._drawable(index) for index in range(len(study.records))]
    if k is not None:
        cells = [cell._replace(plan=protocol.search(cell.plan, k)) for cell in cells]
    orders = [protocol.nulls(cell.plan.orders.tolist()) for cell in cells]
    for cell in cells:
        cell.plan.model(cell.widths)
    ledger = Ledger([lrt_records.dtype(nulls, protocol) for nulls in orders], counts)
    sizes = [
        work.going_round(sharing(cell.n * sum(cell.widths), replicates), count)
        for cell, count in zip(cells, counts, strict=True)
    ]
    settings = dataclasses.astuple(protocol)
    hosts.require_agreement(lambda: [[cell.all_labels for cell in cells], settings, counts, sizes])

    def tested(index: int, span: range) -> Records:
        entropies = [(*entropy_of(replicates, seed), cells[index].n, i) for i in span]
        outcomes = run_tests([*_refitted(cells[index], seed, span)], entropies, protocol)
        return lrt_records.of_outcomes(outcomes, orders[index], protocol)

    def opened() -> lrt_records.StoredTests | None:
        homes = [cell.home for cell in cells if cell.home]
        is_stored = store and len(homes) == len(cells)
        return lrt_records.StoredTests(homes, protocol, ledger) if is_stored else None

    work.complete(ledger, tested, sizes, opened, progress)
    tests = (
        LikelihoodRatioTests(
            protocol,
            np.array(nulls),
            {i: lrt_records.outcome(record, nulls, protocol) for i, record in enumerate(found)},
        )
        for nulls, found in zip(orders, ledger.records, strict=True)
    )
    return StudyTests(study, tuple(tests), summaries.mixed_versions(ledger.records))


def _refitted(cell: Cell, seed: Seed, span: range) -> Selections:
    """A record does not say which rows were set aside, and one more fit among so many is cheap."""
    recipe = cell.source.recipe(seed, cell.n, cell.widths)
    datasets, plan = recipe.on_host(span), dataclasses.replace(cell.plan, prune=False)
    table = FitTable.of_engine(fit_all(datasets, plan, recipe.seeds(plan, span)), datasets)
    return Selections((table,), None, BIC())

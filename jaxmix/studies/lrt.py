"""The size and power of the bootstrap likelihood-ratio test, over a study's replicates."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from jaxmix.checks import require_flag
from jaxmix.criteria import BIC
from jaxmix.host.batching import fit_all, progress_bar
from jaxmix.host.resident import batch_size
from jaxmix.inference.lrt import Protocol
from jaxmix.inference.lrt_many import LikelihoodRatioTests, in_batches, require_room, untested
from jaxmix.inference.replicates import entropy_of
from jaxmix.results import Selection, Selections
from jaxmix.results.display import Displayed, Sections
from jaxmix.results.table import FitTable
from jaxmix.seeds import Seed
from jaxmix.studies import summaries
from jaxmix.studies.design import Cell
from jaxmix.studies.results import Study

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class StudyTests(Displayed):
    study: Study
    tests: tuple[LikelihoodRatioTests, ...]
    """For each of the design's cells."""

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
        return [heading, summaries.printable(self.rejections().dropna()), *untested(reasons)]


def run(
    study: Study,
    replicates: int = 99,
    *,
    level: float = 0.05,
    k: int | None = None,
    starts: int | None = None,
    progress: bool = True,
) -> StudyTests:
    """Test every data set of the study, with `replicates` bootstrap replicates for each test.

    The options are those of `Selection.lrt`, and the random numbers come from the study's seed.
    `k` may be any order, whichever the study fitted.
    """
    protocol, seed = Protocol(replicates, level, k, starts), study.design.seed
    require_flag("progress", progress)
    require_room(total := sum(map(len, study.records)), replicates)
    cells = [study._drawable(index) for index in range(len(study.records))]
    if k is not None:
        cells = [cell._replace(plan=protocol.search(cell.plan, k)) for cell in cells]
    orders = [protocol.nulls(cell.plan.orders.tolist()) for cell in cells]
    for cell in cells:
        cell.plan.model(cell.widths)
    tests = []
    with progress_bar(total, progress) as bar:
        for cell, fits, nulls in zip(cells, study.records, orders, strict=True):
            entropy = *entropy_of(replicates, seed), cell.n
            pairs = (
                (each, (*entropy, i)) for i, each in enumerate(_refitted(cell, seed, len(fits)))
            )
            outcomes = in_batches(pairs, cell.n * sum(cell.widths), protocol, bar)
            tests.append(LikelihoodRatioTests(protocol, np.array(nulls), dict(enumerate(outcomes))))
    return StudyTests(study, tuple(tests))


def _refitted(cell: Cell, seed: Seed, count: int) -> Iterator[Selection]:
    """A record does not say which rows were set aside, and one more fit among so many is cheap."""
    recipe, size = (
        cell.source.recipe(seed, cell.n, cell.widths),
        batch_size(cell.n * sum(cell.widths)),
    )
    plan = dataclasses.replace(cell.plan, prune=False)
    for first in range(0, count, size):
        datasets = recipe.on_host(span := range(first, min(first + size, count)))
        table = FitTable.of_engine(fit_all(datasets, plan, recipe.seeds(plan, span)), datasets)
        yield from Selections((table,), None, BIC())

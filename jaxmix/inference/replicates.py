"""Replicates in batches of bounded size, and the account of those that failed."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
from jaxtyping import Float, Int

from jaxmix.checks import require_choice, require_count
from jaxmix.host.batching import fit_all, fit_each, progress_bar
from jaxmix.host.resident import Recipe, batch_size, fit_replicates
from jaxmix.inference.samplers import observed, resampler, simulator, source_of
from jaxmix.results import Fit, display
from jaxmix.results.table import FitTable
from jaxmix.search.plan import Plan, joined
from jaxmix.seeds import Seed, as_entropy

if TYPE_CHECKING:
    import pandas as pd

MAX_REPLICATES = 10**6

Method = Literal["nonparametric", "parametric"]


def entropy_of(replicates: int, seed: Seed) -> tuple[int, ...]:
    """What a job's random numbers come from, once its size and seed have been checked."""
    require_count("replicates", replicates, 2, MAX_REPLICATES)
    # A stream of its own: users often draw their data from the same seed as well.
    return *as_entropy(seed), *b"boot"


def require_level(level: float, example: float) -> None:
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as {example}, not {level!r}.")


def sampler(fit: Fit, method: Method, entropy: tuple[int, ...]) -> Recipe:
    require_choice("method", method, get_args(Method))
    rows = observed(fit)
    assert fit.mixture is not None
    if method == "nonparametric":
        return resampler(rows, entropy)
    if source_of(fit).dataset.ends is not None or fit.truncation:
        raise ValueError(
            "New data cannot be drawn like intervals or truncated data, since the fit does not say "
            'how those arose. Use bootstrap(method="nonparametric"), or a criterion.'
        )
    return simulator(rows, fit.mixture.without_atoms(), entropy, fit.blocks)


def batches(recipe: Recipe, replicates: int, *plans: Plan) -> Iterator[tuple[FitTable, ...]]:
    """The fits of each plan, a bounded number of replicates at a time."""
    size = batch_size(recipe.n * sum(recipe.form.widths))
    quiet = [dataclasses.replace(plan, progress=False) for plan in plans]
    with progress_bar(replicates, plans[0].progress, "replicates") as bar:
        for first in range(0, replicates, size):
            span = range(first, min(first + size, replicates))
            if len(joined(quiet, recipe.form.widths[0])) == len(quiet):
                found = [fit_replicates(recipe, span, plan) for plan in quiet]
            else:
                seeds = recipe.seeds(quiet[0], span)
                found = [*fit_each(recipe.on_host(span), quiet, seeds).values()]
            yield tuple(map(FitTable.of_engine, found))
            bar.update(len(span))


def pooled(
    recipes: Sequence[Recipe], replicates: int, plan: Plan
) -> list[tuple[Float[np.ndarray, "replicates orders"], Int[np.ndarray, "replicates orders"]]]:
    """The log-likelihoods and statuses of each recipe's replicates. Several recipes share one
    batch, so give no more of them than `sharing` allows.
    """
    if not recipes:
        return []
    if len(recipes) == 1:
        tables = batches(recipes[0], replicates, plan)
        parts = [(table.solutions.log_likelihood, table.solutions.status) for [table] in tables]
    else:
        datasets = [data for recipe in recipes for data in recipe.on_host(range(replicates))]
        seeds = np.concatenate([recipe.seeds(plan, range(replicates)) for recipe in recipes])
        found = fit_all(datasets, plan, seeds).solutions
        parts = [(found.log_likelihood, found.status)]
    columns = (np.split(np.concatenate(each), len(recipes)) for each in zip(*parts, strict=True))
    return list(zip(*columns, strict=True))


def sharing(cells: int, replicates: int) -> int:
    """How many data sets of this size have room for all their replicates in one batch."""
    return max(batch_size(max(cells, 1)) // replicates, 1)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Replicated(display.Displayed):
    """Attributes:
    replicates: how many were drawn (for each hypothesis, in a test).
    failures: how many were left out for having no usable fit, by status.
    """

    replicates: int
    failures: Mapping[str, int]

    @property
    def failed(self) -> int:
        return sum(self.failures.values())

    def to_frame(self) -> "pd.DataFrame":
        """The printed table, unrounded."""
        import pandas as pd

        return pd.DataFrame(self._columns())

    def _columns(self) -> dict[str, Any]:
        raise NotImplementedError

    def _failure_remarks(self) -> list[str]:
        causes = ", ".join(f"{count:,} {status}" for status, count in self.failures.items())
        return [f"Replicates left out for having no usable fit: {causes}."] if causes else []


def count_failures(statuses: list[np.ndarray], replicates: int) -> Counter[str]:
    """From the statuses of each batch's failed replicates. Fewer than two others show nothing."""
    failures = Counter(np.concatenate(statuses).tolist())
    if (usable := replicates - failures.total()) < 2:
        raise ValueError(
            f"Only {usable} of {replicates} replicates have a usable fit; the others are "
            f"{' or '.join(failures)}. The data cannot support this model: use fewer components."
        )
    return failures

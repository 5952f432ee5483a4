"""The entry point: check the call, then draw, fit and store what is left of it."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from jaxmix.checks import require_count, require_flag
from jaxmix.criteria import Criterion
from jaxmix.host.resident import batch_size, fit_replicates
from jaxmix.locations import PathOrURL, located
from jaxmix.seeds import Seed
from jaxmix.storage import encoding
from jaxmix.storage.vocabulary import CRITERIA
from jaxmix.studies import hosts, records, work
from jaxmix.studies.design import MAX_REPLICATES, Design
from jaxmix.studies.folder import Folder
from jaxmix.studies.ledger import Ledger
from jaxmix.studies.losses import Loss, Losses, checked_losses
from jaxmix.studies.manifest import Manifest
from jaxmix.studies.records import Records
from jaxmix.studies.results import Criteria, Study, named_criteria
from jaxmix.studies.truths import Scenario, Truth
from jaxmix.tables import MAX_CELLS


def study(
    truth: Truth | Scenario | Mapping[Any, Truth | Scenario],
    n: int | Sequence[int],
    replicates: int = 200,
    criteria: Criteria | None = None,
    *,
    losses: Losses = (),
    seed: Seed = 0,
    out: "PathOrURL | None" = None,
    chunk: int | None = None,
    progress: bool = True,
    **options: Any,
) -> Study:
    """Draw `replicates` data sets of each size `n` from each truth, and fit every order to each.

    Args:
        truth: a Mixture, a HiddenMarkov, a sampler `(key, n) -> data`, or a mapping of them by
            name. A sampler may return {"x": ..., "covariates": ..., "concomitants": ...}.
        criteria: a list, or a mapping by name; ν-BIC by default. Others can be applied later.
        losses: any of "hellinger2", "kl", "hausdorff" and "weight_error", or functions of
            (fitted mixture, true mixture), to show with the results. Others can be asked for later.
        out: a folder for the fits, or its URL. Run again, the study resumes there, and fits only
            what is new: further replicates, sample sizes, truths or estimators. `jm.load(out)`
            opens it.
        chunk: how many replicates are drawn, fitted and stored at a time.
        options: those of `select`, and `k` to fix the order. `family` is by default the truth's,
            and `estimator` may be a list or a mapping. Every order converges, unless `prune=True`.
            No row is set aside, unless `set_aside=True` or `out` is of format 1 or 2.
            For a regression as the truth, `covariates` and `concomitants` are samplers or Mixtures
            to draw them from.

    After `jax.distributed.initialize`, every process must make the same call. They share the
    chunks, and each returns the whole study.
    """
    require_count("replicates", replicates, 1, MAX_REPLICATES)
    if chunk is not None:
        require_count("chunk", chunk, 1, MAX_REPLICATES)
    require_flag("progress", progress)
    path = None if out is None else located(out, "out")
    named = named_criteria(criteria)
    stored = None if path is None else Manifest.of(path)
    set_aside = hosts.anywhere(stored is not None and stored.sets_aside)
    design = Design.of(truth, n, seed, options, set_aside)
    if any(cell.plan.prune for cell in design.cells):
        for name in (name for name, criterion in named.items() if not criterion.is_strict):
            raise ValueError(f"{name} could choose an order that BIC prunes: leave out prune=True.")
    named_losses = checked_losses(losses, design.cells)
    for cell in design.cells:
        if min(chunk or 1, replicates) * cell.n * sum(cell.widths) > MAX_CELLS:
            raise ValueError(f"A chunk's data may have {MAX_CELLS:,} numbers: lower chunk.")
        for criterion in named.values():
            criterion.check(cell.plan.orders)
    ledger = Ledger([*map(records.dtype, design.cells)], [replicates] * len(design.cells))
    sizes = [
        chunk or work.going_round(batch_size(cell.n * sum(cell.widths)), replicates)
        for cell in design.cells
    ]
    hosts.require_agreement(lambda: [design.description(), replicates, sizes])

    def opened() -> Folder | None:
        shown = _without_code(named, named_losses)
        return None if path is None else Folder(path, design, ledger, shown)

    folder = work.complete(ledger, functools.partial(_fit, design), sizes, opened, progress)
    return Study(folder.housed() if folder else design, ledger.records, named, named_losses)


def _without_code(criteria: Mapping[str, Criterion], losses: Mapping[str, Loss]) -> dict[str, Any]:
    """What a folder can hold of them, for `jm.load` to show."""
    described = {name: encoding.described(each, CRITERIA) for name, each in criteria.items()}
    return {
        "criteria": {name: record for name, record in described.items() if record},
        "losses": [loss for loss in losses.values() if isinstance(loss, str)],
    }


def _fit(design: Design, index: int, span: range) -> Records:
    cell = design.cells[index]
    recipe = cell.source.recipe(design.seed, cell.n, cell.widths)
    return records.of_fitted(cell, fit_replicates(recipe, span, cell.plan))

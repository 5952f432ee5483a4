"""The entry point: find what is left to do, then draw, fit and store it chunk by chunk."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxmix.checks import require_count, require_flag
from jaxmix.criteria import Criterion
from jaxmix.host.batching import progress_bar
from jaxmix.host.resident import batch_size, fit_replicates
from jaxmix.seeds import Seed
from jaxmix.storage import encoding
from jaxmix.storage.vocabulary import CRITERIA
from jaxmix.studies import hosts, records
from jaxmix.studies.design import MAX_REPLICATES, MAX_RESULT_BYTES, Cell, Design
from jaxmix.studies.folder import Folder, spans
from jaxmix.studies.losses import Loss, Losses, checked_losses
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
    out: str | os.PathLike[str] | None = None,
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
        out: a folder for the fits. Run again, the study resumes there, and fits only what is new:
            further replicates, sample sizes, truths or estimators. `jm.load(out)` opens it.
        chunk: how many replicates are drawn, fitted and stored at a time.
        options: those of `select`, and `k` to fix the order. `family` is by default the truth's,
            and `estimator` may be a list or a mapping. Every order converges, unless `prune=True`.
            For a regression as the truth, `covariates` and `concomitants` are samplers or Mixtures
            to draw them from.

    After `jax.distributed.initialize`, every process must make the same call. They share the
    chunks, and each returns the whole study.
    """
    require_count("replicates", replicates, 1, MAX_REPLICATES)
    if chunk is not None:
        require_count("chunk", chunk, 1, MAX_REPLICATES)
    require_flag("progress", progress)
    if out is not None and not isinstance(out, str | os.PathLike):
        raise TypeError(f"out must be the path of a folder, not {out!r:.80}.")
    named = named_criteria(criteria)
    design = Design.of(truth, n, seed, options)
    if any(cell.plan.prune for cell in design.cells):
        for name in (name for name, criterion in named.items() if not criterion.is_strict):
            raise ValueError(f"{name} could choose an order that BIC prunes: leave out prune=True.")
    named_losses = checked_losses(losses, design.cells)
    for cell in design.cells:
        if min(chunk or 1, replicates) * cell.n * sum(cell.widths) > MAX_CELLS:
            raise ValueError(f"A chunk's data may have {MAX_CELLS:,} numbers: lower chunk.")
        for criterion in named.values():
            criterion.check(cell.plan.orders)
    results = _allocate(design.cells, replicates)
    done = np.zeros((len(results), replicates), bool)
    sizes = [chunk or _chunk_size(cell, replicates) for cell in design.cells]
    if jax.process_count() > 1:
        hosts.require_agreement(design, replicates, sizes)

    def keep(index: int, first: int, finished: Records) -> None:
        rows = slice(first, first + len(finished))
        results[index][rows], done[index, rows] = finished, True

    def pool() -> None:
        if jax.process_count() > 1:
            for pair in zip(results, done, strict=True):
                hosts.exchange(*pair)

    folder = None if out is None else Folder(out, design, replicates, keep)
    if folder:
        folder.catch_up()
    pool()
    chunks = [
        (index, span) for index, size in enumerate(sizes) for span in spans(~done[index], size)
    ][jax.process_index() :: jax.process_count()]
    if folder and chunks:
        folder.claim(**_without_code(named, named_losses))
    with progress_bar(sum(len(span) for _, span in chunks), progress) as bar:
        for index, span in chunks:
            # Another run on the folder may have done some of them by now.
            for part in spans(~done[index, span.start : span.stop], len(span), span.start):
                keep(index, part.start, finished := _fit(design, design.cells[index], part))
                if folder:
                    folder.add(index, part.start, finished)
            bar.update(len(span))
    pool()
    return Study(design, results, named, named_losses)


def _without_code(criteria: Mapping[str, Criterion], losses: Mapping[str, Loss]) -> dict[str, Any]:
    """What a folder can hold of them, for `jm.load` to show."""
    described = {name: encoding.described(each, CRITERIA) for name, each in criteria.items()}
    return {
        "criteria": {name: record for name, record in described.items() if record},
        "losses": [loss for loss in losses.values() if isinstance(loss, str)],
    }


def _allocate(cells: Sequence[Cell], replicates: int) -> tuple[Records, ...]:
    size = replicates * sum(records.dtype(cell).itemsize for cell in cells)
    if size > MAX_RESULT_BYTES:
        raise ValueError(
            f"The results would take {size / 2**30:,.0f} GiB, and the limit is "
            f"{MAX_RESULT_BYTES // 2**30}. Lower max_k or replicates, or split the study by n."
        )
    return tuple(np.zeros(replicates, records.dtype(cell)) for cell in cells)


def _chunk_size(cell: Cell, replicates: int) -> int:
    """Bounded, so that memory does not grow with the study; and small enough to go round."""
    return min(batch_size(cell.n * sum(cell.widths)), -(-replicates // jax.process_count()))


def _fit(design: Design, cell: Cell, span: range) -> Records:
    recipe = cell.source.recipe(design.seed, cell.n, cell.widths)
    return records.of_solutions(cell, fit_replicates(recipe, span, cell.plan).solutions)

"""Cut a job into batches, fit them on threads, and collect the results."""

import functools
import math
import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int, UInt32
from tqdm.auto import tqdm

from jaxmix.families.model import Form
from jaxmix.host import devices, grouping
from jaxmix.host.devices import Advance, Placement
from jaxmix.host.fitted import Fitted
from jaxmix.host.machine import Machine
from jaxmix.observations import Data
from jaxmix.search.plan import Plan
from jaxmix.search.problem import Options
from jaxmix.tables import DataError

_SMALL_JOB = 2**16
_PATIENCE = 3

Seeds = UInt32[np.ndarray, "sets 2"]


def fit_all(datasets: Sequence[Data | DataError], plan: Plan, seeds: Seeds | None = None) -> Fitted:
    """Fit every order to every data set. One that cannot be fitted gets a status and a reason.

    Without `seeds` of their own, all take the plan's, and so are fitted as each would be alone.
    """
    job = _Job(datasets, plan, seeds)
    chunks = job.chunks()
    # A small job that takes long is only compiling.
    shown = plan.progress and sum(chunk.cells for chunk in chunks) > _SMALL_JOB
    with progress_bar(sum(len(chunk.indices) for chunk in chunks), shown) as bar:
        lock = threading.Lock()

        def advance(sets: float) -> None:
            with lock:
                bar.update(min(sets, bar.total - bar.n))

        fit = functools.partial(job.fit, advance=advance if shown else None)
        if len(chunks) == 1:
            with jax.core.eval_context():
                fit(chunks[0])
        elif chunks:
            room = job.machine.memory // max(32 * chunk.cells for chunk in chunks)
            pool = ThreadPoolExecutor(int(np.clip(room, 1, job.machine.threads)))
            try:
                list(pool.map(fit, chunks))
            finally:
                pool.shutdown(cancel_futures=True)  # So that Ctrl-C does not wait for the queue.
    return job.fitted


def progress_bar(total: float, shown: bool, what: str = "data sets") -> Any:
    """It appears only once the work has taken a few seconds."""
    layout = f"{{l_bar}}{{bar}}| {{n:.0f}}/{{total:.0f}} {what} [{{elapsed}}<{{remaining}}]"
    return tqdm(total=total, disable=not shown, delay=_PATIENCE, leave=False, bar_format=layout)


def for_each(options: Options, n: Float[np.ndarray, " sets"], seeds: Seeds | None) -> Options:
    """The options of each data set. A setting that is a function of n is called here, so it may
    be any Python, and another function compiles nothing.
    """
    each = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (len(n), *leaf.shape)), options)
    if callable(options.setting):
        each = each._replace(setting=np.array([*map(options.setting, n.tolist())], float))
    return each if seeds is None else each._replace(seed=seeds)


class _Chunk(NamedTuple):
    """Data sets of similar length, for one thread."""

    indices: list[int]
    share: int
    """How many such data sets there are for each thread."""
    cells: int


class _Job:
    """Fills in `fitted`. Each chunk writes only its own rows."""

    def __init__(self, datasets: Sequence[Any], plan: Plan, seeds: Seeds | None) -> None:
        shapes = Counter(item.widths for item in datasets if isinstance(item, Data) and len(item))
        widths = shapes.most_common(1)[0][0] if shapes else getattr(plan.init, "widths", (1, 0, 0))
        self.datasets, self.plan = datasets, plan
        self.options, self.seeds = plan.numbers(widths, np.float64), seeds
        self.machine = Machine(plan, len(datasets))
        self.fitted = Fitted.blank(plan, widths, len(datasets))
        for index, item in enumerate(datasets):
            if isinstance(item, DataError):
                self.fitted.reasons[index] = str(item)
            elif item.widths != widths and len(item):
                self.fitted.reasons[index] = (
                    f"Its numbers of columns, covariates and concomitants are {item.widths}, "
                    f"but most data sets of the batch have {widths}."
                )

    def chunks(self) -> list[_Chunk]:
        machine, widths, by_capacity = self.machine, self.fitted.widths, defaultdict(list)
        for index, data in enumerate(self.datasets):
            if index not in self.fitted.reasons:
                by_capacity[machine.backend.capacity(len(data))].append(index)
        chunks = []
        for size, indices in sorted(by_capacity.items(), reverse=True):
            share = math.ceil(len(indices) / machine.threads)
            parts = math.ceil(len(indices) / self._place(Form(widths), size, share).sets)
            # So that the threads end together.
            if machine.backend.in_turn and len(machine.devices) == 1:
                parts = min(machine.threads * math.ceil(parts / machine.threads), len(indices))
            cells = max(len(self.datasets[indices[0]]), 1) * (sum(widths) + 2)
            cut = np.array_split(indices, parts)
            chunks += [_Chunk(part.tolist(), share, cells * len(part)) for part in cut]
        return chunks

    def fit(self, chunk: _Chunk, advance: Advance) -> None:
        datasets = {index: self.datasets[index] for index in chunk.indices}
        groups = grouping.screened(datasets, self.fitted, self.machine.backend)
        for (form, capacity), samples in groups.items():
            placement = self._place(form, capacity, chunk.share)
            while where := list(samples)[: placement.sets]:
                # Popped, so that long data is held only once.
                batch = grouping.stacked([*map(samples.pop, where)], capacity, placement)
                self._fit_batch(np.array(where), batch, form, placement, advance)

    def _fit_batch(
        self,
        where: Int[np.ndarray, " sets"],
        batch: Data,
        form: Form,
        placement: Placement,
        advance: Advance,
    ) -> None:
        """Data sets whose clusters prove too narrow for float32 are searched again."""
        fast, precise = (self.machine.search(form, precise) for precise in (False, True))
        report = advance and (lambda share: advance(share * len(where)))
        seeds = None if self.seeds is None else self.seeds[where]
        options = for_each(self.options, batch.weight[: len(where)].sum(1), seeds)
        found = placement.fit(fast, batch, options, report)
        self.fitted.put(where, found)
        again = np.flatnonzero(found.needs_precision[: len(where), 0])
        if len(again) and precise != fast:
            batch = devices.taken(batch, np.resize(again, placement.sets))
            found = placement.fit(precise, batch, devices.taken(options, again))
            self.fitted.put(where[again], found)

    def _place(self, form: Form, capacity: int, share: int) -> Placement:
        return self.machine.place(form, capacity, share, self.machine.memory / self.machine.threads)

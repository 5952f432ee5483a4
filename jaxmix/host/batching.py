"""Cut a job into batches, fit them on threads, and collect the results."""

import functools
import math
import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int, UInt32
from tqdm.auto import tqdm

from jaxmix.families import Family
from jaxmix.families.model import Form
from jaxmix.host import devices, grouping
from jaxmix.host.budget import Budget
from jaxmix.host.devices import Advance, Placement
from jaxmix.host.fitted import Fitted
from jaxmix.host.inputs import Stack
from jaxmix.host.machine import Machine
from jaxmix.observations import Data, Widths
from jaxmix.search.plan import Plan, joined
from jaxmix.search.problem import Options
from jaxmix.search.solution import Solution, Status
from jaxmix.tables import DataError

_SMALL_JOB = 2**16
_PATIENCE = 3

Seeds = UInt32[np.ndarray, "sets 2"]


def fit_all(datasets: Sequence[Data | DataError], plan: Plan, seeds: Seeds | None = None) -> Fitted:
    """Fit every order to every data set. One that cannot be fitted gets a status and a reason.

    Without `seeds` of their own, all take the plan's, and so are fitted as each would be alone.
    """
    [fitted] = _run(_Job(datasets, plan, seeds))
    return fitted


def fit_each(
    datasets: Sequence[Data | DataError],
    plans: Sequence[Plan],
    seeds: Seeds | None = None,
    wanted: Collection[Family] = (),
) -> dict[Family, Fitted]:
    """`fit_all` for plans that differ only in their family, in as few searches as can be. Given
    some that are `wanted`, only the searches that include one run.
    """
    found: dict[Family, Fitted] = {}
    for plan in joined(plans, usual_widths(datasets, plans[0])[0]):
        if not wanted or any(own.family in wanted for own in plan.apart):
            found |= {each.plan.family: each for each in _run(_Job(datasets, plan, seeds))}
    return {plan.family: found[plan.family] for plan in plans if plan.family in found}


def usual_widths(datasets: Sequence[Any], plan: Plan) -> Widths:
    datasets = [datasets[0]] if isinstance(datasets, Stack) else datasets
    shapes = Counter(item.widths for item in datasets if isinstance(item, Data) and len(item))
    return shapes.most_common(1)[0][0] if shapes else getattr(plan.init, "widths", (1, 0, 0))


def _run(job: "_Job") -> list[Fitted]:
    chunks = job.chunks()
    # A small job that takes long is only compiling.
    shown = job.plan.progress and sum(chunk.cells for chunk in chunks) > _SMALL_JOB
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
    return job.each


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


class _Batch(NamedTuple):
    where: Int[np.ndarray, " sets"]
    """The job's index of each real data set. They come first in `data`."""
    data: Data
    form: Form


class _Job:
    """Fills in a `Fitted` for each family. A chunk writes only its own rows."""

    def __init__(self, datasets: Sequence[Any], plan: Plan, seeds: Seeds | None) -> None:
        self.datasets, self.plan = list(datasets), plan
        self.widths = widths = usual_widths(datasets, plan)
        self.options, self.seeds = plan.numbers(widths, np.float64), seeds
        self.machine = Machine(plan, len(datasets))
        self.budget = Budget(self.machine.memory)
        self.refused: dict[int, str] = {}
        for index, item in enumerate(self.datasets):
            if isinstance(item, DataError):
                self.refused[index] = str(item)
            elif item.widths != widths and len(item):
                self.refused[index] = (
                    f"Its numbers of columns, covariates and concomitants are {item.widths}, "
                    f"but most data sets of the batch have {widths}."
                )
        self.each = [Fitted.blank(own, widths, len(datasets)) for own in plan.apart]
        for fitted in self.each:
            fitted.findings, fitted.reasons = self.each[0].findings, dict(self.refused)

    def chunks(self) -> list[_Chunk]:
        machine, widths, by_capacity = self.machine, self.widths, defaultdict(list)
        for index, data in enumerate(self.datasets):
            if index not in self.refused:
                by_capacity[machine.backend.capacity(len(data))].append(index)
        chunks = []
        for size, indices in sorted(by_capacity.items(), reverse=True):
            share = math.ceil(len(indices) / machine.threads)
            parts = math.ceil(len(indices) / _place(machine, Form(widths), size, share).sets)
            # So that the threads end together.
            if machine.backend.in_turn and len(machine.devices) == 1:
                parts = min(machine.threads * math.ceil(parts / machine.threads), len(indices))
            cells = max(len(self.datasets[indices[0]]), 1) * (sum(widths) + 2)
            cut = np.array_split(indices, parts)
            chunks += [_Chunk(part.tolist(), share, cells * len(part)) for part in cut]
        return chunks

    def fit(self, chunk: _Chunk, advance: Advance) -> None:
        datasets = {index: self.datasets[index] for index in chunk.indices}
        groups = grouping.screened(datasets, self.plan, self.each, self.machine.backend)
        for (form, capacity), samples in groups.items():
            by_order = defaultdict(list)
            highest = functools.cache(functools.partial(self.machine.highest_order, form))
            for index, data in samples.items():
                by_order[highest(len(data))].append(index)
            for max_k, indices in by_order.items():
                machine = self.machine.up_to(max_k)
                for where, placement in self._cut(indices, machine, form, capacity, chunk.share):
                    # Popped, so that long data is held only once.
                    batch = grouping.stacked([*map(samples.pop, where)], capacity, placement)
                    self._fit_batch(_Batch(where, batch, form), machine, placement, advance)

    def _cut(
        self, indices: Any, machine: Machine, form: Form, capacity: int, share: int
    ) -> Iterator[tuple[Int[np.ndarray, " sets"], Placement]]:
        """Each batch is placed when its turn comes, since the budget may have been halved."""
        while len(indices):
            machine.memory = self.budget.total
            placement = _place(machine, form, capacity, share)
            part, indices = np.split(indices, [placement.sets])
            yield part, placement

    def _fit_batch(
        self, batch: _Batch, machine: Machine, placement: Placement, advance: Advance
    ) -> None:
        """Data sets whose clusters prove too narrow for float32 are searched again."""
        where, data, form = batch
        search, seeds = machine.search(form), None if self.seeds is None else self.seeds[where]
        options = self.options
        if search.max_k < self.plan.max_k:
            options = machine.plan.numbers(form.widths, np.float64)
        options = for_each(options, data.weight[: len(where)].sum(1), seeds)
        report = advance and (lambda share: advance(share * len(where)))
        try:
            with self.budget.taking(placement.memory):
                found = placement.fit(search, data, options, report)
        except jax.errors.JaxRuntimeError as error:
            if not devices.is_exhausted(error):
                raise
            found, cause = None, str(error)  # Leaving the handler frees what the attempt held.
        if found is None:
            self._fit_in_half(batch, machine, placement, cause)
            return
        for index, fitted in enumerate(self.each):
            own = devices.taken(found, np.s_[:, index]) if self.plan.kin else found
            fitted.put(where, _with_infeasible(fitted, own, len(where)))
        again = np.flatnonzero(own.needs_precision[: len(where), 0])
        if len(again) and search.is_retried:
            self._fit_again(batch, again, machine.precise())

    def _fit_in_half(self, batch: _Batch, machine: Machine, failed: Placement, cause: str) -> None:
        """After a device has run out. What was in flight is halved, for the rest of the job."""
        half = min(machine.memory, failed.memory * machine.threads) / 2
        machine.memory = self.budget.total = min(self.budget.total, half)
        smaller = _place(machine, batch.form, len(batch.data), len(batch.where))
        if smaller.memory >= failed.memory > half:
            raise MemoryError(
                f"The device has no room for one data set, which takes about "
                f"{failed.memory / 2**20:,.0f} MiB however it is cut. Free its memory, or use "
                f"fewer rows, columns or orders. {cause}"
            )
        self._fit_again(batch, np.arange(len(batch.where)), machine)

    def _fit_again(self, batch: _Batch, chosen: Int[np.ndarray, " sets"], machine: Machine) -> None:
        for part, placement in self._cut(chosen, machine, batch.form, len(batch.data), len(chosen)):
            data = devices.taken(batch.data, np.resize(part, placement.sets))
            data.weight[len(part) :] = 0
            self._fit_batch(_Batch(batch.where[part], data, batch.form), machine, placement, None)


def _with_infeasible(fitted: Fitted, found: Solution, count: int) -> Solution:
    """With the infeasible orders that the search left out."""
    if found.status.shape[1] == len(fitted.plan.orders):
        return found
    whole = Fitted.blank(fitted.plan, fitted.widths, count).solutions
    is_valid = found.status[:count, 0] != Status.INVALID.code
    whole.status[is_valid] = Status.INFEASIBLE.code
    whole.n[:] = found.n[:count, :1]
    for mine, theirs in zip(*map(jax.tree.leaves, (whole, found)), strict=True):
        mine[tuple(map(slice, theirs[:count].shape))] = theirs[:count]
    return whole


def _place(machine: Machine, form: Form, capacity: int, count: int) -> Placement:
    """For one thread's data sets."""
    return machine.place(form, capacity, count, machine.memory / machine.threads)

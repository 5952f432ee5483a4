"""Cut a job into batches, fit them on threads, and collect the results."""

import dataclasses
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
from jaxmix.host import anomalies, devices
from jaxmix.host.devices import Advance, Placement
from jaxmix.host.machine import Machine
from jaxmix.host.screening import SetAside, screen_all
from jaxmix.mixture import Mixture
from jaxmix.observations import Data, Widths
from jaxmix.search.plan import Plan
from jaxmix.search.problem import Options
from jaxmix.search.solution import Solution, Status
from jaxmix.tables import DataError

_SMALL_JOB = 2**16
_PATIENCE = 3

Seeds = UInt32[np.ndarray, "sets 2"]


@dataclasses.dataclass
class Fitted:
    """One family's fits of many data sets, with what the host knows of each.

    Attributes:
        solutions: as (data sets, orders, ...). The components past an order are NaN.
        steps: (data sets, responses): what each column is rounded to, or 0.
        is_coarse: whether the likelihood is of intervals that wide, and not the plain density.
        reasons: for each data set with an order that has no fit, why.
    """

    plan: Plan
    widths: Widths
    solutions: Solution
    steps: np.ndarray
    is_coarse: np.ndarray
    set_aside: dict[int, SetAside] = dataclasses.field(default_factory=dict)
    reasons: dict[int, str] = dataclasses.field(default_factory=dict)

    @staticmethod
    def blank(plan: Plan, widths: Widths, count: int) -> "Fitted":
        """Every data set is invalid until it has been fitted."""
        lead = count, len(plan.orders)
        named = {
            name: np.full((*lead, plan.max_k, *shape), np.nan)
            for name, shape in plan.parameter_shapes(widths).items()
        }
        solutions = Solution(
            Mixture.unchecked(plan.family, named),
            np.full(lead, np.nan),
            np.full(lead, np.nan),
            np.full(lead, Status.INVALID.code, np.int8),
            *(np.zeros(lead, dtype) for dtype in (int, float, bool)),
        )
        return Fitted(plan, widths, solutions, np.zeros((count, widths[0])), np.zeros(count, bool))

    def put(self, sets: Any, found: Solution) -> None:
        """Overwrite these data sets with the first of `found`."""
        for mine, theirs in zip(*map(jax.tree.leaves, (self.solutions, found)), strict=True):
            mine[sets] = theirs[: len(sets)]
        past = np.nonzero(np.arange(self.plan.max_k) >= self.plan.orders[:, None])
        for value in self.solutions.mixture.parameters.values():
            value[np.reshape(sets, (-1, 1)), *past] = np.nan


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


def form_of(data: Data) -> Form:
    """Of screened rows. The count of missing cells is rounded up, so that more data shares it."""
    if data.weight is None:
        return Form(data.widths)
    most = int(np.isnan(data.values).sum(0).max())
    missing = most and min(2 ** math.ceil(math.log2(most)), data.widths[0] - 1)
    is_coarse = data.widths == (1, 0, 0) and anomalies.is_coarse(
        anomalies.Tally(data.values[0], data.weight), data.rounding[0]
    )
    return Form(data.widths, missing, is_coarse)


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
        self.datasets, self.plan, self.model = datasets, plan, plan.model(widths)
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
        for (form, capacity), samples in self._screened(chunk.indices).items():
            placement = self._place(form, capacity, chunk.share)
            while where := list(samples)[: placement.sets]:
                # Popped, so that long data is held only once.
                batch = _stacked([*map(samples.pop, where)], capacity, placement)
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

    def _screened(self, indices: list[int]) -> dict[tuple[Form, int], dict[int, Data]]:
        """Note what screening finds, and group the data sets that can be fitted."""
        fitted, needed = self.fitted, self.model.rows_needed(self.plan.orders)
        groups: dict[tuple[Form, int], dict[int, Data]] = defaultdict(dict)
        screened = screen_all([self.datasets[i] for i in indices], self.model.is_screened)
        for index, found in zip(indices, screened, strict=True):
            if isinstance(found, DataError):
                fitted.reasons[index] = str(found)
                continue
            data, fitted.set_aside[index] = found
            n = len(data) if data.weight is None else data.weight.sum()
            if min(len(data), n) < needed[-1]:
                fitted.reasons[index] = _shortage(self.plan.orders, needed, len(data), n)
            if min(len(data), n) < needed[0]:
                fitted.solutions.status[index] = Status.INFEASIBLE.code
                fitted.solutions.n[index] = n
                continue
            form = form_of(data)
            if form.is_coarse or form.missing:  # A family keeps only what it has a use for.
                form = self.plan.family.model(form, self.plan.bounds).form
            if data.rounding is not None:
                fitted.steps[index], fitted.is_coarse[index] = data.rounding, form.is_coarse
            groups[form, self.machine.backend.capacity(len(data))][index] = data
        return groups


def _stacked(samples: Sequence[Data], capacity: int, placement: Placement) -> Data:
    """Padding repeats the last row, with no weight."""
    first, sets = samples[0], placement.sets
    values = devices.aligned_zeros((sets, len(first.values), capacity))
    weight, rounding = devices.aligned_zeros((sets, capacity)), np.zeros((sets, first.widths[0]))
    used = np.zeros(sets, np.int32)
    for i, data in enumerate(samples):
        used[i] = n = len(data)
        values[i, :, :n], values[i, :, n:] = data.values, data.values[:, -1:]
        weight[i, :n] = 1 if data.weight is None else data.weight
        rounding[i] = 0 if data.rounding is None else data.rounding
    return Data(values, first.widths, weight, used if placement.backend.in_turn else None, rounding)


def _shortage(orders: np.ndarray, needed: np.ndarray, rows: int, n: float) -> str:
    first = np.argmax(needed > min(rows, n))
    has = f"{rows}" if rows <= n else f"a total sample_weight of {n:g} (weights are counts)"
    return (
        f"k = {orders[first]} needs at least {needed[first]} distinct rows, and the data "
        f"has {has}. Use more rows, fewer components or a simpler family."
    )

"""The memory that a batch takes on one device, before anything is compiled."""

import contextlib
import threading
from collections.abc import Iterator

from jaxmix.search import coreset, footprint, partitions, select, ties
from jaxmix.search.problem import Search, Stage
from jaxmix.search.retirement import block_size
from jaxmix.search.settings import STARTS

_DOUBLE = 8


def of_batch(search: Search, capacity: int, sets: int, shards: int = 1) -> int:
    """In bytes: what every data set holds throughout, and the most that any stage works in.
    With `shards`, the device has only that part of the rows, which the host has prepared.
    """
    columns, rows = _columns(search), capacity // shards
    held = _DOUBLE * 3 * (columns + 2) * rows + _of_orders(search, 3)
    preparing = _DOUBLE * (3 * columns + 10) * rows * (shards == 1)
    sorting = footprint.of_place(search.model, search.max_k)
    first, *others = select.multistarts(search, capacity)
    rough, final = (dtype.itemsize for dtype in search.dtypes)
    sizes = coreset.sizes(search.model, capacity, search.max_k)
    working = 1 if search.backend.in_turn else sets
    stages = [
        working * preparing,
        working * (_of_orders(search, 4) + sorting * search.backend.at_once(search.max_k, sorting)),
        _of_rounds(first, sizes, working, rough),
        *(_of_rounds(stage, sizes, working, final) for stage in others),
        bool(search.model.variants)
        * _of_fits(select.adaptation(search), sizes, working, 3 * search.max_k, final),
        *(
            _of_fits(stage, sizes, working, len(search.candidates[1]), final)
            + working * _of_orders(search, 6)
            for stage in select.convergences(search, capacity)
        ),
    ]
    if search.model.form.has_ties or search.model.form.intervals:
        stages.append(working * (_of_charges(search, sizes) + _of_orders(search, 6)))
    return sets * held + max(stages)


def _of_charges(search: Search, sizes: list[int]) -> int:
    """For finding the components that lie on ties, among the starts or on the rows."""

    def of(is_rough: bool, fits: int) -> int:
        each = ties.bytes_of_fit(search, ties.looked_at(search, sizes, is_rough)[1], _DOUBLE)
        at_once = 1 if search.backend.in_turn else search.backend.at_once(fits, each)
        return at_once * each

    starts = footprint.starts_at_once(search.starts)
    return max(of(True, starts), of(False, len(search.candidates[1])))


def _columns(search: Search) -> int:
    """The numbers in a row, its weight aside: a tie adds its jitter, and an interval its ends."""
    form = search.model.form
    return (
        sum(form.widths)
        + form.has_labels
        + form.widths[0] * (form.has_ties + 2 * bool(form.intervals))
    )


def _of_orders(search: Search, copies: int) -> int:
    return copies * (len(search.model.variants) or 1) * _DOUBLE * search.max_k * search.parameters


def _of_rounds(stage: Stage, sizes: list[int], sets: int, itemsize: int) -> int:
    search, starts = stage.search, footprint.starts_at_once(stage.search.starts)
    model, k, room = search.model, search.max_k, search.backend.room

    def of_making(rows: int, groups: int, clusters: int) -> int:
        """Each candidate has a share of every row. Its other work is done in blocks."""
        candidates = 2 * (2 * k + groups) + clusters * k
        each = footprint.of_candidate(model, rows, itemsize)
        blocks = each * search.backend.at_once(candidates, each)
        features = footprint.of_features(model, rows, itemsize)
        if search.layouts[0] == "matmul" and features <= room:
            blocks = each * search.backend.at_once(max(2 * k, groups), each) + features
        return blocks + candidates * itemsize * 4 * (rows + model.size)

    near = partitions.count_of_neighbourhoods(k, model.form.widths[0], starts)
    making = of_making(sizes[0], near, 1 + starts // STARTS.per_partition)
    if len(stage.levels) > 1:
        making = max(making, of_making(sizes[stage.levels[1]], len(STARTS.cell_widths), 0))
    running = _of_fits(stage, sizes, sets, starts, itemsize)
    return sets * (making + _of_orders(search, 3)) + running


def _of_fits(stage: Stage, sizes: list[int], sets: int, count: int, itemsize: int) -> int:
    """For `count` fits of each data set: their solvers, and the dearest pass."""
    backend = stage.search.backend
    at_once = backend.at_once(count, stage.fit_bytes(itemsize))
    fits = sets * (at_once if stage.is_wide or not backend.in_turn else 1)

    def of_pass(rows: int) -> int:
        each = stage.row_bytes(itemsize)
        tile = backend.tile_of(rows, stage.is_wide, each) or rows
        if backend.in_turn:
            return fits * tile * each
        gathered = (sets > 1) * rows * (_columns(stage.search) + 2) * itemsize
        return block_size(fits, tile * each) * (tile * each + gathered)

    return fits * stage.fit_bytes(itemsize) + max(of_pass(sizes[i]) for i in stage.levels)


class Budget:
    """The bytes that a job's batches in flight share."""

    def __init__(self, total: float) -> None:
        self.total, self._taken, self._change = total, 0, threading.Condition()

    @contextlib.contextmanager
    def taking(self, size: int) -> Iterator[None]:
        """Waits for the room. A batch that is larger than the whole runs alone."""
        with self._change:
            self._change.wait_for(lambda: not self._taken or self._taken + size <= self.total)
            self._taken += size
        try:
            yield
        finally:
            with self._change:
                self._taken -= size
                self._change.notify_all()

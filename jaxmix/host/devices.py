"""Run the search on a batch: one upload, the compiled stages one after another, one download."""

import contextlib
import dataclasses
import functools
import math
import threading
import uuid
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding
from jaxtyping import Array, Int

from jaxmix.compat import enable_x64, single_device_sharding
from jaxmix.host import shelf
from jaxmix.observations import Data
from jaxmix.search import select
from jaxmix.search.backend import Backend, host
from jaxmix.search.problem import Options, Search, Stage
from jaxmix.search.solution import Solution
from jaxmix.tracing import map_first
from jaxmix_kernels import POINTS_AXIS, along_points, can_shard, distrust_mosaic, spelling_out

_MOST_SEARCHES = 24
"""That stay compiled. On a CPU each holds up to 2,000 of a process's 65,530 memory mappings."""
_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
    "xla_backend_optimization_level": 1,
    "xla_cpu_experimental_ynn_fusion_type": "",
}
"""A search is hundreds of small kernels, and these halve the time that they take to compile.
Without YNNPACK, XLA can make one kernel of a whole loop, and its heap does not grow with each tile.
"""
_REORDERING: dict[str, Any] = {
    "xla_cpu_enable_fast_math": True,
    **{
        f"xla_cpu_fast_math_honor_{what}": True
        for what in ("nans", "infs", "division", "functions")
    },
}
"""With all else honoured, this only lets sums be reordered, and so vectorised. It is for the
solvers: standardising and its reverse depend on the order of their subtractions.
"""
_SETS = PartitionSpec("sets")

Advance = Callable[[float], Any] | None
"""Reports a further share of a batch as done."""


class _Compiled(NamedTuple):
    executable: "Future[Any]"
    x64: bool
    shardings: Any
    """Those of its arguments."""


_programs: OrderedDict[Hashable, list[_Compiled]] = OrderedDict()
_finding = threading.Lock()
_cpu_compiler = ThreadPoolExecutor(1, "jaxmix-compiler")
"""XLA uses every core for one stage, and holds up to half a gigabyte. At once, those would add."""
_collective = threading.Lock()
"""Devices that add across each other must all start their programs in the same order."""


@dataclasses.dataclass(frozen=True)
class Placement:
    """The devices that share a batch, and the number of data sets that it is padded to.

    Attributes:
        memory: the bytes that it is expected to take on each.
        splits_rows: whether they share the rows of one data set, and not the data sets.
    """

    backend: Backend
    devices: tuple[jax.Device, ...]
    sets: int
    memory: int = dataclasses.field(compare=False)
    splits_rows: bool = False

    def fit(
        self, search: Search, data: Data, options: Options, advance: Advance = None
    ) -> Solution:
        """From NumPy to NumPy. Of the `sets` data sets in `data`, those with options are real."""
        arrays: Any = data, *self.settings(options)
        if not self.backend.in_turn or len(self.devices) > 1:  # One CPU reads them in place.
            arrays = upload(arrays, self.sharding())
        with _collective if self.splits_rows else contextlib.nullcontext():
            return download(self.run(search, *arrays, advance=advance))

    def settings(self, options: Options) -> tuple[Options, Int[np.ndarray, " devices"]]:
        """The options padded to `sets`, and the number of real data sets on each device."""
        parts = 1 if self.splits_rows else len(self.devices)
        count, each = len(options.seed), self.sets // parts
        counts = np.clip(count - each * np.arange(parts), 0, each).astype(np.int32)
        return taken(options, np.arange(self.sets) % count), counts

    def run(
        self,
        search: Search,
        data: Data,
        options: Options,
        counts: Array,
        *,
        advance: Advance = None,
    ) -> Solution:
        """From the device to the device. If a kernel that was not forced fails, XLA takes over."""
        try:
            return self._run(search, data, options, counts, advance)
        except Exception as error:
            if search.fallback is None or is_exhausted(error):
                raise
            plain = dataclasses.replace(search, layouts=search.fallback)
            found = self._run(plain, data, options, counts, advance)
            distrust_mosaic(self.backend.device, error)  # Only now is it known to be the cause.
            return found

    def sharding(self) -> Sharding:
        """That of a batch's data."""
        return _sharding((host().device,) if self._prepares_on_host else self.devices)

    def stages(self, search: Search, counts: Any, data: Data, options: Options) -> list[_Compiled]:
        """The arrays may be only shapes. A search that failed to compile is tried again."""
        search = dataclasses.replace(search, backend=self.backend)
        leaves, structure = jax.tree.flatten((counts, data, options))
        key = self, search, structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        with _finding:
            stages = _programs.pop(key, None)
            if stages is None or any(map(_has_failed, stages)):
                stages = self._find(key, search, counts, data, options)
            _programs[key] = stages
            if len(_programs) > _MOST_SEARCHES:
                _programs.popitem(last=False)
        return stages

    @property
    def _prepares_on_host(self) -> bool:
        """The first stage and the last need float64, and all of a data set's rows."""
        return self.splits_rows or not self.backend.has_float64

    def _run(
        self, search: Search, data: Data, options: Options, counts: Array, advance: Advance
    ) -> Solution:
        stages = self.stages(search, counts, data, options)
        queue = iter(stages)

        def call(function: Any, static: Any, *arrays: Any) -> Any:
            stage, given = next(queue), (counts, *arrays)
            if self._prepares_on_host:
                given = upload(given, stage.shardings)
            with enable_x64(stage.x64):
                result = stage.executable.result()(*given)
            if advance:
                jax.block_until_ready(result)
                advance(1 / len(stages))
            return result

        return select.run(search, data, options, call)

    def _find(self, key: Hashable, search: Search, *arrays: Any) -> list[_Compiled]:
        """A single CPU's searches may be on the shelf."""
        device, *others = self.devices
        is_kept = device.platform == "cpu" and not others and not self._prepares_on_host
        place = shelf.place_of(key) if is_kept else None
        if place and (kept := shelf.load(place, device)):
            return [_Compiled(_finished(stage), x64, None) for stage, x64 in kept]
        stages, entries = self._compile(bool(place), search, *arrays)
        if place:  # A search that cannot be stored costs only the next run's time.
            _cpu_compiler.submit(lambda: shelf.store(place, [each.result() for each in entries]))
        return stages

    def _compile(
        self, is_kept: bool, search: Search, counts: Any, data: Data, options: Options
    ) -> tuple[list[_Compiled], "list[Future[shelf.Entry]]"]:
        """Trace the stages in turn, while other threads compile them."""
        stages, entries, pool = [], [], ThreadPoolExecutor()
        # What JAX has loaded from its own cache cannot be stored again, so it must not find these.
        name = f"stage_{uuid.uuid4().hex}" if is_kept else "stage"

        def begin(function: Any, static: Search | Stage, *arrays: Any) -> Any:
            given = counts, *arrays
            x64 = any(leaf.dtype == np.float64 for leaf in jax.tree.leaves(arrays))
            on_host = self._prepares_on_host and (
                isinstance(static, Search) or (x64 and not self.backend.has_float64)
            )
            batched = _in_turn if on_host or self.backend.in_turn else _side_by_side
            program = functools.partial(batched, jax.jit(functools.partial(function, static)))
            devices = (host().device,) if on_host else self.devices
            shardings, mesh = self._shardings(devices, given)
            splits_rows = mesh and self.splits_rows  # The passes find their axis in the context.
            if mesh and not splits_rows:
                program = jax.shard_map(program, mesh=mesh, in_specs=_SETS, out_specs=_SETS)
            program.__name__ = name  # type: ignore[attr-defined]
            with (
                enable_x64(x64),
                spelling_out(batched is _in_turn),
                jax.set_mesh(mesh) if splits_rows else contextlib.nullcontext(),
            ):
                shapes = jax.tree.map(
                    lambda leaf, on: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=on),
                    given,
                    shardings,
                )
                lowered = jax.jit(program).lower(*shapes)
            compiler = _cpu_compiler if devices[0].platform == "cpu" else pool
            chosen = _compiler_options(devices[0], isinstance(static, Stage))
            executable = built = compiler.submit(lowered.compile, chosen)
            if is_kept:  # The one thread takes its jobs in turn, so the entry precedes any run.
                entries.append(compiler.submit(lambda: shelf.entry(built.result(), x64)))
                executable = compiler.submit(built.result)
            stages.append(_Compiled(executable, x64, shardings))
            return lowered.out_info

        select.run(search, data, options, begin)
        pool.shutdown(wait=False)
        return stages, entries

    def _shardings(self, devices: tuple[jax.Device, ...], given: Any) -> tuple[Any, Mesh | None]:
        """One for each array, and their mesh. Where rows are split, every device has a copy of all
        else, and a stage with no long level runs on the first.
        """

        def is_long(node: Any) -> bool:
            return isinstance(node, Data) and can_shard(len(node), len(devices))

        if self.splits_rows and not any(map(is_long, jax.tree.leaves(given, is_long))):
            devices = devices[:1]
        if not self.splits_rows or len(devices) == 1:
            sharding = _sharding(devices)
            return jax.tree.map(lambda _: sharding, given), getattr(sharding, "mesh", None)
        mesh = Mesh(np.array(devices), (POINTS_AXIS,))

        def spread(node: Any) -> Any:
            if not is_long(node):
                return NamedSharding(mesh, PartitionSpec())
            rows = node.map_rows(lambda leaf: NamedSharding(mesh, along_points(leaf)))
            return jax.tree.map(
                lambda leaf: leaf if isinstance(leaf, Sharding) else spread(leaf), rows
            )

        return jax.tree.map(spread, given, is_leaf=is_long), mesh


def is_exhausted(error: BaseException) -> bool:
    """Whether a device has run out of memory. XLA says so only in words."""
    return "RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error).lower()


def taken(batch: Any, sets: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[sets], batch)


def upload(tree: Any, sharding: Any) -> Any:
    with enable_x64(True):
        return jax.device_put(tree, sharding)


def download(tree: Any) -> Any:
    return jax.device_get(tree)


def aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """A CPU device takes an array that starts on a cache line without copying it."""
    raw = np.zeros(math.prod(shape) + 8)
    start = -raw.ctypes.data % 64 // 8
    return raw[start : start + math.prod(shape)].reshape(shape)


def _side_by_side(function: Callable[..., Any], counts: Array, *arrays: Any) -> Any:
    """Idle places hold no rows, so their loops end at once."""
    return jax.vmap(function)(*arrays)


def _in_turn(function: Callable[..., Any], counts: Array, *arrays: Any) -> Any:
    """Idle places cost nothing, so one data set and a few dozen share a program."""
    if len(jax.tree.leaves(arrays)[0]) == 1:
        return jax.tree.map(lambda leaf: leaf[None], function(*taken(arrays, 0)))
    return map_first(counts.sum(dtype=jnp.int32), function, *arrays)


@functools.cache
def _compiler_options(device: jax.Device, is_solver: bool) -> dict[str, Any]:
    """Those that this version of XLA has. Reordering is safe only with all of its group."""
    options: dict[str, Any] = {}
    groups = [{name: value} for name, value in _CPU_OPTIONS.items()] + [_REORDERING] * is_solver
    for group in groups if device.platform == "cpu" else ():
        with contextlib.suppress(jax.errors.JaxRuntimeError), jax.default_device(device):
            jax.jit(lambda: None).lower().compile(group)
            options |= group
    return options


def _finished(result: Any) -> "Future[Any]":
    future: Future[Any] = Future()
    future.set_result(result)
    return future


def _has_failed(stage: _Compiled) -> bool:
    return stage.executable.done() and stage.executable.exception() is not None


@functools.cache
def _sharding(devices: tuple[jax.Device, ...]) -> Sharding:
    if len(devices) == 1:
        return single_device_sharding(devices[0])
    return NamedSharding(Mesh(np.array(devices), ("sets",)), _SETS)

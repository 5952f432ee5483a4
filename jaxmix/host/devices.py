"""Run the search on a batch: one upload, the compiled stages one after another, one download."""

import contextlib
import dataclasses
import functools
import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding
from jaxtyping import Array, Int

from jaxmix.compat import enable_x64, single_device_sharding
from jaxmix.observations import Data
from jaxmix.search import select
from jaxmix.search.backend import Backend
from jaxmix.search.problem import Options, Search
from jaxmix.search.solution import Solution
from jaxmix.tracing import varying_like

_MOST_SEARCHES = 24
"""That stay compiled. On a CPU each holds up to 2,000 of a process's 65,530 memory mappings."""
_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
    "xla_backend_optimization_level": 1,
}
"""A search is hundreds of small kernels, and these halve the time that they take to compile."""
_SETS = PartitionSpec("sets")

Advance = Callable[[float], Any] | None
"""Reports a further share of a batch as done."""


class _Compiled(NamedTuple):
    executable: "Future[Any]"
    x64: bool
    sharding: Sharding


_programs: OrderedDict[Hashable, list[_Compiled]] = OrderedDict()
_finding = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Placement:
    """The devices that share a batch, and the number of data sets that it is padded to."""

    backend: Backend
    devices: tuple[jax.Device, ...]
    sets: int

    def fit(
        self, search: Search, data: Data, options: Options, advance: Advance = None
    ) -> Solution:
        """From NumPy to NumPy. Of the `sets` data sets in `data`, those with options are real."""
        arrays: Any = data, *self.settings(options)
        if not self.backend.in_turn or len(self.devices) > 1:  # One CPU reads them in place.
            arrays = upload(arrays, self.sharding())
        return download(self.run(search, *arrays, advance=advance))

    def settings(self, options: Options) -> tuple[Options, Int[np.ndarray, " devices"]]:
        """The options padded to `sets`, and the number of real data sets on each device."""
        count, each = len(options.seed), self.sets // len(self.devices)
        counts = np.clip(count - each * np.arange(len(self.devices)), 0, each).astype(np.int32)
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
        """From the device to the device."""
        stages = self._stages(search, counts, data, options)
        queue = iter(stages)

        def call(function: Any, static: Any, *arrays: Any) -> Any:
            stage, given = next(queue), (counts, *arrays)
            if not self.backend.has_float64:
                given = upload(given, stage.sharding)
            with enable_x64(stage.x64):
                result = stage.executable.result()(*given)
            if advance:
                jax.block_until_ready(result)
                advance(1 / len(stages))
            return result

        return select.run(search, data, options, call)

    def sharding(self, float64: bool = True) -> Sharding:
        """A device without float64 leaves the first stage and the last to the host's CPU."""
        if float64 and not self.backend.has_float64:
            return _sharding(tuple(jax.local_devices(backend="cpu")[:1]))
        return _sharding(self.devices)

    def _stages(self, search: Search, *arrays: Any) -> list[_Compiled]:
        leaves, structure = jax.tree.flatten(arrays)
        key = self, search, structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        with _finding:
            stages = _programs.pop(key, None)
            if stages is None or any(map(_has_failed, stages)):
                stages = self._compile(search, *arrays)
            _programs[key] = stages
            if len(_programs) > _MOST_SEARCHES:
                _programs.popitem(last=False)
        return stages

    def _compile(
        self, search: Search, counts: Any, data: Data, options: Options
    ) -> list[_Compiled]:
        """Trace the stages in turn. Each compiles on a thread of its own meanwhile."""
        stages, pool = [], ThreadPoolExecutor()

        def begin(function: Any, static: Any, *arrays: Any) -> Any:
            x64 = any(leaf.dtype == np.float64 for leaf in jax.tree.leaves(arrays))
            sharding = self.sharding(x64)
            batched = _in_turn if self.backend.in_turn else _side_by_side
            program = functools.partial(batched, jax.jit(functools.partial(function, static)))
            if isinstance(sharding, NamedSharding):
                program = jax.shard_map(
                    program, mesh=sharding.mesh, in_specs=_SETS, out_specs=_SETS
                )
            with enable_x64(x64):
                shapes = jax.tree.map(
                    lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
                    (counts, *arrays),
                )
                lowered = jax.jit(program).lower(*shapes)
            executable = pool.submit(lowered.compile, _compiler_options(self.devices[0]))
            stages.append(_Compiled(executable, x64, sharding))
            return lowered.out_info

        select.run(search, data, options, begin)
        pool.shutdown(wait=False)
        return stages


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
    sets = len(jax.tree.leaves(arrays)[0])

    def at(index: Any) -> Any:
        take = functools.partial(
            lax.dynamic_index_in_dim, index=index, keepdims=False, allow_negative_indices=False
        )
        return function(*jax.tree.map(take, arrays))

    def put(index: Array, results: Any) -> Any:
        update = functools.partial(
            lax.dynamic_update_index_in_dim, index=index, axis=0, allow_negative_indices=False
        )
        return jax.tree.map(update, results, at(index))

    if sets == 1:
        return jax.tree.map(lambda leaf: leaf[None], at(0))
    shapes = jax.eval_shape(at, counts[0])
    blank = jax.tree.map(lambda shape: lax.full((sets, *shape.shape), 0, shape.dtype), shapes)
    return lax.fori_loop(
        jnp.int32(0), counts.sum(dtype=jnp.int32), put, varying_like(counts, blank)
    )


@functools.cache
def _compiler_options(device: jax.Device) -> dict[str, Any]:
    """Those of `_CPU_OPTIONS` that this version of XLA has."""
    options: dict[str, Any] = {}
    for name, value in _CPU_OPTIONS.items() if device.platform == "cpu" else ():
        with contextlib.suppress(jax.errors.JaxRuntimeError), jax.default_device(device):
            jax.jit(lambda: None).lower().compile({name: value})
            options[name] = value
    return options


def _has_failed(stage: _Compiled) -> bool:
    return stage.executable.done() and stage.executable.exception() is not None


@functools.cache
def _sharding(devices: tuple[jax.Device, ...]) -> Sharding:
    if len(devices) == 1:
        return single_device_sharding(devices[0])
    return NamedSharding(Mesh(np.array(devices), ("sets",)), _SETS)

"""This process's devices, cores and memory, and the size of batch that suits them."""

import copy
import dataclasses
import functools
import math
import os

import jax
import numpy as np

from jaxmix.families.model import Form
from jaxmix.host import budget
from jaxmix.host.devices import Placement
from jaxmix.search import backend
from jaxmix.search.backend import Backend, local_devices
from jaxmix.search.plan import Plan
from jaxmix.search.problem import Search
from jaxmix_kernels import can_shard

_MOST_THREADS = 16
_CPU_SETS, _CPU_CELLS = 32, 2**18
_ACCELERATOR_SETS = (1, 16, 128, 256, 512, 1024, 2048, 4096)
_LEAST_ROOM = 2**20
"""Smaller steps would save little beside the rows and the parameters, which are never cut."""
_WORTH_CUTTING = 0.1
"""Where those alone exceed the budget, steps are not slowed to save less than this share."""
_WORTH_A_PROGRAM = 2**20
"""The parameters that leaving out infeasible orders must save, as it compiles the search anew."""


class Machine:
    """For a job of `count` data sets."""

    def __init__(self, plan: Plan, count: int) -> None:
        self.plan, self.found, self.is_precise = plan, local_devices(), False
        self.devices = self.found if count >= len(self.found) else self.found[:1]
        self.backend = Backend.of(self.found[0])
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.threads = min(cores or 1, _MOST_THREADS, max(count, 1))
        # The bytes of working memory on each device, for all the batches that are in flight.
        limit = (self.found[0].memory_stats() or {}).get("bytes_limit", 2**31)
        self.memory = plan.memory or limit / 2

    def precise(self) -> "Machine":
        """For a search that is in float64 throughout, if need be on the host's CPU."""
        machine = copy.copy(self)
        machine.is_precise = True
        if not self.backend.has_float64:
            machine.backend = backend.host()
            machine.found = machine.devices = (machine.backend.device,)
        return machine

    def up_to(self, max_k: int) -> "Machine":
        machine = copy.copy(self)
        if max_k < self.plan.max_k:
            machine.plan = dataclasses.replace(self.plan, max_k=max_k)
        return machine

    def highest_order(self, form: Form, rows: int) -> int:
        """The one to search up to. Every order is padded to it, which wide data cannot afford."""
        plan = self.plan
        model = plan.family.model(form, plan.bounds)
        if plan.max_k**2 * model.size <= _WORTH_A_PROGRAM:
            return plan.max_k
        needed = [own.model_of(form).rows_needed(plan.orders) for own in plan.apart]
        feasible = plan.orders[np.min(needed, 0) <= rows]
        highest = int(feasible.max(initial=plan.init.k if plan.init else plan.min_k))
        saved = (plan.max_k**2 - highest**2) * model.size
        return highest if saved > _WORTH_A_PROGRAM else plan.max_k

    def search(self, form: Form) -> Search:
        """Starts run in float32 and in the fastest layout, unless they must be precise."""
        if self.is_precise:
            return self.plan.search(form, self.backend, (np.float64, np.float64), "xla")
        final = np.float64 if self.backend.has_float64 else np.float32
        search = self.plan.search(form, self.backend, (np.float32, final))
        rough, exact = search.layouts
        if not self.backend.has_float64:  # The matrix products cancel too much to converge with.
            exact = self.plan.layout or "xla"
        is_retried = search.dtypes[0] == np.float32 or rough != "xla"
        return dataclasses.replace(search, layouts=(rough, exact), is_retried=is_retried)

    def place(self, form: Form, capacity: int, count: int, memory: float) -> Placement:
        """For `count` data sets of this shape, in batches that take `memory` on each device."""
        most = self._most_sets(form, capacity, count)
        return _placed(
            self.search(form), capacity, most, self.devices, self.found, memory, self.memory
        )

    def _most_sets(self, form: Form, capacity: int, count: int) -> int:
        """On each device. There are few sizes, so that jobs share their programs."""
        if self.backend.in_turn:
            most = _CPU_SETS * (4 if count > 8 * _CPU_SETS * len(self.devices) else 1)
            most //= len(self.plan.kin) or 1  # Even an idle place has its results filled in.
            return max(1, min(most, _CPU_CELLS // capacity // sum(form.widths)))
        wanted = min(math.ceil(count / len(self.devices)), _ACCELERATOR_SETS[-1])
        return next(size for size in _ACCELERATOR_SETS if size >= wanted)


@functools.lru_cache(maxsize=256)
def _placed(
    search: Search,
    capacity: int,
    each: int,
    devices: tuple[jax.Device, ...],
    found: tuple[jax.Device, ...],
    memory: float,
    whole: float,
) -> Placement:
    """As many data sets on each device as `memory` holds, up to `each`. One that alone takes more
    than the `whole` budget is spread over the devices, and if need be cut into smaller steps.
    """

    def taken(on: Backend, sets: int = 1, shards: int = 1) -> int:
        return budget.of_batch(dataclasses.replace(search, backend=on), capacity, sets, shards)

    on, shards = search.backend, 1
    if devices != found or taken(on) > whole:
        shards = max((d for d in range(2, len(found) + 1) if can_shard(capacity, d)), default=1)
    least = taken(dataclasses.replace(on, room=_LEAST_ROOM), 1, shards)
    enough = whole if least <= whole else least * (1 + _WORTH_CUTTING)
    while taken(on, 1, shards) > enough:
        on = dataclasses.replace(on, room=on.room // 2)
    if shards > 1:
        return Placement(on, found[:shards], 1, taken(on, 1, shards), splits_rows=True)
    while each > 1 and taken(on, each) > memory:
        each //= 2
    return Placement(on, devices, len(devices) * each, taken(on, each))

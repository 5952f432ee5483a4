"""This process's devices, cores and memory, and the size of batch that suits them."""

import math
import os

import numpy as np

from jaxmix.families.model import Form
from jaxmix.host.devices import Placement
from jaxmix.search import coreset
from jaxmix.search.backend import Backend, local_devices
from jaxmix.search.plan import Plan
from jaxmix.search.problem import Search

_MOST_THREADS = 16
_CPU_SETS, _CPU_CELLS = 32, 2**18
_ACCELERATOR_SETS = (1, 16, 128, 256, 512, 1024, 2048, 4096)


class Machine:
    """For a job of `count` data sets."""

    def __init__(self, plan: Plan, count: int) -> None:
        found = local_devices()
        self.plan, self.devices = plan, found if count >= len(found) else found[:1]
        self.backend = Backend.of(found[0])
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.threads = min(cores or 1, _MOST_THREADS, max(count, 1))
        # The bytes of working memory for all the batches that are in flight.
        self.memory = plan.memory or (found[0].memory_stats() or {}).get("bytes_limit", 2**31) / 2

    def search(self, form: Form, precise: bool = False) -> Search:
        """Starts run in float32 and in the fastest layout, unless they must be `precise`."""
        final = np.float64 if self.backend.has_float64 else np.float32
        dtypes = final if precise else np.float32, final
        return self.plan.search(form, self.backend, dtypes, "xla" if precise else None)

    def place(self, form: Form, capacity: int, count: int, memory: float) -> Placement:
        """For batches of this shape, of which one thread has `count` data sets to fit."""
        search, columns, shared = self.search(form), sum(form.widths), len(self.devices)
        fits = (search.starts + search.max_k) * search.max_k
        per_set = 64 * (columns + 2) * capacity + 256 * fits * (columns + 1) ** 2
        if self.backend.in_turn:
            most = _CPU_SETS * (4 if count > 8 * _CPU_SETS * shared else 1)
            each = max(1, min(most, _CPU_CELLS // capacity // columns, int(memory // per_set)))
            return Placement(self.backend, self.devices, shared * each)
        coarse = coreset.sizes(search.model, capacity, search.max_k)[0]
        per_set += 32 * fits * coarse * (columns + 1) * (form.missing + 1)
        wanted = min(math.ceil(count / shared), _ACCELERATOR_SETS[-1])
        each = next(size for size in _ACCELERATOR_SETS if size >= wanted)
        most = 2 ** int(math.log2(max(1, memory // per_set)))
        return Placement(self.backend, self.devices, shared * min(each, most))

"""What an accelerator would pay for in each stage: the steps of its solver, the kernels that it
launches, and the bytes that those write. The accelerator's code path runs on a CPU, in the XLA
layouts, under the profiler. A GPU's compiler fuses differently, so these counts are no timing.
"""

import argparse
import collections
import math
import re
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np

import jaxmix as jm
from bench.transfers import TRUTH
from jaxmix.host import devices
from jaxmix.search.backend import Backend

_KERNEL = re.compile(r"%(\S+) = (.*?) (?:fusion|dot|custom-call|copy|sort|scatter)\((.*)")
_SHAPE = re.compile(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]")
_AS_ON_A_GPU = {"xla_disable_hlo_passes": "small-while-loop-hoisting,tree_reduction_rewriter"}


def executed(stage: Any, arguments: Any) -> collections.Counter[str]:
    """How often each instruction runs."""
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            jax.block_until_ready(stage(*arguments))
        [trace] = Path(folder).rglob("*.xplane.pb")
        planes = jax.profiler.ProfileData.from_file(str(trace)).planes
        return collections.Counter(
            event.name for plane in planes for line in plane.lines for event in line.events
        )


def written(shapes: str) -> int:
    return sum(
        int(bits or 8) // 8 * math.prod(map(int, filter(None, sizes.split(","))))
        for bits, sizes in _SHAPE.findall(shapes)
    )


def counted(name: str, stage: Any, arguments: Any) -> str:
    runs, launches, size, steps = executed(stage, arguments), 0, 0, [0]
    # A CPU has a loop of its own for solving a system, which is one call on a GPU.
    parts = [part for part in stage.as_text().split("\n\n") if "/platform/while/body" not in part]
    for kernel, shapes, rest in _KERNEL.findall("\n".join(parts)):
        is_in_place = re.search("scatter|update-slice", kernel)
        launches += runs[kernel]
        size += 0 if is_in_place else runs[kernel] * written(shapes)
        if re.search(
            r'solver\)*/while"', rest
        ):  # It keeps the state of the fits that have stopped.
            steps.append(runs[kernel])
    each = max(*steps, 1)
    cells = f"{max(steps):,}", f"{launches:,}", f"{launches / each:.0f}", f"{size / each / 1e6:.1f}"
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=256)
    sets = parser.parse_args().sets
    datasets = np.array(TRUTH.sample(sets * 1000, seed=0)).reshape(sets, 1000)
    with (
        jax.default_device(jax.devices("cpu")[0]),
        mock.patch.object(Backend, "of", lambda device: Backend(device, False, True)),
        mock.patch.dict(devices._CPU_OPTIONS, _AS_ON_A_GPU),
        mock.patch.object(
            jax.stages.Compiled, "__call__", autospec=True, side_effect=jax.stages.Compiled.__call__
        ) as called,
    ):
        jm.select_many(datasets, max_k=5, layout="xla", memory=2**33, progress=False)
    print(f"| {sets:,} × n = 1,000, k ≤ 5 | Steps | Launches | For each step | MB for each step |")
    print("|---" * 5 + "|")
    for name, call, x64 in zip(
        ("Starts", "Convergence"), called.call_args_list[1:3], (False, True), strict=True
    ):
        with devices.enable_x64(x64):
            print(counted(name, call.args[0], call.args[1:]))


if __name__ == "__main__":
    main()

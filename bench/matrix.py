"""Whole selections beside each peer, on the same data and cores."""

import argparse
import dataclasses
import json
import statistics
from typing import Any

import numpy as np

from bench import peers, processes
from bench.cells import CPU_CELLS, GPU_CELLS, Cell

# A peer's time grows in step with the number of data sets, so it is timed on the first few.
_PEER_SETS = {"mclust": 200, "gmmx": 8, "sklearn": 8, "studenttmixture": 8, "flexmix": 8}
_HEADINGS = (
    "cell",
    "first call",
    "warm",
    "peak",
    "peers, warm",
    "lead",
    "Δ log-likelihood",
)

Calls = dict[int, dict[str, Any]]


def measure(name: str, cell: Cell, sets: int, cores: int | None, limit: float) -> Calls:
    arguments = ["-m", "bench.contender", name, json.dumps(dataclasses.asdict(cell)), str(sets)]
    environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    printed = processes.output(arguments, cores, limit, **environment)
    return {call["seed"]: call for call in map(json.loads, printed.splitlines())}


def warm_seconds(calls: Calls) -> float:
    """Infinite if no warm call ended in time."""
    return statistics.median([call["seconds"] for seed, call in calls.items() if seed] or [np.inf])


def shortfalls(ours: Calls, theirs: Calls, k: int) -> np.ndarray:
    """Our log-likelihood less theirs, for each data set and order up to the true one."""
    pairs = [
        [np.array(c[seed]["log_likelihoods"])[:, :k] for c in (ours, theirs)]
        for seed in theirs.keys() & ours.keys()
    ]
    return np.concatenate([mine[: len(other)] - other for mine, other in pairs])


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def row(cell: Cell, cores: int | None, limit: float, only: list[str] | None) -> list[str]:
    ours = measure("jaxmix", cell, cell.sets, cores, 3600)
    times, texts, calls = {}, [], {}
    for name in filter(peers.is_installed, cell.peers):
        if only is None or name in only:
            sets = cell.sets if cores is None else min(cell.sets, _PEER_SETS[name])
            calls[name] = measure(name, cell, sets, cores, limit)
            times[name] = warm_seconds(calls[name]) * cell.sets / sets
            texts.append(f"{name} {duration(times[name]) if times[name] < np.inf else 'stopped'}")
    warm, verdict = warm_seconds(ours), ["", ""]
    if times and times[fastest := min(times, key=times.__getitem__)] < np.inf:
        gaps = shortfalls(ours, calls[fastest], cell.k)
        holds = 1 - (gaps < -0.01).any(1).mean()
        likelihood = f"{np.nanmean(gaps[:, -1]):+.2f}; no lower in {holds:.1%}"
        verdict = [f"{times[fastest] / warm:.1f}×", likelihood]
    peak = f"{max(call['megabytes'] for call in ours.values()):,.0f} MB"
    return [
        cell.name,
        duration(ours[0]["seconds"]),
        duration(warm),
        peak,
        ", ".join(texts),
        *verdict,
    ]


def main(arguments: list[str] | None = None, on_gpu: bool = False) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="*", type=int, help="row numbers, from 0; by default all")
    parser.add_argument("--cores", type=int, default=None if on_gpu else 1)
    parser.add_argument("--limit", type=float, default=100 if on_gpu else 60, help="seconds a peer")
    parser.add_argument("--peers", nargs="*", help="by default, all that are installed")
    options = parser.parse_args(arguments)
    cells = GPU_CELLS if on_gpu else CPU_CELLS
    cells = [cells[index] for index in options.cells] or cells
    for name in sorted({name for cell in cells for name in cell.peers}):
        if not peers.is_installed(name):
            print(f"{name} is not installed, so it is skipped.")
    print(f"| {' | '.join(_HEADINGS)} |\n{'|---' * len(_HEADINGS)}|")
    for cell in cells:
        print(
            f"| {' | '.join(row(cell, options.cores, options.limit, options.peers))} |", flush=True
        )


if __name__ == "__main__":
    main()

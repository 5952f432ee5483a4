"""The default comparison of covariance structures: `python -m bench.structures [PART ...]`."""

import argparse
import json
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

import jaxmix as jm
from bench import cases, peers, processes, ties
from bench.cells import Cell


def indicators(rng: Generator) -> np.ndarray:
    return rng.normal(np.repeat([[-1.5], [0], [1.5]], 100, axis=0), size=(300, 12))


def correlated(rng: Generator) -> np.ndarray:
    return rng.normal(size=(100, 5)) @ rng.normal(size=(5, 5))


class Case(NamedTuple):
    name: str
    draw: Callable[[Generator], np.ndarray]
    k: int

    def right(self, replicates: int, seed: int) -> int:
        rng = np.random.default_rng(seed)
        found = jm.select_many([self.draw(rng) for _ in range(replicates)], progress=False)
        return int((found.k == self.k).sum())


def _of_table(case: cases.Case) -> Case:
    return Case(case.name, lambda rng: case.draw(cases.noise_of(jm.Gaussian(), rng)), case.k)


CASES = [
    Case("twelve indicators of three classes, n = 300", indicators, 3),
    Case("four ratings of two classes, n = 600", ties.ratings, 2),
    Case("one correlated normal, n = 100, p = 5", correlated, 1),
    *(_of_table(case) for case in cases.CASES if case.multivariate),
]
CELLS = {"medium": Cell(5000, p=4), "wide": Cell(300, p=12), "long": Cell(10**6, p=16)}


def rates(replicates: int) -> None:
    for case in CASES:
        print(f"| {case.name} | {case.right(replicates, seed=1515) / replicates:.2f} |", flush=True)


def calls(cell: str, family: jm.Family | None) -> None:
    """Prints the seconds and the best BIC of a first call, and of later ones on other data."""
    found = []
    for seed in range(1 if cell == "long" else 4):
        [x], started = CELLS[cell].draw(seed, 1), time.perf_counter()
        score = jm.select(x, family=family, criterion=jm.BIC(), progress=False).scores.min()
        found.append((time.perf_counter() - started, score))
    print(json.dumps(found))


def speed(name: str) -> None:
    def timed(family: str) -> np.ndarray:
        code = f"from bench.structures import *; calls({name!r}, {family})"
        fresh = {"JAX_ENABLE_COMPILATION_CACHE": "false"}
        return np.array(json.loads(processes.output(["-c", code], 1, 3600, **fresh)))

    every, full = timed("None"), timed("jm.Gaussian()")
    row = [CELLS[name].name, f"first {every[0, 0]:.1f} s (full only: {full[0, 0]:.1f} s)"]
    if len(every) > 1:  # Long data is timed once, since compiling is little of it.
        warm = every[1:, 0].mean()
        row.append(f"warm {warm:.2f} s (full only: {full[1:, 0].mean():.2f} s)")
    if len(every) > 1 and peers.is_installed("mclust"):
        runs = [peers.mclust_default(CELLS[name].draw(seed, 1)) for seed in range(1, len(every))]
        seconds, scores = np.transpose([(run.seconds, run.log_likelihoods.min()) for run in runs])
        row.append(f"mclust {seconds.mean():.1f} s, {seconds.mean() / warm:.1f}×")
        row.append(f"our BIC less mclust's: {(every[1:, 1] - scores).round(2)}")
    print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"rates, {', '.join(CELLS)}")
    parser.add_argument("--replicates", type=int, default=100)
    options = parser.parse_args()
    for part in options.parts or ["rates", *CELLS]:
        rates(options.replicates) if part == "rates" else speed(part)

"""This checkout beside an earlier commit, in alternating fresh processes."""

import argparse
import dataclasses
import json
import os
import statistics
import subprocess
import tempfile

from bench import matrix, processes
from bench.cells import CPU_CELLS, Cell

RELEASE = "abca4e8"
_FIRST_SELECT = (
    "import time, numpy as np, jax, equinox; x = np.random.default_rng(0).normal(size=(1000, {})); "
    "started = time.perf_counter(); import jaxmix as jm; jm.select(x, family=jm.Gaussian()); "
    "print(time.perf_counter() - started)"
)


_CONVERGED = (
    "import time, numpy as np, jaxmix as jm; x = np.random.default_rng(0).normal(size=(50, 1000)); "
    "x += 3 * np.resize([-1, 0, 0, 1], 1000); "
    "select = lambda: jm.select_many(x, criterion=jm.BIC(), progress=False, {}); select(); "
    "started = time.perf_counter(); select(); print(time.perf_counter() - started)"
)


def run(root: str, arguments: list[str], cores: int | None) -> str:
    """With the package at `root`, and nothing of the working folder."""
    path = os.pathsep.join([root, os.path.join(root, "kernels")])
    return processes.output(["-P", *arguments], cores, 3600, PYTHONPATH=path)


def warm(root: str, cell: Cell) -> float:
    settings = json.dumps(dataclasses.asdict(cell))
    printed = run(root, ["-m", "bench.contender", "jaxmix", settings, str(cell.sets)], 1)
    return matrix.warm_seconds({c["seed"]: c for c in map(json.loads, printed.splitlines())})


def show(name: str, theirs: float, ours: float) -> None:
    cells = name, matrix.duration(theirs), matrix.duration(ours), f"{ours / theirs:.2f}"
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="*", type=int, default=[0, 1, 2, 5, 17], help="as in matrix")
    parser.add_argument("--commit", default=RELEASE)
    parser.add_argument("--repeats", type=int, default=3, help="of each first call")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", options.commit], cwd=processes.ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        roots = folder, str(processes.ROOT)
        for root in roots:  # So that neither is timed compiling its bytecode.
            run(root, ["-m", "compileall", "-q", f"{root}/jaxmix", f"{root}/kernels"], None)
        print(f"| Work | {options.commit} | This checkout | Ratio |\n|---|---|---|---|")
        for p in (1, 2) if options.repeats else ():
            times = [
                [float(run(root, ["-c", _FIRST_SELECT.format(p)], None)) for root in roots]
                for _ in range(options.repeats)
            ]
            medians = map(statistics.median, zip(*times, strict=True))
            show(f"First `select`, n=1,000 p={p}, all cores", *medians)
        if options.repeats:
            ways = zip(roots, ("estimator=jm.EM(tol=1e-3)", "prune=False"), strict=True)
            times = [float(run(root, ["-c", _CONVERGED.format(way)], 1)) for root, way in ways]
            show("50 × n=1,000 k≤9, every order converged, warm, one core", *times)
        for cell in (CPU_CELLS[index] for index in options.cells):
            show(f"{cell.name}, warm, one core", *(warm(root, cell) for root in roots))


if __name__ == "__main__":
    main()

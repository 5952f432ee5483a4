"""Time one contender on one cell, in a process of its own. Prints a line of JSON for each call."""

import functools
import json
import resource
import sys
import time
from typing import Any

import numpy as np

from bench import peers
from bench.cells import Cell


@functools.cache
def traced(max_k: int) -> Any:
    import jax

    import jaxmix as jm

    select = functools.partial(jm.core.select, key=0, criterion=jm.BIC(), max_k=max_k)
    return jax.jit(jax.vmap(select))


def run_jaxmix(cell: Cell, datasets: peers.Datasets) -> peers.Run:
    import jaxmix as jm

    datasets, options = cell.jaxmix_arguments(datasets)
    datasets = datasets if cell.kind else np.array(datasets)  # As gmmx has them.
    select = functools.partial(jm.select_many, **options)
    if cell.kind == "traced":
        datasets, select = np.array(datasets), traced(cell.max_k)
    started = time.perf_counter()
    many = select(datasets)
    k = np.asarray(many.k)
    return peers.Run(time.perf_counter() - started, k, many.log_likelihoods)


def main(name: str, settings: str, sets: str) -> None:
    """The first call is cold. A small cell is then repeated, on other data each time."""
    cell = Cell(**json.loads(settings))
    compiles = name in ("jaxmix", "gmmx", "sklearn")
    for seed in range(not compiles, 6 if cell.sets * cell.n * cell.p <= 5000 else 2):
        datasets = cell.draw(seed, int(sets))
        if name == "jaxmix":
            run = run_jaxmix(cell, datasets)
        else:
            run = getattr(peers, name)(datasets, cell.max_k)
        peak = max(resource.getrusage(who).ru_maxrss for who in (0, resource.RUSAGE_CHILDREN))
        result = {"seed": seed, "seconds": run.seconds, "megabytes": peak / 1024}
        result["log_likelihoods"] = np.asarray(run.log_likelihoods, float).tolist()
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

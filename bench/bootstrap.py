"""The bootstrap test and intervals: `python -m bench.bootstrap [speed | size | coverage]`.

speed: `select(x).lrt()` beside R's `mclustBootstrapLRT`, warm, on one core each.
size: how often the test at level 5% rejects a true order.
coverage: how often 95% intervals hold the true parameters.
"""

import argparse
import os
import subprocess
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import jaxmix as jm
from bench.peers import is_installed

MIXTURES: dict[str, dict[str, Any]] = {
    "one normal": {"weights": [1.0], "loc": [0], "scale": 1},
    "two normals": {"weights": [0.4, 0.6], "loc": [0, 6], "scale": [1, 1.5]},
    "three normals": {"weights": [0.25, 0.5, 0.25], "loc": [-3, 0, 3], "scale": 1},
}

_MCLUST = """
suppressMessages(library(mclust))
input <- file("stdin")
x <- scan(input, quiet = TRUE)
close(input)
set.seed(1)
invisible(mclustBootstrapLRT(x, "V", nboot = 19))
spent <- system.time(test <- mclustBootstrapLRT(x, "V", nboot = {replicates}))
k <- max(test$G)
reached <- sapply(k + 0:1, function(g) Mclust(x, g, "V", verbose = FALSE)$loglik)
cat(format(c(spent[3], spent[1] + spent[2], k, reached, mean(test$boot[, k])), digits = 12))
"""


class Run(NamedTuple):
    """The log-likelihoods and the replicates' mean gain are those of the last test."""

    seconds: float
    cpu_seconds: float
    k: float
    at_k: float
    at_next_k: float
    null_statistic: float


def mixture(name: str) -> jm.Mixture:
    return jm.Mixture(jm.Gaussian(), **MIXTURES[name])


def by_jaxmix(x: np.ndarray, replicates: int) -> Run:
    for _ in "cold", "warm":
        wall, cpu = time.perf_counter(), time.process_time()
        selection = jm.select(x, progress=False)
        test = selection.lrt(replicates)
    spent = time.perf_counter() - wall, time.process_time() - cpu
    at_k = selection.fits[test.orders[-1]].log_likelihood
    at_next_k = at_k + test.statistics[-1] / 2
    return Run(*spent, test.k, at_k, at_next_k, np.nanmean(test.null_statistics[-1]))


def by_mclust(x: np.ndarray, replicates: int) -> Run:
    command = ["Rscript", "-e", _MCLUST.format(replicates=replicates)]
    printed = subprocess.check_output(command, input=" ".join(map(str, x)), text=True)
    return Run(*map(float, printed.split()))


def speed(replicates: int = 999) -> None:
    if hasattr(os, "sched_setaffinity"):  # JAX's threads, and R, start later and inherit it.
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    else:
        print("This system cannot pin a process to one core: compare the CPU seconds.")
    tools = {"jaxmix": by_jaxmix, "mclust": by_mclust}
    if not is_installed("mclust"):
        print("Skipping mclust: install R and its mclust package (Debian's r-cran-mclust).")
        del tools["mclust"]
    print(f"n = 1,000, {replicates} replicates\n{'':22}", *(f"{name:>14}" for name in Run._fields))
    for name in MIXTURES:
        x = mixture(name).sample(1000, seed=0)
        for tool, run in tools.items():
            figures = (f"{round(value, 3):>14}" for value in run(x, replicates))
            print(f"{name:14}{tool:8}", *figures, flush=True)


def size(replicates: int = 19, datasets: int = 5000) -> None:
    for name, n in ("one normal", 100), ("one normal", 1000), ("two normals", 200):
        truth = mixture(name)
        samples = truth.sample(datasets * n, seed=1).reshape(datasets, n)
        many = jm.select_many(samples, min_k=truth.k, max_k=truth.k + 1, progress=False)
        rejected = many.lrt(replicates).k > truth.k
        print(f"{name}, n = {n:,}: size {np.mean(rejected):.1%} of {datasets:,}", flush=True)


def coverage(replicates: int = 199, datasets: int = 500) -> None:
    truth, n = mixture("two normals"), 500
    samples = truth.sample(datasets * n, seed=2).reshape(datasets, n)
    fits = jm.fit_many(samples, truth.k, progress=False)
    for method in "nonparametric", "parametric":
        boots = [fit.bootstrap(replicates, method=method, seed=i) for i, fit in enumerate(fits)]
        for name, value in truth.parameters.items():
            low, high = np.stack([boot.intervals[name] for boot in boots], axis=1)
            shares = ", ".join(f"{s:.1%}" for s in ((low <= value) & (value <= high)).mean(0))
            print(f"two normals, n = {n}, {method}, {name}: {shares} of {datasets:,}", flush=True)


def main() -> None:
    jobs: dict[str, Callable[..., None]] = {"speed": speed, "size": size, "coverage": coverage}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("job", nargs="?", choices=jobs, default="speed")
    parser.add_argument("--replicates", type=int, help="by default 999, 19 and 199")
    arguments = parser.parse_args()
    jobs[arguments.job](*filter(None, [arguments.replicates]))


if __name__ == "__main__":
    main()

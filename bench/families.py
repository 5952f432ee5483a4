"""The families with independent columns: how often k is right, and speed against their peers.

Times are CPU seconds, warm. Pin it to one core, as in `taskset -c 0 python -m bench.families`.
"""

import argparse
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import jaxmix as jm
from tests.families.laws import CASES

N, K, STARTS = 1000, 3, 8
Timed = tuple[float, np.ndarray]
"""CPU seconds, and each data set's log-likelihood."""


def orders(sets: int, names: list[str]) -> None:
    print(f"The share of {sets} data sets of n = {N:,} with the true k, out of 1 to 4")
    for name in names or CASES:
        three, given = CASES[name].mixture, CASES[name].given(N)
        middle = {key: value[1:2] for key, value in three.components.items()} | {"weights": [1]}
        shares = []
        for truth in jm.Mixture(three.family, **middle), three:
            datasets = [truth.sample(N, seed=seed, **given) for seed in range(sets)]
            each: Any = {role: [table] * sets for role, table in given.items()}
            found = jm.select_many(datasets, family=truth.family, max_k=4, progress=False, **each)
            shares.append(f"k = {truth.k}: {np.mean(found.k == truth.k):.0%}")
        print(f"  {name:30} {'   '.join(shares)}", flush=True)


def regressions(sets: int) -> np.ndarray:
    """A count, and two covariates."""
    rng, coef = (
        np.random.default_rng(0),
        np.array([[0, 0.5, 0.2], [1.5, -0.4, 0.1], [2.5, 0.1, -0.3]]),
    )
    design = np.dstack([np.ones((sets, N)), rng.normal(size=(sets, N, 2))])
    own = coef[rng.choice(K, (sets, N), p=[0.4, 0.35, 0.25])]
    return np.dstack([rng.poisson(np.exp((own * design).sum(2))), design[..., 1:]])


def classes(sets: int, items: int) -> np.ndarray:
    """Binary items: one class agrees with all, one with none, and one with half."""
    rng = np.random.default_rng(0)
    chances = np.where(np.arange(items) < np.array([[items], [0], [items // 2]]), 0.8, 0.2)
    own = chances[rng.choice(K, (sets, N), p=[0.4, 0.35, 0.25])]
    return (rng.random(own.shape) < own).astype(float)


def ours(datasets: np.ndarray, **options: Any) -> Timed:
    def fit() -> np.ndarray:
        return jm.fit_many(datasets, K, starts=STARTS, progress=False, **options).log_likelihoods

    fit()
    return _timed(fit)


def in_r(tool: str, datasets: np.ndarray, rscript: str) -> Timed:
    with tempfile.TemporaryDirectory() as folder:
        datasets.tofile(Path(folder, "values"))
        numbers = map(str, (K, STARTS, len(datasets), datasets.shape[2]))
        script = Path(__file__).with_suffix(".R")
        subprocess.run([rscript, script, tool, *numbers, folder], check=True, capture_output=True)
        result = np.fromfile(Path(folder, "result"))
    return result[0], result[1:]


def stepmix(datasets: np.ndarray) -> Timed:
    from stepmix.stepmix import StepMix

    def fit(x: np.ndarray) -> float:
        quiet = {"verbose": 0, "progress_bar": 0, "random_state": 0}
        return StepMix(K, measurement="binary", n_init=STARTS, **quiet).fit(x).score(x) * N

    with warnings.catch_warnings(action="ignore"):
        fit(datasets[0])
        return _timed(lambda: np.array([*map(fit, datasets)]))


def speed(sets: int, theirs: int | None, peers: list[str], rscript: str, p: int) -> None:
    print(f"{sets} data sets of n = {N:,}, k = {K}, {STARTS} starts")
    counts, items = regressions(sets), classes(sets, p)
    own = {}
    if "flexmix" in peers:
        own["flexmix"] = ours(counts[..., 0], covariates=counts[..., 1:], family=jm.Poisson())
    if {"poLCA", "stepmix"} & {*peers}:
        own["poLCA"] = own["stepmix"] = ours(items, family=jm.Categorical())
    for peer in peers:
        datasets = (counts if peer == "flexmix" else items)[:theirs]
        seconds, heights = stepmix(datasets) if peer == "stepmix" else in_r(peer, datasets, rscript)
        seconds, gaps = seconds * sets / len(datasets), own[peer][1][:theirs] - heights
        print(
            f"  {peer:8} {seconds:7.1f} s   jaxmix {own[peer][0]:5.2f} s"
            f"   {seconds / own[peer][0]:4.0f}×   log-likelihood, ours less theirs: "
            f"{gaps.min():.2g} to {gaps.max():.2g}",
            flush=True,
        )


def _timed(fit: Callable[[], np.ndarray]) -> Timed:
    started = time.process_time()
    heights = fit()
    return time.process_time() - started, heights


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m bench.families", description=__doc__)
    parser.add_argument("parts", nargs="*", help="orders, speed or both, which is the default")
    parser.add_argument("--sets", type=int, help="default: 100 for orders, and 200 for speed")
    parser.add_argument("--peer-sets", type=int, help="time the peers on fewer, and scale it up")
    parser.add_argument("--items", type=int, default=10, help="of the latent class model")
    parser.add_argument("--families", nargs="+", default=[], choices=CASES)
    parser.add_argument("--peers", nargs="+", default=["flexmix", "poLCA", "stepmix"])
    parser.add_argument("--rscript", default="Rscript", help="one that has the R peers")
    given = parser.parse_args()
    if "orders" in (given.parts or ["orders"]):
        orders(given.sets or 100, given.families)
    if "speed" in (given.parts or ["speed"]):
        speed(given.sets or 200, given.peer_sets, given.peers, given.rscript, given.items)

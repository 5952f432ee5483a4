"""The shapes of work that are timed, and who can do each."""

import dataclasses
from typing import Any

import numpy as np

import jaxmix as jm
from bench import cases
from bench.peers import Datasets

GAUSSIAN_PEERS = ("mclust", "gmmx", "sklearn")
# gmmx takes equal lengths only, and minutes for the large cells on a CPU.
_NO_GMMX = ("mclust", "sklearn")


@dataclasses.dataclass(frozen=True)
class Cell:
    """`sets` selections over k = 1..max_k, on n rows of p columns from `k` clusters."""

    n: int
    p: int = 1
    sets: int = 1
    max_k: int = 9
    k: int = 3
    family: str = "Gaussian"
    kind: str = ""
    """Empty, or ragged, weights, missing, censored, binned, truncated, regression, unpruned or
    traced, which is `jm.core.select` under `jit` and `vmap`.
    """
    peers: tuple[str, ...] = GAUSSIAN_PEERS

    @property
    def name(self) -> str:
        words = [f"{self.sets:,} × n={self.n:,}", f"p={self.p}", f"k≤{self.max_k}", self.kind]
        return " ".join(filter(None, [*words, self.family * (self.family != "Gaussian")]))

    def draw(self, seed: int, sets: int) -> list[np.ndarray]:
        """The first `sets` data sets, each (rows, columns). A regression's response is first."""
        rng = np.random.default_rng([seed, self.n, self.p])
        noise = cases.noise_of(cases.FAMILIES[self.family], rng)
        return [self._draw_one(rng, noise) for _ in range(sets)]

    def _draw_one(self, rng: np.random.Generator, noise: cases.Noise) -> np.ndarray:
        n = rng.integers(self.n // 10, 2 * self.n) if self.kind == "ragged" else self.n
        labels = rng.choice([0, 1, 1, 2], n) if self.k == 3 else rng.integers(self.k, size=n)
        if self.kind == "regression":
            x, coef = rng.normal(size=(n, self.p)), 2 * rng.normal(size=(self.k, self.p + 1))
            return np.c_[coef[labels, 0] + (coef[labels, 1:] * x).sum(1) + noise(n), x]
        if self.p == 1:
            x = ((3 if self.k == 3 else 5) * (labels - 1) + noise(n))[:, None]
            return x.round(1) if self.kind == "weights" else x
        x = noise(n, self.p)
        x += (5 / np.sqrt(self.p) * rng.normal(size=(self.k, self.p)))[labels]
        if self.kind == "missing":
            x[:, 1:][rng.random((n, self.p - 1)) < 0.1] = np.nan
        return x

    def jaxmix_arguments(self, datasets: Datasets) -> tuple[Any, dict[str, Any]]:
        options: dict[str, Any] = {"family": cases.FAMILIES[self.family], "max_k": self.max_k}
        if self.kind == "regression":
            options["covariates"] = [x[:, 1:] for x in datasets]
            datasets = [x[:, 0] for x in datasets]
        if self.kind == "censored":  # The lowest tenth of each column.
            ends = [(x, np.quantile(x, 0.1, axis=0)) for x in datasets]
            datasets = [jm.Intervals(np.where(x < at, -np.inf, x), x.clip(at)) for x, at in ends]
        if self.kind == "binned":
            datasets = [jm.Intervals(np.floor(2 * x) / 2, np.ceil(2 * x) / 2) for x in datasets]
        if self.kind == "truncated":
            datasets, options["truncation"] = [x[x[:, 0] > -3] for x in datasets], (-3, None)
        if self.kind == "unpruned":
            options["prune"] = False
        if self.kind == "weights":  # The peers take no weights, so they get the repeated rows.
            tallies = [np.unique(x, return_counts=True) for x in datasets]
            datasets, options["sample_weight"] = zip(*tallies, strict=True)
        return datasets, options | {"criterion": jm.BIC(), "progress": False}


CPU_CELLS = [
    Cell(1000, sets=200, max_k=5),
    Cell(10_000, sets=200, max_k=5, peers=_NO_GMMX),
    Cell(10_000, p=8, k=4, peers=_NO_GMMX),
    Cell(100, max_k=3),
    Cell(100),
    Cell(100, sets=2000, max_k=3),
    Cell(100, sets=2000),
    Cell(1000),
    Cell(1000, sets=200, kind="ragged", peers=_NO_GMMX),
    Cell(5000, max_k=30, k=20, peers=_NO_GMMX),
    Cell(100_000, peers=_NO_GMMX),
    Cell(100_000, kind="weights", peers=_NO_GMMX),
    Cell(1_000_000, max_k=3, peers=_NO_GMMX),
    Cell(1_000_000, peers=()),
    Cell(10_000_000, peers=()),
    Cell(100, p=2),
    Cell(100, p=2, sets=1000, max_k=3),
    Cell(1000, p=2, sets=50, peers=_NO_GMMX),
    Cell(100_000, p=2, peers=_NO_GMMX),
    Cell(5000, p=2, max_k=30, k=12, peers=_NO_GMMX),
    Cell(200, p=8),
    Cell(1000, p=8, sets=50, max_k=3),
    Cell(100_000, p=16, peers=("mclust",)),
    Cell(1_000_000, p=16, peers=()),
    Cell(1000, p=32, max_k=3),
    Cell(10_000, p=32, peers=_NO_GMMX),
    Cell(1000, sets=200, max_k=5, family="t5", peers=("studenttmixture",)),
    Cell(10_000, p=8, k=4, family="t5", peers=("studenttmixture",)),
    Cell(1000, sets=200, max_k=5, family="t", peers=()),
    Cell(1000, sets=200, max_k=5, family="Laplace", peers=()),
    Cell(1000, p=3, sets=200, max_k=4, k=2, kind="regression", peers=("flexmix",)),
    Cell(1000, p=4, kind="missing", peers=()),
    Cell(1000, p=4, peers=("mclust",)),
    Cell(1000, sets=200, max_k=5, kind="unpruned", peers=("mclust",)),
    Cell(10_000, sets=200, max_k=5, kind="unpruned", peers=("mclust",)),
    Cell(1000, sets=20, max_k=5, kind="censored", peers=()),
    Cell(1000, sets=20, max_k=5, kind="binned", peers=()),
    Cell(1000, sets=20, max_k=5, kind="truncated", peers=()),
    Cell(1000, p=2, max_k=5, kind="censored", peers=()),
    Cell(1000, p=4, max_k=5, kind="censored", peers=()),
    Cell(1000, sets=200, max_k=5, kind="traced", peers=("mclust",)),
]

GPU_CELLS = [
    Cell(1000, sets=10_000, max_k=5, peers=("gmmx",)),
    Cell(1_000_000, p=8, k=4, peers=("gmmx",)),
]

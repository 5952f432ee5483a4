"""Data with ties, on which a default answer must be right. The tests use these cases too.

python -m bench.ties [replicates]
"""

import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import jaxmix as jm

Generator = np.random.Generator


def tagged_counts(rng: Generator) -> np.ndarray:
    """log(1 + count): 1,600 rows of background, then 400 that are tagged."""
    rates = np.exp(rng.normal(*np.repeat([[1, 5.3], [0.4, 0.5]], [1600, 400], axis=1)))
    return np.log1p(rng.poisson(rates))


def fractions(rng: Generator) -> np.ndarray:
    tosses = rng.poisson(30, 1000)
    return rng.binomial(tosses, 0.5) / tosses


def ratings(rng: Generator) -> np.ndarray:
    """Four items on a scale of 1 to 5, from two classes with a standard deviation of 0.45."""
    return np.rint(rng.normal(rng.choice([2.5, 3.5], (600, 1)), 0.45, (600, 4))).clip(1, 5)


def rounded_laplace(rng: Generator) -> np.ndarray:
    return np.rint(rng.laplace(scale=0.7, size=100_000))


def saturated(rng: Generator) -> np.ndarray:
    return rng.normal(*np.repeat([[1, 3.8], [0.3, 0.45]], [1200, 800], axis=1)).clip(max=4.5)


def half_the_limit(rng: Generator) -> np.ndarray:
    """Two log concentrations, of which a fifth of the first could not be detected."""
    first, second = rng.multivariate_normal([0, 2], [[1, 0.5], [0.5, 1]], 500).T
    return np.c_[np.where(first < -0.84, -0.84 + np.log(0.5), first), second]


def imputed(rng: Generator) -> np.ndarray:
    x = rng.normal([40, 30, 35], [7, 6, 9], (700, 3))
    return np.where(rng.random(x.shape) < 0.9, x, x.mean(0))


def zero_inflated(rng: Generator) -> np.ndarray:
    return np.pad(rng.normal(40, 10, 200), (300, 0))


def _has_order(k: int, atoms: int = 0) -> Callable[[jm.Selection], bool]:
    return lambda found: (found.k, len(found.atoms), found.outliers) == (k, atoms, ())


def _finds_the_tags(found: jm.Selection) -> bool:
    labels = found.fits[2].mixture.predict(found.best.source.dataset.x)
    return not found.atoms and np.mean(labels == (np.arange(2000) >= 1600)) >= 0.97


def _has_the_classes_scales(found: jm.Selection) -> bool:
    """They are 0.45 before rounding, and 0.55 after it."""
    scales = np.sqrt(np.diagonal(found.fits[2].mixture.covariance, axis1=1, axis2=2))
    return bool(scales.min() > 0.4 and scales.max() < 0.62)


class Case(NamedTuple):
    name: str
    draw: Callable[[Generator], np.ndarray]
    is_right: Callable[[jm.Selection], bool]
    family: jm.Family = jm.Gaussian()

    def right(self, replicates: int, seed: int) -> int:
        rng = np.random.default_rng(seed)
        datasets = [self.draw(rng) for _ in range(replicates)]
        return sum(map(self.is_right, jm.select_many(datasets, family=self.family)))


CASES = [
    Case(
        "log(1 + count): no atom, and 97% labelled right at k = 2", tagged_counts, _finds_the_tags
    ),
    Case("fractions of about 30 trials: k = 1", fractions, _has_order(1)),
    Case("four ratings: scales of 0.4 to 0.62 at k = 2", ratings, _has_the_classes_scales),
    Case("rounded Laplace: k = 1", rounded_laplace, _has_order(1), jm.Laplace()),
    Case("two normals that saturate: k = 2", saturated, _has_order(2)),
    Case("half the detection limit: k = 1", half_the_limit, _has_order(1)),
    Case("a tenth imputed by the mean: k = 1", imputed, _has_order(1)),
    Case("60% zeros: an atom, and k = 1", zero_inflated, _has_order(1, atoms=1)),
]

if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 200
    for case in CASES:
        print(f"| {case.name} | {case.right(count, seed=1303) / count:.3f} |", flush=True)

"""The error and the time of a Gaussian box's log-probability, beside SciPy's at its defaults.

python -m bench.boxes [sides ...]
"""

import sys
import time
from collections.abc import Callable

import numpy as np
from scipy import special, stats

import jaxmix as jm

Boxes = tuple[np.ndarray, ...]
"""The low and high ends, the correlation, and the log-probabilities."""


def with_two_factors(rng: np.random.Generator, p: int, n: int) -> Boxes:
    """Two sides in three are open, and the loadings are random."""
    loadings = rng.normal(size=(2, p))
    loadings *= rng.uniform(0.3, 0.95, p) / np.linalg.norm(loadings, axis=0)
    x, kind = _draws(rng, loadings, n), rng.integers(3, size=(n, p))
    low, high = np.where(kind == 0, -np.inf, x - 0.5), np.where(kind == 1, np.inf, x + 0.5)
    return _given_factors(low, high, loadings, 0.1)


def bins(rng: np.random.Generator, p: int, n: int, correlation: float = 0.7) -> Boxes:
    """One scale wide."""
    low = np.floor(_draws(rng, loadings := np.full((1, p), correlation**0.5), n))
    return _given_factors(low, low + 1, loadings, 0.002)


def tails(rng: np.random.Generator, p: int, n: int, correlation: float = 0.7) -> Boxes:
    """Every side is open, which is the hardest case."""
    x, limits = _draws(rng, loadings := np.full((1, p), correlation**0.5), n), rng.normal(size=p)
    low, high = np.where(x < limits, -np.inf, limits), np.where(x < limits, limits, np.inf)
    return _given_factors(low, high, loadings, 0.002)


def _draws(rng: np.random.Generator, loadings: np.ndarray, n: int) -> np.ndarray:
    return rng.normal(rng.normal(size=(n, len(loadings))) @ loadings, _own_scales(loadings))


def _own_scales(loadings: np.ndarray) -> np.ndarray:
    return np.sqrt(1 - (loadings**2).sum(0))


def _given_factors(low: np.ndarray, high: np.ndarray, loadings: np.ndarray, step: float) -> Boxes:
    """By the trapezoid rule over the factors, given which the sides are independent."""
    grid = np.meshgrid(*[np.arange(-8, 8, step)] * len(loadings))
    factors, own = np.reshape(grid, (len(loadings), -1)).T, _own_scales(loadings)
    weights, means = special.softmax(-(factors**2).sum(1) / 2), (factors @ loadings)[:, None]
    given = (special.ndtr((high - means) / own) - special.ndtr((low - means) / own)).prod(2)
    return low, high, loadings.T @ loadings + np.diag(own**2), np.log(weights @ given)


def cell(kind: Callable[..., Boxes], p: int) -> str:
    """Our largest error and time for a box, and then SciPy's."""
    n = 384 if p < 6 or kind is bins else 256 // p
    low, high, matrix, exact = kind(np.random.default_rng(p), p, n)
    mixture = jm.Mixture(jm.Gaussian(), [1.0], [np.zeros(p)], covariance=[matrix])
    law, found = stats.multivariate_normal(cov=matrix, seed=0), []
    for function in (
        lambda low, high: mixture.log_prob(jm.Intervals(low, high)),
        lambda low, high: np.log(
            [law.cdf(b, lower_limit=a) for a, b in zip(low, high, strict=True)]
        ),
    ):
        function(low[:2], high[:2])
        start = time.perf_counter()
        error = abs(function(low, high) - exact).max()
        found.append(f"{error:.0e} in {(time.perf_counter() - start) / n * 1e3:.3f} ms")
    return "{} ({})".format(*found)


if __name__ == "__main__":
    for sides in map(int, sys.argv[1:] or (2, 3, 4, 6, 8, 12, 16)):
        cells = [cell(kind, sides) for kind in (bins, with_two_factors, tails)]
        print(f"| {sides} | {' | '.join(cells)} |", flush=True)

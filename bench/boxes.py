"""The error and the time of a Gaussian box's log-probability, beside SciPy's at its defaults.

python -m bench.boxes [sides ...]
"""

import sys
import time

import numpy as np
from scipy import special, stats

import jaxmix as jm

_ROWS = 384
"""One whole block of `log_prob`."""


def with_two_factors(rng: np.random.Generator, p: int, n: int) -> tuple[np.ndarray, ...]:
    """Boxes, of whose sides two in three are open; their correlation; and their log-probabilities,
    by the trapezoid rule over the factors, given which the sides are independent.
    """
    loadings = rng.normal(size=(2, p))
    loadings *= rng.uniform(0.3, 0.95, p) / np.linalg.norm(loadings, axis=0)
    own = np.sqrt(1 - (loadings**2).sum(0))
    x, kind = rng.normal(rng.normal(size=(n, 2)) @ loadings, own), rng.integers(3, size=(n, p))
    low, high = np.where(kind == 0, -np.inf, x - 0.5), np.where(kind == 1, np.inf, x + 0.5)
    factors = np.mgrid[-8:8:0.1, -8:8:0.1].reshape(2, -1).T
    weights, means = special.softmax(-(factors**2).sum(1) / 2), (factors @ loadings)[:, None]
    given = (special.ndtr((high - means) / own) - special.ndtr((low - means) / own)).prod(2)
    return low, high, loadings.T @ loadings + np.diag(own**2), np.log(weights @ given)


def row(p: int) -> str:
    low, high, matrix, exact = with_two_factors(np.random.default_rng(p), p, _ROWS)
    mixture = jm.Mixture(jm.Gaussian(), [1.0], [np.zeros(p)], covariance=[matrix])
    law, cells = stats.multivariate_normal(cov=matrix, seed=0), [str(p)]
    for function in (
        lambda: mixture.log_prob(jm.Intervals(low, high)),
        lambda: np.log([law.cdf(b, lower_limit=a) for a, b in zip(low, high, strict=True)]),
    ):
        error, start = abs(function() - exact).max(), time.perf_counter()
        function()
        cells += [f"{error:.0e}", f"{(time.perf_counter() - start) / _ROWS * 1e3:.3g} ms"]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    for sides in map(int, sys.argv[1:] or (2, 3, 4, 5, 6, 7, 8, 12, 16)):
        print(row(sides), flush=True)

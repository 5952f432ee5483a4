"""Mixtures whose maxima are hard to find. The tests use these too."""

import numpy as np

import jaxmix as jm


def _normals(*components: tuple[float, float, float]) -> jm.Mixture:
    """From (weight, mean, standard deviation) triples."""
    return jm.Mixture(jm.Gaussian(), *np.array(components).T)


_THIRDS = [(2 / 3) ** i for i in range(8)]
MARRON_WAND = {
    "Gaussian": _normals((1, 0, 1)),
    "skewed unimodal": _normals((0.2, 0, 1), (0.2, 1 / 2, 2 / 3), (0.6, 13 / 12, 5 / 9)),
    "strongly skewed": _normals(*[(1 / 8, 3 * (s - 1), s) for s in _THIRDS]),
    "kurtotic unimodal": _normals((2 / 3, 0, 1), (1 / 3, 0, 0.1)),
    "outlier": _normals((0.1, 0, 1), (0.9, 0, 0.1)),
    "bimodal": _normals((0.5, -1, 2 / 3), (0.5, 1, 2 / 3)),
    "separated bimodal": _normals((0.5, -1.5, 0.5), (0.5, 1.5, 0.5)),
    "skewed bimodal": _normals((0.75, 0, 1), (0.25, 1.5, 1 / 3)),
    "trimodal": _normals((0.45, -1.2, 0.6), (0.45, 1.2, 0.6), (0.1, 0, 0.25)),
    "claw": _normals((0.5, 0, 1), *[(0.1, i / 2, 0.1) for i in range(-2, 3)]),
    "double claw": _normals(
        (0.49, -1, 2 / 3), (0.49, 1, 2 / 3), *[(1 / 350, i / 2, 0.01) for i in range(-3, 4)]
    ),
    "asymmetric claw": _normals(
        (0.5, 0, 1), *[(2 ** (1 - i) / 31, i + 0.5, 2**-i / 10) for i in range(-2, 3)]
    ),
    "asymmetric double claw": _normals(
        *[(0.46, side, 2 / 3) for side in (-1, 1)],
        *[(1 / 300, -i / 2, 0.01) for i in (1, 2, 3)],
        *[(7 / 300, i / 2, 0.07) for i in (1, 2, 3)],
    ),
    "smooth comb": _normals(
        *[(2 ** (5 - i) / 63, (65 - 96 / 2**i) / 21, 32 / 63 / 2**i) for i in range(6)]
    ),
    "discrete comb": _normals(
        *[(2 / 7, (12 * i - 15) / 7, 2 / 7) for i in range(3)],
        *[(1 / 21, 2 * i / 7, 1 / 21) for i in (8, 9, 10)],
    ),
}
"""The test densities of Marron and Wand (1992), "Exact mean integrated squared error"."""

TWO_NORMALS = _normals((0.4, 0, 1), (0.6, 2.5, 0.7))
TWO_SPHERES = jm.Mixture(jm.Gaussian(), [0.4, 0.6], [[0, 0, 0], [2.5, 0, 0]], scale=[1, 0.7])
"""Every order above these two is flat, with many low maxima."""

TIGHT_CLUSTER = jm.Mixture(
    jm.Gaussian(), [5000 / 5040, 40 / 5040], [[0, 0], [3, -4]], scale=[6, 0.15]
)
"""Of 5,040 rows, about 40 lie in a cluster that is a fortieth as wide as the rest."""


def unequal_clusters(k: int, rng: np.random.Generator) -> jm.Mixture:
    """k ellipses in the plane, whose sizes and widths vary about tenfold and fourfold."""
    sizes, angles = 10 ** rng.random(k), np.pi * rng.random(k)
    turns = np.array([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]])
    roots = turns.transpose(2, 0, 1) * 0.3 * 4 ** rng.random((k, 1, 2))
    loc = 6 * np.sqrt(k) * rng.random((k, 2))
    return jm.Mixture(jm.Gaussian(), sizes / sizes.sum(), loc, covariance=roots @ roots.mT)

"""Two clear components under each kind of model: the tables, and the options that fit them."""

import jax
import numpy as np

import jaxmix as jm
from examples.geometric import Geometric


class Logistic(jm.CustomFamily):
    parameters = {"centre": (None, None), "width": (0, None)}

    def log_density(self, x, centre, width):
        return jax.scipy.stats.logistic.logpdf(x, centre, width)


TRUTH = jm.Mixture(jm.Gaussian(), [0.25, 0.5, 0.25], loc=[-2.8, 0, 2.8], scale=1.0)

rng = np.random.default_rng(0)
LABELS = np.arange(200) % 2
COLUMNS = rng.normal(size=(200, 6)) + 6 * LABELS[:, None]
PAIR, (U, Z) = COLUMNS[:, 0], rng.normal(size=(2, 200))
HEAVY = rng.standard_t(3, (200, 2)) + 12 * LABELS[:, None]
BOUNDS = jm.Bounds(scale=(0.1, 1.05), loc=(-9, 9), min_weight=0.1)

FULL = {"family": jm.Gaussian()}
"""The default of `jm.core`, where `jm.select` would compare structures."""

JOBS = {
    "gaussian": ({"x": PAIR}, {}),
    "laplace": ({"x": HEAVY[:, 0]}, {"family": jm.Laplace()}),
    "t-2-columns": ({"x": HEAVY}, {"family": jm.StudentT()}),
    "6-columns": ({"x": COLUMNS}, {"family": jm.Gaussian("diagonal", tied=True), "bounds": BOUNDS}),
    "experts": ({"x": PAIR + U, "covariates": U, "concomitants": Z + LABELS}, {}),
    "missing": ({"x": np.where(np.eye(200, 3), np.nan, COLUMNS[:, :3])}, {}),
}
SLOW_JOBS = {
    "custom": ({"x": PAIR}, {"family": Logistic()}),
    "counts": ({"x": rng.poisson(2 + 200 * LABELS).astype(float)}, {"family": Geometric()}),
    "skewed": ({"x": np.exp(PAIR / 2)}, {"family": jm.Gamma()}),
    "gradient": ({"x": PAIR}, {"estimator": jm.Gradient()}),
    "pseudo": ({"x": PAIR}, {"estimator": jm.PseudoLikelihood()}),
    "smoothed": ({"x": PAIR}, {"estimator": jm.DoubleSmoothed(0.5)}),
}

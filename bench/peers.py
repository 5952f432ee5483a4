"""Order selection by BIC with each peer, on a list of (n, columns) arrays."""

import functools
import importlib.util
import shutil
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Datasets = Sequence[np.ndarray]


class Run(NamedTuple):
    seconds: float
    k: np.ndarray
    log_likelihoods: np.ndarray


@functools.cache
def is_installed(peer: str) -> bool:
    if peer not in ("mclust", "flexmix"):
        return importlib.util.find_spec(peer) is not None
    check = ["Rscript", "-e", f"library({peer})"]
    return (
        bool(shutil.which("Rscript")) and not subprocess.run(check, capture_output=True).returncode
    )


def mclust(datasets: Datasets, max_k: int) -> Run:
    """`Mclust(x, G=1:max_k, modelNames="V")`, or "VVV"."""
    return _in_r("mclust", "V" if datasets[0].shape[1] == 1 else "VVV", datasets, max_k)


def mclust_default(datasets: Datasets) -> Run:
    """`Mclust(x)`, which compares every structure. It has each order's best BIC, lowest best, in
    place of the log-likelihoods.
    """
    return _in_r("mclust", "all", datasets, 9)


def flexmix(datasets: Datasets, max_k: int) -> Run:
    """`stepFlexmix` of the first column on the others, with its default three starts."""
    return _in_r("flexmix", "linear", datasets, max_k)


def sklearn(datasets: Datasets, max_k: int, starts: int = 10) -> Run:
    from sklearn.mixture import GaussianMixture

    def fit(x: np.ndarray, k: int) -> float:
        return GaussianMixture(k, n_init=starts, random_state=0).fit(x).score(x) * len(x)

    return _one_by_one(fit, datasets, max_k)


def studenttmixture(datasets: Datasets, max_k: int) -> Run:
    """With 5 degrees of freedom, and its default single start."""
    from studenttmixture import EMStudentMixture

    def fit(x: np.ndarray, k: int) -> float:
        model = EMStudentMixture(n_components=k, df=5.0, fixed_df=True)
        model.fit(x)
        return model.score(x) * len(x) if model.converged_ else np.nan

    return _one_by_one(fit, datasets, max_k)


def gmmx(datasets: Datasets, max_k: int, starts: int = 10, tol: float = 1e-6) -> Run:
    """Vmapped over data sets of one length and over starts, in slices that fit in memory."""
    x = np.asarray(datasets, np.float32)
    size = max(1, min(len(x), 2**29 // (x[0].size * starts * max_k)))
    started = time.perf_counter()
    table = [
        np.concatenate(
            [_gmmx_fits(k, starts, tol)(x[i : i + size]) for i in range(0, len(x), size)]
        )
        for k in range(1, max_k + 1)
    ]
    return _by_bic(time.perf_counter() - started, np.transpose(table), datasets)


@functools.cache
def _gmmx_fits(k: int, starts: int, tol: float) -> Callable[..., Any]:
    import jax
    import jax.numpy as jnp
    from gmmx import EMFitter, GaussianMixtureModelJax

    def from_start(x: jax.Array, key: jax.Array) -> jax.Array:
        spread = jnp.broadcast_to(jnp.diag(x.var(0)) / k, (k, x.shape[1], x.shape[1]))
        means = x[jax.random.randint(key, (k,), 0, len(x))]
        start = GaussianMixtureModelJax.from_squeezed(means, spread, jnp.full(k, 1 / k))
        return EMFitter(tol=tol, max_iter=1000).fit(x, start).log_likelihood * len(x)

    keys = jax.random.split(jax.random.key(0), starts)
    return jax.jit(jax.vmap(lambda x: jnp.nanmax(jax.vmap(from_start, (None, 0))(x, keys))))


def _one_by_one(fit: Callable[[np.ndarray, int], float], datasets: Datasets, max_k: int) -> Run:
    started = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        table = np.array([[fit(x, k) for k in range(1, max_k + 1)] for x in datasets])
    return _by_bic(time.perf_counter() - started, table, datasets)


def _by_bic(seconds: float, table: np.ndarray, datasets: Datasets) -> Run:
    p, orders = datasets[0].shape[1], np.arange(1, table.shape[1] + 1)
    cost = np.log([[len(x)] for x in datasets]) * orders * (p + 1) * (p + 2) / 4
    return Run(seconds, 1 + np.nan_to_num(table - cost, nan=-np.inf).argmax(1), table)


def _in_r(tool: str, model: str, datasets: Datasets, max_k: int) -> Run:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.array([len(x) for x in datasets], float).tofile(folder / "lengths")
        np.concatenate(datasets, dtype=float).tofile(folder / "values")
        script = Path(__file__).with_suffix(".R")
        arguments = [tool, model, str(max_k), str(datasets[0].shape[1]), name]
        subprocess.run(["Rscript", script, *arguments], check=True, capture_output=True)
        result = np.fromfile(folder / "result")
    rows = result[1:].reshape(len(datasets), -1)
    return Run(result[0], rows[:, 0].astype(int), rows[:, 1:])

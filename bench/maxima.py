"""Whether the search finds the maximum, and whether what it calls converged is one."""

import argparse
import functools
from collections.abc import Iterator

import numpy as np

import jaxmix as jm
from bench import references
from bench.densities import MARRON_WAND, TIGHT_CLUSTER, TWO_NORMALS, TWO_SPHERES, unequal_clusters

CRITERIA = (
    *(jm.BIC(), jm.NuBIC(), jm.EpsBIC(), jm.PanIC(), jm.AIC(), jm.ICL()),
    *(jm.SBIC(), jm.SlopeHeuristic()),
)
_EASY = [(TWO_NORMALS, 200), (TWO_NORMALS, 2000), (TWO_NORMALS, 20_000), (TWO_SPHERES, 1000)]
Row = tuple[str, ...]


def draws(truth: jm.Mixture, n: int, sets: int, seed: int) -> list[np.ndarray]:
    return [np.asarray(truth.sample(n, seed=1000 * seed + index)) for index in range(sets)]


def gains(truth: jm.Mixture, n: int, sets: int, seed: int, max_k: int = 6) -> list[np.ndarray]:
    """For each order from 2 on, what SciPy gains from the fits that are called converged."""
    datasets = draws(truth, n, sets, seed)
    found = jm.select_many(datasets, family=jm.Gaussian(), max_k=max_k, prune=False, progress=False)
    return [
        np.array(
            [
                references.gain(fit.mixture, np.delete(x, fit.outliers, 0))
                for x, selection in zip(datasets, found, strict=True)
                if (fit := selection.fits[k]).status == jm.Status.CONVERGED
            ]
        )
        for k in range(2, max_k + 1)
    ]


def agreements(truth: jm.Mixture, n: int, sets: int, seed: int) -> Iterator[tuple[float, float]]:
    """For each criterion, how often the default chooses as `prune=False` does: directly, and
    through `choose`.
    """
    datasets = draws(truth, n, sets, seed)
    select = functools.partial(
        jm.select_many, datasets, family=jm.Gaussian(), max_k=6, progress=False
    )
    pruned, full = select(), select(prune=False)
    for criterion in CRITERIA:
        direct = select(criterion=criterion)
        expected = full.choose(criterion).k
        yield np.mean(direct.k == expected), np.mean(pruned.choose(criterion).k == expected)


def shortfalls(truth: jm.Mixture, n: int, sets: int, seed: int, max_k: int = 9) -> np.ndarray:
    """How far the chosen fit's BIC is above that of EM started at the truth."""
    datasets = draws(truth, n, sets, seed)
    found = jm.select_many(
        datasets, family=jm.Gaussian(), max_k=max_k, criterion=jm.BIC(), progress=False
    )
    return np.array(
        [
            selection.scores.min() - references.bic_from(truth, np.delete(x, selection.outliers, 0))
            for x, selection in zip(datasets, found, strict=True)
        ]
    )


def digits(seeds: int) -> tuple[list[float], list[float]]:
    """Our log-likelihoods and scikit-learn's with 8 starts: 30 principal components, k = 10."""
    from sklearn import datasets, decomposition, mixture

    x = decomposition.PCA(30, svd_solver="full").fit_transform(datasets.load_digits().data)
    ours = [jm.fit(x, 10, seed=seed).mixture.log_prob(x).sum() for seed in range(seeds)]
    peers = [mixture.GaussianMixture(10, n_init=8, random_state=seed) for seed in range(seeds)]
    return ours, [len(x) * peer.fit(x).score(x) for peer in peers]


def _converged(sets: int, seed: int) -> Iterator[Row]:
    yield "SciPy gains under 0.05", *(f"k = {k}" for k in range(2, 7)), "all"
    for truth, n in _EASY:
        each = gains(truth, n, sets, seed)
        shares = [f"{(found < 0.05).sum()}/{len(found)}" for found in (*each, np.hstack(each))]
        yield f"n = {n:,}, p = {truth.widths[0]}", *shares


def _pruning(sets: int, seed: int) -> Iterator[Row]:
    yield "The same k as prune=False: directly, by choose", *map(str, CRITERIA)
    for truth, n in *_EASY[:2], _EASY[3], (MARRON_WAND["strongly skewed"], 1000):
        shares = ["{:.3f}, {:.3f}".format(*pair) for pair in agreements(truth, n, sets, seed)]
        yield f"k = {truth.k}, n = {n:,}, p = {truth.widths[0]}", *shares


def _densities(sets: int, seed: int) -> Iterator[Row]:
    def share(truth: jm.Mixture, n: int) -> str:
        return f"{np.mean(shortfalls(truth, n, sets, seed) < 1):.2f}"

    yield "BIC within 1 of EM from the truth", "n = 1,000", "n = 20,000"
    for name, truth in MARRON_WAND.items():
        yield name, share(truth, 1000), share(truth, 20_000)
    for name in "claw", "discrete comb":
        yield f"{name}, n = 2,000", share(MARRON_WAND[name], 2000), ""
    yield "tight cluster, n = 5,040", share(TIGHT_CLUSTER, 5040), ""


def _clusters(sets: int, seed: int) -> Iterator[Row]:
    yield "Unequal clusters, n = 5,000", "BIC within 1 of EM from the truth", "median shortfall"
    for k in 15, 25, 40:
        truths = [unequal_clusters(k, np.random.default_rng([seed, i])) for i in range(sets // 5)]
        short = np.hstack([shortfalls(truth, 5000, 1, seed, k + 5) for truth in truths])
        yield str(k), f"{np.mean(short < 1):.2f}", f"{np.median(short):.1f}"


def _digits(sets: int, seed: int) -> Iterator[Row]:
    yield "Digits, 9 seeds", "least", "median", "most"
    for name, found in zip(("jaxmix", "scikit-learn, n_init=8"), digits(9), strict=True):
        yield name, *(f"{value:,.0f}" for value in np.quantile(found, [0, 0.5, 1]))


def main() -> None:
    parts = {f.__name__[1:]: f for f in (_converged, _pruning, _densities, _clusters, _digits)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    parser.add_argument("--sets", type=int, default=100)
    parser.add_argument("--seed", type=int, default=2718)
    options = parser.parse_args()
    for name in options.only:
        for index, row in enumerate(parts[name](options.sets, options.seed)):
            print(f"| {' | '.join(row)} |" + f"\n{'|---' * len(row)}|" * (index == 0), flush=True)
        print()


if __name__ == "__main__":
    main()

"""Error against n for pseudo-likelihood and its comparators, at the true order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxmix.families import Gaussian
from jaxmix.mixture import Mixture
from jaxmix.pseudo import DoubleSmoothed, MinimumL2, PseudoLikelihood
from jaxmix.results.display import Sections
from jaxmix.search.estimators import EM
from jaxmix.studies import HiddenMarkov, Scenario, study, summaries
from jaxmix.studies.report import Report

ESTIMATORS = {
    "pseudo-likelihood": PseudoLikelihood(),
    "EM": EM(),
    "minimum L2": MinimumL2(),
    "double smoothing": DoubleSmoothed(),
}


def truth(k: int) -> Mixture:
    """Means 4 apart. Scales are 1 and 0.6 in turn, and weights are as 3 to 2."""
    weights = np.resize([3, 2], k)
    return Mixture(Gaussian(), weights / weights.sum(), 4 * np.arange(k), np.resize([1, 0.6], k))


def run(
    replicates: int = 50,
    *,
    orders: Sequence[int] = (2, 5, 10),
    n: Sequence[int] = (250, 1000, 4000, 16_000),
    **settings: Any,
) -> Report:
    truths = {}
    for k in orders:
        truths[f"k = {k}, independent"] = Scenario(truth(k), k=k)
        truths[f"k = {k}, Markov"] = Scenario(HiddenMarkov(truth(k), persistence=0.8), k=k)
    losses = "hausdorff", "weight_error"
    result = study(truths, n, replicates, estimator=ESTIMATORS, losses=losses, **settings)
    risk, slopes = result.risk(), result.slopes()
    means = risk.pivot_table("mean", ["loss", "scenario", "estimator"], "n", sort=False)
    table = means.rename(columns=lambda n: f"n = {n:,}").reset_index().merge(slopes)
    sections: Sections = [
        "Mean errors, and the slope of their logarithm on log n",
        summaries.printable(table),
    ]
    return Report(result, sections, {"risk": risk, "slopes": slopes}, result.plot)

"""Standard errors and intervals for the parameters of one fit, by the bootstrap."""

import dataclasses
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxmix.inference import intervals
from jaxmix.inference.matching import Matcher
from jaxmix.inference.replicates import (
    Method,
    Replicated,
    batches,
    count_failures,
    entropy_of,
    require_level,
    sampler,
)
from jaxmix.inference.samplers import observed, source_of
from jaxmix.mixture import Mixture
from jaxmix.results import Fit, Status, display
from jaxmix.seeds import Seed

MAX_KEPT_NUMBERS = 2**27


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ParameterBootstrap(Replicated):
    """Each dictionary is keyed as `mixture.parameters`, with components in the mixture's order.

    Attributes:
        mixture: the fit to the data itself.
        samples: the parameters of each replicate that did not fail.
    """

    method: Method
    level: float
    mixture: Mixture
    samples: dict[str, Float[np.ndarray, "usable k ..."]]

    @property
    def standard_errors(self) -> dict[str, Float[np.ndarray, "k ..."]]:
        return {name: sample.std(0, ddof=1) for name, sample in self.samples.items()}

    @property
    def intervals(self) -> dict[str, Float[np.ndarray, "2 k ..."]]:
        """The lower and upper ends of the percentile intervals, at ranks (B + 1)(1 ∓ level) / 2."""
        ends = [(1 - self.level) / 2, (1 + self.level) / 2]
        return {
            name: np.quantile(sample, ends, axis=0, method="weibull")
            for name, sample in self.samples.items()
        }

    def _columns(self) -> dict[str, Any]:
        return intervals.columns(self.mixture, self.standard_errors, self.intervals)

    def _sections(self) -> display.Sections:
        origin = f"{self.replicates:,} {self.method} replicates"
        shown = intervals.sections(self.mixture, self._columns(), self.level, origin)
        return [*shown, *self._failure_remarks()]


def bootstrap_parameters(
    fit: Fit,
    replicates: int = 999,
    *,
    level: float = 0.95,
    method: Method = "nonparametric",
    starts: int | None = None,
    seed: Seed = 0,
) -> ParameterBootstrap:
    """Refit replicates of the data, and match their components to those of `fit`.

    `method` "nonparametric" resamples the rows, and "parametric" draws from the fit. Each refit
    starts from `fit`; give `starts` to run others against it, and so to count rival maxima too.
    A replicate whose fit has a redundant component fails, since that has no parameters to read.
    """
    entropy = entropy_of(replicates, seed)
    require_level(level, 0.95)
    fit = fit.finished()
    source = sampler(fit, method, entropy)
    assert fit.mixture is not None
    plan, mixture = source_of(fit).plan, fit.mixture.without_atoms()
    if replicates * fit.n_parameters > MAX_KEPT_NUMBERS:
        raise ValueError(
            f"{replicates:,} replicates of {fit.n_parameters:,} parameters are too many to keep; "
            f"use at most {MAX_KEPT_NUMBERS // fit.n_parameters:,}."
        )
    matcher = Matcher.of(mixture, observed(fit), np.random.default_rng(entropy))
    plan = dataclasses.replace(plan, min_k=fit.k, max_k=fit.k, init=mixture, starts=starts)
    matched, statuses = [], []
    for [table] in batches(source, replicates, plan):
        found = jax.tree.map(lambda leaf: leaf[:, 0], table.solutions)
        failed = np.isnan(found.log_likelihood) | (found.status == Status.REDUNDANT.code)
        matched.append(matcher.parameters(jax.tree.map(itemgetter(~failed), found.mixture)))
        statuses.append(Status.names(found.status[failed]))
    failures = count_failures(statuses, replicates)
    samples = {name: np.concatenate([each[name] for each in matched]) for name in matched[0]}
    return ParameterBootstrap(replicates, failures, method, level, mixture, samples)

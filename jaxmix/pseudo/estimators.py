"""Estimators of univariate Gaussian mixtures that rest on a Gaussian kernel density estimate."""

import dataclasses
from typing import Any, Literal

import equinox as eqx
from jax.tree_util import Partial

from jaxmix.bounds import Bounds
from jaxmix.checks import require_choice
from jaxmix.families import Family, Gaussian
from jaxmix.observations import Widths
from jaxmix.pseudo.bandwidth import Bandwidth, bandwidth_at, check_bandwidth
from jaxmix.pseudo.models import L2Objective, PseudoObjective, SmoothedObjective
from jaxmix.search.estimators import Estimator
from jaxmix.search.problem import Objective
from jaxmix.solvers.bfgs import Bfgs
from jaxmix.solvers.loop import Solver

MAX_K = 30


@dataclasses.dataclass(frozen=True)
class _Rule:
    """Equal for one function, so that `jm.core` compiles for it once."""

    bandwidth: Bandwidth

    def __call__(self, n: Any) -> Any:
        return bandwidth_at(self.bandwidth, n)


class KernelEstimator(Estimator):
    """Attributes:
    bandwidth: the kernel's standard deviation, in the data's units, or a function of the number
        of rows that gives it. By default, each data set gets its own: see `default_bandwidth`.
    """

    bandwidth: Bandwidth = eqx.field(default=None, static=True)

    def __check_init__(self) -> None:
        check_bandwidth(self.bandwidth)

    @property
    def setting(self) -> Any:
        """A function goes as a pytree with no leaves, to be called once n is known."""
        return Partial(_Rule(self.bandwidth)) if callable(self.bandwidth) else self.bandwidth

    @property
    def solver(self) -> Solver:
        return Bfgs()

    def check(self, family: Family, bounds: Bounds, max_k: int, widths: Widths) -> None:
        p, covariates, concomitants = widths
        is_gaussian = isinstance(family, Gaussian) and family.structure.volume == "V"
        refusals = {
            f"fits Gaussian components with free scales, not {family}": not is_gaussian,
            f"is univariate, but the data has {p} columns": p > 1,
            "takes no covariates or concomitants": covariates or concomitants,
            "takes no min_weight in Bounds": bounds.min_weight,
            f"fits at most {MAX_K} components, not {max_k}": max_k > MAX_K,
        }
        for reason, applies in refusals.items():
            if applies:
                raise ValueError(f"{type(self).__name__} {reason}. Use estimator=jm.EM() for this.")


class PseudoLikelihood(KernelEstimator):
    """Maximum pseudo-likelihood: the likelihood in locations and scales alone, with the weights
    that bring the mixture nearest in L2 to the kernel estimate.

    It is bounded, so it needs no guard. A fit's `log_likelihood` is the log pseudo-likelihood.
    """

    @property
    def objective(self) -> Objective:
        return PseudoObjective()


class MinimumL2(KernelEstimator):
    """The mixture nearest in L2 to the kernel estimate, whose scales include the bandwidth.

    A fit's `log_likelihood` is the plain one of that mixture.
    """

    @property
    def objective(self) -> Objective:
        return L2Objective()


class DoubleSmoothed(KernelEstimator):
    """Maximum likelihood with the data and the model both smoothed by the kernel.

    A fit holds the unsmoothed mixture, and its `log_likelihood` is the plain one of that.

    Attributes:
        weights: "free" to maximise over them too, or "l2" for those of `PseudoLikelihood`.
    """

    weights: Literal["free", "l2"] = eqx.field(default="free", static=True)

    def __check_init__(self) -> None:
        require_choice("weights", self.weights, ("free", "l2"))

    @property
    def objective(self) -> Objective:
        return SmoothedObjective(free_weights=self.weights == "free")

"""The sBIC of Drton and Plummer, "A Bayesian information criterion for singular models"."""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxmix.checks import require_positive
from jaxmix.criteria.base import Criterion, Evidence
from jaxmix.tracing import namespace


class SBIC(Criterion):
    """BIC that charges less for components that may be surplus. A score is −2 log L_i, where

        Σ_{j ≤ i} (L_i − L_ij) L_j = 0    and    log L_ij = log-likelihood_i − λ_ij log n.

    λ_ij bounds the learning coefficient of order i when the truth has order j. With d free
    parameters, 2 λ_ij = min(d_j + φ (i − j), d_i − (i − j)). The sum runs over the fitted orders.

    Attributes:
        phi: φ, the parameter of a Dirichlet prior on the weights; a larger one gives a smaller k.
            By default it is half the parameters that a component adds, as in R's sBIC package.
    """

    phi: float | None = eqx.field(default=None, static=True, kw_only=True)

    def __check_init__(self) -> None:
        if self.phi is not None:
            require_positive("phi", self.phi)

    def score(self, evidence: Evidence) -> Float[np.ndarray, "*sets orders"]:
        xp = namespace(evidence)
        log_likelihoods = xp.nan_to_num(evidence.log_likelihoods, nan=-np.inf)
        log_n = xp.log(evidence.n)[..., None]
        below = log_likelihoods[..., :0]
        for i in range(len(evidence.orders)):
            coefficients = self._coefficients(evidence, i).astype(log_likelihoods.dtype)
            terms = log_likelihoods[..., i, None] - coefficients * log_n
            sums = (_log_sum(each) for each in (below, below + terms[..., :i]))
            root = _log_root(terms[..., i], *sums)
            root = xp.where(xp.isfinite(log_likelihoods[..., i]), root, -np.inf)
            below = xp.concatenate([below, root[..., None]], axis=-1)
        return -2 * below

    def _coefficients(self, evidence: Evidence, i: int) -> Float[np.ndarray, " i+1"]:
        """λ_ij for j ≤ i. The surplus components are either empty, or repeat the others."""
        dims = evidence.n_parameters[: i + 1]
        surplus = evidence.orders[i] - evidence.orders[: i + 1]
        emptying = (dims[i] - dims) / 2 if self.phi is None else self.phi * surplus
        return np.minimum(dims + emptying, dims[i] - surplus) / 2


def _log_sum(terms: Any) -> Any:
    return namespace(terms).logaddexp.reduce(terms, axis=-1, initial=-np.inf)


def _log_root(log_a: Any, log_b: Any, log_c: Any) -> Any:
    """The log of the positive root of x² − (a − b) x − c, for a, b and c of any magnitude."""
    xp = namespace(log_a)
    unit = xp.maximum(xp.maximum(log_a, log_b), log_c / 2)
    half = (xp.exp(log_a - unit) - xp.exp(log_b - unit)) / 2
    larger = unit + xp.log(abs(half) + xp.hypot(half, xp.exp(log_c / 2 - unit)))
    return xp.where(half >= 0, larger, log_c - larger)  # The roots multiply to −c.

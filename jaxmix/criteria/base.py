"""What a criterion sees, and how its scores become a choice."""

import abc
import dataclasses
import warnings
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxmix.static import Static
from jaxmix.tracing import is_traced, namespace


class Evidence(NamedTuple):
    """All that any criterion needs of the fits. An order without a fit has NaN.

    `parameters` has those that were estimated, each as (*sets, orders, max_k, ...) with NaN past
    an order's last component. Under `jm.core`, all but the first two fields are JAX arrays, which
    may be traced.

    Each atom is one more parameter. `Criterion.scores` moves `n_atoms` into `n_parameters`, so
    `Criterion.score` need not look at it.
    """

    orders: Int[np.ndarray, " orders"]
    n_parameters: Int[np.ndarray, " orders"]
    n: Float[np.ndarray, " *sets"]
    log_likelihoods: Float[np.ndarray, "*sets orders"]
    entropies: Float[np.ndarray, "*sets orders"]
    parameters: Mapping[str, np.ndarray] = {}
    n_atoms: Int[np.ndarray, " *sets"] | int = 0


class Criterion(Static):
    """Scores the orders. Lower is better, on the scale of −2 × log-likelihood."""

    @staticmethod
    def checked(value: object) -> "Criterion":
        if not isinstance(value, Criterion):
            raise TypeError(f"criterion must be an instance such as jm.BIC(), not {value!r}.")
        return value

    @property
    def is_monotone(self) -> bool:
        """Whether an order's score depends on its own fit alone, and falls as that improves."""
        return False

    @property
    def is_strict(self) -> bool:
        """Whether it is also known to charge at least what BIC does for each further component,
        so that it cannot choose an order that BIC rules out.
        """
        return False

    def check(self, orders: Int[np.ndarray, " orders"]) -> None:
        """Raise if this criterion cannot choose among these orders."""

    @abc.abstractmethod
    def score(self, evidence: Evidence) -> Float[np.ndarray, "*sets orders"]: ...

    def scores(self, evidence: Evidence) -> Float[np.ndarray, "*sets orders"]:
        """`score`, with infinity for an order that has no fit, or whose score is NaN."""
        self.check(evidence.orders)
        xp, heights = namespace(evidence), evidence.log_likelihoods
        if not is_traced(heights) and xp.isnan(heights).all():  # There may be no parameters.
            return xp.full_like(heights, np.inf)
        with np.errstate(invalid="ignore", divide="ignore"):
            scores = xp.full_like(heights, np.inf)
            for atoms in np.unique(evidence.n_atoms).tolist():
                alike = evidence._replace(n_parameters=evidence.n_parameters + atoms, n_atoms=0)
                applies = np.equal(evidence.n_atoms, atoms)[..., None] & ~xp.isnan(heights)
                scores = xp.where(applies, self.score(alike), scores)
        if not is_traced(scores) and xp.isnan(scores).any():
            orders = np.unique(evidence.orders[np.nonzero(np.isnan(scores))[-1]]).tolist()
            warnings.warn(f"{self} is NaN for k in {orders}, which it cannot choose.", stacklevel=2)
        return xp.where(xp.isnan(scores), np.inf, scores)

    def __str__(self) -> str:
        """The call that makes this criterion, with keyword defaults left out."""
        settings = []
        for field in sorted(dataclasses.fields(self), key=lambda field: bool(field.kw_only)):
            value = getattr(self, field.name)
            text = getattr(value, "__name__", repr(value))
            if not field.kw_only:
                settings.append(text)
            elif value != field.default:
                settings.append(f"{field.name}={text}")
        return f"{type(self).__name__}({', '.join(settings)})"


def chosen_orders(
    orders: Int[np.ndarray, " orders"], scores: Float[np.ndarray, "*sets orders"]
) -> Int[np.ndarray, " *sets"]:
    """The smallest order with the lowest score, or 0 where no order has a fit."""
    xp = namespace(scores)
    return xp.where(xp.isfinite(scores).any(-1), xp.asarray(orders)[scores.argmin(-1)], 0)

"""Criteria for choosing the number of components."""

from jaxmix.criteria.base import Criterion, Evidence, chosen_orders
from jaxmix.criteria.penalties import AIC, BIC, ICL, EpsBIC, NuBIC, PanIC, Penalised
from jaxmix.criteria.singular import SBIC
from jaxmix.criteria.slope import SlopeHeuristic

__all__ = [
    "AIC",
    "BIC",
    "ICL",
    "SBIC",
    "Criterion",
    "EpsBIC",
    "Evidence",
    "NuBIC",
    "PanIC",
    "Penalised",
    "SlopeHeuristic",
    "as_criterion",
    "chosen_orders",
]


def as_criterion(criterion: Criterion | None) -> Criterion:
    return NuBIC(3) if criterion is None else Criterion.checked(criterion)

"""Component families. Each owns its mathematics, so nothing above them asks which one it has."""

from jaxmix.families.base import Family
from jaxmix.families.columns import (
    Beta,
    Binomial,
    Categorical,
    Columnwise,
    Gamma,
    Independent,
    LogNormal,
    NegativeBinomial,
    Poisson,
    VonMises,
)
from jaxmix.families.custom import CustomFamily
from jaxmix.families.elliptical import Elliptical, Gaussian, Laplace, StudentT

DEFAULT_FAMILY = Gaussian()

__all__ = [
    "DEFAULT_FAMILY",
    "Beta",
    "Binomial",
    "Categorical",
    "Columnwise",
    "CustomFamily",
    "Elliptical",
    "Family",
    "Gamma",
    "Gaussian",
    "Independent",
    "Laplace",
    "LogNormal",
    "NegativeBinomial",
    "Poisson",
    "StudentT",
    "VonMises",
]

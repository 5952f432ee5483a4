"""Families whose columns are independent within a component: counts, categories, skewed data."""

from jaxmix.families.columns.beta import Beta
from jaxmix.families.columns.binomial import Binomial
from jaxmix.families.columns.categorical import Categorical
from jaxmix.families.columns.family import Columnwise
from jaxmix.families.columns.gamma import Gamma
from jaxmix.families.columns.independent import Independent
from jaxmix.families.columns.negative_binomial import NegativeBinomial
from jaxmix.families.columns.normal import LogNormal
from jaxmix.families.columns.poisson import Poisson
from jaxmix.families.columns.von_mises import VonMises

__all__ = [
    "Beta",
    "Binomial",
    "Categorical",
    "Columnwise",
    "Gamma",
    "Independent",
    "LogNormal",
    "NegativeBinomial",
    "Poisson",
    "VonMises",
]

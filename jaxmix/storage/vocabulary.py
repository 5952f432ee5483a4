"""The words of the file format. Files outlive the code: add to these, and never change one."""

import datetime
from typing import Any, NamedTuple

from jaxmix import criteria, families
from jaxmix.mixture import Mixture
from jaxmix.results import Fit, Fits, Selection, Selections

FORMAT = "jaxmix"
VERSION = 3

Saved = Mixture | Fit | Selection | Fits | Selections
Record = dict[str, Any]


class Kind(NamedTuple):
    """A class, and those of its keywords that a file records."""

    build: type
    settings: tuple[str, ...]


FAMILIES = {
    "gaussian": Kind(families.Gaussian, ("covariance", "tied")),
    "laplace": Kind(families.Laplace, ()),
    "student_t": Kind(families.StudentT, ("df", "covariance", "tied")),
    "poisson": Kind(families.Poisson, ()),
    "negative_binomial": Kind(families.NegativeBinomial, ()),
    "binomial": Kind(families.Binomial, ("trials",)),
    "categorical": Kind(families.Categorical, ("levels",)),
    "gamma": Kind(families.Gamma, ()),
    "lognormal": Kind(families.LogNormal, ()),
    "beta": Kind(families.Beta, ()),
    "von_mises": Kind(families.VonMises, ("period",)),
    "independent": Kind(families.Independent, ("columns",)),
}
CRITERIA = {
    "aic": Kind(criteria.AIC, ("alpha", "a")),
    "bic": Kind(criteria.BIC, ("alpha",)),
    "eps_bic": Kind(criteria.EpsBIC, ("alpha", "epsilon")),
    "nu_bic": Kind(criteria.NuBIC, ("alpha", "nu")),
    "panic": Kind(criteria.PanIC, ("alpha", "nu", "form")),
    "icl": Kind(criteria.ICL, ("alpha",)),
    "sbic": Kind(criteria.SBIC, ("phi",)),
    "slope": Kind(criteria.SlopeHeuristic, ("least",)),
}
ROLES = ("response", "covariates", "concomitants")
MOMENTS: dict[str, Any] = {"datetime": datetime.datetime, "date": datetime.date}
"""Keys that are written in ISO 8601. A datetime is also a date, so it comes first."""

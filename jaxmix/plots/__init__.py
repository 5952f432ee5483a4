"""Pictures of results. Each draws on the axes that it is given, or on new ones, and returns them.

Those of a fit take a Fit, a Selection (for its chosen fit) or a Mixture. They show the data that
was fitted, unless given other data as `x`, with any `covariates=`, `offset=` and the like.
"""

from jaxmix.plots.columns import profiles
from jaxmix.plots.components import density, ellipses, pairs, regression
from jaxmix.plots.diagnostics import qq
from jaxmix.plots.figures import overview
from jaxmix.plots.orders import choices, criterion

__all__ = [
    "choices",
    "criterion",
    "density",
    "ellipses",
    "overview",
    "pairs",
    "profiles",
    "qq",
    "regression",
]

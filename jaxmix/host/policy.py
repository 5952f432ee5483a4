"""How a call reads its data. All the families that it compares get the same rows and cells."""

from typing import NamedTuple

import numpy as np

from jaxmix.families.model import Form
from jaxmix.observations import Widths
from jaxmix.search.plan import Plan


class Policy(NamedTuple):
    """Attributes:
    reads_ties: whether tied values stand for the cells of a grid.
    sets_aside: whether blocks of ties and gross outliers are looked for.
    takes_intervals: whether a cell may be read as censored, or as its rounding interval.
    takes_missing: whether it may be read as missing, or its log-density averaged.
    takes_sheppard: whether several columns are fitted by Gaussians alone, and not truncated.
    is_peaked: whether some family overstates even the cells that are narrower than its scale.
    has_floor: whether the estimator has no guard, and needs a floor under its scales.
    relates_responses: whether a response may not be a linear function of other columns.
    may_be_constant: the columns that may.
    """

    reads_ties: bool
    sets_aside: bool
    takes_intervals: bool
    takes_missing: bool
    takes_sheppard: bool
    is_peaked: bool
    has_floor: bool
    relates_responses: bool = True
    may_be_constant: tuple[int, ...] = ()

    @staticmethod
    def of(plan: Plan, widths: Widths) -> "Policy":
        """One component cannot collapse, so alone it gets the data as it stands."""
        models = [each.model(Form(widths), plan.bounds) for each in plan.rivals or [plan.family]]
        is_mixed = plan.max_k > 1 or bool(plan.noise)
        reads_ties = is_mixed and any(model.is_screened for model in models)
        is_likelihood = plan.estimator.objective.is_likelihood
        have_cdf = is_likelihood and all(model.has_cdf for model in models)
        return Policy(
            reads_ties,
            reads_ties and plan.set_aside and not plan.noise,
            have_cdf and not plan.noise,
            is_likelihood and all(model.is_screened for model in models),
            have_cdf and widths[0] > 1 and plan.truncation is None,
            widths[0] == 1 and any(model.is_peaked for model in models),
            not is_likelihood,
            any(model.relates_responses for model in models),
            tuple(np.flatnonzero(np.all([m.may_be_constant for m in models], 0)).tolist()),
        )

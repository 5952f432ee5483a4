"""The slope heuristic: a penalty that is read off the fits that have too many components."""

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int

from jaxmix.checks import require_positive
from jaxmix.criteria.base import Criterion, Evidence
from jaxmix.tracing import namespace

_FEWEST_ON_LINE = 3


class SlopeHeuristic(Criterion):
    """Charges each free parameter twice what a useless one gains in log-likelihood.

    That gain is the Theil–Sen slope of the log-likelihood against the free parameters, over the
    upper half of the fitted orders. So `max_k` should be about twice the order that you expect.
    Each data set and each family has its own slope.

    Attributes:
        least: a floor on the slope, for fits that stop improving. The default gives AIC's penalty.
    """

    least: float = eqx.field(default=0.5, static=True, kw_only=True)

    def __check_init__(self) -> None:
        require_positive("least", self.least)

    def check(self, orders: Int[np.ndarray, " orders"]) -> None:
        if len(orders) <= _FEWEST_ON_LINE:
            raise ValueError(
                f"SlopeHeuristic needs at least {_FEWEST_ON_LINE + 1} orders, and there are "
                f"{len(orders)}. Raise max_k to about twice the order that you expect."
            )

    def slope(self, evidence: Evidence) -> Float[np.ndarray, " *sets"]:
        """It is `least` for a data set with fits of too few orders to show a line."""
        xp = namespace(evidence)
        fitted = xp.isfinite(evidence.log_likelihoods)
        count = fitted.sum(-1, keepdims=True)
        from_top = count - fitted.cumsum(-1)
        on_line = (from_top < xp.maximum(count / 2, _FEWEST_ON_LINE)) & (count > _FEWEST_ON_LINE)
        heights = xp.where(on_line, evidence.log_likelihoods, np.nan)
        low, high = np.nonzero(evidence.n_parameters[:, None] < evidence.n_parameters)
        runs = evidence.n_parameters[high] - evidence.n_parameters[low]
        slopes = (heights[..., high] - heights[..., low]) / runs.astype(heights.dtype)
        slopes = xp.where(xp.isnan(slopes).all(-1, keepdims=True), self.least, slopes)
        return xp.maximum(xp.nanmedian(slopes, axis=-1), self.least)

    def score(self, evidence: Evidence) -> Float[np.ndarray, "*sets orders"]:
        penalties = 2 * self.slope(evidence)[..., None] * evidence.n_parameters
        return 2 * (penalties - evidence.log_likelihoods)

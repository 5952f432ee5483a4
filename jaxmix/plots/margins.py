"""The distribution of one column under a mixture's components, as far as it could be seen."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxmix.intervals import Intervals
from jaxmix.mixture import Mixture
from jaxmix.observations import Truncation

Values = Float[np.ndarray, " n"]


@dataclasses.dataclass(frozen=True)
class Margin:
    """Truncating one column reshapes the others, so a truncated mixture keeps them all."""

    mixture: Mixture
    column: int
    box: Float[np.ndarray, "2 p"] | None

    @staticmethod
    def of(mixture: Mixture, column: int, truncation: Truncation | None) -> "Margin":
        mixture = mixture.without_atoms()
        if truncation is not None:
            return Margin(mixture, column, np.array(truncation))
        return Margin(mixture if mixture.p == 1 else mixture.marginal(column), 0, None)

    @property
    def ends(self) -> tuple[float, float]:
        return (-np.inf, np.inf) if self.box is None else tuple(self.box[:, self.column])

    def cdf(self, at: Values, **given: Any) -> Values:
        if self.box is None:
            return self.mixture.cdf(at, **given)
        mass = self._mass(at.clip(*self.ends), **given) * (at >= self.ends[0])
        return mass / self.seen(len(at) if given else 1, **given)

    def below(self, at: Values, **given: Any) -> Values:
        """`cdf`, less any chance of the value itself."""
        return self.cdf(self._before(at), **given)

    def seen(self, n: int, **given: Any) -> Values:
        """The chance that each of n rows is not truncated."""
        return np.ones(n) if self.box is None else self._mass(np.full(n, self.ends[1]), **given)

    def densities(self, at: Values) -> Float[np.ndarray, "n k"]:
        """Those of the components, with their weights, within `ends`."""
        x = at[:, None] if self.mixture.p == 1 else self._boxes(at, at)
        total = np.exp(self.mixture.log_prob(x))
        return (total / self.seen(1))[:, None] * self.mixture.predict_proba(x)

    def _mass(self, high: Values, **given: Any) -> Values:
        """The chance of a row within the box, and no higher than this in the column."""
        low = np.full_like(high, self.ends[0])
        if self.mixture.p == 1:
            return self.mixture.cdf(high, **given) - self.mixture.cdf(self._before(low), **given)
        is_empty = high <= low
        boxes = self._boxes(low, np.where(is_empty, self.ends[1], high))
        # A box that is open on every side has no observed cell, and so the density NaN.
        return np.nan_to_num(np.exp(self.mixture.log_prob(boxes, **given)), nan=1) * ~is_empty

    def _before(self, at: Values) -> Values:
        return np.ceil(at) - 1 if self.mixture.family.are_discrete(self.mixture.p)[0] else at

    def _boxes(self, low: Values, high: Values) -> Intervals:
        assert self.box is not None
        ends = self.box[:, None].repeat(len(low), 1)
        ends[..., self.column] = low, high
        return Intervals(*ends)

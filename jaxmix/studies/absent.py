"""Stand-ins for a user's code, of which a folder holds only the name."""

from typing import Any, NoReturn

import equinox as eqx

from jaxmix.families import Family
from jaxmix.families.model import Named
from jaxmix.search.estimators import Estimator


def code(*_: Any, **__: Any) -> NoReturn:
    raise ValueError(
        "That needs the study's own truth, family or estimator, which its folder does not hold. "
        "Open it with the jm.study call that made it, which refits nothing."
    )


class AbsentFamily(Family):
    label: str = eqx.field(static=True)

    stored_form = log_densities = draws = model = means = covariances = cdfs = code

    def __repr__(self) -> str:
        return self.label

    def widths_of(self, named: Named) -> tuple[int, int]:
        return 1, 0


class AbsentEstimator(Estimator):
    check = code
    solver = property(code)

"""Discriminant analysis with a mixture for each class."""

from typing import Any, Self

import numpy as np
from jaxtyping import Float
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from jaxmix.api import select_many
from jaxmix.criteria import Criterion
from jaxmix.host.subspace import dependent, spanned
from jaxmix.host.ties import Tally
from jaxmix.observations import Data
from jaxmix.sklearn.options import Estimator
from jaxmix.tables import DataError


class MixtureClassifier(ClassifierMixin, Estimator):
    """Selects a mixture for each class, and classifies by Bayes's rule.

    Args:
        covariance_type, family, criterion, random_state: as in `MixtureModel`.

    Attributes:
        classes_, class_prior_: the classes, and their shares of the rows.
        mixtures_: the `jm.Mixture` of each, on the columns `features_`.
        selections_: their `jm.Selections`.
        features_: the positions of the columns that are neither constant nor collinear.
    """

    def __init__(
        self,
        *,
        max_components: int = 5,
        covariance_type: str = "auto",
        family: str = "gaussian",
        criterion: Criterion | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.max_components = max_components
        self.covariance_type = covariance_type
        self.family = family
        self.criterion = criterion
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        rows, y = self._checked(X, reset=True, y=y, ensure_min_samples=2)
        check_classification_targets(y)
        classes, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
        whole: Any = spanned([Data.of(rows)])[0]
        seed = self._seed()
        selections = select_many(
            _with_density([whole.x[codes == j] for j in range(len(classes))], seed),
            family=self._families(whole.widths[0]),
            criterion=self.criterion,
            max_k=self.max_components,
            set_aside=False,  # An atom's probability cannot be compared with a density.
            seed=seed,
        )
        for name, selection in zip(classes.tolist(), selections, strict=True):
            if not selection.k:
                raise DataError(f"Class {name!r} has no fit. {selection.reason}")
        self.classes_, self.class_prior_ = classes, counts / counts.sum()
        self.selections_, self.features_ = selections, whole.names.spanning(whole.widths[0])
        self.mixtures_: list[Any] = [selection.best.mixture for selection in selections]
        return self

    def predict_log_proba(self, X: Any) -> Float[np.ndarray, "n classes"]:
        """A row with nothing observed gets the prior."""
        check_is_fitted(self, "mixtures_")
        rows = self._checked(X)[:, self.features_]
        own = np.array([mixture.log_prob(rows) for mixture in self.mixtures_]).T
        return special.log_softmax(np.nan_to_num(own) + np.log(self.class_prior_), axis=1)

    def predict_proba(self, X: Any) -> Float[np.ndarray, "n classes"]:
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_log_proba(X).argmax(1)
        return self.classes_[best]


def _with_density(classes: list[np.ndarray], seed: int) -> list[np.ndarray]:
    """All the classes need a density on the same columns. So where one has a constant or collinear
    column of its own, those values are spread over the cell that they stand for.
    """
    rng, whole = np.random.default_rng(seed), np.concatenate(classes)
    for rows in classes:
        columns = {
            *(dependent(Data.of(rows)) or ()),
            *np.flatnonzero(np.ptp(rows, 0) == 0).tolist(),
        }
        for column in sorted(columns):
            step = Tally.of(whole[:, column], None).gap(0.25)
            rows[:, column] += step * rng.uniform(-0.5, 0.5, len(rows))
    return classes

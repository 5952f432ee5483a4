"""A density estimator with the names of `GaussianMixture`."""

from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from jaxmix.api import select
from jaxmix.criteria import Criterion
from jaxmix.mixture import Mixture
from jaxmix.mixture.evaluation import as_rows
from jaxmix.search.estimators import EM
from jaxmix.search.solution import Status
from jaxmix.sklearn.options import Estimator


class MixtureModel(DensityMixin, Estimator):
    """A finite mixture that chooses its number of components, unless that is given.

    Args:
        n_components: None chooses among 1 to `max_components`.
        covariance_type: "full", "tied", "diag", "spherical", one of mclust's codes, or "auto"
            to choose among them all.
        family: "gaussian", "t" (with estimated degrees of freedom) or "laplace" (one feature).
        criterion: such as `jm.BIC()`; ν-BIC by default.
        tol: the log-likelihood, in total, that a fit may leave ungained.
        n_init: the starts for each order in each round.
        set_aside: False looks for no atoms, limits or outliers. An atom has a label of its own,
            after the components', and `weights_` share what the atoms leave.
        random_state: None is a fixed seed, so that a fit is repeatable.

    Attributes:
        n_components_: the number of components.
        weights_, means_, covariances_, precisions_, precisions_cholesky_: shaped as in
            `GaussianMixture`. For t and Laplace components, the matrices are of scale. A constant
            or collinear column has no precision.
        converged_, n_iter_, lower_bound_: as in `GaussianMixture`.
        mixture_: the `jm.Mixture`.
        selection_: the `jm.Selection`, which has every order's fit and refers to the data.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        max_components: int = 9,
        covariance_type: str = "full",
        family: str = "gaussian",
        criterion: Criterion | None = None,
        tol: float | None = None,
        max_iter: int = 3000,
        n_init: int | None = None,
        set_aside: bool = True,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_components = n_components
        self.max_components = max_components
        self.covariance_type = covariance_type
        self.family = family
        self.criterion = criterion
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.set_aside = set_aside
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        rows, k = self._checked(X, reset=True, ensure_min_samples=2), self.n_components
        self.selection_ = select(
            X if hasattr(self, "feature_names_in_") else rows,
            family=self._families(rows.shape[1]),
            criterion=self.criterion,
            min_k=1 if k is None else k,
            max_k=self.max_components if k is None else k,
            estimator=EM(tol=self.tol, max_iter=self.max_iter),
            starts=self.n_init,
            set_aside=self.set_aside,
            seed=self._seed(),
        )
        best = self.selection_.best
        assert best.mixture is not None
        self.mixture_, self.n_components_ = best.mixture, best.k
        self.weights_, self.means_ = best.mixture.weights, self._embedded(best.mixture.loc)
        matrices, (p, names) = _matrices(best.mixture), (best.mixture.p, best.mixture.names)
        directions, own = names.embedding(p)[1], np.eye(rows.shape[1])[names.spanning(p)]
        root = own.T @ np.triu(np.linalg.inv(np.linalg.cholesky(matrices)).mT) @ own
        self.covariances_, self.precisions_, self.precisions_cholesky_ = map(
            self._condensed, (directions.T @ matrices @ directions, root @ root.mT, root)
        )
        self.converged_ = best.status != Status.MAX_ITER
        self.n_iter_, self.lower_bound_ = best.n_iter, best.log_likelihood / best.n
        return self

    def fit_predict(self, X: Any, y: Any = None) -> Int[np.ndarray, " n"]:
        return self.fit(X).predict(X)

    def predict(self, X: Any) -> Int[np.ndarray, " n"]:
        return self._fitted.predict(self._checked(X))

    def predict_proba(self, X: Any) -> Float[np.ndarray, "n k"]:
        return self._fitted.predict_proba(self._checked(X))

    def score_samples(self, X: Any) -> Float[np.ndarray, " n"]:
        """Each row's log-density; NaN for a row with nothing observed."""
        return self._fitted.log_prob(self._checked(X))

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-density."""
        return float(np.nanmean(self.score_samples(X)))

    def sample(self, n_samples: int = 1) -> tuple[Float[np.ndarray, "n p"], Int[np.ndarray, " n"]]:
        """Draws, and their components."""
        draws, labels = self._fitted.sample(n_samples, seed=self._seed(), return_labels=True)
        return self._embedded(draws), labels

    def aic(self, X: Any) -> float:
        return -2 * self._log_likelihood(X)[0] + 2 * self.selection_.best.n_parameters

    def bic(self, X: Any) -> float:
        """On the data that was fitted, this is the selection's score under `jm.BIC()`."""
        log_likelihood, n = self._log_likelihood(X)
        return -2 * log_likelihood + float(np.log(n)) * self.selection_.best.n_parameters

    @property
    def _fitted(self) -> Mixture:
        check_is_fitted(self, "mixture_")
        return self.mixture_

    def _log_likelihood(self, X: Any) -> tuple[float, float]:
        """And the rows that count. Those that were fitted are read as the fit read them, with its
        outliers, limits and grid, which say nothing of other rows.
        """
        scores, best = self.score_samples(X), self.selection_.best
        assert best.source is not None
        given, fitted = (
            rows[np.lexsort(rows.T)]
            for rows in (as_rows(self._fitted, self._checked(X)).x, best.source.dataset.x)
        )
        if np.array_equal(given, fitted, equal_nan=True):
            return float(best.log_likelihood), float(best.n)
        return float(np.nansum(scores)), float(np.count_nonzero(~np.isnan(scores)))

    def _embedded(self, rows: np.ndarray) -> Float[np.ndarray, "n features"]:
        """With the constant and collinear columns that the fit left out."""
        origin, directions = self.mixture_.names.embedding(self.mixture_.p)
        return origin + rows.reshape(-1, self.mixture_.p) @ directions

    def _condensed(self, matrices: Float[np.ndarray, "k p p"]) -> np.ndarray:
        diagonals = np.diagonal(matrices, axis1=1, axis2=2)
        first = self.mixture_.names.spanning(self.mixture_.p)[0]
        shapes = {"tied": matrices[0], "diag": diagonals, "spherical": diagonals[:, first]}
        return shapes.get(self.covariance_type, matrices).copy()


def _matrices(mixture: Mixture) -> Float[np.ndarray, "k p p"]:
    return mixture.scale[:, None, None] ** 2 if mixture.p == 1 else mixture.scale_matrix

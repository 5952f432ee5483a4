"""What the estimators share: from scikit-learn's options and tables to jaxmix's."""

from typing import Any

import numpy as np
from jaxtyping import Float
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import validate_data

from jaxmix.families import Family, Gaussian, Laplace, StudentT
from jaxmix.families.elliptical.structure import STRUCTURES

_CODES = {"auto": "VVV", "full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"}
_CODES |= {code: code for code in STRUCTURES}


class Estimator(BaseEstimator):
    covariance_type: str
    family: str
    random_state: int | np.random.RandomState | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _checked(self, X: Any, reset: bool = False, **more: Any) -> Float[np.ndarray, "n p"]:
        return validate_data(
            self, X, reset=reset, dtype=np.float64, ensure_all_finite="allow-nan", **more
        )

    def _families(self, p: int) -> Family | list[StudentT] | None:
        """None is the default of a selection, which prunes its structures against each other."""
        if self.covariance_type not in _CODES:
            raise ValueError(
                f"covariance_type must be one of {list(_CODES)}, not {self.covariance_type!r}."
            )
        code, is_auto = _CODES[self.covariance_type], self.covariance_type == "auto"
        match self.family:
            case "gaussian":
                return None if is_auto else Gaussian(code)
            case "t":
                return StudentT().structures(p) if is_auto else StudentT(None, code)
            case "laplace" if code[0] == "V":
                return Laplace()
        raise ValueError(
            f"family must be 'gaussian', 't', or (not tied) 'laplace', not {self.family!r}."
        )

    def _seed(self) -> int:
        if self.random_state is None or isinstance(self.random_state, int | np.integer):
            return int(self.random_state or 0)
        return int(check_random_state(self.random_state).randint(2**31))

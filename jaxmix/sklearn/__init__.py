"""jaxmix as scikit-learn estimators."""

try:
    from sklearn.utils import Tags  # noqa: F401
except ImportError as error:
    raise ImportError(
        "jaxmix.sklearn needs scikit-learn 1.6 or newer: pip install --upgrade scikit-learn"
    ) from error

from jaxmix.sklearn.classifier import MixtureClassifier
from jaxmix.sklearn.density import MixtureModel

__all__ = ["MixtureClassifier", "MixtureModel"]

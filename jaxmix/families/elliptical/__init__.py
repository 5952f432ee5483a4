"""The families whose density is a function of one squared distance, and so share the kernels."""

from jaxmix.families.elliptical.base import Elliptical
from jaxmix.families.elliptical.families import Gaussian, Laplace, StudentT

__all__ = ["Elliptical", "Gaussian", "Laplace", "StudentT"]

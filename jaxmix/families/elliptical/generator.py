"""What tells one elliptical family from another."""

import abc
from typing import TYPE_CHECKING, Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxmix import linalg
from jaxmix.families.elliptical.structure import NAMES, STRUCTURES, Structure
from jaxmix_kernels import Components, Radial

Covariance = str
"""One of "full", "diagonal", "spherical", or of mclust's codes."""


class DensityGenerator(eqx.Module):
    """A density of the form exp(log_normaliser + profile(q).log_kernel) / √|scale matrix|.

    `shape` is the one further number that a component may have, and `dims` its dimension.

    Attributes:
        has_df: whether `shape` is the degrees of freedom: `df`, or estimated if that is None.
        has_cusp: whether the density is exp(−√q). It is then univariate, its location is a
            median, and a positive `shape` rounds off the cusp.
        is_normal: whether it is the Gaussian, the one whose peak a grid does not overstate, and
            whose columns stay in the family given the others.
    """

    has_df: ClassVar[bool] = False
    has_cusp: ClassVar[bool] = False
    is_normal: ClassVar[bool] = False

    if TYPE_CHECKING:  # A family has these as fields or as constants.

        @property
        def covariance(self) -> Covariance: ...

        @property
        def tied(self) -> bool: ...

    @property
    def structure(self) -> Structure:
        codes = {name: code for code, name in NAMES.items()}
        return STRUCTURES[codes.get((self.covariance, self.tied), self.covariance)]

    @property
    def fixed_df(self) -> float | None:
        return getattr(self, "df", None)

    @property
    def estimates_df(self) -> bool:
        return self.has_df and self.fixed_df is None

    @abc.abstractmethod
    def profile(self, q: Array, shape: Any, dims: Any) -> Radial:
        """Uses only operations that a Mosaic GPU kernel can lower."""

    @abc.abstractmethod
    def log_normaliser(self, shape: Array, dims: ArrayLike) -> Array: ...

    @abc.abstractmethod
    def cdf(self, z: Array, shape: Array) -> Array:
        """The univariate distribution function at location 0 and scale 1."""

    @abc.abstractmethod
    def log_cdf(self, z: Array, shape: Array) -> Array:
        """Its logarithm, accurate far into the lower tail, with derivatives in both arguments."""

    @abc.abstractmethod
    def draw(self, key: PRNGKeyArray, shape: Float[Array, " n"], p: int) -> Float[Array, "n p"]:
        """Draws at location 0 and unit scale."""

    @abc.abstractmethod
    def variance(self, shape: Any) -> Any:
        """The variance at unit scale."""

    def components(
        self,
        coef: Float[Array, "k p c"],
        root: Float[Array, "k p p"],
        log_pivots: Float[Array, "k p"],
        shape: Float[Array, " k"],
        missing: int = 0,
        is_diagonal: bool = False,
        averaging: Any = None,
    ) -> Components:
        """As the kernels take them, each with weight 1, for rows that lack 0 to `missing` cells.
        `averaging` is that of `Pass`, for rows with jitter.
        """
        dims = root.shape[-1] - jnp.arange(missing + 1, dtype=root.dtype)
        log_peak = self.log_normaliser(shape[:, None], dims) - log_pivots.sum(-1, keepdims=True)
        whitener = linalg.invert_lower(root, is_diagonal)
        per_jitter = None if averaging is None else averaging * (whitener**2).sum(1)
        return Components(jnp.zeros_like(shape), log_peak, coef, whitener, shape, None, per_jitter)

"""What a family says of its components. `model.py` has what it says of fitting them."""

import abc
from typing import Any

import equinox as eqx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxmix.bounds import Bounds
from jaxmix.families.model import Form, Model, Named
from jaxmix.observations import Data


class Family(eqx.Module):
    """The kind of distribution that a mixture's components have."""

    @abc.abstractmethod
    def stored_form(self, given: Named, k: int) -> Named:
        """A user's parameters of k components, checked as far as they are concrete."""

    @abc.abstractmethod
    def widths_of(self, named: Named) -> tuple[int, int]:
        """The numbers of responses and covariates that these parameters are for."""

    @abc.abstractmethod
    def log_densities(
        self, named: Named, data: Data, missing: int = 0, intervals: int | None = None
    ) -> Float[Array, "k n"]:
        """Of every component at every row. No row lacks more than `missing` cells, or has more
        than `intervals` that are intervals, which count by their probability.
        """

    @abc.abstractmethod
    def draws(
        self, key: PRNGKeyArray, named: Named, labels: Int[Array, " n"], data: Data
    ) -> Float[Array, "n p"]:
        """One for each row's covariates, from the component that its label names."""

    @abc.abstractmethod
    def model(self, form: Form, bounds: Bounds) -> Model:
        """How to fit data of this form within these bounds. Raises if that cannot be done."""

    def completed(self, named: Named) -> Named:
        """With any parameters that the family itself fixes."""
        return named

    def means(self, named: Named, data: Data) -> Float[Array, "n k p"]:
        raise self._lacks("mean")

    def covariances(self, named: Named) -> Any:
        raise self._lacks("covariance")

    def cdfs(self, named: Named, data: Data) -> Float[Array, "n k"]:
        raise self._lacks("cdf or quantile")

    def _lacks(self, what: str) -> TypeError:
        return TypeError(f"{self!r} has no {what}; the built-in families do.")


def shaped(name: str, value: Any, shape: tuple[int, ...]) -> Any:
    """`value` in `shape`, from which it may differ only by axes of length 1."""
    if value.shape[:1] == shape[:1] and value.squeeze().shape == tuple(n for n in shape if n > 1):
        return value.reshape(shape)
    raise ValueError(f"With {shape[0]} weights, {name} must have shape {shape}, not {value.shape}.")


def with_intercepts(name: str, value: Any, k: int) -> Any:
    if value.ndim == 2 and len(value) == k and value.shape[1] > 1:
        return value
    raise ValueError(f"{name} must have shape ({k}, 1 + columns), not {value.shape}.")

"""What a family says of its components. `model.py` has what it says of fitting them."""

import abc
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxmix.bounds import Bounds
from jaxmix.families.model import Form, Model, Named
from jaxmix.observations import Data, Levels, Names
from jaxmix.static import Static
from jaxmix.tables import DataError


class Reading(NamedTuple):
    """How a family's responses are read from a user's table."""

    columns: Names = None
    """Those to take from a DataFrame, if not all."""
    levels: tuple[Levels | None, ...] = ()
    """Those of each column of text, or one entry for all."""
    has_categories: bool = False
    is_open: bool = False
    """Whether `for_tables` has yet to find some levels."""


class Family(Static):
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

    def refined_log_densities(
        self, named: Named, data: Data, missing: int = 0, intervals: int | None = None
    ) -> Float[Array, "k n"]:
        """The same to more digits, where they come from a quadrature."""
        return self.log_densities(named, data, missing, intervals)

    @abc.abstractmethod
    def draws(
        self, key: PRNGKeyArray, named: Named, labels: Int[Array, " n"], data: Data
    ) -> Float[Array, "n p"]:
        """One for each row's covariates, from the component that its label names."""

    @abc.abstractmethod
    def model(self, form: Form, bounds: Bounds) -> Model:
        """How to fit data of this form within these bounds. Raises if that cannot be done."""

    def kinship(self, p: int) -> Hashable | None:
        """What it has in common with the families that can share its search of p columns."""
        return None

    def joint_model(self, kin: Sequence[Any], form: Form, bounds: Bounds) -> Model:
        """One whose variants are these families, which come in order of `breadth`."""
        raise self._lacks("kin")

    @property
    def breadth(self) -> int:
        """Among its kin, it is higher than that of any family nested in it."""
        return 0

    def completed(self, named: Named) -> Named:
        """With any parameters that the family itself fixes."""
        return named

    # The data that it takes.

    @property
    def reading(self) -> Reading:
        return Reading()

    @property
    def takes(self) -> frozenset[str]:
        """Which of "offset" and "trials"."""
        return frozenset()

    def require_takes(self, known: Iterable[str]) -> None:
        for name in sorted(set(known) - self.takes):
            raise DataError(f"{self!r} takes no {name}=. Leave it out, or change the family.")

    def for_tables(self, tables: Sequence[Sequence[Any]]) -> "Family":
        """With the levels that these data sets' columns have."""
        return self

    def for_parameters(self, given: Named) -> "Family":
        """With as many levels as a user's parameters have."""
        return self

    def are_discrete(self, p: int) -> tuple[bool | None, ...]:
        """Whether each column's likelihood is a probability and no density; None if unknown."""
        return (False,) * p

    def is_outside(self, data: Data) -> Any:
        """(p, n): whether each cell is known to lie outside the support. NumPy or JAX."""
        return np.False_

    def support_in_words(self, column: int, p: int) -> str:
        return "any numbers"

    # Its distribution.

    def means(self, named: Named, data: Data) -> Float[Array, "n k p"]:
        raise self._lacks("mean or quantile")

    def imputed(self, named: Named, data: Data, missing: int) -> Float[Array, "n k p"]:
        """Each component's mean of a missing cell, given the rest of its row."""
        return self.means(named, data)

    def mixture_mean(
        self, named: Named, data: Data, prior: Float[Array, "n k"]
    ) -> Float[Array, "n p"]:
        return (prior[..., None] * self.means(named, data)).sum(1)

    def covariances(self, named: Named) -> Any:
        raise self._lacks("covariance")

    def cdfs(self, named: Named, data: Data) -> Float[Array, "n k"]:
        raise self._lacks("cdf or quantile")

    def yardstick(self, named: Named, data: Data) -> tuple[Array, Array]:
        """An origin and a unit, in which to seek each row's quantile."""
        return self.means(named, data)[:, 0, 0], named["scale"].min()

    def nearest(self, data: Data) -> Float[Array, " n"]:
        """One column's values, moved into the closure of the support."""
        return data.x[:, 0]

    def marginal(self, named: Named, keep: Int[np.ndarray, " some"]) -> tuple["Family", Named]:
        """The family of these columns, and its parameters."""
        raise self._lacks("marginals")

    # Its parameters, for tables and standard errors.

    def range_of(self, name: str) -> tuple[Any, Any]:
        return {"scale": (0, np.inf), "df": (0, np.inf)}.get(name, (-np.inf, np.inf))

    def entries(self, name: str, names: Names, p: int) -> list[str | None] | None:
        """A label for each entry of one component's parameter, and None for padding, unless it
        has just one entry for each column.
        """
        return None

    def directions(self, name: str, value: np.ndarray) -> Iterator[np.ndarray] | None:
        """Those in which all the components' parameter is free, if its entries are constrained."""
        return None

    def unwrapped(self, named: Named, reference: Named) -> Named:
        """The same components, written as near to the reference's as they can be."""
        return named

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

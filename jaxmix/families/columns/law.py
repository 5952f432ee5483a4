"""The distribution of a cell, and the blocks of columns that share one."""

import abc
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxmix.families.model import Named, Units, Update
from jaxmix.observations import Data
from jaxmix.static import Static

Own = Float[Array, "k q size"]
"""The free parameters of each component in each of a block's q columns."""
Shares = Float[Array, "k n"]

LEAST = 1e-10
"""No probability or rate is estimated below this, so that every logarithm stays finite."""
AT_ZERO = 1e-6
"""One below this is reported as on its bound."""
PRIOR_ROWS = 0.5
"""Average rows that are added to a start: EM can never leave a probability of 0."""


class Law(Static):
    """Its methods take the data of one block, and parameters with axes (k, q, ...).

    Attributes:
        has_scale: whether a component can narrow without limit. Its last free parameter is then
            the log of its precision, which the guard penalises.
        is_standardised: whether it is fitted in standard units, and not in the data's.
    """

    has_scale: ClassVar[bool] = False
    is_standardised: ClassVar[bool] = False

    # The parameters.

    @abc.abstractmethod
    def shapes(self, covariates: int) -> dict[str, tuple[int, ...]]:
        """Those of one component in one column, by name."""

    @abc.abstractmethod
    def ranges(self) -> dict[str, tuple[float, float]]: ...

    @abc.abstractmethod
    def check_values(self, named: Named) -> None: ...

    @abc.abstractmethod
    def free(self, named: Named) -> Own: ...

    @abc.abstractmethod
    def named(self, own: Own, covariates: int) -> Named: ...

    def size(self, covariates: int) -> int:
        return sum(int(np.prod(shape)) for shape in self.shapes(covariates).values())

    def n_free(self, q: int, covariates: int) -> int:
        return q * self.size(covariates)

    def rescaled(self, own: Own, units: Units) -> Own:
        """`units` are those of the block's columns, and then of the covariates."""
        return own

    def on_bounds(self, named: Named) -> dict[str, Bool[np.ndarray, "k q ..."]]:
        return {}

    def of_columns(self, keep: Any) -> "Law":
        return self

    # The distribution.

    @abc.abstractmethod
    def values_in_words(self, column: int) -> str: ...

    @abc.abstractmethod
    def is_supported(self, data: Data) -> Bool[Array, "q n"]:
        """NumPy or JAX."""

    def overlaps(self, data: Data) -> Any:
        """Whether each interval has some of the support. NumPy or JAX."""
        return True

    def outcomes(self, data: Data) -> Any:
        """For each column, how many values a cell can take. NumPy or JAX."""
        return np.full(data.widths[0], np.inf)

    @abc.abstractmethod
    def log_cells(self, own: Own, data: Data) -> Float[Array, "k n"]:
        """Summed over the cells that are observed, which must be supported."""

    @abc.abstractmethod
    def tails(self, own: Own, data: Data) -> Float[Array, "2 k q n"]:
        """The chances of at most each value, and of more."""

    @abc.abstractmethod
    def moments(self, own: Own, data: Data) -> tuple[Float[Array, "k q #n"], Array]:
        """Means and variances."""

    def mixed_mean(self, prior: Shares, own: Own, data: Data) -> Float[Array, "q n"]:
        return (prior[:, None] * self.moments(own, data)[0]).sum(0)

    @abc.abstractmethod
    def sampled(self, key: PRNGKeyArray, own: Own, labels: Array, data: Data) -> Array:
        """(q, n), each row from the component that its label names."""

    @abc.abstractmethod
    def snapped(self, data: Data) -> Float[Array, "q n"]:
        """The values, moved into the closure of the support."""

    # Fitting.

    @abc.abstractmethod
    def context(self, data: Data) -> Any: ...

    @abc.abstractmethod
    def begin(self, weights: Shares, data: Data, context: Any) -> Own: ...

    @abc.abstractmethod
    def residuals(self, own: Own, data: Data) -> Float[Array, "k features n"]:
        """0 in a missing cell."""

    @abc.abstractmethod
    def sums(self, own: Own, share: Shares, data: Data) -> Any:
        """What the M-step needs, as sums over the rows."""

    @abc.abstractmethod
    def step(self, own: Own, sums: Any, strength: Any, context: Any) -> Update:
        """The M-step. Its arrays are shaped as `own`, and its penalty is left to `penalties`."""

    @abc.abstractmethod
    def score(self, own: Own, sums: Any) -> Own: ...

    def penalties(self, own: Own, strength: Any, context: Any) -> Float[Array, " k"]:
        return jnp.zeros_like(own[:, 0, 0])

    def box(self, own: Own, context: Any) -> tuple[Own, Own]:
        return jnp.full_like(own, -jnp.inf), jnp.full_like(own, jnp.inf)

    def magnitude(self, own: Own) -> Float[Array, "k q"]:
        """The log of the size of the terms that cancel in a log-density or its estimate."""
        return jnp.zeros_like(own[..., 0])


class Block(NamedTuple):
    """Neighbouring columns with one law. In a Mixture, their parameters' names start with
    `prefix`, and have an axis for the columns only if there are several.
    """

    law: Law
    first: int
    q: int
    prefix: str = ""

    def shapes(self, covariates: int) -> dict[str, tuple[int, ...]]:
        own = self.law.shapes(covariates).items()
        return {self.prefix + name: (self.q,) * (self.q > 1) + shape for name, shape in own}

    def read(self, named: Named) -> Named:
        names = self.law.shapes(int("coef" in named))
        own = {name: named[self.prefix + name] for name in names}
        return own if self.q > 1 else {name: value[:, None] for name, value in own.items()}

    def written(self, own: Named) -> Named:
        return {self.prefix + name: v if self.q > 1 else v[:, 0] for name, v in own.items()}

    def free(self, named: Named) -> Own:
        return self.law.free(self.read(named))

    def of(self, data: Data) -> Data:
        return data.columns(slice(self.first, self.first + self.q))

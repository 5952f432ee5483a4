"""A family of your own, from its log-density."""

import abc
import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from msgspec import Meta

from jaxmix.bounds import Bounds
from jaxmix.checks import require, require_choice
from jaxmix.families.base import Family, shaped
from jaxmix.families.model import Form, Model, Named
from jaxmix.families.scoring import ScoringModel
from jaxmix.observations import Data
from jaxmix.tables import DataError
from jaxmix.tracing import is_traced

_SHAPE = list[Annotated[int, Meta(ge=1)]]
_RESERVED = {
    "family",
    "weights",
    "gate",
    "scale_matrix",
    "covariance",
    "atoms",
    "noise",
    "remainder",
}
_RESERVED |= {"components", "names", "x", "key", "covariates"}


class CustomFamily(Family):
    """Subclass this, name a component's parameters with their ranges, and give its log-density.

    >>> class Exponential(CustomFamily):
    ...     parameters = {"rate": (0, None)}
    ...
    ...     def log_density(self, x, rate):
    ...         return jnp.where(x >= 0, jnp.log(rate) - rate * x, -jnp.inf)

    The data reaches it as given: not standardised, and with no atoms or outliers set aside.

    Attributes:
        parameters: each parameter's open interval (low, high); None is no limit. Components are
            sorted by these, in this order.
        shapes: those of the parameters that are arrays, whose entries all have that interval.
        columns: the data's number of columns.
        covariates: their number. Every method then also gets the keyword `covariates`: one row's,
            or for `estimate` all of them. A parameter `coef` is an intercept and their slopes.
        is_discrete: optionally, whether `log_density` is a log probability. `select` then refuses
            to compare it with a family of the other kind.
        estimate: optionally a method `(x, weights) -> parameters` that gives one component's
            weighted maximum-likelihood estimate. It is then the M-step, and makes the starts.
        cdf: optionally a method `(x, **parameters)`, which intervals and truncation need.
    """

    parameters: ClassVar[Mapping[str, tuple[float | None, float | None]]] = {}
    shapes: ClassVar[Mapping[str, tuple[int, ...]]] = {}
    columns: ClassVar[int] = 1
    covariates: ClassVar[int] = 0
    is_discrete: ClassVar[bool | None] = None
    estimate: ClassVar[Callable[..., Named] | None] = None
    cdf: ClassVar[Callable[..., Array] | None] = None

    def __check_init__(self) -> None:
        name = type(self).__name__
        if not self.parameters:
            raise TypeError(f'{name} needs `parameters`, such as {{"rate": (0, None)}}.')
        if taken := _RESERVED & self.parameters.keys():
            raise ValueError(f"{name} cannot name a parameter {min(taken)!r}; rename it.")
        if "coef" in self.parameters and (not self.covariates or "coef" in self.shapes):
            raise ValueError(
                f"In {name}, 'coef' is for `covariates`, and has no entry in `shapes`."
            )
        for parameter, shape in self.shapes.items():
            require_choice(f"A name in {name}.shapes", parameter, self.parameters)
            require(f"The shape of {parameter}", shape, _SHAPE, "a tuple such as (3,)")
        if not all(low < high for low, high in self.ranges.values()):
            raise ValueError(f"Each of {name}'s parameters needs a range with low < high.")

    @abc.abstractmethod
    def log_density(self, x: Array, *args: Any, **parameters: Any) -> Float[Array, ""]:
        """Of one point under one component, in JAX; −inf outside its support."""

    def sample(self, key: PRNGKeyArray, *args: Any, **parameters: Any) -> Array:
        """One draw from one component. Define it to use `Mixture.sample` or a bootstrap."""
        raise TypeError(f"To draw from {self!r}, give it a method sample(key, **parameters).")

    def start(self, key: PRNGKeyArray, x: Array) -> dict[str, Array]:
        """One random component for data like `x`. The fitter tries many, and keeps the best.

        By default each parameter is of the size of a data value, their spread, its inverse, or 1.
        One with an entry for each column takes after one row, and slopes start at 0.
        """
        rows, start = x.reshape(len(x), -1), {}
        draws = jax.random.uniform(key, (len(self.parameters), 3), minval=0.001, maxval=0.999)
        for (name, (low, high)), (kind, place, level) in zip(
            self.ranges.items(), draws, strict=True
        ):
            shape = self.entry_shapes[name]
            cells = rows if shape == (self.columns,) and name != "coef" else rows.ravel()
            point, spread = cells[(place * len(cells)).astype(int)], cells.std(0)
            sizes = jnp.array([spread, spread, 1 / spread, spread**0, abs(point), 1 / abs(point)])
            size = sizes[(kind * len(sizes)).astype(int)] * jnp.sqrt(level / (1 - level))
            if math.isinf(low) and math.isinf(high):
                guess = jnp.where(kind < 2 / 3, point, jnp.log(size))
            elif math.isinf(low) or math.isinf(high):
                guess = low + size if math.isinf(high) else high - size
            else:
                inside = (low < point) & (point < high) & (kind < 0.5)
                guess = jnp.where(inside, point, low + (high - low) * level)
            is_slope = np.arange(shape[0]) > 0 if name == "coef" and low < 0 < high else False
            start[name] = jnp.where(is_slope, 0, jnp.broadcast_to(guess, shape))
        return start

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        return {
            name: (-math.inf if low is None else low, math.inf if high is None else high)
            for name, (low, high) in self.parameters.items()
        }

    @property
    def entry_shapes(self) -> dict[str, tuple[int, ...]]:
        """Those of all the parameters of one component."""
        shapes = {"coef": (1 + self.covariates,), **self.shapes}
        return {name: tuple(shapes.get(name, ())) for name in self.parameters}

    def points(self, data: Data) -> dict[str, Array]:
        """The rows, as `log_density` takes them."""
        given = {"covariates": data.covariates} if self.covariates else {}
        return {"x": data.x if self.columns > 1 else data.values[0]} | given

    def are_discrete(self, p: int) -> tuple[bool | None, ...]:
        return (self.is_discrete,) * p

    def range_of(self, name: str) -> tuple[Any, Any]:
        return self.ranges.get(name) or super().range_of(name)

    def stored_form(self, given: Named, k: int) -> Named:
        if given.keys() != self.parameters.keys():
            raise TypeError(f"{self!r} takes the parameters {', '.join(self.parameters)}.")
        named = {
            name: shaped(name, value, (k, *self.entry_shapes[name]))
            for name, value in given.items()
        }
        for name, (low, high) in () if is_traced(named) else self.ranges.items():
            if not ((low < named[name]) & (named[name] < high)).all():
                raise ValueError(f"{name} must lie in ({low}, {high}), but it is {named[name]}.")
        return named

    def widths_of(self, named: Named) -> tuple[int, int]:
        return self.columns, self.covariates

    def log_densities(
        self, named: Named, data: Data, missing: int = 0, intervals: int | None = None
    ) -> Float[Array, "k n"]:
        """A NaN counts as outside the support."""
        values = self._each(self.log_density, named, self.points(data))
        if data.ends is not None:
            values = jnp.where(data.is_interval, self._log_between(named, data), values)
        return jnp.where(jnp.isnan(values) & ~jnp.isnan(data.values).any(0), -jnp.inf, values)

    def cdfs(self, named: Named, data: Data) -> Float[Array, "n k"]:
        return self._each(self._require_cdf(), named, self.points(data)).T

    def draws(
        self, key: PRNGKeyArray, named: Named, labels: Int[Array, " n"], data: Data
    ) -> Float[Array, "n p"]:
        own = {name: value[labels] for name, value in self._own(named).items()}
        own |= {"covariates": data.covariates} if self.covariates else {}
        draws = jax.vmap(self.sample)(jax.random.split(key, len(labels)), **own)
        return draws.reshape(len(labels), self.columns).astype(data.values.dtype)

    def model(self, form: Form, bounds: Bounds) -> Model:
        if (widths := form.widths[:2]) != (self.columns, self.covariates):
            raise ValueError(
                f"{self!r} is for {self.columns} column(s) and {self.covariates} covariate(s), but "
                f"the data has {widths}. Set the family's `columns` and `covariates`."
            )
        if bounds != Bounds(min_weight=bounds.min_weight):
            raise ValueError(f"Bound the parameters of {self!r} in its own `parameters`.")
        if form.needs_cdf:
            self._require_cdf()
        return ScoringModel(form._replace(missing=0), self)

    def _require_cdf(self) -> Callable[..., Array]:
        if self.cdf is None or self.columns > 1:
            raise DataError(
                f"A cdf, intervals and truncation need one column, and {self!r} to have a method "
                "cdf(x, **parameters)."
            )
        return self.cdf

    def _log_between(self, named: Named, data: Data) -> Float[Array, "k n"]:
        def below(end: Array) -> Array:
            inside = self.points(data) | {"x": jnp.where(jnp.isinf(end), data.values[0], end)}
            return jnp.where(
                jnp.isinf(end), end > 0, self._each(self._require_cdf(), named, inside)
            )

        mass = below(data.ends[1, 0]) - below(data.ends[0, 0])
        return jnp.where(mass > 0, jnp.log(jnp.where(mass > 0, mass, 1)), -jnp.inf)

    def _each(self, method: Callable[..., Array], named: Named, points: Named) -> Array:
        """Of every component at every point."""

        def at(own: Named, point: Named) -> Array:
            given = {name: value for name, value in point.items() if name != "x"}
            return method(point["x"], **given, **own)

        return jax.vmap(jax.vmap(at, (None, 0)), (0, None))(self._own(named), points)

    def _own(self, named: Named) -> Named:
        return {name: named[name] for name in self.parameters}

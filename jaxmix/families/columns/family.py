"""A family that is a product of laws, one for each block of columns."""

import abc
import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxmix import linalg
from jaxmix.bounds import Bounds
from jaxmix.families.base import Family, shaped, with_intercepts
from jaxmix.families.columns import censoring
from jaxmix.families.columns.law import Block, Law
from jaxmix.families.columns.model import CensoredModel, ColumnsModel
from jaxmix.families.model import Form, Model, Named
from jaxmix.observations import Data
from jaxmix.tables import DataError
from jaxmix.tracing import is_traced, namespace

_IMPOSSIBLE = -1e29


class Columnwise(Family):
    """Columns are independent within a component, so a missing cell is simply left out."""

    @abc.abstractmethod
    def blocks(self, p: int) -> tuple[Block, ...]:
        """Raises if it is not for p columns."""

    @abc.abstractmethod
    def columns_in(self, named: Named, lead: int) -> int:
        """Those that the parameters are for, where `lead` axes come before the columns'."""

    def columns_of_size(self, sizes: dict[str, int]) -> int:
        """The same, from how many numbers one component has of each parameter."""
        blocks = self._any_blocks()
        name, shape = next(iter(blocks[0].shapes(0).items()))
        return len(blocks) * max(sizes.get(name, 1) // math.prod(shape), 1)

    @property
    def takes_covariates(self) -> bool:
        return False

    @property
    def takes_intervals(self) -> bool:
        return False

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """All that its mixtures may have."""
        names = tuple(name for block in self._any_blocks() for name in block.shapes(0))
        return (*names, "coef") if self.takes_covariates else names

    def stored_form(self, given: Named, k: int) -> Named:
        is_regression = "coef" in given and self.takes_covariates
        c = with_intercepts("coef", given["coef"], k).shape[1] - 1 if is_regression else 0
        names = [name for block in self._any_blocks() for name in block.shapes(c)]
        if given.keys() != set(names):
            raise TypeError(f"{self!r} takes the parameters {', '.join(names)}.")
        xp, named = namespace(given), {}
        for block in self.blocks(1 if c else self.columns_in(given, 1)):
            for name, shape in block.shapes(c).items():
                value = given[name] if given[name].ndim else given[name] + xp.zeros((k, *shape))
                named[name] = shaped(name, value, (k, *shape))
            if not is_traced(given):
                block.law.check_values(block.read(named))
        return named

    def widths_of(self, named: Named) -> tuple[int, int]:
        if "coef" in named:
            return 1, named["coef"].shape[-1] - 1
        return self.columns_in(named, named["weights"].ndim), 0

    def range_of(self, name: str) -> tuple[Any, Any]:
        ranges = {b.prefix + n: r for b in self._any_blocks() for n, r in b.law.ranges().items()}
        return ranges.get(name) or super().range_of(name)

    def is_outside(self, data: Data) -> Bool[Array, "p n"]:
        blocks, xp = self.blocks(data.widths[0]), namespace(data)
        is_inside = []
        for law, part in ((block.law, block.of(data)) for block in blocks):
            of_intervals = part.ends is None or law.overlaps(part)
            is_inside.append(xp.where(part.is_interval, of_intervals, law.is_supported(part)))
        return ~xp.concatenate(is_inside) & ~xp.isnan(data.x.T)

    def support_in_words(self, column: int, p: int) -> str:
        block = next(b for b in self.blocks(p) if column < b.first + b.q)
        return block.law.values_in_words(column - block.first)

    def log_densities(
        self, named: Named, data: Data, missing: int = 0, intervals: int | None = None
    ) -> Float[Array, "k n"]:
        is_outside = self.is_outside(data)
        inside = data.with_x(jnp.where(is_outside, jnp.nan, data.x.T).T)
        if data.ends is None:
            total = sum(law.log_cells(own, part) for law, own, part in self._parts(named, inside))
        else:
            self._require_intervals(data.widths[0])
            total = censoring.log_cells(*self._parts(named, inside)[0])
        total = jnp.where(is_outside.any(0) | (total < _IMPOSSIBLE), -jnp.inf, total)
        return jnp.where(jnp.isnan(data.x).all(1), jnp.nan, total)

    def cdfs(self, named: Named, data: Data) -> Float[Array, "n k"]:
        [(law, own, part)] = self._parts(named, data)
        return jnp.where(jnp.isnan(data.x), jnp.nan, law.tails(own, part)[0, :, 0].T)

    def mixture_mean(
        self, named: Named, data: Data, prior: Float[Array, "n k"]
    ) -> Float[Array, "n p"]:
        parts = self._parts(named, data)
        return jnp.concatenate([law.mixed_mean(prior.T, own, part) for law, own, part in parts]).T

    def means(self, named: Named, data: Data) -> Float[Array, "n k p"]:
        return self._moments(named, data, 0)

    def variances(self, named: Named, data: Data) -> Float[Array, "n k p"]:
        return self._moments(named, data, 1)

    def yardstick(self, named: Named, data: Data) -> tuple[Array, Array]:
        """From 0, and so fine that a quantile next to it keeps its digits."""
        size = jnp.nan_to_num(abs(self.means(named, data)[..., 0]).max(1), nan=1)
        return 0 * size, jnp.where(size > 0, size, 1) * jnp.finfo(size.dtype).max ** -0.25

    def nearest(self, data: Data) -> Float[Array, " n"]:
        return self.blocks(1)[0].law.snapped(data)[0]

    def draws(
        self, key: PRNGKeyArray, named: Named, labels: Int[Array, " n"], data: Data
    ) -> Float[Array, "n p"]:
        parts = self._parts(named, data)
        each = zip(jax.random.split(key, len(parts)), parts, strict=True)
        drawn = [law.sampled(key, own, labels, part) for key, (law, own, part) in each]
        return jnp.concatenate(drawn).T.astype(data.values.dtype)

    def covariances(self, named: Named) -> Any:
        p, covariates = self.widths_of(named)
        if covariates:
            raise TypeError(f"In a regression, the variance of {self!r} changes with its mean.")
        rows = Data(jnp.zeros((p, 1), jnp.result_type(named["weights"])), (p, 0, 0))
        variances = self.variances(named, rows)[0]
        return linalg.from_diagonal(variances) if p > 1 else variances[:, 0]

    def model(self, form: Form, bounds: Bounds) -> Model:
        p, covariates, _ = form.widths
        if covariates and not self.takes_covariates:
            raise ValueError(
                f"{self!r} has no regression. Give the columns as concomitants=, or use Poisson, "
                "NegativeBinomial, Binomial, Gamma or LogNormal."
            )
        if p > 1 and covariates:
            raise ValueError(f"A regression takes one response column, but the data has {p}.")
        if bounds != Bounds(min_weight=bounds.min_weight):
            raise ValueError(f"Of Bounds, only min_weight applies to {self!r}.")
        if form.needs_cdf:
            self._require_intervals(p)
        kind = CensoredModel if form.needs_cdf else ColumnsModel
        return kind(form._replace(missing=(p - 1) * bool(form.missing)), self, self.blocks(p))

    @abc.abstractmethod
    def _any_blocks(self) -> tuple[Block, ...]:
        """For the names of the parameters, which do not depend on the data."""

    def _require_intervals(self, p: int) -> None:
        if p > 1 or not self.takes_intervals:
            cause = "need one column" if self.takes_intervals else "need values on a line"
            raise DataError(f"{self!r} cannot take intervals or truncation here: they {cause}.")

    def _parts(self, named: Named, data: Data) -> list[tuple[Law, Array, Data]]:
        return [(b.law, b.free(named), b.of(data)) for b in self.blocks(data.widths[0])]

    def _moments(self, named: Named, data: Data, which: int) -> Float[Array, "n k p"]:
        each = [
            jnp.broadcast_to(law.moments(own, part)[which], (*own.shape[:2], len(data)))
            for law, own, part in self._parts(named, data)
        ]
        return jnp.concatenate(each, axis=1).transpose(2, 0, 1)


class Homogeneous(Law, Columnwise):
    """A law as a family: every column has it, with parameters of its own."""

    def __repr__(self) -> str:
        settings = [
            f"{field.name}={getattr(self, field.name)!r}"
            for field in dataclasses.fields(self)
            if field.repr and getattr(self, field.name) != field.default
        ]
        return f"{type(self).__name__}({', '.join(settings)})"

    def blocks(self, p: int) -> tuple[Block, ...]:
        return (Block(self, 0, p),)

    def are_discrete(self, p: int) -> tuple[bool | None, ...]:
        return (not self.has_scale,) * p

    def _any_blocks(self) -> tuple[Block, ...]:
        return (Block(self, 0, 1),)

    def columns_in(self, named: Named, lead: int) -> int:
        name, shape = next(iter(self.shapes(0).items()))
        return np.shape(named[name])[lead] if np.ndim(named[name]) > lead + len(shape) else 1

    def marginal(self, named: Named, keep: Int[np.ndarray, " some"]) -> tuple[Family, Named]:
        law: Any = self.of_columns(keep)
        own = {
            name: named[name][:, keep][(..., *map(slice, shape))]
            for name, shape in law.shapes(0).items()
        }
        return law, Block(law, 0, len(keep)).written(own)

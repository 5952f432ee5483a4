"""Categories. With several columns, a mixture of them is a latent class model."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxmix import factors
from jaxmix.checks import require, require_finite
from jaxmix.families import noise
from jaxmix.families.base import Family, Reading
from jaxmix.families.columns.family import Homogeneous
from jaxmix.families.columns.law import AT_ZERO, LEAST, PRIOR_ROWS, Block, Own, Shares
from jaxmix.families.model import TINY_MASS, Named, Update
from jaxmix.observations import Data, Levels, Names
from jaxmix.tables import DataError
from jaxmix.tracing import namespace
from jaxmix_kernels import einsum

_NEVER = -1e30
"""The log of a probability of 0. Unlike −inf, a product with 0 leaves nothing of it."""
_TOLERANCE = 1e-5


def _as_levels(given: Any) -> tuple[Levels, ...] | None:
    if given is None:
        return None
    wanted = "a list of numbers or of text, or one such list for each column"
    require("levels", given := [*given] if isinstance(given, range) else given, list[Any], wanted)
    columns = [*given] if any(map(np.ndim, given)) else [given]
    for column in columns:
        kind = list[str] if any(isinstance(v, str) for v in np.ravel(column)) else list[float]
        require("levels", column, kind, wanted)
        is_finite = all(isinstance(v, str) or math.isfinite(v) for v in column)
        if not (is_finite and 0 < len(set(column)) == len(column) <= factors.MAX_LEVELS):
            raise ValueError(f"A column needs 1 to {factors.MAX_LEVELS} distinct, finite levels.")
    levels = tuple(tuple(np.asarray(column).tolist()) for column in columns)
    return levels[:1] if len(set(levels)) == 1 else levels


class Categorical(Homogeneous):
    """Each level has its own chance. `probabilities` is (k, levels) for one column, and
    (k, columns, levels) for several, where a column with fewer levels is padded with zeros.

    Attributes:
        levels: one list for every column, or a list for each. By default they are those of the
            data, and a fit's `family` has them; in a Mixture of your own, they are 0, 1, 2, ….
            Where they are text, an array of numbers and a draw hold a level's position.
    """

    levels: Any = eqx.field(default=None, static=True, converter=_as_levels, repr=False)

    # The levels.

    def for_tables(self, tables: Sequence[Sequence[Any]]) -> Family:
        if self.levels is not None or not tables:
            return self
        widths = [len(columns) for columns in tables]
        usual = [columns for columns in tables if len(columns) == max(widths, key=widths.count)]
        return Categorical([*map(factors.shared_levels, zip(*usual, strict=True))])

    def for_parameters(self, given: Named) -> Family:
        shape = np.shape(given.get("probabilities", ()))
        return self if self.levels is not None or len(shape) < 2 else Categorical(range(shape[-1]))

    @property
    def reading(self) -> Reading:
        text = [each if isinstance(each[0], str) else None for each in self.levels or ()]
        return Reading(None, tuple(text) if any(text) else (), True, self.levels is None)

    def blocks(self, p: int) -> tuple[Block, ...]:
        if self.levels is None:
            raise DataError(
                "Categorical() cannot find its levels here. Give them: Categorical([0, 1, 2])."
            )
        if len(self.levels) not in (1, p):
            raise DataError(f"Categorical has levels for {len(self.levels)} columns, not for {p}.")
        return super().blocks(p)

    def of_columns(self, keep: Any) -> "Categorical":
        return Categorical([self.levels[i % len(self.levels)] for i in keep])

    def entries(self, name: str, names: Names, p: int) -> list[str | None] | None:
        columns = [f"{each}=" for each in names or range(p)] if p > 1 else [""]
        return [
            f"{column}{_shown(own[i])}" if i < len(own) else None
            for column, own in zip(columns, self._each(p), strict=True)
            for i in range(self._width)
        ]

    # The parameters.

    def shapes(self, covariates: int) -> dict[str, tuple[int, ...]]:
        return {"probabilities": (self._width,)}

    def ranges(self) -> dict[str, tuple[float, float]]:
        return {"probabilities": (0, 1)}

    def check_values(self, named: Named) -> None:
        require_finite("probabilities", chances := named["probabilities"])
        used = chances * self._exists(chances.shape[1])
        if (
            (chances < 0).any()
            or (used != chances).any()
            or (abs(used.sum(-1) - 1) > _TOLERANCE).any()
        ):
            raise ValueError(
                "Each column's probabilities must be at least 0 and sum to 1 over its levels."
            )

    def free(self, named: Named) -> Own:
        chances = named["probabilities"]
        return jnp.where(chances > 0, jnp.log(jnp.where(chances > 0, chances, 1)), _NEVER)

    def named(self, own: Own, covariates: int) -> Named:
        return {"probabilities": jnp.exp(self._logs(own))}

    def n_free(self, q: int, covariates: int) -> int:
        return sum(len(each) - 1 for each in self._each(q))

    def on_bounds(self, named: Named) -> dict[str, Any]:
        chances = named["probabilities"]
        return {"probabilities": (chances < AT_ZERO) & self._exists(chances.shape[1])}

    def directions(self, name: str, value: np.ndarray) -> Iterator[np.ndarray]:
        """Each column's chances keep their sum, and those at 0 stay there."""
        for at in np.ndindex(value.shape[:-1]):
            first, *others = np.flatnonzero(value[at] >= AT_ZERO)
            for other in others:
                direction = np.zeros_like(value)
                direction[at][[first, other]] = -1, 1
                yield direction

    # The distribution.

    def values_in_words(self, column: int) -> str:
        return f"the levels {', '.join(map(_shown, self.levels[column % len(self.levels)])):.200}"

    def is_supported(self, data: Data) -> Bool[Array, "q n"]:
        return self._is_level(data).any(1)

    def outcomes(self, data: Data) -> tuple[int, ...]:
        return tuple(map(len, self._each(data.widths[0])))

    def log_cells(self, own: Own, data: Data) -> Float[Array, "k n"]:
        return einsum("kql,qln->kn", self._logs(own), self._is_level(data).astype(own.dtype))

    def tails(self, own: Own, data: Data) -> Float[Array, "2 k q n"]:
        is_below = self._values(own.shape[1], own.dtype)[..., None] <= data.x.T[:, None]
        sides = jnp.stack([is_below, ~is_below]).astype(own.dtype)
        return einsum("kql,sqln->skqn", jnp.exp(self._logs(own)), sides)

    def moments(self, own: Own, data: Data) -> tuple[Array, Array]:
        """Text has none."""
        is_text = np.array([[isinstance(each[0], str)] for each in self._each(own.shape[1])])
        values, chances = (
            np.nan_to_num(self._values(own.shape[1], own.dtype)),
            jnp.exp(self._logs(own)),
        )
        mean = (chances * values).sum(-1, keepdims=True)
        variance = (chances * (values - mean) ** 2).sum(-1, keepdims=True)
        return jnp.where(is_text, jnp.nan, mean), jnp.where(is_text, jnp.nan, variance)

    def sampled(self, key: PRNGKeyArray, own: Own, labels: Array, data: Data) -> Array:
        q, through = own.shape[1], jnp.cumsum(jnp.exp(self._logs(own)), axis=-1)[labels]
        level = noise.uniform(key, (len(labels), q, 1), own.dtype) * through[..., -1:]
        index = (through < level).sum(-1).T
        return jnp.take_along_axis(jnp.asarray(self._values(q, own.dtype)), index, axis=1)

    def snapped(self, data: Data) -> Float[Array, "q n"]:
        [values] = self._values(1, data.values.dtype)
        distance = abs(data.x.clip(values.min(), values.max()) - values)
        return jnp.where(jnp.isnan(data.x.T), jnp.nan, jnp.asarray(values)[distance.argmin(1)])

    # Fitting.

    def context(self, data: Data) -> Float[Array, "q levels"]:
        counts = jax.lax.stop_gradient(self._counts(data.weight[None], data)[0])
        return counts / counts.sum(-1, keepdims=True)

    def begin(self, weights: Shares, data: Data, context: Array) -> Own:
        return self._estimated(self._counts(weights, data) + PRIOR_ROWS * context)

    def residuals(self, own: Own, data: Data) -> Float[Array, "k features n"]:
        """Of the levels' positions."""
        is_level, places = self._is_level(data), np.arange(self._width, dtype=own.dtype)
        usual = (jnp.exp(self._logs(own)) * places).sum(-1, keepdims=True)
        return jnp.where(is_level.any(1), (is_level * places[:, None]).sum(1) - usual, 0)

    def sums(self, own: Own, share: Shares, data: Data) -> Float[Array, "k q levels"]:
        return self._counts(share, data)

    def step(self, own: Own, sums: Array, strength: Any, context: Any) -> Update:
        has_rows = sums.sum(-1, keepdims=True) > TINY_MASS
        return Update(jnp.where(has_rows, self._estimated(sums), own), sums, 0.0)

    def score(self, own: Own, sums: Array) -> Own:
        return sums - sums.sum(-1, keepdims=True) * jnp.exp(self._logs(own))

    def box(self, own: Own, context: Any) -> tuple[Own, Own]:
        low, high = super().box(own, context)
        return jnp.maximum(low, own.max(-1, keepdims=True) + math.log(LEAST)), high

    def _counts(self, share: Shares, data: Data) -> Float[Array, "k q levels"]:
        return einsum("kn,qln->kql", share, self._is_level(data).astype(share.dtype))

    def _estimated(self, counts: Array) -> Own:
        return jnp.log(jnp.maximum(counts / (counts.sum(-1, keepdims=True) + TINY_MASS), LEAST))

    def _logs(self, own: Own) -> Own:
        return jax.nn.log_softmax(jnp.where(self._exists(own.shape[1]), own, _NEVER))

    def _is_level(self, data: Data) -> Bool[Array, "q levels n"]:
        values = namespace(data).asarray(self._values(data.widths[0], data.values.dtype))
        return data.x.T[:, None] == values[..., None]

    def _values(self, q: int, dtype: Any) -> Float[np.ndarray, "q levels"]:
        """What stands for each level in the data, and NaN for padding."""
        values = np.full((q, self._width), np.nan, dtype)
        for row, own in zip(values, self._each(q), strict=True):
            row[: len(own)] = range(len(own)) if isinstance(own[0], str) else own
        return values

    def _exists(self, q: int) -> Bool[np.ndarray, "q levels"]:
        return ~np.isnan(self._values(q, float))

    def _each(self, q: int) -> tuple[Levels, ...]:
        return self.levels * (q // len(self.levels))

    @property
    def _width(self) -> int:
        return max(map(len, self.levels or [()]))


def _shown(level: Any) -> str:
    return level if isinstance(level, str) else f"{level:.15g}"

"""The model of a family that is only a log-density: autodiff does the rest."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxmix import linalg
from jaxmix.bounds import Bounds, Box, is_on
from jaxmix.families import truncation
from jaxmix.families.model import Conditions, Free, Mixing, Model, Named, Statistics, Units, Update
from jaxmix.observations import Data
from jaxmix_kernels import Layout

_CANDIDATES, _PROBES = 1024, 256
_INTERVALS_AT_ONCE = 4
_OUTSIDE = -1e3
"""The log-density that a start is charged for a row outside its support."""
_MARGIN = 4
"""A start's support must reach this many probes past its own rows, to leave none uncovered."""


class Candidates(NamedTuple):
    """Random components, and their log-densities at rows spread evenly through the data."""

    free: Float[Array, "candidates size"]
    probes: Int[Array, " probes"]
    log_densities: Float[Array, "probes candidates"]


@dataclasses.dataclass(frozen=True)
class ScoringModel(Model):
    """The M-step is θ + (Σ r s sᵀ)⁻¹ Σ r s, for responsibilities r and each row's score s. That
    information is the rows' own (Berndt, Hall, Hall and Hausman), so the step needs no units.
    A family that gives `estimate` has that as its start, and for exact data as its M-step.

    Attributes:
        family: a `CustomFamily`.
    """

    family: Any

    @property
    def size(self) -> int:
        return len(self._ranges)

    @property
    def strength(self) -> int:
        return self.size

    @property
    def relates_responses(self) -> bool:
        """A family may be for such data, as one of compositions is."""
        return False

    @property
    def has_cdf(self) -> bool:
        return self.family.cdf is not None and self.family.columns == 1

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return self.family.entry_shapes

    def n_parameters(self, k: Any, bounds: Bounds) -> Any:
        return k * self.size

    def starts_from(self, family: Any) -> bool:
        return bool(family == self.family)

    def free(self, named: Named) -> Free:
        columns = []
        for name, (low, high) in self.family.ranges.items():
            value = jnp.asarray(named[name])
            value = value.reshape(len(value), -1)
            above = jnp.log(value - low) if np.isfinite(low) else 0
            below = jnp.log(high - value) if np.isfinite(high) else 0
            columns.append(above - below if np.isfinite([low, high]).any() else value)
        return jnp.hstack(columns)

    def named(self, free: Free, box: Box | None = None) -> Named:
        named, ends = {}, np.cumsum([*map(math.prod, self.shapes.values())])
        parts = jnp.split(free, ends[:-1], axis=-1)
        for part, (name, (low, high)) in zip(parts, self.family.ranges.items(), strict=True):
            value = part.reshape(*free.shape[:-1], *self.shapes[name])
            if np.isfinite([low, high]).all():
                value = low + (high - low) * jax.nn.sigmoid(value)
            elif np.isfinite([low, high]).any():
                value = low + jnp.exp(value) if np.isfinite(low) else high - jnp.exp(-value)
            named[name] = value
        return named

    def context(self, data: Data, units: Units, box: Box, key: PRNGKeyArray) -> Candidates | None:
        if self.family.estimate is not None:
            return None
        data = lax.stop_gradient(data)
        through = jnp.cumsum(data.weight)
        levels = np.linspace(1e-6, 1 - 1e-6, _PROBES, dtype=through.dtype)
        probes = jnp.searchsorted(through, levels * through[-1])
        at = data.take(probes)
        named = jax.vmap(self.family.start, (0, None))(
            jax.random.split(key, _CANDIDATES), self.family.points(at)["x"]
        )
        free = self.free(named).astype(through.dtype)
        table = jnp.where(jnp.isfinite(free).all(1), self.log_densities(free, at).T, 1e3 * _OUTSIDE)
        return Candidates(free, probes, table)

    def start(
        self, weights: Float[Array, "k n"], data: Data, context: Candidates | None, layout: Layout
    ) -> Free:
        if context is None:
            return self._estimated(weights, data)
        share = weights[:, context.probes] / data.weight[context.probes]
        near = lax.reduce_window(share, -np.inf, lax.max, (1, 2 * _MARGIN + 1), (1, 1), "SAME")
        fit = linalg.matmul(share, context.log_densities)
        missed = linalg.matmul(near, (context.log_densities <= _OUTSIDE).astype(near.dtype))
        return context.free[(fit + _OUTSIDE * missed).argmax(1)]

    def log_densities(self, free: Free, data: Data, layout: Layout = "xla") -> Float[Array, "k n"]:
        values = self.family.log_densities(self.named(free), data)
        return jnp.where(values == -jnp.inf, _OUTSIDE, values).astype(free.dtype)

    def statistics(self, mixing: Mixing, free: Free, data: Data, under: Conditions) -> Statistics:
        def exact(free: Free, rows: Data) -> Float[Array, "k n"]:
            return self.family.log_densities(self.named(free), rows).astype(free.dtype)

        found = scores(exact, mixing, free, data, under)
        update = step(free, found, is_bounded=np.isfinite(self._ranges).any(1))
        if self.family.estimate is not None and not self.form.needs_cdf:
            share = _shares(exact, mixing, free, data, under).share
            update = update._replace(proposal=self._estimated(share, data))
        return found._replace(own=(found.own[0], update))

    def update(self, free: Free, statistics: Statistics, under: Conditions) -> Update:
        return statistics.own[1]

    def gradient(self, free: Free, statistics: Statistics, under: Conditions) -> Free:
        return statistics.own[0]

    def on_bounds(self, named: Named, bounds: Bounds, floor: float) -> dict[str, Any]:
        """Near the end of a half-line, a value may just be in small units."""
        return {
            name: is_on(named[name], (low, high), unit=high - low)
            for name, (low, high) in self.family.ranges.items()
            if high - low < np.inf
        }

    @property
    def _ranges(self) -> list[tuple[float, float]]:
        """That of each free parameter."""
        ranges = self.family.ranges.items()
        return [ends for name, ends in ranges for _ in range(math.prod(self.shapes[name]))]

    def _estimated(self, weights: Float[Array, "k n"], data: Data) -> Free:
        """An estimate on the edge of its range is moved just inside."""
        x, given = (points := self.family.points(data)).pop("x"), points
        named = jax.vmap(lambda weights: self.family.estimate(x, weights, **given))(weights)
        far = -np.log(jnp.finfo(weights.dtype).eps).item()
        free = self.free(named).astype(weights.dtype)
        return jnp.nan_to_num(free, posinf=far, neginf=-far)


Exact = Callable[[Free, Data], Float[Array, "k n"]]
"""Each component's log-likelihood of each row, which may be an interval."""


def scores(exact: Exact, mixing: Mixing, free: Free, data: Data, under: Conditions) -> Statistics:
    """The E-step. Its `own` are each component's Σ r s and Σ r s sᵀ."""

    def of_rows(rows: Data, counts: Array) -> Float[Array, "k n size"]:
        score = jax.vmap(jax.jacfwd(lambda own: exact(own[None], rows)[0]))(free)
        return jnp.where(counts[..., None] & jnp.isfinite(score), score, 0)

    def sums_of(part: Data) -> Statistics:
        found = _shares(exact, mixing, free, part, under)
        score = of_rows(part, found.share > 0)
        total = (score * found.share[..., None]).sum(1)
        if part.truncation is not None:
            window = truncation.window(part)
            of_window = of_rows(window, found.prior > 0)
            total -= ((window.weight * found.prior)[..., None] * of_window).sum(1)
            score -= of_window
        own = total, linalg.matmul((score * found.share[..., None]).mT, score)
        return found.statistics(own, part)

    if data.ends is None or (tile := under.visit.tile) is None:
        return data.over_tiles(sums_of, under.visit.tile)
    # A cdf can cost a thousand densities. The intervals come first, and are often a single row.
    is_interval = data.is_interval.any(0)
    return jax.tree.map(
        jnp.add,
        data.replace(ends=None, weight=data.weight * ~is_interval).over_tiles(sums_of, tile),
        data.leading(is_interval).over_tiles(sums_of, math.gcd(tile, _INTERVALS_AT_ONCE)),
    )


def step(free: Free, found: Statistics, is_bounded: Any) -> Update:
    score, information = found.own
    move = linalg.divide(score[:, None], information)[:, 0]
    # Far from the maximum a score can be almost constant, and then its square misleads.
    proposal = free + move / jnp.maximum(1, (abs(move) * is_bounded).max(1, keepdims=True))
    return Update(proposal, linalg.diagonal(information), 0.0)


def _shares(
    exact: Exact, mixing: Mixing, free: Free, data: Data, under: Conditions
) -> truncation.Shares:
    log_window = None if data.truncation is None else exact(free, truncation.window(data))
    log_weight = truncation.log_weights(mixing, under.live, data)
    return truncation.shares(log_weight, exact(free, data), log_window, data.weight)

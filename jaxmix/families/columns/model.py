"""The model of every family whose columns are independent: one E-step, and each law's M-step."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxmix.bounds import Bounds, Box
from jaxmix.families import scoring, truncation
from jaxmix.families.columns import censoring, identifiability
from jaxmix.families.columns.law import Block, Law, Own
from jaxmix.families.model import Conditions, Free, Mixing, Model, Named, Statistics, Units, Update
from jaxmix.observations import Data
from jaxmix_kernels import Layout

_SHORTEST_TILE = 512
"""A row costs so little that a shorter tile's time goes on starting its kernels."""


@dataclasses.dataclass(frozen=True)
class ColumnsModel(Model):
    """A component's row has each block's free parameters in turn, a column at a time."""

    family: Any
    blocks: tuple[Block, ...]

    @property
    def size(self) -> int:
        return sum(self._sizes)

    @property
    def strength(self) -> int:
        """The likelihood of counts and categories is bounded, so it has no spikes."""
        return (self._covariates + 2) * self._has_scale

    @property
    def has_penalty(self) -> bool:
        return self._has_scale

    @property
    def has_constraints(self) -> bool:
        return True

    @property
    def has_cdf(self) -> bool:
        return self.form.widths[0] == 1 and self.family.takes_intervals

    @property
    def is_smooth(self) -> bool:
        """A category's probabilities have one free parameter too many for Newton's method."""
        return self.form.widths[0] == 1 and self.n_parameters(1, Bounds()) == self.size

    @property
    def is_exchangeable(self) -> bool:
        (law, _, q, _), *others = self.blocks
        return q > 1 and not others and bool(law.of_columns([0]) == law)

    @property
    def keeps_units(self) -> Bool[np.ndarray, " columns"]:
        responses = [not block.law.is_standardised for block in self.blocks for _ in range(block.q)]
        return np.array(responses + [False] * sum(self.form.widths[1:]))

    @property
    def may_be_constant(self) -> Bool[np.ndarray, " columns"]:
        p, *others = self.form.widths
        return np.array([*self.family.are_discrete(p), *[False] * sum(others)])

    @property
    def relates_responses(self) -> bool:
        return False

    @property
    def coreset(self) -> Literal["subsample"] | None:
        return "subsample"

    def n_parameters(self, k: Any, bounds: Bounds) -> Any:
        return k * sum(block.law.n_free(block.q, self._covariates) for block in self.blocks)

    def rows_needed(self, k: Any) -> Any:
        return k * max(self.strength, 1 + self._covariates)

    def supports(self, data: Data) -> Any:
        return ~(self.family.is_outside(data) & (data.weight > 0)).any()

    def is_identified(self, k: Any, data: Data) -> Any:
        if self._has_scale:
            return True
        outcomes = [block.law.outcomes(block.of(data)) for block in self.blocks]
        sizes = self.n_parameters(k, Bounds()) + (k - 1) * (1 + self.form.widths[2])
        return identifiability.is_identified(k, sizes, outcomes, data)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return _joined([block.shapes(self._covariates) for block in self.blocks])

    def starts_from(self, family: Any) -> bool:
        return bool(family == self.family)

    def free(self, named: Named) -> Free:
        return _packed([block.free(named) for block in self.blocks])

    def named(self, free: Free, box: Box) -> Named:
        each = zip(self.blocks, self._unpacked(free), strict=True)
        return _joined([b.written(b.law.named(own, self._covariates)) for b, own in each])

    def rescaled(self, free: Free, units: Units) -> Free:
        p = self.form.widths[0]
        places = [np.r_[b.first : b.first + b.q, p : p + self._covariates] for b in self.blocks]
        own_units = [Units(units.centre[at], units.unit[at]) for at in places]
        return _packed(self._each(lambda law: law.rescaled, free, own_units))

    def context(self, data: Data, units: Units, box: Box, key: PRNGKeyArray) -> list[Any]:
        return [block.law.context(block.of(data)) for block in self.blocks]

    def start(self, weights: Float[Array, "k n"], data: Data, context: Any, layout: Layout) -> Free:
        each = zip(self.blocks, context, strict=True)
        return _packed([block.law.begin(weights, block.of(data), own) for block, own in each])

    def log_densities(self, free: Free, data: Data, layout: Layout) -> Float[Array, "k n"]:
        each = self._each(lambda law: law.log_cells, free, self._parts(data))
        return lax.optimization_barrier(functools.reduce(jnp.add, each))  # As `once` does.

    def deviations(self, free: Free, data: Data) -> Float[Array, "k features n"]:
        return jnp.concatenate(self._each(lambda law: law.residuals, free, self._parts(data)), 1)

    def statistics(self, mixing: Mixing, free: Free, data: Data, under: Conditions) -> Statistics:
        def sums_of(part: Data) -> Statistics:
            log_densities = self.log_densities(free, part, "xla")
            log_weight = truncation.log_weights(mixing, under.live, part)
            found = truncation.shares(log_weight, log_densities, None, part.weight)
            shares = [found.share] * len(self.blocks)
            own = self._each(lambda law: law.sums, free, shares, self._parts(part))
            return found.statistics(own, part)

        tile = under.visit.tile
        return data.over_tiles(sums_of, tile and max(tile, math.gcd(len(data), _SHORTEST_TILE)))

    def update(self, free: Free, statistics: Statistics, under: Conditions) -> Update:
        strengths = [under.strength] * len(self.blocks)
        steps = self._each(lambda law: law.step, free, statistics.own, strengths, under.context)
        proposals, metrics, _ = zip(*steps, strict=True)
        return Update(_packed(proposals), _packed(metrics), self.penalties(free, under).sum())

    def gradient(self, free: Free, statistics: Statistics, under: Conditions) -> Free:
        of_penalty = jax.grad(lambda free: self.penalties(free, under).sum())(free)
        return _packed(self._each(lambda law: law.score, free, statistics.own)) + of_penalty

    def project(self, free: Free, under: Conditions) -> Free:
        return jnp.clip(free, *self.box(free, free[:, 0], under))

    def penalties(self, free: Free, under: Conditions) -> Float[Array, " k"]:
        strengths = [under.strength] * len(self.blocks)
        each = self._each(lambda law: law.penalties, free, strengths, under.context)
        return jnp.where(under.live, functools.reduce(jnp.add, each), 0)

    def box(self, free: Free, grain: Array, under: Conditions) -> Float[Array, "2 k size"]:
        ends = zip(*self._each(lambda law: law.box, free, under.context), strict=True)
        return jnp.stack([*map(_packed, ends)])

    def log_scales(self, free: Free, mass: Float[Array, " k"]) -> Float[Array, "k axes"]:
        each = zip(self.blocks, self._unpacked(free), strict=True)
        scales = [-own[..., -1] / 2 for block, own in each if block.law.has_scale]
        return jnp.hstack(scales) if scales else super().log_scales(free, mass)

    def on_bounds(self, named: Named, bounds: Bounds, floor: float) -> dict[str, Any]:
        found = _joined([b.written(b.law.on_bounds(b.read(named))) for b in self.blocks])
        return {name: is_on.reshape(len(is_on), -1).any(1) for name, is_on in found.items()}

    def is_unresolved(self, free: Free, layout: Layout) -> Bool[Array, " k"]:
        """Whether rounding would cost a row's log-density more than a hundredth."""
        sizes = jnp.hstack(self._each(lambda law: law.magnitude, free))
        return sizes.max(1) > math.log(0.01 / jnp.finfo(free.dtype).eps)

    @property
    def _covariates(self) -> int:
        return self.form.widths[1]

    @property
    def _has_scale(self) -> bool:
        return any(block.law.has_scale for block in self.blocks)

    @property
    def _sizes(self) -> list[int]:
        return [block.q * block.law.size(self._covariates) for block in self.blocks]

    def _parts(self, data: Data) -> list[Data]:
        return [block.of(data) for block in self.blocks]

    def _unpacked(self, free: Free) -> list[Own]:
        parts = zip(self.blocks, jnp.split(free, np.cumsum(self._sizes)[:-1], axis=1), strict=True)
        return [part.reshape(len(free), block.q, -1) for block, part in parts]

    def _each(self, method: Callable[[Law], Any], free: Free, *arguments: Any) -> list[Any]:
        """A method of each block's law, on its own parameters and its entry of each argument."""
        each = zip(self.blocks, self._unpacked(free), *arguments, strict=True)
        return [method(block.law)(*own) for block, *own in each]


@dataclasses.dataclass(frozen=True)
class CensoredModel(ColumnsModel):
    """For intervals and truncation in one column. It starts as for exact values, and then takes
    the scoring steps of a custom family.
    """

    @property
    def has_penalty(self) -> bool:
        return False

    @property
    def is_smooth(self) -> bool:
        return False

    @property
    def coreset(self) -> None:
        return None

    def statistics(self, mixing: Mixing, free: Free, data: Data, under: Conditions) -> Statistics:
        def exact(free: Free, rows: Data) -> Float[Array, "k n"]:
            law, own = self.blocks[0].law, free[:, None]
            is_exact = rows.ends is None
            return law.log_cells(own, rows) if is_exact else censoring.log_cells(law, own, rows)

        found = scoring.scores(exact, mixing, free, data, under)
        step = scoring.step(free, found, is_bounded=True)
        proposal = self.project(step.proposal, under)
        return found._replace(own=(found.own[0], step._replace(proposal=proposal)))

    def box(self, free: Free, grain: Array, under: Conditions) -> Float[Array, "2 k size"]:
        """The probability of an interval is bounded, so a scale needs no floor."""
        if self.form.intervals and self._has_scale:
            return Model.box(self, free, grain, under)
        return super().box(free, grain, under)

    def update(self, free: Free, statistics: Statistics, under: Conditions) -> Update:
        return statistics.own[1]

    def gradient(self, free: Free, statistics: Statistics, under: Conditions) -> Free:
        return statistics.own[0]


def _packed(parts: Any) -> Free:
    return jnp.hstack([part.reshape(len(part), -1) for part in parts])


def _joined(parts: list[dict[str, Any]]) -> dict[str, Any]:
    return {name: value for part in parts for name, value in part.items()}

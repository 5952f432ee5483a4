"""The model of a family that is only a log-density: autodiff does the rest."""

import dataclasses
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
from jaxmix_kernels import Layout, gate_sums

_CANDIDATES, _PROBES = 1024, 256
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
        return len(self.family.parameters)

    @property
    def strength(self) -> int:
        return self.size

    @property
    def has_cdf(self) -> bool:
        return self.family.cdf is not None and self.family.columns == 1

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(self.family.parameters, ())

    def n_parameters(self, k: Any, bounds: Bounds) -> Any:
        return k * self.size

    def starts_from(self, family: Any) -> bool:
        return bool(family == self.family)

    def free(self, named: Named) -> Free:
        columns = []
        for name, (low, high) in self.family.ranges.items():
            value = jnp.asarray(named[name])
            above = jnp.log(value - low) if np.isfinite(low) else 0
            below = jnp.log(high - value) if np.isfinite(high) else 0
            columns.append(above - below if np.isfinite([low, high]).any() else value)
        return jnp.stack(columns, axis=-1)

    def named(self, free: Free, box: Box | None = None) -> Named:
        named = {}
        for index, (name, (low, high)) in enumerate(self.family.ranges.items()):
            value = free[..., index]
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
            jax.random.split(key, _CANDIDATES), self.family.points(at)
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

        def scores(rows: Data, counts: Array) -> Float[Array, "k n size"]:
            score = jax.vmap(jax.jacfwd(lambda own: exact(own[None], rows)[0]))(free)
            return jnp.where(counts[..., None] & jnp.isfinite(score), score, 0)

        def shares(part: Data) -> truncation.Shares:
            log_weight = jnp.where(under.live, mixing.log_weight, -jnp.inf)[:, None]
            log_window = exact(free, truncation.window(part)) if self.form.truncated else None
            return truncation.shares(log_weight, exact(free, part), log_window, part.weight)

        def sums_of(part: Data) -> Statistics:
            found = shares(part)
            score, gate = scores(part, found.share > 0), {}
            total = (score * found.share[..., None]).sum(1)
            if self.form.truncated:
                of_window = scores(truncation.window(part), found.prior > 0)
                total -= part.weight.sum() * found.prior * of_window[:, 0]
                score, gate = score - of_window, gate_sums(found.share, found.prior, part.points, 0)
            own = total, linalg.matmul((score * found.share[..., None]).mT, score)
            return Statistics(found.log_likelihood, found.entropy, found.share.sum(1), own, **gate)

        found = data.over_tiles(sums_of, under.visit.tile)
        score, information = found.own
        if self.family.estimate is None or self.form.needs_cdf:
            move = linalg.divide(score[:, None], information)[:, 0]
            # Far from the maximum a score can be almost constant, and then its square misleads.
            is_bounded = np.isfinite(list(self.family.ranges.values())).any(1)
            proposal = free + move / jnp.maximum(1, (abs(move) * is_bounded).max(1, keepdims=True))
        else:
            proposal = self._estimated(shares(data).share, data)
        return found._replace(own=(score, Update(proposal, linalg.diagonal(information), 0.0)))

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

    def _estimated(self, weights: Float[Array, "k n"], data: Data) -> Free:
        """An estimate on the edge of its range is moved just inside."""
        named = jax.vmap(self.family.estimate, (None, 0))(self.family.points(data), weights)
        far = -np.log(jnp.finfo(weights.dtype).eps).item()
        free = self.free(named).astype(weights.dtype)
        return jnp.nan_to_num(free, posinf=far, neginf=-far)

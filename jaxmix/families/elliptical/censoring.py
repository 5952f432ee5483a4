"""The E-step for intervals and truncation. By Fisher's identity, the expected sums of the unseen
values follow from the gradient of the exact log-likelihood, so only that is written down.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxmix import linalg
from jaxmix.families import truncation
from jaxmix.families.elliptical import boxes
from jaxmix.families.elliptical.adaptive import TOLERANCE
from jaxmix.families.elliptical.generator import DensityGenerator
from jaxmix.families.elliptical.sheppard import Recorded
from jaxmix.families.elliptical.steering import Lattices, Steering
from jaxmix.families.model import Form, Pass
from jaxmix.linalg import Matrices
from jaxmix.observations import Data
from jaxmix_kernels import Sums, einsum, gate_sums, log_joint, log_prior, split

_TILE, _TILE_OF_BOXES = 32, 8
"""A limit is a single row once equal rows are merged, so a CPU's tiles are short."""
_LEAST_LOG_WINDOW = -15.0
"""A component further outside the window moves as if it were only this far."""


def log_densities(
    family: DensityGenerator,
    parameters: tuple[Float[Array, "k p c"], Matrices, Float[Array, " k"]],
    data: Data,
    missing: int,
    sides: int,
    averaging: Array | None = None,
    tolerance: Any = None,
    steering: Steering | None = None,
) -> Float[Array, "k n"]:
    """Of components with these coefficients, Cholesky factors and shapes, at rows with at most
    so many missing cells and intervals.
    """
    (coef, root, shape), p = parameters, data.widths[0]
    boxes.check(family, p, sides)
    hidden = min(missing + sides, p) * (p > 1)
    log_pivots = jnp.log(linalg.diagonal(root))
    components = family.components(coef, root, log_pivots, shape, hidden, averaging=averaging)
    if not sides:
        return log_joint(family.profile, components, data.points)
    return boxes.log_probabilities(
        family, components, data.points, data.ends, sides, tolerance, steering
    )


@dataclasses.dataclass(frozen=True)
class CensoredPass:
    family: DensityGenerator
    form: Form
    recorded: Recorded
    visit: Pass
    live: Bool[Array, " k"]
    n: Float[Array, ""]

    def with_intervals(self, of_exact: Sums, data: Data) -> Sums:
        """The sums of the exact rows, and of the others. Those come first, the ones with the most
        intervals foremost, so that a loop over tiles spends nothing on quadrature past them.
        """
        sides, most = data.is_interval.sum(0), self.form.intervals
        kinds = {most: sides > 0}
        if most > 1 and self.visit.tile is not None:
            kinds = {most: sides > 1, 1: sides == 1}
        for count, is_kind in kinds.items():
            sums_of = functools.partial(self._sums, self.form.missing, count, False)
            of_exact = _added(of_exact, data.leading(is_kind), self.n, sums_of, self._tile(count))
        return of_exact

    def with_hidden(self, observed: Sums, data: Data) -> Sums:
        """Truncation divides each row's likelihood by the window's probability. In the sums, that
        adds the rows which it is expected to have hidden.
        """
        sides, now = self.form.truncated, self.recorded.components
        if now.gate is None:  # The weights then need Newton's step too.
            score = observed.mass.sum(1) - data.weight.sum() * jnp.exp(now.log_weight)
            observed = observed._replace(gate_score=score[:, None])
        observed = observed._replace(gate_information=jnp.zeros((), now.shape.dtype))
        sums_of = functools.partial(self._sums, self.form.widths[0] - sides, sides, True)
        tile = self._tile(sides) if self.form.widths[1] else self.visit.tile
        return _added(observed, truncation.window(data), self.n, sums_of, tile)

    def _tile(self, sides: int) -> int | None:
        tile, most = self.visit.tile, _TILE if sides == 1 else _TILE_OF_BOXES
        return math.gcd(tile, most) if tile and self.visit.in_turn else tile

    def _sums(
        self,
        missing: int,
        sides: int,
        is_window: bool,
        data: Data,
        position: Array,
        tolerance: Array,
    ) -> Sums:
        family, now, p = self.family, self.recorded.components, self.form.widths[0]
        log_weight, root = log_prior(now, data.points), self.recorded.root
        matrix = linalg.matmul(root, root.mT)
        averaging = None if data.jitter is None else self.visit.averaging
        rows = data
        if is_window and not self.form.widths[1]:  # One row has the window of them all.
            rows, position = data.take(slice(1)).replace(weight=self.n[None]), 0 * position[:1]
        effort, steering = None if self.visit.refines else self.visit.effort, None
        if effort is not None and boxes.is_rough(family, sides):
            order = self.live.sum(dtype=jnp.int32) if self.visit.in_turn else None
            steering = Steering(Lattices.of(sides, rows, position, effort), order)

        def log_likelihood(coef: Array, matrix: Matrices, shape: Array) -> tuple[Array, tuple]:
            at = coef, linalg.cholesky((matrix + matrix.mT) / 2), shape
            own = log_densities(family, at, rows, missing, sides, averaging, None, steering)
            if self.visit.refines:
                share = jax.nn.softmax(log_weight + own, axis=0)
                allowed = tolerance / share if rows is data else TOLERANCE / share.max(1)[:, None]
                own = log_densities(family, at, rows, missing, sides, averaging, allowed)
            own += self.recorded.log_discount[:, None]
            found = truncation.shares(log_weight, own, None, data.weight)
            return -found.log_likelihood if is_window else found.log_likelihood, (own, found)

        (height, (own, found)), (by_coef, by_matrix, by_shape) = jax.value_and_grad(
            log_likelihood, (0, 1, 2), has_aux=True
        )(now.coef, matrix, now.shape)
        design, g = split(data.points, *now.coef.shape[1:])[1], self.form.widths[2]
        gate = gate_sums(found.share, found.prior, data.points, g)
        if is_window:
            share = reweighted = found.share * jnp.expm1(-own.clip(_LEAST_LOG_WINDOW, 0))
            seen = jax.nn.softmax(log_weight + own, axis=0)
            gate = gate_sums(found.share, seen, data.points, g) | {
                "gate_score": -gate["gate_score"]
            }
        else:
            share, reweighted = found.share, found.share * self._factor(data, design)
        count, moved = share.sum(1), linalg.matmul(linalg.matmul(matrix, by_matrix), matrix)
        _, slope = jax.jvp(lambda df: family.log_normaliser(df, p), (now.shape,), (count,))
        return Sums(
            height,
            count[:, None] * jax.nn.one_hot(0, now.log_peak.shape[1], dtype=count.dtype),
            einsum("kn,abn->kab", reweighted, design[:, None] * design),
            linalg.matmul(matrix, by_coef),
            count[:, None, None] * matrix + 2 * moved,
            found.entropy * (not is_window),
            by_shape - slope,
            **gate,
        )

    def _factor(self, data: Data, design: Float[Array, "c n"]) -> Any:
        """The reweighting factor, which sets only the length of a step. Taken at an interval's
        nearest point, it keeps that short enough to gain.
        """
        now = self.recorded.components
        if self.family.is_normal:
            return 1.0
        low, high = (data.values[0],) * 2 if data.ends is None else data.ends[:, 0]
        centre, unit = einsum("kc,cn->kn", now.coef[:, 0], design), now.whitener[:, 0]
        q = ((jnp.clip(centre, low, high) - centre) * unit) ** 2
        q += jnp.minimum((high - low) * unit, 1) ** 2 / 12
        if data.jitter is not None:
            q += self.visit.averaging * data.jitter[0] * unit**2
        return self.family.profile(q, now.shape[:, None], 1).factor


def _added(
    total: Sums, data: Data, n: Array, sums_of: Callable[..., Sums], tile: int | None
) -> Sums:
    """In the fields that `total` has. The rows' errors add in squares, so their tolerances hold the
    mean to `TOLERANCE`. A box with more sides costs more to refine, and gets a larger share.
    """
    cost, weight = 2 ** data.is_interval.sum(0, dtype=jnp.int32), data.weight
    tolerance = TOLERANCE * n * jnp.sqrt(cost / (weight * (weight * cost).sum()))
    more = data.over_tiles(sums_of, tile, jnp.arange(len(data), dtype=jnp.int32), tolerance)
    pairs: Any = zip(total, more, strict=True)
    return Sums(*(a if a is None or b is None else a + b for a, b in pairs))

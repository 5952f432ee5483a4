"""The E-step for intervals and truncation. By Fisher's identity, the expected sums of the unseen
values follow from the gradient of the exact log-likelihood, so only that is written down.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxmix import linalg
from jaxmix.families import truncation
from jaxmix.families.elliptical import boxes
from jaxmix.families.elliptical.generator import DensityGenerator
from jaxmix.families.model import Form, Pass
from jaxmix.linalg import Matrices
from jaxmix.observations import Data
from jaxmix.tracing import any_in_batch
from jaxmix_kernels import Components, Sums, einsum, gate_sums, log_joint, log_prior, split

_LEAST_LOG_WINDOW = -15.0
"""A component further outside the window moves as if it were only this far."""


def log_densities(
    family: DensityGenerator,
    parameters: tuple[Float[Array, "k p c"], Matrices, Float[Array, " k"]],
    data: Data,
    missing: int,
    sides: int,
    averaging: Array | None = None,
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
    return boxes.log_probabilities(family, components, data.points, data.ends, sides)


@dataclasses.dataclass(frozen=True)
class CensoredPass:
    family: DensityGenerator
    form: Form
    components: Components
    root: Matrices
    visit: Pass

    def run(self, data: Data) -> tuple[Sums, Float[Array, " k"]]:
        """The sums, which count the rows that truncation hid; and the masses of those observed."""
        return data.over_tiles(self._of_tile, self.visit.tile)

    def _of_tile(self, data: Data) -> tuple[Sums, Array]:
        """Rows are sorted by their intervals, so most tiles need no quadrature."""
        sums = functools.partial(self._sums, data)
        if self.form.intervals < 2 or self.visit.tile is None:
            return sums(self.form.intervals)
        has_boxes = any_in_batch((data.is_interval.sum(0) > 1).any())
        return lax.cond(has_boxes, lambda: sums(self.form.intervals), lambda: sums(1))

    def _sums(self, data: Data, sides: int) -> tuple[Sums, Array]:
        family, form, now, root = self.family, self.form, self.components, self.root
        p, matrix = form.widths[0], linalg.matmul(root, root.mT)
        log_weight = log_prior(now, data.points)
        averaging = None if data.jitter is None else self.visit.averaging

        def log_likelihood(coef: Array, matrix: Matrices, shape: Array) -> tuple[Array, tuple]:
            at = coef, linalg.cholesky((matrix + matrix.mT) / 2), shape
            log_window = None
            if form.truncated:
                rest = p - form.truncated
                log_window = log_densities(
                    family, at, truncation.window(data), rest, form.truncated
                )
            own = log_densities(family, at, data, form.missing, sides, averaging)
            found = truncation.shares(log_weight, own, log_window, data.weight)
            return found.log_likelihood, (found, log_window)

        (by_coef, by_matrix, by_shape), (found, log_window) = jax.grad(
            log_likelihood, (0, 1, 2), has_aux=True
        )(now.coef, matrix, now.shape)
        hidden = jnp.zeros_like(found.share)
        if log_window is not None:
            hidden += data.weight * found.prior * jnp.expm1(-log_window.clip(_LEAST_LOG_WINDOW, 0))
        count = (found.share + hidden).sum(1)
        design = split(data.points, *now.coef.shape[1:])[1]
        reweighted = found.share * self._factor(data, design) + hidden
        sums = Sums(
            found.log_likelihood,
            count[:, None] * jax.nn.one_hot(0, now.log_peak.shape[1], dtype=count.dtype),
            einsum("kn,abn->kab", reweighted, design[:, None] * design),
            linalg.matmul(matrix, by_coef),
            count[:, None, None] * matrix
            + 2 * linalg.matmul(linalg.matmul(matrix, by_matrix), matrix),
            found.entropy,
        )
        if family.estimates_df:
            _, slope = jax.jvp(lambda df: family.log_normaliser(df, p), (now.shape,), (count,))
            sums = sums._replace(shape_score=by_shape - slope)
        if form.truncated or now.gate is not None:
            sums = sums._replace(**gate_sums(found.share, found.prior, data.points, form.widths[2]))
        return sums, found.share.sum(1)

    def _factor(self, data: Data, design: Float[Array, "c n"]) -> Any:
        """The reweighting factor, which sets only the length of a step. Taken at an interval's
        nearest point, it keeps that short enough to gain.
        """
        now = self.components
        if self.family.is_normal:
            return 1.0
        low, high = (data.values[0],) * 2 if data.ends is None else data.ends[:, 0]
        centre, unit = einsum("kc,cn->kn", now.coef[:, 0], design), now.whitener[:, 0]
        q = ((jnp.clip(centre, low, high) - centre) * unit) ** 2
        q += jnp.minimum((high - low) * unit, 1) ** 2 / 12
        if data.jitter is not None:
            q += self.visit.averaging * data.jitter[0] * unit**2
        return self.family.profile(q, now.shape[:, None], 1).factor

"""The M-step of the elliptical families, under the guard and the bounds."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxmix import linalg
from jaxmix.bounds import Box
from jaxmix.families.elliptical import constraints
from jaxmix.families.elliptical.decomposition import Chosen
from jaxmix.families.elliptical.generator import DensityGenerator
from jaxmix.families.elliptical.parameterisation import Parameters, with_diagonal
from jaxmix.families.model import TINY_MASS, Conditions, Update
from jaxmix.linalg import Matrices
from jaxmix.tracing import any_in_batch
from jaxmix_kernels import Components, Sums, stored


class Limits(NamedTuple):
    """One data set's guard and bounds, in standardised units."""

    spread: Float[Array, "p p"]
    """The residual covariance under one component."""
    floor: Float[Array, " p"]
    """The least scale under a kernel estimator, which has no guard."""
    box: Box
    log_sides: Any = None
    """Those of the box of a noise component."""
    unit: Any = None
    """Where fits carry their structure: the columns' units in the data, relative to each other."""
    variant: Any = None
    """And the index of this fit's structure."""


@dataclasses.dataclass(frozen=True)
class MStep:
    """From the sums that a pass took at `now`. `medians`, if given, are the exact locations."""

    family: DensityGenerator
    now: Parameters
    components: Components
    sums: Sums
    medians: Float[Array, " k"] | None
    under: Conditions
    chosen: Chosen | None

    def update(self) -> Update:
        sums = self.sums
        assert sums.grain is not None
        count = jnp.maximum(sums.mass.sum(1), TINY_MASS)
        penalty, pseudo_scatter = self._guard()
        coef, scatter = self._locations(count)
        least = constraints.resolvable_variance(coef, self.under.visit.layout, sums.grain / count)
        root = self._roots(scatter, pseudo_scatter, count, least)
        log_df, df_metric = self._degrees(count)

        precision = (self.components.whitener**2).sum(1)[..., None]
        mean_square = linalg.diagonal(sums.gram) / (sums.gram[:, 0, :1] + TINY_MASS)
        by_root = with_diagonal(precision + 0 * root, jnp.full_like(precision[..., 0], 2))
        by_coef = precision * (count[:, None] * mean_square)[:, None]
        metric = Parameters(by_coef, count[:, None, None] * by_root, df_metric)
        proposal = stored(Parameters.of(coef, root, log_df))
        return Update(proposal.pack(), metric.pack(), penalty.sum())

    def _guard(self) -> tuple[Any, Matrices]:
        """It takes half of a step's factorisations, and most fits of a comparison have none."""
        own = functools.partial(guard, self.family, self.now, self.under)
        if not self.chosen:
            return own()
        blank = jnp.zeros_like(self.now.coef[:, 0, 0]), jnp.zeros_like(self.now.log_root)
        return lax.cond(any_in_batch(self.under.strength > 0), own, lambda: blank)

    def _roots(self, scatter: Matrices, pseudo: Matrices, count: Array, least: Array) -> Matrices:
        live = self.under.live
        if self.chosen:
            scatter += pseudo + linalg.from_diagonal(least * count[:, None] / 16)
            return constraints.floored(
                self.chosen.roots(scatter, count, self.now.root, live), least
            )
        if self.family.tied:
            scatter, least = (
                jnp.where(live, total.T, 0).sum(-1, keepdims=True).T / count.sum()
                + jnp.zeros_like(total)
                for total in (scatter, least * count[:, None])
            )
        else:
            scatter = (scatter + pseudo) / count[:, None, None]
        return feasible_root(self.family, scatter, least, self.under.context)

    def _locations(self, count: Array) -> tuple[Float[Array, "k p c"], Matrices]:
        """The new coefficients, and the scatter about them."""
        now, sums, whitener = self.now.coef, self.sums, self.components.whitener

        def bounded(coef: Array) -> Array:
            box = self.under.context.box.loc
            return coef if box is None else constraints.boxed(coef, now, whitener, box)

        coef = bounded(now + linalg.divide(sums.cross, sums.gram))
        move = coef - now
        excess = linalg.matmul(linalg.matmul(move, sums.gram) - 2 * sums.cross, move.mT)
        if self.medians is None:
            return coef, sums.scatter + excess
        # Here `scatter` is scale × Σ share·|residual|, so this gives the mean absolute residual.
        visit, absolute = self.under.visit, sums.scatter * whitener
        exact = (visit.smoothing == 0) & (visit.averaging == 0)
        return (
            jnp.where(exact, bounded(self.medians[:, None, None]), coef),
            jnp.where(exact, absolute**2 / count[:, None, None], sums.scatter + excess),
        )

    def _degrees(self, count: Array) -> tuple[Array, Array]:
        """A scoring step in log df. EM's own step crawls when the tails are light."""
        log_df, sums = self.now.log_df, self.sums
        if sums.shape_score is None:
            return log_df, log_df
        p, df = self.now.coef.shape[1], jnp.exp(log_df)
        dims = p - jnp.arange(sums.mass.shape[1], dtype=df.dtype)
        _, slope = jax.jvp(lambda df: self.family.log_normaliser(df, dims), (df,), (df,))
        score = (sums.mass * slope).sum(1, keepdims=True) + df * sums.shape_score[:, None]
        information = count[:, None] * p * (p + 6) / 2 / (df + 0.8 * p + 1) ** 2  # Within 10%.
        moved = log_df + jnp.clip(score / information, -0.5, 0.5)
        return jnp.clip(moved, *jnp.log(self.under.context.box.df)), information


def guard(family: DensityGenerator, now: Parameters, under: Conditions) -> tuple[Any, Matrices]:
    """Each strength/2 · (log|Σ_j| − log|Σ_j + spread|), and the scatter that minorises it."""
    is_diagonal, spread = family.covariance != "full", under.context.spread
    matrix = linalg.matmul(now.root, now.root.mT)
    wide = linalg.cholesky(linalg.padded(matrix + spread), is_diagonal)
    log_ratio = (now.log_pivots - jnp.log(linalg.diagonal(wide))).sum(1)
    whitener = linalg.invert_lower(wide, is_diagonal)
    harmonic = linalg.matmul(linalg.matmul(whitener, matrix).mT, linalg.matmul(whitener, spread))
    return under.strength * jnp.where(under.live, log_ratio, 0), under.strength * harmonic


def feasible_root(
    family: DensityGenerator, matrix: Matrices, least: Float[Array, "k p"], limits: Limits
) -> Matrices:
    """The Cholesky factor of the nearest matrix with the family's structure, floors and bounds."""
    is_diagonal = family.covariance != "full"
    if family.covariance == "spherical":
        least = least.max(1, keepdims=True)
    matrix = constraints.structured(matrix, family.covariance)
    root = constraints.floored_root(matrix, least, is_diagonal)
    if limits.box.scale is None:
        return root
    return constraints.clipped_root(root, limits.box.scale, is_diagonal)

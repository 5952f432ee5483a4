"""The E-step of the elliptical families: the kernels' pass, in the variant that the data needs."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxmix.families.elliptical.generator import DensityGenerator
from jaxmix.families.elliptical.medians import weighted_medians
from jaxmix.families.model import Conditions, Form
from jaxmix.observations import Data
from jaxmix.tracing import any_in_batch
from jaxmix_kernels import Components, Layout, Sums, mixture_sums

INTERVAL_NODES = 16
"""The places at which a rounding interval is integrated."""


@dataclasses.dataclass(frozen=True)
class Passes:
    family: DensityGenerator
    form: Form
    data: Data
    under: Conditions

    def run(self, components: Components) -> tuple[Sums, Float[Array, " k"] | None]:
        """The sums, with the same fields for any coreset; and medians, where they apply."""
        sums = self._of_intervals(components) if self.form.is_coarse else self._sums(components)
        zeros = jnp.zeros_like(sums.mass[:, 0])
        sums = sums._replace(
            entropy=zeros[0] if sums.entropy is None else sums.entropy,
            grain=zeros if sums.grain is None else sums.grain,
        )
        if not self.family.has_cusp or sum(self.form.widths) > 1 or self.form.is_coarse:
            return sums, None
        if self.data.grain is not None:  # On nodes, the cusp is always smoothed.
            return sums, zeros
        return sums, weighted_medians(self.family.profile, components, sums, self.data.points)

    def _sums(self, components: Components) -> Sums:
        """Where traced data only may have missing cells, complete data keeps the faster layout."""
        if not self.form.missing or self.under.visit.layout == "xla":
            return self._fastest(components)

        def of_complete() -> Sums:
            sums = self._fastest(components._replace(log_peak=components.log_peak[:, :1]))
            return sums._replace(mass=jnp.pad(sums.mass, ((0, 0), (0, self.form.missing))))

        is_incomplete = any_in_batch(jnp.isnan(self.data.values).any())
        return lax.cond(is_incomplete, lambda: self._in("xla", components), of_complete)

    def _fastest(self, components: Components) -> Sums:
        """A traced caller may yet place the work on another device than the default one."""
        run = functools.partial(self._in, self.under.visit.layout)
        if self.under.visit.layout != "mosaic":
            return run(components)
        elsewhere = functools.partial(self._in, "xla")
        return lax.platform_dependent(components, cuda=run, default=elsewhere)

    def _in(self, layout: Layout, components: Components) -> Sums:
        visit = self.under.visit
        return mixture_sums(
            self.family.profile,
            components,
            self.data.points,
            layout=layout,
            entropy=visit.entropy,
            tile=visit.tile,
            rows=self.data.used,
            active=visit.active,
        )

    def _of_intervals(self, components: Components) -> Sums:
        """The place of a value within its interval is one more hidden label. So each component
        becomes several shifted copies, whose residuals are those of the unrounded value.
        """
        k, nodes = len(components.shape), INTERVAL_NODES
        places = np.tile((np.arange(nodes) + 0.5) / nodes - 0.5, k)[:, None, None]
        copies = jax.tree.map(lambda leaf: jnp.repeat(leaf, nodes, 0), components)
        sums = self._sums(
            copies._replace(
                log_weight=copies.log_weight - math.log(nodes),
                coef=copies.coef + self.under.context.cell * places.astype(copies.coef.dtype),
            )
        )
        sums = jax.tree.map(
            lambda leaf: leaf.reshape(k, -1, *leaf.shape[1:]).sum(1) if leaf.ndim else leaf, sums
        )
        if not self.under.visit.entropy:
            return sums
        return sums._replace(entropy=self._sums(components).entropy)

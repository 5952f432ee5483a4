"""The E-step of the elliptical families: the kernels' pass, in the variant that the data needs."""

import dataclasses
import functools

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxmix import linalg
from jaxmix.families.elliptical.generator import DensityGenerator
from jaxmix.families.elliptical.medians import weighted_medians
from jaxmix.families.model import Conditions, Form
from jaxmix.observations import Data
from jaxmix.tracing import any_in_batch
from jaxmix_kernels import Components, Layout, Sums, mixture_sums


@dataclasses.dataclass(frozen=True)
class Passes:
    family: DensityGenerator
    form: Form
    data: Data
    under: Conditions

    def run(self, components: Components) -> tuple[Sums, Float[Array, " k"] | None]:
        """The sums; and medians, where they apply."""
        sums = self._sums(components)
        if sums.jitter is not None:
            added = self.under.visit.averaging * linalg.from_diagonal(sums.jitter)
            sums = sums._replace(scatter=sums.scatter + added)
        if not self.family.has_cusp or sum(self.form.widths) > 1 or self.form.needs_cdf:
            return sums, None
        if self.data.grain is not None:  # On nodes, the cusp is always smoothed.
            return sums, jnp.zeros_like(components.shape)
        plain = components._replace(per_jitter=None)
        return sums, weighted_medians(self.family.profile, plain, sums, self.data.points)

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
        if not self.form.is_plain:
            return elsewhere(components)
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

"""A new component where a fit most wants a tight one. No split finds a small cluster inside a wide
one, and a coarse level may not hold it at all.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxmix.families.model import TINY_MASS
from jaxmix.observations import Data
from jaxmix.search.problem import Problem, Search
from jaxmix.search.settings import STARTS
from jaxmix.search.starts import LARGEST_LOG_RATIO, Posterior
from jaxmix.solvers.loop import Iterate
from jaxmix.tracing import repeat
from jaxmix_kernels import einsum


@dataclasses.dataclass(frozen=True)
class Insertion:
    """Grids of several widths each name their most crowded cell, in time linear in the rows. A
    component is fitted to each such cell, and the likelihood chooses among those.
    """

    search: Search
    problem: Problem
    data: Data
    fit: Iterate
    uniforms: Float[Array, " numbers"]

    @property
    def least_gain(self) -> Float[Array, ""]:
        """One that is worth a round: a share of what BIC charges for a component."""
        return STARTS.promising * (1 + self.search.model.size) / 2 * jnp.log(self.problem.n)

    def best(self) -> tuple[Float[Array, " parameters"], Float[Array, ""]]:
        """The component's row of theta, and its gain Σ log(1 − a + a · density / fitted density),
        where a few steps of EM give its weight a.
        """
        search, data, n = self.search, self.data, self.problem.n
        model, layout = search.model, search.layouts[0]
        fitted = Posterior.of(search, self.fit, data).log_density
        members = self._crowded_cells(fitted) * data.weight
        free = model.start(members, data, self.problem.context, layout)
        log_ratio = model.log_densities(free, data, layout) - fitted
        ratio = jnp.exp(jnp.minimum(log_ratio, LARGEST_LOG_RATIO))

        def step(a: Array) -> Array:
            return einsum("cn,n->c", a * ratio / (1 - a + a * ratio), data.weight)[:, None] / n

        a = repeat(STARTS.weight_steps, step, members.sum(1, keepdims=True) / n / 2)
        gain = einsum("cn,n->c", jnp.log(1 - a + a * ratio), data.weight) / data.thinning
        gain = jnp.where((a[:, 0] * n > self._fewest) & jnp.isfinite(gain), gain, -jnp.inf)
        total = jax.nn.logsumexp(self.fit.theta[:, 0], where=self.fit.mass > 0)
        logits = jnp.pad(total + jnp.log(a + TINY_MASS), ((0, 0), (0, search.mixing - 1)))
        return jnp.hstack([logits, free])[gain.argmax()], gain.max()

    @property
    def _fewest(self) -> Array:
        rows = STARTS.fewest * self.search.model.strength + STARTS.spare_rows
        return rows * self.problem.options.repeats * self.data.thinning

    def _crowded_cells(self, fitted: Float[Array, " n"]) -> Float[Array, "grids n"]:
        """If a flat density over a cell of c rows is e^L times the fit's, on average, it gains
        about c (L − 1 + e^−L). The cells are hashed, so that only those with rows cost anything.
        """
        data, weight, size = self.data, self.data.weight, len(self.data)
        points, widths = jnp.nan_to_num(data.values), np.array(STARTS.cell_widths, weight.dtype)
        mean = einsum("pn,n->p", points, weight)[:, None] / self.problem.n
        spread = jnp.sqrt(einsum("pn,n->p", (points - mean) ** 2, weight) / self.problem.n)
        sides = widths[:, None, None] * spread[:, None]
        shifts = (
            self.uniforms[-len(points) :, None]
            + 0.382 * np.arange(len(widths), dtype=weight.dtype)[:, None, None]
        )
        corners = jnp.floor((points - mean) / sides + shifts).astype(jnp.int32)
        primes = np.cumprod(np.full(len(points), 2654435761, np.uint32), dtype=np.uint32)
        cells = ((corners.astype(jnp.uint32) * primes[:, None]).sum(1, dtype=jnp.uint32) >> 4) % (
            2 * size
        )
        if data.grain is not None:  # A node stands for a group, which may be wider than its cell.
            sides = jnp.sqrt(sides**2 + 12 * data.grain)
        log_mass = fitted + jnp.log(sides[:, : data.widths[0]]).sum(1)

        def most_crowded(cells: Array, log_mass: Array) -> Array:
            terms = jnp.stack([weight, weight * log_mass], axis=1)
            count, total = jax.ops.segment_sum(terms, cells, 2 * size).T
            excess = jnp.maximum(jnp.log(count / self.problem.n) - total / count, 0)
            gain = count * (excess + jnp.expm1(-excess))
            return cells == jnp.where(count > self._fewest, gain, -1).argmax()

        return jax.vmap(most_crowded)(cells.astype(jnp.int32), log_mass)

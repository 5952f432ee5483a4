"""Coordinates about a fit whose covariance structure is curved. Its information depends on how
the structure bends, which straight directions cannot say.
"""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxmix import linalg
from jaxmix.families import Elliptical
from jaxmix.families.elliptical.structure import Structure
from jaxmix.mixture import Mixture


class Chart(eqx.Module):
    """Each component's axes, as (k, p, p), and its variances along them. NumPy or JAX."""

    structure: Structure = eqx.field(static=True)
    axes: Any
    variances: Any

    @staticmethod
    def of(mixture: Mixture) -> "Chart | None":
        """None unless its structure is curved."""
        family, matrices = mixture.family, mixture.scale_matrix
        if not (
            isinstance(family, Elliptical) and family.in_columns(mixture.p).structure.is_curved
        ):
            return None
        values, own = np.linalg.eigh(matrices)
        # Shared axes are read from the component that tells them apart best.
        clearest = (np.diff(values) / values[:, -1:]).min(1).argmax()
        choices = {"V": own, "E": own[clearest], "I": np.eye(mixture.p)}
        axes = np.broadcast_to(choices[family.structure.orientation], matrices.shape)
        return Chart(family.structure, axes, (axes * (matrices @ axes)).sum(1))

    def at(self, step: Float[Array, " free"]) -> Float[Array, "k p p"]:
        """To second order, after this step in the log volumes, the log shapes and the angles."""
        k, p = self.variances.shape
        parts, used = [], 0
        for copies, size in self.structure.parts(k, p):
            own = step[used : (used := used + copies * size)].reshape(copies, size)
            parts.append(jnp.broadcast_to(own if copies else 0 * step[0], (k, size)))
        volume, shape, angles = parts
        variances = self.variances * jnp.exp(volume + jnp.c_[shape, -shape.sum(1)])
        turn = jnp.zeros((k, p, p), step.dtype).at[:, *np.triu_indices(p, 1)].set(angles)
        turn -= turn.mT
        axes = linalg.matmul(self.axes, jnp.eye(p) + turn + linalg.matmul(turn, turn) / 2)
        return linalg.matmul(axes * variances[:, None], axes.mT)

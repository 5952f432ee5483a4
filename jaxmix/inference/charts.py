"""Coordinates about a fit whose covariance structure is curved. Its information depends on how
the structure bends, which straight directions cannot say.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxmix import linalg
from jaxmix.families import Elliptical
from jaxmix.families.elliptical.structure import Structure
from jaxmix.mixture import Mixture


def curved_structure(mixture: Mixture) -> Structure | None:
    family = mixture.family
    is_curved = isinstance(family, Elliptical) and mixture.p > 1 and family.structure.is_curved
    return family.structure if is_curved else None  # type: ignore[attr-defined]


class Chart(NamedTuple):
    """Each component's axes, as (k, p, p), and its variances along them. NumPy or JAX."""

    axes: Any
    variances: Any

    @staticmethod
    def of(matrices: Float[np.ndarray, "k p p"], structure: Structure) -> "Chart":
        uneven = np.sqrt(np.arange(1, len(matrices) + 1))[:, None, None]
        sources = {"V": matrices, "E": (uneven * matrices).sum(0)}
        if structure.orientation in sources:
            axes = np.linalg.eigh(sources[structure.orientation])[1]
        else:
            axes = np.eye(matrices.shape[-1])
        axes = np.broadcast_to(axes, matrices.shape)
        return Chart(axes, (axes * (matrices @ axes)).sum(1))

    def at(self, step: Float[Array, " free"], structure: Structure) -> Float[Array, "k p p"]:
        """To second order, after this step in the log volumes, the log shapes and the angles."""
        k, p = self.variances.shape
        parts, used = [], 0
        for copies, size in structure.parts(k, p):
            own = step[used : (used := used + copies * size)].reshape(copies, size)
            parts.append(jnp.broadcast_to(own if copies else 0 * step[0], (k, size)))
        volume, shape, angles = parts
        variances = self.variances * jnp.exp(volume + jnp.c_[shape, -shape.sum(1)])
        turn = jnp.zeros((k, p, p), step.dtype).at[:, *np.triu_indices(p, 1)].set(angles)
        turn -= turn.mT
        axes = linalg.matmul(self.axes, jnp.eye(p) + turn + linalg.matmul(turn, turn) / 2)
        return linalg.matmul(axes * variances[:, None], axes.mT)

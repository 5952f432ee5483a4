"""Sheppard's correction, for Gaussians in several rounded columns, whose boxes cost too much.

With V the diagonal of the cells' variances, a row gets the density N(μ, Σ + V) times the discount
√|I + Σ⁻¹V| · exp(−tr(Σ⁻¹V) / 2). That is 1 to first order in V, and it keeps a narrow component
from summing to more than 1 over the grid. The product is also the greatest, over shifts m, of the
density at x − m averaged over a cell, times exp(−mᵀV⁻¹m / 2). So EM applies, with m as unseen.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxmix import linalg
from jaxmix.linalg import Matrices
from jaxmix.observations import Data
from jaxmix_kernels import Components, Sums


class Recorded(NamedTuple):
    """The components as they show in rounded data, and those rows with only the jitter that is
    not common to their column.
    """

    components: Components
    root: Matrices
    log_discount: Float[Array, " k"]
    data: Data

    @staticmethod
    def of(own: Components, root: Matrices, data: Data, is_diagonal: bool) -> "Recorded":
        if (variance := data.sheppard) is None:
            return Recorded(own, root, jnp.zeros_like(own.shape), data)
        matrix = linalg.matmul(root, root.mT) + linalg.from_diagonal(variance)
        wide = linalg.cholesky(linalg.padded(matrix), is_diagonal)
        whitener = linalg.invert_lower(wide, is_diagonal)
        loss = (own.whitener**2 * variance).sum((1, 2)) / 2
        widening = jnp.log(linalg.diagonal(wide) / linalg.diagonal(root)).sum(1)
        components = own._replace(
            log_peak=own.log_peak - loss[:, None],
            whitener=whitener,
            per_jitter=(whitener**2).sum(1),
        )
        rest = jnp.maximum(data.jitter - variance[:, None], 0)
        return Recorded(components, wide, widening - loss, data.replace(jitter=rest))

    def unrounded(self, sums: Sums) -> Sums:
        """The best shift leaves Σ(Σ + V)⁻¹ of each residual."""
        if (variance := self.data.sheppard) is None:
            return sums
        whitener = self.components.whitener
        kept = -variance[:, None] * linalg.matmul(whitener.mT, whitener)
        kept += jnp.eye(len(variance), dtype=kept.dtype)
        cells = linalg.from_diagonal(sums.mass.sum(1, keepdims=True) * variance)
        return sums._replace(
            cross=linalg.matmul(kept, sums.cross),
            scatter=linalg.matmul(linalg.matmul(kept, sums.scatter), kept.mT) + cells,
        )


def scatter_behind(
    fitted: Float[np.ndarray, "k p p"], variance: Float[np.ndarray, " p"]
) -> Float[np.ndarray, "k p p"]:
    """The recorded values' covariance for which each matrix is the step's fixed point."""
    cells = np.diag(variance)
    stretch = np.linalg.solve(fitted, fitted + cells)
    return stretch.mT @ (fitted - cells) @ stretch

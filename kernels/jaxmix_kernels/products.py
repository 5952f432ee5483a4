"""The matrix-product layout: two products with the points' quadratic features, shared by all fits.

It is the fastest for several columns, but its squared distances cancel: their error is about
machine epsilon × (distance from the origin / scale)².
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxmix_kernels.contraction import einsum, stored
from jaxmix_kernels.interface import Components, Points, Profile, Sums
from jaxmix_kernels.tiles import over_tiles
from jaxmix_kernels.weighing import Distances, join, split, unfolded, weigh


def product_sums(
    profile: Profile,
    components: Components,
    points: Points,
    entropy: bool,
    tile: int | None,
    rows: Int[Array, ""] | None,
) -> Sums:
    _, p, c = components.coef.shape
    to_residual, form = _forms(components)

    def sums_of(part: Points) -> tuple[Float[Array, "k features"], dict[str, Any]]:
        features = _features(part, p, c)
        weighed = weigh(profile, components, part, _distances(form, features), entropy)
        return einsum("kn,fn->kf", weighed.reweighted, features), weighed.totals

    moments, totals = over_tiles(sums_of, points, tile, rows)
    moments = unfolded(moments, _pairs(c + p))
    residual_moments = einsum("kpa,kab->kpb", to_residual, moments)
    return Sums(
        gram=moments[:, :c, :c],
        cross=residual_moments[:, :, :c],
        scatter=einsum("kpb,kqb->kpq", residual_moments, to_residual),
        **totals,
    )


def product_log_joint(
    profile: Profile, components: Components, points: Points
) -> Float[Array, "k n"]:
    """`log_joint` in this layout."""
    features = _features(points, *components.coef.shape[1:])
    return join(profile, components, points, _distances(_forms(components)[1], features))[0]


def product_moments(
    weights: Float[Array, "k n"], points: Points, p: int, c: int
) -> Float[Array, "k c+p c+p"]:
    """Σ weight · z zᵀ, with z = [1, covariates, responses]."""
    return unfolded(einsum("kn,fn->kf", weights, _features(points, p, c)), _pairs(c + p))


def _pairs(size: int) -> tuple[Int[np.ndarray, " features"], Int[np.ndarray, " features"]]:
    """Each column with itself and the next few, round a circle. That takes in every pair."""
    shift, first = np.divmod(np.arange((size // 2 + 1) * size), size)
    return first, (first + shift) % size


def _features(points: Points, p: int, c: int) -> Float[Array, "features n"]:
    """The products of `_pairs`. Copies of the columns, cut into runs that are one too long, are
    shifted with no gather, which a CPU would not vectorise.
    """
    columns = stored(jnp.concatenate(stored(split(points, p, c)[::-1])))
    size, shifts = c + p, (c + p) // 2 + 1
    copies = jnp.tile(columns, (shifts + 1, 1))[: shifts * (size + 1)]
    shifted = copies.reshape(shifts, size + 1, -1)[:, :size]
    return stored((columns * shifted).reshape(shifts * size, -1))


def _forms(components: Components) -> tuple[Float[Array, "k p c+p"], Float[Array, "k features"]]:
    """What takes z to the residual, and the features to the squared distance."""
    k, p, c = components.coef.shape
    first, second = _pairs(c + p)
    identity = jnp.broadcast_to(jnp.eye(p, dtype=components.coef.dtype), (k, p, p))
    to_residual = jnp.concatenate([-components.coef, identity], axis=2)
    to_whitened = einsum("kpq,kqa->kpa", components.whitener, to_residual)
    form = einsum("kpa,kpb->kab", to_whitened, to_whitened)[:, first, second]
    is_twice = 2 * (first - second) % (c + p) == 0  # As both (i, j) and (j, i), or a square.
    return to_residual, form * np.where(is_twice, 1, 2).astype(form.dtype)


def _distances(form: Float[Array, "k features"], features: Float[Array, "features n"]) -> Distances:
    return Distances(jnp.maximum(einsum("kf,fn->kn", form, features), 0))

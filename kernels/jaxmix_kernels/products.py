"""The matrix-product layout: two products with the points' quadratic features, shared by all fits.

It is the fastest for several columns, but its squared distances cancel: their error is about
machine epsilon × (distance from the origin / scale)².
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxmix_kernels.contraction import einsum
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
    moments = unfolded(moments, c + p)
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
    return unfolded(einsum("kn,fn->kf", weights, _features(points, p, c)), c + p)


def _features(points: Points, p: int, c: int) -> Float[Array, "features n"]:
    columns = jnp.concatenate(split(points, p, c)[::-1])
    first, second = np.triu_indices(c + p)
    return columns[first] * columns[second]


def _forms(components: Components) -> tuple[Float[Array, "k p c+p"], Float[Array, "k features"]]:
    """What takes z to the residual, and the features to the squared distance."""
    k, p, c = components.coef.shape
    first, second = np.triu_indices(c + p)
    identity = jnp.broadcast_to(jnp.eye(p, dtype=components.coef.dtype), (k, p, p))
    to_residual = jnp.concatenate([-components.coef, identity], axis=2)
    to_whitened = einsum("kpq,kqa->kpa", components.whitener, to_residual)
    form = einsum("kpa,kpb->kab", to_whitened, to_whitened)[:, first, second]
    return to_residual, form * np.where(first == second, 1, 2).astype(form.dtype)


def _distances(form: Float[Array, "k features"], features: Float[Array, "features n"]) -> Distances:
    return Distances(jnp.maximum(einsum("kf,fn->kn", form, features), 0))

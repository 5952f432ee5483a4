"""The plain XLA layout. It forms every residual, so it stays exact for narrow, distant clusters."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxmix_kernels.contraction import einsum
from jaxmix_kernels.interface import Components, Points, Profile, Sums
from jaxmix_kernels.tiles import over_tiles
from jaxmix_kernels.weighing import Distances, join, split, weigh

_LONGEST_FUSED_SUM = 4


def log_joint(profile: Profile, components: Components, points: Points) -> Float[Array, "k n"]:
    """log(weight × density) of every component at every point."""
    return conditioned(profile, components, points)[0]


def conditioned(
    profile: Profile, components: Components, points: Points
) -> tuple[Float[Array, "k n"], Float[Array, "k p n"], Float[Array, "missing k p n"] | None]:
    """`log_joint`; the residuals, with the conditional means of missing cells; and vectors whose
    outer products add up to those cells' conditional scale matrix.
    """
    residual, distances, spread = _measure(components, points)
    finite = jnp.minimum(distances.q, jnp.finfo(distances.q.dtype).max)
    return join(profile, components, points, distances._replace(q=finite))[0], residual, spread


def centred_sums(
    profile: Profile,
    components: Components,
    points: Points,
    entropy: bool,
    tile: int | None,
    rows: Int[Array, ""] | None,
) -> Sums:
    sums_of = functools.partial(_sums, profile, components, entropy, tile is not None)
    return over_tiles(sums_of, points, tile, rows)


def _sums(
    profile: Profile, components: Components, entropy: bool, is_tile: bool, points: Points
) -> Sums:
    response, design = split(points, *components.coef.shape[1:])
    # Rows are best sorted by their missing cells, as a tile costs only what its own rows need.
    # Only a fixed count can be differentiated, so the pass in one piece has one.
    needed: Any = components.log_peak.shape[1] - 1
    if needed and is_tile:
        needed = jnp.isnan(response).sum(0).max()
    residual, distances, spread = _measure(components, points, needed)
    weighed = weigh(profile, components, points, distances, entropy)
    weighted = weighed.reweighted[:, None] * residual
    if residual.shape[1] == 1:  # A product with the intercept's ones beats a CPU's reduction.
        scatter = einsum("kpn,cn->kpc", weighted * residual, design[:1])
    else:
        scatter = einsum("kpn,kqn->kpq", weighted, residual)
    if spread is not None:

        def add(index: Array, total: Array) -> Array:
            vectors = spread[index]
            return total + einsum("kpn,kqn->kpq", vectors * weighed.share[:, None], vectors)

        scatter = lax.fori_loop(0, needed, add, scatter)
    return Sums(
        gram=einsum("kn,abn->kab", weighed.reweighted, design[:, None] * design),
        cross=einsum("kpn,cn->kpc", weighted, design),
        scatter=scatter,
        **weighed.totals,
    )


def _measure(
    components: Components, points: Points, needed: Int[Array, ""] | None = None
) -> tuple[Float[Array, "k p n"], Distances, Float[Array, "missing k p n"] | None]:
    response, design = split(points, *components.coef.shape[1:])
    residual = response - _apply(components.coef, design[None])
    spread, incomplete = None, {}
    if most_missing := components.log_peak.shape[1] - 1:
        is_missing = jnp.isnan(response)
        # Under `shard_map`, this types the loop's state to vary wherever the matrices do.
        zero = jnp.zeros_like(components.whitener[..., :1])
        residual, spread, log_volume = _fill_missing(
            components.whitener,
            jnp.where(is_missing, zero, residual),
            is_missing,
            most_missing,
            needed,
        )
        incomplete = {"missing": is_missing.sum(0), "log_volume": log_volume}
    whitened = _apply(components.whitener, residual)
    return residual, Distances((whitened * whitened).sum(1), **incomplete), spread


def _apply(matrices: Float[Array, "k a b"], vectors: Float[Array, "#k b n"]) -> Array:
    """A matrix product; a short one is spelled out, so that XLA fuses it with its neighbours."""
    if matrices.shape[-1] > _LONGEST_FUSED_SUM:
        return jnp.matmul(matrices, vectors, precision=lax.Precision.HIGHEST)
    terms = [matrices[:, :, b, None] * vectors[:, None, b] for b in range(matrices.shape[-1])]
    return sum(terms[1:], terms[0])


def _fill_missing(
    whitener: Float[Array, "k p p"],
    residual: Float[Array, "k p n"],
    is_missing: Bool[Array, "p n"],
    most_missing: int,
    needed: Int[Array, ""] | None,
) -> tuple[Float[Array, "k p n"], Float[Array, "missing k p n"], Float[Array, "k n"]]:
    """Integrate out the missing cells, by Gram–Schmidt on their axes in the precision's metric.

    Returns the residuals with conditional means filled in, vectors whose outer products add up
    to the conditional covariance, and half the log-determinant of that covariance.
    """
    precision = einsum("kap,kaq->kpq", whitener, whitener)
    rank = jnp.cumsum(is_missing, axis=0) - 1

    def fill(index: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        residual, basis, log_volume = carry
        axis = (is_missing & (rank == index)).astype(residual.dtype)
        image = _apply(precision, axis[None])
        direction = axis - ((basis * image).sum(2, keepdims=True) * basis).sum(0)
        length = jnp.where(axis.any(0), (direction * image).sum(1), 1)
        length = jnp.maximum(length, jnp.finfo(length.dtype).eps * (axis * image).sum(1))
        direction = direction * lax.rsqrt(length)[:, None]
        along = (residual * _apply(precision, direction)).sum(1, keepdims=True)
        return (
            residual - along * direction,
            basis.at[index].set(direction),
            log_volume - jnp.log(length) / 2,
        )

    basis = jnp.zeros_like(residual, shape=(most_missing, *residual.shape))
    steps = most_missing if needed is None else needed
    return lax.fori_loop(0, steps, fill, (residual, basis, jnp.zeros_like(residual[:, 0])))

"""From squared distances to shares: the part of the pass that the XLA layouts have in common."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxmix_kernels.contraction import einsum, stored
from jaxmix_kernels.interface import Components, Points, Profile, Radial

ABSENT = -1e30
"""The log weight of a component that has no part in a point."""


class Distances(NamedTuple):
    q: Float[Array, "k n"]
    missing: Int[Array, " n"] | None = None
    """Each row's number of missing cells."""
    log_volume: Float[Array, "k n"] | float = 0.0
    """What integrating them out adds to the log-density."""


class Weighed(NamedTuple):
    share: Float[Array, "k n"]
    reweighted: Float[Array, "k n"]
    totals: dict[str, Any]
    """The fields of `Sums` that do not depend on the layout."""


def with_intercept(rows: Float[Array, "m n"]) -> Float[Array, "m+1 n"]:
    return jnp.concatenate([jnp.ones((1, rows.shape[1]), rows.dtype), rows])


def unfolded(entries: Float[Array, "k entries"], places: Any) -> Float[Array, "k size size"]:
    """Symmetric matrices from their entries at `places`, which are the rows and the columns."""
    first, second = places
    position = np.empty((first.max() + 1,) * 2, int)
    position[first, second] = position[second, first] = np.arange(len(first))
    return stored(entries[:, position])


def split(points: Points, p: int, c: int) -> tuple[Array, Array]:
    """The responses, and the design [1, covariates]."""
    return points.values[:p], with_intercept(points.values[p : p + c - 1])


def log_prior(components: Components, points: Points) -> Float[Array, "k #n"]:
    log_weight = components.log_weight[:, None]
    if points.labels is not None:
        is_own = points.labels == np.arange(len(log_weight))[:, None]
        return jnp.where(is_own | (points.labels < 0), log_weight, ABSENT)
    if components.gate is None:
        return log_weight
    slopes = einsum("kg,gn->kn", components.gate, points.values[-components.gate.shape[1] :])
    return jax.nn.log_softmax(log_weight + slopes, axis=0)


def log_uniform(log_sides: Float[Array, " p"], points: Points) -> Float[Array, " n"]:
    """The log-density of each point's observed responses, in a box with these sides."""
    return -(log_sides[:, None] * ~jnp.isnan(points.values[: len(log_sides)])).sum(0)


def gate_sums(
    share: Float[Array, "k n"], prior: Float[Array, "k #n"], points: Points, g: int
) -> dict[str, Array]:
    """The score and the information of a softmax in the last g columns, as fields of `Sums`."""
    design = with_intercept(points.values[len(points.values) - g :])
    spread = points.weight * prior * (1 - prior)
    return {
        "gate_score": einsum("kn,an->ka", share - points.weight * prior, design),
        "gate_information": einsum("kn,abn->kab", spread, design[:, None] * design),
    }


def join(
    profile: Profile, components: Components, points: Points, distances: Distances
) -> tuple[Float[Array, "k n"], Radial, Float[Array, "k #n"]]:
    """log(weight × density) of every component at every point, with its two ingredients."""
    q, missing, log_volume = distances
    dims: Array | int = components.coef.shape[1]
    log_peak = components.log_peak
    if missing is not None:
        dims, log_peak = dims - missing.astype(q.dtype), log_peak[:, missing] + log_volume
    if components.per_jitter is not None and points.jitter is not None:
        q += (components.per_jitter[..., None] * points.jitter).sum(1)
    log_weight = log_prior(components, points)
    radial = profile(q, components.shape[:, None], dims)
    return (log_weight + log_peak) + radial.log_kernel, radial, log_weight


def weigh(
    profile: Profile, components: Components, points: Points, distances: Distances, entropy: bool
) -> Weighed:
    joint, radial, log_weight = join(profile, components, points, distances)
    if components.log_noise is not None and components.log_sides is not None:
        noise = components.log_noise + log_uniform(components.log_sides, points)
        joint = jnp.vstack([joint, noise])
    top = lax.stop_gradient(joint.max(0))
    relative = jnp.exp(joint - top)
    total = relative.sum(0)
    share = relative[: len(components.shape)] * (points.weight / total)

    ones = jnp.ones_like(points.weight)

    def summed(terms: Array, against: Array = ones) -> Array:
        """As a matrix-vector product, which a CPU vectorises; it does not, a sum over rows."""
        rows = terms.reshape(-1, len(ones))
        return einsum("kn,hn->kh", rows, against[None]).reshape(terms.shape[:-1])

    log_total = jnp.log(total)
    totals = {"log_likelihood": summed(top + log_total, points.weight)}
    if distances.missing is None:
        totals["mass"] = summed(share)[:, None]
    else:
        by_missing = jax.nn.one_hot(
            distances.missing, components.log_peak.shape[1], dtype=top.dtype, axis=0
        )
        totals["mass"] = einsum("kn,hn->kh", share, by_missing)
    if entropy:
        surprise = log_total - (relative * (joint - top)).sum(0) / total
        totals["entropy"] = summed(surprise, points.weight)
    if radial.score is not None:
        totals["shape_score"] = summed(share * radial.score)
    if points.grain is not None:
        totals["grain"] = summed(share, points.grain)
    if components.gate is not None:
        totals |= gate_sums(share, jnp.exp(log_weight), points, components.gate.shape[1])
    reweighted = share if radial.factor is None else share * radial.factor
    if components.per_jitter is not None and points.jitter is not None:
        totals["jitter"] = einsum("kn,pn->kp", reweighted, points.jitter)
    return Weighed(share, reweighted, totals)

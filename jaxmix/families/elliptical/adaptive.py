"""The log-probability of one Gaussian box to a tolerance, in float64 and with no derivative."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special
from jaxtyping import Array, Bool, Float

from jaxmix.families.elliptical import cubature
from jaxmix.families.elliptical.proposal import WIDE, Matrix, Proposal, cdf, proposal
from jaxmix.tracing import varying_like

TOLERANCE = 1e-6
_TUNED_NODES, _MOST_NODES = 2**20, 2**22
"""A lattice that is tuned to yet more sizes is worse at the small ones, where most boxes stop."""
_BLOCK, _SHIFTS = 256, 4
_FEW, _MOST_CROWDED = 4, 7


def correction(
    rough: Float[Array, ""], ends: Float[Array, "sides 2"], matrix: Matrix, tolerance: Array
) -> Float[Array, ""]:
    """What to add to a rough value. A lattice is doubled until its shifted copies agree. Some 37
    scales out, where the cdf underflows, the rough value stands.
    """
    sides, count = proposal(ends, matrix), jnp.isfinite(ends).any(1).sum()
    is_crowded = _is_crowded(sides, count)

    def is_open(state: tuple[Array, Array]) -> Array:
        blocks, (integrals, weights) = state
        is_apart = 2 * jnp.ptp(jnp.log(integrals / weights)) > tolerance
        return (blocks == 0) | (is_apart & (blocks * _BLOCK < _MOST_NODES))

    def doubled(state: tuple[Array, Array]) -> tuple[Array, Array]:
        blocks, sums = state
        more = jnp.maximum(blocks, 1)

        def added(block: Array, sums: Array) -> Array:
            along = (np.arange(_BLOCK) + (2 * block + 1) / (blocks + more)) / _BLOCK
            return sums + _sums(sides, count, is_crowded, along, rough)

        return blocks + more, lax.fori_loop(0 * more, more, added, sums)

    empty = varying_like(rough, (jnp.array(0), jnp.zeros((2, _SHIFTS))))
    integral, weight = lax.while_loop(is_open, doubled, empty)[1].sum(1)
    found = jnp.log(integral / weight)
    return jnp.where(jnp.isfinite(found), found, 0)


def _is_crowded(sides: Proposal, count: Array) -> Bool[Array, " sides"]:
    """Each crowded side multiplies the nodes that are needed. That pays for a few sides, and for
    several if it leaves no wide one out. The last side has no nodes.
    """
    is_wide = (sides.ends[:, 1] - sides.ends[:, 0] > WIDE) | (count - 1 <= _FEW)
    is_wide &= np.arange(len(is_wide)) < count - 1
    return is_wide & ((is_wide.sum() <= _MOST_CROWDED) | (jnp.cumsum(is_wide) <= _FEW))


def _sums(
    sides: Proposal,
    count: Array,
    is_crowded: Bool[Array, " sides"],
    along: Float[Array, " block"],
    log_unit: Array,
) -> Float[Array, "2 shifts"]:
    """Of the weighted integrand and of the weights, at these multiples of the lattice's vector."""
    size, precision = len(is_crowded), jnp.finfo(along.dtype)
    vector = jnp.asarray(np.r_[cubature.generating_vector(size - 1, _TUNED_NODES), 0])
    offsets = jnp.asarray(np.random.default_rng(0).random((size, _SHIFTS, 1)))

    def drawn(i: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        earlier, total, weight = state
        node = (along * vector[i] + offsets[i]).ravel()
        node -= jnp.floor(node)
        level, density = lax.cond(is_crowded[i], cubature.crowded, cubature.folded, node)
        shift, mean = jnp.stack([sides.shifts[i], sides.slopes[i]]) @ earlier
        ends = sides.ends[i, :, None] - shift
        below, through = lax.optimization_barrier(cdf(ends))
        share = below + jnp.maximum(level, precision.eps) * (through - below)
        share = jnp.clip(share, precision.tiny, 1 - precision.eps)
        z = lax.optimization_barrier(jnp.clip(special.ndtri(share), *ends))
        own = sides.intercept[i] + mean + sides.scale[i] * z
        total += jnp.log((through - below) * sides.scale[i]) + (z * z - own * own) / 2
        return earlier.at[i].set(own), total, weight * density

    ones = jnp.ones(_SHIFTS * len(along))
    start = varying_like(log_unit, (jnp.zeros((size, len(ones))), -log_unit * ones, ones))
    _, total, weight = lax.fori_loop(0 * count, count, drawn, start)
    return jnp.stack([weight * jnp.exp(total), weight]).reshape(2, _SHIFTS, -1).sum(2)

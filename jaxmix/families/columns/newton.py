"""Newton's steps for a generalised linear model in each component and column."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxmix import linalg
from jaxmix.families.columns.law import PRIOR_ROWS, Shares
from jaxmix.families.model import TINY_MASS
from jaxmix.observations import Data
from jaxmix_kernels import einsum

Pair = tuple[Array, Array]
_RIDGE = 1e-3
"""In rows, on a start's slopes: a few rows may share a covariate's value."""


class Derivatives(NamedTuple):
    """Of EM's Q: two in the coefficients, and then two in the log of any precision."""

    score: Float[Array, "k q c"]
    information: Float[Array, "k q c c"]
    slope: Float[Array, "k q"]
    bend: Float[Array, "k q"]


def design(data: Data) -> Float[Array, "c n"]:
    p, covariates, _ = data.widths
    return jnp.concatenate([jnp.ones_like(data.values[:1]), data.values[p : p + covariates]])


def summed(
    share: Shares, is_seen: Bool[Array, "q n"], by_eta: Pair, by_precision: Pair | None, data: Data
) -> Derivatives:
    """From each cell's two derivatives, as products with the design and its squares."""
    x, counts = design(data), is_seen & (share[:, None] > 0)

    def total(terms: Array, against: Array) -> Array:
        return einsum("kqn,fn->kqf", jnp.where(counts, share[:, None] * terms, 0), against)

    score = total(by_eta[0], x)
    information = total(-by_eta[1], (x[:, None] * x).reshape(-1, len(data)))
    rest = [total(each, x[:1])[..., 0] for each in by_precision or ()] or [0 * score[..., 0]] * 2
    return Derivatives(score, information.reshape(*score.shape, len(x)), *rest)


def move(found: Derivatives, reach: Float[Array, " c"]) -> Float[Array, "k q c"]:
    """Newton's step δ, shortened to log(1 + m) / m of its length, where m bounds its change in any
    row's linear predictor. The curvature grows at most e^m-fold on the way, so this never loses,
    and it becomes the whole step at the maximum.
    """
    whole = linalg.divide(found.score[..., None, :], found.information)[..., 0, :]
    most = (abs(whole) * reach).sum(-1, keepdims=True) + jnp.finfo(whole.dtype).eps
    return whole * (jnp.log1p(most) / most)


def rise(found: Derivatives, pull: Any, has_scale: bool) -> Pair:
    """The step in the log precision s, and its information. A scale's Q is nearly a s − b eˢ, and
    the step goes to the top of that curve. A count's levels off, and gets a cautious step.
    """
    slope, information = found.slope - pull, pull - found.bend
    if has_scale:
        information = jnp.maximum(information, TINY_MASS)
        return jnp.log(jnp.maximum(1 + slope / information, 1e-3)), information
    information = jnp.maximum(information, abs(slope)) + TINY_MASS
    return jnp.sign(slope) * jnp.log1p(abs(slope) / information), information


def least_squares(
    weights: Shares, is_seen: Bool[Array, "q n"], working: Array, curvature: Array, data: Data
) -> Pair:
    """The first step of iteratively reweighted least squares, from a perfect fit of every row: the
    coefficients, and the log of 1 / the residuals' mean square.
    """
    x = design(data)
    c, own = len(x), is_seen * curvature
    centre = einsum("qn,n->q", own * working, data.weight) / einsum("qn,n->q", own, data.weight)
    z = (working - centre[:, None])[:, None]
    both = jnp.concatenate([jnp.broadcast_to(x, (len(z), *x.shape)), z], axis=1)
    sums = einsum("kn,qabn->kqab", weights, (both * own[:, None])[:, :, None] * both[:, None])
    mass = einsum("kn,qn->kq", weights, is_seen.astype(weights.dtype)) + PRIOR_ROWS
    ridge = _RIDGE * sums[..., :1, :1] / mass[..., None, None] * jnp.eye(c, dtype=x.dtype)
    coef = linalg.divide(sums[..., c:, :c], sums[..., :c, :c] + ridge)[..., 0, :]
    squares = sums[..., c, c] - (coef * sums[..., c, :c]).sum(-1)
    squares = jnp.maximum(squares, jnp.finfo(x.dtype).eps * (sums[..., c, c] + TINY_MASS))
    return coef.at[..., 0].add(centre), jnp.log(mass / squares)

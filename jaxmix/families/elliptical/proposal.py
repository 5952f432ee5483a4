"""How to draw the sides of one Gaussian box in turn, each with a look ahead at those to come.

Expectation propagation replaces each interval by a Gaussian site. A side is drawn given the earlier
draws and the later sites. Any sites give the same integral, but good ones make its integrand nearly
constant.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxmix import linalg
from jaxmix.tracing import varying_like

Vector = Float[Array, " sides"]
Matrix = Float[Array, "sides sides"]

WIDE = 3.0
"""In its own scales, an interval that reaches into a tail."""
_MOST_PRECISION = 2.0
"""Of such a side. The sites understate its tail, and with more, the weights have no variance."""
_SWEEPS = 3
_LEAST_VARIANCE = 1e-4
"""Of an interval, as a share of its cavity's. Below it, the moments cancel."""


class Proposal(NamedTuple):
    """With e the whitened sides before it, a side's own is intercept + slopes · e + scale × z,
    where z is standard normal within ends − shifts · e. The sides that are unbounded come last.
    """

    ends: Float[Array, "sides 2"]
    shifts: Matrix
    intercept: Vector
    slopes: Matrix
    scale: Vector


class _Sites(NamedTuple):
    """Each is exp(pull · x − precision · x² / 2). Their product with the Gaussian has this mean
    and covariance.
    """

    precision: Vector
    pull: Vector
    mean: Vector
    covariance: Matrix


def cdf(z: Array) -> Array:
    return lax.erfc(z * -math.sqrt(0.5)) / 2


def proposal(ends: Float[Array, "sides 2"], matrix: Matrix) -> Proposal:
    """For a box about a centre of 0, whose ends may be infinite."""
    sites = _sites(ends, matrix)
    order = _most_influential_first(sites, jnp.isinf(ends).all(1))
    # An interval is mirrored into the lower tail of its cavity, where the cdf is accurate.
    sign = jnp.where(sites.pull > sites.precision * sites.mean, -1.0, 1.0)
    ends = jnp.sort(ends * sign[:, None])[order]
    root = linalg.cholesky((matrix * jnp.outer(sign, sign))[order][:, order])
    rows, pulls = _looking_ahead(root, sites.precision[order], (sites.pull * sign)[order])
    precision, pivots = linalg.diagonal(rows), linalg.diagonal(root)[:, None]
    intercept, slopes = pulls / precision, -jnp.tril(rows, -1) / precision[:, None]
    is_wide = ends[:, 1] - ends[:, 0] > WIDE * pivots[:, 0]
    precision = jnp.where(is_wide, jnp.minimum(precision, _MOST_PRECISION), precision)
    root_precision = jnp.sqrt(precision)[:, None]
    return Proposal(
        (ends / pivots - intercept[:, None]) * root_precision,
        (jnp.tril(root, -1) / pivots + slopes) * root_precision,
        intercept,
        slopes,
        lax.rsqrt(precision),
    )


def _sites(ends: Float[Array, "sides 2"], matrix: Matrix) -> _Sites:
    def matched(turn: Array, sites: _Sites) -> _Sites:
        (precision, pull, mean, covariance), i = sites, turn % len(ends)
        cavity = 1 / covariance[i, i] - precision[i]
        centre = (mean[i] / covariance[i, i] - pull[i]) / cavity
        offset, share = _moments((ends[i] - centre) * jnp.sqrt(cavity))
        own_mean, own_variance = centre + offset * lax.rsqrt(cavity), share / cavity
        slopes = covariance[i] / covariance[i, i]
        return _Sites(
            precision.at[i].set(1 / own_variance - cavity),
            pull.at[i].set(own_mean / own_variance - centre * cavity),
            mean + slopes * (own_mean - mean[i]),
            covariance + jnp.outer(slopes, slopes) * (own_variance - covariance[i, i]),
        )

    zeros = jnp.zeros_like(matrix[0])
    flat = varying_like(ends, _Sites(zeros, zeros, zeros, matrix))
    return lax.fori_loop(0, _SWEEPS * len(ends), matched, flat)


def _moments(z: Float[Array, " 2"]) -> tuple[Array, Array]:
    """The mean and variance of a standard normal between these ends."""
    first, second = cdf(jnp.where(z[0] > -z[1], -z, z))
    density = jnp.exp(-z * z / 2) / (math.sqrt(2 * math.pi) * abs(second - first))
    mean, slope = jnp.clip(density[0] - density[1], *z), jnp.where(jnp.isinf(z), 0, z * density)
    return mean, jnp.clip(1 + slope[0] - slope[1] - mean**2, _LEAST_VARIANCE, 1)


def _most_influential_first(sites: _Sites, is_spare: Bool[Array, " sides"]) -> Int[Array, " sides"]:
    """A site is wrong from its third moment on, which reaches another side as their correlation
    cubed. The lattice is best in its first coordinates.
    """
    variance, others = linalg.diagonal(sites.covariance), 1 - np.eye(len(is_spare))
    strength = abs(sites.precision) * variance

    def pick(state: tuple[Matrix, Array], _: None) -> tuple[tuple[Matrix, Array], Array]:
        given, is_left = state
        correlation = abs(given) * others * lax.rsqrt(jnp.outer(linalg.diagonal(given), variance))
        influence = strength * jnp.where(is_left, correlation**3 * strength, 0).sum(1)
        i = jnp.where(is_left, jnp.where(is_spare, -1, influence), -2).argmax()
        return (given - jnp.outer(given[i], given[i]) / given[i, i], is_left.at[i].set(False)), i

    first = sites.covariance, varying_like(variance, jnp.ones_like(is_spare))
    return lax.scan(pick, first, length=len(variance))[1]


def _looking_ahead(root: Matrix, precision: Vector, pull: Vector) -> tuple[Matrix, Vector]:
    """From the last side back: its row of the precision and pull of the whitened sides, once the
    later ones have been integrated out against their sites.
    """

    def eliminated(state: tuple[Matrix, Vector], i: Array) -> tuple[tuple, tuple]:
        matrix, vector = state
        found = matrix[i], vector[i]
        matrix += precision[i] * jnp.outer(root[i], root[i])
        vector += pull[i] * root[i]
        slopes = matrix[i] / matrix[i, i]
        return (matrix - jnp.outer(slopes, matrix[i]), vector - slopes * vector[i]), found

    standard = varying_like(pull, (jnp.eye(len(root)), jnp.zeros(len(root))))
    return lax.scan(eliminated, standard, np.arange(len(root)), reverse=True)[1]

"""Special functions with derivatives of any order in every argument."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy import special
from jaxtyping import Array

from jaxmix.tracing import once

LOG_ROOT_TAU = math.log(2 * math.pi) / 2
_SHIFT = 8


@once
def stirling_error(x: Array) -> Array:
    """log Γ(x) less Stirling's formula. Densities that are written with it do not cancel at a
    large shape, and its derivatives are far cheaper than polygamma functions.
    """
    small = jnp.minimum(x, _SHIFT)
    large = jnp.where(x < _SHIFT, x + _SHIFT, x)
    y, series = 1 / (large * large), jnp.zeros_like(x)
    for term in -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12:
        series = term + y * series
    rising = math.prod((small + i for i in range(1, _SHIFT)), start=1)
    moved = small + _SHIFT
    recurrence = (moved - 0.5) * jnp.log(moved) - (small + 0.5) * jnp.log(small) - jnp.log(rising)
    return series / large + jnp.where(x < _SHIFT, recurrence - _SHIFT, 0)


def log_gamma(x: Array) -> Array:
    return (x - 0.5) * jnp.log(x) - x + LOG_ROOT_TAU + stirling_error(x)


def derivatives(function: Callable[[Array], Array], at: Array) -> tuple[Array, Array]:
    """The first two, of an elementwise function."""
    ones = jnp.ones_like(at)
    return jax.jvp(lambda at: jax.jvp(function, (at,), (ones,))[1], (at,), (ones,))


def _by_differences(function: Callable[..., Array]) -> Callable[..., Array]:
    """JAX has no derivative in the incomplete beta function's shapes, and only the first in the
    incomplete gamma function's. So an elementwise function of logarithms and logits gets central
    differences.
    """
    wrapped = jax.custom_jvp(function)

    def jvp(primals: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        value, changes = wrapped(*primals), []
        # The distribution narrows as the root of its first shape.
        step = jnp.finfo(value.dtype).eps ** 0.25 * jax.nn.sigmoid(-primals[0]) ** 0.5
        step = jax.lax.stop_gradient(step)
        for i, (at, tangent) in enumerate(zip(primals, tangents, strict=True)):
            if not isinstance(tangent, jax.custom_derivatives.SymbolicZero):
                up, down = (wrapped(*primals[:i], at + h, *primals[i + 1 :]) for h in (step, -step))
                changes.append((up - down) / (2 * step) * tangent)
        return value, sum(changes[1:], changes[0])

    wrapped.defjvp(jvp, symbolic_zeros=True)
    return wrapped


@_by_differences
def gamma_tails(log_a: Array, log_x: Array) -> Array:
    """The regularised incomplete gamma function and its complement, stacked."""
    a, x = jnp.exp(log_a), jnp.exp(log_x)
    return jnp.stack([special.gammainc(a, x), special.gammaincc(a, x)])


@_by_differences
def beta_tails(log_a: Array, log_b: Array, logit_x: Array) -> Array:
    """The regularised incomplete beta function and its complement, stacked."""
    a, b, x = jnp.broadcast_arrays(jnp.exp(log_a), jnp.exp(log_b), logit_x)
    return special.betainc(jnp.stack([a, b]), jnp.stack([b, a]), jax.nn.sigmoid(jnp.stack([x, -x])))

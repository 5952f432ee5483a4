"""Derivatives of a maximum, from the equation that it solves and not from the path to it."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxmix import linalg
from jaxmix.solvers.loop import Evaluation, Iterate, Theta

_COLUMNS_AT_ONCE = 16
"""Of the Jacobian. Each takes the memory of a pass."""


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def as_function_of(
    evaluate: Callable[[Theta, Any], Evaluation], inputs: Any, maximum: Iterate
) -> Iterate:
    """`maximum`, found from `inputs` with no derivatives, with those of θ = proposal(θ, inputs):

        (I − ∂proposal/∂θ) dθ = ∂proposal/∂inputs · d inputs.

    The proposal keeps to the constraints, so this holds on a bound too. Where parameters are not
    identified, dθ is the least move in the metric. It is linear, so JAX can transpose it.
    """
    return maximum


@as_function_of.defjvp
def _jvp(
    evaluate: Callable[[Theta, Any], Evaluation], primals: tuple[Any, Iterate], tangents: Any
) -> tuple[Iterate, Iterate]:
    (inputs, maximum), (d_inputs, unmoved) = primals, tangents
    maximum = as_function_of(evaluate, inputs, maximum)
    theta = maximum.theta

    def propose(theta: Theta, inputs: Any) -> Theta:
        return evaluate(theta, inputs).proposal

    def column(move: Theta) -> Theta:
        return move - jax.jvp(lambda theta: propose(theta, inputs), (theta,), (move,))[1]

    # In units of standard errors, so that one threshold tells what is singular.
    metric = lax.stop_gradient(evaluate(theta, inputs).metric)
    unit = jnp.where(metric > 0, lax.rsqrt(metric), 1).ravel()
    moves = jnp.diag(unit).reshape(-1, *theta.shape)
    system = lax.map(column, moves, batch_size=_COLUMNS_AT_ONCE).reshape(len(unit), -1) / unit
    inverse = linalg.pinv(jnp.nan_to_num(system.T))
    _, pushed = jax.jvp(functools.partial(propose, theta), (inputs,), (d_inputs,))
    d_theta = unit * linalg.matmul(inverse, (pushed.ravel() / unit)[:, None])[:, 0]

    def known(theta: Theta, inputs: Any) -> tuple[Any, ...]:
        return evaluate(theta, inputs).here[1:5]

    d_theta = d_theta.reshape(theta.shape)
    _, d_known = jax.jvp(known, (theta, inputs), (d_theta, d_inputs))
    return maximum, Iterate(d_theta, *d_known, *unmoved[5:])

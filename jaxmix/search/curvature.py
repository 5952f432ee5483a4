"""The guarded log-likelihood with its observed information, by Louis's identity."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxmix.families.model import TINY_MASS, Conditions, Free, Model
from jaxmix.observations import Data
from jaxmix.search import gating
from jaxmix.search.likelihood import Likelihood
from jaxmix.search.problem import Target
from jaxmix.solvers.loop import Evaluation, Iterate, Theta
from jaxmix_kernels import Points, einsum, over_tiles


class _Sums(NamedTuple):
    """With r a component's responsibility for a row, and s the row's score in its row of theta."""

    log_likelihood: Float[Array, ""]
    entropy: Float[Array, ""]
    grain: Float[Array, " k"]
    squares: Float[Array, "d d k"]
    """Σ r s sᵀ. The weight's score is 1, so this holds the masses and the gradient too."""
    second: Float[Array, "size size k"]
    """Σ r ∇² log density."""
    outer: Float[Array, "d*k d*k"]
    """Σ (r s)(r s)ᵀ, across the components."""


@dataclasses.dataclass(frozen=True)
class Curvature(Likelihood):
    """The information is Σ (r s)(r s)ᵀ − Σ r (s sᵀ + ∇² log density), less the penalty's Hessian.

    n · Σ weight is subtracted in place of normalising the weights, which leaves the maximum where
    it is, and makes that term diagonal.
    """

    def evaluate(self, theta: Theta, target: Target, gradient: bool) -> Evaluation:
        if not gradient:
            return super().evaluate(theta, target, gradient)
        model, under, live = target.model, target.under, target.under.live
        log_weight, free = gating.mixing(theta[:, :1], live).log_weight, theta[:, 1:]

        def over(data: Data, under: Conditions) -> _Sums:
            sums = functools.partial(_sums, model, log_weight, free, data)
            return over_tiles(sums, data.points, under.visit.tile, data.used)

        sums = target.over_data(over)
        penalty, slope, bend = _derivatives(lambda free: model.penalties(free, under), free)
        mass, prior = sums.squares[0, 0], gating.prior(under)
        expected = (mass + prior).sum() * jnp.exp(log_weight)
        slope = sums.squares[0] + jnp.concatenate([(prior - expected)[None], slope])
        own = sums.squares + jnp.pad(sums.second + bend, ((1, 0), (1, 0), (0, 0)))
        own = own.at[0, 0].add(-expected)
        blocks = (
            own.transpose(2, 0, 1)[:, :, None] * np.eye(len(live), dtype=bool)[:, None, :, None]
        )
        information = sums.outer - blocks.reshape(sums.outer.shape)

        # What one row knows of each parameter. A component with no rows stays where it is.
        is_present = (mass > TINY_MASS)[:, None]
        per_row = jnp.where(is_present, jnp.diagonal(sums.squares) / mass[:, None], 1) + TINY_MASS
        objective = sums.log_likelihood + (penalty + prior * log_weight).sum()
        return Evaluation(
            Iterate(theta, objective, sums.log_likelihood, sums.entropy, mass),
            None,
            per_row * (mass[:, None] + 1),
            slope.T,
            box=target.box(theta, sums.grain / (mass + TINY_MASS)),
            reach=lax.rsqrt(per_row),
            information=information,
        )


def _sums(model: Model, log_weight: Array, free: Free, like: Data, points: Points) -> _Sums:
    data, weight = Data(points.values, like.widths), points.weight
    log_density, score, second = _derivatives(lambda f: model.log_densities(f, data, "xla"), free)
    joint = log_weight[:, None] + log_density
    relative = jnp.exp(joint - (top := joint.max(0)))
    total = relative.sum(0)
    posterior, log_total = relative / total, jnp.log(total)
    share = posterior * weight
    score = jnp.concatenate([jnp.ones_like(share)[None], score])
    spread = (score * posterior).swapaxes(0, 1).reshape(-1, len(weight))

    def summed(terms: Array, against: Array = weight) -> Array:
        """As a matrix-vector product, which a CPU vectorises."""
        rows = terms.reshape(-1, len(weight))
        return einsum("kn,hn->kh", rows, against[None]).reshape(terms.shape[:-1])

    return _Sums(
        summed(top + log_total),
        summed(log_total - (posterior * (joint - top)).sum(0)),
        0 * log_weight if points.grain is None else summed(posterior, weight * points.grain),
        summed(score[:, None] * (score * posterior)),
        summed(second * posterior),
        einsum("an,bn->ab", spread * weight, spread),
    )


def _derivatives(function: Callable[[Free], Array], free: Free) -> tuple[Any, Any, Any]:
    """The value, and its first and second derivatives on new leading axes, of a function whose
    row j depends only on row j of `free`. So one tangent serves every component.
    """
    axes = jnp.broadcast_to(
        np.eye(free.shape[1], dtype=free.dtype)[:, None], (free.shape[1], *free.shape)
    )

    def first(free: Free) -> tuple[Array, Array]:
        return jax.vmap(lambda axis: jax.jvp(function, (free,), (axis,)), out_axes=(None, 0))(axes)

    both, (_, second) = jax.vmap(lambda axis: jax.jvp(first, (free,), (axis,)), out_axes=(None, 0))(
        axes
    )
    return *both, second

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
from jaxmix.search.settings import CONVERGENCE
from jaxmix.solvers.loop import Evaluation, Iterate, Theta
from jaxmix.tracing import any_in_batch, varying_like, where
from jaxmix_kernels import einsum


class _First(NamedTuple):
    """With r a component's responsibility for a row, and s the row's score in its row of theta."""

    log_likelihood: Float[Array, ""]
    entropy: Float[Array, ""]
    grain: Float[Array, " k"]
    slope: Float[Array, "d k"]
    """Σ r s. The weight's score is 1, so the masses come first."""


class _Second(NamedTuple):
    own: Float[Array, "d d k"]
    """Σ r (s sᵀ + ∇² log density)."""
    squares: Float[Array, "d k"]
    """Σ r s²."""
    outer: Float[Array, "d k d k"]
    """Σ (r s)(r s)ᵀ, across the components."""


@dataclasses.dataclass(frozen=True)
class Curvature(Likelihood):
    """The information is Σ (r s)(r s)ᵀ − Σ r (s sᵀ + ∇² log density), less the penalty's Hessian.

    n · Σ weight is subtracted in place of normalising the weights, which leaves the maximum where
    it is, and makes that term diagonal.
    """

    def passes(self, model: Model) -> int:
        return model.size**2

    def evaluate(self, theta: Theta, target: Target, gradient: bool) -> Evaluation:
        if not gradient:
            return super().evaluate(theta, target, gradient)
        model, under, live = target.model, target.under, target.under.live
        log_weight, free = gating.mixing(theta[:, :1], live, model.form).log_weight, theta[:, 1:]
        first, second = _sums(target, log_weight, free)

        penalty, slope, bend = _derivatives(lambda free: model.penalties(free, under), free, True)
        mass, prior = first.slope[0], gating.prior(under)
        expected = (mass + prior).sum() * jnp.exp(log_weight)
        slope = first.slope + jnp.concatenate([(prior - expected)[None], slope])
        own = second.own + jnp.pad(bend, ((1, 0), (1, 0), (0, 0)))
        own = own.at[0, 0].add(-expected)
        blocks = own[:, None] * np.eye(len(live), dtype=bool)[:, None]
        information = second.outer - blocks

        # What one row knows of each parameter. A component with no rows stays where it is.
        count = second.squares[0]
        per_row = jnp.where(count > TINY_MASS, second.squares / count, 1).T + TINY_MASS
        objective = first.log_likelihood + (penalty + prior * log_weight).sum()
        return Evaluation(
            Iterate(theta, objective, first.log_likelihood, first.entropy, mass),
            None,
            per_row * (mass[:, None] + 1),
            slope.T,
            box=target.box(theta, first.grain / (mass + TINY_MASS)),
            reach=lax.rsqrt(per_row),
            information=information.transpose(1, 0, 3, 2).reshape(theta.size, -1),
        )


def _sums(target: Target, log_weight: Array, free: Free) -> tuple[_First, _Second]:
    """The second sums cost three times the first. So they are taken from the nodes wherever those
    also give nearly the rows' gradient, which they do unless a component is as narrow as a node.
    """

    model = target.model

    def over(both: bool, data: Data, under: Conditions, log_weight: Array, free: Free) -> Any:
        sums = functools.partial(_of_tile, model, log_weight, free, under.visit.averaging, both)
        return data.over_tiles(sums, under.visit.tile)

    def on(level: int, both: bool, is_wanted: Any = True) -> Any:
        sums = functools.partial(over, both)
        return target.over(level, sums, log_weight, free, is_wanted=is_wanted)

    if model.coreset != "nodes" or len(target.visits) == 1:
        return target.over_data(functools.partial(over, True), log_weight, free)
    rough, second = on(0, True)
    first = lax.cond(target.level > 0, lambda: on(1, False)[0], lambda: rough)
    error = ((first.slope - rough.slope) ** 2 / (second.squares + TINY_MASS)).sum() / 2
    is_unresolved = error > CONVERGENCE.node_error * target.tol

    def exact() -> _Second:
        return where(is_unresolved, on(1, True, is_unresolved)[1], second)

    return first, lax.cond(any_in_batch(is_unresolved), exact, lambda: second)


def _of_tile(
    model: Model, log_weight: Array, free: Free, averaging: Any, both: bool, data: Data
) -> tuple[_First, _Second | None]:
    weight = data.weight
    if data.jitter is not None:
        data = data.replace(jitter=averaging * data.jitter)
    log_densities = functools.partial(model.log_densities, data=data, layout="xla")
    log_density, score, bend = _derivatives(log_densities, free, both)
    joint = log_weight[:, None] + log_density
    relative = jnp.exp(joint - (top := joint.max(0)))
    total = relative.sum(0)
    posterior, log_total = relative / total, jnp.log(total)

    def summed(terms: Array, against: Array = weight) -> Array:
        """As a matrix-vector product, which a CPU vectorises."""
        rows = terms.reshape(-1, len(weight))
        return einsum("kn,hn->kh", rows, against[None]).reshape(terms.shape[:-1])

    shares = posterior[None], score * posterior
    first = _First(
        summed(top + log_total),
        summed(log_total - (posterior * (joint - top)).sum(0)),
        0 * log_weight if data.grain is None else summed(posterior, weight * data.grain),
        jnp.concatenate([summed(each) for each in shares]),
    )
    if not both:
        return first, None
    inner = summed((score[:, None] * score + bend) * posterior)
    own = jnp.concatenate([first.slope[None], jnp.hstack([first.slope[1:, None], inner])])
    squares = jnp.concatenate([first.slope[:1], summed(score * score * posterior)])
    spread = [each.reshape(-1, len(weight)) * jnp.sqrt(weight) for each in shares]
    pairs = (0, 0), (0, 1), (1, 1)  # Joining them first would cost more than the products do.
    corner, side, rest = (einsum("an,bn->ab", spread[a], spread[b]) for a, b in pairs)
    outer = jnp.block([[corner, side], [side.T, rest]]).reshape(2 * squares.shape)
    return first, _Second(own, squares, outer)


def _derivatives(function: Callable[[Free], Array], free: Free, both: bool) -> tuple[Any, Any, Any]:
    """The value, and its first and perhaps second derivatives on new leading axes, of a function
    whose row j depends only on row j of `free`. So one tangent serves every component.
    """
    size = free.shape[1]
    axes = jnp.broadcast_to(np.eye(size, dtype=free.dtype)[:, None], (size, *free.shape))
    axes = varying_like(free, axes)

    def along_axes(function: Callable[[Free], Any], free: Free) -> tuple[Any, Any]:
        return jax.vmap(lambda axis: jax.jvp(function, (free,), (axis,)), out_axes=(None, 0))(axes)

    if not both:
        return *along_axes(function, free), None
    first, (_, second) = along_axes(functools.partial(along_axes, function), free)
    return *first, second

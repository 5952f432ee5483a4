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

from jaxmix import linalg
from jaxmix.families.model import TINY_MASS, Conditions, Free, Model
from jaxmix.observations import Data
from jaxmix.search import gating
from jaxmix.search.likelihood import Likelihood
from jaxmix.search.problem import Target
from jaxmix.search.settings import CONVERGENCE
from jaxmix.solvers.loop import Evaluation, Iterate, Theta
from jaxmix.tracing import any_in_batch, map_first, varying_like, where
from jaxmix_kernels import einsum, stored, unfolded


class _First(NamedTuple):
    """With r a component's responsibility for a row, and s the row's score in its row of theta."""

    log_likelihood: Float[Array, ""]
    entropy: Float[Array, ""]
    grain: Float[Array, " k"]
    slope: Float[Array, "k d"]
    """Σ r s. The weight's score is 1, so the masses come first."""


class _Second(NamedTuple):
    inner: Float[Array, "k d d"]
    """Σ r s sᵀ."""
    bend: Float[Array, "k d-1 d-1"]
    """Σ r ∇² log density."""
    outer: Float[Array, "k d k d"]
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
        first, second = _sums(target._replace(narrows=False), log_weight, free)

        penalty, slope, bend = _derivatives(lambda free: model.penalties(free, under), free, True)
        mass, prior = first.slope[:, 0], gating.prior(under)
        expected = (mass + prior).sum() * jnp.exp(log_weight)
        is_weight = np.arange(theta.shape[1]) == 0
        slope = first.slope + slope.T + is_weight * (prior - expected)[:, None]
        own = second.inner + jnp.pad(second.bend + bend.T, ((0, 0), (1, 0), (1, 0)))
        own = stored(own - np.diag(is_weight) * expected[:, None, None])
        is_own = np.eye(len(live), dtype=bool)[:, None, :, None]
        information = second.outer - is_own * own[:, :, None]

        # What one row knows of each parameter. A component with no rows stays where it is.
        squares = linalg.diagonal(second.inner)
        per_row = jnp.where(squares[:, :1] > TINY_MASS, squares / squares[:, :1], 1) + TINY_MASS
        objective = first.log_likelihood + (penalty + prior * log_weight).sum()
        return Evaluation(
            Iterate(theta, objective, first.log_likelihood, first.entropy, mass),
            None,
            per_row * (mass[:, None] + 1),
            slope,
            box=target.box(theta, first.grain / (mass + TINY_MASS)),
            reach=lax.rsqrt(per_row),
            information=stored(information.reshape(theta.size, -1)),
            moving=None if target.row_bytes else live.sum(dtype=jnp.int32) * theta.shape[1],
        )


def _sums(target: Target, log_weight: Array, free: Free) -> tuple[_First, _Second]:
    """The second sums cost three times the first. So they are taken from the nodes wherever those
    also give nearly the rows' gradient, which they do unless a component is as narrow as a node.
    """
    model, in_turn = target.model, target.row_bytes is None

    def over(both: bool, data: Data, under: Conditions, log_weight: Array, free: Free) -> Any:
        order = varying_like(data.values, under.live.sum(dtype=jnp.int32)) if in_turn else None
        tile = functools.partial(_Tile, model, log_weight, free, order, under.visit.averaging)
        return data.over_tiles(lambda part: tile(part).sums(both), under.visit.tile)

    def on(level: int, both: bool, is_wanted: Any = True) -> Any:
        sums = functools.partial(over, both)
        return target.over(level, sums, log_weight, free, is_wanted=is_wanted)

    if model.coreset != "nodes" or len(target.visits) == 1:
        return target.over_data(functools.partial(over, True), log_weight, free)
    rough, second = on(0, True)
    first = lax.cond(target.level > 0, lambda: on(1, False)[0], lambda: rough)
    squares = linalg.diagonal(second.inner) + TINY_MASS
    error = ((first.slope - rough.slope) ** 2 / squares).sum() / 2
    is_unresolved = error > CONVERGENCE.node_error * target.tol

    def exact() -> _Second:
        return where(is_unresolved, on(1, True, is_unresolved)[1], second)

    return first, lax.cond(any_in_batch(is_unresolved), exact, lambda: second)


class _Tile(NamedTuple):
    """Some rows under one fit. Given its `order`, the components go in turn, without padding."""

    model: Model
    log_weight: Float[Array, " k"]
    free: Free
    order: Any
    averaging: Any
    data: Data

    def sums(self, both: bool) -> tuple[_First, _Second | None]:
        data, weight = self.data, self.data.weight
        if data.jitter is not None:
            data = data.replace(jitter=self.averaging * data.jitter)
        log_densities = functools.partial(self.model.log_densities, data=data, layout="xla")
        each = functools.partial(map_first, self.order)
        joint = each(lambda own: log_densities(own[None])[0], self.free) + self.log_weight[:, None]
        top = joint.max(0)
        relative = each(lambda own: jnp.exp(own - top), joint)
        total = relative.sum(0)
        log_total, scale, root = jnp.log(total), weight / total, jnp.sqrt(weight) / total

        def of_component(free: Array, joint: Array, relative: Array) -> Any:
            _, score, bend = _derivatives(log_densities, free[None], both)
            share = relative * scale
            score = score[:, 0] + (np.arange(len(score)) == 0)[:, None]
            score, share = stored((score, share)) if both else (score, share)
            grain = 0 * free[0] if data.grain is None else (share * data.grain).sum()
            first = (share * (joint - top)).sum(), grain, (share * score).sum(1)
            if not both:
                return first, None
            inner = (stored(score * share)[:, None] * score).sum(2)
            return first, (inner, (bend[:, :, 0] * share).sum(2), score * (relative * root))

        (below_top, grain, slope), second = each(of_component, self.free, joint, relative)
        above_top = (log_total * weight).sum()
        first = _First((top * weight).sum() + above_top, above_top - below_top.sum(), grain, slope)
        if not both:
            return first, None
        inner, bend, shares = second
        return first, _Second(inner, bend, self._outer(shares))

    def _outer(self, shares: Float[Array, "k d n"]) -> Float[Array, "k d k d"]:
        if self.order is None:
            return einsum("kan,jbn->kajb", shares, shares)
        k, d, _ = shares.shape
        pairs = np.array(np.tril_indices(k), np.int32)  # Those of the lower orders come first.

        def of_pair(pair: Array) -> Array:
            first, second = (lax.dynamic_index_in_dim(shares, i, keepdims=False) for i in pair)
            return (first[:, None] * second).sum(2)

        blocks = map_first(self.order * (self.order + 1) // 2, of_pair, pairs.T)
        places = (d * pairs[..., None, None] + np.indices((d, d))[:, None]).reshape(2, -1)
        return unfolded(blocks.reshape(1, -1), places).reshape(k, d, k, d)


def _derivatives(function: Callable[[Free], Array], free: Free, both: bool) -> tuple[Any, Any, Any]:
    """The value, and its first and perhaps second derivatives on new leading axes, of a function
    whose row j depends only on row j of `free`. So one tangent serves every component. The first
    derivatives begin with a 0, for the weight.
    """

    def along_axes(skipped: int, function: Callable[[Free], Any], free: Free) -> tuple[Any, Any]:
        axes = np.eye(free.shape[1] + 1, dtype=free.dtype)[skipped:, None, 1:]
        axes = varying_like(free, jnp.broadcast_to(axes, (len(axes), *free.shape)))
        return jax.vmap(lambda axis: jax.jvp(function, (free,), (axis,)), out_axes=(None, 0))(axes)

    if not both:
        return *along_axes(0, function, free), None
    first, (_, second) = along_axes(1, functools.partial(along_axes, 0, function), free)
    return *first, second[:, 1:]

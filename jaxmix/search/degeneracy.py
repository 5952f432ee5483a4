"""Telling real components from those that fit chance. Components are on the last axis."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxmix.families.model import TINY_MASS
from jaxmix.search import ties
from jaxmix.search.posterior import Posterior
from jaxmix.search.problem import Problem, Search, Stage
from jaxmix.search.settings import GUARD, ROUNDS
from jaxmix.solvers.loop import Iterate

Components = Float[Array, "*fits k"]


def log_scales(search: Search, fits: Iterate) -> Float[Array, "fits k axes"]:
    return jax.vmap(search.model.log_scales)(fits.theta[..., search.mixing :], fits.mass)


def narrowness(mass: Components, log_size: Components) -> Components:
    """How far each component's log size is below the average over its mixture's rows."""
    usual = (mass * log_size).sum(-1, keepdims=True) / (mass.sum(-1, keepdims=True) + TINY_MASS)
    return jnp.maximum(usual - log_size, 0)


def handicap(
    mass: Components, log_volume: Components, live: Any, strength: Any
) -> Float[Array, " *fits"]:
    """What a start's log-likelihood is docked for components that hold few rows and are narrower
    than is usual in their mixture. Others cost nothing, so the highest regular maximum wins.
    """
    fewness = 1 / (1 + (mass / (GUARD.few * strength + TINY_MASS)) ** 4)
    each = GUARD.handicap * strength * fewness * narrowness(mass, log_volume)
    return jnp.where(live, each, 0).sum(-1)


def merit(
    stage: Stage, problem: Problem, rivals: Iterate, order: Any, strength: Any
) -> Float[Array, " starts"]:
    """The objective without the guard's penalty, less the handicap and the charge for ties. A start
    with an empty component, or with a spike that no penalty holds back, counts only if all are so.
    """
    search = stage.search
    live, log_volume = search.orders <= order, log_scales(search, rivals).sum(-1)
    value = rivals.log_likelihood if stage.objective.is_likelihood else rivals.objective
    value -= handicap(rivals.mass, log_volume, live, strength)
    value -= ties.charges(stage, problem, rivals, is_rough=True)
    is_regular = jnp.isfinite(value) & ~has_empty(rivals.mass, live)
    if not search.model.has_penalty:
        is_regular &= ~has_spike(rivals.mass, live, strength)
    return jnp.where(is_regular | (jnp.isfinite(value) & ~is_regular.any()), value, -jnp.inf)


def has_empty(mass: Components, live: Any) -> Bool[Array, " *fits"]:
    return (live & (mass < GUARD.empty)).any(-1)


def has_spike(mass: Components, live: Any, strength: Any) -> Bool[Array, " *fits"]:
    return (live & (mass < GUARD.spike * strength)).any(-1)


def has_collapsed(
    search: Search, problem: Problem, before: Iterate, after: Iterate, strength: Any
) -> Bool[Array, " orders"]:
    """Whether a component shrank onto a few rows, or onto ties, once the guard was lifted."""
    model, orders, mass = search.model, search.candidates[1], after.mass
    live, is_mixed = orders[:, None] >= search.orders, orders + model.form.has_noise > 1
    if not model.has_penalty:  # Nothing held it back before, so it must also have gained.
        gain = after.log_likelihood - before.log_likelihood
        return is_mixed & has_spike(mass, live, strength) & (gain > ROUNDS.worthwhile_gain)
    collapsed = jnp.zeros(len(orders), bool)
    if model.form.has_ties or model.form.intervals:
        within = jax.vmap(model.is_within_cells, (0, None))
        is_within = within(after.theta[..., search.mixing :], problem.levels[0])
        collapsed |= (live & is_within).any(-1)
    if not (model.strength or model.variants):
        return collapsed & is_mixed
    scales = log_scales(search, after).mT
    shrunk = log_scales(search, before).mT - scales
    # One component can collapse only onto the few rows that have all of some columns.
    alone = (shrunk[..., 0].max(1) > math.log(GUARD.shrinkage)) & bool(model.form.missing)
    # The guard widens small components, so shrinking back to the usual scale is no collapse.
    shrunk = jnp.minimum(shrunk, narrowness(mass[:, None], scales))
    whole = _whole_rows(search, problem, after) if model.imputes else mass
    is_small = whole < GUARD.small * strength
    most = jnp.where(is_small, math.log(GUARD.small_shrinkage), math.log(GUARD.shrinkage))
    collapsed |= (live & (shrunk.max(1) > most)).any(-1) | has_spike(mass, live, strength)
    return jnp.where(is_mixed, collapsed | ~jnp.isfinite(after.objective), alone)


def _whole_rows(search: Search, problem: Problem, fits: Iterate) -> Components:
    """Each component's rows that are exact in every column. The others fit almost any hyperplane,
    so a component with many of them can still flatten onto a few of these.
    """
    data = problem.levels[0]
    weight = data.weight * ~(jnp.isnan(data.x.T) | data.is_interval).any(0)

    def of_fit(fit: Iterate) -> Components:
        return (Posterior.of(search, fit, data, problem.context).responsibility * weight).sum(1)

    each = ties.bytes_of_fit(search, len(data), weight.dtype.itemsize)
    return search.backend.map(of_fit, fits, each=each)

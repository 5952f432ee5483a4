"""A fit's responsibilities for all of a level's points at once, from its log-densities alone."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxmix.families.model import TINY_MASS, Free
from jaxmix.observations import Data
from jaxmix.search import footprint
from jaxmix.search.problem import Search
from jaxmix.solvers.loop import Iterate
from jaxmix_kernels import Layout


class Posterior(NamedTuple):
    log_density: Float[Array, " n"]
    responsibility: Float[Array, "k n"]
    log_likelihood: Float[Array, ""]

    @staticmethod
    def of(search: Search, fit: Iterate, data: Data, context: Any) -> "Posterior":
        """By the components' average weights. Padding has no mass."""
        joint = log_densities(search, fit.theta[:, search.mixing :], data)
        joint += jnp.log(fit.mass / data.weight.sum())[:, None]
        if search.model.form.has_noise:
            rest = jnp.maximum(1 - fit.mass.sum() / data.weight.sum(), TINY_MASS)
            joint = jnp.vstack([joint, jnp.log(rest) + search.model.log_noise(data, context)])
        relative = jnp.exp(joint - (top := joint.max(0)))
        log_density = top + jnp.log(total := relative.sum(0))
        return Posterior(
            log_density, relative[: search.max_k] / total, (log_density * data.weight).sum()
        )


def log_densities(search: Search, free: Free, data: Data) -> Float[Array, "k n"]:
    each = functools.partial(search.model.log_densities, data=data, layout=layout_for(search, data))
    return in_blocks(search, data, each, free)


def in_blocks(search: Search, data: Data, function: Callable[..., Any], *stacked: Array) -> Any:
    """For work that makes a copy of the data for each component or candidate."""
    each = footprint.of_candidate(search.model, len(data), data.values.dtype.itemsize)
    return search.backend.in_blocks(function, *stacked, each=each)


def layout_for(search: Search, data: Data) -> Layout:
    """Starts take all their rows at once, so the products' features may have no room."""
    features = footprint.of_features(search.model, len(data), data.values.dtype.itemsize)
    return search.layouts[0] if features <= search.backend.room else "xla"

"""Dependent data whose marginal law is a mixture."""

from typing import Annotated, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray
from msgspec import Meta

from jaxmix.checks import require
from jaxmix.mixture import Mixture, densities
from jaxmix.mixture.evaluation import as_jax, as_rows, in_float64
from jaxmix.observations import Data
from jaxmix.seeds import Seed, as_key
from jaxmix.tracing import is_traced


class HiddenMarkov(eqx.Module):
    """A stationary Markov chain picks which of a mixture's components draws each row.

    >>> HiddenMarkov(mixture, [[0.9, 0.1], [0.2, 0.8]])
    >>> HiddenMarkov(mixture, persistence=0.9)

    Row i of `transition` is the law of the state after state i, and its stationary distribution
    replaces the mixture's weights. With `persistence` instead, the state is kept with that
    probability and otherwise drawn again from the weights, which so stay as they are.

    Attributes:
        mixture: the law of any one row.
    """

    mixture: Mixture
    transition: Float[np.ndarray, "k k"]

    def __init__(
        self, mixture: Mixture, transition: Any = None, *, persistence: float | None = None
    ) -> None:
        if not isinstance(mixture, Mixture) or mixture.gate is not None or mixture.remainder < 1:
            raise TypeError(
                "HiddenMarkov takes a jm.Mixture first, without a gate, atoms or noise."
            )
        if (transition is None) == (persistence is None):
            raise ValueError("Give exactly one of transition and persistence.")
        if persistence is not None:
            kind = Annotated[float, Meta(ge=0, lt=1)]
            require("persistence", persistence, kind, "at least 0 and below 1")
            transition = persistence * np.eye(mixture.k) + (1 - persistence) * mixture.weights
        self.transition = _checked(transition, mixture.k)
        self.mixture = eqx.tree_at(lambda m: m.weights, mixture, _stationary(self.transition))

    def sample(
        self, n: int, *, seed: Seed, covariates: Any = None, return_labels: bool = False
    ) -> Any:
        """`n` consecutive draws; with their states, on request."""
        rows = as_rows(self.mixture, np.zeros((n, self.mixture.p)), covariates=covariates)
        if is_traced((self, rows, seed)):
            draws, states = _draw(self, rows, as_key(seed))
        else:
            with in_float64():
                draws, states = map(np.array, _draw(self, rows, as_key(seed)))
        return (draws, states) if return_labels else draws


@jax.jit
def _draw(chain: HiddenMarkov, rows: Data, key: PRNGKeyArray) -> tuple[Array, Array]:
    mixture, rows = as_jax(chain.mixture, rows)
    state_key, noise_key = jax.random.split(key)
    # The last row is the law of the first state.
    thresholds = jnp.vstack([chain.transition, mixture.weights]).cumsum(1)[:, :-1]

    def step(state: Int[Array, ""], uniform: Float[Array, ""]) -> tuple[Array, Array]:
        state = (thresholds[state] <= uniform).sum(dtype=state.dtype)
        return state, state

    uniforms = jax.random.uniform(state_key, (len(rows),), thresholds.dtype)
    _, states = lax.scan(step, jnp.int32(mixture.k), uniforms)
    draws, _ = densities.draw(mixture, rows, noise_key, states)
    return draws[:, 0] if mixture.p == 1 else draws, states


def _checked(given: Any, k: int) -> Float[np.ndarray, "k k"]:
    length = Meta(min_length=k, max_length=k)
    square = Annotated[list[Annotated[list[float], length]], length]
    require(f"With {k} components, transition", given, square, f"{k} × {k} numbers")
    transition = np.array(given, float)
    if not ((transition >= 0).all() and np.allclose(transition.sum(1), 1)):
        raise ValueError("Each row of transition must be probabilities that sum to 1.")
    return transition / transition.sum(1, keepdims=True)


def _stationary(transition: Float[np.ndarray, "k k"]) -> Float[np.ndarray, " k"]:
    """π(I − P) = 0 and Σπ = 1 add up to one system, singular just when π is not unique."""
    system = np.eye(len(transition)) - transition + 1
    if np.linalg.matrix_rank(system) < len(transition):
        raise ValueError(
            "transition has several stationary distributions, because some states can never "
            "reach others. Give those moves a positive probability."
        )
    return np.linalg.solve(system.T, np.ones(len(transition))).clip(0)

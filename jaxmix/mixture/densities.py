"""The arithmetic of a Mixture: pure JAX functions of the mixture and a table of rows."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxmix import linalg
from jaxmix.families import noise
from jaxmix.mixture.pytree import MixtureTree
from jaxmix.observations import Data
from jaxmix.tracing import any_in_batch, varying_like

_MISSING_BLOCK = 256
"""The rows at a time whose missing cells are integrated out, if their number is not known."""


def component_log_probs(
    mixture: MixtureTree, data: Data, missing: int | None = 0
) -> Float[Array, "n k"]:
    """For rows that lack at most `missing` cells. None looks, so complete data pays nothing."""
    family, named, p = mixture.family, mixture.parameters, data.widths[0]
    is_missing = jnp.isnan(data.values[:p])

    def of_any_row(row: Array) -> Array:
        return family.log_densities(named, Data(row[:, None], data.widths), p - 1)[:, 0]

    if missing is None:
        values = lax.cond(
            any_in_batch(is_missing.any()),
            lambda: lax.map(jax.checkpoint(of_any_row), data.values.T, batch_size=_MISSING_BLOCK).T,
            lambda: family.log_densities(named, data),
        )
    else:
        values = family.log_densities(named, data, missing)
    return (values if missing == 0 else jnp.where(is_missing.all(0), jnp.nan, values)).T


def log_prob(mixture: MixtureTree, data: Data, missing: int | None = 0) -> Float[Array, " n"]:
    top, terms = _joint(mixture, data, missing)
    return top + jnp.log(terms.sum(0))


def posterior(mixture: MixtureTree, data: Data, missing: int | None = 0) -> Float[Array, "n k"]:
    _, terms = _joint(mixture, data, missing)
    return (terms / terms.sum(0)).T


def label(mixture: MixtureTree, data: Data, missing: int | None = 0) -> Int[Array, " n"]:
    log_prior, factor = _log_prior(mixture, data)
    values = log_prior + jnp.log(factor) + component_log_probs(mixture, data, missing).T
    return jnp.where(jnp.isnan(values).any(0), -1, values.argmax(0))


def _joint(mixture: MixtureTree, data: Data, missing: int | None) -> tuple[Array, Array]:
    """weight × density, as exp(top) × terms. A weight of 0 enters as a factor and not through
    its logarithm, so that the derivative in it is the finite ratio of two densities.
    """
    log_prior, factor = _log_prior(mixture, data)
    joint = log_prior + component_log_probs(mixture, data, missing).T
    top = lax.stop_gradient(jnp.where(factor == 0, -jnp.inf, joint).max(0))
    top = jnp.where(jnp.isfinite(top), top, 0)
    largest = jnp.log(jnp.finfo(joint.dtype).max) / 2
    return top, factor * jnp.exp(jnp.minimum(joint - top, largest))


def _log_prior(mixture: MixtureTree, data: Data) -> tuple[Float[Array, "k #n"], Array]:
    """The weights as exp(first) × second."""
    if mixture.gate is None:
        weights = mixture.weights[:, None]
        return jnp.log(jnp.where(weights == 0, 1, weights)), jnp.where(weights == 0, weights, 1)
    return jax.nn.log_softmax(_logits(mixture, data), axis=1).T, jnp.ones_like(mixture.gate[:, :1])


def _logits(mixture: MixtureTree, data: Data) -> Float[Array, "n k"]:
    assert data.concomitants is not None
    return mixture.gate[:, 0] + linalg.matmul(data.concomitants, mixture.gate[:, 1:].T)


def prior(mixture: MixtureTree, data: Data) -> Float[Array, "n k"]:
    if mixture.gate is None:
        return jnp.broadcast_to(mixture.weights, (len(data), mixture.k))
    return jax.nn.softmax(_logits(mixture, data), axis=1)


def mean(mixture: MixtureTree, data: Data) -> Float[Array, "n p"]:
    return (prior(mixture, data)[..., None] * mixture.family.means(mixture.parameters, data)).sum(1)


def cdf(mixture: MixtureTree, data: Data) -> Float[Array, " n"]:
    return (prior(mixture, data) * mixture.family.cdfs(mixture.parameters, data)).sum(1)


def quantile(mixture: MixtureTree, data: Data) -> Float[Array, " n"]:
    """Bisects on a sinh scale, which spans every float at a constant relative precision."""
    level, fixed = data.x[:, 0], lax.stop_gradient(mixture)
    precision = jnp.finfo(level.dtype)
    origin = lax.stop_gradient(mixture.family.means(fixed.parameters, data)[:, 0, 0])

    def at(u: Array) -> Data:
        return data.with_x((origin + fixed.scale.min() * jnp.sinh(u))[:, None])

    def halve(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        u, width = state
        return u + jnp.where(cdf(fixed, at(u)) < level, width, -width), width / 2

    first = varying_like(cdf(fixed, data), jnp.zeros_like(level)), jnp.log(precision.max) / 4
    root = at(lax.fori_loop(0, precision.nmant + 12, halve, first)[0])
    # Zero in value, this Newton step gives the root its implicit derivative.
    excess = cdf(mixture, root) - level
    density = jnp.maximum(jnp.exp(log_prob(fixed, root)), precision.tiny)
    x = root.x[:, 0] - (excess - lax.stop_gradient(excess)) / density
    ends = jnp.select([level == 0, level == 1], [-jnp.inf, jnp.inf], jnp.nan)
    return jnp.where((level > 0) & (level < 1), x, ends)


def draw(
    mixture: MixtureTree, data: Data, key: PRNGKeyArray, labels: Int[Array, " n"] | None = None
) -> tuple[Float[Array, "n p"], Int[Array, " n"]]:
    """One draw for each row, whose `x` is not read, and the component that it came from."""
    label_key, noise_key = jax.random.split(key)
    if labels is None:
        uniform = noise.uniform(label_key, (len(data), 1), mixture.weights.dtype)
        labels = (jnp.cumsum(prior(mixture, data)[:, :-1], axis=1) <= uniform).sum(1)
    return mixture.family.draws(noise_key, mixture.parameters, labels, data), labels

"""The arithmetic of a Mixture: pure JAX functions of the mixture and a table of rows."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxmix import linalg
from jaxmix.families.noise import uniform as uniforms
from jaxmix.mixture import atoms
from jaxmix.mixture.noise import Noise
from jaxmix.mixture.pytree import MixtureTree
from jaxmix.observations import Data
from jaxmix.tracing import any_in_batch, varying_like

_MISSING_BLOCK = 256
"""The rows at a time whose missing cells are integrated out, if their number is not known."""
_ATOMS = 2**32 - 1
"""Folded into a key. Folding in i can repeat part i of a split, and no split has this many."""


def component_log_probs(
    mixture: MixtureTree, data: Data, missing: int | None = 0, refined: int = True, **cells: int
) -> Float[Array, "n k"]:
    """For rows that lack at most `missing` cells. None looks, so complete data pays nothing.
    Several columns with `ends` need a number, and `intervals`: the most such cells in a row. Their
    last digits are dear, and a posterior can do without them.
    """
    family, named, p = mixture.family, mixture.components, data.widths[0]
    is_missing = jnp.isnan(data.values[:p])

    def of_any_row(row: Array) -> Array:
        return family.log_densities(named, Data(row[:, None], data.widths), p - 1)[:, 0]

    if missing is None and mixture.scale_matrix is not None:
        values = lax.cond(
            any_in_batch(is_missing.any()),
            lambda: lax.map(jax.checkpoint(of_any_row), data.values.T, batch_size=_MISSING_BLOCK).T,
            lambda: family.log_densities(named, data),
        )
    else:
        of_rows = family.refined_log_densities if refined else family.log_densities
        values = of_rows(named, data, missing or 0, **cells)
    return (values if missing == 0 else jnp.where(is_missing.all(0), jnp.nan, values)).T


def log_prob(
    mixture: MixtureTree, data: Data, missing: int | None = 0, **cells: int
) -> Float[Array, " n"]:
    top, terms = _scaled(*_joint(mixture, data, missing, **cells))
    return top + jnp.log(terms.sum(0))


def posterior(
    mixture: MixtureTree, data: Data, missing: int | None = 0, **cells: int
) -> Float[Array, "n labels"]:
    _, terms = _scaled(*_joint(mixture, data, missing, refined=False, **cells))
    return (terms / terms.sum(0)).T


def label(
    mixture: MixtureTree, data: Data, missing: int | None = 0, **cells: int
) -> Int[Array, " n"]:
    joint, factor = _joint(mixture, data, missing, refined=False, **cells)
    values = joint + jnp.log(factor)
    is_impossible = jnp.atleast_2d(mixture.family.is_outside(data)).any(0)
    return jnp.where(jnp.isnan(values).any(0) | is_impossible, -1, values.argmax(0))


def _joint(
    mixture: MixtureTree, data: Data, missing: int | None, **cells: int
) -> tuple[Float[Array, "labels n"], Float[Array, "labels 1"]]:
    """weight × density as exp(first) × second, for each component, then any atoms or noise."""
    log_prior, factor = _log_prior(mixture, data)
    joint = log_prior + component_log_probs(mixture, data, missing, **cells).T
    if mixture.noise:
        joints = joint, _log_uniform(mixture.noise, data)
        return jnp.vstack(joints), jnp.vstack([factor * mixture.remainder, mixture.noise.weight])
    if not mixture.atoms:
        return joint, factor
    is_possible, is_settled = atoms.matches(mixture.atoms, data)
    # Added, and not selected, so that a row with a missing covariate stays NaN.
    joints = joint + jnp.where(is_settled, -jnp.inf, 0), jnp.where(is_possible, 0, -jnp.inf)
    factors = factor * atoms.remainder(mixture.atoms), atoms.stacked(mixture.atoms)[1][:, None]
    return jnp.concatenate(joints), jnp.concatenate(factors)


def _log_uniform(noise: Noise, data: Data) -> Float[Array, " n"]:
    """Of the observed cells. An interval has its share of the box."""
    sides, x = (noise.high - noise.low)[:, None], data.x.T
    lengths = jnp.ones_like(x)
    if data.ends is not None:
        low, high = data.ends.clip(noise.low[:, None], noise.high[:, None])
        lengths = jnp.where(data.is_interval, high - low, 1)
    return jnp.where(jnp.isnan(x), 0, jnp.log(lengths / sides)).sum(0)


def _scaled(joint: Float[Array, "labels n"], factor: Array) -> tuple[Array, Array]:
    """The same as exp(top) × terms. A weight of 0 enters as a factor and not through its
    logarithm, so that the derivative in it is the finite ratio of two densities.
    """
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
    expected = mixture.family.mixture_mean(mixture.components, data, prior(mixture, data))
    if noise := mixture.noise:
        return mixture.remainder * expected + noise.weight * (noise.low + noise.high) / 2
    return _with_atoms(mixture, expected, lambda at: at)


def imputed(mixture: MixtureTree, data: Data, missing: int) -> Float[Array, "n p"]:
    """Each missing cell's mean, given the rest of its row."""
    is_missing, family = jnp.isnan(data.x), mixture.family
    is_empty = is_missing.all(1, keepdims=True)
    rows = data.with_x(jnp.where(is_empty, 0, data.x))
    chances = posterior(mixture, rows, missing)
    own = family.imputed(mixture.components, rows, missing)
    expected = (chances[:, : mixture.k, None] * own).sum(1)
    if mixture.atoms:
        expected += linalg.matmul(chances[:, mixture.k :], atoms.stacked(mixture.atoms)[0])
    if noise := mixture.noise:
        expected += chances[:, -1:] * (noise.low + noise.high) / 2
    return jnp.where(is_empty, mean(mixture, data), jnp.where(is_missing, expected, data.x))


def cdf(mixture: MixtureTree, data: Data) -> Float[Array, " n"]:
    below = (prior(mixture, data) * mixture.family.cdfs(mixture.components, data)).sum(1)
    if noise := mixture.noise:
        inside = ((data.x[:, 0] - noise.low) / (noise.high - noise.low)).clip(0, 1)
        return mixture.remainder * below + noise.weight * inside
    return _with_atoms(mixture, below, lambda at: at <= data.x[:, 0])


def _with_atoms(mixture: MixtureTree, expected: Array, function: Callable[[Array], Array]) -> Array:
    """The expectation of a function, given that under the components."""
    if not mixture.atoms:
        return expected
    of_atoms = sum(weight * function(value) for value, weight in mixture.atoms)
    return atoms.remainder(mixture.atoms) * expected + of_atoms


def quantile(mixture: MixtureTree, data: Data) -> Float[Array, " n"]:
    """The least x whose cdf reaches the level: an atom, or a quantile of the components."""
    if not mixture.atoms:
        return _smooth_quantile(mixture, data)
    level, (values, weights) = data.x, atoms.stacked(mixture.atoms)
    tops = jax.vmap(lambda at: cdf(mixture, data.with_x(jnp.full_like(level, at))), 0, 1)(values)
    jumps = (weights * (values == values.T)).sum(1)
    is_inside = (level > 0) & (level < 1)
    is_at = is_inside & (tops - jumps < level) & (level <= tops)
    precision, share = jnp.finfo(level.dtype), atoms.remainder(mixture.atoms)
    left = (level - (weights * (tops < level)).sum(1, keepdims=True)) / jnp.where(share, share, 1)
    left = jnp.where(is_inside, left.clip(precision.tiny, 1 - precision.epsneg), level)
    # Where an atom answers, a harmless level keeps the other branch's derivative finite.
    left = jnp.where(is_at.any(1, keepdims=True), 0.5, left)
    smooth = _smooth_quantile(mixture.without_atoms(), data.with_x(left))
    return jnp.where(is_at.any(1), values[is_at.argmax(1), 0], smooth)


def _smooth_quantile(mixture: MixtureTree, data: Data) -> Float[Array, " n"]:
    """Bisects on a sinh scale, which spans every float at a constant relative precision."""
    level, fixed = data.x[:, 0], lax.stop_gradient(mixture)
    precision = jnp.finfo(level.dtype)
    origin, unit = lax.stop_gradient(mixture.family.yardstick(fixed.components, data))

    def at(u: Array) -> Data:
        return data.with_x((origin + unit * jnp.sinh(u))[:, None])

    def halve(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        u, width = state
        return u + jnp.where(cdf(fixed, at(u)) < level, width, -width), width / 2

    first = varying_like(cdf(fixed, data), jnp.zeros_like(level)), jnp.log(precision.max) / 4
    root = at(lax.fori_loop(0, precision.nmant + 12, halve, first)[0])
    x = root.x[:, 0]
    if not mixture.family.are_discrete(1)[0]:
        # Zero in value, this Newton step gives the root its implicit derivative.
        excess = cdf(mixture, root) - level
        density = jnp.maximum(jnp.exp(log_prob(fixed, root)), precision.tiny)
        x -= (excess - lax.stop_gradient(excess)) / density
    ends = jnp.select([level == 0, level == 1], [-jnp.inf, jnp.inf], jnp.nan)
    return mixture.family.nearest(
        data.with_x(jnp.where((level > 0) & (level < 1), x, ends)[:, None])
    )


def draw(
    mixture: MixtureTree, data: Data, key: PRNGKeyArray, labels: Int[Array, " n"] | None = None
) -> tuple[Float[Array, "n p"], Int[Array, " n"]]:
    """One draw for each row, whose `x` is not read, and the component or atom that it came from."""
    label_key, noise_key = jax.random.split(key)
    if labels is None:
        uniform = uniforms(label_key, (len(data), 1), mixture.weights.dtype)
        labels = (jnp.cumsum(prior(mixture, data)[:, :-1], axis=1) <= uniform).sum(1)
    draws = mixture.family.draws(noise_key, mixture.components, labels, data)
    if noise := mixture.noise:
        shape = len(data), mixture.p + 1
        uniform = uniforms(jax.random.fold_in(noise_key, _ATOMS), shape, draws.dtype)
        is_noise, inside = uniform[:, 0] < noise.weight, uniform[:, 1:]
        draws = jnp.where(is_noise[:, None], noise.low + inside * (noise.high - noise.low), draws)
        return draws, jnp.where(is_noise, mixture.k, labels)
    if not mixture.atoms:
        return draws, labels
    # Atoms take over some rows, and the others are the draws of the components alone.
    values, weights = atoms.stacked(mixture.atoms)
    uniform = uniforms(jax.random.fold_in(noise_key, _ATOMS), (len(data), 1), weights.dtype)
    which = (jnp.cumsum(weights) <= uniform).sum(1)
    is_atom = which < len(weights)
    draws = jnp.where(is_atom[:, None], values.take(which, 0, mode="clip"), draws)
    return draws, jnp.where(is_atom, mixture.k + which, labels)

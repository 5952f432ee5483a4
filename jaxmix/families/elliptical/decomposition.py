"""The M-step of any covariance structure, which may be a traced value: the shapes and orientations
given the present volumes, and then the volumes. Each raises the likelihood, so one round serves.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxmix import linalg
from jaxmix.families.elliptical.structure import Structure
from jaxmix.linalg import Matrices

Shapes = tuple[Matrices, Float[Array, " k"]]
"""The Cholesky factors of matrices C with determinant 1, and each tr(C⁻¹ scatter) / p."""


@dataclasses.dataclass(frozen=True)
class Chosen:
    """One of some structures, on columns whose standardised unit was `unit` in the data."""

    among: tuple[Structure, ...]
    index: Any
    unit: Float[Array, " p"]

    def has(self, part: str, letter: str) -> Bool[Array, ""]:
        return jnp.asarray([getattr(each, part) == letter for each in self.among])[self.index]

    def alone(self, matrices: Matrices) -> Matrices:
        """What one component with this covariance would have."""
        variances, square = linalg.diagonal(matrices), self.unit**2
        spherical = (variances * square).mean(-1, keepdims=True) / square
        on_axes = linalg.from_diagonal(jnp.where(self.has("shape", "I"), spherical, variances))
        return jnp.where(self.has("orientation", "I"), on_axes, matrices)

    def roots(
        self, scatter: Matrices, count: Float[Array, " k"], now: Matrices, live: Bool[Array, " k"]
    ) -> Matrices:
        """The new Cholesky factors, from positive definite scatters and the factors `now`."""
        unit, identity = self.unit[:, None], np.eye(len(self.unit), dtype=now.dtype)
        scatter = jnp.where(live[:, None, None], unit * scatter * unit.T, identity)
        now = jnp.where(live[:, None, None], unit * now, identity)
        is_equal = self.has("volume", "E")
        weight = live * jnp.where(is_equal, 1, _geometric_mean(linalg.diagonal(now)) ** -2)
        step = _Step(scatter, weight, now, self.has("shape", "I"), self.has("shape", "E"))
        ways = [*dict.fromkeys(map(_way, self.among))]
        index = jnp.asarray([ways.index(_way(each)) for each in self.among])[self.index]
        shapes, size = lax.switch(index, [lambda way=way: way(step) for way in ways])
        pooled = (live * size).sum() / (live * count).sum()
        return jnp.sqrt(jnp.where(is_equal, pooled, size / count))[:, None, None] * shapes / unit


@dataclasses.dataclass(frozen=True)
class _Step:
    """Each public method minimises Σ weight · tr(C⁻¹ scatter) for some of the structures."""

    scatter: Matrices
    weight: Float[Array, " k"]
    now: Matrices
    is_round: Bool[Array, ""]
    has_equal_shapes: Bool[Array, ""]

    def on_columns(self) -> Shapes:
        shape, size = self._along(linalg.diagonal(self.scatter))
        return linalg.from_diagonal(jnp.sqrt(shape)), size

    def free(self) -> Shapes:
        root = linalg.cholesky(linalg.padded(self.scatter))
        radius = _geometric_mean(linalg.diagonal(root))
        return root / radius[:, None, None], radius**2

    def proportional(self) -> Shapes:
        root = linalg.cholesky(linalg.padded(self._pooled(self.scatter)))
        root /= _geometric_mean(linalg.diagonal(root))
        whitener = linalg.invert_lower(root)
        precision = linalg.matmul(whitener.mT, whitener)
        return root + 0 * self.scatter, (precision * self.scatter).sum((1, 2)) / len(root)

    def on_own_axes(self) -> Shapes:
        axes = linalg.eigh(self.scatter)[1]
        return self._on(axes, (axes * linalg.matmul(self.scatter, axes)).sum(1))

    def on_common_axes(self) -> Shapes:
        """The present matrices share their axes with any sum of them. One sweep of Flury and
        Gautschi's plane rotations improves those, with disjoint pairs of axes turning together.
        """
        present = linalg.matmul(self.now, self.now.mT)
        # Uneven factors, so that axes which any component tells apart stay apart.
        uneven = np.sqrt(np.arange(1, len(present) + 1, dtype=present.dtype))[:, None, None]
        axes = linalg.eigh(self._pooled(uneven * present))[1]
        columns = np.arange(len(axes))

        def turn(state: tuple[Array, Matrices], partner: Any) -> tuple[Any, None]:
            axes, scatter = state
            variances = self._positive(linalg.diagonal(scatter))
            precision = (self.weight * _geometric_mean(variances))[:, None] / variances
            gap = precision[:, partner] - precision
            across = (gap * scatter[:, columns, partner]).sum(0)
            along = (gap * (variances - variances[:, partner])).sum(0)
            angle = jnp.arctan(2 * across / jnp.where(along > 0, along, 1)) / 2

            def turned(matrix: Array) -> Array:
                return matrix * jnp.cos(angle) + matrix[..., partner] * jnp.sin(angle)

            return (turned(axes), turned(turned(scatter).mT)), None

        start = axes, linalg.matmul(axes.T, linalg.matmul(self.scatter, axes))
        (axes, scatter), _ = lax.scan(turn, start, _round_robin(len(axes)))
        return self._on(axes, linalg.diagonal(scatter))

    def _on(self, axes: Matrices, variances: Float[Array, "k p"]) -> Shapes:
        shape, size = self._along(self._positive(variances))
        matrices = linalg.matmul(axes * shape[:, None], axes.mT)
        return linalg.cholesky(linalg.padded(matrices)), size

    def _along(self, variances: Float[Array, "k p"]) -> tuple[Array, Float[Array, " k"]]:
        """The shapes and sizes, given the scatters along the axes."""
        shape = jnp.where(self.has_equal_shapes, self._pooled(variances), variances)
        shape = jnp.where(self.is_round, 1, shape / _geometric_mean(shape)[:, None])
        return shape, (variances / shape).mean(1)

    def _positive(self, variances: Float[Array, "k p"]) -> Float[Array, "k p"]:
        """None is truly below rounding's share of the least column's."""
        least = linalg.diagonal(self.scatter).min(1, keepdims=True)
        return jnp.maximum(variances, jnp.finfo(least.dtype).eps * least)

    def _pooled(self, each: Array) -> Array:
        return (each.T * self.weight).sum(-1).T


def _way(structure: Structure) -> Callable[[_Step], Shapes]:
    ways = {"VV": _Step.free, "EE": _Step.proportional}
    ways |= {"EV": _Step.on_own_axes, "VE": _Step.on_common_axes}
    return ways.get(structure.code[1:], _Step.on_columns)


def _geometric_mean(values: Array) -> Array:
    return jnp.exp(jnp.log(values).mean(-1))


def _round_robin(p: int) -> np.ndarray:
    """Each axis's partner in p rounds, in which every pair meets once. Some are their own."""
    return np.subtract.outer(np.arange(p), np.arange(p)).astype(np.int32) % p

"""Rules for the unit cube, over which all but the last side of a Gaussian box are integrated. An
open side makes the integrand singular at the cube's faces, so the nodes crowd there.
"""

import functools
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxmix.tracing import namespace

Rule = tuple[Float[np.ndarray, "sides-1 nodes"], Float[np.ndarray, " nodes"]]

_NODES, _MOST_NODES = {2: 32, 3: 64, 4: 128, 5: 256}, 512
"""By sides, for the rule that all rows share."""
_FLOAT32_NODES, _FLOAT32_NODES_OF_A_PAIR = 32, 8
_SMALLEST_EMBEDDED = 128
NODES_TO_CROWD = 4
"""For each dimension. With fewer, crowding wastes more nodes than it is worth."""


@functools.cache
def rule(sides: int, dtype: np.dtype | None) -> Rule:
    """Nodes and their weights. Independent sides (no dtype) need only one."""
    if dtype is None or sides == 1:
        return np.full((sides - 1, 1), 0.5), np.ones(1)
    if sides > 2:
        count = _NODES.get(sides, _MOST_NODES) if dtype == np.float64 else _FLOAT32_NODES
        return _lattice_rule(sides - 1, count)
    count = _NODES[2] if dtype == np.float64 else _FLOAT32_NODES_OF_A_PAIR
    x, w = np.polynomial.legendre.leggauss(count)
    weights = w * (1 - x**2) ** 2
    return 0.5 + (15 * x - 10 * x**3 + 3 * x**5)[None] / 16, weights / weights.sum()


def crowded(nodes: Any) -> tuple[Any, Any]:
    """A lattice needs a periodic integrand. This is Sidi's transformation, and its density."""
    xp, angle = namespace(nodes), 2 * np.pi * nodes
    return (angle - xp.sin(angle)) / (2 * np.pi), 1 - xp.cos(angle)


def folded(nodes: Any) -> tuple[Any, Any]:
    """The same by the tent map, which suits an integrand that is smooth up to the faces."""
    return 1 - abs(2 * nodes - 1), 1 + 0 * nodes


@functools.cache
def generating_vector(dimensions: int, count: int) -> Int[np.ndarray, " dimensions"]:
    """Its multiples modulo `count`, a power of 2, are a lattice, and so are those modulo each lower
    power. Each entry in turn keeps all their worst-case errors, Σ Π kernel less the size, nearest
    to the least. Over the powers of 5, those are circular correlations.
    """
    powers = np.ones(1, np.int64)
    while len(powers) < count // 4:
        powers = np.r_[powers, powers * pow(5, len(powers), count) % count]
    nodes = np.arange(count)
    kernel = 2 - 6 * nodes / count * (1 - nodes / count)
    vector, product, uses = [1], kernel, np.int8(powers == 1)
    for _ in range(1, dimensions):
        errors, worst = np.array([(product * kernel)[:: count // 2].sum()]), np.zeros(1)
        for size in 2 ** np.arange(2, count.bit_length()):
            odd = powers[: size // 4] % size * (count // size)
            spectrum = np.fft.rfft(kernel[odd]) * np.fft.rfft(product[odd]).conj()
            errors = np.resize(errors, len(odd)) + 2 * np.fft.irfft(spectrum, len(odd))
            if size >= min(count, _SMALLEST_EMBEDDED):
                excess = (errors - size) / (errors - size).min()
                worst = np.maximum(np.resize(worst, len(odd)), excess)
        # A small lattice may favour an entry that it already has, which would tie two sides.
        best = np.where(uses == uses.min(), worst.round(6), np.inf).argmin()
        uses[best] += 1
        vector.append(powers[best])
        product = product * kernel[nodes * vector[-1] % count]
    return np.array(vector)


def _lattice_rule(dimensions: int, count: int) -> Rule:
    """It is shifted off the cube's corners, and by a quarter step, which folding spaces evenly."""
    shifts = np.random.default_rng(0).integers(count, size=(dimensions, 1))
    steps = (np.outer(generating_vector(dimensions, count), np.arange(count)) + shifts) % count
    periodic = folded if count < NODES_TO_CROWD**dimensions else crowded
    nodes, density = periodic((steps + 0.25) / count)
    return nodes, density.prod(0) / density.prod(0).sum()

"""Rules for the unit cube, over which all but the last side of a Gaussian box are integrated. An
open side makes the integrand singular at the cube's faces, so the nodes crowd there.
"""

import functools

import numpy as np
from jaxtyping import Float

Rule = tuple[Float[np.ndarray, "sides-1 nodes"], Float[np.ndarray, " nodes"]]

EXACT_SIDES = 3
"""Up to so many, the product rule needs no refining, and is as good in any order of them."""
_NODES_PER_SIDE = {np.dtype(np.float64): {2: 32, 3: 24}, np.dtype(np.float32): {2: 8, 3: 5}}
_LATTICES = {4: (131, 2029), 5: (269, 4093), 6: (509, 16381), 7: (509, 65371)}
"""By sides, the nodes that steer a fit, and those that give six digits. With many more sides,
that would take a million. Each is a prime of which 2 is a primitive root.
"""
_FLOAT32_LATTICE = 29
_NODES_TO_CROWD = 4
"""For each dimension. With fewer, crowding wastes more nodes than it is worth."""


@functools.cache
def rule(sides: int, dtype: np.dtype | None) -> Rule:
    """Nodes and their weights. Independent sides (no dtype) need only one."""
    if dtype is None or sides == 1:
        return np.full((sides - 1, 1), 0.5), np.ones(1)
    if sides > EXACT_SIDES:
        count = _nodes(sides)[0] if dtype == np.float64 else _FLOAT32_LATTICE
        return _lattice_rule(sides - 1, count)
    x, w = np.polynomial.legendre.leggauss(count := _NODES_PER_SIDE[dtype][sides])
    grid = np.indices([count] * (sides - 1)).reshape(sides - 1, -1)
    nodes, density = (0.5 + (15 * x - 10 * x**3 + 3 * x**5) / 16), w * (1 - x**2) ** 2
    weights = density[grid].prod(0)
    return nodes[grid], weights / weights.sum()


@functools.cache
def fine_rule(sides: int) -> Rule:
    return _lattice_rule(sides - 1, _nodes(sides)[1])


def _nodes(sides: int) -> tuple[int, int]:
    return _LATTICES[min(sides, max(_LATTICES))]


def _lattice_rule(dimensions: int, count: int) -> Rule:
    """A lattice needs a periodic integrand: by Sidi's transformation, or else by folding. Its nodes
    are shifted by a quarter step, which folding spaces evenly.
    """
    x = np.arange(count) / count
    if count < _NODES_TO_CROWD**dimensions:
        nodes = 1 - abs(2 * (_lattice(dimensions, 3 * (x * x - x) + 0.5) + 0.25) / count - 1)
        return nodes, np.full(count, 1 / count)
    angle = 2 * np.pi * (_lattice(dimensions, 1 - 30 * (x * x - x) ** 2) + 0.25) / count
    weights = (1 - np.cos(angle)).prod(0)
    return (angle - np.sin(angle)) / (2 * np.pi), weights / weights.sum()


def _lattice(dimensions: int, kernel: Float[np.ndarray, " count"]) -> np.ndarray:
    """The multiples of one vector, modulo the count. Each entry in turn minimises the worst-case
    error Σ Π (1 + kernel), which over the powers of 2 is a circular correlation.
    """
    count = len(kernel)
    powers = np.array([pow(2, i, count) for i in range(count - 1)])
    spectrum, nodes = np.fft.rfft(kernel[powers]), [np.arange(count)]
    for _ in range(1, dimensions):
        so_far = np.fft.rfft((1 + kernel[nodes]).prod(0)[powers])
        errors = np.fft.irfft(spectrum * so_far.conj())
        nodes.append(nodes[0] * powers[errors[: count // 2].argmin()] % count)
    return np.array(nodes)

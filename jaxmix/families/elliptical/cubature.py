"""Rules for the unit cube, over which all but the last side of a Gaussian box are integrated. An
open side makes the integrand singular at the cube's faces, so the nodes crowd there.
"""

import functools

import numpy as np
from jaxtyping import Float

Rule = tuple[Float[np.ndarray, "sides-1 nodes"], Float[np.ndarray, " nodes"]]

_NODES_PER_SIDE = {np.dtype(np.float64): {2: 32, 3: 24}, np.dtype(np.float32): {2: 8, 3: 5}}
_SMOOTH_LATTICE, _MOST_SMOOTH = 2039, 5
"""Its nodes, and the most sides that it serves. With more, crowding wastes too many nodes."""
_FOLDED_LATTICE = {np.dtype(np.float64): 509, np.dtype(np.float32): 31}


@functools.cache
def rule(sides: int, dtype: np.dtype | None) -> Rule:
    """Nodes and their weights. Independent sides (no dtype) need only one."""
    if dtype is None or sides == 1:
        return np.full((sides - 1, 1), 0.5), np.ones(1)
    if count := _NODES_PER_SIDE[dtype].get(sides):
        x, w = np.polynomial.legendre.leggauss(count)
        grid = np.indices([count] * (sides - 1)).reshape(sides - 1, -1)
        nodes, density = (0.5 + (15 * x - 10 * x**3 + 3 * x**5) / 16), w * (1 - x**2) ** 2
        nodes, weights = nodes[grid], density[grid].prod(0)
    elif sides <= _MOST_SMOOTH and dtype == np.float64:  # Sidi's transformation.
        angle = 2 * np.pi * _korobov(sides - 1, _SMOOTH_LATTICE)
        nodes, weights = (angle - np.sin(angle)) / (2 * np.pi), (1 - np.cos(angle)).prod(0)
    else:
        nodes = 1 - abs(2 * _korobov(sides - 1, _FOLDED_LATTICE[dtype]) - 1)
        weights = np.ones(nodes.shape[1])
    return nodes, weights / weights.sum()


def _korobov(dimensions: int, count: int) -> Float[np.ndarray, "dimensions count"]:
    """The multiples of (1, a, a², …) / count, for the a with the least worst-case error over smooth
    periodic functions. They are shifted by a quarter step, which folding spaces evenly.
    """

    def lattice(a: int) -> np.ndarray:
        return np.outer([pow(a, j, count) for j in range(dimensions)], np.arange(count)) % count

    x = np.arange(count) / count
    kernel = 1 + 6 * (x * x - x + 1 / 6)
    best = min(range(2, count // 2), key=lambda a: kernel[lattice(a)].prod(0).sum())
    return (lattice(best) + 0.25) / count

"""Which orders a table of finitely many outcomes can tell apart."""

import functools
import math
from typing import Any

import numpy as np

from jaxmix.observations import Data
from jaxmix.tracing import namespace

_MOST_CELLS = 256
"""In the table whose Jacobian is examined."""


def is_identified(k: Any, sizes: Any, outcomes: list[Any], data: Data) -> Any:
    """An order needs no more parameters (`sizes`) than the table has free cells, at all the
    distinct values of the covariates together. `outcomes` has the numbers of values of each
    block's columns: a tuple for categories, and an array for counts. NumPy or JAX.
    """
    if any(isinstance(each, np.ndarray) and np.isinf(each).any() for each in outcomes):
        return True
    xp, given = namespace(data), [data.values[data.widths[0] :]]
    given += [] if data.offset is None else [data.offset]
    settings, patterns = xp.concatenate(given), 1
    if len(settings):
        mixed = (np.exp(np.sin(np.arange(len(settings))))[:, None] * settings).sum(0)
        patterns = 1 + (xp.diff(xp.sort(mixed)) != 0).sum()
    cells = xp.exp(xp.minimum(sum(xp.log(xp.asarray(each, float)).sum() for each in outcomes), 30))
    is_counted = (k == 1) | (sizes <= patterns * (xp.round(cells) - 1))
    levels = [each for each in outcomes if isinstance(each, tuple)]
    if len(settings) or len(levels) < len(outcomes):
        return is_counted
    return is_counted & (k <= _most_classes(sum(levels, ())))


@functools.cache
def _most_classes(levels: tuple[int, ...]) -> float:
    """Of latent classes. Counting allows too many for some tables, such as any of two columns, or
    three classes in four binary ones. So ask that the Jacobian of the
    cells' probabilities have full rank, at a random point.
    """
    if sum(count > 1 for count in levels) < 3:
        return 1
    if math.prod(levels) > _MOST_CELLS:
        return math.inf
    rng, rows = np.random.default_rng(0), np.empty((0, math.prod(levels)))
    for k in range(1, _MOST_CELLS):
        point = [rng.normal(size=(1, count)) for count in levels]
        for j, count in enumerate(levels):
            moved: list[Any] = [*point[:j], np.eye(count)[bool(j) :], *point[j + 1 :]]
            rows = np.vstack([rows, functools.reduce(np.kron, moved)])
        if len(rows) > rows.shape[1] or np.linalg.matrix_rank(rows) < len(rows):
            return k - 1
    return math.inf

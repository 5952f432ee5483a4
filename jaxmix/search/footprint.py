"""The memory that the parts of a search work in, from their shapes. The small factors count the
arrays of each shape that XLA holds at once; `tests/engine/test_memory.py` holds them to that.
"""

import math

import numpy as np

from jaxmix.families.elliptical import cubature, steering
from jaxmix.families.model import Model
from jaxmix.search.settings import STARTS
from jaxmix_kernels import Layout


def starts_at_once(starts: int) -> int:
    """Equal blocks, whatever the memory, so that a fit does not depend on it."""
    return math.ceil(starts / math.ceil(starts / STARTS.side_by_side))


def of_row(model: Model, k: int, layout: Layout, itemsize: int) -> int:
    """For each row, in one fit's E-step."""
    form = model.form
    columns, gate = sum(form.widths), form.widths[2]
    if layout == "matmul":
        numbers = k * (6 + 2 * gate) + of_features(model, 1, 1)
    else:
        numbers = k * (4 + _copies(model) * columns) + 2 * (sum(form.widths[1:]) + 1) ** 2
    if model.coreset is None:  # Each row's score is formed by autodiff.
        numbers += 4 * k * model.size
    if form.needs_cdf:  # A box's gradient at a block of nodes, or its value at all the fixed ones.
        sides, dtype = max(form.intervals, 1), np.dtype(f"f{itemsize}")
        nodes = len(cubature.rule(sides, dtype)[1])
        of_nodes = max(48 * min(steering.BLOCK[dtype.name], nodes), 6 * nodes)
        numbers += k * sides * (of_nodes + 8 * (form.missing + sides) * columns)
    return numbers * itemsize


def of_candidate(model: Model, rows: int, itemsize: int) -> int:
    """For halving one component, or for starting or ranking one new one."""
    return (2 + _copies(model) * sum(model.form.widths)) * rows * itemsize


def of_features(model: Model, rows: int, itemsize: int) -> int:
    """For the products of each pair of columns, which all components share."""
    size = sum(model.form.widths) + 1
    return 2 * size * (size // 2 + 1) * rows * itemsize


def of_place(model: Model, k: int) -> int:
    """For finding where one component sorts among the others, in every order at once."""
    return 16 * k**2 * model.size


def _copies(model: Model) -> int:
    """Of a row, for each component: its residual, whitened and weighted, and its missing axes."""
    return 4 + 3 * model.form.missing

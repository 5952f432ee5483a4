"""The weights that bring given normal components nearest in L2 to a density estimate."""

from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr

from jaxmix.checks import require_flag
from jaxmix.families import Gaussian
from jaxmix.host.inputs import as_dataset
from jaxmix.mixture import Mixture
from jaxmix.mixture.evaluation import in_float64
from jaxmix.pseudo.bandwidth import (
    Bandwidth,
    Column,
    bandwidth_at,
    check_bandwidth,
    window_bandwidth,
)
from jaxmix.pseudo.objectives import gram, normal
from jaxmix.search.plan import MAX_K
from jaxmix.solvers.simplex import simplex_qp
from jaxmix.tables import DataError

PerComponent = Float[np.ndarray, " k"]

# Any other density is integrated over these cells, in each component's standard deviations.
_EDGES = np.linspace(-8, 8, 2**14 + 1)


def l2_weights(
    x: Any,
    loc: Any,
    scale: Any,
    bandwidth: Bandwidth = None,
    *,
    sample_weight: Any = None,
    constrained: bool = True,
) -> PerComponent:
    """The weights w that minimise ‖Σ w_i N(loc_i, scale_i²) − f‖², in float64.

    Args:
        x: data, of which f is the Gaussian kernel estimate. Or f itself: the (heights, edges) of
            `np.histogram`, a `Mixture`, anything else with a `cdf` method, or a density function.
        bandwidth: the kernel's standard deviation, or a function of n that gives it; by default,
            `default_bandwidth(x)`.
        constrained: if False, the DUDE weights A⁻¹b, which may be negative and need not sum to 1.
    """
    loc, scale = _components(loc, scale)
    check_bandwidth(bandwidth)
    require_flag("constrained", constrained)
    if not (callable(x) or hasattr(x, "cdf") or _is_histogram(x)):
        values, counts = _sample(x, sample_weight)
        width = bandwidth_at(bandwidth, counts.sum()) or _chosen(values, counts)
        b = _of_normals(values, width**2, counts, loc, scale)
    elif bandwidth is not None or sample_weight is not None:
        raise ValueError("x is already a density, so leave out bandwidth and sample_weight.")
    else:
        b = _of_density(x, loc, scale)
    A = gram(loc, scale**2)
    if constrained:
        with in_float64():
            return np.array(simplex_qp(A, b))
    root = np.sqrt(scale)  # Evens the diagonal, so that only true coincidence counts as singular.
    return root * np.linalg.lstsq(root[:, None] * A * root, root * b)[0]


def default_bandwidth(x: Any, sample_weight: Any = None) -> float:
    """The length of the shortest interval that holds √n rows, and two distinct values."""
    return _chosen(*_sample(x, sample_weight))


def _chosen(values: Column, counts: Column) -> float:
    if values.min() == values.max():
        raise DataError(f"The data is always {values[0]:g}, so give a bandwidth.")
    order = values.argsort()
    return float(window_bandwidth(values[order], counts[order]))


def _components(loc: Any, scale: Any) -> tuple[PerComponent, PerComponent]:
    loc, scale = np.asarray(loc, float), np.asarray(scale, float)
    if loc.ndim != 1 or scale.shape not in ((), loc.shape) or not 1 <= len(loc) <= MAX_K:
        raise ValueError(
            f"Give loc and scale one number for each of 1 to {MAX_K} components, not the shapes "
            f"{loc.shape} and {scale.shape}."
        )
    if not (np.isfinite(loc) & (scale > 1e-150) & (scale < 1e150)).all():
        raise ValueError("Every loc must be finite, and every scale between 1e-150 and 1e150.")
    return loc, np.broadcast_to(scale, loc.shape)


def _sample(x: Any, sample_weight: Any) -> tuple[Column, Column]:
    """The rows that count, and their weights."""
    data = as_dataset(x, sample_weight=sample_weight)
    if data.widths[0] != 1:
        raise DataError(f"The data must be univariate, but it has {data.widths[0]} columns.")
    values, counts = data.values[0], data.counts
    kept = ~np.isnan(values) & (counts > 0)
    if not kept.any():
        raise DataError("There are no rows: the data is empty, all missing, or all of weight 0.")
    if np.isinf(values[kept]).any():
        raise DataError("There is an infinity in the data. Remove it, or make it NaN.")
    return values[kept], counts[kept]


def _is_histogram(x: Any) -> bool:
    return isinstance(x, tuple) and len(x) == 2 and all(np.ndim(part) == 1 for part in x)


def _of_normals(
    centres: Column, variances: Any, counts: Column, loc: PerComponent, scale: PerComponent
) -> PerComponent:
    """b, a component at a time, so that long data needs no (k, n) array."""
    kernels = (normal(centres - m, variances + s**2) for m, s in zip(loc, scale, strict=True))
    return np.array([np.average(kernel, weights=counts) for kernel in kernels])


def _of_density(f: Any, loc: PerComponent, scale: PerComponent) -> PerComponent:
    loc_column, scale_column = loc[:, None], scale[:, None]
    if _is_histogram(f):
        heights, edges = _histogram(*f)
        edges = (edges - loc_column) / scale_column
    elif isinstance(f, Mixture) and f.widths != (1, 0, 0):
        raise ValueError("The mixture must be univariate, with no covariates or concomitants.")
    elif isinstance(f, Mixture) and isinstance(f.family, Gaussian):
        centres, scales, counts = (np.asarray(part, float) for part in (f.loc, f.scale, f.weights))
        return _of_normals(centres, scales**2, counts, loc, scale)
    else:
        edges, grid = _EDGES, loc_column + scale_column * _EDGES
        if hasattr(f, "cdf"):
            heights = np.diff(np.reshape(f.cdf(grid.ravel()), grid.shape)) / np.diff(grid)
        else:
            middles = (grid[:, 1:] + grid[:, :-1]) / 2
            heights = np.reshape(f(middles.ravel()), middles.shape)
        if not np.isfinite(heights).all():
            raise ValueError("The density must be finite within 8 scales of every loc.")
    return (heights * np.diff(ndtr(edges))).sum(1)


def _histogram(heights: Any, edges: Any) -> tuple[Column, Column]:
    """Heights that integrate to 1. Integers are counts, and floats are already per unit length."""
    heights, edges = np.asarray(heights), np.asarray(edges, float)
    widths = np.diff(edges)
    if len(widths) != len(heights) or not ((widths > 0) & (widths < np.inf)).all():
        raise ValueError("A histogram is (heights, edges), with one more edge, in rising order.")
    if not ((heights >= 0).all() and 0 < heights.sum() < np.inf):
        raise ValueError("A histogram's heights must be finite, at least 0, and not all 0.")
    heights = heights / widths if heights.dtype.kind in "iu" else heights
    return heights / (heights * widths).sum(), edges

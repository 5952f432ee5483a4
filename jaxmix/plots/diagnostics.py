"""How well a mixture describes the data."""

from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from scipy import special

from jaxmix.families import Columnwise, Elliptical
from jaxmix.plots import style
from jaxmix.plots.margins import Margin
from jaxmix.plots.scene import Model, Scene
from jaxmix.results.rows import ends_of

_NEGLIGIBLE = 0.01


def qq(model: Model | Scene, x: Any = None, *, ax: Axes | None = None, **given: Any) -> Axes:
    """Each row's quantile under the model, on a normal scale. A good fit follows the diagonal.

    With several columns, it is the quantile of a complete row's distance from a component. Where
    cells are intervals or rows are truncated, distances have no known law, and it is that of each
    cell in its own column, as it is for independent columns. An interval or a count takes a random
    quantile among those that it covers. The rows on atoms fit by construction, and are left out.
    """
    scene = Scene.of(model, x, **given).points
    if not has_qq(scene):
        raise ValueError(
            "qq needs a built-in family's distribution function, and no categories; use "
            "plots.density."
        )
    ax = style.axes_or_new(ax)
    by_cell = scene.mixture.p == 1 or scene.rows.ends is not None or scene.truncation is not None
    if isinstance(scene.mixture.family, Columnwise):
        each = (_cell_levels(scene.of_column(column)) for column in range(scene.mixture.p))
        by_cell, (levels, weight) = True, map(np.concatenate, zip(*each, strict=True))
    else:
        levels, weight = _cell_levels(scene) if by_cell else _distance_levels(scene)
    order = levels.argsort()
    levels, weight = levels[order].clip(1e-15, 1 - 1e-15), weight[order]
    expected = (weight.cumsum() - weight / 2) / weight.sum()
    ax.axline((0, 0), slope=1, color=style.DATA, zorder=0)
    area = 10 * np.minimum(weight, 1)
    ax.scatter(special.ndtri(expected), special.ndtri(levels), area, style.INK, linewidths=0)
    title = "Q–Q plot" if by_cell else "Q–Q plot of distances"
    return style.label(ax, "expected normal score", "observed normal score", title)


def has_qq(scene: Scene) -> bool:
    family = scene.mixture.family
    return isinstance(family, Elliptical | Columnwise) and not family.reading.has_categories


def _cell_levels(scene: Scene) -> tuple[Float[np.ndarray, " m"], Float[np.ndarray, " m"]]:
    """Randomised quantile residuals, which are uniform under the model."""
    rows, levels = scene.rows, []
    uniform = np.random.default_rng(0).uniform(size=rows.x.T.shape)
    for column, (low, high) in enumerate(ends_of(rows).swapaxes(0, 1)):
        margin = Margin.of(scene.mixture, column, scene.truncation)
        first, last = (
            function(np.where(np.isnan(end), 0, end), **rows.given)
            for function, end in ((margin.below, low), (margin.cdf, high))
        )
        levels.append(np.where(np.isnan(low), np.nan, first + uniform[column] * (last - first)))
    is_seen = ~np.isnan(levels)
    return np.array(levels)[is_seen], np.broadcast_to(scene.weight, is_seen.shape)[is_seen]


def _distance_levels(scene: Scene) -> tuple[Float[np.ndarray, " m"], Float[np.ndarray, " m"]]:
    """A row counts towards each component by its posterior; a hard label would cut off tails."""
    mixture, p = scene.mixture, scene.mixture.p
    offsets = np.asarray(scene.rows.x).T - mixture.loc[..., None]
    squares = (np.linalg.solve(np.linalg.cholesky(mixture.scale_matrix), offsets) ** 2).sum(1).T
    levels = (
        special.chdtr(p, squares)
        if mixture.df is None
        else special.fdtr(p, mixture.df, squares / p)
    )
    posterior = scene.posterior[:, : mixture.k]
    counts = np.isfinite(levels) & (posterior > _NEGLIGIBLE)
    return levels[counts], (posterior * scene.weight[:, None])[counts]

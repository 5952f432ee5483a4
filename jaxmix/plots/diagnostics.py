"""How well a mixture describes the data."""

from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from scipy import special

from jaxmix.families import Elliptical
from jaxmix.plots import style
from jaxmix.plots.scene import Model, Scene

_NEGLIGIBLE = 0.01


def qq(model: Model | Scene, x: Any = None, *, ax: Axes | None = None, **given: Any) -> Axes:
    """Each row's quantile under the model, on a normal scale. A good fit follows the diagonal.

    With several columns, it is the quantile of a complete row's distance from a component.
    """
    scene = Scene.of(model, x, **given).points
    if not isinstance(scene.mixture.family, Elliptical):
        raise ValueError("qq needs a built-in family's distribution function; use plots.density.")
    ax = style.axes_or_new(ax)
    if scene.mixture.p == 1:
        levels, weight = scene.mixture.cdf(scene.rows.x, **scene.rows.given), scene.weight
    else:
        levels, weight = _distance_levels(scene)
    order = levels.argsort()
    levels, weight = levels[order].clip(1e-15, 1 - 1e-15), weight[order]
    expected = (weight.cumsum() - weight / 2) / weight.sum()
    ax.axline((0, 0), slope=1, color=style.DATA, zorder=0)
    area = 10 * np.minimum(weight, 1)
    ax.scatter(special.ndtri(expected), special.ndtri(levels), area, style.INK, linewidths=0)
    title = "Q–Q plot" if scene.mixture.p == 1 else "Q–Q plot of distances"
    return style.label(ax, "expected normal score", "observed normal score", title)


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
    counts = np.isfinite(levels) & (scene.posterior > _NEGLIGIBLE)
    return levels[counts], (scene.posterior * scene.weight[:, None])[counts]

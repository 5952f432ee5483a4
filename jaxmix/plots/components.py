"""Pictures of the components over the data."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from scipy import special

from jaxmix.families import Elliptical
from jaxmix.mixture import Mixture
from jaxmix.plots import style
from jaxmix.plots.scene import Model, Scene

MOST_PAIRED = 5


def density(
    model: Model | Scene,
    x: Any = None,
    *,
    column: int | str = 0,
    bins: Any = None,
    ax: Axes | None = None,
    **given: Any,
) -> Axes:
    """The mixture's density and its weighted components, over a histogram of one column."""
    scene = Scene.of(model, x, **given)
    mixture, column = scene.mixture, scene.position(column)
    if scene.rows.covariates is not None:
        raise ValueError("A regression has no one density; use plots.regression.")
    ax = style.axes_or_new(ax)
    is_seen = ~np.isnan(scene.rows.x[:, column])
    values = np.asarray(scene.rows.x[is_seen, column])
    _, edges, _ = ax.hist(
        values,
        _edges(values).tolist() if bins is None else bins,
        weights=scene.weight[is_seen],
        density=True,
        color=style.DATA,
    )
    if mixture.widths[2]:  # Over all the rows, the weights are at their average.
        parameters = {name: value for name, value in mixture.parameters.items() if name != "gate"}
        mixture = Mixture(mixture.family, **parameters)
    if isinstance(mixture.family, Elliptical):
        mixture = mixture if mixture.p == 1 else mixture.marginal(column)
        # Points around each component, so that a narrow one is not stepped over.
        close = mixture.loc + mixture.scale * np.linspace(-4, 4, 41)[:, None]
        grid = np.union1d(np.linspace(edges[0], edges[-1], 400), close.clip(edges[0], edges[-1]))
    else:  # Another family may live on the whole numbers, so stay where the data is.
        grid = np.unique(scene.points.rows.x)
    if mixture.p == 1:
        total = np.exp(mixture.log_prob(grid[:, None]))
        for j, share in enumerate(mixture.predict_proba(grid[:, None]).T):
            ax.fill_between(grid, total * share, color=style.colour(j), alpha=0.35, linewidth=0)
            ax.plot(grid, total * share, color=style.colour(j), label=_name(mixture, j))
        ax.plot(grid, total, color=style.INK, linewidth=1, label="mixture")
    for atom in scene.atoms:
        place = np.ravel(atom.value)[column]
        ax.axvline(
            place, ymax=0.7, color=style.INK, linestyle=":", label=f"atom ({atom.weight:.0%})"
        )
    if scene.mixture.p == 1:
        style.legend(ax)
    return style.label(ax, scene.names()[column], "density", scene.title)


def ellipses(
    model: Model | Scene,
    x: Any = None,
    *,
    columns: Sequence[int | str] = (0, 1),
    level: float = 0.95,
    ax: Axes | None = None,
    **given: Any,
) -> Axes:
    """Two columns coloured by component, with ellipses that hold `level` of each component."""
    scene = Scene.of(model, x, **given)
    mixture = scene.mixture
    if mixture.p == 1 or len(columns) != 2 or not 0 < level < 1:
        raise ValueError(
            "ellipses needs two columns and 0 < level < 1; for one, use plots.density."
        )
    pair = [scene.position(column) for column in columns]
    ax = style.axes_or_new(ax)
    _scatter(ax, scene.points, *np.asarray(scene.points.rows.x)[:, pair].T)
    if isinstance(mixture.family, Elliptical):
        plane, angles = mixture.marginal(pair), np.linspace(0, 2 * math.pi, 120)
        circle = np.array([np.cos(angles), np.sin(angles)])
        for j, root in enumerate(np.linalg.cholesky(plane.scale_matrix)):
            if plane.df is None:
                square = special.chdtri(2, 1 - level)
            else:
                square = 2 * special.fdtri(2, plane.df[j], level)
            outline = plane.loc[j][:, None] + math.sqrt(square) * root @ circle
            ax.plot(*outline, color=style.colour(j), label=_name(mixture, j))
    for atom in scene.atoms:
        ax.scatter(*atom.value[pair], marker="x", color=style.INK)
    return style.label(ax, scene.names()[pair[0]], scene.names()[pair[1]], scene.title)


def pairs(
    model: Model | Scene,
    x: Any = None,
    *,
    columns: Sequence[int | str] | None = None,
    axes: Any = None,
    **given: Any,
) -> np.ndarray:
    """`ellipses` for each pair of columns (by default the first five), and `density` for each."""
    scene = Scene.of(model, x, **given)
    columns = range(min(scene.mixture.p, MOST_PAIRED)) if columns is None else columns
    size = len(columns)
    if axes is None:
        import matplotlib.pyplot as plt

        options: dict[str, Any] = {"squeeze": False, "layout": "constrained"}
        axes = plt.subplots(size, size, figsize=(2 * size, 2 * size), **options)[1]
    if np.shape(axes) != (size, size):
        raise ValueError(f"Give {size} × {size} axes for these columns, not {np.shape(axes)}.")
    for (i, j), ax in np.ndenumerate(axes):
        if j > i:
            ax.set_visible(False)
            continue
        if i == j:
            density(scene, column=columns[i], ax=ax).set_yticks([])
        else:
            ellipses(scene, columns=(columns[j], columns[i]), ax=ax).sharex(axes[j, j])
        ax.set_title("")
        ax.label_outer()
    return axes


def regression(
    model: Model | Scene,
    x: Any = None,
    *,
    covariate: int | str = 0,
    ax: Axes | None = None,
    **given: Any,
) -> Axes:
    """Each component's line against one covariate, with a band of ± 2 scales.

    Other covariates are held at their means, and each point is moved there along its own line.
    """
    scene = Scene.of(model, x, **given)
    mixture, points = scene.mixture, scene.points
    if mixture.coef is None:
        raise ValueError("This mixture has no covariates; use plots.density or plots.ellipses.")
    shown, names = scene.position(covariate, "covariates"), scene.names("covariates")
    ax = style.axes_or_new(ax)
    covariates, slopes = np.asarray(points.rows.covariates), mixture.coef[:, 1:]
    is_held = np.arange(len(names)) != shown
    means = np.average(covariates, 0, points.weight) * is_held
    shift = (slopes[points.labels] * (covariates * is_held - means)).sum(1)
    _scatter(ax, points, covariates[:, shown], points.rows.x[:, 0] - shift)
    ends = np.array([covariates[:, shown].min(), covariates[:, shown].max()])
    limits = ax.get_ylim()
    for j, scale in enumerate(mixture.scale):
        line = mixture.coef[j, 0] + slopes[j] @ means + slopes[j, shown] * ends
        band = line - 2 * scale, line + 2 * scale
        ax.fill_between(ends, *band, color=style.colour(j), alpha=0.15, linewidth=0)
        ax.plot(ends, line, color=style.colour(j), label=_name(mixture, j))
    ax.set_ylim(limits)
    style.legend(ax)
    held = ", other covariates at their means" * (len(names) > 1)
    return style.label(ax, names[shown], scene.names()[0] + held, scene.title)


def _name(mixture: Mixture, component: int) -> str:
    return f"{component} ({mixture.weights[component]:.0%})"


def _scatter(ax: Axes, points: Scene, across: Any, up: Any) -> None:
    """A point's area is its weight."""
    palette = to_rgba_array([style.colour(j) for j in range(points.mixture.k)])
    area = np.clip(3000 / len(up), 3, 12) * points.weight / points.weight.mean()
    ax.scatter(across, up, area, palette[points.labels], alpha=0.7, linewidths=0)


def _edges(values: Float[np.ndarray, " n"]) -> Float[np.ndarray, " bins"]:
    """On rounded data, every bin holds the same number of steps, or the bars would be ragged."""
    distinct = np.unique(values)
    step = np.diff(distinct).min() if len(distinct) > 1 else 1.0
    width = np.ptp(distinct) / np.clip(1.3 * math.sqrt(len(values)), 10, 80)
    width = step * max(round(width / step), 1)
    return (
        distinct[0] - step / 2 + width * np.arange(np.ceil((np.ptp(distinct) + step) / width) + 1)
    )

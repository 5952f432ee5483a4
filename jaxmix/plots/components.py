"""Pictures of the components over the data."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from scipy import special

from jaxmix.families import Columnwise, Elliptical
from jaxmix.host.ties import Tally
from jaxmix.mixture import Mixture
from jaxmix.mixture.atoms import Atom, remainder
from jaxmix.plots import style
from jaxmix.plots.columns import Curves, curves, frequencies
from jaxmix.plots.histograms import histogram
from jaxmix.plots.margins import Margin
from jaxmix.plots.scene import Model, Scene
from jaxmix.results.rows import ends_of

MOST_PAIRED = 5
_MOST_SCORES = 20


def density(
    model: Model | Scene,
    x: Any = None,
    *,
    column: int | str = 0,
    bins: Any = None,
    ax: Axes | None = None,
    **given: Any,
) -> Axes:
    """The mixture's density and its weighted components, over a histogram of one column.

    Counts and categories get bars. An atom is a stem, whose share of the axes' height is its
    weight.
    """
    scene = Scene.of(model, x, **given)
    mixture, column = scene.mixture, scene.position(column)
    is_columnwise = isinstance(mixture.family, Columnwise)
    if scene.rows.covariates is not None and not is_columnwise:
        raise ValueError("A regression has no one density; use plots.regression.")
    ax = style.axes_or_new(ax)
    (frequencies if is_columnwise else _densities)(scene, column, bins, ax)
    for atom, looks in _atoms(mixture):
        # A probability has no height as a density, so the whole axis stands for 1.
        place = np.ravel(atom.value)[column]
        ax.axvline(place, ymax=atom.weight, marker="D", markevery=[1], linewidth=2, **looks)
    _mark_truncation(ax.axvline, scene, column)
    if scene.mixture.p == 1:
        style.legend(ax)
    what = "probability" if mixture.family.are_discrete(mixture.p)[column] else "density"
    return style.label(ax, scene.names()[column], what, scene.title)


def _densities(scene: Scene, column: int, bins: Any, ax: Axes) -> None:
    mixture = scene.mixture
    if mixture.widths[2]:  # Over all the rows, the weights are at their average.
        parameters = {name: value for name, value in mixture.parameters.items() if name != "gate"}
        mixture = Mixture(mixture.family, **parameters)
    is_elliptical = isinstance(mixture.family, Elliptical)
    has_margin = is_elliptical or mixture.p == 1
    margin = Margin.of(mixture, column, scene.truncation) if has_margin else None
    edges = histogram(ax, scene, column, bins, margin)
    if is_elliptical:
        own = mixture if mixture.p == 1 else mixture.marginal(column)
        # Points around each component, so that a narrow one is not stepped over.
        close = own.loc + own.scale * np.linspace(-4, 4, 41)[:, None]
        grid = np.union1d(np.linspace(edges[0], edges[-1], 400), close.clip(edges[0], edges[-1]))
    else:  # Another family may live on the whole numbers, so stay where the data is.
        grid = np.unique(scene.points.rows.x)
    if margin is not None:
        grid = np.unique(grid.clip(*margin.ends))
        heights = remainder(mixture.atoms) * margin.densities(grid)
        for j, (height, colour) in enumerate(zip(heights.T, style.colours(mixture), strict=False)):
            ax.fill_between(grid, height, color=colour, alpha=0.35, linewidth=0)
            ax.plot(grid, height, color=colour, label=style.name(mixture, j))
        ax.plot(grid, np.nansum(heights, 1), color=style.INK, linewidth=1, label="mixture")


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
    across, up = _jittered(np.asarray(scene.points.rows.x)[:, pair].T)
    _scatter(ax, scene.points, across, up, pair)
    if isinstance(mixture.family, Elliptical):
        plane, angles = mixture.marginal(pair), np.linspace(0, 2 * math.pi, 120)
        circle = np.array([np.cos(angles), np.sin(angles)])
        for j, root in enumerate(np.linalg.cholesky(plane.scale_matrix)):
            if plane.df is None:
                square = special.chdtri(2, 1 - level)
            else:
                square = 2 * special.fdtri(2, plane.df[j], level)
            outline = plane.loc[j][:, None] + math.sqrt(square) * root @ circle
            ax.plot(*outline, color=style.colour(j), label=style.name(mixture, j))
    for atom, looks in _atoms(mixture):
        across, up = atom.value[pair]
        ax.scatter(across, up, 30 + 300 * atom.weight, marker="D", **looks)
    for line, column in zip((ax.axvline, ax.axhline), pair, strict=True):
        _mark_truncation(line, scene, column)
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
    if size > 1:  # In the empty triangle.
        corner = axes[0, -1]
        corner.set_visible(True)
        corner.set_axis_off()
        handles, labels = axes[0, 0].get_legend_handles_labels()
        style.legend(corner, handles=handles, labels=labels, title="component", loc="upper right")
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
    A generalised linear model has its mean's curve, and a family of your own only its points.
    """
    scene = Scene.of(model, x, **given)
    mixture, points = scene.mixture, scene.points
    if not mixture.widths[1]:
        raise ValueError("This mixture has no covariates; use plots.density or plots.ellipses.")
    shown, names = scene.position(covariate, "covariates"), scene.names("covariates")
    ax = style.axes_or_new(ax)
    across = np.asarray(points.rows.covariates)[:, shown]
    has_means = isinstance(mixture.family, Elliptical | Columnwise)
    grid, means, up = across[:0], across[:0, None], points.rows.x[:, 0]
    if has_means:
        grid, means, up = (_lines if isinstance(mixture.family, Elliptical) else curves)(
            points, shown
        )
    _scatter(ax, points, across, up, [0])
    for atom, looks in _atoms(mixture):
        ax.plot([across.min(), across.max()], [atom.value] * 2, linestyle=":", linewidth=2, **looks)
    _mark_truncation(ax.axhline, scene, 0)
    limits = ax.get_ylim()
    for j, line in enumerate(means.T if has_means else ()):
        if mixture.scale is not None:
            band = line - 2 * mixture.scale[j], line + 2 * mixture.scale[j]
            ax.fill_between(grid, *band, color=style.colour(j), alpha=0.15, linewidth=0)
        ax.plot(grid, line, color=style.colour(j), label=style.name(mixture, j))
    ax.set_ylim(limits)
    if has_means:
        style.legend(ax)
    label = scene.names()[0] + " per trial" * (points.rows.trials is not None)
    label += ", other covariates at their means" * (len(names) > 1 and has_means)
    return style.label(ax, names[shown], label, scene.title)


def _lines(points: Scene, shown: int) -> Curves:
    coef, covariates = points.mixture.coef, np.asarray(points.rows.covariates)
    slopes, is_held = coef[:, 1:], np.arange(covariates.shape[1]) != shown
    means = np.average(covariates, 0, points.weight) * is_held
    ends = np.array([covariates[:, shown].min(), covariates[:, shown].max()])
    shift = (np.pad(slopes, ((0, 1), (0, 0)))[points.labels] * (covariates * is_held - means)).sum(
        1
    )
    lines = coef[:, 0] + slopes @ means + slopes[:, shown] * ends[:, None]
    return Curves(ends, lines, points.rows.x[:, 0] - shift)


def _atoms(mixture: Mixture) -> Iterator[tuple[Atom, dict[str, Any]]]:
    for label, atom in enumerate(mixture.atoms, mixture.k):
        yield atom, {"color": style.colour(label), "label": f"atom {label} ({atom.weight:.0%})"}


def _mark_truncation(line: Callable[..., Any], scene: Scene, column: int) -> None:
    for ends in scene.truncation or ():
        if math.isfinite(ends[column]):
            line(ends[column], color=style.INK, linestyle="--", linewidth=0.8)


def _jittered(columns: np.ndarray) -> np.ndarray:
    """Scores on a short scale are spread within their cells, or they would hide each other."""
    rng, spread = np.random.default_rng(0), columns.copy()
    for column in spread:
        tally = Tally.of(column, None)
        if tally.is_tied and len(tally.values) <= _MOST_SCORES:
            column += tally.gap(0) * rng.uniform(-1 / 3, 1 / 3, len(column))
    return spread


def _scatter(ax: Axes, points: Scene, across: Any, up: Any, columns: Sequence[int]) -> None:
    """A point's area is its weight. One that only stands for an interval is hollow."""
    colours = to_rgba_array(style.colours(points.mixture))[points.labels]
    area = np.clip(3000 / len(up), 3, 12) * points.weight / points.weight.mean()
    is_interval = np.less(*ends_of(points.rows)[:, columns]).any(0)
    faces = np.where(is_interval[:, None], 1, colours)
    ax.scatter(across, up, area, faces, edgecolors=colours, linewidths=is_interval * 0.6, alpha=0.7)

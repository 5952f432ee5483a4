"""Pictures of families whose columns are independent: bars for counts, and class profiles."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes

from jaxmix.families import Columnwise
from jaxmix.mixture import Mixture, densities
from jaxmix.mixture.atoms import remainder
from jaxmix.mixture.evaluation import rowwise
from jaxmix.observations import Data
from jaxmix.plots import style
from jaxmix.plots.histograms import histogram
from jaxmix.plots.margins import Margin
from jaxmix.plots.scene import Model, Scene

_MOST_BARS, _MOST_AVERAGED, _MOST_LABELS = 120, 200, 60


class Curves(NamedTuple):
    """A regression against one covariate, with the others at their means."""

    grid: Float[np.ndarray, " m"]
    means: Float[np.ndarray, "m k"]
    responses: Float[np.ndarray, " n"]


def frequencies(scene: Scene, column: int, bins: Any, ax: Axes) -> None:
    """One column's histogram or bars, and what each component expects of it. Where rows differ in
    their trials, offsets or covariates, that is its average over them.
    """
    scene = scene.of_column(column)
    mixture, rows = scene.mixture, scene.rows
    [is_discrete], levels = mixture.family.are_discrete(1), _levels(mixture)
    margin = Margin.of(mixture, 0, scene.truncation)
    if levels:
        grid = np.array([i if isinstance(v, str) else v for i, v in enumerate(levels)], float)
        places = np.arange(len(grid))
        shares = (rows.x == grid).T @ scene.weight / scene.weight.sum()
        ax.bar(places, shares, color=style.DATA)
        ax.set_xticks(places, _texts(mixture), parse_math=False)
    else:
        if is_discrete and bins is None:
            width = np.ceil((np.ptp(rows.x) + 1) / _MOST_BARS)
            bins = np.arange(rows.x.min() // 1, rows.x.max() + 1 + width, width) - 0.5
        edges = histogram(ax, scene, 0, bins, None if rows.given else margin)
        span = edges if is_discrete or rows.ends is not None else rows.x
        low, high = np.clip([span.min(), span.max()], *margin.ends)
        grid = np.linspace(low, high, 400)
        grid = np.unique(np.ceil(grid)[:-1] if is_discrete else grid)
        places = grid
    heights = remainder(mixture.atoms) * _expected(scene, margin, grid)
    looks: dict[str, Any] = {"marker": "o", "markersize": 3} if is_discrete else {}
    looks |= {"linestyle": "none", "markersize": 6} if levels else {}
    for j, height in enumerate(heights.T):
        ax.plot(places, height, color=style.colour(j), label=style.name(mixture, j), **looks)
    ax.plot(places, heights.sum(1), color=style.INK, linewidth=1, label="mixture", **looks)


def profiles(model: Model | Scene, x: Any = None, *, ax: Axes | None = None, **given: Any) -> Axes:
    """A line for each class, through its chance of each level of every categorical column. Of two
    levels it shows the second. Any other column has the class's mean, as the share of rows below.
    """
    scene = Scene.of(model, x, **given)
    if not isinstance(scene.mixture.family, Columnwise) or scene.rows.covariates is not None:
        raise ValueError("profiles needs independent columns, such as Categorical's; use pairs.")
    labels, heights = [], []
    for column, name in enumerate(scene.names()):
        own = scene.of_column(column)
        if levels := _levels(own.mixture):
            shown = slice(int(len(levels) == 2), None)
            labels += [f"{name}={text}" for text in _texts(own.mixture)[shown]]
            heights += [*own.mixture.probabilities.T[shown]]
        else:
            means = np.average(rowwise(_means, own.mixture, own.rows)[..., 0], 0, own.weight)
            labels.append(name)
            heights.append((own.rows.x < means).T @ own.weight / own.weight.sum())
    ax, labels = style.axes_or_new(ax), labels[:_MOST_LABELS]
    for j, line in enumerate(np.transpose(heights[:_MOST_LABELS])):
        ax.plot(line, "o-", color=style.colour(j), label=style.name(scene.mixture, j))
    ax.set_xticks(range(len(labels)), labels, rotation=45, ha="right", parse_math=False)
    ax.set_ylim(-0.03, 1.03)
    style.legend(ax)
    is_plain = not any(name in labels for name in scene.names())
    what = "probability" if is_plain else "probability, or rank of the mean"
    return style.label(ax, "", what, scene.title)


def curves(points: Scene, shown: int) -> Curves:
    """With no offset and one trial. A response is scaled as its own component's mean is."""
    mixture = points.mixture
    rows = points.rows
    held = np.average(rows.covariates, 0, points.weight)

    def means(at: Float[np.ndarray, " m"]) -> Float[np.ndarray, "m k"]:
        covariates = np.where(np.arange(len(held)) == shown, at[:, None], held)
        trials = None if rows.trials is None else np.ones((len(at), 1))
        plain = Data.of(np.zeros((len(at), 1)), covariates, trials=trials)
        return rowwise(_means, mixture, plain)[..., 0]

    across = rows.covariates[:, shown]
    grid = np.linspace(across.min(), across.max(), 200)
    own = np.arange(len(rows)), points.labels
    with np.errstate(invalid="ignore", divide="ignore"):
        factor = means(across)[own] / rowwise(_means, mixture, rows)[..., 0][own]
    return Curves(grid, means(grid), rows.x[:, 0] * factor)


def _expected(scene: Scene, margin: Margin, grid: Any) -> Float[np.ndarray, "grid k"]:
    through = scene.weight.cumsum()
    count = _MOST_AVERAGED if scene.rows.given else 1
    chosen = np.searchsorted(through, (np.arange(count) + 0.5) / count * through[-1])
    rows = scene.rows.take(np.tile(chosen, len(grid))).replace(ends=None)
    rows = rows.with_x(grid.repeat(count)[:, None])
    joint = rowwise(densities.prior, margin.mixture, rows) * np.exp(
        rowwise(densities.component_log_probs, margin.mixture, rows)
    )
    joint /= margin.seen(len(rows), **rows.given)[:, None]
    return joint.reshape(len(grid), count, -1).mean(1)


def _means(mixture: Mixture, rows: Data) -> Any:
    return mixture.family.means(mixture.components, rows)


def _texts(mixture: Mixture) -> list[str]:
    return [*map(str, mixture.family.entries("probabilities", None, 1) or ())]


def _levels(mixture: Mixture) -> tuple[Any, ...]:
    """Those of a mixture of one column, if it is categorical."""
    return getattr(mixture.family, "levels", [()])[0]

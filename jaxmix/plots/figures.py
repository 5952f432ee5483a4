"""The overview of a result: the pictures that suit it, laid out in one figure."""

import functools
from collections.abc import Callable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxmix.families import Columnwise
from jaxmix.plots import columns, components, diagnostics, orders
from jaxmix.plots.scene import Model, Scene
from jaxmix.results import Selection, Selections

_PANEL = 3.7
"""Inches."""
_MOST_COVARIATES = 3


def overview(
    result: Model | Selections, x: Any = None, *, figure: Figure | None = None, **given: Any
) -> Figure:
    """The criterion against k, the components over the data, and a Q–Q plot, as each applies.

    `x`, with `covariates=` and `concomitants=`, replaces the data that was fitted. An empty
    `figure` is filled and resized; without one, pyplot makes it.
    """
    if isinstance(result, Selections):
        figure = _sized(figure, 1.5, 1)
        orders.choices(result, ax=figure.subplots())
        return figure

    scene = Scene.of(result, x, **given)
    p, covariates, _ = scene.mixture.widths
    family = scene.mixture.family
    has_profiles = p > 1 and isinstance(family, Columnwise) and any(family.are_discrete(p))
    panels: list[Callable[..., Axes]] = []
    if isinstance(result, Selection):
        panels.append(functools.partial(orders.criterion, result))
    if covariates:
        shown = range(min(covariates, _MOST_COVARIATES))
        panels += [functools.partial(components.regression, scene, covariate=i) for i in shown]
    elif has_profiles:
        panels.append(functools.partial(columns.profiles, scene))
    elif p <= 2:
        panels.append(
            functools.partial(components.ellipses if p == 2 else components.density, scene)
        )
    if diagnostics.has_qq(scene):
        panels.append(functools.partial(diagnostics.qq, scene))

    if p <= 2 or has_profiles:
        figure = _sized(figure, len(panels) + has_profiles, 0.9 + has_profiles / 4)
        places = [figure.add_subplot(1, len(panels), i + 1) for i in range(len(panels))]
    else:
        figure = _sized(figure, 3.2, 2)
        left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=[1, 2]).flat
        size = min(p, components.MOST_PAIRED)
        components.pairs(scene, axes=right.subplots(size, size))
        first = f"; the first {size} of {p} columns" * (size < p)
        right.suptitle(scene.title + first, fontsize="medium", parse_math=False)
        places = [left.add_subplot(2, 1, i + 1) for i in range(len(panels))]
    for draw, ax in zip(panels, places, strict=True):
        draw(ax=ax)
    return figure


def _sized(figure: Figure | None, across: float, up: float) -> Figure:
    if figure is None:
        import matplotlib.pyplot as plt

        figure = plt.figure()
    figure.set_size_inches(_PANEL * across, _PANEL * up)
    figure.set_layout_engine("constrained")
    return figure

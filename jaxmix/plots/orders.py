"""Pictures of the choice of k."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxmix.plots import style
from jaxmix.results import Selection, Selections
from jaxmix.results.display import short_names

_MOST_NAMED = 6
"""More structures than this are called by their codes."""


def criterion(selection: Selection, *, ax: Axes | None = None) -> Axes:
    """The score against k, with a line for each family and a ring round the choice."""
    ax = style.axes_or_new(ax)
    several = len(selection.by_family) > 1
    names, is_crowded = short_names(selection.candidates), len(selection.candidates) > _MOST_NAMED
    for index, (family, each) in enumerate(selection.by_family.items()):
        scores = np.where(np.isfinite(each.scores), each.scores, np.nan)
        colour, dashes = style.colour(index) if several else style.INK, "-" * (1 + (index >= 10))
        name = names[family] if is_crowded else repr(family)
        ax.plot(each.orders, scores, "o" + dashes, markersize=4, color=colour, label=name)
    if selection.k:
        ax.scatter(selection.k, selection.scores.min(), 170, facecolor="none", edgecolor="C3", lw=2)
    if several:
        style.legend(ax, fontsize="x-small", ncols=3 if is_crowded else 1)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    title = f"{selection.criterion} chooses k = {selection.k}"
    return style.label(ax, "components, k", "score (lower is better)", title)


def choices(selections: Selections, *, ax: Axes | None = None) -> Axes:
    """How many data sets chose each k."""
    ax = style.axes_or_new(ax)
    chosen = selections.k
    orders = [0] * (0 in chosen) + selections.orders.tolist()
    counts = [np.count_nonzero(chosen == k) for k in orders]
    ax.bar_label(ax.bar([str(k or "no fit") for k in orders], counts))
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    title = f"{len(selections):,} selections by {selections.criterion}"
    return style.label(ax, "chosen k", "data sets", title)

"""Pictures of a study's tables."""

from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxmix.studies.summaries import labels_before

MAX_PANELS = 100

_LOSS_TITLES = {
    "hellinger2": "squared Hellinger distance",
    "kl": "KL divergence",
    "hausdorff": "Hausdorff distance",
    "weight_error": "weight error",
}
_MARKERS = "os^xv+"
_PLAIN_TEXT: Any = {"text.parse_math": False}  # A dollar in a user's name is not a formula.


@mpl.rc_context(_PLAIN_TEXT)
def proportions(table: pd.DataFrame) -> Figure:
    """A panel for each n, in which each criterion has a bar that is divided among the orders."""
    bars = [name for name in ("criterion", "family") if name in table]
    rows = labels_before(table, "n")
    orders = sorted(set(table["k"]) - {0})
    colours = dict(
        zip(orders, mpl.colormaps["viridis"](np.linspace(1, 0, len(orders))), strict=True)
    )
    height = 0.9 + 0.26 * table.groupby(bars).ngroups
    figure, panels = _grid(table, rows, ["n"], (2.8, height), sharex=True, sharey="row")
    handles = {}
    for axes, row, n, part in panels:
        names = _joined(part, bars)
        position, ends = pd.factorize(names)[0], part.groupby(names)["proportion"].cumsum()
        for k in sorted(set(part["k"])):
            at = (part["k"] == k).to_numpy()
            share, colour = part["proportion"][at], colours.get(k, "crimson")
            handles[k] = axes.barh(position[at], share, left=ends[at] - share, color=colour)
        axes.set_yticks(range(names.nunique()), names.unique())
        axes.set(xlim=(0, 1), ylim=(names.nunique() - 0.5, -0.5))
        axes.set_title(f"{row}{', ' * bool(row)}n = {int(n):,}", fontsize="medium")
    figure.supxlabel("proportion of replicates", fontsize="medium")
    _legend(figure, {f"k = {k}" if k else "no fit": handles[k] for k in sorted(handles)})
    return figure


def risk(table: pd.DataFrame) -> Figure:
    """Mean loss against n, on log scales, with bars of two standard errors."""
    lines = [name for name in ("estimator", "criterion") if name in table]
    columns = ["scenario"] if "scenario" in table else []
    figure, panels = _grid(table, ["loss"], columns, (3.0, 2.8), sharex=True, sharey="row")
    names, handles = list(_joined(table, lines).unique()), {}
    for axes, loss, scenario, part in panels:
        for name, curve in part.groupby(_joined(part, lines), sort=False):
            index = names.index(name)
            handles[name] = axes.errorbar(
                curve["n"],
                curve["mean"],
                2 * curve["standard_error"],
                color=f"C{index}",
                marker=_MARKERS[index % len(_MARKERS)],
                markersize=7,
                fillstyle="none",  # So that curves which coincide can all be seen.
                linewidth=1,
            )
        axes.set(xscale="log", yscale="log", xlabel="n")
        axes.set_ylabel(_LOSS_TITLES.get(loss, loss), parse_math=False)
        axes.set_title(scenario, fontsize="medium", parse_math=False)
        axes.label_outer()
    if lines:
        _legend(figure, handles)
    return figure


def _grid(
    table: pd.DataFrame,
    rows: Sequence[str],
    columns: Sequence[str],
    size: tuple[float, float],
    **sharing: Any,
) -> tuple[Figure, Iterator[tuple[Axes, str, str, pd.DataFrame]]]:
    """A figure, and each panel's axes, labels and part of the table."""
    (down, row_names), (across, column_names) = (
        pd.factorize(_joined(table, names)) for names in (rows, columns)
    )
    shape = len(row_names), len(column_names)
    if shape[0] * shape[1] > MAX_PANELS:
        raise ValueError(f"That would take over {MAX_PANELS} panels; draw a part of the table.")
    figure, axes = plt.subplots(
        *shape,
        figsize=(2 + size[0] * shape[1], 0.4 + size[1] * shape[0]),
        layout="constrained",
        squeeze=False,
        **sharing,
    )
    groups = table.groupby([down, across])
    return figure, ((axes[i, j], row_names[i], column_names[j], part) for (i, j), part in groups)


def _joined(table: pd.DataFrame, names: Sequence[str]) -> pd.Series:
    labels = [", ".join(map(str, row)) for row in table[list(names)].to_numpy()]
    return pd.Series(labels, table.index)


@mpl.rc_context(_PLAIN_TEXT)
def _legend(figure: Figure, handles: dict[str, Any]) -> None:
    figure.legend(handles.values(), handles, loc="outside right upper", frameon=False)

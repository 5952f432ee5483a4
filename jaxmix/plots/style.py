"""What the pictures have in common. None of it changes matplotlib's settings."""

from typing import Any

from matplotlib.axes import Axes

from jaxmix.mixture import Mixture
from jaxmix.mixture.atoms import remainder

DATA, INK = "0.82", "0.15"


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1]


def colour(component: int) -> str:
    return f"C{component}"


def name(mixture: Mixture, component: int) -> str:
    return f"{component} ({remainder(mixture.atoms) * mixture.weights[component]:.0%})"


def label(ax: Axes, x: str, y: str, title: str = "") -> Axes:
    # A dollar sign in a column's name is not the start of a formula.
    plain: dict[str, Any] = {"parse_math": False}
    ax.set_xlabel(x, **plain)
    ax.set_ylabel(y, **plain)
    ax.set_title(title, fontsize="medium", **plain)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def legend(ax: Axes, **options: Any) -> None:
    ax.legend(**{"frameon": False, "fontsize": "small"} | options)

"""What the pictures have in common. None of it changes matplotlib's settings."""

from typing import Any

from matplotlib.axes import Axes

from jaxmix.mixture import Mixture

DATA, INK, NOISE = "0.82", "0.15", "0.6"


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1]


def colour(component: int) -> str:
    return f"C{component}"


def colours(mixture: Mixture) -> list[str]:
    """Those of the components, and then of any noise."""
    return [*map(colour, range(mixture.k)), NOISE]


def name(mixture: Mixture, component: int) -> str:
    if component == mixture.k:
        return f"noise ({1 - mixture.remainder:.0%})"
    return f"{component} ({mixture.remainder * mixture.weights[component]:.0%})"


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

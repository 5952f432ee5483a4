"""The table of a mixture's parameters with their standard errors and intervals."""

import math
from collections.abc import Iterable
from typing import Any

from jaxmix.families.model import Named
from jaxmix.mixture import Mixture
from jaxmix.results.display import Sections, entries

_NUMBERS = "estimate", "standard_error", "lower", "upper"


def places(mixture: Mixture, names: Iterable[str]) -> list[tuple[str, tuple[int, ...], str]]:
    """For each row: the parameter's name, the entry's index in it, and its label."""
    return [
        (name, (j, *at), label)
        for j in range(mixture.k)
        for name in names
        for at, label in _entries(mixture, name).items()
        if (name, j) != ("gate", 0)
    ]


def columns(mixture: Mixture, errors: Named, intervals: Named) -> dict[str, Any]:
    rows = [
        (at[0], label, mixture.parameters[name][at], errors[name][at], *intervals[name][:, *at])
        for name, at, label in places(mixture, errors)
    ]
    return dict(zip(("component", "parameter", *_NUMBERS), zip(*rows, strict=True), strict=True))


def sections(mixture: Mixture, table: dict[str, Any], level: float, origin: str) -> Sections:
    errors = table["standard_error"]
    heading = (
        f"{mixture.family!r}, k = {mixture.k}: standard errors and {100 * level:g}% intervals "
        f"from {origin}"
    )
    return [
        heading,
        table | {name: [*map(_to_precision, table[name], errors)] for name in _NUMBERS},
    ]


def _entries(mixture: Mixture, name: str) -> dict[tuple[int, ...], str]:
    """The distinct entries of one component's parameter, and their labels."""
    each = entries(mixture, name, mixture.parameters[name].shape[1:]).items()
    return {at: label for at, label in each if name != "scale_matrix" or at[0] <= at[1]}


def _to_precision(value: float, error: float) -> str:
    """With the decimals that show two digits of its standard error, if that is of a plain size."""
    if math.isnan(value):
        return "-"
    if not 1e-11 < error < 1e11:
        return f"{value:.6g}"
    return f"{value:.{max(1 - math.floor(math.log10(error)), 0)}f}"

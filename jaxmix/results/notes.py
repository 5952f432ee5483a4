"""The sentences under a fit's table: how it ended, and how it read the data."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from jaxmix.host.findings import Block
from jaxmix.mixture.atoms import remainder

if TYPE_CHECKING:
    from jaxmix.mixture import Mixture
    from jaxmix.results import Fit

OF_BATCH = (
    "Atoms are point masses, outliers are left out, and blocks are ties read as censored or "
    "missing. With set_aside=False, the components fit every row as it stands."
)


def of_fit(fit: "Fit") -> Iterator[str]:
    if fit.reason:
        yield f"{fit.status}: {fit.reason}"
    for name, held in fit.on_bounds.items():
        yield f"On a bound or a floor: {name} of component {', '.join(map(str, held))}."
    yield from of_rows(fit)


def of_rows(fit: "Fit") -> Iterator[str]:
    if fit.atoms:
        yield _atoms(fit)
    if fit.mixture is not None:
        yield from _of_mixture(fit.mixture)
    if fit.outliers:
        rows = ", ".join(map(str, fit.outliers))
        yield (
            f"Gross outliers set aside: row {rows} (counting from 0). To fit them too, use "
            "set_aside=False."
        )
    for block in fit.blocks:
        yield _block(fit, block)
    if fit.n_dropped:
        yield f"Rows left out for missing values: {fit.n_dropped:,}."
    if fit.rounding:
        yield f"Rounded data: the likelihood is of intervals {fit.rounding:.6g} wide."
    if fit.averaged:
        yield "Tied data: a tied value stands for its cell, where its log-density is averaged."
    if fit.truncation:
        ranges = [
            f"{_range(*ends)}{_where(fit, column)}"
            for column, ends in enumerate(zip(*fit.truncation, strict=True))
            if np.isfinite(ends).any()
        ]
        yield (
            f"Truncated: only values {' and '.join(ranges) or 'of any size'} could be seen. The "
            "mixture and its weights describe the values before truncation."
        )


def _of_mixture(mixture: "Mixture") -> Iterator[str]:
    if noise := mixture.noise:
        yield (
            f"Noise with weight {noise.weight:.4g} (label {mixture.k}): uniform over a box, and "
            "not counted in k. The components' weights describe the other rows."
        )
    left_out = {"Constant": list[str](), "Collinear": list[str]()}
    for column, name, _, slopes in mixture.names.dependent:
        left_out["Collinear" if any(slopes) else "Constant"].append(repr(name or column))
    for cause, columns in left_out.items():
        if columns:
            yield (
                f"{cause} columns left out: {', '.join(columns)}. The mixture describes the "
                "others, which span the same space."
            )


def _atoms(fit: "Fit") -> str:
    each = "; atom ".join(
        f"at {np.asarray(value).tolist()} with weight {weight:.4g} (label {label})"
        for label, (value, weight) in enumerate(fit.atoms, fit.k)
    )
    is_regression = fit.mixture is not None and fit.mixture.coef is not None
    what = "weights and coefficients" if is_regression else "weights"
    return (
        f"Atom {each}: exact ties, not counted in k. The components' {what} describe the other "
        f"rows ({100 * remainder(fit.atoms):.4g}%). To fit every row with components, use "
        "set_aside=False."
    )


def _block(fit: "Fit", block: Block) -> str:
    cells = (
        f"The {block.rows:,.10g} values of exactly {block.value:.10g}{_where(fit, block.column)}"
    )
    reading = (
        "missing, as filled-in values would be"
        if math.isinf(block.low) and math.isinf(block.high)
        else f"censored, and so {_range(block.low, block.high)}. The mixture describes the values "
        "before the limit"
    )
    return f"{cells} are read as {reading}. To take them as they stand, use set_aside=False."


def _range(low: float, high: float) -> str:
    if math.isinf(low) or math.isinf(high):
        return f"at most {high:.10g}" if math.isinf(low) else f"at least {low:.10g}"
    return f"from {low:.10g} to {high:.10g}"


def _where(fit: "Fit", column: int) -> str:
    if fit.mixture is None or fit.mixture.p == 1:
        return ""
    names = fit.mixture.names.response
    return f" in column {names[column] if names else column!r}"

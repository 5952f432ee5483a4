"""A user's table with its missing cells filled, in the form that it came in."""

from typing import Any

import numpy as np

from jaxmix.mixture import densities
from jaxmix.mixture.evaluation import Given, as_rows, most_missing, rowwise
from jaxmix.mixture.pytree import MixtureTree
from jaxmix.tracing import namespace


def impute(mixture: MixtureTree, x: Any, given: Given) -> Any:
    rows, names, p = as_rows(mixture, x, **given), mixture.names, mixture.p
    missing = most_missing(rows)
    filled = rowwise(
        densities.imputed, mixture, rows, missing=p - 1 if missing is None else missing
    )
    labels = names.response
    is_frame, xp = hasattr(x, "columns"), namespace(filled)
    if names.dependent and ((is_frame and labels) or np.size(x) > filled.size):
        origin, directions = names.embedding(p)
        filled = origin + (filled[..., None] * directions).sum(1)
        for column, name, *_ in names.dependent:
            labels = labels and (*labels[:column], str(name), *labels[column:])
    if is_frame and hasattr(x, "fillna"):
        columns = dict(zip(labels or map(str, x.columns), filled.T, strict=True))
        x = x.copy()
        for label in x.columns:
            if str(label) in columns and x[label].hasnans:
                own = x[label].to_numpy(float, na_value=np.nan)
                x[label] = np.where(np.isnan(own), columns[str(label)], own)
        return x
    if is_frame:
        return filled
    cells = xp.asarray(x, dtype=float)
    return xp.where(xp.isnan(cells), filled.reshape(cells.shape), cells)

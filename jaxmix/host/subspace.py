"""Columns that add nothing to the others. The rest are coordinates of the space the data spans."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from jaxmix.observations import Data, Dependent
from jaxmix.tables import DataError

COLLINEAR = 1e-13
"""The share of a column's variance that the earlier ones leave, below which it is rounding."""

type Relations = dict[int, tuple[float, np.ndarray]]
"""For each dependent column, its intercept and its slopes on all the columns."""


def relations(
    values: Float[np.ndarray, "columns n"], group: Sequence[int]
) -> Iterator[tuple[int, Float[np.ndarray, " columns"], Float[np.ndarray, " columns"]]]:
    """Each column of the group that is a linear function of earlier ones, in the complete rows;
    with its slopes on all the columns, standardised and as they are.
    """
    is_complete = ~np.isnan(values).any(0)
    if len(group) <= 1 or is_complete.sum() <= len(values) * (1 if is_complete.all() else 5):
        return
    columns = values[:, is_complete]
    columns -= columns[:, :1].copy()  # So that a constant one becomes exactly 0.
    columns -= columns.mean(1, keepdims=True)
    norms = np.sqrt(np.einsum("cn,cn->c", columns, columns))
    columns /= np.where(norms > 0, norms, 1)[:, None]
    correlation, earlier = columns @ columns.T, list[int]()
    for column in (column for column in group if norms[column] > 0):
        slopes, overlap = np.zeros(len(values)), correlation[column]
        slopes[earlier] = np.linalg.solve(correlation[np.ix_(earlier, earlier)], overlap[earlier])
        if overlap[column] - slopes @ overlap < COLLINEAR:
            yield column, slopes, slopes * norms[column] / np.where(norms > 0, norms, 1)
        else:
            earlier.append(column)


def spanned(datasets: Sequence[Data | DataError]) -> Sequence[Data | DataError]:
    """Without the responses that are constant or collinear in every data set, so that all keep the
    same width. One that cannot tell, for its few rows or bad values, follows the others.
    """
    found: dict[int, Relations] = {}
    common: set[int] = set()
    for index, data in enumerate(datasets):
        if isinstance(data, Data) and (own := dependent(data)) is not None:
            common = common & set(own) if found else set(own)
            found[index] = own
            if not common:
                break
    if not common:
        return datasets
    first = min(found)
    p = len(found[first][min(common)][1])
    return [
        _without(
            data, {column: found.get(index, found[first])[column] for column in sorted(common)}
        )
        if isinstance(data, Data) and data.widths[0] == p and data.ends is None
        else data
        for index, data in enumerate(datasets)
    ]


def dependent(data: Data) -> Relations | None:
    """None if the data cannot tell, or that would leave no column."""
    p = data.widths[0]
    if p == 1 or data.ends is not None or not (x := data.values[:p, data.is_usable]).size:
        return None
    low, high = np.fmin.reduce(x, 1), np.fmax.reduce(x, 1)
    if not (np.fmax(-low, high) < np.finfo(float).max ** 0.45).all():
        return None  # Its squares would overflow, and screening says so.
    found = {column: (low[column], np.zeros(p)) for column in np.flatnonzero(low == high).tolist()}
    for column, _, slopes in relations(x, range(p)):
        found[column] = np.nanmean(x[column] - slopes @ x), slopes
    return found if len(found) < p and (found or x.shape[1] > p) else None


def _without(data: Data, dropped: Relations) -> Data:
    names, kept = data.names.response, np.delete(np.arange(data.widths[0]), list(dropped))
    left_out = tuple(
        Dependent(
            column, names[column] if names else None, float(intercept), tuple(slopes[kept].tolist())
        )
        for column, (intercept, slopes) in dropped.items()
    )
    return data.replace(
        values=np.delete(data.values, list(dropped), axis=0),
        widths=(len(kept), *data.widths[1:]),
        names=data.names._replace(
            response=names and tuple(names[i] for i in kept), dependent=left_out
        ),
    )

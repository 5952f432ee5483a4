"""A user's rows as a fit reads them, for its plots and labels."""

from typing import Any

import numpy as np

from jaxmix.intervals import Intervals
from jaxmix.mixture.atoms import matches
from jaxmix.observations import Data
from jaxmix.results.single import Fit


def reread(data: Data, fit: Fit) -> Data:
    """With each block's cells censored or missing, except in the rows of an atom, and with each
    interval cut down to the truncation.
    """
    if not fit.blocks and data.ends is None:
        return data
    values, ends = data.values.copy(), ends_of(data).copy()
    is_free = ~matches(fit.atoms, data)[1] if fit.atoms else True
    for column, value, low, high, _ in fit.blocks:
        rows = (ends[:, column] == value).all(0) & is_free
        if np.isinf([low, high]).all():
            low = high = values[column, rows] = np.nan
        ends[:, column, rows] = [[low], [high]]
    if fit.truncation:
        cut = ends.clip(*np.array(fit.truncation)[..., None])
        ends = np.where(cut[0] < cut[1], cut, ends)
    return data.replace(values=values, ends=ends if (ends[0] < ends[1]).any() else None)


def ends_of(data: Data) -> Any:
    """`ends`, spelled out."""
    return np.broadcast_to(data.x.T, (2, *data.x.T.shape)) if data.ends is None else data.ends


def responses(data: Data) -> Any:
    """As the methods of a Mixture take them."""
    return data.x if data.ends is None else Intervals(*data.ends.mT)

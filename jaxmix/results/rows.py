"""A user's rows as a fit reads them, for its plots and labels."""

from typing import Any

import numpy as np

from jaxmix.host.blocks import MOST_CENSORED
from jaxmix.intervals import Intervals, inside
from jaxmix.mixture.atoms import matches
from jaxmix.observations import Data
from jaxmix.results.single import Fit


def reread(data: Data, fit: Fit) -> Data:
    """With each block's cells censored or missing, and each interval cut down to the truncation.

    As in the fit, a row stays as it is if it is an atom's, or would have no cell left, or too many
    censored ones.
    """
    if not fit.blocks and data.ends is None:
        return data
    ends = ends_of(data).copy()
    for column, value, low, high, _ in fit.blocks:
        limits = [[np.nan]] if np.isinf([low, high]).all() else [[low], [high]]
        ends[:, column, (ends[:, column] == value).all(0)] = limits
    stays = np.isnan(ends[0]).all(0) | (np.less(*ends).sum(0) > MOST_CENSORED)
    stays |= matches(fit.atoms, data)[1] if fit.atoms else False
    ends = np.where(stays, ends_of(data), ends)
    if fit.truncation:
        cut = ends.clip(*np.array(fit.truncation)[..., None])
        ends = np.where(cut[0] < cut[1], cut, ends)
    return data.with_x(inside(ends).T).replace(ends=ends if np.less(*ends).any() else None)


def ends_of(data: Data) -> Any:
    """`ends`, spelled out."""
    return np.broadcast_to(data.x.T, (2, *data.x.T.shape)) if data.ends is None else data.ends


def responses(data: Data) -> Any:
    """As the methods of a Mixture take them."""
    return data.x if data.ends is None else Intervals(*data.ends.mT)

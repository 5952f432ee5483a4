"""Whether screening is sure to leave a table as it is, for a whole batch at once. NumPy or JAX."""

from typing import Any

import numpy as np

from jaxmix import linalg
from jaxmix.host import outliers, validity
from jaxmix.host.policy import Policy
from jaxmix.host.subspace import COLLINEAR
from jaxmix.host.ties import is_untied
from jaxmix.observations import Data
from jaxmix.tracing import namespace


def is_plain(data: Data, policy: Policy) -> Any:
    """For unweighted rows, with any data sets on the leading axes."""
    xp, (p, covariates, _), columns = namespace(data), data.widths, data.values.shape[-2]
    ascending = xp.sort(data.values, stable=columns == 1)  # That is quick if it is sorted already.
    found = validity.is_in_range(ascending[..., 0], ascending[..., -1]).all(-1)
    if policy.reads_ties:
        found &= is_untied(ascending[..., :p, :]).all(-1)
    if policy.sets_aside:
        found &= outliers.is_compact(ascending[..., :p, :], p + covariates + 1).all(-1)
    if columns == 1:
        return found

    centred = data.values - data.values.mean(-1, keepdims=True)
    centred = xp.nan_to_num(
        centred / xp.linalg.norm(centred, axis=-1, keepdims=True), posinf=0, neginf=0
    )
    factor, invert = (
        (np.linalg.cholesky, np.linalg.inv) if xp is np else (linalg.cholesky, linalg.invert_lower)
    )
    whitener = invert(factor(centred @ centred.mT + 100 * COLLINEAR * np.eye(columns)))
    # The precision's trace bounds the least eigenvalue, which the ridge keeps above 0.
    found &= (whitener**2).sum((-2, -1)) < 1 / (1e4 * COLLINEAR)
    if p == 1 or not policy.sets_aside:
        return found
    white = whitener[..., :p, :p] @ centred[..., :p, :]
    furthest = (white**2).sum(-2, keepdims=True).argmax(-1, keepdims=True)
    across = (xp.take_along_axis(white, furthest, -1) * white).sum(-2)
    return found & outliers.is_compact(xp.sort(across), 2)

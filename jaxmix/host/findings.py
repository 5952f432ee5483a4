"""What screening finds in a data set, and so how a fit reads its rows."""

from typing import NamedTuple

from jaxmix.mixture.pytree import Atom


class Block(NamedTuple):
    """Tied cells of one column, whose recorded `value` is read as "between `low` and `high`":
    censored if one end is infinite, and missing if both are.
    """

    column: int
    value: float
    low: float
    high: float
    rows: float


class Findings(NamedTuple):
    """Attributes:
    outliers: the positions of the rows that are set aside.
    n_dropped: the rows with nothing observed, or a missing covariate.
    rounding: if positive, the likelihood is of intervals this wide, per unit of length.
    averaged: whether a tied value's log-density is averaged over its cell.
    floor: the least scale under a kernel estimator, or 0.
    """

    atoms: tuple[Atom, ...] = ()
    outliers: tuple[int, ...] = ()
    n_dropped: int = 0
    blocks: tuple[Block, ...] = ()
    rounding: float = 0.0
    averaged: bool = False
    floor: float = 0.0

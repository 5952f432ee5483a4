"""The types and limits of a file's records, which are checked before anything is built."""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from msgspec import Meta

from jaxmix.checks import NonNegative, Share
from jaxmix.factors import MAX_LEVELS
from jaxmix.mixture.atoms import MAX_ATOMS
from jaxmix.results import Status
from jaxmix.search.plan import MAX_K
from jaxmix.tables import MAX_COLUMNS

MAX_NUMBERS = 2**28

Order = Annotated[int, Meta(ge=1, le=MAX_K)]
Orders = Annotated[list[Order], Meta(min_length=1, max_length=MAX_K)]
Count = Annotated[int, Meta(ge=0, le=2**53)]
End = float | None
"""None is an open end, since JSON has no infinity."""
Named = dict[str, Any]
"""A family or a criterion, whose own constructor checks its settings."""


class Factor(TypedDict):
    role: Literal["covariates", "concomitants"]
    name: str
    position: Count
    levels: Annotated[list[bool | int | float | str], Meta(min_length=2, max_length=MAX_LEVELS)]
    is_ordered: bool


class Dependent(TypedDict):
    column: Count
    name: str | None
    intercept: float
    slopes: list[float]


class Names(TypedDict):
    response: list[str] | None
    covariates: list[str] | None
    concomitants: list[str] | None
    offset: NotRequired[list[str]]
    trials: NotRequired[list[str]]
    factors: NotRequired[list[Factor]]
    dependent: NotRequired[Annotated[list[Dependent], Meta(max_length=MAX_COLUMNS)]]


class Atom(TypedDict):
    value: float | list[float]
    weight: Share


Atoms = Annotated[list[Atom], Meta(max_length=MAX_ATOMS)]


class Noise(TypedDict):
    weight: Share
    low: list[float]
    high: list[float]


class Mixture(TypedDict):
    weights: list[float]
    loc: NotRequired[list[float | list[float]]]
    coef: NotRequired[list[list[float]]]
    scale: NotRequired[list[float]]
    scale_matrix: NotRequired[list[list[list[float]]]]
    df: NotRequired[list[float]]
    gate: NotRequired[list[list[float]]]
    others: NotRequired[dict[str, list[float | list[float | list[float]]]]]
    """The parameters that have none of the names above."""
    atoms: NotRequired[Atoms]
    noise: NotRequired[Noise]
    names: Names


class Block(TypedDict):
    column: Count
    value: float
    low: End
    high: End
    rows: NonNegative


class Truncation(TypedDict):
    low: list[End]
    high: list[End]


class Fit(TypedDict):
    k: Order
    mixture: Mixture | None
    log_likelihood: float | None
    entropy: float | None
    n_parameters: Count
    status: Status
    reason: str | None
    n_iter: Count
    n: NonNegative
    atoms: Atoms
    """From version 3, a fit has them here only if it has no mixture."""
    outliers: list[Count]
    n_dropped: Count
    rounding: NonNegative
    on_bounds: NotRequired[dict[str, list[Count]]]
    blocks: NotRequired[list[Block]]
    averaged: NotRequired[bool]
    truncation: NotRequired[Truncation | None]


class Head(TypedDict, total=False):
    """What a file of any kind may say of all its fits."""

    family: Named
    families: list[Named]
    criterion: Named
    k: Order
    orders: Orders


class OfMixture(TypedDict):
    family: Named
    mixture: Mixture


class OfFit(TypedDict):
    family: Named
    fit: Fit


class OfFits(TypedDict):
    family: Named
    k: Order
    keys: list[Any] | None
    data_sets: list[Fit]


class Candidates(TypedDict):
    criterion: Named
    families: Annotated[list[Named], Meta(min_length=1)]
    orders: Orders


class OfSelection(Candidates):
    fits: list[list[Fit]]


class OfSelections(Candidates):
    keys: list[Any] | None
    data_sets: list[list[list[Fit]]]


KINDS = {
    "mixture": OfMixture,
    "fit": OfFit,
    "selection": OfSelection,
    "fits": OfFits,
    "selections": OfSelections,
}


def require_room(numbers: int) -> None:
    if numbers > MAX_NUMBERS:
        raise ValueError(
            f"The parameters of a saved batch may take {MAX_NUMBERS:,} numbers, with every order "
            f"padded to the largest, and these take {numbers:,}. Save smaller batches."
        )

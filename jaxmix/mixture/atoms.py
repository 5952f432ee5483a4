"""Point masses beside a mixture's components: their checks, and the rows that lie on them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxtyping import Array, Bool

from jaxmix.checks import require_finite
from jaxmix.observations import Data
from jaxmix.tracing import is_traced, namespace

MAX_ATOMS = 1000
TOLERANCE = 1e-5
"""How far weights may miss their total, as float32 and printed ones do."""


class Atom(NamedTuple):
    """A point mass, and its share of all the rows."""

    value: Any
    weight: Any


def checked(atoms: Sequence[Atom], p: int) -> tuple[Atom, ...]:
    """Atoms of arrays, in their stored form, and checked as far as they are concrete."""
    if len(atoms) > MAX_ATOMS:
        raise ValueError(f"There are {len(atoms):,} atoms, and the limit is {MAX_ATOMS:,}.")
    for value, weight in atoms:
        if value.ndim > 1 or value.size != p or weight.ndim:
            raise ValueError(
                f"Each of the atoms needs a value of {p} number(s), one for each column, and one "
                f"weight, not the shapes {value.shape} and {weight.shape}."
            )
    stored = tuple(Atom(value.reshape((p,) * (p > 1))[()], weight[()]) for value, weight in atoms)
    if stored and not is_traced(stored):
        values, weights = stacked(stored)
        require_finite("The value of each of the atoms", values)
        if not ((weights >= 0).all() and weights.sum() <= 1 + TOLERANCE):
            raise ValueError(
                "The weights of the atoms must be at least 0 and sum to at most 1, but they are "
                f"{weights.tolist()}."
            )
    return stored


def stacked(atoms: Sequence[Atom]) -> tuple[Any, Any]:
    """The values as (atoms, p), and the weights. NumPy or JAX."""
    values, weights = map(namespace(atoms).asarray, zip(*atoms, strict=True))
    return values.reshape(len(atoms), -1), weights


def remainder(atoms: Sequence[Atom]) -> Any:
    """The share of the rows that is left to the components."""
    return namespace(atoms).maximum(1 - sum(atom.weight for atom in atoms), 0)


def matches(atoms: Sequence[Atom], data: Data) -> tuple[Bool[Array, "atoms n"], Bool[Array, " n"]]:
    """Whether each atom could have given each row, and whether the row is surely some atom's.

    An exact cell must equal the atom's, an interval must contain it, and a missing cell may be
    anything. A density gives an exact value no probability, so one such cell settles the row.
    NumPy or JAX.
    """
    values, weights = (each[..., None] for each in stacked(atoms))
    low, high = (data.x.T, data.x.T) if data.ends is None else data.ends
    is_possible = ~((values < low) | (values > high)).any(1)
    return is_possible, (is_possible & (weights > 0)).any(0) & (low == high).any(0)

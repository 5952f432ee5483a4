"""A family of its own for each column."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Int

from jaxmix.families.base import Family, Reading
from jaxmix.families.columns.family import Columnwise, Homogeneous
from jaxmix.families.columns.law import Block
from jaxmix.families.columns.normal import Normal
from jaxmix.families.elliptical import Gaussian
from jaxmix.families.model import Named
from jaxmix.observations import Names
from jaxmix.tables import MAX_COLUMNS, DataError


def _as_pairs(given: Any) -> tuple[tuple[str, Family], ...]:
    if not isinstance(given, Mapping) or not 0 < len(given) <= MAX_COLUMNS:
        raise TypeError(
            f"Independent takes a dictionary of 1 to {MAX_COLUMNS} columns' families, such as "
            f'{{"age": jm.Gaussian(), "visits": jm.Poisson()}}, not {given!r:.80}.'
        )
    for name, family in given.items():
        if not isinstance(family, Homogeneous) and not (
            type(family) is Gaussian and family.structure.volume == "V"
        ):
            raise TypeError(
                f"Column {name!r} of an Independent cannot be {family!r:.60}. It takes Gaussian(), "
                "Poisson, NegativeBinomial, Binomial, Categorical, Gamma, LogNormal, Beta and "
                "VonMises."
            )
    return tuple((str(name), family) for name, family in given.items())


class Independent(Columnwise):
    """Columns that are independent within a component, each with its own family.

    >>> Independent({"age": Gaussian(), "visits": Poisson(), "region": Categorical()})

    A DataFrame gives the columns of these names, and an array gives its columns in this order. A
    parameter is named for its column, as in `mixture.parameters["visits.rate"]`. `offset=` and
    `trials=` go to every column whose family takes them.
    """

    columns: Any = eqx.field(static=True, converter=_as_pairs)

    def __repr__(self) -> str:
        return f"Independent({dict(self.columns)!r})"

    @property
    def reading(self) -> Reading:
        _, levels, has_categories, is_open = zip(*(f.reading for _, f in self.columns), strict=True)
        text = tuple(next(iter(own), None) for own in levels) if any(levels) else ()
        return Reading(tuple(dict(self.columns)), text, any(has_categories), any(is_open))

    @property
    def takes(self) -> frozenset[str]:
        return frozenset().union(*(family.takes for _, family in self.columns))

    def for_tables(self, tables: Sequence[Sequence[Any]]) -> Family:
        suited = [columns for columns in tables if len(columns) == len(self.columns)]
        return Independent(
            {
                name: family.for_tables([[columns[i]] for columns in suited])
                for i, (name, family) in enumerate(self.columns)
            }
        )

    def for_parameters(self, given: Named) -> Family:
        return Independent({n: f.for_parameters(_of(n, f, given)) for n, f in self.columns})

    def blocks(self, p: int) -> tuple[Block, ...]:
        return tuple(
            _law(family).blocks(1)[0]._replace(first=i, prefix=f"{name}.")
            for i, (name, family) in enumerate(self._for_width(p))
        )

    def are_discrete(self, p: int) -> tuple[bool | None, ...]:
        return tuple(family.are_discrete(1)[0] for _, family in self._for_width(p))

    def _for_width(self, p: int) -> Any:
        if p != len(self.columns):
            raise DataError(f"{self!r} is for {len(self.columns)} column(s), but the data has {p}.")
        return self.columns

    def columns_in(self, named: Named, lead: int) -> int:
        return len(self.columns)

    def marginal(self, named: Named, keep: Int[np.ndarray, " some"]) -> tuple[Family, Named]:
        """Of one column, it is a mixture of that column's own family."""
        kept = [self.columns[i] for i in keep]
        if len(kept) == 1:
            [(name, family)] = kept
            return family, _of(name, family, named)
        own = {f"{n}.{key}": v for n, family in kept for key, v in _of(n, family, named).items()}
        return Independent(dict(kept)), own

    def entries(self, name: str, names: Names, p: int) -> list[str | None] | None:
        family, own = self._owner(name)
        return family.entries(own, None, 1)

    def directions(self, name: str, value: np.ndarray) -> Iterator[np.ndarray] | None:
        family, own = self._owner(name)
        return family.directions(own, value)

    def unwrapped(self, named: Named, reference: Named) -> Named:
        for name, family in self.columns:
            own = family.unwrapped(_of(name, family, named), _of(name, family, reference))
            named = named | {f"{name}.{key}": value for key, value in own.items()}
        return named

    def _any_blocks(self) -> tuple[Block, ...]:
        return tuple(Block(_law(family), 0, 1, f"{name}.") for name, family in self.columns)

    def _owner(self, name: str) -> tuple[Family, str]:
        column, _, own = name.rpartition(".")
        return dict(self.columns)[column], own


def _law(family: Family) -> Homogeneous:
    return family if isinstance(family, Homogeneous) else Normal()


def _of(column: str, family: Family, named: Named) -> Named:
    """A column's parameters, under the names that its family has for them."""
    names = {key: f"{column}.{key}" for key in _law(family).shapes(0)}
    return {key: named[name] for key, name in names.items() if name in named}

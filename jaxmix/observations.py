"""The one container for data: a user's tables, the screened rows, a coreset, or a batch of any."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxmix.tracing import namespace
from jaxmix_kernels import Points, over_tiles

Names = tuple[str, ...] | None
Widths = tuple[int, ...]
"""The numbers of responses, covariates and concomitants."""
Truncation = tuple[tuple[float, ...], tuple[float, ...]]
"""The low and the high end of each response, outside which no row could have been observed."""

Levels = tuple[Any, ...]

KNOWN = ("offset", "trials")
"""What may be known of each response besides its value."""
_OF_CELLS = ("ends", "jitter", *KNOWN)
_OF_RESPONSES = ("rounding", "truncation", "sheppard", "has_many_values")
_ROWS = ("values", "weight", "grain", "labels", *_OF_CELLS)


class Factor(NamedTuple):
    """A covariate or concomitant with levels. Its contrasts are the columns from `position` on."""

    role: str
    name: str
    position: int
    levels: Levels
    is_ordered: bool


class Dependent(NamedTuple):
    """A column of the data that is left out, since it is intercept + slopes · the responses."""

    column: int
    name: str | None
    intercept: float
    slopes: tuple[float, ...]


class Columns(NamedTuple):
    """The names of a model's columns, where the data had any, and how to read new ones.

    Attributes:
        offset, trials: not None if the fit had them, so that new rows need them too.
    """

    response: Names = None
    covariates: Names = None
    concomitants: Names = None
    offset: Names = None
    trials: Names = None
    factors: tuple[Factor, ...] = ()
    dependent: tuple[Dependent, ...] = ()

    @property
    def of_tables(self) -> tuple[Names, Names, Names]:
        return self.response, self.covariates, self.concomitants

    def embedding(self, p: int) -> tuple[Any, Float[np.ndarray, "p columns"]]:
        """All the data's columns as first + responses @ second."""
        rows = np.c_[np.zeros(p), np.eye(p)]
        for column, _, intercept, slopes in self.dependent:
            rows = np.insert(rows, column, (intercept, *slopes), axis=0)
        return rows[:, 0], rows[:, 1:].T

    def spanning(self, p: int) -> Any:
        """The positions of the p responses among the data's columns."""
        left_out = [each.column for each in self.dependent]
        return np.delete(np.arange(p + len(left_out)), left_out)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Data:
    """Weighted rows, as NumPy or JAX arrays. A batch has its data sets on a leading axis.

    Attributes:
        values: (columns, n): the responses, NaN where missing, then covariates and concomitants.
        weight: (n,): how many times each row occurs. None stands for ones, and padding has 0.
        used: if given, the rows from this one on are padding, and need not be visited.
        ends: (2, p, n): where some responses are intervals, the low and high end of each. They
            are equal for an exact one, and `values` has a finite number between them.
        truncation: (2, p): the ends outside which no row could have been observed.
        jitter: (p, n): the variance of each tied response over its cell of the grid.
        averaged: whether log-densities are averaged over those cells even without the guard.
            It is set if and only if the rows have been screened.
        sheppard: (p,): the jitter that all of a column's cells have. If given, it is read as
            rounding error added to a Gaussian, and only the rest is averaged over.
        has_many_values: (p,): whether each response has so many that no component should lie
            on just one. Otherwise it is a scale of scores.
        rounding: (p,): if positive, the step of each response. Finite intervals then count per
            unit of length, and with no intervals it puts a floor under the scales.
        grain: (n,): where a point stands for a group of rows, that group's variance.
        thinning: in a subsample, how many rows there are for each one kept.
        offset, trials: (p, n): what is added to each linear predictor, and a binomial's trials.
        labels: (n,): the component that each row is known to come from, or −1.
    """

    values: Any
    widths: Widths = dataclasses.field(metadata={"static": True})
    weight: Any = None
    used: Any = None
    rounding: Any = None
    ends: Any = None
    truncation: Any = None
    jitter: Any = None
    averaged: Any = None
    sheppard: Any = None
    has_many_values: Any = None
    grain: Any = None
    thinning: Any = None
    offset: Any = None
    trials: Any = None
    labels: Any = None
    names: Columns = dataclasses.field(default=Columns(), metadata={"static": True})

    @staticmethod
    def of(x: Any, covariates: Any = None, concomitants: Any = None, **fields: Any) -> "Data":
        """From tables of shape (n, columns)."""
        tables = x, covariates, concomitants
        for name in KNOWN:
            if (table := fields.get(name)) is not None:
                fields[name] = namespace(table).broadcast_to(table, x.shape).mT
        blocks = [table.mT for table in tables if table is not None]
        values = namespace(blocks).concatenate(blocks, axis=-2) if blocks[1:] else blocks[0]
        return Data(values, tuple(0 if t is None else t.shape[-1] for t in tables), **fields)

    def __len__(self) -> int:
        return self.values.shape[-1]

    @property
    def x(self) -> Any:
        """The responses as (n, p). The next two are likewise, or None."""
        return self._table(0)

    @property
    def covariates(self) -> Any:
        return self._table(1)

    @property
    def concomitants(self) -> Any:
        return self._table(2)

    @property
    def given(self) -> dict[str, Any]:
        """The tables besides the responses by keyword, where there are any."""
        tables = {"covariates": self.covariates, "concomitants": self.concomitants}
        tables |= {name: getattr(self, name).mT for name in self.known}
        return {name: table for name, table in tables.items() if table is not None}

    @property
    def known(self) -> tuple[str, ...]:
        """Those of `KNOWN` that it has."""
        return tuple(name for name in KNOWN if getattr(self, name) is not None)

    @property
    def told(self) -> Any:
        """`values`, and under them whatever else is known: all that tells exact rows apart."""
        rows = [self.values, *(getattr(self, name) for name in self.known)]
        rows += [] if self.labels is None else [self.labels[..., None, :]]
        return namespace(rows).concatenate(rows, axis=-2) if rows[1:] else self.values

    @property
    def counts(self) -> Any:
        """`weight`, spelled out."""
        if self.weight is not None:
            return self.weight
        return namespace(self.values).ones_like(self.values[..., 0, :])

    @property
    def is_usable(self) -> Any:
        """Whether each row has weight, a response, and all its covariates and concomitants."""
        p, missing = self.widths[0], namespace(self).isnan(self.values)
        return (self.counts > 0) & ~missing[..., :p, :].all(-2) & ~missing[..., p:, :].any(-2)

    @property
    def is_interval(self) -> Any:
        """(p, n): whether each response is one."""
        ends = self.ends
        if ends is None:
            return namespace(self.values).zeros_like(self.values[..., : self.widths[0], :], bool)
        return ends[..., 0, :, :] < ends[..., 1, :, :]

    @property
    def points(self) -> Points:
        """As the kernels take them."""
        return Points(self.values, self.counts, self.grain, self.jitter, self.labels)

    def replace(self, **changes: Any) -> "Data":
        return dataclasses.replace(self, **changes)

    def with_x(self, x: Float[Array, "n p"]) -> "Data":
        return self.replace(values=Data.of(x, self.covariates, self.concomitants).values)

    def columns(self, responses: slice) -> "Data":
        """With only these responses."""
        fields = {name: getattr(self, name) for name in _OF_CELLS}
        cut = jax.tree.map(lambda field: field[..., responses, :], fields)
        given = self.covariates, self.concomitants
        return Data.of(self.x[:, responses], *given, weight=self.weight).replace(**cut)

    def reordered(self, responses: Any) -> "Data":
        """With all its responses, in this order."""
        xp, changes = namespace(self), dict[str, Any]()
        for names, axis in (_OF_CELLS, -2), (_OF_RESPONSES, -1):
            fields = {name: getattr(self, name) for name in names}
            changes |= jax.tree.map(
                functools.partial(xp.take, indices=responses, axis=axis), fields
            )
        columns = xp.r_[responses, np.arange(len(responses), len(self.values))]
        return self.replace(values=self.values[columns], **changes)

    def is_outside(self, window: Any) -> Any:
        """(p, n): whether each response could not have been observed under this truncation."""
        low, high = (self.x.T,) * 2 if self.ends is None else self.ends
        least, most = window[..., None]
        return (
            (high < least) | (low > most) | (self.is_interval & ((high == least) | (low == most)))
        )

    def within(self, window: Any) -> "Data":
        """Under this truncation. It cuts the intervals, and bounds the cells that are missing."""
        xp, x, window = namespace(self), self.x.T, window[..., None]
        is_bounded = xp.isnan(x) & ~xp.isnan(x).all(0) & xp.isfinite(window).any(0)
        if self.ends is None and (len(x) == 1 or (xp is np and not is_bounded.any())):
            return self.replace(truncation=window[..., 0])
        ends = xp.where(is_bounded, window, (x if self.ends is None else self.ends).clip(*window))
        x = xp.where(is_bounded, xp.nanmean(x, axis=1, keepdims=True), x.clip(*window))
        return self.with_x(x.T).replace(truncation=window[..., 0], ends=ends)

    def take(self, rows: Any) -> "Data":
        return self.map_rows(lambda field: field[..., rows])

    def map_rows(self, function: Callable[[Any], Any]) -> "Data":
        """With `function` applied to each field that has the rows on its last axis."""
        return self.replace(**{name: jax.tree.map(function, getattr(self, name)) for name in _ROWS})

    def leading(self, keep: Any) -> "Data":
        """With weight only on these rows, so that tiles past the last of them cost nothing."""
        xp, weight = namespace(self), self.weight * keep
        return self.replace(weight=weight, used=(xp.arange(1, len(self) + 1) * (weight > 0)).max())

    def over_tiles[Total](
        self, sums_of: Callable[..., Total], tile: int | None, *beside: Any
    ) -> Total:
        """`sums_of` each tile of the rows that are used, and of any arrays `beside`, added up."""

        def of_tile(parts: Any) -> Total:
            return sums_of(parts[0].replace(truncation=self.truncation), *parts[1:])

        rows: Any = Data(widths=self.widths, **{name: getattr(self, name) for name in _ROWS})
        return over_tiles(of_tile, (rows, *beside), tile, self.used)

    def _table(self, role: int) -> Any:
        first, width = sum(self.widths[:role]), self.widths[role]
        return self.values[..., first : first + width, :].mT if width else None

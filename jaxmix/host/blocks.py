"""What a block of ties stands for: a point mass, a tail beyond a limit, or missing cells."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from jaxmix.host import ties
from jaxmix.host.findings import Block
from jaxmix.host.grids import Grid
from jaxmix.host.policy import Policy
from jaxmix.host.ties import BLOCK_RATIO, Tally
from jaxmix.mixture.atoms import Atom, matches
from jaxmix.observations import Data
from jaxmix.tracing import namespace

MOST_CENSORED = 2
"""Cells of a row. More would make the quadrature too slow for a default, so a row that has more
gets a typical value of each tail.
"""
_MEAN_EXCESS = 0.7
"""Of a normal tail of a fifth, in standard deviations of the rest."""


def find(
    data: Data, tallies: list[Tally], policy: Policy
) -> tuple[tuple[Atom, ...], Bool[np.ndarray, " n"], tuple[Block, ...]]:
    """The atoms, the rows that are in none, and the blocks among those rows."""
    blocks, keep = _blocks(tallies, policy), np.ones(len(data), bool)
    atoms = _atoms(data, [block for block in blocks if not _is_censored(block)])
    if atoms:
        # A row with missing cells is an atom's if its other cells are, as in `log_prob`.
        is_possible, is_on = matches(atoms, data)
        rows = np.bincount(is_possible.argmax(0), data.counts * is_on) / data.counts.sum()
        atoms, keep = (
            tuple(map(Atom, (atom.value for atom in atoms), rows.tolist())),
            np.asarray(~is_on),
        )
        blocks = _blocks(Tally.of_columns(data.take(keep)), policy)
    # A sparse table's zeros are its values, and one column's cell cannot be missing.
    cells = sum(tally.counts.sum() for tally in tallies)
    may_miss = policy.takes_missing and len(tallies) > 1 and 2 * sum(b.rows for b in blocks) < cells
    return atoms, keep, tuple(block for block in blocks if may_miss or _is_censored(block))


def reread(data: Data, blocks: Sequence[Block]) -> Data:
    """With the blocks' cells as missing or censored. A row that has no others stays as it is."""
    x, limits = data.x.T.copy(), limits_of(blocks, data.widths[0])
    for block in blocks:
        column = x[block.column]
        inside, stand_in = column == block.value, np.nan
        if _is_censored(block):
            excess = _MEAN_EXCESS * np.nanstd(column[~inside])
            stand_in = block.low + excess if block.high == np.inf else block.high - excess
        column[inside] = stand_in
    return censored(data.with_x(np.where(np.isnan(x).all(0), data.x.T, x).T), limits)


def limits_of(blocks: Sequence[Block], p: int) -> Float[np.ndarray, "2 p"] | None:
    """Below the first and above the second, a value is censored."""
    limits = np.repeat([[-np.inf], [np.inf]], p, axis=1)
    for block in filter(_is_censored, blocks):
        is_top = block.high == np.inf
        limits[int(is_top), block.column] = block.low if is_top else block.high
    return limits if np.isfinite(limits).any() else None


def censored(data: Data, limits: Any) -> Data:
    """Each value beyond a limit becomes the interval beyond it. NumPy or JAX."""
    if limits is None:
        return data
    xp, x, (least, most) = namespace(data), data.x.T, limits[..., None]
    is_beyond = xp.stack([x < least, x > most])
    is_beyond &= is_beyond.sum((0, 1)) <= MOST_CENSORED
    x = xp.where(is_beyond.any(0), xp.clip(x, least, most), x)
    low, high = (x, x) if data.ends is None else xp.where(is_beyond.any(0), x, data.ends)
    ends = xp.stack([xp.where(is_beyond[0], -np.inf, low), xp.where(is_beyond[1], np.inf, high)])
    return data.with_x(x.T).replace(ends=ends)


def _blocks(tallies: list[Tally], policy: Policy) -> list[Block]:
    found = []
    for column, tally in enumerate(tallies):
        positions = ties.blocks(tally, len(tallies) == 1)
        rest = Tally(*(np.delete(part, positions) for part in tally))
        for value, rows in zip(*(part[positions].tolist() for part in tally), strict=True):
            low, high = -np.inf, np.inf
            if policy.takes_intervals and value in tally.values[[0, -1]]:
                low, high = ties.tail(value, rows, rest, Grid.of(rest).step) or (low, high)
            found.append(Block(column, value, low, high, rows))
    return found


def _atoms(data: Data, blocks: list[Block]) -> tuple[Atom, ...]:
    """Repeated rows that make up half of a block, or that lie in a block in every column."""
    if not blocks:
        return ()
    size = np.full(data.x.shape, np.inf)
    for block in blocks:
        size[data.x[:, block.column] == block.value, block.column] = block.rows
    chosen = np.isfinite(size).any(1) & ~np.isnan(data.x).any(1)
    rows, first, which = np.unique(data.x[chosen], return_index=True, return_inverse=True, axis=0)
    counts, size = np.bincount(which.ravel(), data.counts[chosen]), size[chosen][first]
    is_atom = (counts >= BLOCK_RATIO) & ((2 * counts >= size.min(1)) | np.isfinite(size).all(1))
    values = rows[is_atom] if rows.shape[1] > 1 else rows[is_atom, 0].tolist()
    return tuple(map(Atom, values, (counts[is_atom] / data.counts.sum()).tolist()))


def _is_censored(block: Block) -> bool:
    return bool(np.isfinite([block.low, block.high]).any())

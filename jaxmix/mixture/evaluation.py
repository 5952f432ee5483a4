"""Run a function of (mixture, rows) in the caller's own terms.

JAX input is computed as it comes, so it may be traced. Any other input is computed in float64,
in blocks of a few fixed sizes, and returned as NumPy.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypedDict, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from jaxmix import factors
from jaxmix.checks import require_known
from jaxmix.compat import enable_x64
from jaxmix.intervals import Intervals, as_ends, inside
from jaxmix.mixture.pytree import MixtureTree
from jaxmix.observations import KNOWN, Columns, Data, Names
from jaxmix.tables import DataError, as_table
from jaxmix.tracing import is_traced, namespace

_BLOCK_CELLS = 2**18
_SMALLEST_BLOCK = 384


@contextlib.contextmanager
def in_float64() -> Iterator[None]:
    """Compute now, in float64, even under a caller's `jit`; on the host if the device cannot."""
    device = jax.local_devices(backend="cpu")[0] if jax.default_backend() == "tpu" else None
    placed = jax.default_device(device) if device else contextlib.nullcontext()
    with jax.core.eval_context(), enable_x64(True), placed:
        yield


class Given(TypedDict, total=False):
    """What else is known of each row, as in `jm.select`."""

    covariates: Any
    concomitants: Any
    offset: Any
    trials: Any


def as_rows(mixture: MixtureTree, x: Any, **given: Unpack[Given]) -> Data:
    """Check the tables against the mixture. If `x` is None, the responses are zeros."""
    require_known(given, Given.__annotations__)
    tables: dict[str, Any] = {role: table for role, table in given.items() if table is not None}
    mixture.family.require_takes(tables.keys() & KNOWN)
    (p, *widths), names, ends = mixture.widths, mixture.names, None
    needed = dict(zip(("covariates", "concomitants"), widths, strict=True))
    needed |= {role: p for role in KNOWN if getattr(names, role) is not None}
    for role, width in needed.items():
        if width and role not in tables:
            raise DataError(f"This mixture depends on {role}: pass {role}=.")
        if role in tables and not width:
            raise DataError(f"This mixture has no {role}: leave out {role}=.")
    if isinstance(x, Intervals):
        ends = _as_ends(x, p, names.response)
        x = inside(ends).T
    blocks = {} if x is None else {"x": _as_responses(x, mixture)}
    for role in tables.keys() - KNOWN:
        read = functools.partial(
            factors.as_known_design, names=getattr(names, role), known=names.factors
        )
        blocks[role] = _as_block(tables[role], role, needed[role], read)
    lengths = {len(block) for block in blocks.values()}
    for role in tables.keys() & KNOWN:
        table = tables[role]
        width = p if np.shape(table)[1:] == (p,) else 1
        blocks[role] = _as_block(table, role, width, _numbers(None))
        lengths |= {len(blocks[role])} if np.ndim(table) else set()
    if len(lengths) > 1:
        raise DataError(f"The tables have different numbers of rows: {sorted(lengths)}.")
    return Data.of(**{"x": np.zeros((max(lengths, default=1), p))} | blocks, ends=ends)


def as_jax[Tree](mixture: Tree, data: Data) -> tuple[Tree, Data]:
    """Both as JAX arrays of one floating type."""
    dtype = jnp.result_type(float, *jax.tree.leaves((mixture, data)))
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), (mixture, data))


def most_missing(data: Data) -> int | None:
    """The most cells that a usable row lacks; None if only running the program can tell."""
    if (p := data.widths[0]) == 1:
        return 0
    if is_traced(data.values):
        return None
    return min(int(np.isnan(np.asarray(data.values)[:p]).sum(0).max(initial=0)), p - 1)


def inexact_cells(data: Data) -> dict[str, Any]:
    """The keywords that tell `densities` how many cells of a row may be missing or intervals."""
    p, missing = data.widths[0], most_missing(data)
    if data.ends is None or p == 1:
        return {} if missing == 0 else {"missing": missing}
    if is_traced(data):
        return {"missing": p - 1, "intervals": p}
    low, high = np.asarray(data.ends)
    return {"missing": missing, "intervals": int((low < high).sum(0).max(initial=0))}


def at_points(function: Callable[..., Any], mixture: MixtureTree, x: Any, given: Given) -> Any:
    """`function` of each row of `x`, or of `x` itself if it is a single point."""
    data = as_rows(mixture, x, **given)
    values = rowwise(function, mixture, data, **inexact_cells(data))
    ndim = max(np.ndim(x.low), np.ndim(x.high)) if isinstance(x, Intervals) else np.ndim(x)
    return values[0] if len(data) == 1 and ndim == (data.widths[0] > 1) else values


def rowwise(function: Callable[..., Any], mixture: MixtureTree, data: Data, **static: Any) -> Any:
    compiled = _compiled(function, **static)
    if is_traced(mixture) or namespace(data) is jnp:
        return compiled(*as_jax(mixture, data))
    n, size, cells = len(data), _SMALLEST_BLOCK, (mixture.k + len(mixture.atoms)) * data.widths[0]
    cells *= max(static.get("intervals", 0), 1) ** 2  # A box holds each side at many nodes.
    while size < n and 4 * size * cells <= _BLOCK_CELLS:
        size *= 8

    def block(start: int) -> Data:
        def padded(field: np.ndarray) -> np.ndarray:
            rows = np.zeros((*field.shape[:-1], size))
            rows[..., : n - start] = field[..., start : start + size]
            return rows

        return data.replace(weight=None, names=Columns()).map_rows(padded)

    with in_float64():
        mixture = jax.tree.map(lambda leaf: np.asarray(leaf, float), mixture)
        parts = [compiled(mixture, block(start)) for start in range(0, max(n, 1), size)]
        return np.concatenate([np.asarray(part) for part in parts])[:n]


@functools.cache
def _compiled(function: Callable[..., Any], **static: Any) -> Callable[..., Any]:
    return jax.jit(functools.partial(function, **static))


def _as_ends(x: Intervals, p: int, names: Names) -> Any:
    """As (2, p, n), with NaN at both ends of a missing cell. Traced ends cannot be checked."""
    xp, given = namespace([x.low, x.high]), [x.low, x.high]
    if not any(map(np.ndim, given)):
        given[0] = xp.reshape(x.low, 1)
    given = [
        _as_block(end, "the data", p, _numbers(names)) if np.ndim(end) else end for end in given
    ]
    if not is_traced(given):
        return xp.asarray(as_ends(Intervals(*given), "the data")[0])
    ends = jnp.stack(jnp.broadcast_arrays(*given)).mT
    return jnp.where(jnp.isinf(ends).all(0), jnp.nan, ends)


def _as_responses(x: Any, mixture: MixtureTree) -> Any:
    columns, levels, has_categories, _ = mixture.family.reading
    wanted = mixture.names.response or columns

    def read(x: Any, role: str) -> Any:
        return spanning(factors.as_responses(x, role, wanted, levels, has_categories)[0])

    def spanning(table: Any) -> Any:
        """A table may still have the columns that the fit left out."""
        if not (left_out := len(mixture.names.dependent)):
            return table
        if table.shape in ((mixture.p + left_out,), (mixture.p + left_out, 1)) and mixture.p > 1:
            table = table.reshape(1, -1)
        is_whole = table.shape[1:] == (mixture.p + left_out,)
        return table[:, mixture.names.spanning(mixture.p)] if is_whole else table

    x = spanning(x) if isinstance(x, jax.Array) else x
    return _as_block(x, "the data", mixture.p, read)


def _numbers(names: Names) -> Callable[[Any, str], Any]:
    return lambda table, role: as_table(table, role, names)[0]


def _as_block(table: Any, role: str, width: int, read: Callable[[Any, str], Any]) -> Any:
    if not isinstance(table, jax.Array):
        table = read(np.reshape(table, 1) if np.ndim(table) == 0 else table, role)
        if table.shape == (width, 1) and width > 1:
            table = table.T
    elif table.ndim < 2:
        table = table.reshape(-1, 1) if width == 1 else table.reshape(1, -1)
    if table.shape[1:] != (width,):
        raise DataError(f"The mixture needs {width} column(s) in {role}, not shape {table.shape}.")
    return table

"""Run a function of (mixture, rows) in the caller's own terms.

JAX input is computed as it comes, so it may be traced. Any other input is computed in float64,
in blocks of a few fixed sizes, and returned as NumPy.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxmix.compat import enable_x64
from jaxmix.intervals import Intervals, as_ends, inside
from jaxmix.mixture.pytree import MixtureTree
from jaxmix.observations import Data, Names
from jaxmix.tables import DataError, as_table
from jaxmix.tracing import is_traced, namespace

Tree = TypeVar("Tree")

_BLOCK_CELLS = 2**18
_SMALLEST_BLOCK = 384


@contextlib.contextmanager
def in_float64() -> Iterator[None]:
    """Compute now, in float64, even under a caller's `jit`; on the host if the device cannot."""
    device = jax.local_devices(backend="cpu")[0] if jax.default_backend() == "tpu" else None
    placed = jax.default_device(device) if device else contextlib.nullcontext()
    with jax.core.eval_context(), enable_x64(True), placed:
        yield


def as_rows(mixture: MixtureTree, x: Any, covariates: Any = None, concomitants: Any = None) -> Data:
    """Check the tables against the mixture. If `x` is None, the responses are zeros."""
    blocks: list[Any] = []
    ends = None
    if isinstance(x, Intervals):
        ends = _as_ends(x, mixture.p, mixture.names.response)
        x = inside(ends).T
    for role, table, width, names in zip(
        ("the data", "covariates", "concomitants"),
        (x, covariates, concomitants),
        mixture.widths,
        mixture.names,
        strict=True,
    ):
        if table is None and width and role != "the data":
            raise DataError(f"This mixture depends on {role}: pass {role}=.")
        if table is not None and not width:
            raise DataError(f"This mixture has no {role}: leave out {role}=.")
        blocks.append(None if table is None else _as_block(table, role, width, names))
    lengths = {len(block) for block in blocks if block is not None}
    if len(lengths) > 1:
        raise DataError(f"The tables have different numbers of rows: {sorted(lengths)}.")
    if x is None:
        blocks[0] = np.zeros((max(lengths, default=1), mixture.p))
    return Data.of(*blocks, ends=ends)


def as_jax(mixture: Tree, data: Data) -> tuple[Tree, Data]:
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


def at_points(function: Callable[..., Any], mixture: MixtureTree, x: Any, *tables: Any) -> Any:
    """`function` of each row of `x`, or of `x` itself if it is a single point."""
    data = as_rows(mixture, x, *tables)
    values = rowwise(function, mixture, data, **inexact_cells(data))
    ndim = max(np.ndim(x.low), np.ndim(x.high)) if isinstance(x, Intervals) else np.ndim(x)
    return values[0] if len(data) == 1 and ndim == (data.widths[0] > 1) else values


def rowwise(function: Callable[..., Any], mixture: MixtureTree, data: Data, **static: Any) -> Any:
    compiled = _compiled(function, **static)
    if is_traced(mixture) or namespace(data) is jnp:
        return compiled(*as_jax(mixture, data))
    n, size, cells = len(data), _SMALLEST_BLOCK, (mixture.k + len(mixture.atoms)) * data.widths[0]
    while size < n and 4 * size * cells <= _BLOCK_CELLS:
        size *= 8

    def block(start: int) -> Data:
        def padded(field: np.ndarray) -> np.ndarray:
            rows = np.zeros((*field.shape[:-1], size))
            rows[..., : n - start] = field[..., start : start + size]
            return rows

        return Data(data.values, data.widths, ends=data.ends).map_rows(padded)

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
    given = [_as_block(end, "the data", p, names) if np.ndim(end) else end for end in given]
    if not is_traced(given):
        return xp.asarray(as_ends(Intervals(*given), "the data")[0])
    ends = jnp.stack(jnp.broadcast_arrays(*given)).mT
    return jnp.where(jnp.isinf(ends).all(0), jnp.nan, ends)


def _as_block(table: Any, role: str, width: int, names: Names) -> Any:
    if not isinstance(table, jax.Array):
        table = as_table(np.reshape(table, 1) if np.ndim(table) == 0 else table, role, names)[0]
        if table.shape == (width, 1) and width > 1:
            table = table.T
    elif table.ndim < 2:
        table = table.reshape(-1, 1) if width == 1 else table.reshape(1, -1)
    if table.shape[1:] != (width,):
        raise DataError(f"The mixture needs {width} column(s) in {role}, not shape {table.shape}.")
    return table

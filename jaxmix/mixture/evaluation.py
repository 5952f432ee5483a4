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
    return Data.of(*blocks)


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


def at_points(function: Callable[..., Any], mixture: MixtureTree, x: Any, *tables: Any) -> Any:
    """`function` of each row of `x`, or of `x` itself if it is a single point."""
    data = as_rows(mixture, x, *tables)
    missing = most_missing(data)
    values = rowwise(function, mixture, data, **({} if missing == 0 else {"missing": missing}))
    return values[0] if len(data) == 1 and np.ndim(x) == (data.widths[0] > 1) else values


def rowwise(function: Callable[..., Any], mixture: MixtureTree, data: Data, **static: Any) -> Any:
    compiled = _compiled(function, **static)
    if is_traced(mixture) or namespace(data) is jnp:
        return compiled(*as_jax(mixture, data))
    n, size, cells = len(data), _SMALLEST_BLOCK, mixture.k * data.widths[0]
    while size < n and 4 * size * cells <= _BLOCK_CELLS:
        size *= 8

    def block(start: int) -> Data:
        values = np.zeros((len(data.values), size))
        values[:, : n - start] = data.values[:, start : start + size]
        return Data(values, data.widths)

    with in_float64():
        mixture = jax.tree.map(lambda leaf: np.asarray(leaf, float), mixture)
        parts = [compiled(mixture, block(start)) for start in range(0, max(n, 1), size)]
        return np.concatenate([np.asarray(part) for part in parts])[:n]


@functools.cache
def _compiled(function: Callable[..., Any], **static: Any) -> Callable[..., Any]:
    return jax.jit(functools.partial(function, **static))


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

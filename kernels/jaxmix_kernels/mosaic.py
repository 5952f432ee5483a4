"""The Mosaic GPU layout: the whole pass in one kernel, with every sum held in a register.

The arithmetic of one point is spelled out component by component, and one launch adds it up for
all the fits of all the data sets. This module imports Pallas, so `dispatch` loads it on first use.
"""

import collections
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, Float, Int

from jaxmix_kernels.interface import Components, Points, Profile, Sums
from jaxmix_kernels.weighing import unfolded

THREADS = 128
"""Those of one block."""
SHORT = 256
"""Up to this many points, adding across a block's threads costs more than the points do."""
CHUNK = 2**14
"""The most points for one block: it keeps float32 sums accurate, and fills the GPU."""

Terms = Callable[[Sequence[Array], Sequence[Sequence[Array]]], Any]
"""(a point's cells, each component's parameters) -> a pytree of that point's terms."""

Cells = Float[Array, "sets cells n"]
Parameters = Float[Array, "sets fits k parameters"]
Rows = Int[Array, "sets fits"]
"""How many of its data set's points each fit needs; 0 if it has stopped."""
Totals = Float[Array, "sets fits terms"]


def mosaic_sums(
    profile: Profile, components: Components, points: Points, entropy: bool, rows: Int[Array, ""]
) -> Sums:
    """Points from `rows` on may be skipped. With `rows` = 0, every sum is 0."""
    k, p, c = components.coef.shape
    cells = jnp.vstack([part for part in points if part is not None])
    parameters = jnp.column_stack(
        [
            components.log_weight + components.log_peak[:, 0],
            components.shape,
            components.coef.reshape(k, -1),
            components.whitener[:, *np.tril_indices(p)],
        ]
    )
    # Batching traces the launch several times, and `jit` spares it the arithmetic.
    terms = jax.jit(functools.partial(_point_terms, profile, p, c, entropy))
    scalar = jax.ShapeDtypeStruct((), cells.dtype)
    named = jax.eval_shape(terms, [scalar] * len(cells), [[scalar] * parameters.shape[1]] * k)
    ends = np.cumsum([len(group) for group in named.values()])

    launch = _foldable(functools.partial(_launch, terms, int(ends[-1])))
    flat = launch(cells[None], parameters[None, None], rows[None, None])[0, 0]
    totals = dict(zip(named, jnp.split(flat, ends[:-1]), strict=True))

    moments = unfolded(totals["moments"].reshape(k, -1), np.triu_indices(c + p))
    return Sums(
        log_likelihood=totals["log_likelihood"][0],
        mass=totals.get("mass", moments[:, 0, 0])[:, None],
        gram=moments[:, :c, :c],
        cross=moments[:, c:, :c],
        scatter=moments[:, c:, c:],
        entropy=totals["entropy"][0] if entropy else None,
        shape_score=totals.get("shape_score"),
        grain=totals.get("grain"),
    )


def _point_terms(
    profile: Profile,
    p: int,
    c: int,
    entropy: bool,
    cells: Sequence[Array],
    components: Sequence[Sequence[Array]],
) -> dict[str, list[Array]]:
    """What one point adds to each sum. The moments are those of [1, covariates, residual]."""
    response, covariates, (weight, *grain) = cells[:p], cells[p : p + c - 1], cells[p + c - 1 :]
    residuals, radials, joints = [], [], []
    for offset, shape, *rest in components:
        entries = iter(rest)  # The coefficients, then the whitener's lower triangle, by rows.
        residual = [
            _add([y - next(entries), *(-next(entries) * x for x in covariates)]) for y in response
        ]
        whitened = [_add(next(entries) * r for r in residual[: row + 1]) for row in range(p)]
        radial = profile(_add(z * z for z in whitened), shape, p)
        residuals.append(residual)
        radials.append(radial)
        joints.append(offset + radial.log_kernel)

    top = functools.reduce(jnp.maximum, joints)
    relatives = [jnp.exp(joint - top) for joint in joints]
    total = _add(relatives)
    log_total, unit_share = jnp.log(total), weight / total
    shares = [relative * unit_share for relative in relatives]

    terms = collections.defaultdict(list, log_likelihood=[weight * (top + log_total)])
    if entropy:
        expected = _add(share * (joint - top) for share, joint in zip(shares, joints, strict=True))
        terms["entropy"].append(weight * log_total - expected)
    for share, residual, radial in zip(shares, residuals, radials, strict=True):
        reweighted = share
        if radial.factor is not None:
            reweighted = share * radial.factor
            terms["mass"].append(share)
        if radial.score is not None:
            terms["shape_score"].append(share * radial.score)
        if grain:
            terms["grain"].append(share * grain[0])
        columns = [*covariates, *residual]
        weighted = [reweighted * column for column in columns]
        pairs = itertools.combinations_with_replacement(range(len(columns)), 2)
        terms["moments"] += [reweighted, *weighted, *(weighted[a] * columns[b] for a, b in pairs)]
    return dict(terms)


def _add(terms: Iterable[Array]) -> Array:
    """`sum` starts from 0, and the compiler may not drop a float's + 0."""
    return functools.reduce(operator.add, terms)


def _foldable(launch: Callable[[Cells, Parameters, Rows], Totals]) -> Callable[..., Totals]:
    """Under `vmap`, the new axis joins the data sets if it has its own points, or else the fits."""
    foldable = jax.custom_batching.custom_vmap(launch)

    @foldable.def_vmap
    def fold(size: int, batched: list[bool], cells: Array, *per_fit: Array) -> tuple[Array, bool]:
        axis = 0 if batched[0] else 1

        def merged(array: Array, is_batched: bool) -> Array:
            array = array if is_batched else lax.broadcast(array, (size,))
            return lax.collapse(jnp.moveaxis(array, 0, axis), axis, axis + 2)

        cells = merged(cells, True) if batched[0] else cells
        totals = foldable(cells, *map(merged, per_fit, batched[1:]))
        parted = totals.reshape(*totals.shape[:axis], size, -1, *totals.shape[axis + 1 :])
        return jnp.moveaxis(parted, axis, 0), True

    return foldable


def _launch(terms: Terms, count: int, cells: Cells, parameters: Parameters, rows: Rows) -> Totals:
    """The kernel depends on the length alone, so that a fit's sums do not depend on its batch."""
    kernel = _thread_per_fit if cells.shape[-1] <= SHORT else _block_per_fit
    return kernel(terms, count, cells, parameters, rows)


def _block_per_fit(
    terms: Terms, count: int, cells: Cells, parameters: Parameters, rows: Rows
) -> Totals:
    """A block takes one chunk of the points for one fit, and spreads them over its threads."""
    sets, fits, k, width = parameters.shape
    chunks = pl.cdiv(cells.shape[-1], CHUNK)
    tiles = pl.cdiv(cells.shape[-1], chunks * THREADS)
    wanted = rows[..., None] > np.arange(chunks, dtype=np.int32) * tiles * THREADS

    def block_per_fit(cells_ref: Any, parameters_ref: Any, wanted_ref: Any, out_ref: Any) -> None:
        block = lax.axis_index("block")
        fit, chunk = _divmod(block, chunks)
        dataset = lax.div(fit, jnp.int32(fits))

        @pl.when(wanted_ref[block] != 0)
        def _() -> None:
            own = [[parameters_ref[fit, j, a] for a in range(width)] for j in range(k)]

            def terms_at(tile: Array) -> Any:
                span = pl.ds((chunk * tiles + tile) * THREADS, THREADS)
                cells = [_load(cells_ref.at[dataset, i, span]) for i in range(cells_ref.shape[1])]
                return terms(cells, own)

            for i, total in enumerate(_accumulate(terms_at, tiles, count)):
                out_ref[block, i] = total.sum()

    out = _run(block_per_fit, wanted, (wanted.size, count))(
        _padded(cells, 2, chunks * tiles * THREADS), parameters.reshape(-1, k, width)
    )
    return jnp.where(wanted[..., None], out.reshape(sets, fits, chunks, count), 0).sum(2)


def _thread_per_fit(
    terms: Terms, count: int, cells: Cells, parameters: Parameters, rows: Rows
) -> Totals:
    """A block takes the same fit of 128 data sets, one to a thread, so no sum crosses threads."""
    sets, fits, k, width = parameters.shape
    _, columns, n = cells.shape
    size = pl.cdiv(sets, THREADS) * THREADS
    wanted = (_padded(rows, 0, size) > 0).reshape(-1, THREADS, fits).any(1)

    def thread_per_fit(cells_ref: Any, parameters_ref: Any, wanted_ref: Any, out_ref: Any) -> None:
        block = lax.axis_index("block")
        group, fit = _divmod(block, fits)
        span = pl.ds(group * THREADS, THREADS)

        @pl.when(wanted_ref[block] != 0)
        def _() -> None:
            own = [
                [_load(parameters_ref.at[fit, j, a, span]) for a in range(width)] for j in range(k)
            ]

            def terms_at(point: Array) -> Any:
                return terms([_load(cells_ref.at[i, point, span]) for i in range(columns)], own)

            for i, total in enumerate(_accumulate(terms_at, n, count)):
                out_ref[fit, i, span] = total

    # With the data sets last, a block's threads read and write neighbouring words.
    out = _run(thread_per_fit, wanted, (fits, count, size))(
        *(jnp.moveaxis(_padded(array, 0, size), 0, -1) for array in (cells, parameters))
    )
    return jnp.where(rows[..., None] > 0, jnp.moveaxis(out, -1, 0)[:sets], 0)


def _run(body: Callable[..., None], wanted: Array, shape: tuple[int, ...]) -> Callable[..., Array]:
    """One block for each entry of `wanted`. A block that is not wanted writes nothing."""
    kernel = plgpu.kernel(
        body,
        out_type=jax.ShapeDtypeStruct(shape, jnp.float32),
        grid=(wanted.size,),
        grid_names=("block",),
        compiler_params=plgpu.CompilerParams(approx_math=True),
    )
    return lambda *arrays: kernel(*arrays, wanted.ravel().astype(jnp.int32))


_ONE_PER_THREAD = plgpu.Layout.WG_STRIDED((THREADS,), vec_size=1)


def _load(ref: Any) -> Array:
    return plgpu.load(ref, layout=_ONE_PER_THREAD, optimized=False)


def _accumulate(terms_at: Callable[[Array], Any], steps: int, count: int) -> list[Array]:
    def add(step: Array, totals: list[Array]) -> list[Array]:
        return list(map(operator.add, totals, jax.tree.leaves(terms_at(step))))

    zero = plgpu.layout_cast(jnp.zeros(THREADS, jnp.float32), _ONE_PER_THREAD)
    return lax.fori_loop(jnp.int32(0), jnp.int32(steps), add, [zero] * count)


def _divmod(index: Array, size: int) -> tuple[Array, Array]:
    """Python's `divmod` corrects for signs, which an index does not have."""
    return lax.div(index, jnp.int32(size)), lax.rem(index, jnp.int32(size))


def _padded(array: Array, axis: int, size: int) -> Array:
    widths = [(0, size - array.shape[axis] if i == axis else 0) for i in range(array.ndim)]
    return jnp.pad(array, widths)

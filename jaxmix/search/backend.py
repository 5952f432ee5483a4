"""All that depends on the kind of device."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmix.families.model import Model
from jaxmix.observations import Data
from jaxmix_kernels import Layout, check_layout, choose_layout, trusts_mosaic

_LANES = 128
"""Sizes are multiples of this: a TPU's vector, a GPU's block, and what fits a CPU's first cache."""
_SHORTEST_TILE = 16
"""Rows that were not padded, and divide no further, are taken in one piece."""
_LONGEST_TILE = 2**16
"""On an accelerator. It keeps float32 sums accurate."""


@dataclasses.dataclass(frozen=True)
class Backend:
    """Attributes:
    in_turn: a vmapped loop pays for its slowest member, which only an accelerator can afford.
        So a CPU takes data sets and orders in turn, and skips padding.
        room: the bytes that one step of one data set's search may work in. A step that would take
            more is cut over its rows, starts or orders, which changes only the rounding.
    """

    device: jax.Device
    in_turn: bool
    has_float64: bool
    room: int = 2**27

    @staticmethod
    def of(device: jax.Device) -> "Backend":
        return Backend(device, device.platform == "cpu", device.platform != "tpu")

    def at_once(self, count: int, each: int) -> int:
        """How many of `count` things have room, at `each` bytes."""
        return -(-count // -(-count // max(self.room // each, 1)))

    def in_blocks(self, function: Callable[..., Any], *stacked: Any, each: int) -> Any:
        """`function`, which maps the leading axis, on as many entries at a time as have room."""
        count = len(jax.tree.leaves(stacked)[0])
        if (size := self.at_once(count, each)) == count:
            return function(*stacked)

        def of_block(entries: Any) -> Any:
            return function(*jax.tree.map(lambda leaf: jnp.asarray(leaf)[entries], stacked))

        blocks = np.arange(-(-count // size) * size).clip(max=count - 1).reshape(-1, size)
        found = lax.map(of_block, blocks.astype(np.int32))
        return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2)[:count], found)

    def map(self, function: Callable[..., Any], *stacked: Any, each: int = 1) -> Any:
        if self.in_turn:
            return lax.map(lambda entry: function(*entry), stacked)
        return self.in_blocks(jax.vmap(function), *stacked, each=each)

    def capacity(self, rows: int) -> int:
        """What the host pads data to, so that similar jobs share their programs. Where padding is
        skipped it is 3 · 2ʲ, which keeps round numbers off the boundaries.
        """
        if self.in_turn and rows <= 3 * 2**15:
            return 3 * 2 ** max(9, math.ceil(math.log2(max(rows, 1) / 3)))
        return padded(rows)

    def tile(self, data: Data, is_wide: bool, row_bytes: int = 1) -> int | None:
        """The rows that a pass takes at a time. `is_wide`: for several fits side by side."""
        if self.in_turn and data.grain is not None:
            return None
        return self.tile_of(len(data), is_wide, row_bytes)

    def tile_of(self, rows: int, is_wide: bool, row_bytes: int) -> int | None:
        """The same from the shape alone. It divides `rows`."""
        most = min(max(self.room // row_bytes, _SHORTEST_TILE), _LONGEST_TILE)
        if self.in_turn:
            most = min(most, _LANES if is_wide or rows <= 2**11 else 4 * _LANES)
        elif rows <= most:
            return None
        tile = math.gcd(rows, 2 ** int(math.log2(most)))
        return tile if tile >= _SHORTEST_TILE else None

    def layout(
        self, model: Model, max_k: int, forced: Layout | None, float32: bool, missing: bool
    ) -> Layout:
        responses, covariates, concomitants = model.form.widths
        shape: dict[str, Any] = {
            "columns": responses + covariates,
            "components": max_k,
            "missing": missing,
            "gate": bool(concomitants),
        }
        if forced is None:
            chosen = choose_layout(self.device, float32=float32 and model.form.is_plain, **shape)
            if chosen != "mosaic" or trusts_mosaic(self.device):
                return chosen
            return choose_layout(self.device, float32=False, **shape)
        check_layout(forced, self.device, **shape)
        return "xla" if forced == "mosaic" and not float32 else forced


def padded(rows: int) -> int:
    """The next of two sizes to each doubling; of eight for long data, where memory counts."""
    step = max(_LANES, 2 ** (max(rows, 1).bit_length() - (2 if rows < 2**16 else 4)))
    return max(-(-rows // step), 1) * step


def local_devices() -> tuple[jax.Device, ...]:
    """Those of this process, or just the one that the caller has made the default."""
    default = jax.config.jax_default_device  # type: ignore[attr-defined]
    if isinstance(default, jax.Device):
        return (default,)
    return tuple(jax.local_devices(backend=default))


def host() -> Backend:
    """This process's CPU, beside any accelerator."""
    return Backend(jax.local_devices(backend="cpu")[0], in_turn=True, has_float64=True)


def default_backend() -> Backend:
    return Backend.of(local_devices()[0])

"""All that depends on the kind of device."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from jaxmix.families.model import Model
from jaxmix.observations import Data
from jaxmix_kernels import Layout, check_layout, choose_layout

_LANES = 128
"""Sizes are multiples of this: a TPU's vector, a GPU's block, and what fits a CPU's first cache."""
_LONGEST_TILE = 2**14
"""On an accelerator. It bounds the memory of a pass, and keeps float32 sums accurate."""


@dataclasses.dataclass(frozen=True)
class Backend:
    """Attributes:
    in_turn: a vmapped loop pays for its slowest member, which only an accelerator can afford.
        So a CPU takes data sets and orders in turn, and skips padding.
    """

    device: jax.Device
    in_turn: bool
    has_float64: bool

    @staticmethod
    def of(device: jax.Device) -> "Backend":
        return Backend(device, device.platform == "cpu", device.platform != "tpu")

    def map(self, function: Callable[..., Any], *stacked: Any) -> Any:
        if self.in_turn:
            return lax.map(lambda each: function(*each), stacked)
        return jax.vmap(function)(*stacked)

    def capacity(self, rows: int) -> int:
        """What the host pads data to, so that similar jobs share their programs. Where padding is
        skipped it is 3 · 2ʲ, which keeps round numbers off the boundaries.
        """
        if self.in_turn and rows <= 3 * 2**15:
            return 3 * 2 ** max(9, math.ceil(math.log2(max(rows, 1) / 3)))
        return padded(rows)

    def tile(self, data: Data, is_wide: bool) -> int | None:
        """The rows that a pass takes at a time. `is_wide`: for several fits side by side."""
        if not self.in_turn:
            return math.gcd(len(data), _LONGEST_TILE) if len(data) > _LONGEST_TILE else None
        if data.grain is not None:
            return None
        is_short = is_wide or len(data) <= (2**15 if len(data.values) == 1 else 2**11)
        return math.gcd(len(data), _LANES if is_short else 4 * _LANES)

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
            return choose_layout(self.device, float32=float32, **shape)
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


def default_backend() -> Backend:
    return Backend.of(local_devices()[0])

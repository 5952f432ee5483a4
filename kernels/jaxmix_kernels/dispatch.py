"""Choose a layout, and run it."""

import math
from typing import Literal, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxmix_kernels.centred import centred_sums
from jaxmix_kernels.interface import Components, Points, Profile, Sums
from jaxmix_kernels.products import product_sums

Layout = Literal["xla", "matmul", "mosaic"]
LAYOUTS: tuple[Layout, ...] = get_args(Layout)

# The kernels unroll every component's moments. Past these sizes they outgrow a thread's
# registers, and take many seconds to compile.
_MOSAIC_COLUMNS, _MOSAIC_COMPONENTS, _MOSAIC_MOMENTS = 4, 20, 150
_MOSAIC_JAX = (0, 11, 2)
_MOSAIC_CAPABILITY = 8


def choose_layout(
    device: jax.Device, columns: int, components: int, missing: bool, gate: bool, float32: bool
) -> Layout:
    """The fastest layout that can serve. `columns` counts responses and covariates."""
    if float32 and not _obstacle("mosaic", device, columns, components, missing, gate):
        return "mosaic"
    most_fused = 2 if device.platform == "gpu" else 1
    return "xla" if missing or columns <= most_fused else "matmul"


def check_layout(
    layout: Layout, device: jax.Device, *, columns: int, components: int, missing: bool, gate: bool
) -> None:
    """Raise a ValueError that says why, if `layout` cannot serve this model on this device."""
    _refuse(layout, _obstacle(layout, device, columns, components, missing, gate))


def mixture_sums(
    profile: Profile,
    components: Components,
    points: Points,
    *,
    layout: Layout = "xla",
    entropy: bool = False,
    tile: int | None = None,
    rows: Int[Array, ""] | None = None,
    active: Bool[Array, ""] | bool = True,
) -> Sums:
    """The pass. `tile` must divide the number of points, of which only `rows` need be visited.

    The Mosaic layout cuts its own tiles, cannot be differentiated, and returns zeros at no cost
    for a fit that is not `active`. The others ignore `active`.
    """
    missing, gate = components.log_peak.shape[1] > 1, components.gate is not None
    _refuse(layout, _model_obstacle(layout, missing, gate))
    if layout == "mosaic":
        if jnp.result_type(*jax.tree.leaves((components, points))) != jnp.float32:
            _refuse(layout, "computes only in float32")
        from jaxmix_kernels.mosaic import mosaic_sums

        needed = points.weight.shape[0] if rows is None else rows
        return mosaic_sums(profile, components, points, entropy, jnp.where(active, needed, 0))
    sums = {"xla": centred_sums, "matmul": product_sums}[layout]
    return sums(profile, components, points, entropy, tile, rows)


def _refuse(layout: Layout, obstacle: str | None) -> None:
    if obstacle:
        raise ValueError(
            f"layout={layout!r} {obstacle}. Leave layout out to have one chosen, or use 'xla'."
        )


def _obstacle(
    layout: Layout, device: jax.Device, columns: int, components: int, missing: bool, gate: bool
) -> str | None:
    obstacle = _model_obstacle(layout, missing, gate)
    if layout != "mosaic":
        return obstacle
    return obstacle or _device_obstacle(device) or _size_obstacle(columns, components)


def _model_obstacle(layout: Layout, missing: bool, gate: bool) -> str | None:
    if layout not in LAYOUTS:
        return f"is not one of {LAYOUTS}"
    if missing and layout != "xla":
        return "cannot integrate out missing cells"
    if gate and layout == "mosaic":
        return "does not take concomitants"
    return None


def _device_obstacle(device: jax.Device) -> str | None:
    is_cuda = device.platform == "gpu" and "cuda" in device.client.platform_version.lower()
    if not is_cuda or float(device.compute_capability) < _MOSAIC_CAPABILITY:
        return (
            f"needs an NVIDIA GPU of compute capability {_MOSAIC_CAPABILITY} (Ampere) or above, "
            f"and the device is {device.device_kind!r}"
        )
    if jax.__version_info__ < _MOSAIC_JAX:
        return f"needs JAX {'.'.join(map(str, _MOSAIC_JAX))} or newer, not {jax.__version__}"
    return None


def _size_obstacle(columns: int, components: int) -> str | None:
    if columns > _MOSAIC_COLUMNS:
        return f"takes at most {_MOSAIC_COLUMNS} columns and covariates, not {columns}"
    most = min(_MOSAIC_COMPONENTS, _MOSAIC_MOMENTS // math.comb(columns + 2, 2))
    if components > most:
        return f"takes at most {most} components for data this wide, not {components}"
    return None

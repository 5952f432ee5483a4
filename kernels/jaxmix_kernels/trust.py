"""Whether the Mosaic kernels work on a device. They are compiled for it at run time, by a young
compiler, so they are tried before they are relied on.
"""

import functools
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxmix_kernels.dispatch import Layout, mixture_sums
from jaxmix_kernels.interface import Components, Points, Radial, Sums

_LENGTHS = 12, 300
"""One for each kernel."""
_TOLERANCE = 1e-3
"""The kernels' approximate exp and log are a thousand times nearer than this."""

_verdicts: dict[int, bool] = {}
_deciding = threading.RLock()


def trusts_mosaic(device: jax.Device) -> bool:
    """The first call compares the kernels with the XLA layout, and warns if they fail."""
    with _deciding:
        if device.id not in _verdicts:
            # A new thread is outside whatever the caller is tracing.
            with ThreadPoolExecutor(1) as pool:
                fault = pool.submit(_compare, device).exception()
            if fault:
                distrust_mosaic(device, fault)
        return _verdicts.setdefault(device.id, True)


def distrust_mosaic(device: jax.Device, fault: BaseException) -> None:
    """For the rest of the process, with one warning."""
    with _deciding:
        was_trusted, _verdicts[device.id] = _verdicts.get(device.id, True), False
    if was_trusted:
        cause = " ".join(str(fault).split())[:300]
        warnings.warn(
            f"The Mosaic GPU kernels failed on {device.device_kind} with JAX {jax.__version__}, so "
            f"plain XLA is used instead. It is slower, and as right. Pass layout='xla' to skip "
            f"them. {type(fault).__name__}: {cause}",
            stacklevel=2,
        )


def _compare(device: jax.Device) -> None:
    """Every sum, for two data sets with two fits each, of which one has stopped."""
    draw: Any = functools.partial(np.random.default_rng(0).random, dtype=np.float32)
    shapes = (2,), (2, 1), (2, 1, 2), (2, 1, 1), (2,)
    components = Components(*(0.5 + draw((2, 2, *shape)) for shape in shapes))
    active = np.array([[True, False], [True, True]])
    for n in _LENGTHS:
        given = components, Points(draw((2, 2, n)), draw((2, n)), draw((2, n))), active
        found, expected = (
            jax.device_get(_sums(layout, *jax.device_put(given, device)))
            for layout in ("mosaic", "xla")
        )
        for name, ours, theirs in zip(Sums._fields, found, expected, strict=True):
            if theirs is not None and not np.allclose(
                ours[active], theirs[active], _TOLERANCE, _TOLERANCE
            ):
                raise ArithmeticError(f"its {name} over {n} points is not XLA's.")


@functools.partial(jax.jit, static_argnums=0)
def _sums(layout: Layout, components: Components, points: Points, active: Array) -> Sums:
    def of_fit(components: Components, points: Points, active: Array) -> Sums:
        return mixture_sums(
            _profile, components, points, layout=layout, entropy=True, active=active
        )

    return jax.vmap(jax.vmap(of_fit, (0, None, 0)))(components, points, active)


def _profile(q: Array, shape: ArrayLike, dims: ArrayLike) -> Radial:
    """It has every term that a family can have."""
    wide = 1 + q / shape
    return Radial(-jnp.log(wide), jax.lax.rsqrt(wide), q / wide)

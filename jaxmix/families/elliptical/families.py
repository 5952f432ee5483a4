"""Gaussian, Laplace and Student t components."""

import functools
import math
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy import special
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxmix.checks import Positive, require, require_flag
from jaxmix.families import noise
from jaxmix.families.elliptical.base import Elliptical
from jaxmix.families.elliptical.generator import Covariance
from jaxmix_kernels import Radial


class Gaussian(Elliptical):
    """Normal components. `covariance` is "full", "diagonal" or "spherical", and `tied` gives them
    one in common. Or it is one of mclust's fourteen codes, such as "VVE".
    """

    covariance: Covariance = eqx.field(default="full", static=True)
    tied: bool = eqx.field(default=False, static=True)
    is_normal: ClassVar[bool] = True

    __repr__ = Elliptical.__repr__

    def __check_init__(self) -> None:
        require_flag("tied", self.tied)

    def profile(self, q: Array, shape: Any, dims: Any) -> Radial:
        return Radial(-0.5 * q)

    def log_normaliser(self, shape: Array, dims: ArrayLike) -> Array:
        return jnp.zeros_like(shape) - 0.5 * math.log(2 * math.pi) * dims

    def cdf(self, z: Array, shape: Array) -> Array:
        return special.ndtr(z)

    def log_cdf(self, z: Array, shape: Array) -> Array:
        return special.log_ndtr(z)

    def draw(self, key: PRNGKeyArray, shape: Float[Array, " n"], p: int) -> Float[Array, "n p"]:
        return noise.normal(key, (len(shape), p), shape.dtype)

    def variance(self, shape: Any) -> Any:
        return 1.0


class Laplace(Elliptical):
    """Univariate components with density exp(−|x − loc| / scale) / (2 scale)."""

    covariance: ClassVar[Covariance] = "full"
    tied: ClassVar[bool] = False
    has_cusp: ClassVar[bool] = True

    __repr__ = Elliptical.__repr__

    def profile(self, q: Array, shape: Any, dims: Any) -> Radial:
        smoothed = q + (shape + 1e-24)  # Keeps the factor finite on a data point.
        inverse = lax.rsqrt(smoothed)
        return Radial(-1.0 * smoothed * inverse, inverse)

    def log_normaliser(self, shape: Array, dims: ArrayLike) -> Array:
        return jnp.zeros_like(shape) - math.log(2) * dims

    def cdf(self, z: Array, shape: Array) -> Array:
        tail = jnp.exp(-jnp.where(z < 0, -z, z)) / 2
        return jnp.where(z < 0, tail, 1 - tail)

    def log_cdf(self, z: Array, shape: Array) -> Array:
        return jnp.where(z < 0, z - math.log(2), jnp.log(self.cdf(jnp.where(z < 0, 0, z), shape)))

    def draw(self, key: PRNGKeyArray, shape: Float[Array, " n"], p: int) -> Float[Array, "n p"]:
        level = 2 * noise.uniform(key, (len(shape), p), shape.dtype) - 1
        return -jnp.sign(level) * jnp.log(1 - abs(level))

    def variance(self, shape: Any) -> Any:
        return 2.0


class StudentT(Elliptical):
    """Student t components with `df` degrees of freedom; None estimates each component's own."""

    df: float | None = eqx.field(default=None, static=True)
    covariance: Covariance = eqx.field(default="full", static=True)
    tied: bool = eqx.field(default=False, static=True)
    has_df: ClassVar[bool] = True

    __repr__ = Elliptical.__repr__

    def __check_init__(self) -> None:
        require("df", self.df, Positive | None, "positive and finite, or None to estimate it")
        require_flag("tied", self.tied)

    def profile(self, q: Array, shape: Any, dims: Any) -> Radial:
        ratio = q * (1 / shape)
        log_ratio, factor = jnp.log(1 + ratio), (shape + dims) / (shape + q)
        score = 0.5 * (factor * ratio - log_ratio) if self.estimates_df else None
        return Radial(-0.5 * (shape + dims) * log_ratio, factor, score)

    def log_normaliser(self, shape: Array, dims: ArrayLike) -> Array:
        # Without the barrier, XLA may compute its derivatives anew for every row.
        log_ratio = lax.optimization_barrier(_log_gamma_ratio(shape / 2, dims / 2))
        return log_ratio - 0.5 * math.log(2 * math.pi) * dims

    def cdf(self, z: Array, shape: Array) -> Array:
        # Each branch keeps the incomplete beta function's argument away from 1.
        square = z * z
        a, b, top = (
            jnp.where(square < 1, body, tail)
            for body, tail in ((0.5, shape / 2), (shape / 2, 0.5), (square, shape))
        )
        part = special.betainc(a, b, top / (shape + square))
        half_tail = jnp.where(square < 1, 1 - part, part) / 2
        return jnp.where(z < 0, half_tail, 1 - half_tail)

    def log_cdf(self, z: Array, shape: Array) -> Array:
        return _t_log_cdf(self, z, shape)

    def draw(self, key: PRNGKeyArray, shape: Float[Array, " n"], p: int) -> Float[Array, "n p"]:
        # Bailey's polar form needs no rejection loop, which `jax.random.gamma` has.
        first, second = jax.random.split(key)
        if p == 1:
            energy = -jnp.log(noise.uniform(first, shape.shape, shape.dtype))
            angle = 2 * math.pi * noise.uniform(second, shape.shape, shape.dtype)
            return (jnp.sqrt(shape * jnp.expm1(2 * energy / shape)) * jnp.cos(angle))[:, None]
        precision = (
            jax.random.chisquare(first, shape.astype(jnp.float32), dtype=jnp.float32) / shape
        )
        return noise.normal(second, (len(shape), p), shape.dtype) / precision[:, None] ** 0.5

    def variance(self, shape: Any) -> Any:
        xp = shape.__array_namespace__()
        return xp.where(shape > 2, shape / xp.where(shape > 2, shape - 2, 1), math.inf)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _t_log_cdf(family: StudentT, z: Array, df: Array) -> Array:
    """Where the probability underflows, Mills's ratio is (df + z²) / (df |z|)."""
    plain, far = family.cdf(z, df), jnp.minimum(z, -1)
    mills = _t_log_density(family, far, df) + jnp.log(-1 / far - far / df)
    return jnp.where(plain > jnp.finfo(z.dtype).tiny, jnp.log(plain), mills)


@_t_log_cdf.defjvp
def _t_log_cdf_jvp(family: StudentT, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """JAX's incomplete beta function has no derivative in df, so that is a central difference."""
    (z, df), value = primals, _t_log_cdf(family, *primals)
    change = jnp.exp(_t_log_density(family, z, df) - value) * tangents[0]
    if family.estimates_df:
        step = jnp.finfo(z.dtype).eps ** 0.25 * df
        rise = _t_log_cdf(family, z, df + step) - _t_log_cdf(family, z, df - step)
        change += rise / (2 * step) * tangents[1]
    return value, change


def _t_log_density(family: StudentT, z: Array, df: Array) -> Array:
    return family.log_normaliser(df, 1) + family.profile(z * z, df, 1).log_kernel


def _log_gamma_ratio(a: Array, b: ArrayLike) -> Array:
    """log(Γ(a + b) / (Γ(a) aᵇ)), without the cancellation that log-gammas suffer in float32."""
    shift = 10

    def stirling_remainder(x: Array) -> Array:
        y = 1 / (x * x)
        return (1 / 12 - y * (1 / 360 - y * (1 / 1260 - y * (1 / 1680 - y / 1188)))) / x

    steps = a[..., None] + jnp.arange(shift, dtype=a.dtype)
    recurrence = jnp.log1p(jnp.asarray(b, a.dtype)[..., None] / steps).sum(-1)
    x = a + shift
    leading = (x + b - 0.5) * jnp.log1p(b / x) - b + b * jnp.log1p(shift / a)
    return leading + stirling_remainder(x + b) - stirling_remainder(x) - recurrence

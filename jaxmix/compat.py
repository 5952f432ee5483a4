"""The names that JAX has changed since 0.7.2, the oldest version that jaxmix supports."""

try:
    from jax import enable_x64
except ImportError:
    from jax.experimental import enable_x64  # type: ignore[attr-defined, no-redef]

try:
    from jax.sharding import make_single_device_sharding as single_device_sharding
except ImportError:
    from jax.sharding import SingleDeviceSharding as single_device_sharding  # type: ignore

__all__ = ["enable_x64", "single_device_sharding"]

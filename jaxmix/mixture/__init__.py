"""A finite mixture, as a pytree with pure methods."""

from jaxmix.mixture.methods import Mixture
from jaxmix.mixture.noise import Noise

__all__ = ["Mixture", "Noise"]

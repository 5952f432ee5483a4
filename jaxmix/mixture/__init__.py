"""A finite mixture, as a pytree with pure methods."""

from jaxmix.mixture.methods import Mixture

__all__ = ["Mixture"]

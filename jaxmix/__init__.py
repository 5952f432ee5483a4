"""Fit finite mixture models and choose their number of components."""

import lazy_loader

__version__ = "0.2.0.dev0"

# Names load on first use (from __init__.pyi), so that the command line starts without JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

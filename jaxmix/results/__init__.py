"""What the entry points return: NumPy float64 values, in the data's own units."""

from jaxmix.mixture.atoms import Atom
from jaxmix.results.many import Fits, Selections
from jaxmix.results.single import Fit, Selection
from jaxmix.search.solution import Status

__all__ = ["Atom", "Fit", "Fits", "Selection", "Selections", "Status"]

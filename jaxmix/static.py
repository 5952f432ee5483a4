"""The base of what a user configures: families, criteria and estimators."""

import equinox as eqx


class Static(eqx.Module):
    """Frozen and hashable, and with no array to trace. So it has no use for the pytree that Equinox
    makes of each method that is looked up, which costs more than most calls do.
    """

    __getattribute__ = object.__getattribute__

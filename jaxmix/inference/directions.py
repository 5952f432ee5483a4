"""The directions in which a fit's parameters are free."""

from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Float

from jaxmix.bounds import Bounds
from jaxmix.families import Elliptical
from jaxmix.inference.charts import Chart
from jaxmix.mixture import Mixture
from jaxmix.mixture.evaluation import in_float64
from jaxmix.results import Fit

Directions = Float[np.ndarray, "directions *entries"]


def free_directions(fit: Fit, bounds: Bounds, chart: Chart | None) -> dict[str, Directions]:
    """For each parameter, its own. One that is on a bound is held there."""
    mixture = fit.mixture
    assert mixture is not None
    # With a gate, the weights only record its average.
    names = [name for name in mixture.estimated if name != "weights" or mixture.gate is None]
    shapes = {name: (-1, *mixture.parameters[name].shape) for name in names}
    return {
        name: np.reshape([*_of(fit, mixture, name, bounds, chart)], shapes[name]) for name in names
    }


def _of(
    fit: Fit, mixture: Mixture, name: str, bounds: Bounds, chart: Chart | None
) -> Iterator[np.ndarray]:
    value = mixture.parameters[name]
    if name == "scale_matrix" and chart:
        zero = np.zeros(chart.structure.n_parameters(fit.k, mixture.p))
        with in_float64():
            slopes = jax.jit(jax.jacfwd(Chart.at, 1))(chart, zero)
        return iter(np.moveaxis(np.asarray(slopes), -1, 0))
    own = None if name in ("weights", "gate") else fit.family.directions(name, value)
    return own or (
        np.multiply.outer(across, within)
        for across in _across(fit, name, bounds)
        for within in _within(mixture, name, bounds)
    )


def _across(fit: Fit, name: str, bounds: Bounds) -> Float[np.ndarray, "directions k"]:
    """Which components move together."""
    free = np.delete(np.eye(fit.k), fit.on_bounds.get(name, ()), 0)
    if name == "weights":  # They keep their sum.
        return free[1:] - free[:1] if fit.k * bounds.min_weight < 1 else free[:0]
    if name == "gate":  # It is relative to the first component.
        return free[1:]
    is_shared = isinstance(fit.family, Elliptical) and fit.family.structure.volume == "E"
    if is_shared and name.startswith("scale"):
        return np.ones((int(len(free) == fit.k), fit.k))
    return free


def _within(mixture: Mixture, name: str, bounds: Bounds) -> Iterator[np.ndarray]:
    """Which entries of one component move together."""
    shape, family = mixture.parameters[name].shape[1:], mixture.family
    limits = {"loc": bounds.loc, "scale": bounds.scale, "df": bounds.df}
    ends = limits.get(name.removesuffix("_matrix"), (-np.inf, np.inf))
    is_free = np.broadcast_to(np.less(*ends), shape)
    if name != "scale_matrix":
        yield from np.eye(is_free.size)[is_free.ravel()].reshape(-1, *shape)
        return
    structure = family.covariance if isinstance(family, Elliptical) else "full"
    if structure == "spherical":
        yield from [np.eye(shape[0])] * int(is_free.all())
        return
    for at in np.ndindex(shape):
        if is_free[at] and (at[0] == at[1] or (at[0] < at[1] and structure == "full")):
            direction = np.zeros(shape)
            direction[at] = direction[at[::-1]] = 1
            yield direction

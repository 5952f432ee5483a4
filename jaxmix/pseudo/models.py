"""Each estimator's objective and gradient, from sums over the data.

A row of theta is (log weight, location, log scale), and the problem's setting is the bandwidth.
"""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxmix.families.model import TINY_MASS, Conditions, Mixing, Model, Units
from jaxmix.observations import Data
from jaxmix.pseudo.bandwidth import window_bandwidth
from jaxmix.pseudo.objectives import gram, log_weights, normal
from jaxmix.search.problem import Objective, Target
from jaxmix.solvers.loop import Evaluation, Iterate, Theta
from jaxmix.solvers.simplex import Mask, Vector, simplex_qp
from jaxmix_kernels import ABSENT, Points, Sums, einsum, over_tiles

Scalar = Float[Array, ""]

_HERMITE = np.polynomial.hermite_e.hermegauss(12)


class _Normals(NamedTuple):
    log_weight: Vector
    loc: Vector
    variance: Vector


@dataclasses.dataclass(frozen=True)
class _Passes:
    """One data set, as one fit visits it. A pass also returns its own derivatives, so autodiff
    need see only their tangent, and never the loop over the points.

    Attributes:
        frozen: hides a pass from autodiff; the identity, where second derivatives are wanted.
    """

    target: Target
    frozen: Callable[[Any], Any]

    @property
    def bandwidth(self) -> Scalar:
        return self.target.problem.setting

    def log_likelihood(self, mixture: _Normals) -> tuple[Scalar, Sums]:
        at = self.frozen(mixture)
        free, mixing = jnp.stack([at.loc, jnp.log(at.variance) / 2], 1), Mixing(at.log_weight, None)

        model = self.target.model

        def sums_of(data: Data, under: Conditions, mixing: Mixing, free: Array) -> Sums:
            return model.statistics(mixing, free, data, under).own[1]

        sums = self.target.over_data(sums_of, mixing, free)
        moments = sums.mass[:, 0], sums.cross[:, 0, 0], sums.scatter[:, 0, 0]
        tangent = moments[0] * (mixture.log_weight - at.log_weight)
        tangent += self._tangent(moments, mixture.loc, mixture.variance)
        return sums.log_likelihood + tangent.sum(), sums

    def overlaps(self, loc: Vector, variance: Vector) -> Vector:
        """b: the inner products of the components with the kernel estimate."""
        variance += self.bandwidth**2

        def of_tile(loc: Vector, variance: Vector, points: Points) -> tuple[Vector, ...]:
            residual = points.values - loc[:, None]
            kernels = normal(residual, variance[:, None])
            terms = kernels, kernels * residual, kernels * residual**2
            return tuple(einsum("kn,n->k", term, points.weight) for term in terms)

        def over(
            data: Data, under: Conditions, loc: Vector, variance: Vector
        ) -> tuple[Vector, ...]:
            sums_of = functools.partial(of_tile, loc, variance)
            return over_tiles(sums_of, data.points, under.visit.tile, data.used)

        moments = self.target.over_data(over, *self.frozen((loc, variance)))
        return (moments[0] + self._tangent(moments, loc, variance)) / self.target.problem.n

    def _tangent(self, moments: tuple[Vector, ...], loc: Vector, variance: Vector) -> Vector:
        """0, with the derivative of Σ share · log N(x; loc, variance), from residuals' moments."""
        (mass, first, second), (at_loc, at_variance) = moments, self.frozen((loc, variance))
        by_variance = (second / at_variance - mass) / 2
        return (first * (loc - at_loc) + by_variance * (variance - at_variance)) / at_variance


class _Value(NamedTuple):
    objective: Scalar
    mixture: _Normals
    sums: Sums
    """Those of the mixture's plain likelihood."""
    information: Vector
    """About how many rows' worth the objective knows of each component."""


class KernelObjective(Objective):
    """An objective of a univariate Gaussian mixture, for BFGS."""

    # A lighter component is unused, or on the plateau at scale 0.
    least_rows: ClassVar[float] = 0.5
    # The solver begins again on the rows with no curvature learnt, so the nodes must do it all.
    node_share: ClassVar[float | None] = 1e-3

    @abc.abstractmethod
    def value(self, given: _Normals, live: Mask, data: _Passes) -> _Value: ...

    def setting(self, given: Any, data: Data, units: Units) -> Scalar:
        if given is None:
            return window_bandwidth(data.values[0], data.weight)
        return (given(data.weight.sum()) if callable(given) else given) / units.unit[0]

    def evaluate(self, theta: Theta, target: Target, gradient: bool) -> Evaluation:
        live = target.under.live
        data = _Passes(target, lax.stop_gradient if gradient else lambda tree: tree)

        def objective(theta: Theta) -> tuple[Scalar, _Value]:
            log_weight, loc, log_scale = jnp.where(live[:, None], theta, 0).T
            value = self.value(_Normals(log_weight, loc, jnp.exp(2 * log_scale)), live, data)
            return value.objective, value

        slope, (value, mixture, sums, information) = jax.grad(objective, has_aux=True)(theta)
        ones, grain = jnp.ones_like(information), sums.grain / (sums.mass[:, 0] + TINY_MASS)
        box = target.box(theta, grain)
        reach = jnp.stack([ones, jnp.sqrt(mixture.variance), ones], axis=1)
        metric = (information[:, None] + 0.1) * jnp.array([1, 1, 2]) / reach**2
        filled = theta.at[:, 0].set(mixture.log_weight)
        here = Iterate(filled, value, sums.log_likelihood, sums.entropy, sums.mass[:, 0])
        proposal = jnp.clip(filled + slope / metric, *box)
        return Evaluation(here, proposal, metric, slope, box=box, reach=reach)


@dataclasses.dataclass(frozen=True)
class PseudoObjective(KernelObjective):
    def value(self, given: _Normals, live: Mask, data: _Passes) -> _Value:
        mixture, _ = _nearest(given, live, data)
        objective, sums = data.log_likelihood(mixture)
        return _Value(objective, mixture, sums, sums.mass[:, 0])


@dataclasses.dataclass(frozen=True)
class L2Objective(KernelObjective):
    def value(self, given: _Normals, live: Mask, data: _Passes) -> _Value:
        mixture, closeness = _nearest(given, live, data)
        _, sums = data.log_likelihood(mixture)
        n = sums.mass.sum()
        energy = jnp.exp(2 * mixture.log_weight) * lax.rsqrt(mixture.variance)
        # Near a fit, closeness is ‖density‖² ≥ ¼ or so. There, this is n/2 times its log, which
        # changes about as a log-likelihood does; so `tol` keeps its meaning.
        objective = n / 2 * jnp.arcsinh(8 * closeness)
        return _Value(objective, mixture, sums, n / 2 * energy / energy.sum())


@dataclasses.dataclass(frozen=True)
class SmoothedObjective(KernelObjective):
    free_weights: bool

    def passes(self, model: Model) -> int:
        return len(_HERMITE[0]) + 1

    def value(self, given: _Normals, live: Mask, data: _Passes) -> _Value:
        if self.free_weights:
            log_weight = jax.nn.log_softmax(jnp.where(live, given.log_weight, ABSENT))
            mixture = given._replace(log_weight=log_weight)
        else:
            mixture, _ = _nearest(given, live, data)
        smoothed = mixture._replace(variance=mixture.variance + data.bandwidth**2)

        def shifted(node: Scalar) -> Scalar:
            # Moving the components is the same as moving every point the other way.
            moved = smoothed._replace(loc=smoothed.loc - data.bandwidth * node)
            return data.log_likelihood(moved)[0]

        nodes, shares = (jnp.asarray(part, given.loc.dtype) for part in _HERMITE)
        objective = (shares * jax.vmap(shifted)(nodes)).sum() / shares.sum()
        _, sums = data.log_likelihood(mixture)
        return _Value(objective, mixture, sums, sums.mass.sum() * jnp.exp(mixture.log_weight))


def _nearest(given: _Normals, live: Mask, data: _Passes) -> tuple[_Normals, Scalar]:
    """The mixture of these components that is nearest in L2 to the kernel estimate f, and its
    closeness ‖f‖² − ‖mixture − f‖².
    """
    A, b = gram(given.loc, given.variance), data.overlaps(given.loc, given.variance)
    weights = simplex_qp(A, jnp.where(live, b, -jnp.inf))
    fixed = data.frozen(weights)  # At their optimum, a change in them is worth nothing.
    closeness = (fixed * (2 * b - (A * fixed).sum(1))).sum()
    return given._replace(log_weight=log_weights(weights)), closeness

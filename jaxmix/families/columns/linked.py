"""Laws with a location that is a linear predictor on the scale of a link, and perhaps a precision.

Without covariates or an offset, an exponential family's M-step is `estimate`, from the means of
its sufficient statistics. Otherwise it is a step of `newton.py`.
"""

import abc
import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxmix import linalg
from jaxmix.checks import require_finite
from jaxmix.families.columns import newton
from jaxmix.families.columns.family import Homogeneous
from jaxmix.families.columns.law import AT_ZERO, LEAST, PRIOR_ROWS, Own, Shares
from jaxmix.families.columns.special import derivatives
from jaxmix.families.model import LEAST_STEPS, TINY_MASS, Named, Units, Update
from jaxmix.observations import Data
from jaxmix.tracing import namespace
from jaxmix_kernels import einsum

POSITIVE, UNIT, REAL = (0.0, math.inf), (0.0, 1.0), (-math.inf, math.inf)
_LINKS: dict[tuple[float, float], tuple[Any, Any]] = {
    POSITIVE: (jnp.log, jnp.exp),
    UNIT: (special.logit, jax.nn.sigmoid),
    REAL: (jnp.asarray, jnp.asarray),
}


class At(NamedTuple):
    """A cell's distribution. The fields broadcast against one another."""

    eta: Array
    """The linear predictor."""
    log_precision: Any = 0.0
    trials: Any = None


class Context(NamedTuple):
    average: Float[Array, "q features"]
    reach: Float[Array, " c"]
    """The largest size of each column of the design."""
    log_precision: Float[Array, " q"]
    """That of one component."""
    log_step: Float[Array, " q"]
    """The log of the least gap between two values."""


class Sums(NamedTuple):
    mass: Float[Array, "k q"]
    features: Float[Array, "k q features"] | None
    derivatives: newton.Derivatives


class Linked(Homogeneous):
    """Attributes:
    location, location_range: the first parameter, which a regression replaces by `coef`. Its
        range sets the link: log, logit or identity.
    dispersion, power: the second, if any, which is the precision to this power.
    values: the ends of the support.
    concordance: the most that the log of the curvature in eta changes with a unit of eta. It is
        None for a law with no regression.
    """

    location: ClassVar[str]
    location_range: ClassVar[tuple[float, float]]
    dispersion: ClassVar[str | None] = None
    power: ClassVar[float] = 1.0
    values: ClassVar[tuple[float, float]]
    concordance: ClassVar[float | None] = 1.0
    is_exponential: ClassVar[bool] = True
    most_precision: ClassVar[float] = math.inf

    # What each law gives.

    @abc.abstractmethod
    def log_density(self, y: Array, at: At) -> Array: ...

    @abc.abstractmethod
    def tails_at(self, y: Array, at: At) -> Array:
        """The chances of at most y and of more, stacked, where neither is 0."""

    @abc.abstractmethod
    def moments_at(self, at: At) -> tuple[Array, Array]: ...

    @abc.abstractmethod
    def draw(self, key: PRNGKeyArray, at: At) -> Array:
        """For fields of one shape."""

    @abc.abstractmethod
    def linked(self, y: Array, trials: Any) -> Array:
        """A finite eta that suits this value alone."""

    @abc.abstractmethod
    def features(self, y: Array, trials: Any) -> list[Array]:
        """The sufficient statistics."""

    @abc.abstractmethod
    def estimate(self, means: list[Array], charge: Any) -> At:
        """The maximum of the mean log-density less charge × precision, from the features' means."""

    def log_unit_variance(self, eta: Array) -> Array:
        """That of variance × precision, as a component narrows."""
        return jnp.zeros_like(eta)

    def near(self, eta: Array, reference: Any) -> Array:
        """The same location, as close as it can be written to the reference."""
        return eta

    def trials_of(self, data: Data) -> Any:
        return None

    def top(self, trials: Any) -> Any:
        return self.values[1]

    # The parameters.

    @property
    def takes_covariates(self) -> bool:
        return self.concordance is not None

    @property
    def takes_intervals(self) -> bool:
        return True

    @property
    def takes(self) -> frozenset[str]:
        return frozenset({"offset"} if self.takes_covariates else ())

    def shapes(self, covariates: int) -> dict[str, tuple[int, ...]]:
        first = {"coef": (1 + covariates,)} if covariates else {self.location: ()}
        return first | ({self.dispersion: ()} if self.dispersion else {})

    def ranges(self) -> dict[str, tuple[float, float]]:
        second = {self.dispersion: POSITIVE} if self.dispersion else {}
        return {self.location: self.location_range} | second

    def check_values(self, named: Named) -> None:
        for name, value in named.items():
            require_finite(name, value)
            low, high = self.ranges().get(name, REAL)
            if not ((low < value) & (value < high)).all():
                shown = value.ravel().tolist()
                raise ValueError(f"{name} must lie in ({low:g}, {high:g}), but it is {shown}.")

    def free(self, named: Named) -> Own:
        coef = named["coef"] if "coef" in named else self._link[0](named[self.location])[..., None]
        second = jnp.log(named[self.dispersion]) / self.power if self.dispersion else None
        return self._packed(coef, second)

    def named(self, own: Own, covariates: int) -> Named:
        coef, log_precision = self._unpacked(own)
        named = {"coef": coef} if covariates else {self.location: self._link[1](coef[..., 0])}
        if self.dispersion:
            named[self.dispersion] = jnp.exp(self.power * log_precision)
        return named

    def rescaled(self, own: Own, units: Units) -> Own:
        (coef, log_precision), q = self._unpacked(own), own.shape[1]
        slopes = coef[..., 1:] / units.unit[q:]
        intercept = coef[..., :1] - (slopes * units.centre[q:]).sum(-1, keepdims=True)
        return self._packed(jnp.concatenate([intercept, slopes], axis=-1), log_precision)

    def on_bounds(self, named: Named) -> dict[str, Any]:
        found = {}
        if not self.has_scale and self.location in named:
            value = named[self.location]
            found[self.location] = np.minimum(value, self.location_range[1] - value) < AT_ZERO
        if self.dispersion and self.most_precision < math.inf:
            found[self.dispersion] = named[self.dispersion] > self.most_precision / 2
        return found

    # The distribution.

    def values_in_words(self, column: int) -> str:
        low, high = self.values
        if not self.has_scale:
            return "whole numbers from 0"
        ends = f" above {low:g}" * math.isfinite(low) + f" and below {high:g}" * math.isfinite(high)
        return f"numbers{ends}"

    def is_supported(self, data: Data) -> Bool[Array, "q n"]:
        y, low, high = data.x.T, self.values[0], self.top(self.trials_of(data))
        if self.has_scale:
            return (low < y) & (y < high)
        xp = namespace(y)
        return (low <= y) & (y <= high) & (y == xp.floor(y)) & (y < np.inf)

    def overlaps(self, data: Data) -> Bool[Array, "q n"]:
        xp, (low, high) = namespace(data), data.ends
        low, high = (
            xp.maximum(low, self.values[0]),
            xp.minimum(high, self.top(self.trials_of(data))),
        )
        return low < high if self.has_scale else xp.ceil(low) <= high

    def log_cells(self, own: Own, data: Data) -> Float[Array, "k n"]:
        y, is_seen = self._cells(data)
        return jnp.where(is_seen, self.log_density(y, self._at(own, data)), 0).sum(1)

    def tails(self, own: Own, data: Data) -> Float[Array, "2 k q n"]:
        at, y = self._at(own, data), data.x.T if self.has_scale else jnp.floor(data.x.T)
        is_below = y <= self.values[0] if self.has_scale else y < 0
        is_above = y >= self.top(at.trials)
        inside = self.tails_at(jnp.where(is_below | is_above, self._typical, y), at)
        return jnp.where(is_below | is_above, jnp.stack([is_above, is_below])[:, None], inside)

    def moments(self, own: Own, data: Data) -> tuple[Array, Array]:
        return self.moments_at(self._at(own, data))

    def sampled(self, key: PRNGKeyArray, own: Own, labels: Array, data: Data) -> Array:
        coef, log_precision = self._unpacked(own[labels])
        eta = (coef.T * newton.design(data)[:, None]).sum(0) + self._offset(data)
        return self.draw(key, At(eta, log_precision.T, self.trials_of(data)))

    def snapped(self, data: Data) -> Float[Array, "q n"]:
        y = data.x.T if self.has_scale else jnp.round(data.x.T)
        return jnp.clip(y, self.values[0], self.top(self.trials_of(data)))

    # Fitting.

    def context(self, data: Data) -> Context:
        data = lax.stop_gradient(data)
        everyone = data.weight[None]
        mass, totals = self._totals(everyone, data)
        nothing = jnp.zeros_like(mass[0])
        reach = abs(newton.design(data)).max(1)
        context = Context(totals[0] / mass[0, :, None], reach, nothing + jnp.inf, nothing)
        if not self.has_scale:
            return context
        ascending = jnp.sort(data.x.T)
        gaps = jnp.diff(ascending)
        is_gap = gaps > 64 * jnp.finfo(gaps.dtype).eps * abs(ascending[:, 1:])
        return context._replace(
            log_precision=self.begin(everyone, data, context)[0, :, -1],
            log_step=jnp.log(jnp.where(is_gap, gaps, jnp.inf).min(1, initial=jnp.inf)),
        )

    def begin(self, weights: Shares, data: Data, context: Context) -> Own:
        if self._is_regression(data):
            (y, is_seen), trials = self._cells(data), self.trials_of(data)
            at = At(self.linked(y, trials), 0.0, trials)
            slope, bend = derivatives(lambda eta: self.log_density(y, at._replace(eta=eta)), at.eta)
            working = at.eta - jnp.where(bend < 0, slope / bend, 0) - self._offset(data)
            own = self._packed(*newton.least_squares(weights, is_seen, working, -bend, data))
        else:
            mass, totals = self._totals(weights, data)
            prior = TINY_MASS if self.has_scale else PRIOR_ROWS
            own = self._estimated(mass + prior, totals + prior * context.average, 0.0)
        return self._boxed(own, context)

    def residuals(self, own: Own, data: Data) -> Float[Array, "k features n"]:
        """In a regression, times the design: the score, which parts curves that cross."""
        (y, is_seen), at = self._cells(data), self._at(own, data)
        residual = self.near(self.linked(y, at.trials), at.eta) - at.eta
        residual = jnp.where(is_seen, residual, 0)
        return residual * newton.design(data) if data.widths[1] else residual

    def sums(self, own: Own, share: Shares, data: Data) -> Sums:
        (y, is_seen), at = self._cells(data), self._at(own, data)
        mass, totals = self._totals(share, data)
        by_eta = derivatives(lambda eta: self.log_density(y, at._replace(eta=eta)), at.eta)
        by_precision = None
        if self.dispersion:
            by_precision = derivatives(
                lambda s: self.log_density(y, at._replace(log_precision=s)), at.log_precision
            )
        found = newton.summed(share, is_seen, by_eta, by_precision, data)
        is_closed = self.is_exponential and not self._is_regression(data)
        return Sums(mass, totals if is_closed else None, found)

    def step(self, own: Own, sums: Sums, strength: Any, context: Context) -> Update:
        (coef, log_precision), found = self._unpacked(own), sums.derivatives
        # The penalty is convex in the precision, so its tangent gives a step that never loses.
        pull = strength / 2 * jax.nn.sigmoid(log_precision - context.log_precision)
        mass, metric = sums.mass + TINY_MASS, abs(linalg.diagonal(found.information))
        if sums.features is not None:
            new = self._estimated(mass, sums.features, pull * jnp.exp(-log_precision) / mass)
            proposal, worth = new.at[..., 0].set(self.near(new[..., 0], own[..., 0])), mass / 2
        else:
            coef += newton.move(found, (self.concordance or 0) * context.reach)
            rise, worth = newton.rise(found, pull, self.has_scale)
            proposal = self._packed(coef, log_precision + rise)
        proposal = jnp.where(sums.mass[..., None] > TINY_MASS, self._boxed(proposal, context), own)
        return Update(proposal, self._packed(metric, worth), 0.0)

    def score(self, own: Own, sums: Sums) -> Own:
        return self._packed(sums.derivatives.score, sums.derivatives.slope)

    def penalties(self, own: Own, strength: Any, context: Context) -> Float[Array, " k"]:
        """The guard of the elliptical families, for each column's variance of 1 / precision."""
        if not self.has_scale:
            return super().penalties(own, strength, context)
        return -strength / 2 * jax.nn.softplus(own[..., -1] - context.log_precision).sum(1)

    def box(self, own: Own, context: Context) -> tuple[Own, Own]:
        """No component is narrower than the grid that the data lies on, unless all the data is."""
        low, high = super().box(own, context)
        if self.has_scale:
            floor = 2 * (context.log_step + math.log(LEAST_STEPS))
            most = jnp.maximum(self.log_unit_variance(own[..., 0]) - floor, context.log_precision)
            return low, high.at[..., -1].set(most)
        if self.dispersion:
            high = high.at[..., -1].set(math.log(self.most_precision))
        return low, high

    def _boxed(self, own: Own, context: Context) -> Own:
        return jnp.clip(own, *self.box(own, context))

    def _estimated(self, mass: Array, totals: Array, charge: Any) -> Own:
        at = self.estimate([*jnp.moveaxis(totals / mass[..., None], -1, 0)], charge)
        return self._packed(at.eta[..., None], at.log_precision)

    def _totals(self, share: Shares, data: Data) -> tuple[Array, Array]:
        """Of the cells that are observed, and of their features."""
        y, is_seen = self._cells(data)
        features = jnp.broadcast_arrays(jnp.ones_like(y), *self.features(y, self.trials_of(data)))
        totals = einsum("kn,qfn->kqf", share, jnp.stack(features, axis=1) * is_seen[:, None])
        return totals[..., 0], totals[..., 1:]

    def _cells(self, data: Data) -> tuple[Array, Bool[Array, "q n"]]:
        """An interval's midpoint, which only starts use, may lie outside the support."""
        y = data.x.T
        is_seen = (y > self.values[0]) & (y < self.values[1]) if self.has_scale else y >= 0
        return jnp.where(is_seen, y, self._typical), is_seen

    def _at(self, own: Own, data: Data) -> At:
        coef, log_precision = self._unpacked(own)
        eta = linalg.matmul(coef, newton.design(data)) if data.widths[1] else coef
        eta += self._offset(data)
        if self.location_range == POSITIVE:  # So that a row that is not its own leaves it finite.
            farthest = 0.75 * math.log(jnp.finfo(eta.dtype).max)
            eta = eta.clip(-farthest, farthest)
        return At(eta, log_precision[..., None], self.trials_of(data))

    def _offset(self, data: Data) -> Any:
        return data.offset if data.offset is not None and self.takes_covariates else 0

    def _is_regression(self, data: Data) -> bool:
        return self.takes_covariates and bool(data.widths[1] or data.offset is not None)

    def _unpacked(self, own: Own) -> tuple[Array, Array]:
        return (own[..., :-1], own[..., -1]) if self.dispersion else (own, 0 * own[..., 0])

    def _packed(self, coef: Array, second: Any) -> Own:
        return jnp.concatenate([coef, second[..., None]], axis=-1) if self.dispersion else coef

    @property
    def _typical(self) -> float:
        return 0.5 * self.has_scale

    @property
    def _link(self) -> tuple[Any, Any]:
        return _LINKS[self.location_range]


def floored_log(x: Array) -> Array:
    """Of a rate or a probability."""
    return jnp.log(jnp.maximum(x, LEAST))


def resolved(deviance: Array) -> Array:
    """A mean deviance, which cancellation may have left at 0 or below."""
    return jnp.maximum(deviance, 4 * jnp.finfo(deviance.dtype).eps)

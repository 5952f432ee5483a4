"""The model of every elliptical family: one fused pass, then the M-step of `steps.py`."""

import dataclasses
import math
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxmix import linalg
from jaxmix.bounds import Bounds, Box, is_on, noise_box
from jaxmix.families.elliptical import boxes, constraints, steps
from jaxmix.families.elliptical.censoring import CensoredPass
from jaxmix.families.elliptical.decomposition import Chosen
from jaxmix.families.elliptical.generator import DensityGenerator
from jaxmix.families.elliptical.parameterisation import Parameters, affine
from jaxmix.families.elliptical.passes import Passes
from jaxmix.families.elliptical.sheppard import Recorded
from jaxmix.families.elliptical.steps import Limits, MStep
from jaxmix.families.elliptical.structure import Structure
from jaxmix.families.model import (
    LEAST_STEPS,
    TINY_MASS,
    Conditions,
    Form,
    Free,
    Mixing,
    Model,
    Named,
    Statistics,
    Units,
    Update,
)
from jaxmix.linalg import Matrices
from jaxmix.observations import Data
from jaxmix_kernels import (
    Components,
    Layout,
    einsum,
    log_joint,
    log_uniform,
    product_log_joint,
    product_moments,
    split,
)

_FIRST_DF = 10.0
_WIDEST_PRODUCTS = 33
_SCOUTS = ("EII", "VVI", "EEE", "VVV")
"""The corners of the fourteen: their M-steps are cheap, and their partitions differ most."""


@dataclasses.dataclass(frozen=True)
class EllipticalModel(Model):
    """Attributes:
    guarded: False if a positive lower bound on the scales has replaced the guard.
    is_round: whether the structure or the bounds compare the columns' scales.
    structures: if given, the family's matrices are full, and each fit carries one of these.
    """

    family: DensityGenerator
    guarded: bool
    is_round: bool
    structures: tuple[Structure, ...] = ()

    @property
    def size(self) -> int:
        p, c = self._sizes
        return p * (c + p) + self.family.estimates_df

    @property
    def strength(self) -> int:
        return self._rows_each * (self.guarded and not self._structure.is_tied)

    @property
    def has_penalty(self) -> bool:
        return True

    @property
    def has_constraints(self) -> bool:
        return True

    @property
    def is_curved(self) -> bool:
        return bool(self.structures)

    @property
    def takes_noise(self) -> bool:
        return True

    @property
    def is_screened(self) -> bool:
        return self.guarded

    @property
    def has_cdf(self) -> bool:
        return self.form.widths[0] == 1 or self.family.is_normal

    @property
    def imputes(self) -> bool:
        return self.form.widths[0] > 1 and bool(self.form.missing or self.form.intervals)

    @property
    def is_rough(self) -> bool:
        return boxes.is_rough(self.family, max(self.form.intervals, self.form.truncated))

    @property
    def is_peaked(self) -> bool:
        return not self.family.is_normal

    @property
    def has_cusp(self) -> bool:
        return self.family.has_cusp

    @property
    def is_smooth(self) -> bool:
        is_plain = not (self.has_cusp or self.family.tied or self.form.needs_cdf)
        return is_plain and self.form.widths[0] == 1

    @property
    def scaling(self) -> Literal["joint", "own", "common"]:
        if self.is_round:
            return "common"
        p = self.form.widths[0]
        is_plain = self.form == Form((p, 0, 0))  # Cells, tied or missing, lie along the columns.
        is_full = not (self._is_diagonal or self.structures)
        return "joint" if p > 1 and is_plain and is_full else "own"

    @property
    def is_exchangeable(self) -> bool:
        return self.form.widths[0] > 1

    @property
    def coreset(self) -> Literal["nodes", "subsample"]:
        is_plain = not (self.form.needs_cdf or self.form.has_labels)
        return "nodes" if sum(self.form.widths) == 1 and is_plain else "subsample"

    @property
    def variants(self) -> tuple[Model, ...]:
        each = [dataclasses.replace(self, structures=(own,)) for own in self.structures]
        return tuple(each) if each[1:] else ()

    @property
    def is_scout(self) -> bool:
        return self._structure.code in _SCOUTS

    def contains(self, other: Any) -> bool:
        return self._structure.contains(other._structure)

    def specialised(self, context: Limits, variant: Any) -> Limits:
        chosen = Chosen(self.structures, variant, context.unit)
        return context._replace(spread=chosen.alone(context.spread), variant=variant)

    def n_parameters(self, k: Any, bounds: Bounds) -> Any:
        """One that the bounds fix is not free."""
        (p, c), family = self._sizes, self.family
        scales = self._structure.n_parameters(k, p) * (bounds.scale[0] < bounds.scale[1])
        own = c * np.broadcast_to(np.less(*bounds.loc), p).sum()
        own += family.estimates_df * (bounds.df[0] < bounds.df[1])
        return k * own + scales

    def rows_needed(self, k: Any) -> Any:
        if not self.guarded:
            return k
        p, c = self._sizes
        return (k - 1) * self._rows_each + c + (1 if self._structure.orientation == "I" else p)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        p, c = self._sizes
        shapes: dict[str, Any] = {"coef": (c,)} if c > 1 else {"loc": (p,) * (p > 1)}
        shapes |= {"scale_matrix": (p, p)} if p > 1 else {"scale": ()}
        return shapes | ({"df": ()} if self.family.estimates_df else {})

    def starts_from(self, family: Any) -> bool:
        return isinstance(family, DensityGenerator)

    def free(self, named: Named) -> Free:
        coef, root, df = affine(named)
        log_df = jnp.log(jnp.where(df > 0, df, _FIRST_DF))[:, None]
        return Parameters.of(coef, root, log_df[:, : self.family.estimates_df]).pack()

    def named(self, free: Free, box: Box) -> Named:
        named = self._unpack(free).named()
        # The change of units may have rounded a parameter just past its bound. Its derivative
        # already keeps to the bound.
        for name in "loc", "scale", "df":
            if name in named and (ends := getattr(box, name)) is not None:
                fixed = lax.stop_gradient(named[name])
                named[name] = jnp.clip(fixed, *ends) + (named[name] - fixed)
        return named

    def rescaled(self, free: Free, units: Units) -> Free:
        return self._unpack(free).rescaled(units).pack()

    def reordered(self, named: Named, responses: Int[Array, " p"]) -> Named:
        matrices = named["scale_matrix"][:, responses][..., responses]
        return named | {"loc": named["loc"][:, responses], "scale_matrix": matrices}

    def context(self, data: Data, units: Units, box: Box, key: PRNGKeyArray) -> Limits:
        p = self.form.widths[0]
        spread = self._regressed(data.weight[None], data, "xla")[1][0]
        spread = constraints.structured(spread, self.family.covariance)
        spread += 1e-14 * jnp.eye(p, dtype=spread.dtype)
        step = 0 * spread[0] if data.rounding is None or self.form.intervals else data.rounding
        # One component is never floored: its likelihood has no spike to guard against.
        floor = jnp.fmin(LEAST_STEPS * step, jnp.sqrt(linalg.diagonal(spread)))
        box = box._replace(
            scale=None if box.scale is None else box.scale / units.unit[0],
            loc=None if box.loc is None else (box.loc - units.centre[:p]) / units.unit[:p],
        )
        limits, log_unit = Limits(spread, floor, box), jnp.log(units.unit[:p])
        if self.form.has_noise:
            volume = None if box.volume is None else jnp.log(box.volume) - log_unit.sum()
            low, high = noise_box(data.x, volume)
            limits = limits._replace(log_sides=jnp.log(high - low))
        if not self.structures:
            return limits
        limits = limits._replace(unit=jnp.exp(log_unit - log_unit.mean()), variant=jnp.int32(0))
        return limits if self.variants else self.specialised(limits, limits.variant)

    def start(
        self, weights: Float[Array, "k n"], data: Data, context: Limits, layout: Layout
    ) -> Free:
        """Weighted least squares. A matrix from few points is shrunk towards its diagonal."""
        coef, matrix = self._regressed(weights, data, layout)
        count = weights.sum(1) + TINY_MASS
        if (jitter := self._filled(data).jitter) is not None:
            matrix += linalg.from_diagonal(einsum("kn,pn->kp", weights, jitter) / count[:, None])
        if (p := coef.shape[1]) > 1:
            points = count**2 / ((weights**2).sum(1) + TINY_MASS)
            off = (points / (points + p))[:, None, None]
            matrix = jnp.where(np.eye(p, dtype=bool), matrix, off * matrix)
        grain = None if data.grain is None else einsum("kn,n->k", weights, data.grain) / count
        least = constraints.resolvable_variance(coef, layout, grain)
        if chosen := self._chosen(context):
            matrix = chosen.alone(matrix)
        root = steps.feasible_root(self.family, matrix, least, context)
        log_df = jnp.full((len(coef), self.family.estimates_df), math.log(_FIRST_DF), coef.dtype)
        return Parameters.of(coef, root, log_df).pack()

    def log_densities(self, free: Free, data: Data, layout: Layout) -> Float[Array, "k n"]:
        data = self._filled(data)
        components = self.components(free, 0.0, None if data.jitter is None else 1.0)
        components, _, _, data = self._recorded(components, free, data)
        components = components._replace(log_peak=components.log_peak[:, :1])
        joint = product_log_joint if self._takes_products(layout) else log_joint
        return joint(self.family.profile, components, data.points)

    def log_noise(self, data: Data, context: Limits) -> Float[Array, " n"]:
        return log_uniform(context.log_sides, data.points)

    def deviations(self, free: Free, data: Data) -> Float[Array, "#k features n"]:
        """For a regression, residual × design: the score, which parts lines that cross."""
        response, design = split(self._filled(data).points, *self._sizes)
        if len(design) == 1:
            return response[None]
        residual = response - einsum("kc,cn->kn", self._unpack(free).coef[:, 0], design)
        return residual[:, None] * design

    def statistics(self, mixing: Mixing, free: Free, data: Data, under: Conditions) -> Statistics:
        visit, averaging = under.visit, None if data.jitter is None else under.visit.averaging
        components = self.components(free, visit.smoothing, averaging)._replace(**mixing._asdict())
        components = components._replace(log_sides=under.context.log_sides)
        recorded = self._recorded(components, free, data)
        censored = CensoredPass(
            self.family, self.form, recorded, visit, under.live, data.weight.sum()
        )
        exact = data = recorded.data
        if self.form.intervals:
            exact = data.replace(weight=data.weight * ~data.is_interval.any(0))
        sums, medians = Passes(self.family, self.form, exact, under).run(recorded.components)
        if self.form.intervals:
            sums = censored.with_intervals(sums, data)
        mass = sums.mass.sum(1)
        if self.form.truncated:
            sums = censored.with_hidden(sums, data)
        # The same fields on every coreset.
        entropy = 0 * mass[0] if sums.entropy is None else sums.entropy
        sums = sums._replace(entropy=entropy, grain=0 * mass if sums.grain is None else sums.grain)
        own = components, recorded.unrounded(sums), medians
        of_gate = sums.gate_score, sums.gate_information
        return Statistics(sums.log_likelihood, entropy, mass, own, *of_gate)

    def update(self, free: Free, statistics: Statistics, under: Conditions) -> Update:
        components, sums, medians = statistics.own
        now, chosen = self._unpack(free), self._chosen(under.context)
        return MStep(self.family, now, components, sums, medians, under, chosen).update()

    def gradient(self, free: Free, statistics: Statistics, under: Conditions) -> Free:
        fixed, sums, _ = statistics.own

        def expected(free: Free) -> Array:
            """EM's Q, which has the objective's gradient at this point (Fisher's identity)."""
            new = self.components(free, under.visit.smoothing)
            scatter = sums.scatter - 2 * linalg.matmul(sums.cross, (new.coef - fixed.coef).mT)
            total = -(linalg.matmul(new.whitener, scatter) * new.whitener).sum() / 2
            total += (sums.mass * new.log_peak).sum()
            if sums.shape_score is not None:
                total += (sums.shape_score * new.shape).sum()
            return total + self.penalties(free, under).sum()

        return jax.grad(expected)(free)

    def project(self, free: Free, under: Conditions) -> Free:
        (coef, log_root, log_df), limits = self._unpack(free), under.context
        if self.family.tied:
            shares = under.live.astype(free.dtype) / under.live.sum(dtype=free.dtype)
            log_root = jnp.broadcast_to(einsum("k,kpq->pq", shares, log_root), log_root.shape)
        log_root = jnp.tril(constraints.structured(log_root, self.family.covariance))
        least = constraints.resolvable_variance(coef, under.visit.layout)
        root = constraints.floored(Parameters(coef, log_root, log_df).root, least)
        if limits.box.scale is not None:
            root = constraints.clipped_root(root, limits.box.scale, self._is_diagonal)
        if limits.box.loc is not None:
            coef = jnp.clip(coef, *limits.box.loc[..., None])
        return Parameters.of(coef, root, jnp.clip(log_df, *jnp.log(limits.box.df))).pack()

    def penalties(self, free: Free, under: Conditions) -> Float[Array, " k"]:
        return steps.guard(self.family, self._unpack(free), under)[0]

    def box(self, free: Free, grain: Array, under: Conditions) -> Float[Array, "2 k size"]:
        """For one response."""
        (coef, _, log_df), limits = self._unpack(free), under.context
        least = constraints.resolvable_variance(coef, under.visit.layout, grain)
        scale = jnp.stack([jnp.maximum(jnp.sqrt(least), limits.floor), least + jnp.inf])
        if limits.box.scale is not None:
            scale = jnp.clip(scale, *limits.box.scale)
        anywhere = np.array([[-np.inf], [np.inf]], free.dtype)
        loc = anywhere if limits.box.loc is None else limits.box.loc
        loc, df = loc[:, None] + 0 * coef[:, 0], jnp.log(limits.box.df)[:, None, None] + 0 * log_df
        return jnp.concatenate([loc, jnp.log(scale), df], axis=2)

    def log_scales(self, free: Free, mass: Float[Array, " k"]) -> Float[Array, "k p"]:
        return self._unpack(free).log_pivots

    def on_bounds(self, named: Named, bounds: Bounds, floor: float) -> dict[str, Any]:
        found = {"df": is_on(named["df"], bounds.df)} if self.family.estimates_df else {}
        if not (bounds.limits_scale or bounds.limits_loc or floor):
            return found
        name = "scale" if "scale" in named else "scale_matrix"
        root = named[name][:, None, None] if name == "scale" else np.linalg.cholesky(named[name])
        pivots = np.diagonal(root, axis1=1, axis2=2)
        # Where all the data is narrower than the floor, its own scale takes the floor's place.
        floored = np.maximum(pivots, floor) if len(root) > 1 else pivots
        found[name] = is_on(floored, (floor, np.inf))
        found[name] |= is_on(np.linalg.svd(root, compute_uv=False), bounds.scale)
        if bounds.limits_loc:
            found["loc"] = is_on(named["loc"].reshape(pivots.shape), bounds.loc, unit=pivots)
        return found

    def is_within_cells(self, free: Free, data: Data) -> Bool[Array, " k"]:
        """In some column, given the others, by the cells of the rows where it lies. A rounding
        interval is never overstated, but says nothing of a scale below its own.
        """
        least = jnp.zeros_like(free[:, :1])
        if self.form.intervals and data.rounding is not None:
            least += data.rounding**2 / 12
        if data.jitter is not None:
            near = jax.nn.softmax(self.log_densities(free, data, "xla") + jnp.log(data.weight))
            cells = 12 * LEAST_STEPS**2 * einsum("kn,pn->kp", near, data.jitter)
            least += jnp.where(data.averaged, 0, cells)
        return ((self.components(free, 0.0).whitener ** 2).sum(1) * least > 1).any(1)

    def is_unresolved(self, free: Free, layout: Layout) -> Bool[Array, " k"]:
        """The products cancel in the squares, and the other layouts in the residuals."""
        eps = float(jnp.finfo(free.dtype).eps)
        resolved = 30 * math.sqrt(eps) if layout == "matmul" else 170 * eps
        return self._unpack(free).log_pivots.min(1) < math.log(resolved)

    def components(self, free: Free, smoothing: Any, averaging: Any = None) -> Components:
        now = self._unpack(free)
        if self.family.estimates_df:
            shape = jnp.exp(now.log_df[:, 0])
        else:
            shape = jnp.full_like(free[:, 0], self.family.fixed_df or smoothing)
        return self.family.components(
            now.coef,
            now.root,
            now.log_pivots,
            shape,
            self.form.missing,
            self._is_diagonal,
            averaging,
        )

    @property
    def _sizes(self) -> tuple[int, int]:
        """The responses, and the coefficients of each."""
        return self.form.widths[0], self.form.widths[1] + 1

    @property
    def _is_diagonal(self) -> bool:
        return self.family.covariance != "full"

    @property
    def _structure(self) -> Structure:
        """Of several, the last, which no other contains."""
        return self.structures[-1] if self.structures else self.family.structure

    @property
    def _rows_each(self) -> int:
        """One more than a component can fit with a singular scale matrix of its own."""
        p, c = self._sizes
        return c + (0 if self._structure.is_tied else p if self._structure.is_flat else 1)

    def _chosen(self, limits: Limits) -> Chosen | None:
        return Chosen(self.structures, limits.variant, limits.unit) if self.structures else None

    def _unpack(self, free: Free) -> Parameters:
        return Parameters.unpack(free, *self._sizes)

    def _recorded(self, components: Components, free: Free, data: Data) -> Recorded:
        return Recorded.of(components, self._unpack(free).root, data, self._is_diagonal)

    def _filled(self, data: Data) -> Data:
        """For starts: a missing cell is its column's mean, and an interval is a cell of a grid,
        no wider than the column's own scale. A candidate is no component yet, so has no label.
        """
        data = data.replace(labels=None)
        if data.ends is not None:
            width = jnp.minimum(data.ends[1] - data.ends[0], 1)
            tied = 0 if data.jitter is None else data.jitter
            data = data.replace(jitter=jnp.where(data.is_interval, width**2 / 12, tied))
        return data.replace(values=jnp.nan_to_num(data.values)) if self.form.missing else data

    def _takes_products(self, layout: Layout) -> bool:
        """Starts are not tiled, so wider data would have too many features."""
        return layout == "matmul" and sum(self._sizes) <= _WIDEST_PRODUCTS

    def _regressed(
        self, weights: Float[Array, "k n"], data: Data, layout: Layout
    ) -> tuple[Float[Array, "k p c"], Matrices]:
        """The coefficients, and the residuals' covariance over the cells that are observed."""
        (p, c), points = self._sizes, self._filled(data).points
        if self._takes_products(layout):
            moments = product_moments(weights, points, p, c)
            coef = linalg.divide(moments[:, c:, :c], moments[:, :c, :c])
            scatter = moments[:, c:, c:] - linalg.matmul(coef, moments[:, :c, c:])
            return coef, scatter / (moments[:, :1, :1] + TINY_MASS)
        response, design = split(points, p, c)
        weighted = weights[:, None] * design
        gram = einsum("kan,bn->kab", weighted, design)
        coef = linalg.divide(einsum("kcn,pn->kpc", weighted, response), gram)
        residual, count = response - linalg.matmul(coef, design[None]), gram[:, :1, :1]
        if self.form.missing:
            seen = ~jnp.isnan(data.values[:p])
            share = einsum("kn,pn->kp", weights, seen.astype(weights.dtype)) / count[:, 0]
            coef /= share[..., None] + TINY_MASS
            residual = seen * (response - coef) * lax.rsqrt(share + TINY_MASS)[..., None]
        scatter = einsum("kpn,kqn->kpq", residual * weights[:, None], residual)
        return coef, scatter / (count + TINY_MASS)

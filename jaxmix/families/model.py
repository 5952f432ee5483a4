"""What the search needs of a family: its E-step, M-step, starts, guard and parameterisation."""

import abc
import dataclasses
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxmix.bounds import Bounds, Box
from jaxmix.observations import Data, Widths
from jaxmix_kernels import Layout

Named = dict[str, Any]
"""A Mixture's parameters by name, each with the components on its first axis."""
Free = Float[Array, "k size"]
"""A row of numbers for each component, in which any real values give a density."""
TINY_MASS = 1e-10
"""Keeps an empty component from dividing by zero."""
LEAST_STEPS = 0.75
"""A normal density with this scale, in steps of a grid, sums over the grid to 1 within 3e-5."""


class Form(NamedTuple):
    """What data sets must have in common to share a model."""

    widths: Widths
    missing: int = 0
    """The most cells that a row lacks."""
    intervals: int = 0
    """The most cells of a row that are intervals."""
    truncated: int = 0
    """The columns with an end beyond which no row is observed."""
    has_ties: bool = False
    known: tuple[str, ...] = ()
    """Whether there are "offset" and "trials"."""
    has_labels: bool = False
    has_noise: bool = False
    has_sheppard: bool = False

    @property
    def needs_cdf(self) -> bool:
        return bool(self.intervals or self.truncated)

    @property
    def is_plain(self) -> bool:
        """Whether a pass needs no term that the Mosaic kernels lack."""
        return not (self.has_ties or self.needs_cdf or self.has_labels or self.has_noise)


class Units(NamedTuple):
    """A standardised value is (value − centre) / unit, column by column."""

    centre: Float[Array, " columns"]
    unit: Float[Array, " columns"]
    """A model whose `scaling` is "joint" also takes a lower triangular matrix."""

    @property
    def inverse(self) -> "Units":
        return Units(-self.centre / self.unit, 1 / self.unit)


class Mixing(NamedTuple):
    """The components' weights."""

    log_weight: Float[Array, " k"]
    """Normalised; with a gate, its intercepts."""
    gate: Float[Array, "k g"] | None
    log_noise: Float[Array, ""] | None = None
    """That of a uniform component, which has the weight that the others leave."""


class Pass(NamedTuple):
    """How the data is visited."""

    layout: Layout = "xla"
    tile: int | None = None
    entropy: bool = False
    smoothing: Any = 0.0
    """How far to round off a cusp of the density; 0 is exact."""
    active: Any = True
    """A GPU kernel skips a fit that is not."""
    averaging: Any = 0.0
    """1 averages a tied value's log-density over its cell, and 0 takes it at the value."""
    refines: bool = False
    """Whether a model that `is_rough` takes its fine rule."""
    effort: Any = 0
    """Otherwise its nodes grow fourfold with this. None fixes them, as differentiation needs."""
    in_turn: bool = False
    """Whether the device pays for each row of a tile, as a CPU does, and not for each tile."""


class Statistics(NamedTuple):
    """What an E-step finds."""

    log_likelihood: Float[Array, ""]
    entropy: Float[Array, ""]
    mass: Float[Array, " k"]
    """Each component's expected count of rows."""
    own: Any
    """Whatever else the model's M-step needs."""
    gate_score: Float[Array, "k g+1"] | None = None
    gate_information: Float[Array, "k g+1 g+1"] | None = None


class Conditions(NamedTuple):
    """What an M-step works under."""

    live: Bool[Array, " k"]
    """The other components are padding."""
    strength: Any
    """The rows that the guard takes off each component's count; 0 lifts it."""
    context: Any
    """From `Model.context`."""
    visit: Pass


class Update(NamedTuple):
    """What an M-step finds."""

    proposal: Free
    """Feasible, and uphill."""
    metric: Free
    """The diagonal of the complete-data information."""
    penalty: Any
    """The guard's term of the objective, at the point where the step began."""


@dataclasses.dataclass(frozen=True)
class Model(abc.ABC):
    """A family, bound to the form of the data. It is static: each one compiles its own programs.

    Its methods are pure functions of one fit to one standardised data set.
    """

    form: Form

    # What the search may assume.

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """The length of a component's row of free parameters."""

    @property
    @abc.abstractmethod
    def strength(self) -> int:
        """A component of no more rows than this is a spike; 0 if none can form."""

    @property
    def has_penalty(self) -> bool:
        """Whether the M-step applies the guard. If not, a spike is known by its few rows alone."""
        return False

    @property
    def has_constraints(self) -> bool:
        """Whether some rows of free parameters are not allowed, so that a start may break them."""
        return False

    @property
    def is_curved(self) -> bool:
        """Whether only EM's own step can keep to its constraints."""
        return False

    @property
    def takes_noise(self) -> bool:
        return False

    @property
    def is_screened(self) -> bool:
        """Whether ties and gross outliers are looked for. It then takes missing cells too."""
        return False

    @property
    def has_cdf(self) -> bool:
        """Whether it can take intervals and truncation in data of these widths."""
        return False

    @property
    def imputes(self) -> bool:
        """Whether the E-step fills some of a row's cells in from its others."""
        return False

    @property
    def is_rough(self) -> bool:
        """Whether its E-step integrates by a rule that can find a maximum, but not measure it."""
        return False

    @property
    def is_peaked(self) -> bool:
        """Whether the density, summed over a grid as wide as its scale, exceeds 1."""
        return False

    @property
    def has_cusp(self) -> bool:
        """Whether the search must smooth the density until its last stage."""
        return False

    @property
    def is_smooth(self) -> bool:
        """Whether Newton's method applies: `log_densities` is exact and has two derivatives,
        `penalties` is the guard, and `box` holds every constraint.
        """
        return False

    @property
    def scaling(self) -> Literal["joint", "own", "common"] | None:
        """Whether the model stays the same under any linear map of the responses, if each gets a
        unit of its own, only if all get one in common, or (None) only in the data's units.
        """
        return None

    @property
    def is_exchangeable(self) -> bool:
        """Whether it has several responses, and stays the same in any order of them."""
        return False

    @property
    def keeps_units(self) -> Bool[np.ndarray, " columns"]:
        """The columns that are not standardised."""
        modelled = np.arange(sum(self.form.widths)) < sum(self.form.widths[:2])
        return modelled & (self.scaling is None)

    @property
    def may_be_constant(self) -> Bool[np.ndarray, " columns"]:
        return np.zeros(sum(self.form.widths), bool)

    @property
    def relates_responses(self) -> bool:
        """Whether a response that is a linear function of other columns leaves it no maximum."""
        return True

    @property
    def coreset(self) -> Literal["nodes", "subsample"] | None:
        """What may stand in for the rows. Nodes need a smooth density of one column, and a
        subsample needs one that is positive everywhere.
        """
        return None

    @abc.abstractmethod
    def n_parameters(self, k: Any, bounds: Bounds) -> Any:
        """The free parameters of k components, their weights aside."""

    def rows_needed(self, k: Any) -> Any:
        """The distinct rows without which k components have no maximum-likelihood estimate."""
        return k

    def supports(self, data: Data) -> Any:
        """Whether no row with weight is known to lie outside the support."""
        return True

    def is_identified(self, k: Any, data: Data) -> Any:
        """Whether rows like these could tell one mixture of k components from another, as far as
        is known. NumPy or JAX.
        """
        return True

    # Variants, which differ only in their M-step and so can share one search.

    @property
    def variants(self) -> tuple["Model", ...]:
        """Each comes after those that it contains. A model that is fitted alone has none."""
        return ()

    @property
    def is_scout(self) -> bool:
        """Whether this variant has starts of its own, even where its neighbours' could serve."""
        return True

    def contains(self, other: Any) -> bool:
        return bool(other == self)

    def specialised(self, context: Any, variant: Any) -> Any:
        """The context of one variant, whose index may be traced."""
        return context

    # The parameterisation.

    @property
    @abc.abstractmethod
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Those of one component's estimated parameters, by name."""

    @abc.abstractmethod
    def starts_from(self, family: Any) -> bool:
        """Whether `free` can read the parameters of a mixture of that family."""

    @abc.abstractmethod
    def free(self, named: Named) -> Free: ...

    @abc.abstractmethod
    def named(self, free: Free, box: Box) -> Named: ...

    def rescaled(self, free: Free, units: Units) -> Free:
        """The same components of centre + unit × (each column). They are sorted by these rows."""
        return free

    def reordered(self, named: Named, responses: Int[Array, " p"]) -> Named:
        """The same components of the responses in this order, if `is_exchangeable`."""
        return named | {name: named[name][:, responses] for name in self.shapes}

    # Fitting.

    @abc.abstractmethod
    def context(self, data: Data, units: Units, box: Box, key: PRNGKeyArray) -> Any:
        """Arrays that are worked out once for a data set, and handed to the methods below."""

    @abc.abstractmethod
    def start(self, weights: Float[Array, "k n"], data: Data, context: Any, layout: Layout) -> Free:
        """For each row of `weights`, a component that fits the data so weighted."""

    @abc.abstractmethod
    def log_densities(self, free: Free, data: Data, layout: Layout) -> Float[Array, "k n"]:
        """For ranking starts, so they need not be exact."""

    def log_noise(self, data: Data, context: Any) -> Float[Array, " n"]:
        """The log-density of the uniform component, if `takes_noise`."""
        raise NotImplementedError

    def deviations(self, free: Free, data: Data) -> Float[Array, "#k features n"]:
        """Each row as each component sees it. A split parts the rows that differ in these."""
        return jnp.nan_to_num(data.values)[None]

    @abc.abstractmethod
    def statistics(self, mixing: Mixing, free: Free, data: Data, under: Conditions) -> Statistics:
        """The E-step."""

    @abc.abstractmethod
    def update(self, free: Free, statistics: Statistics, under: Conditions) -> Update:
        """The M-step."""

    @abc.abstractmethod
    def gradient(self, free: Free, statistics: Statistics, under: Conditions) -> Free:
        """That of the log-likelihood plus the penalty."""

    def project(self, free: Free, under: Conditions) -> Free:
        """A nearby point that meets the constraints."""
        return free

    def penalties(self, free: Free, under: Conditions) -> Float[Array, " k"]:
        """Each component's term of the guard."""
        return jnp.zeros_like(free[:, 0])

    def box(self, free: Free, grain: Array, under: Conditions) -> Float[Array, "2 k size"]:
        """Low and high, for components whose nodes have this mean variance."""
        return jnp.stack([free - jnp.inf, free + jnp.inf])

    def log_scales(self, free: Free, mass: Float[Array, " k"]) -> Float[Array, "k axes"]:
        """How wide each component is. With no scale to watch, a small one counts as narrow."""
        return jnp.log1p(mass)[:, None] / 2

    def on_bounds(self, named: Named, bounds: Bounds, floor: float) -> dict[str, Any]:
        """For some parameters, whether each component's rests on a bound or a floor. In NumPy and
        the data's units.
        """
        return {}

    def is_within_cells(self, free: Free, data: Data) -> Bool[Array, " k"]:
        """Whether each component is so narrow that its density overstates a tied value's cell."""
        return jnp.zeros(len(free), bool)

    def is_unresolved(self, free: Free, layout: Layout) -> Bool[Array, " k"]:
        """Whether each component is too narrow for the precision of `free` in this layout."""
        return jnp.zeros(len(free), bool)

"""The results for one data set."""

import dataclasses
import functools
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxmix.criteria import Criterion, Evidence, chosen_orders
from jaxmix.families import Family
from jaxmix.families.model import Named
from jaxmix.host.batching import fit_each
from jaxmix.host.findings import Block
from jaxmix.mixture import Mixture
from jaxmix.mixture.atoms import Atom
from jaxmix.observations import Data, Truncation
from jaxmix.results import display
from jaxmix.search import pruning
from jaxmix.search.plan import Plan
from jaxmix.search.solution import Status

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from jaxmix.inference import (
        Information,
        LikelihoodRatioTest,
        OrderBootstrap,
        ParameterBootstrap,
    )


class Source(NamedTuple):
    """What a fit came from, for plots and the bootstrap."""

    dataset: Data
    plan: Plan

    def in_full(self, families: Collection[Family]) -> dict[Family, Mapping[int, "Fit"]]:
        """The fits of these families, and of any that share their search, with none pruned."""
        from jaxmix.results.table import FitTable

        found = fit_each([self.dataset], self.plan.in_full, wanted=families).items()
        return {own: FitTable.of_engine(fitted, [self.dataset]).fits(0) for own, fitted in found}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fit(display.Displayed):
    """A mixture of k components fitted to one data set.

    Attributes:
        mixture: None if there is no fit; `status` and `reason` then say why.
        log_likelihood: that of the `n` fitted rows, with no penalty.
        entropy: that of the posterior, summed over those rows.
        n_iter: the passes taken after the rounds of starts.
        atoms: the mixture's point masses. They are outside k, but `n` and the likelihood count
            their rows, and each has one parameter, its weight.
        outliers: the positions of gross outliers, which are outside `n` and the likelihood.
        n_dropped: the rows left out for having nothing observed, or a missing covariate.
        rounding: if positive, the likelihood is of intervals this wide, per unit of length.
        on_bounds: by parameter, the components that end on a bound or on the floor for rounded
            data, such as {"df": (0,)}. The likelihood would go on rising beyond it.
        source: the data and options. A fit that was loaded from a file has none.
        blocks: tied cells that are read as censored at a limit, or as missing.
        averaged: whether each tied value's log-density is averaged over the cell it stands for.
            Gaussians in several columns then have their scales from before rounding.
        truncation: the ends outside which no row could be seen. The likelihood is conditional on
            that, and the mixture is the distribution before it.
    """

    family: Family
    k: int
    mixture: Mixture | None
    log_likelihood: float
    entropy: float
    n_parameters: int
    status: Status
    n_iter: int
    n: float
    atoms: tuple[Atom, ...] = ()
    outliers: tuple[int, ...] = ()
    n_dropped: int = 0
    rounding: float = 0.0
    on_bounds: Mapping[str, tuple[int, ...]] = dataclasses.field(default_factory=dict)
    reason: str | None = None
    source: Source | None = None
    blocks: tuple[Block, ...] = ()
    averaged: bool = False
    truncation: Truncation | None = None

    def finished(self) -> "Fit":
        """Converged, if it was pruned and has its data."""
        if self.status != Status.PRUNED or self.source is None:
            return self
        return self.source.in_full([self.family])[self.family][self.k]

    def bootstrap(self, replicates: int = 999, **options: Any) -> "ParameterBootstrap":
        """Standard errors and intervals: see `jaxmix.inference.bootstrap_parameters`."""
        from jaxmix.inference import bootstrap_parameters

        return bootstrap_parameters(self, replicates, **options)

    def information(self, **options: Any) -> "Information":
        """The same with no bootstrap: see `jaxmix.inference.observed_information`."""
        from jaxmix.inference import observed_information

        return observed_information(self, **options)

    def plot(self, x: Any = None, **options: Any) -> "Figure":
        """The components over the data, and a Q–Q plot: see `jaxmix.plots.overview`."""
        from jaxmix.plots import overview

        return overview(self, x, **options)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each component. Of a scale matrix, it has the roots of the diagonal."""
        import pandas as pd

        return pd.DataFrame({} if self.mixture is None else display.components(self.mixture))

    def _sections(self) -> display.Sections:
        return display.of_fit(self)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Selection(display.Displayed):
    """Fits of several orders, and perhaps families, to one data set, and a criterion's choice.

    `fits`, `orders`, `log_likelihoods` and `scores` are those of the chosen family.
    """

    candidates: Mapping[Family, Mapping[int, Fit]]
    criterion: Criterion

    @functools.cached_property
    def by_family(self) -> dict[Family, "Selection"]:
        return {
            family: Selection({family: fits}, self.criterion)
            for family, fits in self.candidates.items()
        }

    @functools.cached_property
    def family(self) -> Family:
        if len(self.candidates) == 1:
            return next(iter(self.candidates))
        return min(self.by_family, key=lambda family: self.by_family[family].scores.min())

    @property
    def fits(self) -> Mapping[int, Fit]:
        return self.candidates[self.family]

    @property
    def orders(self) -> Int[np.ndarray, " orders"]:
        return np.array(list(self.fits))

    @property
    def log_likelihoods(self) -> Float[np.ndarray, " orders"]:
        return self._each("log_likelihood")

    @functools.cached_property
    def scores(self) -> Float[np.ndarray, " orders"]:
        """2n times the criterion's objective: lower is better, and infinity means no fit."""
        return self.criterion.scores(self._evidence)

    @property
    def k(self) -> int:
        """The chosen order; 0 if no order has a fit."""
        return int(chosen_orders(self.orders, self.scores))

    @property
    def best(self) -> Fit:
        return self.fits[self.k or min(self.fits)]

    @property
    def at_max_k(self) -> bool:
        """Whether the choice is the top of the range, so that a larger order might be better."""
        return len(self.fits) > 1 and self.k == max(self.fits)

    @property
    def status(self) -> Status:
        return self.best.status

    @property
    def reason(self) -> str | None:
        if not self.k and self.best.mixture is not None:
            return f"{self.criterion} gives no order a finite score."
        return self.best.reason

    @property
    def atoms(self) -> tuple[Atom, ...]:
        return self.best.atoms

    @property
    def outliers(self) -> tuple[int, ...]:
        return self.best.outliers

    @property
    def n_dropped(self) -> int:
        return self.best.n_dropped

    def choose(self, criterion: Criterion) -> "Selection":
        """The same fits under another criterion. Pruned orders that it could choose converge."""
        criterion, each = Criterion.checked(criterion), self.by_family.values()
        is_pruned = [own._each("status") == Status.PRUNED for own in each]
        is_open = pruning.could_any_win(criterion, [own._evidence for own in each], is_pruned)
        if is_open.any() and self.best.source is None:
            raise pruning.unfinished(criterion)
        return Selection(self._finished([*itertools.compress(self.candidates, is_open)]), criterion)

    def finished(self) -> "Selection":
        """With every pruned order converged. A result without its data stays as it is."""
        each = self.by_family.items()
        short = [family for family, own in each if Status.PRUNED in own._each("status")]
        return Selection(self._finished(short), self.criterion)

    def lrt(self, replicates: int = 999, **options: Any) -> "LikelihoodRatioTest":
        """Test k against k + 1 in turn: see `jaxmix.inference.likelihood_ratio_test`."""
        from jaxmix.inference import likelihood_ratio_test

        return likelihood_ratio_test(self, replicates, **options)

    def bootstrap(self, replicates: int = 999, **options: Any) -> "OrderBootstrap":
        """How often each k is chosen: see `jaxmix.inference.bootstrap_orders`."""
        from jaxmix.inference import bootstrap_orders

        return bootstrap_orders(self, replicates, **options)

    def plot(self, x: Any = None, **options: Any) -> "Figure":
        """The criterion against k, and the chosen fit: see `jaxmix.plots.overview`."""
        from jaxmix.plots import overview

        return overview(self, x, **options)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each family and order. For the components, use `.best.to_frame()`."""
        import pandas as pd

        return pd.DataFrame(display.orders(self))

    @property
    def _evidence(self) -> Evidence:
        columns = self._each("n_parameters"), self._each("n")[0], self.log_likelihoods
        parameters = padded([fit.mixture for fit in self.fits.values()], max(self.fits))
        return Evidence(self.orders, *columns, self._each("entropy"), parameters)

    def _finished(self, families: Collection[Family]) -> Mapping[Family, Mapping[int, Fit]]:
        source = self.best.source
        full = source.in_full(families) if source and families else {}
        return {
            family: {
                k: full.get(family, fits)[k] if fit.status == Status.PRUNED else fit
                for k, fit in fits.items()
            }
            for family, fits in self.candidates.items()
        }

    def _each(self, name: str) -> np.ndarray:
        return np.array([getattr(fit, name) for fit in self.fits.values()])

    def _sections(self) -> display.Sections:
        return display.of_selection(self)


def padded(mixtures: Sequence[Mixture | None], max_k: int) -> Named:
    """Their estimated parameters, each as (mixtures, max_k, ...), with NaN where there is none."""
    parameters = {"weights": np.full((len(mixtures), max_k), np.nan)}
    for index, mixture in enumerate(mixtures):
        for name, value in ({} if mixture is None else mixture.estimated).items():
            if name not in parameters:
                parameters[name] = np.full((len(mixtures), max_k, *value.shape[1:]), np.nan)
            parameters[name][index, : len(value)] = value
    return parameters

"""The options of a fit, checked before any data is touched, and the search that they make."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxmix.bounds import Bounds, as_interval
from jaxmix.checks import (
    Positive,
    require,
    require_choice,
    require_count,
    require_flag,
    require_instance,
)
from jaxmix.criteria import Criterion
from jaxmix.families import DEFAULT_FAMILY, Family
from jaxmix.families.model import Form, Model
from jaxmix.mixture import Mixture
from jaxmix.observations import Truncation, Widths
from jaxmix.search.backend import Backend
from jaxmix.search.estimators import EM, Estimator
from jaxmix.search.problem import Options, Search
from jaxmix.search.settings import CONVERGENCE, STARTS
from jaxmix.seeds import Seed, as_words
from jaxmix.solvers.squarem import Squarem
from jaxmix.tables import DataError
from jaxmix.tracing import namespace
from jaxmix_kernels import LAYOUTS, Layout

MAX_K = 100
MAX_STARTS = 1000


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    family: Family
    estimator: Estimator
    min_k: int
    max_k: int
    bounds: Bounds = dataclasses.field(default=Bounds())
    starts: int | None = None
    init: Mixture | None = None
    seed: Seed = 0
    layout: Layout | None = None
    memory: float | None = None
    progress: bool = True
    prune: bool | None = None
    """By default, unless the estimator has a `tol`, which is asked of every order."""
    set_aside: bool = True
    truncation: Truncation | None = None
    rivals: tuple[Family, ...] = ()
    """The families that are compared with this one, and so must read the data as it does."""
    kin: tuple[Family, ...] = ()
    """If given, all these share one search, in which `family` is only the first."""
    prunes_rivals: bool = False
    """Whether they may also be pruned against each other."""
    noise: bool | float = False
    """Whether there is a uniform component, or the volume of its box."""
    repeats: float = 1.0
    """How many copies of itself a row has by chance, as in a resample. The guard allows for it."""

    def __post_init__(self) -> None:
        require_instance("family", self.family, Family, "jm.Gaussian()")
        require_instance("estimator", self.estimator, Estimator, "jm.EM()")
        require_instance("bounds", self.bounds, Bounds, "jm.Bounds(scale=(0.1, 10))")
        require_count("min_k", self.min_k, 1, MAX_K)
        require_count("max_k", self.max_k, self.min_k, MAX_K)
        if self.starts is not None:
            require_count("starts", self.starts, 1, MAX_STARTS)
        if self.prune is not None:
            require_flag("prune", self.prune)
        require_flag("set_aside", self.set_aside)
        require_flag("progress", self.progress)
        if not isinstance(self.noise, bool | np.bool_):
            require("noise", self.noise, Positive, "True, False or a positive volume")
        require_choice("layout", self.layout, (None, *LAYOUTS))
        require("memory", self.memory, Positive | None, "a positive number of bytes")
        object.__setattr__(self, "truncation", _truncation(self.truncation))
        self._words  # noqa: B018  # Checks the seed.
        if self.init is not None:
            require_instance("init", self.init, Mixture, "an earlier fit's .mixture")
            if not self.min_k <= self.init.k <= self.max_k:
                raise ValueError(f"init has {self.init.k} components, an order not being fitted.")
        if self.bounds.min_weight * self.min_k > 1:
            raise ValueError(f"{self.min_k} weights of at least {self.bounds.min_weight} exceed 1.")

    @staticmethod
    def of(min_k: int, max_k: int, **options: Any) -> "Plan":
        """An option that is None has its default."""
        given = {name: value for name, value in options.items() if value is not None}
        family = getattr(given.get("init"), "family", DEFAULT_FAMILY)
        defaults: dict[str, Any] = {"family": family, "estimator": EM()}
        return Plan(min_k=min_k, max_k=max_k, **defaults | given)

    def under(self, criterion: Criterion) -> "Plan":
        """Raises if the criterion cannot choose among these orders."""
        criterion.check(self.orders)
        return self if criterion.is_strict else dataclasses.replace(self, prune=False)

    @functools.cached_property
    def orders(self) -> np.ndarray:
        return np.arange(self.min_k, self.max_k + 1)

    @functools.cached_property
    def apart(self) -> list["Plan"]:
        """One for each family that this searches."""
        return [dataclasses.replace(self, family=own, kin=()) for own in self.kin] or [self]

    @property
    def in_full(self) -> list["Plan"]:
        """For it and each of its rivals, one that prunes nothing."""
        families = self.rivals or [self.family]
        return [dataclasses.replace(self, family=own, prune=False) for own in families]

    @property
    def takes_any_structure(self) -> bool:
        is_bounded = self.bounds.limits_scale or self.truncation
        return type(self.estimator) is EM and self.init is None and not is_bounded

    def model(self, widths: Widths) -> Model:
        """For complete data. Refuses options that do not suit data of these widths."""
        if widths not in self._models:
            self._models[widths] = self._checked_model(widths)
        return self._models[widths]

    def _checked_model(self, widths: Widths) -> Model:
        model = self.model_of(Form(widths))
        is_em = self.estimator.solver == Squarem()
        if model.is_curved and not is_em:
            raise ValueError(f"{self.family!r} is fitted only by jm.EM(). Leave out estimator.")
        if self.noise and not (model.takes_noise and is_em and self._has_plain_weights(widths)):
            raise ValueError(
                "noise= takes Gaussian or t components under jm.EM(), and no concomitants or "
                "min_weight."
            )
        if (widths[2] or self.truncation) and self.bounds.min_weight:
            raise ValueError("With concomitants or truncation, weights cannot have a min_weight.")
        _require_comparable(self.rivals, widths[0])
        if (init := self.init) is not None:
            if init.widths not in (widths, (*widths[:2], 0)):
                raise ValueError(
                    f"init is for {init.widths} columns, covariates and concomitants, "
                    f"but the data has {widths}."
                )
            if not model.starts_from(init.family):
                raise ValueError(f"init must be a mixture of {self.family!r}, not {init.family!r}.")
        self.estimator.check(self.family, self.bounds, self.max_k, widths)
        return model

    def model_of(self, form: Form) -> Model:
        """Under the truncation, and beside any noise."""
        window = self.window(form.widths[0])
        truncated = 0 if window is None else int(np.isfinite(window).any(0).sum())
        form = form._replace(truncated=truncated, has_noise=bool(self.noise))
        is_likelihood = self.estimator.objective.is_likelihood
        if form.has_labels and (
            form.widths[2] or form.truncated or self.noise or not is_likelihood
        ):
            raise DataError("labels= takes no concomitants, truncation, noise or kernel estimator.")
        self.family.require_takes(form.known)
        if form.needs_cdf and not is_likelihood:
            raise DataError(
                f"{type(self.estimator).__name__} takes no intervals or truncation. Use jm.EM()."
            )
        if self.kin:
            return self.family.joint_model(self.kin, form, self.bounds)
        return self.family.model(form, self.bounds)

    def window(self, p: int) -> Float[np.ndarray, "2 p"] | None:
        """The truncation of p columns."""
        if self.truncation is None:
            return None
        if any(len(end) not in (1, p) for end in self.truncation):
            raise ValueError(f"Each end of truncation must be 1 number or {p}, one a column.")
        return np.array([np.broadcast_to(end, p) for end in self.truncation])

    def n_parameters(self, widths: Widths, orders: Any = None) -> np.ndarray:
        k = self.orders if orders is None else orders
        weights = (k - 1) * (widths[2] + 1) * (k * self.bounds.min_weight < 1)
        noise = 2 * bool(self.noise)  # Its weight and its volume, as mclust counts them.
        model = self.model(widths)
        each = [own.n_parameters(k, self.bounds) for own in model.variants]
        return (np.array(each) if each else model.n_parameters(k, self.bounds)) + weights + noise

    def parameter_shapes(self, widths: Widths) -> dict[str, tuple[int, ...]]:
        """Those of one component, for the parameters that are estimated."""
        gate = {"gate": (widths[2] + 1,)} if widths[2] else {}
        return {"weights": ()} | self.model(widths).shapes | gate

    def search(
        self,
        form: Form,
        backend: Backend,
        dtypes: tuple[Any, Any],
        layout: Layout | None = None,
        may_be_complete: bool = False,
    ) -> Search:
        """`may_be_complete`: whether `form.missing` is only a bound, as it is for traced data."""
        model, missing = self.model_of(form), form.missing and not may_be_complete
        if model.coreset is None:  # The rows are dear, and the first precision would be the last.
            dtypes = dtypes[1], dtypes[1]
        forced = layout or self.layout
        rough, final, plain = (
            backend.layout(model, self.max_k, forced, dtype == np.float32, bool(missing))
            for dtype in (*dtypes, np.float64)
        )
        is_alone = self.init is not None and self.starts is None
        has_plain_weights = self._has_plain_weights(form.widths) and not (
            form.has_labels or self.noise
        )
        return Search(
            self.family,
            model,
            self.estimator.objective,
            self.estimator.solver,
            int(self.min_k),
            int(self.max_k),
            int(self.starts or (1 if is_alone and self.min_k == self.max_k else STARTS.count)),
            0 if self.init is None else self.init.k,
            is_alone,
            has_plain_weights and model.is_smooth and model.size <= CONVERGENCE.newton_size,
            backend,
            (rough, final),
            (np.dtype(dtypes[0]), np.dtype(dtypes[1])),
            (plain, plain) if rough == "mosaic" and not forced else None,
        )

    def numbers(self, widths: Widths, dtype: Any) -> Options:
        """The options that a search takes as arrays."""
        estimator = self.estimator
        floats = (
            CONVERGENCE.tol if estimator.tol is None else estimator.tol,
            self.bounds.box(widths[0])._replace(volume=self.volume),
            self.n_parameters(widths, np.arange(1, self.max_k + 1)),
            None if self.init is None else self.init.components,
            estimator.setting,
            self.repeats,
        )
        numbers = jax.tree.map(lambda leaf: namespace(leaf).asarray(leaf, dtype), floats)
        prune = np.bool_(estimator.tol is None if self.prune is None else self.prune)
        across = prune & self.prunes_rivals if self.kin else None
        options = Options(self._words, prune, np.int32(estimator.max_iter), *numbers)
        return options._replace(prunes_variants=across)

    @property
    def volume(self) -> float | None:
        """That of the noise's box, if it was given."""
        return None if isinstance(self.noise, bool | np.bool_) else float(self.noise)

    def _has_plain_weights(self, widths: Widths) -> bool:
        return not (widths[2] or self.bounds.min_weight)

    @functools.cached_property
    def _models(self) -> dict[Widths, Model]:
        return {}

    @functools.cached_property
    def _words(self) -> Any:
        return as_words(self.seed)


def joined(plans: Sequence[Plan], p: int) -> list[Plan]:
    """The same work in as few searches as can be. The plans differ only in their family."""
    groups: dict[Hashable, list[Family]] = defaultdict(list)
    for index, plan in enumerate(plans):
        kinship = plan.family.kinship(p) if plan.takes_any_structure else None
        groups[index if kinship is None else kinship].append(plan.family)
    each = (tuple(sorted(kin, key=lambda family: family.breadth)) for kin in groups.values())
    return [
        dataclasses.replace(plans[0], family=kin[0], kin=kin if kin[1:] else ()) for kin in each
    ]


@functools.lru_cache(maxsize=16)  # Each of the families asks it of them all.
def _require_comparable(families: tuple[Family, ...], p: int) -> None:
    """A density changes with the units, and a probability does not."""
    for kinds in zip(*(family.are_discrete(p) for family in families), strict=True):
        if True in kinds and False in kinds:
            raise ValueError(
                f"{families[kinds.index(True)]!r} gives a column probabilities, and "
                f"{families[kinds.index(False)]!r} gives it densities, so their likelihoods cannot "
                "be compared. Select among the families of each kind apart."
            )


def _truncation(given: Any) -> Truncation | None:
    """None if it excludes nothing."""
    ends = as_interval("truncation", given, (-np.inf, np.inf), by_column=True)
    low, high = map(np.atleast_1d, ends)
    if (low == high).any():
        raise ValueError(f"truncation must have low < high, but it is {given!r:.80}.")
    is_whole = np.isinf(low).all() and np.isinf(high).all()
    return None if is_whole else (tuple(low.tolist()), tuple(high.tolist()))

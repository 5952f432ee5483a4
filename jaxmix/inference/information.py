"""Standard errors and intervals from the observed information, with no bootstrap."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float
from scipy import linalg, special

from jaxmix.families import truncation
from jaxmix.inference import intervals
from jaxmix.inference.charts import Chart
from jaxmix.inference.directions import Directions, free_directions
from jaxmix.inference.replicates import require_level
from jaxmix.inference.samplers import observed, source_of
from jaxmix.mixture import Mixture, densities
from jaxmix.mixture.evaluation import in_float64, inexact_cells
from jaxmix.observations import Data
from jaxmix.results import Fit, Status, display
from jaxmix_kernels import einsum

if TYPE_CHECKING:
    import pandas as pd

MAX_PARAMETERS = 2000

_BLOCK_ROWS, _BLOCK_DIRECTIONS = 1024, 16
_INSTEAD = "Use .bootstrap() instead."


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Information(display.Displayed):
    """Each dictionary is keyed as `mixture.parameters`. An entry that is not free has NaN.

    Attributes:
        roots: each entry's row of a matrix R, where R Rᵀ is the covariance of the estimates.
        held: by parameter, the components that are on a bound, and are taken as known.
    """

    mixture: Mixture
    level: float
    roots: dict[str, Float[np.ndarray, "k ... free"]]
    held: dict[str, tuple[int, ...]]

    @property
    def standard_errors(self) -> dict[str, Float[np.ndarray, "k ..."]]:
        errors = {name: np.linalg.norm(root, axis=-1) for name, root in self.roots.items()}
        return {name: np.where(error > 0, error, np.nan) for name, error in errors.items()}

    @property
    def intervals(self) -> dict[str, Float[np.ndarray, "2 k ..."]]:
        """The lower and upper ends of Wald intervals, on the log or logit scale for a parameter
        with one limit or two, so that they keep to its range.
        """
        z = special.ndtri((1 + self.level) / 2) * np.array([-1, 1])
        return {
            name: _ends(self.mixture.parameters[name], np.multiply.outer(z, e), *self._range(name))
            for name, e in self.standard_errors.items()
        }

    @property
    def covariance(self) -> Float[np.ndarray, "rows rows"]:
        """That of the estimates in the rows of `to_frame()`."""
        places = intervals.places(self.mixture, self.roots)
        root = np.array([self.roots[name][at] for name, at, _ in places])
        return root @ root.T

    def to_frame(self) -> "pd.DataFrame":
        """The printed table, unrounded."""
        import pandas as pd

        return pd.DataFrame(self._columns())

    def _range(self, name: str) -> tuple[Any, Any]:
        if name == "scale_matrix":
            return np.where(np.eye(self.mixture.p), 0, -np.inf), np.inf
        return (0, 1) if name == "weights" else self.mixture.family.range_of(name)

    def _columns(self) -> dict[str, Any]:
        return intervals.columns(self.mixture, self.standard_errors, self.intervals)

    def _sections(self) -> display.Sections:
        origin = "the observed information"
        held = "; ".join(f"{name} of {list(components)}" for name, components in self.held.items())
        remarks = [f"On a bound, and taken as known: {held}."] if held else []
        return [*intervals.sections(self.mixture, self._columns(), self.level, origin), *remarks]


def observed_information(fit: Fit, *, level: float = 0.95) -> Information:
    """Invert minus the Hessian of the log-likelihood in the free parameters, at the fit.

    A density with a cusp has no Hessian, and gets the sum of its rows' squared scores instead.
    """
    require_level(level, 0.95)
    plan = source_of(fit).plan
    if fit.n_parameters > MAX_PARAMETERS:
        raise ValueError(
            f"The information is for up to {MAX_PARAMETERS:,} parameters, and the fit has "
            f"{fit.n_parameters:,}. {_INSTEAD}"
        )
    fit, estimator = fit.finished(), plan.estimator
    obstacles = {
        f"{type(estimator).__name__} does not maximise": not estimator.objective.is_likelihood,
        f"a {fit.status} fit is no regular maximum of": fit.status != Status.CONVERGED,
        "a fit that averages over the cells of a grid does not maximise": fit.averaged,
    }
    for obstacle in (obstacle for obstacle, applies in obstacles.items() if applies):
        raise ValueError(f"The information does not apply: {obstacle} the likelihood. {_INSTEAD}")
    assert fit.mixture is not None
    # The atoms' weights are orthogonal to the components' parameters.
    mixture = fit.mixture.without_atoms()
    chart = Chart.of(mixture)
    directions = free_directions(fit, plan.bounds, chart)
    if not fit.on_bounds and sum(map(len, directions.values())) != fit.n_parameters - len(
        fit.atoms
    ):
        raise ValueError(f"The constraints of {fit.family!r} are not known here. {_INSTEAD}")

    information = _information(mixture, directions, chart, observed(fit))
    try:
        root = linalg.solve_triangular(linalg.cholesky(information), np.eye(len(information)))
    except (linalg.LinAlgError, ValueError):
        raise ValueError(
            "The observed information is not positive definite, so the data does not determine "
            "every parameter. Use fewer components, or a smaller tol."
        ) from None
    own = _split(root, directions)
    roots = {name: np.tensordot(each, own[name], (0, 0)) for name, each in directions.items()}
    return Information(mixture, level, roots, dict(fit.on_bounds))


def _information(
    mixture: Mixture, directions: dict[str, Directions], chart: Chart | None, rows: Data
) -> Float[np.ndarray, "free free"]:
    """A block of rows at a time, so that one program serves every n in little memory."""
    total = np.zeros((sum(map(len, directions.values())),) * 2)
    names, cells = tuple(directions), tuple(inexact_cells(rows).items())
    for start in range(0, len(rows) * bool(total.size), _BLOCK_ROWS):
        index = np.arange(start, start + _BLOCK_ROWS)
        weight = rows.weight[index % len(rows)] * (index < len(rows))
        block = rows.take(index % len(rows)).replace(weight=weight)
        with in_float64():
            total += np.asarray(_of_block(mixture, directions, block, names, cells, chart))
    return total


@functools.partial(jax.jit, static_argnums=(3, 4))
def _of_block(
    mixture: Mixture,
    directions: dict[str, Any],
    rows: Data,
    names: tuple[str, ...],
    cells: Any,
    chart: Chart | None,
) -> Float[Array, "free free"]:
    directions = {name: directions[name] for name in names}  # As a pytree, they came sorted.
    units = jnp.eye(sum(map(len, directions.values())))

    def log_probs(step: Float[Array, " free"]) -> Float[Array, " n"]:
        steps = _split(step, directions)
        moved = {
            name: mixture.parameters[name] + jnp.tensordot(own, directions[name], 1)
            for name, own in steps.items()
        }
        if chart:
            moved["scale_matrix"] = chart.at(steps["scale_matrix"])
        at = Mixture.unchecked(mixture.family, mixture.parameters | moved)
        own = densities.log_prob(at, rows, refined=False, **dict(cells))
        if rows.truncation is None:
            return own
        p = rows.widths[0]
        window = truncation.window(rows)
        return own - densities.log_prob(at, window, p - 1, refined=False, intervals=p)

    def jacobian(function: Any) -> Array:
        return lax.map(
            lambda unit: jax.jvp(function, (0 * unit,), (unit,))[1],
            units,
            batch_size=_BLOCK_DIRECTIONS,
        )

    if getattr(mixture.family, "has_cusp", False):
        scores = jacobian(log_probs)
        return einsum("an,bn->ab", scores * rows.weight, scores)
    return -jacobian(jax.grad(lambda step: (rows.weight * log_probs(step)).sum()))


def _split(stacked: Any, directions: dict[str, Any]) -> dict[str, Any]:
    """The part of the first axis that belongs to each parameter."""
    ends = np.cumsum([len(each) for each in directions.values()]).tolist()
    return {
        name: stacked[end - len(each) : end]
        for (name, each), end in zip(directions.items(), ends, strict=True)
    }


def _ends(estimate: np.ndarray, steps: np.ndarray, low: Any, high: Any) -> np.ndarray:
    """`estimate` ± `steps`, taken on the scale log(x − low) − log(high − x)."""
    below, above = estimate - low, high - estimate
    with np.errstate(all="ignore"):
        slope = 1 / below + 1 / above
        growth = np.expm1(steps * slope)
        moved = np.where(np.isinf(growth), above, growth / (slope + growth / above))
    return estimate + np.where(slope == 0, steps, moved)

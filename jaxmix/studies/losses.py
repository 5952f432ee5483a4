"""How far each fit is from the truth. Losses come from the stored parameters, with no refit."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, PRNGKeyArray

from jaxmix.checks import require
from jaxmix.families import CustomFamily, Elliptical, StudentT
from jaxmix.mixture import Mixture
from jaxmix.mixture.evaluation import in_float64
from jaxmix.observations import Columns
from jaxmix.seeds import as_entropy
from jaxmix.studies import records
from jaxmix.studies.design import Cell, by_name
from jaxmix.studies.records import Records

DIVERGENCES = ("hellinger2", "kl")
DISTANCES = ("hausdorff", "weight_error")
LOSSES = DIVERGENCES + DISTANCES

PerFit = Float[np.ndarray, "replicates orders"]
Wanted = Bool[np.ndarray, "replicates orders"]
Loss = str | Callable[[Mixture, Mixture | None], float]
Losses = Loss | Sequence[Loss] | Mapping[str, Loss]
Parameters = dict[str, np.ndarray]

_BLOCK_FITS = 256
_DRAWS, _POOL_ROWS = 2048, 2**17
_PANEL_NODES = 8
# In units of scale, either side of each location: a cusp is always at the edge of a panel.
_EDGES = np.array([0.5, 1.25, 2.25, 3.5, 6, 12, 30, 1e2, 1e3, 1e4, 1e5, 1e6])
_EDGES = np.concatenate([-_EDGES, [0], _EDGES])


class Rule(NamedTuple):
    """∫ g ≈ Σ exp(log_weight) · g, for each fit."""

    log_weight: Float[np.ndarray, "fits nodes"]
    log_truth: Float[np.ndarray, "fits nodes"]
    log_fit: Float[np.ndarray, "fits nodes"]


def named_losses(given: Losses) -> dict[str, Loss]:
    if isinstance(given, list | tuple | set):
        given = [*{repr(loss): loss for loss in given}.values()]
    return {} if given in ([], {}) else by_name("loss", given)


def checked_losses(given: Losses, cells: Sequence[Cell]) -> dict[str, Loss]:
    named = named_losses(given)
    taken = {*records.COLUMNS, *records.parameter_columns(cells)}
    for name, loss in named.items():
        if name in taken or (name in LOSSES and loss != name):
            raise ValueError(f"A loss of your own cannot be called {name}: that name is taken.")
        if callable(loss):
            continue
        if not isinstance(loss, str) or loss not in LOSSES:
            raise ValueError(
                f"No loss is named {loss!r:.80}; choose from {LOSSES}, or give a function of "
                "(fitted mixture, true mixture)."
            )
        for cell in cells:
            _require_measurable(loss, cell)
    return named


@dataclasses.dataclass(frozen=True, eq=False)
class Measured:
    """One cell's losses, each worked out once. A user's own is called only for the fits wanted."""

    cell: Cell
    fits: Records
    key: PRNGKeyArray
    known: dict[Hashable, tuple[PerFit, Wanted]] = dataclasses.field(default_factory=dict)

    def __call__(self, loss: Loss, wanted: Wanted | bool = True) -> PerFit:
        has_fit = ~np.isnan(self.fits["log_likelihood"])
        if isinstance(loss, str):
            if loss not in self.known:
                for name, values in measure(loss, self.cell, self.fits, self.key).items():
                    self.known[name] = values, has_fit
            return self.known[loss][0]
        blank = np.full(has_fit.shape, np.nan), np.zeros_like(has_fit)
        values, is_known = self.known.setdefault(loss, blank)
        for i, order in np.argwhere(wanted & has_fit & ~is_known).tolist():
            fit = records.mixture(self.cell, self.fits, i, self.cell.plan.min_k + order)
            require("A loss", value := loss(fit, self.cell.source.mixture), float, "one number")
            values[i, order], is_known[i, order] = value, True
        return values


def measure(name: str, cell: Cell, fits: Records, key: PRNGKeyArray) -> dict[str, PerFit]:
    """The loss, and its sibling that comes free with it. An order without a fit has NaN."""
    if name in DIVERGENCES:
        names, of_block = DIVERGENCES, _divergences(cell, key)
    else:
        names, of_block = DISTANCES, functools.partial(_distances, cell)
    size = max(1, _BLOCK_FITS // len(cell.plan.orders))
    blocks = []
    for start in range(0, len(fits), size):
        # The last block repeats replicates, so that all share one compiled program.
        block = fits[np.arange(start, start + size) % len(fits)]
        with np.errstate(all="ignore"):
            blocks.append(of_block(_filled(cell, block), start))
    values = np.concatenate(blocks, axis=1).reshape(2, -1, len(cell.plan.orders))[:, : len(fits)]
    return dict(zip(names, np.where(np.isnan(fits["log_likelihood"]), np.nan, values), strict=True))


def compared_parameters(cell: Cell) -> list[str]:
    """Those that place a component, in both the truth and the fits."""
    truth = cell.source.mixture.components if cell.source.mixture else {}
    shared = truth.keys() & cell.shapes.keys()
    if any(np.shape(truth[name])[1:] != cell.shapes[name] for name in shared - {"gate"}):
        return []
    ignored = {"weights", "gate"} | ({"df"} if isinstance(cell.plan.family, StudentT) else set())
    return [name for name in truth if name in shared - ignored]


def separations(cell: Cell, fitted: Parameters) -> Float[np.ndarray, "fits k true_k"]:
    """The Euclidean distance from each fitted component's parameters to each true one's."""
    assert cell.source.mixture is not None
    truth = cell.source.mixture.components
    paired = cell.plan.family.unwrapped({n: v[:, :, None] for n, v in fitted.items()}, truth)
    gaps = [paired[name] - np.asarray(truth[name]) for name in compared_parameters(cell)]
    return np.sqrt(np.sum([(gap**2).sum(tuple(range(3, gap.ndim))) for gap in gaps], 0))


def _require_measurable(name: str, cell: Cell) -> None:
    truth = f"The truth {cell.scenario!r}" if cell.scenario else "The truth"
    family = cell.plan.family
    if name in DISTANCES:
        if not compared_parameters(cell):
            raise ValueError(f"{truth} is not a mixture with the parameters that {name} compares.")
    elif cell.source.mixture and cell.source.mixture.atoms:
        raise ValueError(
            f"{truth} has atoms, and so no density, which {name} needs. Choose from {DISTANCES}, "
            "which compare the components."
        )
    elif cell.source.log_prob is None:
        raise ValueError(
            f"{truth} has no density, which {name} needs. "
            "Give it one with jm.studies.Scenario(sampler, log_prob=...)."
        )
    elif isinstance(family, CustomFamily) and type(family).sample is CustomFamily.sample:
        raise TypeError(f"{name} draws from the fits: give {family!r} a method sample(key, ...).")


def _filled(cell: Cell, block: Records) -> Parameters:
    """Each fit as a mixture of max_k components, of which the spare ones have no weight."""
    parameters = {name: records.padded(cell, block, name) for name in cell.shapes}
    live = records.live(cell)
    parameters["weights"] *= live
    if "gate" in parameters:
        parameters["gate"][:, ~live, 0] = -np.inf
    return {name: value.reshape(-1, *value.shape[2:]) for name, value in parameters.items()}


def _distances(cell: Cell, fitted: Parameters, _: int) -> Float[np.ndarray, "2 fits"]:
    assert cell.source.mixture is not None
    apart, weights = separations(cell, fitted), np.asarray(cell.source.mixture.weights)
    hausdorff = np.maximum(apart.min(1).max(1), apart.min(2).max(1))
    is_nearest = apart.argmin(2)[..., None] == np.arange(len(weights))
    received = (fitted["weights"][..., None] * is_nearest).sum(1)
    return np.stack([hausdorff, abs(received - weights).max(1)])


def _divergences(cell: Cell, key: PRNGKeyArray) -> Callable[[Parameters, int], np.ndarray]:
    # No study has n = 0, so this key's draws are independent of all the fitted data.
    with in_float64():
        key = jax.random.fold_in(key, 0)
    takes_quadrature = cell.widths == (1, 0, 0) and isinstance(cell.plan.family, Elliptical)
    edges = _edges_of_truth(cell, key) if takes_quadrature else None
    pool = {} if takes_quadrature else _pool(cell, key)

    def of_block(fitted: Parameters, start: int) -> Float[np.ndarray, "2 fits"]:
        mixtures = Mixture.unchecked(cell.plan.family, fitted, Columns())
        with in_float64():
            if edges is None:
                own_key = jax.random.fold_in(key, start)
                weight, truth, fit = _by_sampling(cell, mixtures, pool, own_key)
            else:
                weight, truth, fit = _by_quadrature(cell, mixtures, edges)
        mass, fitted_mass = np.exp(weight + truth), np.exp(weight + fit)
        hellinger2 = ((np.sqrt(mass) - np.sqrt(fitted_mass)) ** 2).sum(1) / 2
        # The last two terms integrate to zero, and make every node's term positive and small.
        kl = np.where(mass > 0, mass * (truth - fit), 0) - mass + fitted_mass
        return np.stack([hellinger2, kl.sum(1)])

    return of_block


def _pool(cell: Cell, key: PRNGKeyArray) -> dict[str, np.ndarray]:
    """Many rows of the truth. They come as data sets of the cell's size, as a design may."""
    draws = cell.source.draw(key, cell.n, range(-(-_POOL_ROWS // cell.n)))
    draws.pop("sample_weight", None)
    return {role: np.concatenate(tables, dtype=float) for role, tables in draws.items()}


def _edges_of_truth(cell: Cell, key: PRNGKeyArray) -> Float[np.ndarray, " edges"]:
    mixture = cell.source.mixture
    if mixture is not None and isinstance(mixture.family, Elliptical):
        return _around(np.asarray(mixture.loc), np.asarray(mixture.scale))
    draws = _pool(cell, key)["x"]
    # The extremes mark the ends of a bounded support.
    levels = 1 / (1 + np.exp(np.linspace(14, -14, 57)))
    quantiles = np.nanquantile(draws, np.r_[0, levels, np.linspace(0.05, 0.95, 19), 1])
    spread = np.ptp(np.nanquantile(draws, [0.25, 0.75]), keepdims=True)
    return np.concatenate([quantiles, _around(np.nanmedian(draws)[None], spread)])


def _around(loc: Float[np.ndarray, "*fits k"], scale: Float[np.ndarray, "*fits k"]) -> np.ndarray:
    return (loc[..., None] + scale[..., None] * _EDGES).reshape(*loc.shape[:-1], -1)


def _by_quadrature(cell: Cell, mixtures: Mixture, shared: Float[np.ndarray, " edges"]) -> Rule:
    """Gauss–Legendre panels, which resolve every component of the truth and of the fit."""
    own = _around(mixtures.loc, mixtures.scale)
    edges = np.sort(np.hstack([own, np.broadcast_to(shared, (len(own), len(shared)))]))
    nodes, weights = np.polynomial.legendre.leggauss(_PANEL_NODES)
    half = np.diff(edges)[..., None] / 2
    x = (edges[:, :-1, None] + half * (1 + nodes)).reshape(len(edges), -1)
    return Rule(np.log(half * weights).reshape(x.shape), *_log_densities(cell, mixtures, x, {}))


def _by_sampling(
    cell: Cell, mixtures: Mixture, pool: dict[str, np.ndarray], key: PRNGKeyArray
) -> Rule:
    """Half the nodes come from the truth and half from the fit, so no weight can be large."""
    fits = len(mixtures.weights)
    rows = np.random.default_rng(as_entropy(key)).integers(len(pool["x"]), size=(fits, _DRAWS))
    tables = {role: table[rows] for role, table in pool.items()}
    x = tables.pop("x")
    own = _samples(mixtures, tables, jax.random.split(key, fits))
    x = np.concatenate([x, np.reshape(own, x.shape)], axis=1)
    tables = {role: np.concatenate([table, table], axis=1) for role, table in tables.items()}
    truth, fit = _log_densities(cell, mixtures, x, tables)
    return Rule(-np.logaddexp(truth, fit) - np.log(_DRAWS), truth, fit)


def _log_densities(
    cell: Cell, mixtures: Mixture, x: np.ndarray, tables: dict[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The truth's and each fit's. The truth's may be written in NumPy, so it is not traced."""
    assert cell.source.log_prob is not None
    fit = _log_probs(mixtures, x, tables)
    rows, columns = jax.tree.map(lambda table: table.reshape(-1, *table.shape[2:]), (x, tables))
    truth = cell.source.log_prob(np.nan_to_num(rows), **columns)
    return np.asarray(truth, float).reshape(fit.shape), np.asarray(fit)


@jax.jit
@jax.vmap
def _log_probs(mixture: Mixture, x: jax.Array, tables: dict[str, Any]) -> jax.Array:
    return mixture.log_prob(x, **tables)


@jax.jit
@jax.vmap
def _samples(mixture: Mixture, tables: dict[str, Any], key: PRNGKeyArray) -> jax.Array:
    return mixture.sample(_DRAWS, seed=key, **tables)

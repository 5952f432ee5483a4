"""One family's fits of many data sets: as arrays, and as `Fit`s on demand."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxmix.bounds import Bounds, is_on, noise_box
from jaxmix.criteria import Criterion, Evidence
from jaxmix.families import Family
from jaxmix.families.model import Model, Named
from jaxmix.host.batching import fit_each
from jaxmix.host.findings import Findings
from jaxmix.host.fitted import Fitted
from jaxmix.mixture import Mixture
from jaxmix.mixture.noise import Noise
from jaxmix.observations import Data
from jaxmix.results.single import Fit, Source, padded
from jaxmix.search import pruning
from jaxmix.search.solution import Solution, Status

_STATUSES = list(Status)


class FitTable(NamedTuple):
    family: Family
    orders: Int[np.ndarray, " orders"]
    n_parameters: Int[np.ndarray, " orders"]
    """Those of the components."""
    n_atoms: Int[np.ndarray, " sets"]
    solutions: Solution
    """As (data sets, orders, ...), with NaN past an order's components."""
    fits: Callable[[int], Mapping[int, Fit]]
    """Those of the data set at a position, by order."""
    origin: tuple[Fitted, Sequence[Any]] | None = None
    """What it takes to finish pruned orders, if it has the data."""

    @staticmethod
    def of_engine(fitted: Fitted, datasets: Sequence[Any] = ()) -> "FitTable":
        """Without the data sets, it has only the arrays."""
        plan = fitted.plan
        sizes = plan.n_parameters(fitted.widths)
        fits = functools.partial(_fits, fitted, datasets, sizes)
        origin, found = (fitted, datasets) if len(datasets) else None, fitted.solutions
        if plan.noise:
            named = _beside_noise(found.mixture.components)
            found = found._replace(mixture=Mixture.unchecked(plan.family, named))
        return FitTable(plan.family, plan.orders, sizes, fitted.n_atoms, found, fits, origin)

    @staticmethod
    def of_fits(
        family: Family, orders: Sequence[int], rows: Sequence[Mapping[int, Fit]]
    ) -> "FitTable":
        lead = len(rows), len(orders)

        def each(value: Callable[[Fit], float], dtype: type) -> np.ndarray:
            return np.array([value(row[k]) for row in rows for k in orders], dtype).reshape(lead)

        named = padded([row[k].mixture for row in rows for k in orders], max(orders)).items()
        solutions = Solution(
            Mixture.unchecked(family, {name: v.reshape(*lead, *v.shape[1:]) for name, v in named}),
            each(lambda fit: fit.log_likelihood, float),
            each(lambda fit: fit.entropy, float),
            each(lambda fit: fit.status.code, int),
            each(lambda fit: fit.n_iter, int),
            each(lambda fit: fit.n, float),
            np.zeros(lead, bool),
        )
        sizes = each(lambda fit: fit.n_parameters - len(fit.atoms), int).max(0, initial=0)
        n_atoms = each(lambda fit: len(fit.atoms), int)[:, 0]
        return FitTable(family, np.array(orders), sizes, n_atoms, solutions, rows.__getitem__)

    @property
    def n(self) -> Float[np.ndarray, " sets"]:
        return self.solutions.n[:, 0]

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """Those that were estimated."""
        return self.solutions.mixture.estimated

    @property
    def evidence(self) -> Evidence:
        each = self.solutions.log_likelihood, self.solutions.entropy, self.parameters
        return Evidence(self.orders, self.n_parameters, self.n, *each, self.n_atoms)


def ready_for(tables: Sequence[FitTable], criterion: Criterion) -> tuple[FitTable, ...]:
    """With every pruned order finished that the criterion could choose."""
    is_pruned = [table.solutions.status == Status.PRUNED.code for table in tables]
    is_open = pruning.could_any_win(criterion, [table.evidence for table in tables], is_pruned)
    if not is_open.any():
        return tuple(tables)
    if tables[0].origin is None:
        raise pruning.unfinished(criterion)
    (fitted, datasets), sets = tables[0].origin, np.flatnonzero(is_open.any(0))
    wanted = [table.family for table, own in zip(tables, is_open, strict=True) if own.any()]
    full = fit_each([datasets[i] for i in sets.tolist()], fitted.plan.in_full, wanted=wanted)
    return tuple(_finished(table, sets, full.get(table.family)) for table in tables)


def _finished(table: FitTable, sets: Int[np.ndarray, " some"], full: Fitted | None) -> FitTable:
    """The other orders stay exactly as they are."""
    if full is None or table.origin is None:
        return table
    fitted, datasets = table.origin
    merged = jax.tree.map(np.copy, fitted.solutions)
    rows, orders = np.nonzero(merged.status[sets] == Status.PRUNED.code)
    for mine, theirs in zip(*map(jax.tree.leaves, (merged, full.solutions)), strict=True):
        mine[sets[rows], orders] = theirs[rows, orders]
    return FitTable.of_engine(dataclasses.replace(fitted, solutions=merged), datasets)


def _beside_noise(named: Named) -> Named:
    """The search's weights leave the noise its share, where a Mixture's divide the rest."""
    return named | {
        "weights": named["weights"] / np.nansum(named["weights"], -1, keepdims=True).clip(1e-300)
    }


def _fits(
    fitted: Fitted, datasets: Sequence[Any], sizes: Int[np.ndarray, " orders"], index: int
) -> dict[int, Fit]:
    plan, found, dataset = fitted.plan, fitted.solutions, datasets[index]
    source = Source(dataset, plan) if isinstance(dataset, Data) else None
    fits, parameters = {}, found.mixture.parameters
    findings, model = fitted.findings.get(index, Findings()), plan.model(fitted.widths)
    atoms = jax.tree.map(np.float64, findings.atoms)
    window = plan.window(fitted.widths[0])
    truncation: Any = None if window is None else tuple(map(tuple, window.tolist()))
    box = None
    if plan.noise and np.isfinite(found.log_likelihood[index]).any():
        box = noise_box(dataset.x[dataset.is_usable], plan.volume and np.log(plan.volume))
    for i, k in enumerate(plan.orders.tolist()):
        status, mixture, on_bounds = _STATUSES[found.status[index, i]], None, {}
        if source is not None and np.isfinite(found.log_likelihood[index, i]):
            named = {name: value[index, i, :k].copy() for name, value in parameters.items()}
            whole = named | {"atoms": atoms}
            if box:
                noise = Noise(1 - named["weights"].sum(), *box)
                whole = _beside_noise(named) | {"noise": noise}
            mixture = Mixture.unchecked(plan.family, whole, source.dataset.names)
            on_bounds = _on_bounds(model, named, plan.bounds, findings.floor)
        fits[k] = Fit(
            plan.family,
            k,
            mixture,
            found.log_likelihood[index, i],
            found.entropy[index, i],
            int(sizes[i]) + len(atoms),
            status,
            int(found.n_iter[index, i]),
            found.n[index, i],
            atoms,
            findings.outliers,
            findings.n_dropped,
            findings.rounding,
            on_bounds,
            _reason(status, k, plan.bounds.min_weight, fitted.reasons.get(index)),
            source,
            findings.blocks,
            findings.averaged,
            truncation,
        )
    return fits


def _on_bounds(
    model: Model, named: Named, bounds: Bounds, floor: float
) -> dict[str, tuple[int, ...]]:
    found = model.on_bounds(named, bounds, floor)
    if 0 < len(named["weights"]) * bounds.min_weight < 1:
        found["weights"] = is_on(named["weights"], (bounds.min_weight, np.inf))
    return {name: tuple(np.flatnonzero(on).tolist()) for name, on in found.items() if on.any()}


def _reason(status: Status, k: int, min_weight: float, of_data: str | None) -> str | None:
    if status == Status.INFEASIBLE and k * min_weight > 1:
        return f"{k} weights of at least {min_weight:g} add up to more than 1."
    return {
        Status.GUARDED: "The plain likelihood would shrink a component onto a few points.",
        Status.REDUNDANT: "A component is empty or repeats another: ties aside, fewer fit as well.",
        Status.MAX_ITER: "It had not converged after max_iter passes; raise the estimator's.",
        Status.PRUNED: "It could not be chosen, so it was left short; prune=False converges it.",
        Status.FAILED: "No start reached a finite likelihood; try more starts, or an init.",
        Status.INFEASIBLE: of_data,
        Status.INVALID: of_data,
    }.get(status)

"""One family's fits of many data sets: as arrays, and as `Fit`s on demand."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxmix.criteria import Evidence
from jaxmix.families import Family
from jaxmix.host.batching import Fitted
from jaxmix.host.screening import SetAside
from jaxmix.mixture import Mixture
from jaxmix.observations import Data
from jaxmix.results.single import Fit, Source
from jaxmix.search.solution import Solution, Status

_STATUSES = list(Status)


class FitTable(NamedTuple):
    family: Family
    orders: Int[np.ndarray, " orders"]
    n_parameters: Int[np.ndarray, " orders"]
    solutions: Solution
    """As (data sets, orders, ...), with NaN past an order's components."""
    fits: Callable[[int], Mapping[int, Fit]]
    """Those of the data set at a position, by order."""

    @staticmethod
    def of_engine(fitted: Fitted, datasets: Sequence[Any] = ()) -> "FitTable":
        """Without the data sets, it has only the arrays."""
        plan = fitted.plan
        sizes = plan.n_parameters(fitted.widths)
        fits = functools.partial(_fits, fitted, datasets, sizes)
        return FitTable(plan.family, plan.orders, sizes, fitted.solutions, fits)

    @staticmethod
    def of_fits(
        family: Family, orders: Sequence[int], rows: Sequence[Mapping[int, Fit]]
    ) -> "FitTable":
        lead = len(rows), len(orders)

        def each(value: Callable[[Fit], float], dtype: type) -> np.ndarray:
            return np.array([value(row[k]) for row in rows for k in orders], dtype).reshape(lead)

        parameters = {"weights": np.full((*lead, max(orders)), np.nan)}
        for index, i in np.ndindex(lead):
            mixture = rows[index][orders[i]].mixture
            for name, value in ({} if mixture is None else mixture.parameters).items():
                if name not in parameters:
                    parameters[name] = np.full((*lead, max(orders), *value.shape[1:]), np.nan)
                parameters[name][index, i, : len(value)] = value
        solutions = Solution(
            Mixture.unchecked(family, parameters),
            each(lambda fit: fit.log_likelihood, float),
            each(lambda fit: fit.entropy, float),
            each(lambda fit: fit.status.code, int),
            each(lambda fit: fit.n_iter, int),
            each(lambda fit: fit.n, float),
            np.zeros(lead, bool),
        )
        sizes = each(lambda fit: fit.n_parameters, int).max(0, initial=0)
        return FitTable(family, np.array(orders), sizes, solutions, rows.__getitem__)

    @property
    def n(self) -> Float[np.ndarray, " sets"]:
        return self.solutions.n[:, 0]

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """Those that were estimated."""
        return self.solutions.mixture.estimated

    @property
    def evidence(self) -> Evidence:
        log_likelihoods, entropies = self.solutions.log_likelihood, self.solutions.entropy
        return Evidence(self.orders, self.n_parameters, self.n, log_likelihoods, entropies)


def _fits(
    fitted: Fitted, datasets: Sequence[Any], sizes: Int[np.ndarray, " orders"], index: int
) -> dict[int, Fit]:
    plan, found, dataset = fitted.plan, fitted.solutions, datasets[index]
    source = Source(dataset, plan) if isinstance(dataset, Data) else None
    fits, parameters = {}, found.mixture.parameters
    for i, k in enumerate(plan.orders.tolist()):
        status, mixture = _STATUSES[found.status[index, i]], None
        if source is not None and np.isfinite(found.log_likelihood[index, i]):
            named = {name: value[index, i, :k].copy() for name, value in parameters.items()}
            mixture = Mixture.unchecked(plan.family, named, source.dataset.names)
        fits[k] = Fit(
            plan.family,
            k,
            mixture,
            found.log_likelihood[index, i],
            found.entropy[index, i],
            int(sizes[i]),
            status,
            int(found.n_iter[index, i]),
            found.n[index, i],
            *fitted.set_aside.get(index, SetAside()),
            fitted.rounding[index],
            _reason(status, k, plan.bounds.min_weight, fitted.reasons.get(index)),
            source,
        )
    return fits


def _reason(status: Status, k: int, min_weight: float, of_data: str | None) -> str | None:
    if status == Status.INFEASIBLE and k * min_weight > 1:
        return f"{k} weights of at least {min_weight:g} add up to more than 1."
    return {
        Status.GUARDED: "The plain likelihood would shrink a component onto a few points.",
        Status.REDUNDANT: "A component is empty or repeats another: fewer would fit as well.",
        Status.MAX_ITER: "It had not converged after max_iter passes; raise the estimator's.",
        Status.FAILED: "No start reached a finite likelihood; try more starts, or an init.",
        Status.INFEASIBLE: of_data,
        Status.INVALID: of_data,
    }.get(status)

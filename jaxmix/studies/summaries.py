"""From replicates to means with standard errors, and from those to printed tables."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, Int

from jaxmix.results import Status
from jaxmix.results.display import Sections, Table
from jaxmix.studies import losses, records
from jaxmix.studies.design import Cell
from jaxmix.studies.records import Records

if TYPE_CHECKING:
    import pandas as pd

Outcome = tuple[dict[str, Any], Float[np.ndarray, " replicates"]]
"""The labels of a row of a table, and each replicate's part in it."""

_NO_FIT = (Status.INFEASIBLE, Status.INVALID, Status.FAILED)


def stacked(parts: Iterable[Any]) -> "pd.DataFrame":
    """Tables, or mappings of columns and labels, one under another."""
    import pandas as pd

    def frame(part: Any) -> pd.DataFrame:
        is_one_row = isinstance(part, dict) and all(map(np.isscalar, part.values()))
        return pd.DataFrame([part] if is_one_row else part)

    return pd.concat(map(frame, parts), ignore_index=True)


def labels_before(table: "pd.DataFrame", column: str) -> list[str]:
    return list(table.columns[: table.columns.get_loc(column)])


def proportions(counts: Int[np.ndarray, " orders"], replicates: int) -> dict[str, np.ndarray]:
    share = counts / replicates
    return {"proportion": share, "standard_error": np.sqrt(share * (1 - share) / replicates)}


def average(values: Float[np.ndarray, " replicates"]) -> dict[str, Any]:
    import pandas as pd

    series = pd.Series(values)
    return {
        "mean": series.mean(),
        "standard_error": series.sem(),
        "median": series.dropna().median(),
        "failed": series.isna().sum(),
    }


def paired(
    outcomes: Callable[[], Iterable[Outcome]], role: str, baseline: str
) -> Iterator[dict[str, Any]]:
    """Each outcome less that whose label `role` is the baseline, replicate by replicate."""

    def others(labels: dict[str, Any]) -> tuple[Any, ...]:
        return tuple(value for name, value in labels.items() if name != role)

    references = {others(labels): v for labels, v in outcomes() if labels[role] == baseline}
    is_empty = True
    for labels, values in outcomes():
        if labels[role] != baseline and (reference := references.get(others(labels))) is not None:
            count, is_empty = min(len(values), len(reference)), False
            with np.errstate(invalid="ignore"):
                found = average(values[:count] - reference[:count])
            yield labels | {
                "difference": found["mean"],
                "standard_error": found["standard_error"],
                "failed": found["failed"],
            }
    if is_empty:
        raise ValueError(f"No other {role} was run on the same data as {baseline}.")


def slopes(risk: "pd.DataFrame") -> "pd.DataFrame":
    """Each n has its own data, so the errors of the log means are independent."""
    if risk["n"].nunique() < 2:
        raise ValueError("A slope needs a study with at least two values of n.")
    labels, rows = [name for name in labels_before(risk, "mean") if name != "n"], []
    for values, curve in risk.groupby(labels, sort=False):
        n, mean, error = curve[["n", "mean", "standard_error"]].to_numpy(float).T
        centred = np.log(n) - np.log(n).mean()
        contrast = centred / (centred @ centred)
        with np.errstate(divide="ignore", invalid="ignore"):
            slope, spread = contrast @ np.log(mean), np.linalg.norm(contrast * error / mean)
        rows.append(dict(zip(labels, values, strict=True), slope=slope, standard_error=spread))
    return stacked(rows)


def parameter_errors(cell: Cell, fits: Records) -> Iterator[dict[str, Any]]:
    """Components are paired with the truth's so as to minimise the total squared distance."""
    from scipy.optimize import linear_sum_assignment

    truth = cell.source.mixture
    if truth is None or truth.k not in cell.plan.orders or not losses.compared_parameters(cell):
        return
    if (fits["status"][:, truth.k - cell.plan.min_k] == Status.PRUNED.code).any():
        raise ValueError(f"Some fits of k = {truth.k} were pruned: bias needs prune=False.")
    has_fit = ~np.isnan(fits["log_likelihood"][:, truth.k - cell.plan.min_k])
    fitted = {name: each[has_fit] for name, each in records.of_order(cell, fits, truth.k).items()}
    costs = np.fmin(losses.separations(cell, fitted).mT, 1e150) ** 2  # They must stay finite.
    pairing = np.array([linear_sum_assignment(cost)[1] for cost in costs], int).reshape(-1, truth.k)
    rows = np.arange(len(pairing))[:, None]
    paired = {name: value[rows, pairing] for name, value in fitted.items()}
    paired = cell.plan.family.unwrapped(paired, truth.components)
    # A gate is identified only up to a shift, so its coefficients cannot be compared.
    for name in (name for name in truth.components if name in fitted.keys() - {"gate"}):
        true = np.asarray(truth.components[name])
        errors = paired[name] - true
        for place in np.ndindex(true.shape):
            error = errors[:, *place]
            bias = average(error)
            yield {
                "parameter": name + (str(list(place[1:])) if place[1:] else ""),
                "component": place[0],
                "truth": true[place],
                "bias": bias["mean"],
                "standard_error": bias["standard_error"],
                "mse": average(error**2)["mean"],
                "failed": (~has_fit).sum(),
            }


def wide(table: "pd.DataFrame") -> Table:
    """The proportions, with a column for each k."""
    labels = labels_before(table, "k")
    rows = table[labels].drop_duplicates().set_index(labels).index
    shares = table.pivot(index=labels, columns="k", values="proportion").reindex(rows)
    text = shares.map(lambda share: "-" if np.isnan(share) else f"{share:.3f}")
    return printable(text.rename(columns=lambda k: f"k={k}" if k else "no fit").reset_index())


def printable(table: "pd.DataFrame") -> Table:
    return {
        str(name): [f"{cell:#.3g}" if isinstance(cell, float) else cell for cell in column]
        for name, column in table.items()
    }


def troubles(statuses: "pd.DataFrame") -> Sections:
    total = statuses["count"].sum()
    sections: Sections = []
    if len(failed := statuses[statuses["status"].isin(_NO_FIT)]):
        sections += [
            f"{failed['count'].sum():,} of {total:,} fits failed, and no criterion can choose "
            "those. Fit a replicate's .data(n, i) on its own to see why.",
            printable(failed),
        ]
    if unfinished := statuses["count"][statuses["status"] == Status.MAX_ITER].sum():
        sections.append(f"{unfinished:,} of {total:,} fits stopped at max_iter, and are kept.")
    return sections


def setting_aside(cells: Sequence[Cell]) -> Sections:
    names = [*dict.fromkeys(cell.scenario for cell in cells if cell.plan.set_aside)]
    which = "" if all(cell.plan.set_aside for cell in cells) else f" for {', '.join(names)}"
    return [f"Atoms and outliers were set aside{which} (set_aside=True)."] if names else []


def mixed_versions(cells: Iterable[Records]) -> Sections:
    names, counts = np.unique(np.concatenate([c["version"] for c in cells]), return_counts=True)
    listed = ", ".join(
        f"{n:,} by {name}" for name, n in zip(names.astype(str), counts, strict=True)
    )
    return [f"Different versions of jaxmix fitted the data sets ({listed})."] * (len(names) > 1)

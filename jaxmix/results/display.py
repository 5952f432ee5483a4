"""Results as text and as HTML, from one description: a list of sentences and tables."""

import html
import itertools
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmix.families import Family
from jaxmix.results import notes
from jaxmix.search.solution import Status

if TYPE_CHECKING:
    from jaxmix.mixture import Mixture
    from jaxmix.results import Fit, Fits, Selection, Selections

Table = Mapping[str, Sequence[Any]]
"""Columns by heading."""
Sections = list[str | Table]

_MOST_LISTED = 10
_MOST_CANDIDATES, _BEST_FEW = 30, 6
_WIDEST = 100
"""Characters in a line of a table."""


class Displayed:
    """Prints its sections, in a terminal or a notebook."""

    def _sections(self) -> Sections:
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self._sections())

    def _repr_html_(self) -> str:
        parts = [
            f"<p>{html.escape(s)}</p>" if isinstance(s, str) else _html(s) for s in self._sections()
        ]
        # The classes stop MathJax from reading a column name as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def as_text(sections: Sections) -> str:
    parts = [_printable(s) if isinstance(s, str) else f"\n{_text(s)}\n" for s in sections]
    return "\n".join(parts).replace("\n\n\n", "\n\n").rstrip()


def of_fit(fit: "Fit") -> Sections:
    if fit.mixture is None:
        return [f"{fit.family!r}, k = {fit.k}: {fit.status}. {fit.reason}"]
    heading = (
        f"{fit.family!r}, k = {fit.k}: log-likelihood {fit.log_likelihood:.3f}, "
        f"{fit.n_parameters} parameters, n = {fit.n:,.10g}, {fit.status}"
    )
    return [heading, _upright(fit.mixture), *notes.of_fit(fit)]


def of_selection(selection: "Selection") -> Sections:
    best = selection.best
    if best.mixture is None:
        return [f"No fit: {best.status}. {best.reason}"]
    if not selection.k:
        return [f"No choice: {selection.reason}"]
    fits = [fit for each in selection.candidates.values() for fit in each.values()]
    table: dict[str, Any] = {
        name: [_fixed(value, 3) for value in column]
        if name in ("log_likelihood", "score")
        else column
        for name, column in orders(selection).items()
        if name != "chosen" and (name != "family" or len(selection.candidates) > 1)
    }
    table[""] = ["<- chosen" if fit is best else "" for fit in fits]
    more = []
    if len(selection.candidates) > 1 and len(fits) > _MOST_CANDIDATES:
        scores = np.concatenate([each.scores for each in selection.by_family.values()])
        shown = scores.argsort(kind="stable")[:_BEST_FEW]
        more = [f"The best {len(shown)} of {len(fits)} candidates; .to_frame() has them all."]
        fits, table = [fits[i] for i in shown], {n: [c[i] for i in shown] for n, c in table.items()}
        table["family"] = [*map(short_names(selection.candidates).get, (f.family for f in fits))]
    unusable = [fit for fit in fits if fit.mixture is None or fit.status == Status.PRUNED]
    remarks = [*dict.fromkeys(f"{fit.status}: {fit.reason}" for fit in unusable)]
    if selection.at_max_k:
        remarks.append(f"k = {best.k} is the largest order tried; raise max_k to look further.")
    return [
        f"k = {best.k} by {selection.criterion}: {best.family!r}, n = {best.n:,.10g}",
        table,
        *more,
        "Components",
        _upright(best.mixture),
        *notes.of_fit(best),
        *remarks,
    ]


def of_selections(many: "Selections", most: int = _MOST_LISTED, key: str = "key") -> Sections:
    chosen, counts = np.unique(many.k, return_counts=True)
    table = {"k": [k or "no fit" for k in chosen.tolist()], "data sets": counts.tolist()}
    sections: Sections = [f"{len(many):,} selections by {many.criterion}", table]
    sections += _first(many, most, key)
    if len(many.orders) > 1 and (at_top := (many.k == many.orders[-1]).sum()):
        sections.append(f"{at_top:,} chose the largest order tried; raise max_k to look further.")
    return sections + _failures(many, many.k == 0)


def of_fits(many: "Fits") -> Sections:
    counts = Counter(many.status.tolist())
    table = {"status": list(counts), "data sets": list(counts.values())}
    failures = _failures(many, np.isnan(many.log_likelihoods))
    return [
        f"{len(many):,} fits with k = {many.k}",
        table,
        *_first(many, _MOST_LISTED, "key"),
        *failures,
    ]


def of_all_components(many: "Selections", key: str) -> Sections:
    """Every chosen component of every data set, and the notes on its rows."""
    found = [
        {key: name} | row
        for name, selection in many.items()
        if (mixture := selection.best.mixture) is not None
        for row in rows(_formatted(components(mixture)))
    ]
    headings = dict.fromkeys(itertools.chain(*found))
    table = {name: [row.get(name, "") for row in found] for name in headings}
    remarks = [f"{name}: {note}" for name, one in many.items() for note in notes.of_rows(one.best)]
    return ["Components", table, *remarks]


def outline(result: "Fit | Selection") -> dict[str, Any]:
    """A data set's row in a table of many."""
    fit: Any = getattr(result, "best", result)
    return {
        "k": result.k,
        "family": repr(fit.family),
        "n": fit.n,
        "log_likelihood": fit.log_likelihood,
        "n_parameters": fit.n_parameters,
        "status": fit.status.value,
        "reason": fit.reason,
    }


def rows(table: Table) -> list[dict[str, Any]]:
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


def orders(selection: "Selection") -> dict[str, list[Any]]:
    """A row for each family and order."""
    pairs = [
        pair
        for each in selection.by_family.values()
        for pair in zip(each.fits.values(), each.scores, strict=True)
    ]
    return {
        "family": [repr(fit.family) for fit, _ in pairs],
        "k": [fit.k for fit, _ in pairs],
        "log_likelihood": [fit.log_likelihood for fit, _ in pairs],
        "n_parameters": [fit.n_parameters for fit, _ in pairs],
        "score": [score for _, score in pairs],
        "status": [fit.status.value for fit, _ in pairs],
        "chosen": [fit is selection.best and selection.k > 0 for fit, _ in pairs],
    }


def components(mixture: "Mixture") -> dict[str, Any]:
    """A row for each component. Of a scale matrix, it has the roots of the diagonal."""
    table: dict[str, Any] = {"component": np.arange(mixture.k)}
    for name, value in mixture.components.items():
        value = np.asarray(value)
        if name == "scale_matrix":
            name, value = "scale", np.sqrt(np.diagonal(value, axis1=1, axis2=2))
        each = entries(mixture, name, value.shape[1:]).items()
        table |= {label: value[:, *at] for at, label in each}
    return table


def entries(mixture: "Mixture", name: str, shape: tuple[int, ...]) -> dict[tuple[int, ...], str]:
    """A label for each entry of one component's parameter, padding aside."""
    if not shape:
        return {(): "weight" if name == "weights" else name}
    names, places = mixture.names, list(np.ndindex(shape))
    labels: Sequence[str | None] | None
    if name in ("coef", "gate"):
        given = names.covariates if name == "coef" else names.concomitants
        labels = ("intercept", *(given or map(str, range(shape[0] - 1))))
    elif not (labels := mixture.family.entries(name, names.response, mixture.p)):
        axes = [
            names.response if names.response and n == mixture.p > 1 else range(n) for n in shape
        ]
        labels = [", ".join(map(str, each)) for each in itertools.product(*axes)]
    each = zip(places, labels, strict=True)
    return {at: f"{name}[{label}]" for at, label in each if label is not None}


def _first(many: Any, most: int, key: str) -> Sections:
    """A row for each of the first data sets."""
    fits = [getattr(one, "best", one) for one in itertools.islice(many, most)]
    table = {
        key: many.keys()[:most],
        "family": [repr(fit.family) for fit in fits],
        "k": [fit.k if fit.mixture else "-" for fit in fits],
        "n": [f"{fit.n:,.10g}" for fit in fits],
        "log_likelihood": [_fixed(fit.log_likelihood, 3) for fit in fits],
        "status": [fit.status.value for fit in fits],
    }
    findings = "atoms", "outliers", "blocks"
    table |= {name: [len(getattr(fit, name)) or "" for fit in fits] for name in findings}
    table = {name: cells for name, cells in table.items() if name == key or any(cells)}
    if len(many.tables) == 1:
        table.pop("family", None)
    more = [f"... and {len(many) - most:,} more: see .to_frame()."] if len(many) > most else []
    remarks = [notes.OF_BATCH] if table.keys() & findings else []
    return [table, *more, *remarks] if fits else []


def _failures(many: Any, failed: np.ndarray) -> Sections:
    keys = [many.keys()[index] for index in np.flatnonzero(failed)[:_MOST_LISTED]]
    return [f"Data set {key!r}: {many[key].reason}" for key in keys]


def short_names(families: Collection[Any]) -> dict[Family, str]:
    """Their codes, if they differ only in their covariance structure."""
    kinships = {family.kinship(2) for family in families}
    has_codes = len(kinships) == 1 and None not in kinships
    return {family: family.structure.code if has_codes else repr(family) for family in families}


def _upright(mixture: "Mixture") -> Table:
    """The components; each as a column, if that makes a table that is too wide narrower."""
    table = _formatted(components(mixture))
    (_, labels), *entries = table.items()
    turned = {"component": [name for name, _ in entries]}
    turned |= {str(j): [cells[j] for _, cells in entries] for j in labels}
    widths = [_text(each).index("\n") for each in (table, turned)]
    return turned if widths[0] > max(_WIDEST, widths[1]) else table


def _formatted(table: dict[str, Any]) -> Table:
    """Enough decimals for four digits of each column, or of its spread if that is smaller."""
    formatted: dict[str, Any] = {}
    for name, column in table.items():
        sizes = [size for size in (abs(column).max(), 10 * np.ptp(column)) if size > 0]
        decimals = 3 - math.floor(math.log10(min(sizes, default=1)))
        is_plain = decimals <= 10 and max(sizes, default=1) < 1e15 and name[:5] != "scale"
        formatted[name] = [
            value
            if name == "component"
            else _fixed(value, max(decimals, 0))
            if is_plain
            else f"{value:.4g}"
            for value in column
        ]
    return formatted


def _fixed(value: float, decimals: int) -> str:
    return f"{value:.{decimals}f}" if np.isfinite(value) else "-"


def _printable(cell: Any) -> str:
    """Control characters in a user's names must not reach the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(cell))


def _text(table: Table) -> str:
    columns = [[_printable(cell) for cell in (name, *cells)] for name, cells in table.items()]
    aligned = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
    return "\n".join("  " + "  ".join(row).rstrip() for row in zip(*aligned, strict=True))


def _html(table: Table) -> str:
    def row(cells: Any, tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(str(cell))}</{tag}>' for cell in cells)}</tr>"

    body = "".join(row(cells, "td") for cells in zip(*table.values(), strict=True))
    return f"<table><thead>{row(table, 'th')}</thead><tbody>{body}</tbody></table>"

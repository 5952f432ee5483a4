"""What `jaxmix select` prints, for people and as JSON."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxmix.cli.options import in_flags
from jaxmix.mixture import Mixture
from jaxmix.results import Selection, Selections, display

ColumnsByRole = Mapping[str, list[str]]
_ROLES = {"x": "columns", "sample_weight": "weights"}


def as_sections(result: Selection | Selections, columns: ColumnsByRole) -> display.Sections:
    heading: display.Sections = [
        f"{role.capitalize()}: {', '.join(names)}" for role, names in _headed(columns).items()
    ]
    if isinstance(result, Selection):
        sections = display.of_selection(result)
    else:
        sections = display.of_selections(result, most=len(result), key="group")
        sections += display.of_all_components(result, key="group")
    return heading + [in_flags(each) if isinstance(each, str) else each for each in sections]


def as_json(result: Selection | Selections, columns: ColumnsByRole) -> dict[str, Any]:
    common = {"criterion": str(result.criterion), **_headed(columns)}
    if isinstance(result, Selection):
        return {"k": result.k} | common | _selection(result)
    each = {key: _selection(selection) for key, selection in result.items()}
    return {"k": {key: group["k"] for key, group in each.items()}} | common | {"groups": each}


def _headed(columns: ColumnsByRole) -> dict[str, list[str]]:
    roles = _ROLES | ({"x": "response"} if "covariates" in columns else {})
    order = ("x", "covariates", "concomitants", "offset", "trials", "sample_weight")
    return {roles.get(role, role): columns[role] for role in order if role in columns}


def _selection(selection: Selection) -> dict[str, Any]:
    best = selection.best
    return _plain(
        {
            "k": selection.k,
            "family": repr(best.family),
            "n": best.n,
            "log_likelihood": best.log_likelihood,
            "n_parameters": best.n_parameters,
            "status": best.status.value,
            "reason": best.reason,
            "at_max_k": selection.at_max_k,
            "parameters": None if best.mixture is None else best.mixture.components,
            **_labelled(best.mixture),
            "atoms": [atom._asdict() | {"label": j} for j, atom in enumerate(best.atoms, best.k)],
            "noise": best.mixture and best.mixture.noise and best.mixture.noise._asdict(),
            "left_out": best.mixture and [each._asdict() for each in best.mixture.names.dependent],
            "outliers": best.outliers,
            "n_dropped": best.n_dropped,
            "blocks": [block._asdict() for block in best.blocks],
            "rounding": best.rounding,
            "averaged": best.averaged,
            "truncation": best.truncation
            and dict(zip(("low", "high"), best.truncation, strict=True)),
            "orders": display.rows(display.orders(selection)),
        }
    )


def _labelled(mixture: Mixture | None) -> dict[str, Any]:
    """What each entry of a parameter stands for, where levels decide that."""
    if mixture is None or not (mixture.names.factors or mixture.family.reading.has_categories):
        return {}
    each = mixture.components.items()
    return {"labels": {n: [*display.entries(mixture, n, v.shape[1:]).values()] for n, v in each}}


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so an order without a fit and an open end get nulls."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value

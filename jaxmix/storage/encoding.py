"""From objects to the records of the newest format version."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxmix.criteria import Criterion
from jaxmix.families import Family
from jaxmix.host.findings import Block
from jaxmix.mixture import Mixture
from jaxmix.results import Atom, Fit, Fits, Selection, Selections
from jaxmix.storage import layout
from jaxmix.storage.vocabulary import CRITERIA, FAMILIES, MOMENTS, ROLES, Kind, Record, Saved


def document(value: Saved) -> Record:
    if isinstance(value, Fits | Selections):
        arrays = jax.tree.leaves([table.solutions.mixture for table in value.tables])
        layout.require_room(sum(array.size for array in arrays))
    match value:
        case Mixture():
            family = _family(value.family)
            Mixture(value.family, **value.parameters)  # Refuses now what `load` would refuse.
            return {"kind": "mixture", "family": family, "mixture": _mixture(value)}
        case Fit():
            return {"kind": "fit", "family": _family(value.family), "fit": _fit(value)}
        case Selection():
            return {
                "kind": "selection",
                "criterion": _criterion(value.criterion),
                "families": [_family(family) for family in value.candidates],
                "orders": value.orders.tolist(),
                "fits": _candidates(value),
            }
        case Fits():
            return {
                "kind": "fits",
                "family": _family(value.family),
                "k": value.k,
                "keys": _keys(value.labels),
                "data_sets": [_fit(fit) for fit in value],
            }
        case Selections():
            return {
                "kind": "selections",
                "criterion": _criterion(value.criterion),
                "families": [_family(family) for family in value.by_family],
                "orders": value.orders.tolist(),
                "keys": _keys(value.labels),
                "data_sets": [_candidates(selection) for selection in value],
            }
    raise TypeError(
        f"Cannot save a {type(value).__name__}: give a Mixture, or the result of select, fit, "
        "select_many or fit_many."
    )


def _family(family: Family) -> Record:
    if (record := described(family, FAMILIES)) is None:
        raise TypeError(
            f"Cannot save {type(family).__name__} components: a family of your own is code, and a "
            "model file holds none. Store the arrays of mixture.components, say with np.savez."
        )
    return record


def _criterion(criterion: Criterion) -> Record:
    if (record := described(criterion, CRITERIA)) is None:
        raise TypeError(
            f"Cannot save the criterion {criterion}: it includes code, and a model file holds "
            "none. Save result.best, or result.choose(jm.BIC()), which keeps every fit."
        )
    return record


def described(value: Any, kinds: Mapping[str, Kind]) -> Record | None:
    """None if it is, or includes, a user's code."""
    for name, kind in kinds.items():
        if type(value) is kind.build:
            settings = {key: _setting(getattr(value, key)) for key in kind.settings}
            return None if any(map(callable, settings.values())) else {"name": name} | settings
    return None


def _setting(value: Any) -> Any:
    if isinstance(value, Family):
        return _family(value)
    return [*map(_setting, value)] if isinstance(value, tuple) else np.asarray(value).tolist()


def _mixture(mixture: Mixture) -> Record:
    parameters = {name: np.asarray(value).tolist() for name, value in mixture.components.items()}
    if mixture.others:
        parameters["others"] = {name: parameters.pop(name) for name in mixture.others}
    parameters |= {"atoms": _atoms(mixture.atoms)} if mixture.atoms else {}
    if mixture.noise:
        parameters["noise"] = {
            n: np.asarray(v).tolist() for n, v in mixture.noise._asdict().items()
        }
    names = mixture.names._asdict()
    names |= {
        role: [each._asdict() for each in names[role]] or None for role in ("factors", "dependent")
    }
    return parameters | {"names": {r: v for r, v in names.items() if r in ROLES or v is not None}}


def _atoms(atoms: Sequence[Atom]) -> list[Record]:
    return [{"value": np.asarray(at).tolist(), "weight": float(weight)} for at, weight in atoms]


def _candidates(selection: Selection) -> list[list[Record]]:
    return [[_fit(fit) for fit in fits.values()] for fits in selection.candidates.values()]


def _fit(fit: Fit) -> Record:
    return {
        "k": int(fit.k),
        "mixture": None if fit.mixture is None else _mixture(fit.mixture),
        "log_likelihood": _finite(fit.log_likelihood),
        "entropy": _finite(fit.entropy),
        "n_parameters": int(fit.n_parameters),
        "status": fit.status.value,
        "reason": fit.reason,
        "n_iter": int(fit.n_iter),
        "n": float(fit.n),
        "atoms": _atoms(fit.atoms) if fit.mixture is None else [],
        "outliers": list(fit.outliers),
        "n_dropped": int(fit.n_dropped),
        "rounding": float(fit.rounding),
        "on_bounds": dict(fit.on_bounds),
        "blocks": [_block(block) for block in fit.blocks],
        "averaged": bool(fit.averaged),
        "truncation": None if fit.truncation is None else _truncation(*fit.truncation),
    }


def _block(block: Block) -> Record:
    numbers = {name: _finite(value) for name, value in block._asdict().items()}
    return numbers | {"column": int(block.column)}


def _truncation(low: Sequence[float], high: Sequence[float]) -> Record:
    return {"low": [*map(_finite, low)], "high": [*map(_finite, high)]}


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _keys(keys: tuple[Hashable, ...] | None) -> list[Any] | None:
    return None if keys is None else [_key(key) for key in keys]


def _key(key: Any) -> Any:
    if isinstance(key, tuple):
        return [_key(part) for part in key]
    if key == key:  # A NaN or NaT could not be looked up again.
        for name, kind in MOMENTS.items():
            if isinstance(key, kind):
                return {name: key.isoformat()}
        if isinstance(key, np.generic) and key.dtype.kind in "biuf":
            return key.item()
        if key is None or isinstance(key, str | int | float):
            return key
    raise TypeError(
        f"Cannot save the data set key {key!r}. Use text, numbers, dates or tuples of those, "
        "as in {str(key): data for key, data in groups}."
    )

"""The words of `design.json`. Folders outlive the code: add to these, and never change one."""

import dataclasses
import functools
import hashlib
import json
import types
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxmix import families
from jaxmix.bounds import Bounds
from jaxmix.families import CustomFamily, Gaussian, Laplace, StudentT
from jaxmix.mixture import Mixture
from jaxmix.pseudo import DoubleSmoothed, MinimumL2, PseudoLikelihood
from jaxmix.search.estimators import EM, Gradient
from jaxmix.search.plan import Plan
from jaxmix.seeds import as_entropy

_STOPPING = "tol", "max_iter"
TYPES: dict[type, tuple[str, tuple[str, ...]]] = {
    # Its other options change how the fits are computed, and not which fits they are.
    Plan: (
        "Plan",
        ("family", "estimator", "min_k", "max_k", "bounds", "starts", "init", "set_aside"),
    ),
    Bounds: ("Bounds", ("scale", "loc", "df", "min_weight")),
    Gaussian: ("Gaussian", ("covariance", "tied")),
    Laplace: ("Laplace", ()),
    StudentT: ("StudentT", ("df", "covariance", "tied")),
    families.Poisson: ("Poisson", ()),
    families.NegativeBinomial: ("NegativeBinomial", ()),
    families.Binomial: ("Binomial", ("trials",)),
    families.Categorical: ("Categorical", ("levels",)),
    families.Gamma: ("Gamma", ()),
    families.LogNormal: ("LogNormal", ()),
    families.Beta: ("Beta", ()),
    families.VonMises: ("VonMises", ("period",)),
    families.Independent: ("Independent", ("columns",)),
    EM: ("EM", _STOPPING),
    Gradient: ("Gradient", (*_STOPPING, "optimiser")),
    PseudoLikelihood: ("PseudoLikelihood", (*_STOPPING, "bandwidth")),
    MinimumL2: ("MinimumL2", (*_STOPPING, "bandwidth")),
    DoubleSmoothed: ("DoubleSmoothed", (*_STOPPING, "bandwidth", "weights")),
}
"""Each class's "type" in the file, and the settings that are written unless they are None."""


def plain(value: Any, within: tuple[int, ...] = ()) -> Any:
    """Settings as JSON values. A function is known by its code and what it closes over."""
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, float | np.number | np.ndarray | jax.Array):
        if jax.dtypes.issubdtype(getattr(value, "dtype", np.dtype(float)), jax.dtypes.prng_key):
            return list(as_entropy(value))  # type: ignore[arg-type]
        if np.ndim(value):
            return [plain(item) for item in value]  # type: ignore[union-attr]
        # Machines differ in the last digits of a computed value, and JSON has no infinity.
        return float(f"{value:.14g}") if np.isfinite(float(value)) else str(float(value))
    inner = functools.partial(plain, within=(*within, id(value)))
    if id(value) in within:
        return None  # A recursive function closes over itself.
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    if isinstance(value, Mapping):
        return {str(name): inner(item) for name, item in value.items() if item is not None}
    if isinstance(value, functools.partial):
        return inner([value.func, value.args, value.keywords])
    if isinstance(value, types.FunctionType):
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        text = json.dumps(inner([value.__code__, value.__defaults__, closure]))
        return f"{value.__name__} {hashlib.sha256(text.encode()).hexdigest()[:16]}"
    if isinstance(value, types.CodeType):
        return inner([value.co_code.hex(), value.co_consts, value.co_names])
    if isinstance(value, Mixture):
        return inner({"family": value.family, **value.parameters})
    if type(value) in TYPES:
        name, settings = TYPES[type(value)]
        written = {setting: getattr(value, setting) for setting in settings}
        if isinstance(value, Plan) and value.prune:
            written["prune"] = True
        return {"type": name} | inner(written)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):  # A user's own.
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if isinstance(value, CustomFamily):
            fields |= {"ranges": value.ranges, "log_density": type(value).log_density}
            fields |= {"shapes": value.shapes or None, "covariates": value.covariates or None}
        return {"type": type(value).__name__} | inner(fields)
    return getattr(value, "__name__", type(value).__name__)


def rebuilt(written: Mapping[str, Any]) -> Any:
    """The family, estimator or bounds that `plain` wrote; None if that takes a user's code."""
    settings = jax.tree.map(lambda v: float(v) if v in ("inf", "-inf") else v, dict(written))
    settings |= {name: written[name] for name in ("levels", "columns") if name in written}
    kinds = {name: kind for kind, (name, _) in TYPES.items() if kind is not Plan}
    try:
        if settings["type"] == "Independent":
            settings["columns"] = {name: rebuilt(own) for name, own in settings["columns"]}
        return kinds[settings.pop("type")](**settings)
    except (KeyError, TypeError, ValueError):
        return None

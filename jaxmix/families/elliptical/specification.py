"""The parameters that a user gives elliptical components, checked and in their one stored form."""

from typing import Any

import numpy as np

from jaxmix import linalg
from jaxmix.checks import require_finite
from jaxmix.families.base import shaped, with_intercepts
from jaxmix.families.elliptical.generator import DensityGenerator
from jaxmix.families.model import Named
from jaxmix.tables import MAX_COLUMNS
from jaxmix.tracing import is_traced, namespace

_SPREADS = {"scale", "scale_matrix", "covariance"}


def stored_form(family: DensityGenerator, given: Named, k: int) -> Named:
    xp, values = namespace(given), dict(given)
    if unknown := values.keys() - {"loc", "coef", "df", *_SPREADS}:
        raise TypeError(f"{family!r} has no parameter {min(unknown)!r}; see help(jm.Mixture).")
    if ("loc" in values) == ("coef" in values):
        raise ValueError("Give loc, or coef for a regression, but not both.")
    if len(values.keys() & _SPREADS) != 1:
        raise ValueError("Give exactly one of scale, scale_matrix and covariance.")
    if ("df" in values) != family.has_df and family.fixed_df is None:
        raise ValueError("Give df for a StudentT() whose df is None, and for no other family.")
    if family.fixed_df is not None:
        values.setdefault("df", xp.asarray(family.fixed_df, dtype=float))

    p = values["loc"].shape[1] if "loc" in values and values["loc"].ndim == 2 else 1
    if p > MAX_COLUMNS:
        raise ValueError(f"loc has {p:,} columns, and the limit is {MAX_COLUMNS}.")
    if p > 1 and family.has_cusp:
        raise ValueError(
            f"{type(family).__name__} components are univariate; for several columns use StudentT."
        )
    values = {name: _shaped(name, value, k, p) for name, value in values.items()}
    _check_values(values)

    if "covariance" in values:
        values["scale_matrix"] = (values.pop("covariance").T / family.variance(values.get("df"))).T
        _check_values(values)
    if p > 1 and "scale" in values:
        values["scale_matrix"] = linalg.from_diagonal(values.pop("scale") ** 2)
    if p == 1 and "scale_matrix" in values:
        values["scale"] = xp.sqrt(values.pop("scale_matrix")[:, 0, 0])
    return values


def _shaped(name: str, value: Any, k: int, p: int) -> Any:
    """A spread or df may be given once for all components, and a scale once for all columns."""
    if name == "coef":
        return with_intercepts(name, value, k)
    is_matrix = name in ("scale_matrix", "covariance")
    shape = (k, p, p) if is_matrix else (k, p) if p > 1 and name != "df" else (k,)
    if name == "scale" and p > 1 and value.shape == (k,):
        value = value[:, None].repeat(p, 1)
    if name != "loc" and value.shape == ((p, p) if is_matrix else ()):
        value = value + namespace(value).zeros(shape, dtype=value.dtype)
    return shaped(name, value, shape)


def _check_values(values: Named) -> None:
    for name, value in () if is_traced(values) else values.items():
        require_finite(name, value)
        if name in ("scale", "df") and (value <= 0).any():
            raise ValueError(f"{name} must be positive, but it is {value.tolist()}.")
        if name in ("scale_matrix", "covariance") and not _is_positive_definite(value):
            raise ValueError(f"Each {name} must be symmetric and positive definite.")


def _is_positive_definite(matrices: np.ndarray) -> bool:
    try:
        root = np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return False
    scale = np.linalg.norm(root, axis=-1)
    return bool((abs(matrices - matrices.mT) <= 1e-5 * scale[..., None] * scale[:, None]).all())

"""Elliptical components: coef · [1, covariates] + root · (a standard draw)."""

import dataclasses
import functools
from collections.abc import Hashable, Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxmix import linalg
from jaxmix.bounds import Bounds
from jaxmix.families.base import Family
from jaxmix.families.elliptical import boxes, censoring, specification
from jaxmix.families.elliptical.adaptive import TOLERANCE
from jaxmix.families.elliptical.generator import DensityGenerator
from jaxmix.families.elliptical.model import EllipticalModel
from jaxmix.families.elliptical.parameterisation import affine, coefficients
from jaxmix.families.elliptical.structure import NAMES, STRUCTURES
from jaxmix.families.model import Form, Model, Named
from jaxmix.observations import Data
from jaxmix.tables import DataError
from jaxmix.tracing import varying_like
from jaxmix_kernels import conditioned

MOST_JOINT_COLUMNS = 64
"""A search of several structures holds all their matrices at once, and each as a full one."""


class Elliptical(DensityGenerator, Family):
    """Location, multivariate and regression models differ only in `coef` and `root`."""

    def __post_init__(self) -> None:
        """A code that has a name becomes that name, so that the two spellings are one family."""
        given: Any = self.covariance
        if given in ("full", "diagonal", "spherical"):
            return
        if (code := str(given).upper()) not in STRUCTURES:
            raise ValueError(
                "covariance must be 'full', 'diagonal' or 'spherical', or one of the codes "
                f"{', '.join(STRUCTURES)}, not {given!r}."
            )
        if self.tied:
            raise ValueError(f"The code {code} says what the components share; leave out tied.")
        self.covariance, self.tied = NAMES.get(code, (code, False))  # type: ignore[misc]

    @functools.lru_cache(maxsize=256)  # noqa: B019  # Making or comparing a Module is slow.
    def with_structure(self, code: str) -> Self:
        return dataclasses.replace(self, covariance=code, tied=False)  # type: ignore[call-arg]

    def in_columns(self, p: int) -> Self:
        """One column has only a volume."""
        if p == 1 and self.structure.is_curved:
            return self.with_structure(self.structure.volume * 3)
        return self

    def __repr__(self) -> str:
        settings = [
            f"{field.name}={getattr(self, field.name)!r}"
            for field in dataclasses.fields(self)
            if getattr(self, field.name) != field.default
        ]
        return f"{type(self).__name__}({', '.join(settings)})"

    def stored_form(self, given: Named, k: int) -> Named:
        return specification.stored_form(self, given, k)

    def completed(self, named: Named) -> Named:
        if self.fixed_df is None or "df" in named:
            return named
        return named | {"df": 0 * named["weights"] + self.fixed_df}

    def widths_of(self, named: Named) -> tuple[int, int]:
        p = named["scale_matrix"].shape[-1] if "scale_matrix" in named else 1
        return p, named["coef"].shape[-1] - 1 if "coef" in named else 0

    def log_densities(
        self, named: Named, data: Data, missing: int = 0, intervals: int | None = None
    ) -> Float[Array, "k n"]:
        return censoring.log_densities(self, affine(named), data, missing, _sides(data, intervals))

    def refined_log_densities(
        self, named: Named, data: Data, missing: int = 0, intervals: int | None = None
    ) -> Float[Array, "k n"]:
        sides = _sides(data, intervals)
        return censoring.log_densities(
            self, affine(named), data, missing, sides, tolerance=TOLERANCE
        )

    def imputed(self, named: Named, data: Data, missing: int) -> Float[Array, "n k p"]:
        means = self.means(named, data)
        if not missing:
            return means
        coef, root, shape = affine(named)
        components = self.components(coef, root, jnp.log(linalg.diagonal(root)), shape, missing)
        return means + conditioned(self.profile, components, data.points)[1].transpose(2, 0, 1)

    def means(self, named: Named, data: Data) -> Float[Array, "n k p"]:
        coef = coefficients(named)
        if data.covariates is None:
            return jnp.broadcast_to(coef[..., 0], (len(data), *coef.shape[:2]))
        return coef[..., 0] + linalg.matmul(data.covariates, coef[:, 0, 1:].T)[..., None]

    def covariances(self, named: Named) -> Any:
        spread = named["scale"] ** 2 if "scale" in named else named["scale_matrix"]
        return (spread.T * self.variance(named.get("df"))).T

    def cdfs(self, named: Named, data: Data) -> Float[Array, "n k"]:
        z = (data.x - self.means(named, data)[..., 0]) / named["scale"]
        return self.cdf(z, affine(named).shape)

    def draws(
        self, key: PRNGKeyArray, named: Named, labels: Int[Array, " n"], data: Data
    ) -> Float[Array, "n p"]:
        _, root, shape = affine(named)
        standard = self.draw(key, shape[labels], root.shape[-1])

        def fill(draws: Array, component: tuple[Array, ...]) -> tuple[Array, None]:
            j, centre, root = component
            own = centre + linalg.matmul(standard, root.T)
            return jnp.where(labels[:, None] == j, own, draws), None

        # One component at a time: gathering each row's own matrix would take p times the memory.
        centres = self.means(named, data.take(slice(1)) if data.covariates is None else data)
        components = jnp.arange(len(root)), centres.swapaxes(0, 1), root
        return lax.scan(fill, varying_like(root, standard), components)[0]

    def kinship(self, p: int) -> Hashable | None:
        is_suited = 1 < p <= MOST_JOINT_COLUMNS and not self.has_cusp
        return self.with_structure("VVV") if is_suited else None

    def structures(self, p: int) -> list[Self]:
        """The families that a selection compares by default. Widest first, since those of one
        component often coincide, and the first of them is the plainest to read.
        """
        return [*map(self.with_structure, reversed(STRUCTURES))] if self.kinship(p) else [self]

    def joint_model(self, kin: Sequence[Any], form: Form, bounds: Bounds) -> Model:
        structures = tuple(family.structure for family in kin)
        full = self.with_structure("VVV")
        return dataclasses.replace(full.model(form, bounds), structures=structures)

    @property
    def breadth(self) -> int:
        return [*STRUCTURES.values()].index(self.structure)

    def model(self, form: Form, bounds: Bounds) -> EllipticalModel:
        p, covariates, _ = form.widths
        if p > 1 and self.has_cusp:
            raise ValueError(
                f"{type(self).__name__} is univariate, but the data has {p} columns; use StudentT."
            )
        if p > 1 and covariates:
            raise ValueError(f"A regression takes one response column, but the data has {p}.")
        if covariates and bounds.limits_loc:
            raise ValueError("A regression has no loc to bound; leave loc out of Bounds.")
        if any(np.size(end) not in (1, p) for end in bounds.loc):
            raise ValueError(f"Each end of Bounds' loc must be 1 number or {p}, one a column.")
        boxes.check(self, p, max(form.intervals, form.truncated))
        if form.has_noise and (self.has_cusp or form.needs_cdf):
            raise DataError(
                "noise= takes Gaussian or t components, and no intervals or truncation."
            )
        family, guarded = self.in_columns(p), not bounds.replaces_guard
        if not family.structure.is_curved:
            is_round = family.covariance == "spherical" or bounds.limits_scale
            return EllipticalModel(form, family, guarded, is_round)
        if bounds.limits_scale or form.truncated:
            raise ValueError(
                f"{self!r} takes no bounds on the scale, and no truncation. These structures do: "
                f"{', '.join(NAMES)}."
            )
        return EllipticalModel(form, self.with_structure("VVV"), guarded, False, (self.structure,))


def _sides(data: Data, intervals: int | None) -> int:
    return 0 if data.ends is None else data.widths[0] if intervals is None else intervals

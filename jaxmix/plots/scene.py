"""A mixture, and the rows to draw it against."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxmix.host.screening import described
from jaxmix.mixture import Mixture
from jaxmix.mixture.evaluation import as_rows
from jaxmix.observations import KNOWN, Data, Truncation
from jaxmix.results import Fit, Selection
from jaxmix.results.rows import reread, responses

Model = Fit | Selection | Mixture

_MOST_POINTS = 5_000
_LONGEST_NAME = 60


@dataclasses.dataclass(frozen=True)
class Scene:
    """Its rows are the components', as the fit read them: no atoms, outliers or empty rows."""

    mixture: Mixture
    rows: Data
    truncation: Truncation | None = None
    n_outliers: int = 0

    @staticmethod
    def of(model: "Model | Scene", x: Any = None, **given: Any) -> "Scene":
        if isinstance(model, Scene):
            return model
        model = model.best if isinstance(model, Selection) else model
        if not isinstance(model, Fit | Mixture):
            raise TypeError(f"Plot a Fit, Selection or Mixture, not a {type(model).__name__}.")
        fit = model if isinstance(model, Fit) else None
        mixture = model.mixture if isinstance(model, Fit) else model
        if mixture is None:
            raise ValueError(f"There is no fit to plot. {fit and fit.reason}")
        outliers: tuple[int, ...]
        if x is not None:
            data, outliers = jax.tree.map(np.asarray, as_rows(mixture, x, **given)), ()
        elif fit and fit.source:
            data, outliers = fit.source.dataset, fit.outliers
        else:
            raise ValueError(
                "A Mixture or a saved result holds no data to draw. Pass the data too, as in "
                "result.plot(x) or plots.density(mixture, x)."
            )
        data = reread(data, fit) if fit else data
        keep = described(data, mixture.atoms, outliers)
        if not keep.any():
            raise ValueError(
                "There are no rows to plot: every one is missing, an atom or an outlier."
            )
        return Scene(mixture, data.take(keep), fit.truncation if fit else None, len(outliers))

    @property
    def weight(self) -> Float[np.ndarray, " n"]:
        return self.rows.counts

    @functools.cached_property
    def points(self) -> "Scene":
        """Few enough rows to draw one by one."""
        if len(self.weight) <= _MOST_POINTS:
            return self
        keep = np.random.default_rng(0).choice(len(self.weight), _MOST_POINTS, replace=False)
        return dataclasses.replace(self, rows=self.rows.take(keep))

    @functools.cached_property
    def posterior(self) -> Float[np.ndarray, "n k"]:
        return self.mixture.without_atoms().predict_proba(responses(self.rows), **self.rows.given)

    @property
    def labels(self) -> Int[np.ndarray, " n"]:
        return self.posterior.argmax(1)

    @property
    def title(self) -> str:
        family = repr(self.mixture.family)
        family = family if len(family) <= _LONGEST_NAME else type(self.mixture.family).__name__
        title = f"{family}, k = {self.mixture.k}"
        if atoms := len(self.mixture.atoms):
            title += f" and {atoms} atom{'s' * (atoms > 1)}"
        title += " and noise" * bool(self.mixture.noise)
        if self.n_outliers:
            title += f"; {self.n_outliers} outlier{'s' * (self.n_outliers > 1)} set aside"
        return title + "; truncated" * bool(self.truncation)

    def of_column(self, column: int) -> "Scene":
        """The rows that have this cell, under a family whose columns are independent."""
        if self.mixture.p == 1:
            return self
        mixture, rows = self.mixture.marginal(column), self.rows.columns(slice(column, column + 1))
        rows = rows.replace(**dict.fromkeys({*KNOWN} - mixture.family.takes))
        return Scene(mixture, rows.take(rows.is_usable))

    def names(self, role: str = "response") -> list[str]:
        """What to call each column on an axis."""
        p, covariates, _ = self.mixture.widths
        width, letter = (covariates, "x") if role == "covariates" else (p, "xy"[covariates > 0])
        unnamed = [f"{letter}[{i}]" for i in range(width)] if width > 1 else [letter]
        return list(
            getattr(self.mixture.names, role)
            or (role == "response" and self.mixture.family.reading.columns)
            or unnamed
        )

    def position(self, column: int | str, role: str = "response") -> int:
        names = self.names(role)
        if isinstance(column, str) and column in names:
            return names.index(column)
        if column not in range(len(names)):
            raise ValueError(
                f"There is no column {column!r}; give one of {names}, or its position."
            )
        return int(column)

"""The Mixture that users hold: its constructor and its methods."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, SupportsFloat, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from jaxmix import linalg
from jaxmix.checks import require_instance
from jaxmix.families import Elliptical, Family, Gaussian
from jaxmix.intervals import Intervals
from jaxmix.mixture import densities, imputation
from jaxmix.mixture.atoms import Atom, checked
from jaxmix.mixture.evaluation import (
    Given,
    as_jax,
    as_rows,
    at_points,
    in_float64,
    rowwise,
)
from jaxmix.mixture.noise import Noise
from jaxmix.mixture.noise import checked as checked_noise
from jaxmix.mixture.pytree import MixtureTree, checked_mixing
from jaxmix.observations import KNOWN, Columns, Data
from jaxmix.seeds import Seed, as_key
from jaxmix.tables import check_size
from jaxmix.tracing import is_traced, namespace


class Mixture(MixtureTree):
    """A mixture of k components of one family. Every parameter has k as its first axis.

    >>> Mixture(StudentT(df=5), weights=[0.5, 0.5], loc=[0, 2], scale=[1, 4])

    Univariate components take `loc` and `scale`. Multivariate ones take `loc` (k, p) and one of
    `scale_matrix`, `covariance`, or `scale` for independent columns. Regressions take `coef`
    (k, 1 + covariates), intercept first, and `scale`. `gate` (k, 1 + concomitants) makes the
    weights a softmax; `weights` then only records their average. What does not apply is None.
    Every other family takes its own parameters by name, such as `rate` for `Poisson()`.

    `atoms` are point masses, such as `[Atom(0, 0.4)]`. Each weight is a share of all the rows, and
    `weights`, which still sum to 1, divide the rest. Atoms are not counted in k, and have the
    labels k, k + 1, and so on. In a regression, an atom is a value of the response.
    `noise` is a uniform component in their place, with the label k.

    Methods take JAX arrays as they come, traced or not. Given anything else, they compute in
    float64 and return NumPy. DataFrame columns are matched by name. Mixtures that are stacked on
    a leading axis, such as `jm.core.select` returns, are evaluated under `jax.vmap`.
    """

    def __init__(
        self,
        family: Family,
        weights: Any,
        loc: Any = None,
        scale: Any = None,
        *,
        scale_matrix: Any = None,
        covariance: Any = None,
        coef: Any = None,
        df: Any = None,
        gate: Any = None,
        atoms: Sequence[Atom] = (),
        noise: Noise | None = None,
        names: Columns = Columns(),  # noqa: B008
        **others: Any,
    ) -> None:
        require_instance("family", family, Family, "jm.Gaussian()")
        given = {"weights": weights, "gate": gate, "loc": loc, "scale": scale, "coef": coef}
        given |= {"scale_matrix": scale_matrix, "covariance": covariance, "df": df} | others
        xp = jnp if is_traced((given, atoms, noise)) else np
        given = {name: _numbers(name, v, xp) for name, v in given.items() if v is not None}
        mixing = checked_mixing(given.pop("weights"), given.pop("gate", None))
        family = family.for_parameters(given)
        named = mixing | family.stored_form(given, len(mixing["weights"]))
        points = checked(_as_atoms(atoms, xp), family.widths_of(named)[0])
        if points and any(family.are_discrete(family.widths_of(named)[0])):
            raise ValueError(
                f"Atoms stand beside densities, and {family!r} has probabilities. For excess "
                "zeros, add a component whose mean is next to 0."
            )
        if noise is not None:
            require_instance("noise", noise, Noise, "jm.Noise(0.1, low=0, high=10)")
            if points or not isinstance(family, Elliptical):
                raise ValueError(
                    "noise stands beside Gaussian, t or Laplace components, and no atoms."
                )
            own = Noise(*(_numbers("noise", part, xp) for part in noise))
            named["noise"] = checked_noise(own, family.widths_of(named)[0])
        self._store(family, named | {"atoms": points}, names)

    def __repr__(self) -> str:
        shown = [f"{name}={_shown(value)}" for name, value in self.components.items()]
        if atoms := [f"Atom({_shown(value)}, {_shown(weight)})" for value, weight in self.atoms]:
            shown.append(f"atoms=[{', '.join(atoms)}]")
        if self.noise:
            shown.append(f"noise=Noise({', '.join(map(_shown, self.noise))})")
        return f"Mixture({self.family!r}, {', '.join(shown)})"

    @property
    def covariance(self) -> Any:
        """Each component's covariance matrix, or its variance if it is univariate."""
        if namespace(self) is jnp:
            return self.family.covariances(self.components)
        with in_float64():
            return np.asarray(self.family.covariances(self.components))

    def log_prob(self, x: Any, **given: Unpack[Given]) -> Any:
        """The log-density of each row's observed cells; NaN if it has none. At an atom, and for
        `Intervals`, it is the log of a probability.
        """
        return at_points(densities.log_prob, self, x, given)

    def component_log_probs(self, x: Any, **given: Unpack[Given]) -> Any:
        """Each component's own log-density, without its weight, as (rows, k)."""
        return at_points(densities.component_log_probs, self, x, given)

    def predict_proba(self, x: Any, **given: Unpack[Given]) -> Any:
        """The posterior probability of each component, atom or noise, as (rows, labels)."""
        return at_points(densities.posterior, self, x, given)

    def predict(self, x: Any, **given: Unpack[Given]) -> Any:
        """Each row's most probable component or atom, from 0. It is −1 if nothing is observed, or
        a cell lies outside a built-in family's support.
        """
        return at_points(densities.label, self, x, given)

    def uncertainty(self, x: Any, **given: Unpack[Given]) -> Any:
        """The posterior probability that `predict` is wrong about each row."""
        return 1 - self.predict_proba(x, **given).max(-1)

    def impute(self, x: Any, **given: Unpack[Given]) -> Any:
        """`x` with each missing cell replaced by its mean, given the rest of its row. A pandas
        DataFrame comes back as one, with any other columns as they were.
        """
        if isinstance(x, Intervals) or self.family.reading.has_categories:
            raise TypeError(
                "impute fills numbers with means, so it takes no intervals or categories."
            )
        return imputation.impute(self, x, given)

    def cdf(self, x: Any, **given: Unpack[Given]) -> Any:
        self._require_numbers("cdf", x)
        return at_points(densities.cdf, self, x, given)

    def quantile(self, level: Any, **given: Unpack[Given]) -> Any:
        self._require_numbers("quantile", level)
        return at_points(densities.quantile, self, level, given)

    def mean(self, **given: Unpack[Given]) -> Any:
        """The mean, or its value for each row of covariates and concomitants."""
        means = rowwise(densities.mean, self, as_rows(self, None, **given))
        means = means[:, 0] if self.p == 1 else means
        return means if _has_rows(given) else means[0]

    def sample(
        self,
        n: int | None = None,
        *,
        seed: Seed,
        return_labels: bool = False,
        **given: Unpack[Given],
    ) -> Any:
        """`n` draws, or one for each row of the covariates; with their labels, on request."""
        rows = as_rows(self, None, **given)
        if _has_rows(given):
            if n not in (None, len(rows)):
                raise ValueError(f"n is {n}, but there are {len(rows)} rows to draw for.")
            n = len(rows)
        if n is None or n < 0:
            raise ValueError(f"Give the number of draws, as in sample(1000, seed=0); n is {n}.")
        check_size((int(n), self.p), "the sample")
        if is_traced((self, rows.given, seed)):
            draws, labels = _draw(self, rows.given, as_key(seed), int(n))
        else:
            with in_float64():
                draws, labels = map(np.array, _draw(self, rows.given, as_key(seed), int(n)))
        return (draws, labels) if return_labels else draws

    def marginal(self, columns: int | str | Sequence[int | str]) -> "Mixture":
        """The mixture of the given columns, by name or position."""
        keep = self._positions([columns] if isinstance(columns, int | str) else columns)
        if self.scale_matrix is None:
            family, named = self.family.marginal(self.components, keep)
            atoms = [Atom(value[keep], weight) for value, weight in self.atoms]
            names = self._names_of(keep)._replace(**dict.fromkeys({*KNOWN} - family.takes))  # type: ignore[arg-type]
            return Mixture(family, self.weights, **named, gate=self.gate, atoms=atoms, names=names)
        matrix = self.scale_matrix[:, keep][:, :, keep]
        return self._on_columns(
            keep, self.weights, self.loc[:, keep], matrix, self.atoms, self.noise
        )

    def conditional(self, given: Mapping[int | str, Any]) -> "Mixture":
        """The Gaussian mixture of the other columns, given values of some: {column: value}.

        Where those are an atom's own values, that atom has all the weight.
        """
        known = self._positions(list(given))
        rest = np.setdiff1d(np.arange(self.p), known)
        if not isinstance(self.family, Gaussian) or self.gate is not None or not len(rest):
            raise ValueError("conditional needs a Gaussian mixture, and a column left free.")
        xp = jnp if is_traced((self, list(given.values()))) else np
        values = xp.asarray(list(given.values()), dtype=float)
        rows = self.scale_matrix[:, known]
        own, across = rows[:, :, known], rows[:, :, rest]
        slopes = np.linalg.solve(own, across) if xp is np else linalg.divide(across.mT, own).mT
        shift = (slopes * (values - self.loc[:, known])[..., None]).sum(1)
        explained = (slopes[..., None] * rows[:, :, None, rest]).sum(1)
        margin = self.marginal(list(given))
        chances = margin.predict_proba(values[None])[0, self.k :] if self.atoms else ()
        atoms = [Atom(atom.value, chance) for atom, chance in zip(self.atoms, chances, strict=True)]
        weights, noise = margin.without_atoms().predict_proba(values[None])[0], self.noise
        if noise:
            alone = Mixture.unchecked(self.family, margin.components)
            weights, noise = (
                alone.predict_proba(values[None])[0],
                noise._replace(weight=weights[-1]),
            )
        return self._on_columns(
            rest,
            weights,
            self.loc[:, rest] + shift,
            self.scale_matrix[:, rest][:, :, rest] - explained,
            atoms,
            noise,
        )

    def _require_numbers(self, method: str, given: Any) -> None:
        if isinstance(given, Intervals):
            raise TypeError(f"{method} takes numbers. For the chance of Intervals, use log_prob.")
        if self.p > 1:
            raise ValueError(f"{method} needs one column: use .marginal(column).{method}(...).")

    def _positions(self, columns: Sequence[int | str]) -> np.ndarray:
        if self.p == 1:
            raise ValueError("This mixture has only one column.")
        names = self.names.response or self.family.reading.columns or ()
        known: dict[int | str, int] = {i: i for i in range(self.p)}
        known |= {name: i for i, name in enumerate(names)}
        positions = [known.get(column) for column in columns]
        if None in positions or not 0 < len(set(positions)) == len(positions):
            raise ValueError(f"Name distinct columns among {list(known)}, not {list(columns)}.")
        return np.array(positions)

    def _on_columns(
        self,
        keep: np.ndarray,
        weights: Any,
        loc: Any,
        matrix: Any,
        atoms: Sequence[Atom],
        noise: Noise | None,
    ) -> "Mixture":
        """Every atom stays, even with no weight or on top of another, so that labels do too."""
        return Mixture(
            self.family,
            weights,
            loc,
            scale_matrix=matrix,
            df=self.df,
            gate=self.gate,
            atoms=[Atom(value[keep], weight) for value, weight in atoms],
            noise=noise and Noise(noise.weight, noise.low[keep], noise.high[keep]),
            names=self._names_of(keep),
        )

    def _names_of(self, keep: np.ndarray) -> Columns:
        names = self.names.response
        return self.names._replace(response=names and tuple(names[i] for i in keep), dependent=())


def _has_rows(given: Given) -> bool:
    """One offset or number of trials serves any number of rows."""
    return any(v is not None and (role not in KNOWN or np.ndim(v)) for role, v in given.items())  # type: ignore[arg-type]


def _numbers(name: str, value: Any, xp: Any) -> Any:
    """NumPy alone would read "1" and True as 1, and None as NaN."""
    try:
        array = xp.array(value)
        cells = array.flat if array.dtype == object else ()
        if array.dtype.kind not in "USmMcb" and all(isinstance(c, SupportsFloat) for c in cells):
            return array.astype(float)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{name} must be numbers, in rows of equal length, not {value!r:.80}.")


def _as_atoms(atoms: Any, xp: Any) -> list[Atom]:
    try:
        pairs = [Atom(*atom) for atom in (() if atoms is None else atoms)]
    except TypeError:
        raise ValueError(
            f"atoms must be a list such as [jm.Atom(0, 0.4)], not {atoms!r:.80}."
        ) from None
    return [
        Atom(_numbers("atoms' values", value, xp), _numbers("atoms' weights", weight, xp))
        for value, weight in pairs
    ]


def _shown(value: Any) -> str:
    if not isinstance(value, np.ndarray | np.generic):
        return repr(value)
    text = np.array2string(np.asarray(value), max_line_width=10**6, precision=5, separator=", ")
    return text.replace("\n", "")


@functools.partial(jax.jit, static_argnames="n")
def _draw(mixture: Mixture, given: dict[str, Any], key: jax.Array, n: int) -> tuple[Any, Any]:
    rows = Data.of(jnp.zeros((n, mixture.p)), **given)
    draws, labels = densities.draw(*as_jax(mixture, rows), key)
    return draws if mixture.p > 1 else draws[:, 0], labels

"""A mixture's fields: what `Mixture` holds, without its arithmetic."""

from typing import Any, Self

import equinox as eqx

from jaxmix.checks import require_finite, require_instance
from jaxmix.families import Family
from jaxmix.families.base import with_intercepts
from jaxmix.families.model import Named
from jaxmix.mixture.atoms import TOLERANCE, Atom, remainder
from jaxmix.mixture.noise import Noise
from jaxmix.observations import Columns, Widths
from jaxmix.tracing import is_traced

__all__ = ["Atom", "MixtureTree", "checked_mixing"]

_FIELDS = ("weights", "loc", "coef", "scale", "scale_matrix", "df", "gate")


class MixtureTree(eqx.Module):
    family: Family = eqx.field(static=True)
    weights: Any
    loc: Any
    scale: Any
    scale_matrix: Any
    coef: Any
    df: Any
    gate: Any
    others: Named
    atoms: tuple[Atom, ...]
    noise: Noise | None
    names: Columns = eqx.field(static=True)

    @classmethod
    def unchecked(cls, family: Family, parameters: Named, names: Columns = Columns()) -> Self:  # noqa: B008
        """From arrays that are already valid and in their stored form. They may be stacked."""
        mixture = object.__new__(cls)
        cls._store(mixture, family, parameters, names)
        return mixture

    def _store(self, family: Family, parameters: Named, names: Columns) -> None:
        require_instance("names", names, Columns, "another mixture's .names")
        parameters = family.completed(parameters)
        fields: Named = {name: parameters.get(name) for name in _FIELDS}
        fields |= {"atoms": tuple(parameters.get("atoms", ())), "noise": parameters.get("noise")}
        others = {name: value for name, value in parameters.items() if name not in fields}
        vars(self).update(fields, family=family, others=others, names=names)

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["others"][name]
        except KeyError:
            raise AttributeError(f"A Mixture has no attribute {name!r}.") from None

    @property
    def k(self) -> int:
        return self.weights.shape[-1]

    @property
    def p(self) -> int:
        """The number of columns of the data."""
        return self.widths[0]

    @property
    def widths(self) -> Widths:
        """The numbers of columns, covariates and concomitants."""
        concomitants = 0 if self.gate is None else self.gate.shape[-1] - 1
        return *self.family.widths_of(self.components), concomitants

    @property
    def parameters(self) -> Named:
        """The parameters that apply, by name: `Mixture(m.family, **m.parameters)` is `m`."""
        beside = {"atoms": self.atoms, "noise": self.noise}
        return self.components | {name: value for name, value in beside.items() if value}

    @property
    def components(self) -> Named:
        """`parameters`, less any atoms or noise: arrays with an entry for each component."""
        fields = vars(self)
        named = {name: fields[name] for name in _FIELDS} | fields["others"]
        return {name: value for name, value in named.items() if value is not None}

    @property
    def estimated(self) -> Named:
        """`components`, less those that the family itself fixes."""
        fixed = self.family.completed({"weights": 0}).keys() - {"weights"}
        return {name: value for name, value in self.components.items() if name not in fixed}

    def without_atoms(self) -> Self:
        """The distribution of the rows that are on no atom."""
        return self.unchecked(self.family, self.components | {"noise": self.noise}, self.names)

    @property
    def remainder(self) -> Any:
        """The share of the rows that atoms and noise leave, which `weights` divide."""
        return 1 - self.noise.weight if self.noise else remainder(self.atoms)


def checked_mixing(weights: Any, gate: Any) -> Named:
    """The weights and any gate, checked as far as they are concrete."""
    if weights.ndim != 1 or not len(weights):
        raise ValueError("weights must be a list with one number for each component.")
    mixing = {"weights": weights}
    if gate is not None:
        mixing["gate"] = with_intercepts("gate", gate, len(weights))
    if is_traced(mixing):
        return mixing
    for name, value in mixing.items():
        require_finite(name, value)
    if (weights < 0).any() or abs(weights.sum() - 1) > TOLERANCE:
        raise ValueError(
            f"weights must be at least 0 and sum to 1, but they are {weights.tolist()}."
        )
    return mixing

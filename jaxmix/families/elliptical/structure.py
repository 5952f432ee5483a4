"""The fourteen covariance structures of Celeux and Govaert, under mclust's codes."""

from typing import Any, NamedTuple


class Structure(NamedTuple):
    """A scale matrix is volume · orientation · diag(shape) · orientationᵀ, where the shape's
    product is 1. Each part is E (equal in all components), V (variable) or I (the identity).
    """

    volume: str
    shape: str
    orientation: str

    @property
    def code(self) -> str:
        return "".join(self)

    @property
    def is_curved(self) -> bool:
        """Whether the average of two sets of such matrices may lack the structure."""
        return self.code not in NAMES

    @property
    def is_tied(self) -> bool:
        return "V" not in self

    @property
    def is_flat(self) -> bool:
        """Whether one component can turn and flatten onto the hyperplane through p rows."""
        return self.orientation == "V" or self[1:] == ("V", "E")

    def contains(self, other: "Structure") -> bool:
        return all("IEV".index(a) >= "IEV".index(b) for a, b in zip(self, other, strict=True))

    def parts(self, k: Any, p: int) -> list[tuple[Any, int]]:
        """How many volumes, shapes and orientations there are, and the free numbers in each."""
        copies, sizes = {"I": 0, "E": 1, "V": k}, (1, p - 1, p * (p - 1) // 2)
        return [(copies[part], size) for part, size in zip(self, sizes, strict=True)]

    def n_parameters(self, k: Any, p: int) -> Any:
        return sum(copies * size for copies, size in self.parts(k, p))


STRUCTURES = {
    volume + rest: Structure(volume, *rest)
    for rest in ("II", "EI", "VI", "EE", "VE", "EV", "VV")
    for volume in "EV"
}
"""By code. Each comes after all that it contains."""

NAMES = {
    "VVV": ("full", False),
    "EEE": ("full", True),
    "VVI": ("diagonal", False),
    "EEI": ("diagonal", True),
    "VII": ("spherical", False),
    "EII": ("spherical", True),
}
"""The `covariance` and `tied` of the six that have a name."""

"""From the checked records of an earlier format version to those of the newest."""

import math

import jax

from jaxmix.host.fitted import with_atoms
from jaxmix.results import Atom
from jaxmix.storage.vocabulary import Record


def upgrade(record: Record, version: int) -> None:
    """In place."""
    nested = [record.get(name) for name in ("fit", "fits", "data_sets")]
    for fit in jax.tree.leaves(nested, is_leaf=lambda each: isinstance(each, dict)):
        if version < 2:
            fit.setdefault("on_bounds", {})
        if version < 3:
            fit |= {"blocks": [], "averaged": False, "truncation": None}
            _include_atoms(fit)


def _include_atoms(fit: Record) -> None:
    """Atoms stood outside the mixture, `n`, the likelihood and the count of parameters. Their
    weights were shares of rows that included the outliers, which are taken to count once each.
    """
    if not (old := fit["atoms"]):
        return
    left = 1 - sum(atom["weight"] for atom in old)
    if min(left, fit["n"]) <= 0:
        raise ValueError("the atoms leave no rows to the components")
    rows = (fit["n"] + len(fit["outliers"])) / left
    growth = rows / (rows - len(fit["outliers"]))
    atoms = [Atom(atom["value"], atom["weight"] * growth) for atom in old]
    n, term = map(float, with_atoms(fit["n"], atoms))
    if not math.isfinite(n + term):
        raise ValueError("n does not match the atoms")
    fit |= {"n": n, "n_parameters": fit["n_parameters"] + len(atoms), "atoms": []}
    (fit["mixture"] or fit)["atoms"] = [atom._asdict() for atom in atoms]
    if fit["log_likelihood"] is not None:
        fit["log_likelihood"] += term

"""The fits of a job, as they are collected."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from jaxmix.host.findings import Findings
from jaxmix.mixture import Mixture
from jaxmix.mixture.atoms import Atom, remainder
from jaxmix.observations import Widths
from jaxmix.search.plan import Plan
from jaxmix.search.solution import Solution, Status


@dataclasses.dataclass
class Fitted:
    """One family's fits of many data sets, with what the host knows of each.

    Attributes:
        solutions: as (data sets, orders, ...). The components past an order are NaN. `n` and the
            likelihood include the rows on atoms, and the atoms themselves are in `findings`.
        findings: for each data set in which screening found anything.
        reasons: for each data set with an order that has no fit, why.
    """

    plan: Plan
    widths: Widths
    solutions: Solution
    findings: dict[int, Findings] = dataclasses.field(default_factory=dict)
    reasons: dict[int, str] = dataclasses.field(default_factory=dict)

    @staticmethod
    def blank(plan: Plan, widths: Widths, count: int) -> "Fitted":
        """Every data set is invalid until it has been fitted."""
        lead = count, len(plan.orders)
        named = {
            name: np.full((*lead, plan.max_k, *shape), np.nan)
            for name, shape in plan.parameter_shapes(widths).items()
        }
        solutions = Solution(
            Mixture.unchecked(plan.family, named),
            np.full(lead, np.nan),
            np.full(lead, np.nan),
            np.full(lead, Status.INVALID.code, np.int8),
            *(np.zeros(lead, dtype) for dtype in (int, float, bool)),
        )
        return Fitted(plan, widths, solutions)

    @property
    def n_atoms(self) -> Int[np.ndarray, " sets"]:
        counts = np.zeros(len(self.solutions.n), int)
        counts[list(self.findings)] = [len(each.atoms) for each in self.findings.values()]
        return counts

    def put(self, sets: Any, found: Solution) -> None:
        """Overwrite these data sets with the first of `found`: fits of their rows on no atom."""
        for mine, theirs in zip(*map(jax.tree.leaves, (self.solutions, found)), strict=True):
            mine[sets] = theirs[: len(sets)]
        past = np.nonzero(np.arange(self.plan.max_k) >= self.plan.orders[:, None])
        for value in self.solutions.mixture.parameters.values():
            value[np.reshape(sets, (-1, 1)), *past] = np.nan
        for index in np.asarray(sets).tolist():
            if index in self.findings and (atoms := self.findings[index].atoms):
                n, term = with_atoms(self.solutions.n[index], atoms)
                self.solutions.n[index] = n
                self.solutions.log_likelihood[index] += term

    def take_over(self, sets: Int[np.ndarray, " some"], other: "Fitted") -> None:
        """Replace these data sets with those of another job."""
        self.put(sets, other.solutions)
        # Only now, since those solutions already count their atoms.
        self.findings |= {int(sets[i]): each for i, each in other.findings.items()}
        self.reasons |= {int(sets[i]): each for i, each in other.reasons.items()}


def with_atoms(n: Any, atoms: Sequence[Atom]) -> tuple[Any, Any]:
    """From the rows that the components fit: the number of all the rows, and the log-likelihood
    of their division among the atoms and the rest, which is all that atoms add.
    """
    shares = np.array([*(atom.weight for atom in atoms), remainder(atoms)], float)
    total = n / shares[-1]
    # The division must not leave a count of rows a hair from whole.
    total = np.where(np.isclose(total, np.round(total), 1e-12, 0), np.round(total), total)
    return total, total * (shares @ np.log(shares, where=shares > 0, out=0 * shares))

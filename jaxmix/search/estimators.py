"""What is maximised, and how."""

import abc
from typing import Any

import equinox as eqx

from jaxmix.bounds import Bounds
from jaxmix.checks import NonNegative, require, require_count
from jaxmix.families import Family
from jaxmix.observations import Widths
from jaxmix.search.likelihood import Likelihood
from jaxmix.search.problem import Objective
from jaxmix.solvers.loop import Solver
from jaxmix.solvers.squarem import Squarem
from jaxmix.static import Static


class Estimator(Static):
    """An objective and a solver, with the settings that all estimators have.

    Attributes:
        tol: a fit stops once it expects to gain less than this in its objective. By default
            that is 0.0001. Given a number, `select` prunes no order unless it is told to.
        max_iter: the most passes that a fit takes after the rounds of starts.
    """

    tol: float | None = eqx.field(default=None, static=True, kw_only=True)
    max_iter: int = eqx.field(default=3000, static=True, kw_only=True)

    def __check_init__(self) -> None:
        require("tol", self.tol, NonNegative | None, "None or a number that is at least 0")
        require_count("max_iter", self.max_iter, 1, 10**7)

    def check(self, family: Family, bounds: Bounds, max_k: int, widths: Widths) -> None:
        """Raise if this estimator does not apply."""

    @property
    def objective(self) -> Objective:
        return Likelihood()

    @property
    def setting(self) -> float | None:
        """A number for the objective, such as a bandwidth."""
        return None

    @property
    @abc.abstractmethod
    def solver(self) -> Solver: ...


class EM(Estimator):
    """Maximum likelihood by EM, accelerated with SQUAREM."""

    @property
    def solver(self) -> Solver:
        return Squarem()


class Gradient(Estimator):
    """Maximum likelihood by an optax optimiser, L-BFGS by default, from the best of EM's starts.

    The optimiser sees the mean log-likelihood in whitened parameters, where a step of 0.1 is
    large, whatever the data's size and units.
    """

    optimiser: Any = eqx.field(default=None, static=True)

    def __check_init__(self) -> None:
        if self.optimiser is not None and not hasattr(self.optimiser, "update"):
            raise TypeError(f"Give an optimiser such as optax.adam(0.01), not {self.optimiser!r}.")

    @property
    def solver(self) -> Solver:
        from jaxmix.solvers.gradient import Optax  # Importing optax takes a noticeable time.

        return Optax(self.optimiser)

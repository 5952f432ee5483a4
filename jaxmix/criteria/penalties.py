"""Criteria that minimise −log-likelihood / n + α(k) · rate(n). A score is 2n times that."""

import abc
import math
from collections.abc import Callable
from typing import Any, Literal

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxmix.checks import require_choice, require_count, require_positive
from jaxmix.criteria.base import Criterion, Evidence
from jaxmix.tracing import namespace

Alpha = Callable[[int, int], float]
Sizes = Float[np.ndarray, " *sets"] | float

MAX_NU = 100
"""Ln applied four times is already 1 for any n that a float can hold."""

_ALPHAS: dict[str, Alpha] = {
    "dim/2": lambda k, dim: dim / 2,
    "dim^2/2": lambda k, dim: dim**2 / 2,
    "k": lambda k, dim: k,
    "k^2": lambda k, dim: k**2,
}


class Penalised(Criterion):
    """`alpha` is "dim/2", "dim^2/2", "k", "k^2", or a function of (k, free parameters)."""

    alpha: str | Alpha = eqx.field(default="dim/2", static=True, kw_only=True)

    def __check_init__(self) -> None:
        if not callable(self.alpha):
            require_choice("alpha", self.alpha, _ALPHAS, " or a function of (k, dim)")

    @property
    def is_monotone(self) -> bool:
        return type(self) in (AIC, BIC, EpsBIC, NuBIC, PanIC, ICL)  # A subclass may do anything.

    @property
    def is_strict(self) -> bool:
        return type(self) in (BIC, EpsBIC, NuBIC, PanIC) and self.alpha in ("dim/2", "dim^2/2")

    @abc.abstractmethod
    def rate(self, n: Sizes) -> Any: ...

    def penalty(self, k: int, dim: int, n: Sizes) -> Any:
        """α(k) · rate(n), for k components with `dim` free parameters in all."""
        return self._alpha(k, dim) * self.rate(n)

    def score(self, evidence: Evidence) -> Float[np.ndarray, "*sets orders"]:
        xp = namespace(evidence)
        dtype = xp.result_type(float, evidence.log_likelihoods)
        n = xp.asarray(evidence.n, dtype)[..., None]
        alphas = [*map(self._alpha, evidence.orders.tolist(), evidence.n_parameters.tolist())]
        return 2 * (n * self.rate(n) * np.array(alphas, dtype) - evidence.log_likelihoods)

    @property
    def _alpha(self) -> Alpha:
        return self.alpha if callable(self.alpha) else _ALPHAS[self.alpha]


class AIC(Penalised):
    """rate = 2 / n. For the AIC-like penalty a · dim / n, give `a`."""

    a: float = eqx.field(default=1.0, static=True, kw_only=True)

    def __check_init__(self) -> None:
        require_positive("a", self.a)

    def rate(self, n: Sizes) -> Any:
        return 2 * self.a / n


class BIC(Penalised):
    """rate = log n / n."""

    def rate(self, n: Sizes) -> Any:
        return namespace(n).log(n) / n


class EpsBIC(Penalised):
    """The ε-BIC: rate = (log n)^(1 + ε) / n."""

    epsilon: float = eqx.field(default=0.02, static=True)

    def __check_init__(self) -> None:
        require_positive("epsilon", self.epsilon)

    def rate(self, n: Sizes) -> Any:
        return namespace(n).log(n) ** (1 + self.epsilon) / n


class NuBIC(Penalised):
    """The ν-BIC: rate = Ln^ν(n) · log n / n, where Ln(x) = log max(e, x) is applied ν times."""

    nu: int = eqx.field(default=3, static=True)

    def __check_init__(self) -> None:
        require_count("nu", self.nu, 1, MAX_NU)

    def rate(self, n: Sizes) -> Any:
        return _iterated_log(n, self.nu) * namespace(n).log(n) / n


class PanIC(Penalised):
    """rate = √(Ln^ν(n) / n), the Sin–White form; `form="linear"` gives Ln^ν(n) / √n."""

    nu: int = eqx.field(default=2, static=True, kw_only=True)
    form: Literal["root", "linear"] = eqx.field(default="root", static=True, kw_only=True)

    def __check_init__(self) -> None:
        require_count("nu", self.nu, 1, MAX_NU)
        require_choice("form", self.form, ("root", "linear"))

    def rate(self, n: Sizes) -> Any:
        return _iterated_log(n, self.nu) ** (0.5 if self.form == "root" else 1) / n**0.5


class ICL(BIC):
    """BIC plus twice the entropy of the posterior: it prefers clusters that do not overlap."""

    def score(self, evidence: Evidence) -> Float[np.ndarray, "*sets orders"]:
        return super().score(evidence) + 2 * evidence.entropies


def _iterated_log(n: Sizes, times: int) -> Any:
    for _ in range(times):
        n = namespace(n).log(namespace(n).maximum(math.e, n))
    return n

"""Elliptical components as a Mixture names them, and as rows of free parameters."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxmix import linalg
from jaxmix.families.model import Free, Named, Units
from jaxmix.linalg import Matrices


class Affine(NamedTuple):
    coef: Float[Array, "k p c"]
    root: Float[Array, "k p p"]
    shape: Float[Array, " k"]


def coefficients(named: Named) -> Float[Array, "k p c"]:
    if "coef" in named:
        return named["coef"][:, None]
    return named["loc"].reshape(len(named["loc"]), -1, 1)


def affine(named: Named) -> Affine:
    if "scale" in named:
        root = named["scale"][:, None, None]
    else:
        root = linalg.cholesky(named["scale_matrix"])
    return Affine(coefficients(named), root, named.get("df", jnp.zeros_like(root[:, 0, 0])))


class Parameters(NamedTuple):
    """p responses, each with c coefficients."""

    coef: Float[Array, "k p c"]
    log_root: Float[Array, "k p p"]
    """The scale matrix's Cholesky factor, with the log of its diagonal."""
    log_df: Float[Array, "k df"]
    """One column if it is estimated, and otherwise none."""

    @staticmethod
    def of(coef: Array, root: Matrices, log_df: Array) -> "Parameters":
        return Parameters(coef, with_diagonal(root, jnp.log(linalg.diagonal(root))), log_df)

    @staticmethod
    def unpack(free: Free, p: int, c: int) -> "Parameters":
        coef, log_root, log_df = jnp.split(free, [p * c, p * (c + p)], axis=1)
        return Parameters(coef.reshape(-1, p, c), log_root.reshape(-1, p, p), log_df)

    def pack(self) -> Free:
        rows = [part.reshape(len(part), math.prod(part.shape[1:])) for part in self]
        return jnp.concatenate(rows, axis=1)

    @property
    def log_pivots(self) -> Float[Array, "k p"]:
        return linalg.diagonal(self.log_root)

    @property
    def root(self) -> Matrices:
        return with_diagonal(self.log_root, jnp.exp(self.log_pivots))

    def named(self) -> Named:
        (p, c), root = self.coef.shape[1:], self.root
        loc = self.coef[..., 0] if p > 1 else self.coef[:, 0, 0]
        named: Named = {"coef": self.coef[:, 0]} if c > 1 else {"loc": loc}
        named |= (
            {"scale_matrix": linalg.matmul(root, root.mT)} if p > 1 else {"scale": root[:, 0, 0]}
        )
        return named | ({"df": jnp.exp(self.log_df[:, 0])} if self.log_df.size else {})

    def rescaled(self, units: Units) -> "Parameters":
        """With no covariates, the unit may be a lower triangular matrix."""
        if units.unit.ndim == 2:
            coef, root = (linalg.matmul(units.unit, part) for part in (self.coef, self.root))
            return Parameters.of(units.centre[:, None] + coef, root, self.log_df)
        p, c = self.coef.shape[1:]
        (y_centre, x_centre, _), (y_unit, x_unit, _) = (jnp.split(u, [p, p + c - 1]) for u in units)
        slopes = self.coef[..., 1:] * y_unit[:, None] / x_unit
        intercept = y_centre + y_unit * self.coef[..., 0] - (slopes * x_centre).sum(-1)
        coef = jnp.concatenate([intercept[..., None], slopes], axis=-1)
        log_root = with_diagonal(self.log_root * y_unit[:, None], self.log_pivots + jnp.log(y_unit))
        return Parameters(coef, log_root, self.log_df)


def with_diagonal(matrices: Matrices, entries: Any) -> Matrices:
    p = entries.shape[-1]
    if p == 1:
        return entries[..., None]
    return jnp.where(np.eye(p, dtype=bool), entries[..., None], matrices)

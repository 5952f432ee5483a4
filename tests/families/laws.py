"""A mixture of three clear components for each family, and the same components in SciPy."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

import jaxmix as jm

WEIGHTS = np.array([0.4, 0.35, 0.25])
ITEMS = np.array(
    [[[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.1, 0.1, 0.8]][j:][:1] * 5 for j in range(3)]
)
COEF = np.array([[-0.5, 0.3, 0.2], [1.5, -0.4, 0.1], [3.0, 0.1, -0.2]])


class Case(NamedTuple):
    mixture: jm.Mixture
    laws: Any
    """given -> for each column, a SciPy distribution that broadcasts as (rows, components)."""
    given: Any = lambda n: {}


def case(family, laws, given=lambda n: {}, **parameters):
    arrays = {name: np.array(value, float) for name, value in parameters.items()}
    mixture = jm.Mixture(family, WEIGHTS, **arrays)
    return Case(mixture, lambda rows: laws(*arrays.values(), **rows), given)


class Categories:
    def __init__(self, chances):
        self.each = [stats.rv_discrete(values=(range(len(own)), own)) for own in chances]

    def __getattr__(self, name):
        return lambda *x: np.hstack([getattr(own, name)(*x) for own in self.each])


class Angles:
    """In degrees, from 0."""

    def __init__(self, loc, concentration):
        self.law = stats.vonmises(concentration, np.radians(loc))

    def logpdf(self, x):
        return self.law.logpdf(np.radians(x)) + np.log(np.pi / 180)

    def cdf(self, x):
        return self.law.cdf(np.radians(x)) - self.law.cdf(0)


def exposed(n):
    rng = np.random.default_rng(5)
    return {"covariates": rng.normal(size=(n, 2)), "offset": rng.uniform(-0.5, 0.5, n)}


def tried(n):
    return exposed(n) | {"trials": np.random.default_rng(6).integers(20, 60, n)}


def eta(coef, covariates, offset):
    return coef[:, 0] + covariates @ coef[:, 1:].T + offset[:, None]


def nbinom(mu, size):
    return stats.nbinom(size, size / (size + mu))


def gamma(mu, shape):
    return stats.gamma(shape, scale=mu / shape)


CASES = {
    "poisson": case(jm.Poisson(), lambda rate: [stats.poisson(rate)], rate=[1, 10, 30]),
    "negative binomial": case(
        jm.NegativeBinomial(), lambda *own: [nbinom(*own)], mu=[2, 30, 200], size=[3, 12, 20]
    ),
    "binomial": case(jm.Binomial(30), lambda p: [stats.binom(30, p)], probability=[0.1, 0.5, 0.9]),
    "categorical": case(
        jm.Categorical(), lambda p: [*map(Categories, p.swapaxes(0, 1))], probabilities=ITEMS
    ),
    "gamma": case(jm.Gamma(), lambda *own: [gamma(*own)], mu=[1, 8, 40], shape=[3, 15, 30]),
    "lognormal": case(
        jm.LogNormal(),
        lambda mean, sd: [stats.lognorm(sd, scale=np.exp(mean))],
        meanlog=[-1, 2, 4],
        sdlog=[0.6, 0.3, 0.4],
    ),
    "beta": case(
        jm.Beta(),
        lambda mu, total: [stats.beta(mu * total, (1 - mu) * total)],
        mu=[0.05, 0.5, 0.9],
        precision=[15, 50, 40],
    ),
    "von mises": case(
        jm.VonMises(360), lambda *own: [Angles(*own)], loc=[10, 150, 260], concentration=[6, 9, 30]
    ),
    "independent": case(
        jm.Independent({"age": jm.Gaussian(), "visits": jm.Poisson(), "area": jm.Categorical()}),
        lambda loc, scale, rate, p: [stats.norm(loc, scale), stats.poisson(rate), Categories(p)],
        **{"age.loc": [25, 45, 70], "age.scale": [4, 6, 5], "visits.rate": [1, 9, 4]},
        **{"area.probabilities": ITEMS[:, 0]},
    ),
    "poisson regression": case(
        jm.Poisson(),
        lambda coef, **rows: [stats.poisson(np.exp(eta(coef, **rows)))],
        exposed,
        coef=COEF + np.array([0.5, 0, 0]),
    ),
    "negative binomial regression": case(
        jm.NegativeBinomial(),
        lambda coef, size, **rows: [nbinom(np.exp(eta(coef, **rows)), size)],
        exposed,
        coef=COEF * [1.5, 1, 1] + [1, 0, 0],
        size=[4, 12, 20],
    ),
    "binomial regression": case(
        jm.Binomial(),
        lambda coef, trials, **rows: [
            stats.binom(trials[:, None], special.expit(eta(coef, **rows)))
        ],
        tried,
        coef=COEF - np.array([1.5, 0, 0]),
    ),
    "gamma regression": case(
        jm.Gamma(),
        lambda coef, shape, **rows: [gamma(np.exp(eta(coef, **rows)), shape)],
        exposed,
        coef=COEF,
        shape=[5, 15, 30],
    ),
}


def log_joint(case, x, given):
    """As (rows, components), leaving out missing cells."""
    total = np.log(WEIGHTS)
    for law, cells in zip(case.laws(given), x.reshape(len(x), -1).T[..., None], strict=True):
        is_discrete = isinstance(law, Categories) or hasattr(getattr(law, "dist", None), "pmf")
        terms = (law.logpmf if is_discrete else law.logpdf)(cells)
        total = total + np.where(np.isnan(cells), 0, terms)
    return total


def drawn(case, n, seed=0):
    given = case.given(n)
    return case.mixture.sample(n, seed=seed, **given), given

"""Replicates must resemble the rows that were fitted, and components must keep their labels."""

import itertools

import jax
import numpy as np
import pytest
from scipy import stats

import jaxmix as jm
from jaxmix.host.policy import Policy
from jaxmix.host.resident import batch_size
from jaxmix.host.screening import screen
from jaxmix.inference.matching import Matcher
from jaxmix.inference.samplers import resampler, simulator
from jaxmix.observations import Data
from jaxmix.search.plan import Plan

NORMAL = jm.Mixture(jm.Gaussian(), [1.0], loc=[10.0], scale=[2.0])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def observed(x, weight=None, **given):
    x = np.asarray(x, float).reshape(len(x), -1)
    weight = None if weight is None else np.asarray(weight, float)
    data = Data.of(x, **given, weight=weight)
    plan = Plan.of(1, 2, set_aside=False)
    return screen(data, Policy.of(plan, data.widths), None).data


def drawn(recipe, count):
    return jax.tree.map(lambda *each: np.stack(each), *recipe.on_host(range(count)))


def simulated(rows, mixture, count):
    return drawn(simulator(rows, mixture, (0,)), count)


def stack(mixture):
    return jax.tree.map(lambda leaf: leaf[None], mixture)


@pytest.mark.parametrize("unit", [10, 1e9], ids=["rows", "histogram"])
def test_resampling_follows_the_weights(unit):
    counts = drawn(resampler(observed([1, 2, 3], [unit, 3 * unit, 0.25]), (0,)), 200).weight
    law = stats.binom(4 * unit, unit / (4 * unit + 0.25))
    assert (counts.sum(1) == 4 * unit).all()
    assert counts[:, 0].std() == pytest.approx(law.std(), rel=0.15)
    assert counts[:, 0].mean() == pytest.approx(law.mean(), abs=3 * law.std() / 200**0.5)


def test_continuous_data_gets_continuous_draws(rng):
    draws = simulated(observed(rng.normal(size=200)), NORMAL, 20).x
    assert draws.shape == (20, 200, 1)
    assert len(np.unique(draws)) == draws.size
    assert stats.kstest(draws.ravel(), stats.norm(10, 2).cdf).pvalue > 0.01


@pytest.mark.parametrize("n", [400, 10**12], ids=["rows", "histogram"])
def test_rounded_data_gets_draws_on_its_grid(n):
    values = np.arange(4.25, 16, 0.5)
    weight = n * stats.norm(10, 2).pdf(values) / stats.norm(10, 2).pdf(values).sum()
    replicates = simulated(observed(values, weight), NORMAL, 10)
    x, counts = replicates.values[:, 0], replicates.counts
    assert (counts.sum(1) == n).all()
    np.testing.assert_allclose(x % 0.5, 0.25)
    # Sheppard's correction: once rounded, the draws have the mixture's variance again.
    unrounded = stats.norm(10, np.sqrt(4 - 0.5**2 / 12))
    in_cell = stats.binom(10 * n, np.diff(unrounded.cdf([11, 11.5]))[0])
    assert abs(counts[x == 11.25].sum() - in_cell.mean()) < 3 * in_cell.std()


@pytest.mark.parametrize("averaged", [False, True])
def test_rounding_the_draws_does_not_widen_them(rng, averaged):
    mixture = jm.Mixture(jm.Gaussian(), [1.0], loc=[[0, 0]], covariance=[[[1, 0.5], [0.5, 1]]])
    x = np.column_stack([rng.normal(size=2000).round(), rng.normal(size=2000)])
    rows = observed(x).replace(averaged=np.bool_(averaged), sheppard=None)
    draws = simulated(rows, mixture, 50).x.reshape(-1, 2)
    # A fit that averages over the cells has their variance on top of the rows'.
    expected = mixture.covariance[0] - averaged * np.diag([1 / 12, 0])
    assert (draws % 1 == 0).all(0).tolist() == [True, False]
    np.testing.assert_allclose(np.cov(draws.T), expected, atol=0.02)


@pytest.mark.slow
def test_missing_cells_stay_missing(rng):
    x = np.where(np.eye(30, 2, dtype=bool), np.nan, rng.normal(size=(30, 2)))
    mixture = jm.Mixture(jm.Gaussian(), [1.0], loc=[[0, 0]], scale=1.0)
    for draw in simulated(observed(x), mixture, 3).x:
        assert sorted(np.isnan(draw).tolist()) == sorted(np.isnan(x).tolist())


def test_draws_are_censored_at_the_datas_limit(rng):
    data = Data.of(np.minimum(rng.normal(10, 2, (500, 1)), 12))
    rows, found = screen(data, Policy.of(Plan.of(1, 2), data.widths), None)
    low, high = drawn(simulator(rows, NORMAL, (0,), found.blocks), 20).ends.swapaxes(0, 1)
    assert (low[high == np.inf] == 12).all()
    assert high[high < np.inf].max() < 12
    assert stats.binomtest(int((high == np.inf).sum()), 20 * 500, stats.norm.sf(1)).pvalue > 0.01


@pytest.mark.slow
def test_responses_are_drawn_for_their_own_covariates(rng):
    u, z = rng.normal(size=(2, 40, 1))
    weight = np.tile([1, 2], 20)
    experts = jm.Mixture(
        jm.Gaussian(), [0.5, 0.5], coef=[[0, 1], [50, -1]], scale=1e-3, gate=[[0, 0], [0, 1e4]]
    )
    rows = observed(rng.normal(size=40), weight, covariates=u, concomitants=z)
    replicates = simulated(rows, experts, 3)
    for y, own_u, own_z in zip(replicates.x, *replicates.given.values(), strict=True):
        np.testing.assert_array_equal(np.sort(own_u, 0), np.sort(u.repeat(weight, 0), 0))
        np.testing.assert_allclose(y, np.where(own_z > 0, 50 - own_u, own_u), atol=0.05)


def test_a_simulation_past_the_limit_is_refused(rng):
    rows = observed(rng.normal(size=(5, 2)), np.full(5, 1e9))
    with pytest.raises(ValueError, match=r"10,000,000,000 cells.*limit is 67,108,864"):
        simulator(rows, jm.Mixture(jm.Gaussian(), [1.0], [[0, 0]], 1.0), (0,))


def test_long_data_comes_a_few_replicates_at_a_time():
    assert (batch_size(2**20), batch_size(2**30)) == (4, 2)


CONFUSABLE = {
    "equal means": {"weights": [0.3, 0.3, 0.4], "loc": [0, 0, 0], "scale": [0.2, 1, 5]},
    "crossing lines": {"weights": [0.3, 0.3, 0.4], "coef": [[0, -2], [0, 0], [0, 2]], "scale": 0.5},
    "two rare": {"weights": [0.002, 0.002, 0.996], "loc": [-9, 9, 0], "scale": 1.0},
    "correlation alone": {
        "weights": [0.3, 0.3, 0.4],
        "loc": np.zeros((3, 2)),
        "scale_matrix": [[[1, r], [r, 1]] for r in (-0.8, 0, 0.8)],
    },
}


@pytest.mark.parametrize("parameters", CONFUSABLE.values(), ids=CONFUSABLE)
def test_matching_undoes_every_permutation(rng, parameters):
    reference = jm.Mixture(jm.Gaussian(), **parameters)
    given = {"covariates": rng.normal(size=(5000, 1))} if "coef" in parameters else {}
    matcher = Matcher.of(reference, observed(reference.sample(5000, seed=0, **given), **given), rng)
    centre = "coef" if given else "loc"
    for order in itertools.permutations(range(3)):
        moved = {name: value[list(order)] for name, value in reference.parameters.items()}
        moved[centre] = moved[centre] + rng.normal(0, 0.05, moved[centre].shape)
        [found] = matcher.orders(stack(jm.Mixture(jm.Gaussian(), **moved)))
        assert [order[j] for j in found] == [0, 1, 2]


def test_a_matched_gate_is_relative_to_the_first_component(rng):
    def experts(loc, gate):
        return jm.Mixture(jm.Gaussian(), [0.5, 0.5], loc, 1.0, gate=gate)

    reference, z = experts([0, 5], [[0, 0], [1, 2]]), rng.normal(size=(100, 1))
    rows = observed(reference.sample(seed=0, concomitants=z), concomitants=z)
    matched = Matcher.of(reference, rows, rng).parameters(
        stack(experts([5, 0], [[0, 0], [-1, -2]]))
    )
    assert matched["loc"][0].tolist() == [0, 5]
    assert matched["gate"][0].tolist() == [[0, 0], [1, 2]]

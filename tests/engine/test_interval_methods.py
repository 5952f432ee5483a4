"""A Mixture's methods on Intervals, against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.sharding import Mesh, PartitionSpec
from scipy import stats

import jaxmix as jm
from jaxmix.compat import enable_x64
from jaxmix.observations import Columns

INF, NAN = np.inf, np.nan
WEIGHTS, LOC, SCALE = np.array([0.3, 0.7]), np.array([-1.0, 2.0]), np.array([0.5, 3.0])
LOW, HIGH = np.array([[-INF, -1], [3, INF], [-2, 0.5], [1, 1], [NAN, NAN]]).T
MATRIX = np.array([[1.0, 0.6], [0.6, 2.0]])


def chances(law, low, high):
    low, high = low[:, None], high[:, None]
    return np.where(low == high, law.pdf(low), law.cdf(high) - law.cdf(low))


@pytest.mark.parametrize(
    ("family", "law"),
    [
        (jm.Gaussian(), stats.norm(LOC, SCALE)),
        (jm.Laplace(), stats.laplace(LOC, SCALE)),
        (jm.StudentT(4), stats.t(4, LOC, SCALE)),
    ],
)
def test_one_column(family, law):
    mixture = jm.Mixture(family, WEIGHTS, LOC, SCALE)
    found = mixture.component_log_probs(jm.Intervals(LOW, HIGH))
    np.testing.assert_allclose(np.exp(found), chances(law, LOW, HIGH), atol=1e-9)


def test_an_atom_counts_in_the_intervals_that_contain_it():
    mixture = jm.Mixture(jm.Gaussian(), WEIGHTS, LOC, SCALE, atoms=[(0.5, 0.4)])
    joint = np.c_[0.6 * WEIGHTS * chances(stats.norm(LOC, SCALE), LOW, HIGH), [0, 0, 0.4, 0, 0]]
    x = jm.Intervals(LOW, HIGH)
    np.testing.assert_allclose(mixture.log_prob(x), np.log(joint.sum(1)))
    np.testing.assert_allclose(mixture.predict_proba(x), joint / joint.sum(1)[:, None], atol=1e-9)
    assert mixture.predict(x).tolist() == [0, 1, 2, 1, -1]
    assert mixture.log_prob(jm.Intervals(0.5, 0.5)).tolist() == pytest.approx(np.log(0.4))
    with pytest.raises(TypeError, match="use log_prob"):
        mixture.cdf(x)
    with pytest.raises(jm.DataError, match=r"row 1.*low end is above"):
        mixture.log_prob(jm.Intervals([0, 2], 1))


@pytest.mark.slow
def test_ends_stay_with_their_rows_across_blocks():
    x = np.random.default_rng(0).normal(size=200_000)
    mixture = jm.Mixture(jm.Gaussian(), [1], coef=[[0, 1]], scale=2)
    found = mixture.log_prob(jm.Intervals(x, INF), covariates=-x)
    np.testing.assert_allclose(found, stats.norm.logsf(x), rtol=1e-9)


def test_traced_ends_have_derivatives():
    mixture = jm.Mixture(jm.Gaussian(), [1], [0], [1])
    slope = jax.jit(jax.grad(lambda high: mixture.log_prob(jm.Intervals(-INF, high)).sum()))
    expected = stats.norm.pdf([-1, 2]) / stats.norm.cdf([-1, 2])
    np.testing.assert_allclose(slope(jnp.array([-1.0, 2.0])), expected, rtol=1e-4)


@pytest.mark.slow
def test_a_refined_box_can_be_batched_sharded_and_differentiated():
    """An orthant of three sides has the chance 1/8 + 3 asin(ρ) / 4π."""

    def log_chance(correlation):
        matrix = correlation + (1 - correlation) * jnp.eye(3)
        mixture = jm.Mixture(jm.Gaussian(), [1], [[0, 0, 0]], covariance=[matrix])
        return mixture.log_prob(jm.Intervals(jnp.zeros((1, 3)), INF))[0]

    mesh, split = Mesh(np.array(jax.devices()[:1]), ("sets",)), PartitionSpec("sets")
    each, rho = jax.vmap(jax.value_and_grad(log_chance)), np.array([-0.3, 0.5, 0.9])
    with enable_x64(True):
        run = jax.jit(jax.shard_map(each, mesh=mesh, in_specs=split, out_specs=split))
        found, slope = jax.device_get(run(rho))
    chance = 1 / 8 + 3 * np.arcsin(rho) / (4 * np.pi)
    np.testing.assert_allclose(found, np.log(chance), 0, 1e-6)
    np.testing.assert_allclose(slope, 3 / (4 * np.pi * np.sqrt(1 - rho**2) * chance), rtol=1e-2)


@pytest.mark.slow
def test_several_columns():
    names, atoms = Columns(("a", "b")), [([0, 0], 0.25)]
    mixture = jm.Mixture(jm.Gaussian(), [1], [[0, 0]], covariance=MATRIX, atoms=atoms, names=names)
    low = np.array([[1, -INF], [0, -1], [0, 1], [-INF, -INF], [NAN, 1]])
    high = np.array([[1, 0.5], [0, 1], [0, 2], [0, 0], [NAN, INF]])
    second, orthant = np.sqrt(2 - 0.36), 0.25 + np.arcsin(0.6 / np.sqrt(2)) / (2 * np.pi)
    expected = [
        0.75 * stats.norm.pdf(1) * stats.norm.cdf(0.5, 0.6, second),
        0.25,
        0.75 * stats.norm.pdf(0) * np.diff(stats.norm.cdf([1, 2], 0, second))[0],
        0.75 * orthant + 0.25,
        0.75 * stats.norm.sf(1, 0, np.sqrt(2)),
    ]
    swapped = (pd.DataFrame(end[:, ::-1], columns=["b", "a"]) for end in (low, high))
    np.testing.assert_allclose(np.exp(mixture.log_prob(jm.Intervals(*swapped))), expected, 1e-6)
    traced = jax.jit(lambda *ends: mixture.log_prob(jm.Intervals(*ends)))(low, high)
    np.testing.assert_allclose(np.exp(traced), expected, 1e-4)

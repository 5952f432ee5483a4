"""What holds for any data, checked on seeded random mixtures."""

import functools

import jax
import numpy as np
import pytest

import jaxmix as jm


def random_data(seed, p):
    rng = np.random.default_rng(seed)
    k, n = rng.integers(1, 4), rng.integers(150, 1400)
    labels = rng.choice(k, n, p=rng.dirichlet(np.full(k, 8)))
    x = 9 * np.arange(k)[labels, None] + rng.uniform(0.5, 2, k)[labels, None] * rng.normal(
        size=(n, p)
    )
    return x, rng


each_case = pytest.mark.parametrize(("seed", "p"), [(s, p) for p in (1, 2) for s in range(6)])


@pytest.mark.slow
@each_case
def test_row_order_and_units_do_not_matter(seed, p):
    x, rng = random_data(seed, p)
    select = functools.partial(
        jm.select, family=jm.Gaussian()
    )  # Other structures depend on the units.
    base, stretch = select(x), 10 ** rng.uniform(-6, 6, p) * rng.choice([-1, 1], p)
    shuffled = select(rng.permutation(x))
    np.testing.assert_array_equal(shuffled.log_likelihoods, base.log_likelihoods)
    moved = select((x + 1000) * stretch)
    assert moved.k == base.k
    shift = len(x) * np.log(abs(stretch)).sum()
    assert moved.best.log_likelihood + shift == pytest.approx(base.best.log_likelihood, abs=0.005)


@pytest.mark.slow
@each_case
def test_likelihoods_rise_with_k_and_are_the_mixtures_own(seed, p):
    x, _ = random_data(seed, p)
    result = jm.select(x)
    assert (np.diff(result.log_likelihoods) >= 0).all()
    for fit in result.fits[1], result.fits[3], result.fits[9]:
        assert fit.mixture.log_prob(x).sum() == pytest.approx(fit.log_likelihood, abs=1e-6)
        assert (np.diff(fit.mixture.loc.reshape(fit.k, p)[:, 0]) >= 0).all()
    posterior = result.fits[3].mixture.predict_proba(x)
    assert result.fits[3].entropy == pytest.approx(-np.log(posterior**posterior).sum(), abs=1e-6)


@pytest.mark.slow
@each_case
def test_weights_equal_repeats(seed, p):
    x, rng = random_data(seed, p)
    counts = rng.integers(0, 4, len(x))
    weighted, repeated = jm.select(x, sample_weight=counts), jm.select(np.repeat(x, counts, 0))
    np.testing.assert_allclose(weighted.scores, repeated.scores, rtol=1e-12)
    assert weighted.best.n == counts.sum()


@pytest.mark.slow
def test_a_histogram_can_be_fitted():
    rng = np.random.default_rng(0)
    counts, edges = np.histogram(rng.normal(size=10**6) + rng.choice([0, 4], 10**6), 60)
    best = jm.select((edges[1:] + edges[:-1]) / 2, sample_weight=counts).best
    np.testing.assert_allclose(best.mixture.loc, [0, 4], atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("p", [1, 2])
def test_no_nan_without_a_status(p):
    rng = np.random.default_rng(p)
    draws = [
        lambda shape: rng.integers(0, 3, shape),
        lambda shape: rng.standard_cauchy(shape) ** 3,
        lambda shape: np.exp(20 * rng.normal(size=shape)),
        lambda shape: rng.choice([0, 1e-9, 1, np.nan], shape),
        lambda shape: rng.normal(size=shape) * (rng.random(shape) < 0.5),
    ]
    datasets = [draw((n, p)) for draw in draws for n in (0, 1, 2, 3, 5, 9, 20, 60)]
    for result in jm.select_many(datasets):
        for fit in (fit for fits in result.candidates.values() for fit in fits.values()):
            if fit.mixture is None:
                assert fit.status in ("infeasible", "invalid")
                assert fit.reason
            else:
                assert np.isfinite(fit.log_likelihood)
                assert all(np.isfinite(value).all() for value in jax.tree.leaves(fit.mixture))

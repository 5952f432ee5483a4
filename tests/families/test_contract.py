"""What every family with independent columns must do."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxmix as jm
from jaxmix.compat import enable_x64
from tests.families.laws import CASES, WEIGHTS, drawn, log_joint

QUICK = "poisson", "independent"
every_family = pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=name, marks=() if name in QUICK else pytest.mark.slow)
        for name, case in CASES.items()
    ],
)


def with_holes(x):
    x = x.copy()
    if x.ndim == 2:
        x[::7, 0] = x[3::5, -1] = np.nan
    return x


@pytest.mark.slow
@every_family
def test_densities_and_draws_are_scipys_and_survive_saving(case, tmp_path):
    mixture, (x, given) = case.mixture, drawn(case, 3000)
    holed = with_holes(x)
    expected = special.logsumexp(log_joint(case, holed, given), axis=1)
    np.testing.assert_allclose(mixture.log_prob(holed, **given), expected, rtol=1e-10)

    uniform = np.random.default_rng(0).uniform(size=len(x))
    columns = zip(case.laws(given), x.reshape(len(x), -1).T, strict=True)
    for (law, cells), is_discrete in zip(
        columns, mixture.family.are_discrete(mixture.p), strict=True
    ):
        low, high = (law.cdf(cells[:, None] - step) @ WEIGHTS for step in (is_discrete, 0))
        assert stats.kstest(low + uniform * (high - low), "uniform").pvalue > 1e-3

    jm.save(tmp_path / "mixture.json", mixture)
    loaded = jm.load(tmp_path / "mixture.json")
    assert loaded.family == mixture.family
    np.testing.assert_equal(loaded.parameters, mixture.parameters)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_cdf_quantiles_and_moments_are_scipys(case):
    (x, given), mixture = drawn(case, 200), case.mixture
    law, x = case.laws(given)[-1], x.reshape(200, -1)[:, -1]
    mixture = mixture if mixture.p == 1 else mixture.marginal(mixture.p - 1)
    levels = law.cdf(x[:, None]) @ WEIGHTS
    np.testing.assert_allclose(mixture.cdf(x, **given), levels, atol=1e-9)
    np.testing.assert_allclose(mixture.quantile(levels - 1e-12, **given), x, rtol=1e-6, atol=1e-9)
    if mixture.family == jm.VonMises(360):
        lengths = special.i1(mixture.concentration) / special.i0(mixture.concentration)
        mean = np.angle(WEIGHTS @ (lengths * np.exp(1j * np.radians(mixture.loc))), deg=True) % 360
        variances = 1 - lengths
    else:
        mean, variances = law.mean() @ WEIGHTS, law.var()
    np.testing.assert_allclose(mixture.mean(**given), mean, rtol=1e-10)
    if not given:
        np.testing.assert_allclose(mixture.covariance, variances, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_steps_never_lose_and_weights_equal_repeats_under_jit_and_vmap(case):
    """From the truth shaken hard, in eight ways at once."""
    (x, given), truth, rng = drawn(case, 240), case.mixture, np.random.default_rng(1)
    x, counts = with_holes(x), rng.permutation(np.tile([0, 1, 2], 80))
    repeated = np.arange(240).repeat(counts)

    def shaken(name, value):
        noise = rng.normal(size=(8, *value.shape))
        low, high = truth.family.range_of(name)
        if name == "weights" or name.endswith("probabilities"):
            return special.softmax(noise, axis=-1)
        if high == 1:
            return special.expit(special.logit(value) + 2 * noise)
        return value * np.exp(1.5 * noise) if low == 0 else value + noise * value.std()

    @jax.jit
    @jax.vmap
    def heights(mixture, x, given, weight):
        def step(mixture, _):
            height = jm.core.log_likelihood(mixture, x, sample_weight=weight, **given)
            return jm.core.em_step(mixture, x, sample_weight=weight, **given), height

        return jax.lax.scan(step, mixture, length=8)[1]

    def from_each_start(rows, weight):
        tables = x[rows], {name: table[rows] for name, table in given.items()}, weight
        return heights(starts, *jax.tree.map(lambda t: jnp.stack([t] * 8).astype(float), tables))

    named = {name: shaken(name, value) for name, value in truth.components.items()}
    starts = jm.Mixture.unchecked(truth.family, named)
    with enable_x64(True):
        weighted = np.asarray(from_each_start(np.arange(240), counts))
        plain = np.asarray(from_each_start(repeated, np.ones(240)))
    assert np.diff(weighted).min() > -1e-8
    assert (weighted[:, -1] > weighted[:, 0] + 10).all()
    np.testing.assert_allclose(weighted, plain, rtol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
@pytest.mark.sweep(2)
def test_the_search_finds_three_clear_components(case, tmp_path):
    x, given = drawn(case, 1000)
    x = with_holes(x)
    result = jm.select(x, family=case.mixture.family, max_k=4, **given)
    fit, truth = result.best, case.mixture
    at_truth = special.logsumexp(log_joint(case, x, given), axis=1).sum()
    assert (fit.k, fit.status) == (3, "converged")
    # Twice the gain over the truth is about chi-squared.
    assert 0 < 2 * (fit.log_likelihood - at_truth) < stats.chi2.isf(1e-4, fit.n_parameters)
    assert fit.log_likelihood == pytest.approx(fit.mixture.log_prob(x, **given).sum(), abs=1e-6)
    assert fit.mixture.parameters.keys() == truth.parameters.keys()

    jm.save(tmp_path / "result.json", result)
    assert repr(jm.load(tmp_path / "result.json")) == repr(result)

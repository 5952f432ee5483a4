"""Censored, binned and truncated data, against SciPy's distributions and its optimiser."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import jaxmix as jm
from bench import boxes
from jaxmix.compat import enable_x64
from jaxmix.host.inputs import as_dataset


class Exponential(jm.CustomFamily):
    parameters = {"rate": (0, None)}

    def log_density(self, x, rate):
        return jnp.where(x >= 0, jnp.log(rate) - rate * x, -jnp.inf)

    def cdf(self, x, rate):
        return -jnp.expm1(-rate * jnp.maximum(x, 0))


def law_of(family, loc, scale, df=None):
    if isinstance(family, jm.StudentT):
        return stats.t(df, loc, scale)
    return (stats.norm if isinstance(family, jm.Gaussian) else stats.laplace)(loc, scale)


def chance(law, low, high):
    """From whichever tail is accurate."""
    below, above = law.cdf(high) - law.cdf(low), law.sf(low) - law.sf(high)
    return np.where(law.cdf(low) < 0.5, below, above)


def log_likelihood(law, weights, low, high, window=(-np.inf, np.inf)):
    low, high = low[:, None], high[:, None]
    rows = (np.where(low == high, law.pdf(low), chance(law, low, high)) * weights).sum(1)
    return np.log(rows / (chance(law, *window) * weights).sum(-1)).sum()


def gain(height, start):
    """What an independent optimiser adds to a fit."""
    found = optimize.minimize(lambda v: -height(v), start, method="Nelder-Mead")
    found = optimize.minimize(lambda v: -height(v), found.x, method="BFGS")
    return -found.fun - height(start)


def coarsened(x, rng):
    """A third in bins, the top censored, and the rest exact."""
    is_binned = rng.random(x.shape) < 1 / 3
    low, high = (np.where(is_binned, end(x), x) for end in (np.floor, np.ceil))
    top = np.quantile(x, 0.85, axis=0)
    return np.where(x > top, top, low), np.where(x > top, np.inf, high)


def box_chance(mean, cov, low, high):
    """By integrating over the first side, and so on."""
    scale = np.sqrt(cov[0, 0])
    if len(cov) == 1:
        return chance(stats.norm, (low[0] - mean[0]) / scale, (high[0] - mean[0]) / scale)
    z, weights = special.roots_legendre(80)
    first, last = (np.clip((end[0] - mean[0]) / scale, -9, 9) for end in (low, high))
    z = np.multiply.outer(z + 1, (last - first) / 2) + first
    slopes = cov[1:, 0] / scale
    given = [centre + slope * z for centre, slope in zip(mean[1:], slopes, strict=True)]
    rest = box_chance(given, cov[1:, 1:] - np.outer(slopes, slopes), low[1:], high[1:])
    return np.tensordot(weights, stats.norm.pdf(z) * rest, 1) * (last - first) / 2


def row_likelihood(mean, cov, low, high):
    """The density of the exact cells, times the chance of the others given those."""
    exact, hidden = low == high, low < high
    slope = np.linalg.solve(cov[np.ix_(exact, exact)], cov[np.ix_(exact, hidden)]).T
    centre = mean[hidden] + slope @ (low - mean)[exact]
    spread = cov[np.ix_(hidden, hidden)] - slope @ cov[np.ix_(exact, hidden)]
    density = 1.0
    if exact.any():
        density = stats.multivariate_normal(mean[exact], cov[np.ix_(exact, exact)]).pdf(low[exact])
    return density * (box_chance(centre, spread, low[hidden], high[hidden]) if hidden.any() else 1)


def log_densities(mixture, low, high, missing=0, intervals=None):
    data = as_dataset(jm.Intervals(low, high))
    with enable_x64(True):
        of = jax.jit(mixture.family.refined_log_densities, static_argnums=(2, 3))
        return np.asarray(of(mixture.parameters, data, missing, intervals))


@pytest.mark.parametrize("family", [jm.Gaussian(), jm.Laplace(), jm.StudentT()], ids=repr)
def test_an_interval_has_scipys_probability(family):
    low = np.array([-np.inf, -3, 0.5, 2, 2, 40, -np.inf, -1e-3, 1.0])
    high = np.array([0, 4, 0.5, np.inf, 2 + 1e-5, 41, -45, 1e-3, 1.001])
    df = {"df": [3.5, 60.0]} if isinstance(family, jm.StudentT) else {}
    mixture = jm.Mixture(family, [0.5, 0.5], [0.0, 1.0], [1.5, 2.0], **df)
    law, a, b = law_of(family, mixture.loc, mixture.scale, **df), low[:, None], high[:, None]
    expected = np.log(np.where(a == b, law.pdf(a), chance(law, a, b)))
    np.testing.assert_allclose(log_densities(mixture, low, high).T, expected, atol=1e-8)


def test_a_far_tail_does_not_underflow():
    mixture = jm.Mixture(jm.Gaussian(), [1.0], [0.0], [1.0])
    [found] = log_densities(mixture, np.array([100.0, -np.inf]), np.array([np.inf, -1e3]))
    np.testing.assert_allclose(found, special.log_ndtr([-100, -1e3]), rtol=1e-10)


@pytest.mark.slow
def test_a_box_has_scipys_probability():
    rng, inf, nan = np.random.default_rng(0), np.inf, np.nan
    root = rng.normal(size=(4, 6))
    mean, cov = rng.normal(size=4) / 2, root @ root.T / 4
    low = np.array(
        [[0, 1, 2, 3], [0, -inf, 1, 1], [-1, 0, 1, nan], [0, -1, -inf, 1], [1, nan, 0, 0]]
    )
    high = np.array(
        [[0, 1, 2, 3], [0, 0.5, 1, 1], [0, inf, 1, nan], [inf, 1, 0, 1], [2, nan, 1, inf]]
    )
    mixture = jm.Mixture(jm.Gaussian(), [1.0], [mean], covariance=[cov])
    expected = [row_likelihood(mean, cov, *row) for row in zip(low, high, strict=True)]
    np.testing.assert_allclose(
        log_densities(mixture, low, high, 1, 3)[0], np.log(expected), atol=1e-6
    )


@pytest.mark.slow
@pytest.mark.parametrize("code", ["VVV", "VVE", "EEV"])
def test_a_box_keeps_its_correlation_under_any_structure(code):
    mixture = jm.Mixture(jm.Gaussian(code), [1.0], [[0, 0]], covariance=[[[1, 0.9], [0.9, 1]]])
    [found] = mixture.log_prob(jm.Intervals([[0, 0]], np.inf))
    assert found == pytest.approx(np.log(0.25 + np.arcsin(0.9) / (2 * np.pi)), abs=1e-6)


def assert_six_digits(low, high, cov, expected):
    mixture = jm.Mixture(jm.Gaussian(), [1.0], [np.zeros(len(cov))], covariance=[cov])
    np.testing.assert_allclose(mixture.log_prob(jm.Intervals(low, high)), expected, 0, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("p", [2, 3, 4, 5, 6, 7, 8, 12, 16])
def test_a_box_of_many_sides_has_the_probability_given_its_factors(p):
    assert_six_digits(
        *boxes.with_two_factors(rng := np.random.default_rng(p), p, 20 if p < 16 else 6)
    )
    assert_six_digits(*boxes.bins(rng, p, 20))
    assert_six_digits(*boxes.tails(rng, p, 20 if p < 8 else 3))


@pytest.mark.slow
@pytest.mark.parametrize("p", [2, 3, 4])
def test_nearly_collinear_sides_keep_six_digits(p):
    rng = np.random.default_rng(p)
    for kind, correlation in itertools.product((boxes.bins, boxes.tails), (0.94, 0.99, 0.999)):
        assert_six_digits(*kind(rng, p, 20, correlation))


@pytest.mark.slow
def test_narrow_remote_and_absent_sides():
    """With uncorrelated sides under a full matrix, which the rules cannot know."""
    inf, rest = np.inf, [np.nan] * 2
    low = np.array([[0, 1, -1, 2], [20, -inf, 9, -1], [-inf, 0, *rest], [50, 0, -inf, 1]])
    high = np.array([[1e-7, 1 + 1e-5, 1, inf], [21, -25, inf, 1], [1, 9, *rest], [inf, 1, -60, 2]])
    is_upper = low > -high
    first, last = special.log_ndtr(np.where(is_upper, [-high, -low], [low, high]))
    assert_six_digits(low, high, np.eye(4), np.nansum(last + np.log(-np.expm1(first - last)), 1))


@pytest.mark.slow
def test_four_binned_columns_reach_the_maximum():
    rng = np.random.default_rng(6)
    low = np.floor((rng.normal(size=(300, 4)) + rng.normal(size=(300, 1))) / 1.5) * 1.5
    fit = jm.fit(jm.Intervals(low, low + 1.5), 1)
    nodes, weights = special.roots_legendre(7)
    nodes = np.stack(np.meshgrid(*[0.75 * (nodes + 1)] * 4), -1).reshape(-1, 4)
    weights = np.prod(np.meshgrid(*[0.75 * weights] * 4), 0).ravel()
    corners, counts = np.unique(low, axis=0, return_counts=True)

    def height(v):
        root = np.zeros((4, 4))
        root[np.tril_indices(4)] = v[4:]
        law = stats.multivariate_normal(v[:4], root @ root.T)
        return counts @ np.log(law.pdf(corners[:, None] + nodes) @ weights)

    root = np.linalg.cholesky(fit.mixture.covariance[0])
    start = np.r_[fit.mixture.loc[0], root[np.tril_indices(4)]]
    assert fit.log_likelihood == pytest.approx(height(start), abs=1e-6)
    assert -optimize.minimize(lambda v: -height(v), start, tol=0.01).fun - height(start) < 0.01


def assert_expected_counts_give_back_their_law(rows, correlation):
    """The shortfall from that maximum is half of Pearson's statistic."""
    edges = np.array([-np.inf, -0.5, 0.7, np.inf])
    cells = np.array([*itertools.product(range(3), repeat=4)])
    factors = np.arange(-8, 8, 0.005)
    law = stats.norm(np.sqrt(correlation) * factors, np.sqrt(1 - correlation))
    given = chance(law, edges[:-1, None], edges[1:, None])[cells].prod(1)
    chances = given @ special.softmax(-(factors**2) / 2)
    cells, chances = cells[chances > 1e-13], chances[chances > 1e-13]
    table = jm.Intervals(edges[cells], edges[cells + 1])
    fit = jm.fit(table, 1, sample_weight=rows * chances)
    fitted = np.exp(fit.mixture.log_prob(table))
    assert fit.status == "converged"
    assert rows * ((fitted - chances) ** 2 / chances).sum() / 2 < 0.01
    assert fit.log_likelihood / rows == pytest.approx(chances @ np.log(chances), abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "correlation"), [(1e3, 0.9), (1e6, 0.9), (1e6, 0.99)])
def test_a_table_of_counts_reaches_the_maximum(rows, correlation):
    assert_expected_counts_give_back_their_law(rows, correlation)


@pytest.mark.slow
def test_a_table_of_counts_reaches_the_maximum_on_an_accelerators_path(pretend):
    pretend()
    assert_expected_counts_give_back_their_law(1e4, 0.9)


@pytest.mark.slow
def test_truncated_columns_with_a_concomitant_reach_the_maximum():
    rng, lower = np.random.default_rng(9), np.tril_indices(3)
    u = rng.integers(2, size=3000)
    centres = 5 * (rng.random(3000) < 0.3 + 0.4 * u) + rng.normal(size=3000)
    x = rng.normal(centres[:, None], 0.3, (3000, 3))
    u, x = u[(x > -0.5).all(1)], x[(x > -0.5).all(1)]
    fit = jm.fit(x, 2, concomitants=u, truncation=(-0.5, None))

    def height(v):
        roots = np.zeros((2, 3, 3))
        roots[:, *lower] = v[8:].reshape(2, 6)
        laws = [*zip(v[2:8].reshape(2, 3), roots @ roots.mT, strict=True)]
        weights = special.softmax([0 * u, v[0] + v[1] * u], axis=0)
        rows = weights * [stats.multivariate_normal(*law).pdf(x) for law in laws]
        inside = [box_chance(*law, [-0.5] * 3, [np.inf] * 3) for law in laws] @ weights
        return np.log(rows.sum(0) / inside).sum()

    found = fit.mixture
    roots = np.linalg.cholesky(found.scale_matrix)[:, *lower]
    start = np.r_[found.gate[1] - found.gate[0], found.loc.ravel(), roots.ravel()]
    assert fit.log_likelihood == pytest.approx(height(start), abs=1e-6 * len(x))
    assert -optimize.minimize(lambda v: -height(v), start, tol=0.01).fun - height(start) < 0.01


def affine_maps(p, modulus):
    """Those of the field with p elements, which take any pair of columns to any other. With each
    row in all these orders, the maximum has one mean and two variances, which SciPy can find.
    """
    powers = [1]
    while len(powers) < p - 1:
        powers.append(2 * powers[-1] ^ (modulus if 2 * powers[-1] >= p else 0))
    return [np.r_[0, np.roll(powers, a)] ^ b for a in range(p - 1) for b in range(p)]


@pytest.mark.slow
def test_sixteen_binned_columns_reach_the_maximum():
    rng, p, maps = np.random.default_rng(16), 16, affine_maps(16, 0b10011)
    rows = np.floor(rng.normal([[-1], [1]], 1, (2, p)))
    low = rows[:, maps].reshape(-1, p)
    fit, factors = jm.fit(jm.Intervals(low, low + 1), 1), np.arange(-8, 8, 0.02)

    def height(v):
        law = stats.norm(v[0] + v[1] * factors, np.exp(v[2]))
        given = chance(law, rows[..., None], rows[..., None] + 1).prod(1)
        return len(maps) * np.log(given @ special.softmax(-(factors**2) / 2)).sum()

    best = optimize.minimize(lambda v: -height(v), [0.5, 1, 0], method="Nelder-Mead")
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=0.01)
    own = fit.mixture.log_prob(jm.Intervals(low, low + 1))
    assert fit.log_likelihood / len(low) == pytest.approx(own.mean(), abs=1e-6)


@pytest.mark.slow
def test_eight_truncated_columns_reach_the_maximum():
    rng, p, factors = np.random.default_rng(8), 8, np.arange(-8, 8, 0.02)
    x = rng.normal(rng.normal(size=(1000, 1)), 1, (1000, p))
    x = x[(x > -1).all(1)][:, affine_maps(p, 0b1011)].reshape(-1, p)
    fit = jm.fit(x, 1, truncation=(-1, None))

    def height(v):
        law = stats.multivariate_normal(np.full(p, v[0]), v[1] ** 2 + np.exp(2 * v[2]) * np.eye(p))
        inside = stats.norm(v[0] + v[1] * factors, np.exp(v[2])).sf(-1) ** p
        return law.logpdf(x).sum() - len(x) * np.log(inside @ special.softmax(-(factors**2) / 2))

    best = optimize.minimize(lambda v: -height(v), [0.5, 1, 0], method="Nelder-Mead")
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=0.01)


@pytest.mark.slow
def test_a_local_maximum_has_its_exact_height():
    low, high, cov, _ = boxes.tails(np.random.default_rng(0), 2, 40, 0.999)
    x = np.random.default_rng(1).multivariate_normal([0, 0], cov, 200)
    low, high = np.r_[x, low], np.r_[x, high]
    start = jm.Mixture(jm.Gaussian(), [1.0], [[0.0, 0.0]], covariance=[cov])
    with enable_x64(True):
        found = jax.device_get(jm.core.maximise(start, jm.Intervals(low, high)))
    law = stats.multivariate_normal(found.mixture.loc[0], found.mixture.scale_matrix[0])
    tails = [law.cdf(b, lower_limit=a) for a, b in zip(low[200:], high[200:], strict=True)]
    expected = law.logpdf(x).sum() + np.log(tails).sum()
    assert found.log_likelihood == pytest.approx(expected, abs=1e-6 * len(low))


@pytest.mark.parametrize("truncation", [None, (-1.0, None)], ids=["whole", "truncated"])
@pytest.mark.parametrize("family", [jm.Gaussian(), jm.Laplace(), jm.StudentT()], ids=repr)
@pytest.mark.slow
def test_one_column_reaches_the_maximum(family, truncation):
    rng, has_df = np.random.default_rng(1), isinstance(family, jm.StudentT)
    x = law_of(family, np.repeat([0, 6], 300), np.repeat([1, 1.3], 300), 4).rvs(random_state=rng)
    window = (-1.0 if truncation else -np.inf), np.inf
    low, high = coarsened(x[x > window[0]], rng)
    fit = jm.fit(jm.Intervals(low, high), 2, family=family, truncation=truncation)

    def height(v):
        law = law_of(family, v[1:3], np.exp(v[3:5]), np.exp(v[5:]).clip(1, 200))
        return log_likelihood(law, special.softmax([v[0], 0]), low, high, window)

    found = fit.mixture
    logs = np.log(np.r_[found.scale, found.df if has_df else []])
    start = np.r_[special.logit(found.weights[0]), found.loc, logs]
    assert fit.status == "converged"
    assert fit.log_likelihood == pytest.approx(height(start), abs=1e-6)
    assert gain(height, start) < 0.01
    np.testing.assert_allclose(found.loc, [0, 6], atol=0.4)


@pytest.mark.slow
def test_a_window_far_out_in_the_tail_reaches_the_maximum():
    xs = stats.truncnorm.rvs(1, np.inf, size=(12, 200), random_state=0)
    for x, fit in zip(xs, jm.fit_many(xs, 1, truncation=(1, None)), strict=True):

        def height(v, x=x):
            law = stats.norm(v[0], np.exp(v[1]))
            return (law.logpdf(x) - law.logsf(1)).sum()

        assert gain(height, np.r_[fit.mixture.loc, np.log(fit.mixture.scale)]) < 0.01


@pytest.mark.slow
def test_a_censored_and_truncated_regression_reaches_the_maximum():
    rng = np.random.default_rng(2)
    u = rng.uniform(0, 4, 700)
    y = np.where(rng.random(700) < 0.5, 2 * u, 8 - u) + rng.normal(size=700)
    u, (low, high) = u[y > 1], coarsened(y[y > 1], rng)
    fit = jm.fit(jm.Intervals(low, high), 2, covariates=u, truncation=(1, None))

    def height(v):
        law = stats.norm(v[1:5:2] + u[:, None] * v[2:5:2], np.exp(v[5:]))
        return log_likelihood(law, special.softmax([v[0], 0]), low, high, (1, np.inf))

    found = fit.mixture
    start = np.r_[special.logit(found.weights[0]), found.coef.ravel(), np.log(found.scale)]
    assert fit.log_likelihood == pytest.approx(height(start), abs=1e-6)
    assert gain(height, start) < 0.01
    np.testing.assert_allclose(found.coef, [[0, 2], [8, -1]], atol=0.5)


@pytest.mark.slow
def test_two_columns_reach_the_maximum():
    rng = np.random.default_rng(3)
    x = rng.multivariate_normal([0.5, 1], [[2, 0.9], [0.9, 1.5]], 120)
    low, high = coarsened(x[(x > -1).all(1)], rng)
    low[0, 1] = high[0, 1] = np.nan
    fit = jm.fit(jm.Intervals(low, high), 1, truncation=(-1, None))

    def height(v):
        root = np.array([[v[2], 0], v[3:]])
        mean, cov = v[:2], root @ root.T
        rows = [row_likelihood(mean, cov, *row) for row in zip(low[1:], high[1:], strict=True)]
        # A missing cell still lay inside the window.
        rows.append(row_likelihood(mean, cov, np.r_[low[0, 0], -1], np.r_[high[0, 0], np.inf]))
        window = row_likelihood(mean, cov, np.full(2, -1.0), np.full(2, np.inf))
        return np.log(np.array(rows) / window).sum()

    root = np.linalg.cholesky(fit.mixture.covariance[0])
    start = np.r_[fit.mixture.loc[0], root[np.tril_indices(2)]]
    assert fit.log_likelihood == pytest.approx(height(start), abs=1e-6)
    assert -optimize.minimize(lambda v: -height(v), start, tol=0.01).fun - height(start) < 0.01


@pytest.mark.slow
def test_a_family_of_ones_own_needs_only_a_cdf():
    rng = np.random.default_rng(4)
    x = rng.exponential(np.repeat([1, 10], 400))
    low, high = coarsened(x[x > 0.2], rng)
    fit = jm.fit(jm.Intervals(low, high), 2, family=Exponential(), truncation=(0.2, None))

    def height(v):
        law, weights = stats.expon(scale=np.exp(-v[1:])), special.softmax([v[0], 0])
        return log_likelihood(law, weights, low.clip(0.2), high, (0.2, np.inf))

    start = np.r_[special.logit(fit.mixture.weights[0]), np.log(fit.mixture.rate)]
    assert fit.log_likelihood == pytest.approx(height(start), abs=1e-6)
    assert gain(height, start) < 0.01


@pytest.mark.slow
def test_the_pure_layer_takes_intervals_and_truncation():
    rng = np.random.default_rng(5)
    x = rng.normal(np.repeat([0, 6], 200))
    data, options = jm.Intervals(*coarsened(x[x > -1], rng)), {"truncation": (-1, None)}
    found = jax.jit(lambda data: jm.core.select(data, key=0, max_k=3, **options))(data)
    assert found.k == 2
    expected = jm.fit(data, 2, **options).log_likelihood
    assert found.log_likelihoods[1] == pytest.approx(expected, abs=0.01)


X = np.arange(20.0)
TABLE = np.c_[X, X**2]


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (jm.Intervals(X, X - 1), {}, "row 0.*low end is above"),
        (jm.Intervals(X, np.r_[X[:-1], np.nan]), {}, "row 19.*only one end is NaN"),
        (jm.Intervals(X, X[1:]), {}, "one shape"),
        (X, {"truncation": (3, None)}, "Row 0.*outside the truncation"),
        (X, {"truncation": (30, 3)}, "truncation must have low"),
        (X, {"truncation": 0}, "truncation must be a pair"),
        (TABLE, {"truncation": ([0, 0, 0], None)}, "1 number or 2"),
        (jm.Intervals(TABLE, TABLE + 1), {"family": jm.StudentT()}, "need Gaussian"),
        (jm.Intervals(X, X + 1), {"estimator": jm.PseudoLikelihood()}, "takes no intervals"),
        (X, {"truncation": (0, None), "bounds": jm.Bounds(min_weight=0.1)}, "min_weight"),
    ],
)
def test_what_cannot_be_fitted_is_named(x, options, message):
    with pytest.raises(ValueError, match=message):
        jm.select(x, **options)

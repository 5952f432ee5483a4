import jax
import numpy as np
import pytest
from scipy import integrate, special, stats

import jaxmix as jm
from jaxmix.compat import enable_x64
from jaxmix.pseudo import default_bandwidth
from jaxmix.pseudo.objectives import pseudo_log_likelihood

X = np.random.default_rng(0).normal([0, 0, 3, 3, 3], [1, 1, 0.5, 0.5, 0.5], (12, 5)).ravel()
LOC, SCALE = np.array([0.2, 2.7]), np.array([1.1, 0.6])
GRID = np.linspace(-12, 12, 240_001)
objective = jax.jit(pseudo_log_likelihood)


@pytest.fixture
def float64():
    with enable_x64(True):
        yield


def by_integration(density):
    """The first weight, from ‖w g₁ + (1 − w) g₂ − f‖² on a grid."""
    first, second = stats.norm.pdf(GRID, LOC[:, None], SCALE[:, None])
    along = integrate.trapezoid((density(GRID) - second) * (first - second))
    return along / integrate.trapezoid((first - second) ** 2)


def test_value_at_the_authors_fit(float64):
    # From their R code (GitHub rkangr/Pseudolikelihood), at a bandwidth of 700.
    loc, scale = np.array([9708.77, 21399.87, 33053.21]), np.array([465.2026, 2195.902, 856.5425])
    x = np.asarray(jm.data.load("galaxies")["velocity"], float)
    assert objective(loc, scale, x, 700.0) == pytest.approx(-769.9352695, abs=1e-5)
    expected = [0.06741475, 0.8884366, 0.04414863]
    np.testing.assert_allclose(jm.l2_weights(x, loc, scale, 700), expected, atol=1e-6)


def test_bounded_where_the_likelihood_diverges(float64):
    loc, scales = np.array([X.mean(), X[0]]), 10.0 ** -np.arange(5, 102, 8)
    pseudo = [objective(loc, np.array([X.std(), s]), X, 0.3) for s in scales]
    plain = [
        special.logsumexp(stats.norm.logpdf(X[:, None], loc, [X.std(), s]), 1, b=0.5).sum()
        for s in scales
    ]
    np.testing.assert_allclose(np.diff(plain), 8 * np.log(10), atol=1e-3)

    # In the limit, the spike adds to its own point √2 times the kernel estimate's excess over the
    # rest there, less that excess's mean under the rest.
    rest = stats.norm.pdf(X, X.mean(), X.std())
    excess = stats.norm.pdf(X, X[0], 0.3).mean() - rest[0]
    excess -= stats.norm.pdf(X, X.mean(), np.hypot(X.std(), 0.3)).mean()
    excess += stats.norm.pdf(0, scale=np.sqrt(2) * X.std())
    assert excess > 0
    plateau = np.log(rest).sum() + np.log1p(np.sqrt(2) * excess / rest[0])
    assert pseudo[0] == pytest.approx(plateau, abs=1e-3)
    np.testing.assert_allclose(pseudo[1:], plateau, atol=1e-8)


@pytest.mark.slow
def test_gradient_with_an_unused_component(float64):
    point = np.array([[0.2, 2.7, 1.5], [1.1, 0.6, 0.7]])
    assert jm.l2_weights(X, *point, 0.1)[2] == 0
    gradient = jax.jit(jax.grad(lambda point: objective(*point, X, 0.1)))(point)
    moves = 1e-6 * np.eye(6).reshape(6, 2, 3)
    rises = [objective(*(point + m), X, 0.1) - objective(*(point - m), X, 0.1) for m in moves]
    np.testing.assert_allclose(gradient.ravel(), np.array(rises) / 2e-6, atol=1e-6)


@pytest.mark.slow
def test_sample_weight_is_repetition(float64):
    counts = np.arange(len(X)) % 4
    repeated = np.repeat(X, counts)
    weighted = objective(LOC, SCALE, X, 0.3, sample_weight=counts)
    assert weighted == pytest.approx(float(objective(LOC, SCALE, repeated, 0.3)), abs=1e-10)
    np.testing.assert_allclose(
        jm.l2_weights(X, LOC, SCALE, sample_weight=counts), jm.l2_weights(repeated, LOC, SCALE)
    )


EDGES = [-4, -1, 0, 0.5, 2, 3, 5]
HISTOGRAM = stats.rv_histogram(np.histogram(X, EDGES), density=False)
KERNELS = stats.gaussian_kde(X, 0.3 / X.std(ddof=1))
DENSITIES = {
    "counts": (np.histogram(X, EDGES), HISTOGRAM.pdf),
    "heights": (np.histogram(X, EDGES, density=True), HISTOGRAM.pdf),
    "function": (KERNELS, KERNELS),
    "distribution": (stats.gamma(3), stats.gamma(3).pdf),
    "Laplace mixture": (
        jm.Mixture(jm.Laplace(), [0.3, 0.7], [0, 3], [1, 0.5]),
        lambda x: 0.3 * stats.laplace.pdf(x) + 0.7 * stats.laplace.pdf(x, 3, 0.5),
    ),
}


@pytest.mark.parametrize(("given", "density"), DENSITIES.values(), ids=DENSITIES)
def test_weights_for_a_supplied_density(given, density):
    assert jm.l2_weights(given, LOC, SCALE)[0] == pytest.approx(by_integration(density), abs=5e-5)


def test_weights_for_data_far_from_the_origin():
    weights = jm.l2_weights(X + 1e9, LOC + 1e9, SCALE, 0.3)
    assert weights.dtype == np.float64
    assert weights[0] == pytest.approx(by_integration(KERNELS), abs=1e-6)


@pytest.mark.parametrize("constrained", [True, False])
def test_a_mixture_gives_back_its_own_weights(constrained):
    truth = jm.Mixture(jm.Gaussian(), [0.2, 0.3, 0.5], [0, 0, 1], [1e-6, 1, 2])
    weights = jm.l2_weights(truth, truth.loc, truth.scale, constrained=constrained)
    np.testing.assert_allclose(weights, truth.weights, rtol=1e-9)


def test_dude_weights_are_least_squares_and_may_be_negative():
    loc, scale = np.array([0.2, 2.7, 1.5]), np.array([1.1, 0.6, 0.7])
    expected = np.linalg.lstsq(stats.norm.pdf(GRID[:, None], loc, scale), KERNELS(GRID))[0]
    assert expected.min() < 0
    np.testing.assert_allclose(jm.l2_weights(X, loc, scale, 0.3, constrained=False), expected)


def test_default_bandwidth_is_the_shortest_window():
    ascending = np.sort(X)  # 8 of 60 rows.
    assert default_bandwidth(X) == (ascending[7:] - ascending[:-7]).min()
    assert default_bandwidth(5 - 1e6 * X) == pytest.approx(1e6 * default_bandwidth(X))
    assert default_bandwidth([1] * 50 + [3] * 50) == 2


def test_default_bandwidth_shrinks_with_n_and_resolves_distant_components():
    x = np.random.default_rng(1).normal([0, 1000], [0.01, 1], (50_000, 2)).ravel()
    bandwidths = [default_bandwidth(x[:n]) for n in (100, 10_000, 100_000)]
    assert 0.01 > bandwidths[0] > 2 * bandwidths[1] > 4 * bandwidths[2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bandwidth": 0}, "positive number"),
        ({"scale": [1, 0]}, "every scale"),
        ({"scale": [1, 1, 1]}, "one number for each"),
        ({"x": np.ones((5, 2))}, "univariate"),
        ({"x": [np.nan]}, "no rows"),
        ({"x": [1, np.inf]}, "infinity"),
        ({"x": [2, 2, 2]}, "give a bandwidth"),
        ({"x": stats.norm(), "bandwidth": 1}, "already a density"),
        ({"x": ([1, 2], [0, 1])}, "one more edge"),
        ({"x": ([1, -2], [0, 1, 2])}, "at least 0"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        jm.l2_weights(**{"x": X, "loc": LOC, "scale": SCALE} | change)

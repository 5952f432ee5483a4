"""The unmarked fits are all of two components, so that they share their compiled programs."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import jaxmix as jm
from jaxmix.pseudo import default_bandwidth

PSEUDO = jm.PseudoLikelihood()
H = 0.4
GRID = np.linspace(-10, 12, 1101)


def draw(n, seed=0, loc=(0, 3), scale=(1, 0.7)):
    rng = np.random.default_rng(seed)
    labels = rng.choice(2, n, p=[0.4, 0.6])
    return rng.normal(np.take(loc, labels), np.take(scale, labels))


X = draw(300)
KERNEL_ESTIMATE = stats.norm.pdf(GRID[:, None], X, H).mean(1)


def density(x, weight, loc, scale):
    return stats.norm.pdf(x[:, None], loc, scale) @ [weight, 1 - weight]


def l2_weight(loc, scale, x=X, bandwidth=H):
    """The closed form for two components."""
    A = stats.norm.pdf(loc[:, None], loc, np.hypot(scale[:, None], scale))
    b = stats.norm.pdf(x[:, None], loc, np.hypot(scale, bandwidth)).mean(0)
    return np.clip((b[0] - b[1] + A[1, 1] - A[0, 1]) / (A[0, 0] - 2 * A[0, 1] + A[1, 1]), 0, 1)


def pseudo(weight, loc, scale, x=X, bandwidth=H):
    return np.log(density(x, l2_weight(loc, scale, x, bandwidth), loc, scale)).sum()


def closeness(weight, loc, scale):
    return -((density(GRID, weight, loc, scale) - KERNEL_ESTIMATE) ** 2).sum()


def smoothed(weight, loc, scale):
    return special.xlogy(KERNEL_ESTIMATE, density(GRID, weight, loc, np.hypot(scale, H))).sum()


def smoothed_with_l2_weight(weight, loc, scale):
    return smoothed(l2_weight(loc, scale), loc, scale)


def scipy_maximum(objective, loc=(-1, 4), scale=(0.4, 2)):
    """(weight, loc, scale), near the truth."""
    limits = np.array([(0.1, 0.9), (loc[0], 1), (2, loc[1]), scale, scale])
    found = optimize.minimize(
        lambda p: -objective(p[0], p[1:3], p[3:]),
        np.clip([0.4, 0, 3, 1, 0.7], *limits.T),
        bounds=limits,
        tol=1e-13,
    ).x
    return found[0], found[1:3], found[3:]


# The best of 20 starts of the R code of Lember, Kangro and Kuljus (GitHub rkangr/Pseudolikelihood).
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "column", "bandwidth", "theirs", "weights"),
    [
        ("faithful", "waiting", 3, -1034.011226, [0.3643, 0.6357]),
        ("faithful", "eruptions", 0.15, -276.4727036, [0.3367, 0.6633]),
        ("acidity", "acidity", 0.2, -184.6541098, [0.5916, 0.4084]),
        pytest.param(
            *("galaxies", "velocity", 700, -769.9352695, [0.0674, 0.8884, 0.0441]),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_reaches_the_authors_fits(name, column, bandwidth, theirs, weights):
    fit = jm.fit(jm.data.load(name)[column], len(weights), estimator=jm.PseudoLikelihood(bandwidth))
    assert fit.status == "converged"
    assert fit.log_likelihood == pytest.approx(theirs, abs=1e-3)
    np.testing.assert_allclose(fit.mixture.weights, weights, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("estimator", "objective", "has_l2_weights"),
    [
        (jm.PseudoLikelihood(H), pseudo, True),
        pytest.param(jm.MinimumL2(H), closeness, True, marks=pytest.mark.slow),
        (jm.DoubleSmoothed(H), smoothed, False),
        pytest.param(
            jm.DoubleSmoothed(H, weights="l2"),
            smoothed_with_l2_weight,
            True,
            marks=pytest.mark.slow,
        ),
    ],
    ids=["pseudo", "L2", "smoothed", "smoothed with L2 weights"],
)
def test_each_estimator_maximises_its_own_objective(estimator, objective, has_l2_weights):
    fit = jm.fit(X, 2, estimator=estimator)
    weight, loc, scale = scipy_maximum(objective)
    found = fit.mixture
    assert (fit.status, fit.n_parameters) == ("converged", 5)
    np.testing.assert_allclose([found.loc, found.scale], [loc, scale], atol=2e-4)
    assert found.weights[0] == pytest.approx(
        l2_weight(loc, scale) if has_l2_weights else weight, abs=1e-4
    )
    plain = np.log(density(X, found.weights[0], found.loc, found.scale)).sum()
    assert fit.log_likelihood == pytest.approx(plain, abs=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(
    "limits", [{"scale": (0.9, 5)}, {"scale": (0.4, 0.8), "loc": (0.3, 5)}, {"scale": (1, 1)}]
)
def test_bounds_give_the_maximum_on_that_set(limits):
    fit = jm.fit(X, 2, estimator=jm.PseudoLikelihood(H), bounds=jm.Bounds(**limits))
    expected = scipy_maximum(pseudo, **limits)
    assert fit.status == "converged"
    assert fit.log_likelihood == pytest.approx(pseudo(*expected), abs=1e-3)
    np.testing.assert_allclose([fit.mixture.loc, fit.mixture.scale], expected[1:], atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("loc", "scale"), [((0, 0.5), (1, 1e-3)), ((0, 1e6), (1, 1))])
def test_narrow_and_distant_components_are_recovered(loc, scale):
    x = draw(1000, 1, loc, scale)
    fit = jm.fit(x, 2, estimator=PSEUDO)
    found = fit.mixture
    np.testing.assert_allclose(found.scale, scale, rtol=0.1)
    np.testing.assert_allclose(found.weights, [0.4, 0.6], atol=0.04)
    expected = pseudo(None, found.loc, found.scale, x, default_bandwidth(x))
    assert fit.log_likelihood == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
def test_follows_the_units():
    fit, moved = (jm.fit(x, 2, estimator=PSEUDO) for x in (X, 1e9 + 1e3 * X))
    np.testing.assert_allclose(moved.mixture.scale, 1e3 * fit.mixture.scale, rtol=1e-5)
    assert moved.log_likelihood == pytest.approx(fit.log_likelihood - len(X) * np.log(1e3))


@pytest.mark.slow
def test_sample_weight_is_repetition():
    counts = np.arange(len(X)) % 3
    weighted = jm.fit(X, 2, estimator=PSEUDO, sample_weight=counts)
    repeated = np.repeat(X, counts)
    assert weighted.log_likelihood == jm.fit(repeated, 2, estimator=PSEUDO).log_likelihood
    found = weighted.mixture
    expected = pseudo(None, found.loc, found.scale, repeated, default_bandwidth(repeated))
    assert weighted.log_likelihood == pytest.approx(expected, abs=1e-8)


@pytest.mark.slow
def test_a_result_does_not_depend_on_its_batch():
    datasets = [draw(40 + 90 * i, i, loc=(0, i % 4)) for i in range(8)]
    many = jm.fit_many([*datasets, [1.0, 1.0]], 2, estimator=PSEUDO)
    alone = [jm.fit(x, 2, estimator=PSEUDO).log_likelihood for x in datasets]
    np.testing.assert_allclose(many.log_likelihoods[:-1], alone, rtol=1e-12)
    assert many.status[-1] == "invalid"


@pytest.mark.slow
def test_a_maximum_on_the_plateau_is_marked():
    x = np.append(stats.norm.ppf(np.arange(0.5, 50) / 50), 6.0)
    fit = jm.fit(x, 2, estimator=jm.PseudoLikelihood(0.5))
    assert fit.status == "redundant"
    assert fit.mixture.loc[1] == pytest.approx(6, abs=0.01)
    assert fit.mixture.weights[1] < 1e-3
    plateau = optimize.minimize(
        lambda p: -pseudo(None, np.array([p[0], 6]), np.array([p[1], 1e-8]), x, 0.5),
        [0.1, 1],
        method="Nelder-Mead",
    )
    assert fit.log_likelihood == pytest.approx(-plateau.fun, abs=2e-3)


@pytest.mark.slow
def test_a_start_on_the_plateau_is_restarted():
    spike = jm.Mixture(jm.Gaussian(), [0.999, 0.001], [X.mean(), X[0]], [X.std(), 1e-9])
    fit = jm.fit(X, 2, estimator=jm.PseudoLikelihood(H), init=spike, starts=8)
    assert fit.log_likelihood == pytest.approx(pseudo(*scipy_maximum(pseudo)), abs=1e-3)


@pytest.mark.slow
def test_max_iter_is_reported():
    fit = jm.fit(draw(300, loc=(0, 1.5)), 2, estimator=jm.PseudoLikelihood(tol=1e-12, max_iter=2))
    assert (fit.status, fit.n_iter) == ("max_iter", 2)


@pytest.mark.slow
def test_init_alone_is_the_only_start():
    x = np.concatenate([X, 10 + X[:100]])
    for loc in [0, 8], [2, 12]:
        init = jm.Mixture(jm.Gaussian(), [0.5, 0.5], loc, [2, 2])
        expected = optimize.minimize(
            lambda p: -pseudo(None, p[:2], p[2:], x), [*loc, 2, 2], method="Nelder-Mead"
        )
        fit = jm.fit(x, 2, estimator=jm.PseudoLikelihood(H), init=init)
        assert fit.log_likelihood == pytest.approx(-expected.fun, abs=1e-3)
    spike = jm.Mixture(jm.Gaussian(), [0.5, 0.5], [x.mean(), x[0]], [x.std(), 1e-9])
    assert jm.fit(x, 2, estimator=PSEUDO, init=spike).status == "redundant"


@pytest.mark.slow
def test_select():
    datasets = [draw(500, seed) for seed in range(10)] + [draw(500, 0, (0, 0), (1, 1))]
    many = jm.select_many(datasets, max_k=4, estimator=PSEUDO)
    assert many.k.tolist() == [2] * 10 + [1]
    assert (np.diff(many.log_likelihoods) >= 0).all()
    one = [stats.norm.logpdf(x, x.mean(), x.std()).sum() for x in datasets]
    np.testing.assert_allclose(many.log_likelihoods[:, 0], one, atol=1e-3)


@pytest.mark.slow
def test_long_data():
    x = draw(200_000)
    fit = jm.fit(x, 2, estimator=jm.PseudoLikelihood(H))
    point = np.array([fit.mixture.loc, fit.mixture.scale])
    assert fit.log_likelihood == pytest.approx(pseudo(None, *point, x), abs=1e-6)
    for move in 2e-4 * np.vstack([np.eye(4), -np.eye(4)]).reshape(8, 2, 2):
        assert pseudo(None, *(point + move), x) < fit.log_likelihood


@pytest.mark.slow
@pytest.mark.parametrize("kind", [jm.PseudoLikelihood, jm.MinimumL2, jm.DoubleSmoothed])
def test_the_path_of_an_accelerator_without_float64(kind, pretend):
    exact = jm.fit(X, 2, estimator=kind(H))
    pretend(has_float64=False)
    single = jm.fit(X, 2, estimator=kind(H))
    assert single.status == "converged"
    assert single.log_likelihood != exact.log_likelihood
    np.testing.assert_allclose(single.mixture.scale, exact.mixture.scale, atol=2e-3)


@pytest.mark.parametrize("kind", [jm.PseudoLikelihood, jm.MinimumL2, jm.DoubleSmoothed])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"family": jm.Laplace()}, "Gaussian components"),
        ({"family": jm.Gaussian(tied=True)}, "free scales"),
        ({"x": X.reshape(-1, 2)}, "univariate"),
        ({"covariates": X**2}, "no covariates"),
        ({"concomitants": X**2}, "concomitants"),
        ({"bounds": jm.Bounds(min_weight=0.1)}, "min_weight"),
        ({"k": 31}, "at most 30"),
    ],
)
def test_what_does_not_apply_is_refused(kind, change, message):
    with pytest.raises(ValueError, match=f"{kind.__name__} .*{message}"):
        jm.fit(**{"x": X, "k": 2, "estimator": kind()} | change)


@pytest.mark.parametrize(
    "settings",
    [{"bandwidth": h} for h in (0, -1, np.nan, np.inf, "silverman")] + [{"weights": "L2"}],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))} must be"):
        jm.DoubleSmoothed(**settings)

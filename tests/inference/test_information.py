"""Against closed forms, and against SciPy's Hessian of a likelihood that is written out here."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy import differentiate, special, stats

import jaxmix as jm
from jaxmix.inference import observed_information
from jaxmix.inference.charts import Chart
from jaxmix.inference.directions import free_directions
from jaxmix.observations import Data
from jaxmix.results.single import Source
from jaxmix.search.plan import Plan

pytestmark = pytest.mark.slow

TWO_NORMALS = jm.Mixture(jm.Gaussian(), [0.4, 0.6], [0, 6], [1, 1.5])
RNG = np.random.default_rng(0)
X = TWO_NORMALS.sample(1500, seed=0)


def fit_at(mixture, x, bounds=jm.Bounds(), weight=None, **tables):  # noqa: B008
    """The information is defined near a maximum too, which spares compiling a search."""
    data = Data.of(np.reshape(x, (len(x), -1)), **tables, weight=weight)
    plan = Plan(mixture.family, jm.EM(), mixture.k, mixture.k, bounds)
    size = plan.n_parameters(data.widths).item()
    fields = mixture.family, mixture.k, mixture, 0.0, 0.0, size, jm.Status.CONVERGED, 0, len(x)
    return jm.Fit(*fields, source=Source(data, plan))


def covariance_of(log_likelihood, at):
    def many(points):
        return np.apply_along_axis(log_likelihood, 0, points)

    hessian = differentiate.hessian(
        many, np.array(at, float), initial_step=0.01, order=4, maxiter=2
    )
    return np.linalg.inv(-hessian.ddf)


def test_one_normal_has_the_textbook_errors_and_intervals():
    counts = RNG.integers(1, 4, len(X))
    rows = X.repeat(counts)
    n, mean, sd = len(rows), rows.mean(), rows.std()
    one = jm.Mixture(jm.Gaussian(), [1], [mean], [sd])
    found = observed_information(fit_at(one, X, weight=1.0 * counts), level=0.9)
    np.testing.assert_allclose(found.covariance, np.diag([0, 1, 0.5]) * sd**2 / n, atol=1e-12)
    np.testing.assert_allclose(
        found.intervals["loc"][:, 0], stats.norm(mean, sd / n**0.5).interval(0.9)
    )
    on_log = stats.lognorm(1 / np.sqrt(2 * n), scale=sd).interval(0.9)
    np.testing.assert_allclose(found.intervals["scale"][:, 0], on_log)
    assert np.isnan(found.to_frame().standard_error[0])
    assert "90% intervals from the observed information" in repr(found)


def test_tied_normals_share_one_scale():
    def log_likelihood(theta):
        w, *loc, scale = theta
        return np.log(stats.norm.pdf(X[:, None], loc, scale) @ [w, 1 - w]).sum()

    tied = jm.Mixture(jm.Gaussian(tied=True), [0.4, 0.6], [0, 6], 1.3)
    found, expected = (
        observed_information(fit_at(tied, X)),
        covariance_of(log_likelihood, [0.4, 0, 6, 1.3]),
    )
    rows = [0, 1, 4, 2]  # The weight, both locations and the scale.
    np.testing.assert_allclose(found.covariance[np.ix_(rows, rows)], expected, atol=1e-8)
    assert found.covariance[2, 5] == pytest.approx(expected[3, 3])
    on_logit = stats.norm(special.logit(0.4), np.sqrt(expected[0, 0]) / 0.24).interval(0.95)
    np.testing.assert_allclose(found.intervals["weights"][:, 0], special.expit(on_logit), 1e-6)


def test_a_t_with_missing_cells():
    truth = jm.Mixture(jm.StudentT(), [1], [[0, 1]], scale_matrix=[[2, 0.5], [0.5, 1]], df=[4])
    x = truth.sample(600, seed=1)
    x[:100, 1] = np.nan

    def log_likelihood(theta):
        *loc, a, b, c, df = theta
        whole = stats.multivariate_t.logpdf(x[100:], loc, [[a, b], [b, c]], df).sum()
        return whole + stats.t.logpdf(x[:100, 0], df, loc[0], np.sqrt(a)).sum()

    expected = covariance_of(log_likelihood, [0, 1, 2, 0.5, 1, 4])
    np.testing.assert_allclose(
        observed_information(fit_at(truth, x)).covariance[1:, 1:], expected, atol=1e-6
    )


def test_regressions_with_a_gate():
    truth = jm.Mixture(
        jm.Gaussian(), [0.5, 0.5], coef=[[0, 2], [1, -2]], scale=[0.5, 1], gate=[[0, 0], [0.3, 1]]
    )
    u = RNG.normal(size=(400, 1))
    y = truth.sample(seed=2, covariates=u, concomitants=u)

    def log_likelihood(theta):
        a, b, s, c, d, t, g, h = theta
        second = special.expit(g + h * u[:, 0])
        densities = stats.norm.pdf(y[:, None], [a, c] + u * [b, d], [s, t])
        return np.log((densities * np.c_[1 - second, second]).sum(1)).sum()

    found = observed_information(fit_at(truth, y, covariates=u, concomitants=u)).to_frame()
    expected = np.sqrt(np.diag(covariance_of(log_likelihood, [0, 2, 0.5, 1, -2, 1, 0.3, 1])))
    assert "weight" not in set(found.parameter)
    np.testing.assert_allclose(found.standard_error, expected, rtol=1e-4)


def test_a_laplace_has_its_fisher_information():
    truth = jm.Mixture(jm.Laplace(), [1], [0], [2])
    errors = observed_information(fit_at(truth, truth.sample(20_000, seed=0))).standard_errors
    np.testing.assert_allclose([errors["loc"], errors["scale"]], 2 / 20_000**0.5, rtol=0.03)


def test_a_family_of_ones_own_keeps_to_its_range():
    class Bernoulli(jm.CustomFamily):
        parameters = {"p": (0, 1)}

        def log_density(self, x, p):
            return jax.scipy.stats.bernoulli.logpmf(x, p)

    found = observed_information(fit_at(jm.Mixture(Bernoulli(), [1], p=[0.1]), np.eye(10)[0]))
    assert found.standard_errors["p"] == pytest.approx(np.sqrt(0.1 * 0.9 / 10))
    on_logit = stats.norm(special.logit(0.1), np.sqrt(1 + 1 / 9)).interval(0.95)
    np.testing.assert_allclose(found.intervals["p"][:, 0], special.expit(on_logit))


@pytest.mark.parametrize(
    ("family", "bounds", "free"),
    [
        (jm.Gaussian(), {}, 1 + 6 + 12),
        (jm.Gaussian("diagonal", tied=True), {}, 1 + 6 + 3),
        (jm.StudentT(5, "spherical"), {"loc": ([0, 0, 0], [0, 9, 9])}, 1 + 4 + 2),
        (jm.Gaussian(), {"scale": (1, 1), "min_weight": 0.5}, 6),
    ],
)
def test_constraints_leave_as_many_directions_as_free_parameters(family, bounds, free):
    mixture, bounds = jm.Mixture(family, [0.5, 0.5], np.eye(2, 3), 1), jm.Bounds(**bounds)
    directions = free_directions(fit_at(mixture, np.eye(3), bounds), bounds, None)
    assert (
        sum(np.linalg.matrix_rank(d.reshape(len(d), -1)) for d in directions.values() if len(d))
        == free
    )


def test_shared_axes_are_found_though_a_component_and_the_sum_have_ties():
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    variances = np.array([[1, 1, 5], [2, 4, 3], [4, 2, 3]])
    matrices = (axes * variances[:, None]) @ axes.T
    mixture = jm.Mixture(jm.Gaussian("VVE"), [1 / 3] * 3, np.eye(3), scale_matrix=matrices)
    np.testing.assert_allclose(np.sort(Chart.of(mixture).variances), np.sort(variances))


def test_a_parameter_on_a_bound_is_held():
    one = fit_at(jm.Mixture(jm.Gaussian(), [1], [X.mean()], [5]), X)
    found = observed_information(dataclasses.replace(one, on_bounds={"scale": (0,)}))
    assert np.isnan(found.standard_errors["scale"]).all()
    assert found.standard_errors["loc"] == pytest.approx(5 / np.sqrt(len(X)))
    assert "taken as known: scale of [0]" in repr(found)


def test_what_is_no_regular_maximum_is_refused():
    fit = fit_at(TWO_NORMALS, X)
    other = fit.source._replace(plan=dataclasses.replace(fit.source.plan, estimator=jm.MinimumL2()))
    twins = jm.Mixture(jm.Gaussian(), [0.5, 0.5], [X.mean()] * 2, X.std())
    for change, message in [
        ({"status": jm.Status.GUARDED}, "guarded fit"),
        ({"source": other}, "MinimumL2 does not"),
        ({"source": None}, "saved result"),
        ({"averaged": True}, "averages over"),
        ({"n_parameters": 2001}, "up to 2,000"),
        ({"mixture": twins}, "not positive definite"),
    ]:
        with pytest.raises(ValueError, match=message):
            observed_information(dataclasses.replace(fit, **change))


def test_intervals_cover_92_to_98_percent_on_two_normals():
    """The standard error of each rate is 0.5%."""
    fits = jm.fit_many(TWO_NORMALS.sample(2000 * 500, seed=0).reshape(2000, 500), 2, progress=False)
    each = [observed_information(fit).intervals for fit in fits]
    for name, true in TWO_NORMALS.parameters.items():
        lower, upper = np.stack([intervals[name] for intervals in each], axis=1)
        coverage = ((lower < true) & (true < upper)).mean(0)
        print(name, coverage)
        assert ((coverage >= 0.92) & (coverage <= 0.98)).all()

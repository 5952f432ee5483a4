"""What a fit made of its rows, in its numbers, its notes and its pictures."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import jaxmix as jm
from jaxmix import plots
from jaxmix.criteria import Evidence
from jaxmix.host.findings import Block, Findings
from jaxmix.host.fitted import Fitted
from jaxmix.search.plan import Plan

INF = np.inf
CRITERIA = [jm.AIC(), jm.BIC(alpha="dim^2/2"), jm.ICL(), jm.PanIC(), jm.SBIC(), jm.EpsBIC()]


@pytest.fixture(scope="module")
def inflated():
    """Data sets with no atom, one and two."""
    z = np.random.default_rng(3).normal(5, 1, size=210)
    return [z, np.r_[z[:170], [0.0] * 40], np.r_[z[:160], [0.0] * 30, [9.0] * 20]]


def fit_of(mixture, **findings):
    numbers = 0.0, 0.0, 2, jm.Status.CONVERGED, 1, 100.0
    return jm.Fit(mixture.family, mixture.k, mixture, *numbers, mixture.atoms, **findings)


@pytest.mark.slow
def test_a_fit_with_atoms_is_the_closed_form_maximum_of_all_its_rows(inflated):
    x = inflated[2]
    result = jm.select(x, max_k=3, criterion=jm.BIC())
    fit, rest, counts = result.best, x[:160], np.array([30, 20, 160])
    expected = stats.norm(rest.mean(), rest.std()).logpdf(rest).sum() + counts @ np.log(
        counts / 210
    )
    assert (result.k, fit.n, fit.n_parameters) == (1, 210, 4)
    assert fit.atoms == fit.mixture.atoms == result.atoms == ((0, 30 / 210), (9, 20 / 210))
    assert fit.log_likelihood == pytest.approx(expected, abs=1e-3)
    assert result.scores[0] == pytest.approx(4 * np.log(210) - 2 * expected, abs=2e-3)
    assert fit.mixture.mean() == pytest.approx(x.mean(), abs=1e-3)
    for each in result.finished().fits.values():
        assert each.log_likelihood == pytest.approx(each.mixture.log_prob(x).sum(), abs=1e-3)


@pytest.mark.slow
def test_the_likelihood_is_that_of_all_rows_but_the_outliers():
    """A row with a missing cell is on the atom that its other cell matches, as in the marginal."""
    x = np.random.default_rng(0).normal(3, 1, (200, 2))
    x = np.r_[x, np.zeros((40, 2)), [[0, np.nan], [2.5, np.nan], [1e5, 3]]]
    fit = jm.select(x, family=jm.Gaussian(), max_k=2).best
    assert (fit.n, fit.outliers, fit.atoms[0].weight) == (242, (242,), pytest.approx(41 / 242))
    assert fit.log_likelihood == pytest.approx(fit.mixture.log_prob(x[:-1]).sum(), abs=1e-3)


@pytest.mark.slow
def test_a_mixture_with_atoms_is_a_start(inflated):
    x = inflated[1]
    init = jm.Mixture(jm.Gaussian(), [0.5, 0.5], [4, 6], [1, 1], atoms=[(0, 0.5)])
    fit = jm.fit(x, 2, init=init)
    assert fit.atoms == ((0, 40 / 210),)
    assert fit.log_likelihood == jm.fit(x, 2, init=init.without_atoms()).log_likelihood


@pytest.mark.slow
def test_a_batch_and_its_members_agree_under_every_criterion(inflated, tmp_path):
    many = jm.select_many(inflated, max_k=3)
    assert many.to_frame()[["n", "n_parameters"]].to_numpy().tolist() == [
        [210, 2],
        [210, 3],
        [210, 4],
    ]
    assert "set_aside=False" in repr(many)
    for criterion in CRITERIA:
        chosen = many.choose(criterion)
        np.testing.assert_allclose(chosen.scores, [each.scores for each in chosen])
    jm.save(tmp_path / "many.json", full := many.choose(jm.SBIC()))
    np.testing.assert_array_equal(jm.load(tmp_path / "many.json").scores, full.scores)
    for x, each in zip(inflated, full, strict=True):
        heights = [fit.mixture.log_prob(x).sum() for fit in each.fits.values()]
        np.testing.assert_allclose(each.log_likelihoods, heights, atol=1e-3)


@pytest.mark.parametrize(
    ("criterion", "price"),
    [(jm.BIC(), np.log(99)), (jm.AIC(), 2), (jm.SBIC(), np.log(99)), (jm.SlopeHeuristic(), 4)],
)
def test_an_atom_costs_every_order_one_parameter(criterion, price):
    orders, heights = np.arange(1, 5), np.array([[-200.0, -150, -147, -144]] * 2)
    evidence = Evidence(orders, 3 * orders - 1, np.full(2, 99), heights, 0 * heights)
    plain, with_two = criterion.scores(evidence._replace(n_atoms=np.array([0, 2])))
    np.testing.assert_allclose(with_two - plain, 2 * price)


def test_a_data_set_that_is_fitted_twice_counts_its_atoms_once():
    fitted, found = (Fitted.blank(Plan.of(1, 1), (1, 0, 0), 1) for _ in range(2))
    found.solutions.n[:], found.solutions.log_likelihood[:] = 200, -300
    fitted.findings[0] = Findings((jm.Atom(0, 15 / 215),))
    for _ in range(2):
        fitted.put([0], found.solutions)
    assert fitted.solutions.n == 215
    gain = 15 * np.log(15 / 215) + 200 * np.log(200 / 215)
    assert fitted.solutions.log_likelihood == pytest.approx(gain - 300)


def test_notes_say_how_the_rows_were_read_and_how_to_refuse_that():
    text = repr(jm.load(Path(__file__).with_name("version-3") / "fit.json"))
    atom, outlier, limit, filled, _, averaged, truncated = text.splitlines()[-7:]
    assert all("set_aside=False" in note for note in (atom, outlier, limit, filled))
    assert "Atom at [0.0, 3.0] with weight 0.2 (label 1)" in atom
    assert "30 values of exactly -1 in column 'dose' are read as censored" in limit
    assert "at most -1. The mixture describes the values before the limit" in limit
    assert "exactly 0.25 in column 'age' are read as missing" in filled
    assert "averaged" in averaged
    assert "at most 4 in column 'dose' and at least -3 in column 'age'" in truncated


def test_a_regression_says_what_its_coefficients_describe_and_draws_its_atom():
    fit = fit_of(jm.Mixture(jm.Gaussian(), [1], coef=[[5, 1]], scale=1, atoms=[(0, 0.25)]))
    assert "coefficients describe the other rows (75%)" in repr(fit)
    ax = plots.regression(fit, [0, 6, 7, 8], covariates=[0, 1, 2, 3])
    assert drawn(ax, "atom 1 (25%)")[:, 1].tolist() == [0, 0]
    assert ax.get_ylim()[0] < 0


def drawn(ax, label):
    [found] = [each for each in ax.lines if each.get_label() == label]
    return found.get_xydata()


def areas(ax):
    """Those of the exact values' bars, and of any intervals'."""
    return [
        np.array([bar.get_width() * bar.get_height() for bar in bars]) for bars in ax.containers
    ]


def assert_on_the_diagonal(ax):
    expected, observed = ax.collections[0].get_offsets().T
    assert abs(observed - expected)[abs(expected) < 2].max() < 0.15


def test_a_picture_shares_its_area_with_the_atoms():
    mixture = jm.Mixture(jm.Gaussian(), [1], [3], [1], atoms=[(0, 0.4)])
    x = mixture.sample(3000, seed=0)
    ax = plots.density(mixture, x)
    grid, height = drawn(ax, "mixture").T
    assert height == pytest.approx(0.6 * stats.norm.pdf(grid, 3))
    assert areas(ax)[0].sum() == pytest.approx(0.6)
    assert drawn(ax, "atom 1 (40%)").tolist() == [[0, 0], [0, 0.4]]
    assert_on_the_diagonal(plots.qq(mixture, x))


def test_a_truncated_fit_is_drawn_as_it_was_seen():
    fit = fit_of(jm.Mixture(jm.Gaussian(), [1], [0], [1]), truncation=((0.5,), (INF,)))
    law = stats.truncnorm(0.5, INF)
    x = law.rvs(3000, random_state=0)
    grid, height = drawn(plots.density(fit, x), "mixture").T
    assert height == pytest.approx(law.pdf(grid))
    assert_on_the_diagonal(plots.qq(fit, x))
    with pytest.raises(AssertionError):
        assert_on_the_diagonal(plots.qq(dataclasses.replace(fit, truncation=None), x))


def test_bins_keep_their_edges_and_a_limit_makes_no_spike():
    mixture = jm.Mixture(jm.Gaussian(), [1], [0], [1])
    x = np.random.default_rng(0).normal(size=3000)
    binned = jm.Intervals(np.floor(x), np.floor(x) + 1)
    exact, spread = areas(plots.density(mixture, binned))
    assert not exact.any()
    assert spread == pytest.approx(np.unique(binned.low, return_counts=True)[1] / 3000)
    assert_on_the_diagonal(plots.qq(mixture, binned))

    fit = fit_of(mixture, blocks=(Block(0, -0.5, -INF, -0.5, (x < -0.5).sum()),))
    ax = plots.density(fit, x.clip(-0.5))
    assert areas(ax)[0].sum() == pytest.approx((x > -0.5).mean())
    assert max(bar.get_y() + bar.get_height() for bar in ax.patches) < 0.5
    assert_on_the_diagonal(plots.qq(fit, x.clip(-0.5)))


@pytest.mark.slow
def test_truncating_one_column_reshapes_the_other():
    """What is seen of the second column is skew-normal."""
    mixture = jm.Mixture(jm.Gaussian(), [1], [[0, 0]], covariance=[[1, 0.8], [0.8, 1]])
    fit, x = fit_of(mixture, truncation=((0, -INF), (INF, INF))), mixture.sample(4000, seed=0)
    x = x[x[:, 0] > 0]
    grid, height = drawn(plots.density(fit, x, column=1), "mixture").T
    assert height == pytest.approx(stats.skewnorm.pdf(grid, 0.8 / 0.6), rel=1e-5)
    censored = jm.Intervals(x.clip(max=1), np.where(x > 1, INF, x))
    points, qq = plots.overview(fit, censored).axes
    assert np.count_nonzero(points.collections[0].get_linewidths()) == (x > 1).any(1).sum()
    assert_on_the_diagonal(qq)

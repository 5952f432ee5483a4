"""What is drawn must be the model's own numbers."""

import io

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.path import Path
from scipy import stats

import jaxmix as jm
from jaxmix import plots

MATRIX = [[4, 1.5, 0], [1.5, 1, 0.2], [0, 0.2, 1]]


def line(ax, label):
    [found] = [each for each in ax.lines if each.get_label().startswith(label)]
    return found.get_xydata()


def test_criterion_rings_the_choice(waiting):
    given = Figure().subplots()
    assert plots.criterion(waiting, ax=given) is given
    assert given.lines[0].get_ydata().tolist() == waiting.scores.tolist()
    assert given.collections[0].get_offsets().tolist() == [[2, waiting.scores[1]]]


def test_choices_counts_failures_too(many):
    [ax] = many.plot().axes
    assert [bar.get_height() for bar in ax.patches] == [1, 0, 2, 0]


def test_density_is_the_mixtures_over_whole_steps(waiting):
    ax, mixture = plots.density(waiting), waiting.best.mixture
    grid, height = line(ax, "mixture").T
    expected = stats.norm.pdf(grid[:, None], mixture.loc, mixture.scale) @ mixture.weights
    assert height == pytest.approx(expected)
    assert all(bar.get_width() % 1 == 0 and bar.get_x() % 1 == 0.5 for bar in ax.patches)
    assert sum(bar.get_width() * bar.get_height() for bar in ax.patches) == pytest.approx(1)
    assert ax.get_xlabel() == "waiting"


def test_a_narrow_component_is_not_stepped_over():
    mixture = jm.Mixture(jm.Gaussian(), [0.5, 0.5], [0, 1e5], [1, 1])
    peak = line(plots.density(mixture, [-1, 0, 1e5, 1e5 + 900]), "1 ")[:, 1].max()
    assert peak == pytest.approx(stats.norm.pdf(0) / 2)


def test_your_own_family_is_drawn_where_it_lives(poissons):
    [ax] = plots.overview(poissons, np.arange(20)).axes
    counts, height = line(ax, "mixture").T
    assert height == pytest.approx(stats.poisson.pmf(counts[:, None], [2, 11]) @ [0.4, 0.6])


def test_what_is_set_aside_does_not_stretch_the_axes(odd_data):
    ax = plots.density(jm.select(odd_data, max_k=3))
    assert ax.get_xlim()[1] < 7
    assert line(ax, "atom")[0, 0] == 6
    assert "1 outlier" in ax.get_title()


@pytest.mark.parametrize(
    ("family", "truth"),
    [
        (jm.Gaussian(), stats.multivariate_normal([1, 2, 3], MATRIX)),
        (jm.StudentT(3), stats.multivariate_t([1, 2, 3], MATRIX, df=3)),
    ],
)
def test_ellipses_cover_their_level_and_distances_follow_the_diagonal(family, truth):
    mixture = jm.Mixture(family, [1], [[1, 2, 3]], scale_matrix=[MATRIX])
    x = truth.rvs(20_000, random_state=0)
    outline = line(plots.ellipses(mixture, x, columns=(1, 0), level=0.8), "0")
    assert Path(outline).contains_points(x[:, [1, 0]]).mean() == pytest.approx(0.8, abs=0.01)
    expected, observed = plots.qq(mixture, x).collections[0].get_offsets().T
    assert abs(observed - expected)[abs(expected) < 2].max() < 0.15


def test_qq_shows_a_wrong_scale():
    x = stats.norm.ppf((np.arange(100) + 0.5) / 100, scale=2)
    ax = plots.qq(jm.Mixture(jm.Gaussian(), [1], [0], [1]), x)
    expected, observed = np.array(ax.collections[0].get_offsets()).T
    assert observed == pytest.approx(2 * expected)


def test_regression_holds_the_other_covariates_at_their_means():
    covariates = np.random.default_rng(0).normal(3, 1, (50, 2))
    mixture = jm.Mixture(jm.Gaussian(), [1], coef=[[1, 10, -2]], scale=[0.1])
    y = 1 + covariates @ [10, -2]
    ax = plots.regression(mixture, y, covariates=covariates, covariate=1)
    for across, up in line(ax, "0").T, np.array(ax.collections[0].get_offsets()).T:
        assert up == pytest.approx(1 + 10 * covariates[:, 0].mean() - 2 * across)
    assert len(plots.overview(mixture, y, covariates=covariates).axes) == 3


def test_overviews_draw_any_names_and_change_no_setting(faithful):
    before = dict(mpl.rcParams)
    frame = faithful.rename(columns={"waiting": r"$\nonsense$"})
    result = jm.select(frame, max_k=3)
    figure = result.plot(figure=Figure())
    figure.savefig(io.BytesIO())
    assert figure.axes[1].get_ylabel() == r"$\nonsense$"
    assert not plt.get_fignums()
    assert len(result.best.plot().axes) == 2
    assert dict(mpl.rcParams) == before


def test_pairs_of_many_columns_with_missing_cells():
    x = np.random.default_rng(0).normal(size=(40, 7))
    x[3, 1] = np.nan
    figure = plots.overview(jm.Mixture(jm.Gaussian(), [1], [np.zeros(7)], [1]), x)
    assert (
        sum(ax.get_visible() for ax in figure.axes) == 15 + 2
    )  # With the legend and the Q–Q plot.
    assert "the first 5 of 7" in figure.subfigs[1].get_suptitle()


def test_the_wrong_plot_names_the_right_one(waiting, both):
    for call, message in [
        (lambda: plots.ellipses(waiting), "plots.density"),
        (lambda: plots.regression(both), "no covariates"),
        (lambda: plots.density(both, column="depth"), "eruptions"),
        (lambda: plots.density(both.best.mixture), "Pass the data"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()

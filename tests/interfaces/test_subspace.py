"""Constant and collinear columns, and filling missing cells."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import jaxmix as jm
from jaxmix import plots
from jaxmix.sklearn import MixtureModel


@pytest.fixture
def padded(faithful):
    total = 3 + 2 * faithful.eruptions - faithful.waiting
    return faithful.assign(flat=7.0, total=total)[["flat", "eruptions", "waiting", "total"]]


def test_columns_that_add_nothing_change_nothing(padded, both, tmp_path):
    found = jm.select(padded, max_k=3)
    np.testing.assert_allclose(found.scores.min(), both.scores.min())
    assert "Constant columns left out: 'flat'" in repr(found)
    assert "Collinear columns left out: 'total'" in repr(found)
    jm.save(tmp_path / "m.json", found.best)
    mixture, expected = jm.load(tmp_path / "m.json").mixture, both.best.mixture.predict(padded)
    for rows in padded, padded.to_numpy(), padded.to_numpy()[:, 1:3]:
        np.testing.assert_array_equal(mixture.predict(rows), expected)
    assert mixture.predict(padded.to_numpy()[5]) == expected[5]
    holes = padded.mask(np.eye(*padded.shape, dtype=bool))
    filled = mixture.impute(holes)
    np.testing.assert_allclose(filled.loc[[0, 3]], padded.loc[[0, 3]])
    np.testing.assert_allclose(mixture.impute(holes.to_numpy()), filled)


def test_scikit_learn_sees_every_feature(padded):
    model = MixtureModel(max_components=3, covariance_type="auto").fit(padded.to_numpy())
    assert (model.means_.shape, model.covariances_.shape) == ((3, 4), (3, 4, 4))
    np.testing.assert_allclose(model.weights_ @ model.means_, padded.mean(), 1e-4)
    draws, _ = model.sample(5)
    np.testing.assert_allclose(draws[:, [0, 3]], np.c_[[7] * 5, 3 + 2 * draws[:, 1] - draws[:, 2]])
    assert model.bic(padded.to_numpy()) == pytest.approx(model.selection_.scores.min())


def test_a_column_that_is_constant_in_one_data_set_spoils_only_that(faithful):
    found = jm.select_many([faithful, faithful.assign(waiting=1.0)], max_k=3)
    assert found.k.tolist() == [3, 0]
    assert "'waiting' is constant" in found[1].reason


def test_a_bad_data_set_has_no_say_in_which_columns_are_left_out(padded):
    found = jm.select_many([padded.assign(waiting=np.inf), padded[:1], padded], max_k=3)
    assert found.k.tolist() == [0, 0, 3]
    assert "infinity" in found[0].reason


def test_a_missing_cell_gets_its_conditional_mean():
    loc, matrices = np.array([[0, 0], [3, 5]]), np.array([[[1, 0.5], [0.5, 2]], [[4, -1], [-1, 1]]])
    mixture = jm.Mixture(jm.Gaussian(), [0.3, 0.7], loc, covariance=matrices)
    chances = [0.3, 0.7] * stats.norm.pdf(1.5, loc[:, 0], [1, 2])
    chances /= chances.sum()
    expected = chances @ (loc[:, 1] + np.array([0.5, -0.25]) * (1.5 - loc[:, 0]))
    x = [[1.5, np.nan], [np.nan, np.nan], [1, 2]]
    np.testing.assert_allclose(mixture.impute(x), [[1.5, expected], [2.1, 3.5], [1, 2]])
    assert mixture.uncertainty(x[0]) == pytest.approx(chances.min())
    frame = mixture.impute(pd.DataFrame(x, index=[*"abc"], columns=["u", "v"]))
    assert frame.loc["a", "v"] == pytest.approx(expected)


def test_pairs_have_a_legend_and_spread_ratings():
    x = np.random.default_rng(0).integers(1, 6, (200, 3))
    mixture = jm.Mixture(jm.Gaussian(), [0.5, 0.5], [[2] * 3, [4] * 3], scale=1.0)
    axes = plots.pairs(mixture, x, axes=Figure().subplots(3, 3))
    assert [text.get_text() for text in axes[0, 2].get_legend().texts][:2] == ["0 (50%)", "1 (50%)"]
    points = np.asarray(axes[1, 0].collections[0].get_offsets())
    assert len(np.unique(points, axis=0)) == 200
    np.testing.assert_array_equal(points.round(), x[:, :2])

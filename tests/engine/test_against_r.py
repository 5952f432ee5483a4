"""r_fits.csv holds local maxima found by mclust 6.1.3, mixtools 2.0.0.1 and flexmix 2.3-20."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxmix as jm

FITS = pd.read_csv(Path(__file__).with_name("r_fits.csv"), keep_default_na=False)
COVARIANCES = {"V": "full", "E": "full", "VVV": "full", "EEE": "full"}
COVARIANCES |= {"VVI": "diagonal", "EEI": "diagonal", "VII": "spherical", "EII": "spherical"}
QUICK = {
    ("iris", "VII"),
    *((name, m) for name in jm.data.NAMES for m in ("V", "VVV")),
}


def groups():
    for (name, column, model), rows in FITS[FITS.tool == "mclust"].groupby(
        ["dataset", "column", "model"]
    ):
        marks = () if (name, model) in QUICK else pytest.mark.slow
        yield pytest.param(name, column, model, rows, id=f"{name}-{column}-{model}", marks=marks)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "column", "model", "rows"), list(groups()))
def test_reaches_mclust(name, column, model, rows):
    frame = jm.data.load(name).select_dtypes("number")
    family = jm.Gaussian(COVARIANCES[model], tied=model[0] == "E")
    result = jm.select(frame[column] if column else frame, family=family)
    assert (result.log_likelihoods[:3] >= rows.log_likelihood - 0.01).all()
    assert [result.fits[k].n_parameters for k in (1, 2, 3)] == rows.n_parameters.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tonedata", "NOdata"])
def test_reaches_mixtools_and_flexmix(name):
    rows, frame = FITS[FITS.dataset == name], jm.data.load(name)
    x, y = frame[[rows.column.iloc[0]]], frame[rows.response.iloc[0]]
    result = jm.select(y, covariates=x, max_k=4)
    for row in rows.itertuples():
        assert result.fits[row.k].log_likelihood >= row.log_likelihood - 0.01
        assert result.fits[row.k].n_parameters == row.n_parameters


@pytest.mark.slow
def test_nodata_has_no_spike():
    """mixtools' best at k = 3 has four points and 0.0006 of the data's scale."""
    frame = jm.data.load("NOdata")
    best = jm.select(frame.Equivalence, covariates=frame[["NO"]], max_k=4).best.mixture
    assert best.scale.min() > 0.02 * frame.Equivalence.std()
    assert best.weights.min() * len(frame) > 10


def test_a_small_distant_cluster_is_no_spike():
    """The galaxies' seven slowest and three fastest are components of their own."""
    x = np.sort(jm.data.load("galaxies").velocity.to_numpy(float))
    parts = np.split(x, [7, 79])
    density = sum(len(p) / len(x) * stats.norm.pdf(x, p.mean(), p.std()) for p in parts)
    assert jm.select(x).fits[3].log_likelihood == pytest.approx(np.log(density).sum(), abs=0.01)


@pytest.mark.slow
def test_old_faithful():
    frame = jm.data.load("faithful")
    waiting = jm.select(frame.waiting)
    assert waiting.k == 2
    np.testing.assert_allclose(waiting.best.mixture.loc, [54.6, 80.1], atol=0.05)
    assert jm.select(frame.eruptions).atoms == ()

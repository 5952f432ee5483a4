"""`version-1/` was written by release 0.1.0, with the call in `stored`. It must always open, and
so must `version-2/` and `version-3/`.
"""

import json
import os
import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxmix as jm
from jaxmix.studies import Scenario, lrt

FIXTURE = Path(__file__).with_name("version-1")
PAIR = jm.Mixture(jm.Gaussian(), [0.4, 0.6], [0, 3], [1, 0.7])
LINES = jm.Mixture(jm.Gaussian(), [0.5, 0.5], coef=[[0, 2], [1, -2]], scale=0.3)
COLUMNS = jm.Mixture(jm.Gaussian(), [0.5, 0.5], [[0, 0], [5, 5]], scale=1.0)


def normal(key, n):
    return jax.random.normal(key, (n,))


def stored(folder, replicates=3):
    estimators = [
        jm.EM(tol=0.01),
        jm.Gradient(),
        jm.PseudoLikelihood(0.3),
        jm.MinimumL2(),
        jm.DoubleSmoothed(weights="l2"),
    ]
    truths = {
        "pair": PAIR,
        "estimators": Scenario(PAIR, estimator=estimators, min_k=2),
        "bounded": Scenario(
            PAIR,
            family=[jm.Laplace(), jm.StudentT()],
            bounds=jm.Bounds(scale=(0.1, None), min_weight=0.1),
            starts=3,
        ),
        "started": Scenario(PAIR, init=PAIR, family=jm.Gaussian(tied=True)),
        "chain": jm.HiddenMarkov(PAIR, persistence=0.5),
        "lines": Scenario(LINES, covariates=normal),
        "columns": COLUMNS,
        "sampler": normal,
    }
    return jm.study(truths, 60, replicates, max_k=2, seed=7, out=folder, progress=False)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "study")


@pytest.mark.slow
@pytest.mark.parametrize("opened", [stored, jm.load])
def test_it_opens_whole_with_no_refit(folder, fitted, opened):
    fits, on_disk = opened(folder).fits(), pd.read_parquet(FIXTURE / "fits")
    assert not fitted
    assert len(fits) == 63
    pd.testing.assert_frame_equal(fits, on_disk.assign(version="0.1.0", n_atoms=0)[fits.columns])
    assert sorted(os.listdir(folder)) == ["design.json", "fits"]


@pytest.mark.slow
def test_loaded_it_draws_only_the_data_that_was_fitted(folder):
    loaded, called = jm.load(folder), stored(folder)
    for name in "pair", "columns":
        np.testing.assert_array_equal(*(s.data(60, 1, scenario=name) for s in (loaded, called)))
    for name in "chain", "lines", "sampler":  # Version 1 holds at most their marginal laws.
        with pytest.raises(ValueError, match="call that made it"):
            loaded.data(60, 1, scenario=name)
    known = {"scenario": ["pair", "chain", "bounded"]}
    pd.testing.assert_frame_equal(*(s.subset(**known).risk("kl") for s in (loaded, called)))


@pytest.mark.slow
def test_it_extends(folder, fitted):
    truths = {"pair": PAIR, "new": jm.Mixture(jm.Gaussian(), [1], [0], [1])}
    estimators = [jm.EM(), jm.EM(tol=0.1)]
    study = jm.study(truths, [50, 60], 5, max_k=2, seed=7, estimator=estimators, out=folder)
    assert sum(fitted) == 8 * 5 - 3
    assert f"(3 by 0.1.0, 37 by {jm.__version__})" in repr(study)
    on_disk = pd.read_parquet(folder / "fits")
    assert len(on_disk) == len(jm.load(folder).fits()) == 63 + 37 * 2
    assert on_disk.version.count() == 37 * 2
    old = pd.read_parquet(FIXTURE / "fits")
    pd.testing.assert_frame_equal(stored(folder).fits()[old.columns], old)
    assert sum(fitted) == 37


@pytest.mark.slow
def test_a_multivariate_t_resumes_though_jax_rounds_its_draws_differently(tmp_path, monkeypatch):
    truth = jm.Mixture(jm.StudentT(df=3), [1], [[0, 0]], scale=1.0)
    first = jm.study(truth, 60, 3, k=1, out=tmp_path).data(60, 0)
    chisquare = jax.random.chisquare
    monkeypatch.setattr(jax.random, "chisquare", lambda *a, **k: chisquare(*a, **k) * (1 + 4e-7))
    jax.clear_caches()
    for study in jm.study(truth, 60, 5, k=1, out=tmp_path), jm.load(tmp_path):
        assert study.replicates == 5
        assert 0 < abs(study.data(60, 0) / first - 1).max() < 1e-6


@pytest.mark.slow
def test_a_seed_draws_the_data_that_was_fitted(folder):
    study = stored(folder)
    for scenario in "pair", "chain", "sampler":
        x, fits = study.data(60, 2, scenario=scenario), study.parameters(60, 2, scenario=scenario)
        density = stats.norm.pdf(x[:, None], fits["loc"][2], fits["scale"][2]) @ fits["weights"][2]
        expected = study.evidence(60, scenario=scenario).log_likelihoods[2, 1]
        assert np.log(density).sum() == pytest.approx(expected)


def test_version_2_opens_whole(tmp_path, fitted):
    folder = shutil.copytree(FIXTURE.with_name("version-2"), tmp_path / "study")
    chain, on_disk = jm.HiddenMarkov(PAIR, persistence=0.5), pd.read_parquet(folder / "fits")
    called = jm.study({"chain": chain}, 200, 3, max_k=5, seed=7, prune=True, out=folder)
    for fits in jm.load(folder).fits(), called.fits():
        pd.testing.assert_frame_equal(fits, on_disk.assign(n_atoms=0)[fits.columns])
    assert (len(on_disk), fitted) == (15, [])


def with_atoms(folder):
    truth = jm.Mixture(jm.Gaussian(), [0.4, 0.6], [0, 3], [1, 0.7], atoms=[(-4, 0.3)])
    truths = {"all": PAIR, "zeros": Scenario(truth, set_aside=True)}
    return jm.study(truths, 100, 2, max_k=3, seed=7, out=folder)


def test_version_3_opens_whole_with_its_tests(tmp_path, fitted, monkeypatch):
    """`with_atoms(folder).subset(scenario="all").lrt(19, k=1)` wrote it."""
    folder = shutil.copytree(FIXTURE.with_name("version-3"), tmp_path / "study")
    on_disk = pd.read_parquet(folder / "fits")
    stored = pd.read_parquet(folder / "lrt-replicates19-level0.05-k1")
    monkeypatch.setattr(lrt, "run_tests", None)
    for study in jm.load(folder), with_atoms(folder):
        pd.testing.assert_frame_equal(fits := study.fits(), on_disk[fits.columns])
        tests = study.subset(scenario="all").lrt(19, k=1).to_frame()
        assert tests.statistic.tolist() == np.concatenate(stored.statistics).tolist()
    assert (on_disk.n_atoms.tolist(), fitted) == ([0] * 6 + [1] * 6, [])


@pytest.mark.slow
def test_a_new_folder_describes_a_cell_as_version_1_did(tmp_path):
    jm.study({"pair": PAIR}, 60, 1, max_k=2, seed=7, out=tmp_path)
    new, old = (json.loads((path / "design.json").read_text()) for path in (tmp_path, FIXTURE))
    assert new["cells"][0]["fit"].pop("set_aside") is False
    assert (new["seed"], new["cells"]) == (old["seed"], old["cells"][:1])

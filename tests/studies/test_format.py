"""`version-1/` was written by release 0.1.0, with the call in `stored`. It must always open."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxmix as jm
from jaxmix.studies import Scenario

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
def test_it_opens_whole_with_no_refit(folder, fitted):
    fits, on_disk = stored(folder).fits(), pd.read_parquet(FIXTURE / "fits")
    assert not fitted
    assert len(fits) == 63
    pd.testing.assert_frame_equal(fits, on_disk[fits.columns])


@pytest.mark.slow
def test_a_seed_draws_the_data_that_was_fitted(folder):
    study = stored(folder)
    for scenario in "pair", "chain", "sampler":
        x, fits = study.data(60, 2, scenario=scenario), study.parameters(60, 2, scenario=scenario)
        density = stats.norm.pdf(x[:, None], fits["loc"][2], fits["scale"][2]) @ fits["weights"][2]
        expected = study.evidence(60, scenario=scenario).log_likelihoods[2, 1]
        assert np.log(density).sum() == pytest.approx(expected)


def test_a_new_folder_has_the_same_manifest(tmp_path):
    jm.study({"pair": PAIR}, 60, 1, max_k=2, seed=7, out=tmp_path)
    new, old = (json.loads((path / "design.json").read_text()) for path in (tmp_path, FIXTURE))
    assert new == old | {"cells": old["cells"][:1]}

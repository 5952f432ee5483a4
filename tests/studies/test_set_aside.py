"""A study fits every row, unless it is asked otherwise or its folder is older than that default."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxmix as jm
from jaxmix.cli.study_file import read
from jaxmix.studies import Scenario

CONTAMINATED = jm.Mixture(jm.Gaussian(), [0.98, 0.02], [0, 12], [1, 1])
PAIR = jm.Mixture(jm.Gaussian(), [0.4, 0.6], [0, 3], [1, 0.7])
REMARK = "were set aside"


def test_a_rare_component_is_fitted_and_not_deleted(run):
    """A sample of 100 has a row of it with probability 1 − 0.98¹⁰⁰ = 0.867."""
    study = run(CONTAMINATED, 100, 400)
    assert (study.evidence(100).n == 100).all()
    assert study.table().set_index("k").proportion[2] == pytest.approx(0.867, abs=3 * 0.017)
    assert REMARK not in repr(study)

    screened = run(CONTAMINATED, 100, 40, set_aside=True)
    assert (screened.evidence(100).n < 100).any()
    assert REMARK in repr(screened)


def test_a_folder_remembers_it_for_each_truth(run, tmp_path):
    truths = {"all": CONTAMINATED, "most": Scenario(CONTAMINATED, set_aside=True)}
    made = run(truths, 100, 20, out=tmp_path)
    assert f"{REMARK} for most (" in repr(made) == repr(jm.load(tmp_path))
    with pytest.raises(ValueError, match=r"'most'\.fit\.set_aside is True, not False"):
        run({"most": CONTAMINATED}, 100, 20, out=tmp_path)
    assert (run({"new": CONTAMINATED}, 100, 20, out=tmp_path).evidence(100).n == 100).all()


@pytest.mark.slow
def test_an_older_folder_goes_on_setting_rows_aside_and_says_so(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("version-1"), tmp_path / "study")
    options = {"max_k": 2, "seed": 7, "out": folder}
    with pytest.raises(ValueError, match="set_aside is True, not False"):
        jm.study({"pair": PAIR}, 60, 4, set_aside=False, **options)
    for name in "rare", "later":  # The second finds a folder of version 3.
        study = jm.study({"pair": PAIR, name: CONTAMINATED}, 60, 20, **options)
        assert (study.evidence(60, scenario=name).n < 60).any()
        assert f"{REMARK} (" in repr(study)
    assert f"{REMARK} (" in repr(jm.load(folder))


@pytest.mark.slow
def test_atoms_count_as_they_do_in_a_selection(run, tmp_path):
    truth = jm.Mixture(jm.Gaussian(), [0.4, 0.6], [0, 3], [1, 0.7], atoms=[(-4, 0.3)])
    made = run(truth, 200, 4, jm.BIC(), set_aside=True, out=tmp_path)
    for study in made, jm.load(tmp_path):
        x = study.data(200, 3)
        alone = jm.select(x, max_k=3, criterion=jm.BIC(), seed=study.seed(200, 3), prune=False)
        fits = study.fits().query("replicate == 3")
        assert (fits.n_parameters.tolist(), set(fits.n_fitted)) == ([3, 6, 9], {200})
        scores = -2 * fits.log_likelihood + fits.n_parameters * np.log(200)
        np.testing.assert_allclose(jm.BIC().scores(study.evidence(200))[3], scores)
        np.testing.assert_allclose(alone.scores, scores)
        assert study.risk("hausdorff")["mean"].item() < 1
    with pytest.raises(ValueError, match="has atoms, and so no density"):
        made.risk("kl")
    with pytest.raises(TypeError, match="without a gate, atoms"):
        jm.HiddenMarkov(truth, persistence=0.5)


def test_a_file_turns_it_on(tmp_path):
    (file := tmp_path / "study.toml").write_text(
        "n = 9\nset_aside = true\n"
        "[truth]\nweights = [1]\nloc = [0]\nscale = 1\nfit.set_aside = false"
    )
    arguments = read(file)
    assert (arguments["set_aside"], arguments["truth"].options) == (True, {"set_aside": False})


def test_truncation_and_intervals_are_refused(run):
    with pytest.raises(TypeError, match="returns exact rows"):
        run(lambda key, n: jm.Intervals(np.arange(n), np.arange(n) + 1), 40)
    with pytest.raises(TypeError, match="takes no truncation"):
        run(PAIR, 40, truncation=(0, None))
    with pytest.raises(TypeError, match="takes no truncation"):
        run(Scenario(PAIR, truncation=(0, None)), 40)

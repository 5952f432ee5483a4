"""A folder is opened without its call, extended, and asked for a part."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import jaxmix as jm
from jaxmix.studies import Scenario, records

NEEDS_THE_CALL = "jm.study call that made it"


def test_a_folder_opens_as_the_study_that_made_it(again, tmp_path, fitted):
    made = again(criteria={"light": jm.AIC(a=0.5), "BIC": jm.BIC()}, losses="hausdorff")
    before, fitted[:] = sorted(tmp_path.rglob("*")), []
    loaded = jm.load(tmp_path)
    assert repr(loaded) == repr(made)
    assert_frame_equal(loaded.fits(), made.fits())
    assert_frame_equal(loaded.bias(), made.bias())
    np.testing.assert_array_equal(loaded.data(400, 7), made.data(400, 7))
    assert (fitted, sorted(tmp_path.rglob("*"))) == ([], before)


def test_sizes_truths_and_estimators_extend_it(run, again, pair, tmp_path, fitted):
    truths = {"pair": pair, "one": jm.Mixture(jm.Gaussian(), [1], [0], [1])}
    estimators = [jm.EM(), jm.EM(tol=0.1)]
    again(truth={"pair": pair}, n=400, replicates=4)
    again(truth=truths, n=[40, 400], replicates=4)
    again(truth=truths, n=[40, 400], replicates=4, estimator=estimators[1])
    assert sum(fitted) == 8 * 4
    whole = run(truths, [40, 400], 4, seed=1, estimator=estimators)
    assert_frame_equal(jm.load(tmp_path).fits(), whole.fits())
    assert len(pd.read_parquet(tmp_path / "fits")) == 8 * 4 * 3

    fitted.clear()
    part = again(truth={"one": truths["one"]}, n=40, replicates=3, estimator=estimators[1])
    assert not fitted
    same = whole.subset(scenario="one", n=[40], estimator=estimators[1], replicates=3)
    assert_frame_equal(part.fits(), same.fits())
    assert len(same.fits()) == 3 * 3
    with pytest.raises(ValueError, match=r"n as one of \[40, 400\]"):
        whole.subset(n=[40, 41])


def test_cells_may_have_different_numbers_of_replicates(again, basic, tmp_path):
    again(n=40, criteria=basic.criteria)
    again(n=400, replicates=10, criteria=basic.criteria)
    loaded = jm.load(tmp_path)
    parts = basic.subset(n=40), basic.subset(n=400, replicates=10)
    assert_frame_equal(loaded.table(), pd.concat([p.table() for p in parts], ignore_index=True))
    assert repr(loaded).startswith("10 to 40 replicates")


def test_what_follows_a_gap_is_left_out_with_a_warning(again, basic, tmp_path):
    again(n=40)
    sorted(tmp_path.glob("fits/cell*"))[1].write_bytes(b"")
    with pytest.warns(UserWarning, match="unfinished or damaged"):
        loaded = jm.load(tmp_path)
    assert_frame_equal(loaded.fits(), basic.subset(n=40, replicates=16).fits())


def test_an_edited_design_is_not_believed(again, tmp_path):
    again(n=40, replicates=2)
    design = tmp_path / "design.json"
    design.write_text(design.read_text().replace("0.7", "0.8"))
    with pytest.raises(ValueError, match="may have been edited"):
        jm.load(tmp_path)
    with pytest.raises(FileNotFoundError, match="not a study's folder"):
        jm.load(tmp_path / "fits")


def test_a_study_that_mixes_versions_says_so(again, tmp_path, monkeypatch):
    assert "versions" not in repr(again(n=40, replicates=3))
    monkeypatch.setattr(records, "__version__", "9.1")
    for study in again(n=40, replicates=5), jm.load(tmp_path):
        assert f"(3 by {jm.__version__}, 2 by 9.1)" in repr(study)
        assert study.versions().replicates.tolist() == [3, 2]
    stored = pd.read_parquet(tmp_path / "fits").query("k == 1")
    assert stored.version.tolist() == [jm.__version__] * 3 + ["9.1"] * 2


@pytest.mark.slow
def test_a_samplers_fits_open_and_its_data_needs_the_call(again, tmp_path):
    class Own(jm.BIC):
        pass

    made = again(truth=lambda key, n: jax.random.normal(key, (n,)), n=40, criteria=Own())
    loaded = jm.load(tmp_path)
    assert list(loaded.criteria) == ["NuBIC(3)"]
    assert_frame_equal(loaded.choose(Own()).table(), made.table())
    with pytest.raises(ValueError, match=NEEDS_THE_CALL):
        loaded.data(40, 0)


@pytest.mark.slow
def test_a_chain_is_drawn_again_from_its_folder(again, pair, tmp_path):
    made = again(truth=jm.HiddenMarkov(pair, persistence=0.5), n=40, replicates=2)
    np.testing.assert_array_equal(jm.load(tmp_path).data(40, 1), made.data(40, 1))


def test_a_criterion_is_shown_only_if_it_suits_the_whole_folder(again, tmp_path):
    one = jm.Mixture(jm.Gaussian(), [1], [0], [1])
    again(truth={"pruned": one}, n=400, replicates=4, prune=True)
    again(truth={"whole": one}, n=400, replicates=4, criteria=[jm.SBIC(), jm.BIC()])
    assert list(jm.load(tmp_path).criteria) == ["BIC()"]


class Exponential(jm.CustomFamily):
    parameters = {"rate": (0, None)}

    def log_density(self, x, rate):
        return jnp.where(x >= 0, jnp.log(rate) - rate * x, -jnp.inf)

    def sample(self, key, rate):
        return jax.random.exponential(key, dtype=rate.dtype) / rate


@pytest.mark.slow
def test_other_parameters_reach_pandas_and_a_family_of_ones_own_opens(tmp_path):
    spread = jm.Mixture(jm.Gaussian(), [1], [0], [1])
    line = jm.Mixture(jm.Gaussian(), [1], coef=[[0, 2]], scale=0.3)
    truths = {
        "line": Scenario(line, covariates=spread),
        "own": jm.Mixture(Exponential(), [1], rate=[2]),
    }
    for name in truths:
        jm.study({name: truths[name]}, 30, 3, k=1, out=tmp_path, losses="kl")
    made, loaded = jm.study(truths, 30, 3, k=1, out=tmp_path), jm.load(tmp_path)
    stored = pd.read_parquet(tmp_path / "fits")
    assert stored[["param_scale", "param_coef", "param_rate"]].count().tolist() == [3, 3, 3]
    assert_frame_equal(loaded.fits(), made.fits())
    assert_frame_equal(loaded.bias(), made.bias())
    assert repr(loaded) == repr(made)
    np.testing.assert_equal(*(study.data(30, 2, scenario="line") for study in (loaded, made)))
    with pytest.raises(ValueError, match=NEEDS_THE_CALL):
        loaded.subset(scenario="own").risk("kl")

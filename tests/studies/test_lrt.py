"""The likelihood-ratio test for a batch, and in a study."""

import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxmix as jm
from jaxmix.inference import likelihood_ratio_tests, lrt_many
from jaxmix.studies import lrt

pytestmark = pytest.mark.slow

ONE = jm.Mixture(jm.Gaussian(), [1], [0], [1])
FAR = jm.Mixture(jm.Gaussian(), [0.5, 0.5], [0, 8], [1, 1])


@pytest.fixture(scope="module")
def many():
    x = {"one": stats.norm.ppf(np.linspace(0.01, 0.99, 60)), "two": FAR.sample(60, seed=0)}
    return jm.select_many(x | {"flat": np.ones(60), "again": x["two"]}, max_k=3)


def test_each_data_set_of_a_batch_goes_its_own_way(many, monkeypatch):
    tests = likelihood_ratio_tests(many, 19)
    assert tests.k.tolist() == [1, 2, 0, 2]
    assert np.isfinite(tests.p_values).sum(1).tolist() == [1, 2, 0, 2]
    assert tests.statistics[1, 0] == pytest.approx(
        2 * np.diff(many.log_likelihoods)[1, 0], abs=0.01
    )
    assert tests.p_values[1, 0] == 1 / 20
    assert tests.rejections().iloc[0].tolist() == pytest.approx([1, 2 / 3, (2 / 27) ** 0.5, 3])
    assert tests.to_frame().key.tolist() == ["one", "two", "two", "again", "again"]
    assert not np.isin(tests["two"].null_statistics[0], tests["again"].null_statistics[0]).any()
    assert "1 could not be tested" in repr(tests)
    with pytest.raises(ValueError, match="constant"):
        tests["flat"]

    monkeypatch.setattr(lrt_many, "sharing", lambda *_: 1)
    alone = likelihood_ratio_tests(many, 19)
    np.testing.assert_allclose(alone["two"].null_statistics, tests["two"].null_statistics)


def test_one_order_can_be_tested_alone(many):
    tests = likelihood_ratio_tests(many, 19, k=2)
    assert (tests.orders.tolist(), tests.rejections().tested.item()) == ([2], 3)
    assert repr(many["two"].lrt(19, k=1)).startswith("k = 1 is rejected")


def test_bad_requests_are_refused_before_any_fit(many, basic, tmp_path, monkeypatch):
    monkeypatch.setattr(lrt_many, "run_tests", lambda *_: pytest.fail("It began."))
    jm.save(tmp_path / "many.json", many)
    for call, message in [
        (lambda: likelihood_ratio_tests(many, 9), "never reject"),
        (lambda: likelihood_ratio_tests(many, k=3), "fits of 3 and 4"),
        (lambda: likelihood_ratio_tests(jm.load(tmp_path / "many.json")), "saved result"),
        (lambda: basic.lrt(k="1"), "k must be"),
        (lambda: basic.lrt(level=5), "level must"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    monkeypatch.setattr(lrt_many, "MAX_STATISTICS", 80 * 99 - 1)
    with pytest.raises(ValueError, match="over the limit"):
        basic.lrt()


def test_a_study_gives_size_and_power(tmp_path):
    study = jm.study({"null": ONE, "far": FAR}, 60, 500, max_k=2, out=tmp_path, progress=False)
    size = study.subset(scenario="null").lrt(19, progress=False)
    # With 19 replicates, a p-value is uniform on the twentieths.
    ranks = (20 * size.to_frame().p_value).round().astype(int)
    assert stats.chisquare(np.bincount(ranks, minlength=21)[1:]).pvalue > 0.001
    rejected = size.rejections().rejected.item()
    print("size", rejected)
    assert rejected == (ranks == 1).mean() == pytest.approx(0.05, abs=3 * 0.01)
    assert size.table().proportion.tolist() == pytest.approx([1 - rejected, rejected])

    few = jm.load(tmp_path).subset(replicates=10).lrt(19, k=1, progress=False)
    assert few.rejections().set_index("scenario").rejected["far"] == 1
    pd.testing.assert_frame_equal(few.to_frame()[:10], size.to_frame()[:10])
    assert "rejected k against k + 1" in repr(few)


@pytest.fixture
def tested(monkeypatch):
    """The number of data sets in each batch that is tested from now on: three at a time."""
    sizes, run_tests = [], lrt.run_tests

    def counting(selections, *arguments):
        sizes.append(len(selections))
        return run_tests(selections, *arguments)

    monkeypatch.setattr(lrt, "run_tests", counting)
    monkeypatch.setattr(lrt, "sharing", lambda *_: 3)
    return sizes


def assert_same(found, expected):
    assert repr(found) == repr(expected)
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame())
    for ours, theirs in zip(found.tests, expected.tests, strict=True):
        for one, other in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(one.null_statistics, other.null_statistics, atol=1e-9)


@pytest.mark.parametrize("is_local", [True, False])
def test_a_studys_tests_resume_and_extend(tmp_path, tested, monkeypatch, is_local):
    out = tmp_path if is_local else f"memory://{tmp_path.name}"
    study = jm.study({"null": ONE, "far": FAR}, 60, 8, max_k=3, out=out)
    unbroken, counting = study.lrt(19, store=False), lrt.run_tests
    tested.clear()

    def interrupted(*arguments):
        if len(tested) == 2:
            raise KeyboardInterrupt
        return counting(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(lrt, "run_tests", interrupted)
        study.lrt(19)
    jm.load(out).subset(scenario="far", replicates=2).lrt(19)
    assert tested == [3, 3, 2]
    assert_same(study.lrt(19), unbroken)
    assert_same(jm.load(out).lrt(19), unbroken)
    assert sum(tested) == 16
    study.subset(replicates=1).lrt(19, k=1)
    assert sum(tested) == 18


def test_stored_tests_are_believed_only_where_they_belong(tmp_path, tested):
    study = jm.study(ONE, 60, 3, max_k=3, out=(out := tmp_path / "out"))
    study.lrt(19)
    shutil.copytree(out / "lrt-replicates19-level0.05", out / "lrt-replicates19-level0.1")
    with pytest.warns(UserWarning, match="damaged"):
        study.lrt(19, level=0.1)
    assert tested == [3, 3]
    shutil.rmtree(out)
    jm.study(ONE, 60, 3, max_k=3, out=out, seed=1)
    with pytest.raises(ValueError, match=r"no longer holds this study.*store=False"):
        study.lrt(19)


def test_a_data_set_that_cannot_be_tested_is_stored_with_its_reason(tmp_path, tested):
    study = jm.study(lambda key, n: np.ones(n), 60, 2, max_k=3, out=tmp_path)
    first, again = study.lrt(19), study.lrt(19)
    assert tested == [2]
    assert again.tests[0].reasons == first.tests[0].reasons
    assert "2 could not be tested" in repr(again)
    assert "constant" in again.tests[0].reasons[1]

"""The likelihood-ratio test for a batch, and in a study."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxmix as jm
from jaxmix.inference import likelihood_ratio_tests, lrt_many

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

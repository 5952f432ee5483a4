"""Paired differences, and losses and criteria of a user's own."""

import numpy as np
import pytest
from scipy import stats

import jaxmix as jm


def assert_is_paired_t_test(row, ours, theirs):
    test = stats.ttest_rel(ours, theirs)
    assert row.difference == pytest.approx(np.mean(ours) - np.mean(theirs))
    assert row.standard_error == pytest.approx(row.difference / test.statistic)


def test_criteria_are_compared_replicate_by_replicate(basic):
    table = basic.differences(jm.BIC())
    assert list(table) == ["n", "criterion", "k", "difference", "standard_error"]
    assert set(table.criterion) == {"AIC()"}
    heights = basic.evidence(40).log_likelihoods
    aic, bic = ((rate * np.array([2, 5, 8]) - heights).argmin(1) for rate in (1, np.log(40) / 2))
    row = table.query("n == 40 and k == 3").iloc[0]
    assert_is_paired_t_test(row, 1.0 * (aic == 2), 1.0 * (bic == 2))

    first = np.transpose([basic.parameters(40, k)["loc"][:, 0] for k in (1, 2, 3)])
    [row] = basic.subset(n=40).differences("AIC()", {"own": lambda f, t: f.loc[0]}).itertuples()
    assert_is_paired_t_test(row, first[range(40), bic], first[range(40), aic])


def test_estimators_are_compared_on_their_common_replicates(again, tmp_path):
    again(n=40, replicates=12, estimator={"exact": jm.EM()})
    again(n=40, replicates=9, estimator={"hasty": jm.EM(max_iter=1)})
    study = jm.load(tmp_path).choose(jm.AIC(a=0.01))
    [row] = study.differences("exact", lambda fit, truth: fit.loc[0]).itertuples()
    chosen = study.chosen().merge(study.fits()).query("replicate < 9")
    first = chosen.assign(first=chosen.param_loc.str[0]).groupby("estimator")["first"]
    assert (row.estimator, row.failed) == ("hasty", 0)
    assert_is_paired_t_test(row, first.get_group("hasty"), first.get_group("exact"))


def test_a_baseline_must_be_one_of_several(basic):
    for baseline in "ICL()", jm.EM():
        with pytest.raises(ValueError, match=r"baseline must name.*AIC"):
            basic.differences(baseline)


def test_a_loss_of_ones_own_sees_each_chosen_fit_once(run, pair):
    seen = []

    def mean_error(fit, truth):
        seen.append(fit.k)
        return abs(fit.weights @ fit.loc - truth.weights @ truth.loc)

    study = run(pair, 40, 20, [jm.BIC(), jm.NuBIC()], losses=[mean_error, "hausdorff"])
    risk = study.risk("mean_error")
    assert "mean_error" in repr(study)
    assert seen == study.chosen().k.tolist()[:20]
    # A fitted Gaussian mixture has the data's mean.
    errors = [abs(study.data(40, i).mean() - 1.8) for i in range(20)]
    np.testing.assert_allclose(risk["mean"], np.mean(errors), rtol=0.01)
    np.testing.assert_allclose(risk.standard_error, stats.sem(errors), rtol=0.01)
    np.testing.assert_allclose(study.fits().query("k == 1").mean_error, errors, atol=1e-6)
    with pytest.raises(ValueError, match="A loss must be one number"):
        study.risk(lambda fit, truth: fit.loc)


class NoSmallComponent(jm.BIC):
    def score(self, evidence):
        smallest = np.nanmin(evidence.parameters["weights"], axis=-1)
        return np.where(smallest < 0.4, np.inf, super().score(evidence))


def test_a_criterion_sees_the_parameters(basic, tmp_path):
    heights = basic.evidence(400).log_likelihoods
    is_large = np.transpose([basic.parameters(400, k)["weights"].min(1) >= 0.4 for k in (1, 2, 3)])
    scores = np.where(is_large, np.log(400) / 2 * np.array([2, 5, 8]) - heights, np.inf)
    expected = (scores.argmin(1) + 1).tolist()
    assert set(expected) == {1, 2}
    assert basic.choose(NoSmallComponent()).chosen().query("n == 400").k.tolist() == expected

    many = jm.select_many([basic.data(400, i) for i in range(40)], max_k=3, prune=False)
    jm.save(tmp_path / "many.json", many)
    for batch in many, jm.load(tmp_path / "many.json"):
        assert batch.choose(NoSmallComponent()).k.tolist() == expected
    for evidence in many.evidence, basic.evidence(400):
        assert set(evidence.parameters) == {"weights", "loc", "scale"}
        assert (np.isfinite(evidence.parameters["loc"]) == np.tri(3, dtype=bool)).all()

"""The test and the two bootstraps, from a user's calls."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxmix as jm
from jaxmix.families.model import Form
from jaxmix.host import resident
from jaxmix.host.inputs import as_datasets
from jaxmix.host.resident import Recipe
from jaxmix.inference import LikelihoodRatioTest, lrt
from jaxmix.inference.samplers import observed

rng = np.random.default_rng(0)
LABELS = np.repeat([0, 1], [150, 250])
PAIR = rng.normal(size=400) * (1 + LABELS) + 20 * LABELS
U, Z = rng.normal(size=400), rng.normal(size=400) + LABELS


@pytest.fixture(scope="module")
def selection():
    return jm.select(PAIR, max_k=3)


@pytest.fixture(scope="module")
def tested(selection):
    return selection.lrt(39)


@pytest.mark.slow
def test_the_test_stops_at_the_first_order_that_stands(selection, tested):
    assert (tested.k, tested.orders.tolist(), tested.at_max_k) == (2, [1, 2], False)
    assert tested.p_values[0] == 1 / 40 and tested.p_values[1] > 0.05
    groups = np.split(PAIR, [150])
    apart = sum(
        stats.norm.logpdf(x, x.mean(), x.std()).sum() + len(x) * np.log(len(x) / 400)
        for x in groups
    )
    together = stats.norm.logpdf(PAIR, PAIR.mean(), PAIR.std()).sum()
    assert tested.statistics[0] == pytest.approx(2 * (apart - together), abs=0.01)
    assert "k = 2 by the bootstrap likelihood-ratio test at level 0.05" in repr(tested)
    assert tested.to_frame().p_value.tolist() == tested.p_values.tolist()


def test_p_values_count_ties_and_leave_out_failures():
    null = np.array([[1, 2, 3, 4, np.nan, 0.5]])
    test = LikelihoodRatioTest(6, {"failed": 1}, 0.5, np.array([1]), np.array([3.0]), null)
    assert test.p_values.tolist() == [(1 + 2) / (1 + 5)]
    assert (test.k, test.at_max_k, test.failed) == (2, True, 1)
    assert "1 failed" in repr(test) and "raise max_k" in repr(test)


@pytest.mark.slow
def test_the_seed_decides_the_replicates(selection, tested):
    np.testing.assert_array_equal(selection.lrt(39).null_statistics, tested.null_statistics)
    assert not np.array_equal(selection.lrt(39, seed=1).null_statistics, tested.null_statistics)


@pytest.mark.slow
def test_data_and_replicates_are_searched_alike(selection, monkeypatch):
    """A replicate that is the data itself must get the data's statistic, whatever its init."""
    copies = Recipe(Form((1, 0, 0)), 400, None, None, lambda span: as_datasets([PAIR] * len(span)))
    monkeypatch.setattr(lrt, "sampler", lambda *_: copies)
    for module in lrt, resident:  # With equal start draws, too.
        monkeypatch.setattr(
            module, "spawned", lambda _, items: np.zeros((len(items), 2), np.uint32)
        )
    test = jm.select(PAIR, max_k=3, init=selection.fits[3].mixture).lrt(19)
    assert test.null_statistics.tolist() == [test.statistics.tolist() * 19]


@pytest.mark.parametrize("method", ["nonparametric", "parametric"])
def test_orders_of_clear_clusters(selection, method):
    boot = selection.bootstrap(400, method=method)
    assert boot.orders.tolist() == [1, 2, 3] and boot.counts.sum() == 400
    assert boot.counts[0] == 0 and boot.shares[1] > 0.8
    assert boot.to_frame().query("chosen").k.tolist() == [2]
    assert f"400 {method} replicates" in boot._repr_html_()


def test_orders_use_the_selections_criterion(selection):
    assert selection.choose(jm.AIC(a=1e3)).bootstrap(10).counts.tolist() == [10, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["nonparametric", "parametric"])
def test_standard_errors_of_clusters_that_do_not_overlap(selection, method):
    """Then each component is a plain sample, and the weight is a binomial share."""
    boot, sizes = selection.best.bootstrap(400, method=method), np.array([150, 250])
    scale, errors = selection.best.mixture.scale, boot.standard_errors
    np.testing.assert_allclose(errors["weights"], np.sqrt(150 * 250 / 400**3), rtol=0.12)
    np.testing.assert_allclose(errors["loc"], scale / np.sqrt(sizes), rtol=0.12)
    excess = [stats.kurtosis(part) * (method == "nonparametric") for part in np.split(PAIR, [150])]
    expected = scale * np.sqrt(np.add(excess, 2) / (4 * sizes))
    np.testing.assert_allclose(errors["scale"], expected, rtol=0.12)
    ranked = np.sort(selection.best.bootstrap(39, method=method).samples["loc"], axis=0)
    intervals = selection.best.bootstrap(39, level=0.9, method=method).intervals
    np.testing.assert_allclose(intervals["loc"], ranked[[1, 37]])
    assert boot.to_frame().parameter.tolist() == ["weight", "loc", "scale"] * 2


@pytest.mark.slow
def test_equal_means_do_not_switch_labels():
    x = np.random.default_rng(1).normal(size=600) * np.repeat([1, 8], 300)
    fit = jm.fit(x, 2)
    samples, wide = fit.bootstrap(100).samples, fit.mixture.scale.argmax()
    assert 10 < (samples["loc"][:, 0] < samples["loc"][:, 1]).sum() < 95
    assert (samples["scale"].argmax(1) == wide).all()


@pytest.mark.slow
def test_rows_that_were_set_aside_stay_aside():
    fit = jm.fit(np.r_[PAIR, np.full(40, 9.0), np.nan, 1e6], 2)
    assert (len(fit.atoms), fit.outliers, fit.n_dropped) == (1, (441,), 1)
    np.testing.assert_array_equal(observed(fit).x[:, 0], np.sort(PAIR))


@pytest.mark.slow
def test_weights_are_counts():
    values, counts = np.unique(PAIR.round(), return_counts=True)
    rows, tallied = jm.fit(PAIR.round(), 2), jm.fit(values, 2, sample_weight=100 * counts)
    errors = [fit.bootstrap(300).standard_errors["loc"] for fit in (rows, tallied)]
    np.testing.assert_allclose(errors[0], 10 * errors[1], rtol=0.2)


@pytest.mark.slow
def test_failed_replicates_are_counted_and_shown():
    # Two components need four distinct rows, which a resample of six often lacks.
    boot = jm.fit([0, 1, 2, 10, 11, 13], 2).bootstrap(60)
    assert boot.failures["infeasible"] > 5
    assert len(boot.samples["loc"]) == 60 - boot.failed
    assert f"{boot.failures['infeasible']} infeasible" in repr(boot)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda s: s.lrt(0), "replicates must be a whole number"),
        (lambda s: s.bootstrap(10**7), "from 2 to 1,000,000"),
        (lambda s: s.lrt(18), "never reject at level 0.05; use at least 19"),
        (lambda s: s.lrt(level=5), "level must lie between 0 and 1, such as 0.05"),
        (lambda s: s.best.bootstrap(level=95), "such as 0.95"),
        (lambda s: s.bootstrap(method="jackknife"), "method must be"),
        (lambda s: s.best.bootstrap(starts=0), "starts must be"),
        (lambda s: s.lrt(starts=0), "starts must be"),
        (lambda s: jm.Selection({s.family: {2: s.best}}, s.criterion).lrt(), "max_k above min_k"),
        (lambda s: dataclasses.replace(s.best, source=None).bootstrap(), "needs the data"),
        (lambda s: jm.select_many([[1.0, 1.0]])[0].lrt(), "There is no fit: invalid"),
    ],
)
def test_bad_calls_are_named(selection, call, cause):
    with pytest.raises(ValueError, match=cause):
        call(selection)


class Poisson(jm.CustomFamily):
    parameters = {"rate": (0, None)}

    def log_density(self, x, rate):
        return jax.scipy.stats.poisson.logpmf(x, rate)

    def sample(self, key, rate):
        return jax.random.poisson(key, rate)


def holed_columns():
    x = np.column_stack([PAIR, U])
    x[::10, 0] = x[5::10, 1] = np.nan
    return pd.DataFrame(x, columns=["a", "b"])


MODELS = {
    "rounded Laplace": (
        np.round(1.5 * rng.laplace(size=400) + 20 * LABELS),
        {"family": jm.Laplace()},
        ["loc", "scale"],
    ),
    "t": (
        rng.standard_t(4, 400) + 20 * LABELS,
        {"family": jm.StudentT()},
        ["loc", "scale", "df"],
    ),
    "custom": (rng.poisson(3 + 30 * LABELS), {"family": Poisson()}, ["rate"]),
    "missing cells": (
        holed_columns(),
        {},
        ["loc[a]", "loc[b]", "scale_matrix[a, a]", "scale_matrix[a, b]", "scale_matrix[b, b]"],
    ),
    "experts": (
        PAIR + 3 * U,
        {"covariates": pd.Series(U, name="u"), "concomitants": pd.Series(Z, name="z")},
        ["coef[intercept]", "coef[u]", "scale", "gate[intercept]", "gate[z]"],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(("x", "options", "labels"), MODELS.values(), ids=MODELS)
def test_every_kind_of_model(x, options, labels):
    selection = jm.select(x, max_k=2, **{"family": jm.Gaussian()} | options)
    test = selection.lrt(19)
    assert (test.k, test.failed) == (2, 0)
    assert np.median(test.null_statistics) < 15
    assert selection.bootstrap(19).counts.tolist() == [0, 19]
    table = selection.best.bootstrap(39).to_frame()
    assert table.query("component == 1").parameter.tolist() == ["weight", *labels]
    assert ((table.lower <= table.estimate) & (table.estimate <= table.upper)).all()
    assert (table.standard_error > 0).all()


@pytest.mark.slow
def test_orders_over_families():
    x = np.random.default_rng(2).laplace(size=1000)
    boot = jm.select(x, family=[jm.Gaussian(), jm.Laplace()], max_k=2).bootstrap(20)
    assert boot.counts_by_family[jm.Gaussian()][0] == 0
    assert boot.counts_by_family[jm.Laplace()][0] >= 14
    assert boot.to_frame().query("chosen").family.tolist() == ["Laplace()"]


@pytest.mark.slow
def test_p_values_are_uniform_under_the_null():
    many = jm.select_many(np.random.default_rng(3).normal(size=(300, 100)), max_k=2)
    p_values = np.array([one.lrt(19, seed=i).p_values[0] for i, one in enumerate(many)])
    assert stats.binomtest(int((p_values <= 0.05).sum()), 300, 0.05).pvalue > 0.01
    assert stats.chisquare(np.histogram(p_values, np.linspace(0.01, 1.01, 6))[0]).pvalue > 0.01


@pytest.mark.slow
def test_intervals_cover():
    truth = jm.Mixture(jm.Gaussian(), [0.4, 0.6], loc=[0, 6], scale=[1, 1.5])
    fits = jm.fit_many(truth.sample(100 * 500, seed=0).reshape(100, 500), 2)
    covered = [
        (low <= truth.parameters[name]) & (truth.parameters[name] <= high)
        for i, fit in enumerate(fits)
        for name, (low, high) in fit.bootstrap(79, seed=i).intervals.items()
    ]
    assert 0.92 <= np.mean(covered) <= 0.98

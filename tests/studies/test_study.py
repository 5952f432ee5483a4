import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxmix as jm
from jaxmix.compat import enable_x64
from jaxmix.studies import Scenario

ONE = jm.Mixture(jm.Gaussian(), [1], [0], [1])


def normal(key, n):
    return jax.random.normal(key, (n,))


def generator(key):
    return np.random.default_rng(jax.random.key_data(key).tolist())


def selections(study, n, **labels):
    """Each replicate, fitted on its own."""
    return [
        jm.select(study.data(n, i, **labels), max_k=3, prune=False, seed=study.seed(n, i, **labels))
        for i in range(study.replicates)
    ]


def test_each_replicate_has_start_draws_of_its_own(run, basic):
    """On one data set over and over, only the starts can tell the replicates apart."""
    x = np.random.default_rng(0).normal(size=40)
    study = run(lambda key, n: x, 40, 12, chunk=5)
    heights = study.evidence(40).log_likelihoods
    assert len(np.unique(heights[:, 2])) > 3
    np.testing.assert_allclose(
        [each.log_likelihoods for each in selections(study, 40)], heights, 1e-12
    )
    assert len({basic.seed(n, i) for n in (40, 400) for i in range(40)}) == 80


def test_pruning_is_an_option_that_limits_the_criteria(again):
    whole, pruned = (again(n=400, out=None, truth=ONE, **own) for own in ({}, {"prune": True}))
    assert "pruned" not in set(whole.statuses().status)
    assert "pruned" in set(pruned.statuses().status)
    pd.testing.assert_frame_equal(pruned.choose(jm.BIC()).table(), whole.choose(jm.BIC()).table())
    with pytest.raises(ValueError, match="prune=False"):
        pruned.choose(jm.SBIC())
    with pytest.raises(ValueError, match="leave out prune=True"):
        again(criteria=jm.AIC(), prune=True)


def test_the_table_counts_what_select_chooses_on_each_replicate(basic):
    table = basic.table()
    assert list(table) == ["n", "criterion", "k", "proportion", "standard_error"]
    alone = selections(basic, 40)
    for criterion in jm.AIC(), jm.BIC():
        rows = table[(table.n == 40) & (table.criterion == str(criterion))]
        chose = np.array([[each.choose(criterion).k] for each in alone]) == [1, 2, 3]
        np.testing.assert_allclose(rows.proportion, chose.mean(0))
        np.testing.assert_allclose(rows.standard_error, stats.sem(chose, ddof=0))


def test_stored_parameters_have_the_stored_likelihood_of_the_regenerated_data(basic):
    for k in 1, 2, 3:
        weights, loc, scale = (basic.parameters(400, k)[p][7] for p in ("weights", "loc", "scale"))
        density = stats.norm.pdf(basic.data(400, 7)[:, None], loc, scale) @ weights
        assert basic.evidence(400).log_likelihoods[7, k - 1] == pytest.approx(np.log(density).sum())


def test_other_criteria_and_losses_need_no_refit(basic, fitted):
    evidence = basic.evidence(40)
    strict = basic.choose({"strict": jm.AIC(a=3)})
    expected = (3 * np.array([2, 5, 8]) - evidence.log_likelihoods).argmin(1) + 1
    np.testing.assert_array_equal(strict.chosen().query("n == 40").k, expected)
    assert len(strict.risk("hausdorff")) == 2
    assert not fitted


@pytest.mark.parametrize("kind", ["mixture", "jax", "numpy"])
def test_a_replicate_depends_on_neither_chunks_nor_company(run, pair, kind):
    truth = {"mixture": pair, "jax": normal, "numpy": lambda key, n: generator(key).normal(size=n)}
    whole = run(truth[kind], 1000, 70)
    cut = run({"other": pair, "it": truth[kind]}, [40, 1000], 67, chunk=33)
    np.testing.assert_array_equal(cut.data(1000, 66, scenario="it"), whole.data(1000, 66))
    np.testing.assert_allclose(
        cut.evidence(1000, scenario="it").log_likelihoods,
        whole.evidence(1000).log_likelihoods[:67],
        rtol=1e-10,
    )
    assert len(np.unique(whole.evidence(1000).log_likelihoods[:, 0])) == 70


def test_the_seed_decides_the_data_and_the_x64_setting_does_not(run, basic, pair):
    with enable_x64(True):
        np.testing.assert_array_equal(run(pair, 40, 1, seed=1).data(40, 0), basic.data(40, 0))
    assert not np.isin(run(pair, 40, 1, seed=2).data(40, 0), basic.data(40, 0)).any()
    assert not np.isin(basic.data(400, 0), basic.data(40, 0)).any()
    draws = np.concatenate([basic.data(400, i) for i in range(40)])
    cdf = lambda x: stats.norm.cdf(x[:, None], [0, 3], [1, 0.7]) @ [0.4, 0.6]  # noqa: E731
    assert stats.kstest(draws, cdf).pvalue > 0.01


def test_failed_replicates_are_counted_and_shown(run):
    def sometimes_constant(key, n):
        x = normal(key, n)
        return jnp.where(x[0] > 0.5, 1.0, x)

    truth = Scenario(sometimes_constant, log_prob=stats.norm.logpdf)
    result = run(truth, 40, 30, losses="kl")
    constant = sum(np.ptp(result.data(40, i)) == 0 for i in range(30))
    table = result.table().set_index("k").proportion
    assert 0 < table[0] == constant / 30
    assert table.sum() == pytest.approx(1)
    assert result.risk().failed.item() == constant
    assert result.statuses().query("status == 'invalid'")["count"].tolist() == [constant] * 3
    assert f"{3 * constant} of 90 fits failed" in repr(result)
    assert "no fit" in [text.get_text() for text in result.plot().legends[0].texts]


@pytest.mark.slow
def test_one_normal_has_the_textbook_bias_and_error(run):
    result = run(jm.Mixture(jm.Gaussian(), [1], [5], [2]), 20, 600)
    bias = result.bias().set_index("parameter")
    expected = 2 * stats.chi(19).mean() / np.sqrt(20) - 2
    assert bias.bias["scale"] == pytest.approx(expected, abs=3 * bias.standard_error["scale"])
    assert bias.bias["scale"] < -3 * bias.standard_error["scale"]
    assert bias.mse["loc"] == pytest.approx(4 / 20, rel=0.2)


def test_bias_pairs_components_however_the_truth_lists_them(run):
    backwards = jm.Mixture(jm.Gaussian(), [0.7, 0.3], [8, 0], [2, 1])
    bias = run(backwards, 1000, 10).bias()
    assert bias.truth.tolist() == [0.7, 0.3, 8, 0, 2, 1]
    assert bias.bias.abs().max() < 0.1


def test_names_stay_text_in_pages_and_pictures(run, pair, tmp_path):
    name = r"<b>$\oops$"
    result = run({name: pair}, [40, 50], 4, {name: jm.BIC()}, losses="hausdorff")
    assert "<b>" not in result._repr_html_()
    for figure in result.plot(), result.plot("hausdorff"):
        figure.savefig(tmp_path / "plot.png")  # As a formula, the name would not parse.
    plt.close("all")


def test_the_bars_are_the_table(basic):
    bars = basic.plot().axes[0].patches
    rows = basic.table().query("n == 40").sort_values("k", kind="stable")
    np.testing.assert_allclose([bar.get_width() for bar in bars], rows.proportion)
    plt.close("all")


REGRESSION = jm.Mixture(jm.Gaussian(), [0.5, 0.5], coef=[[0, 2], [1, -2]], scale=0.3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"truth": [1.0, 2.0]}, "A truth is"),
        ({"truth": {}}, "at least one truth"),
        ({"truth": lambda key, n: np.random.default_rng().normal(size=n)}, "randomness from"),
        ({"truth": lambda key, n: {"y": normal(key, n)}}, "has 'x'"),
        ({"truth": REGRESSION}, "say how to draw them"),
        ({"truth": normal, "losses": "kl"}, "has no density"),
        ({"truth": normal, "losses": "hausdorff"}, "not a mixture"),
        ({"covariates": normal}, "takes no covariates"),
        ({"n": []}, "0 values of n"),
        ({"n": range(1, 10**12)}, "at most 10,000 values of n"),
        ({"n": [100, 1.5]}, "Each n must be"),
        ({"replicates": 0}, "replicates must be"),
        ({"replicates": 10**8, "max_k": 9}, "the limit is 16"),
        ({"criteria": ["bic"]}, "instance such as"),
        ({"criteria": [jm.BIC(), jm.BIC()]}, "More than one criterion"),
        ({"criterion": jm.BIC()}, "criteria="),
        ({"losses": "mse"}, "No loss is named"),
        ({"losses": {"k": min}}, "that name is taken"),
        ({"criteria": jm.SlopeHeuristic()}, "at least 4 orders"),
        ({"n": range(1, 10_001), "estimator": dict.fromkeys(range(11), jm.EM())}, "100,000 comb"),
        ({"estimator": jm.MinimumL2(lambda n: 40 - n)}, r"bandwidth\(40\) must be a positive"),
        ({"progress": "no"}, "progress must be"),
        ({"out": 3}, "out must be"),
        ({"k": 2}, "not both"),
        ({"maxk": 2}, "Unknown option"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(run, pair, fitted, tmp_path, change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        run(**{"truth": pair, "n": 40, "out": tmp_path / "out"} | change)
    assert not fitted
    assert not (tmp_path / "out").exists()


def test_asking_for_what_the_study_lacks_names_what_it_has(basic):
    with pytest.raises(ValueError, match=r"one of \[40, 400\]"):
        basic.data(41, 0)
    with pytest.raises(ValueError, match="from 0 to 39"):
        basic.data(40, 40)
    with pytest.raises(ValueError, match="from 1 to 3"):
        basic.parameters(40, 4)


@pytest.mark.slow
def test_a_family_and_an_order_are_chosen_together(run, tmp_path):
    heavy = jm.Mixture(jm.StudentT(df=3), [0.5, 0.5], [0, 8], 1)
    families = [jm.Gaussian(), jm.StudentT(df=3)]
    result = run(heavy, 1000, 10, family=families, out=tmp_path)
    many = jm.select_many([result.data(1000, i) for i in range(10)], family=families, max_k=3)
    assert result.chosen().family.tolist() == list(map(repr, many.families))
    shares = result.table().set_index(["family", "k"]).proportion
    assert shares["StudentT(df=3)", 2] >= 0.9
    assert shares.sum() == pytest.approx(1)
    assert len(pd.read_parquet(tmp_path / "fits")) == 2 * 10 * 3
    assert result.evidence(1000, family=families[1]).n_parameters.tolist() == [2, 5, 8]


@pytest.mark.slow
def test_regressions_are_drawn_from_a_mixture_or_a_sampler(run):
    def lines(key, n):
        rng = generator(key)
        u, side = rng.normal(size=n), rng.integers(2, size=n)
        return {"x": side + (2 - 4 * side) * u + rng.normal(0, 0.3, n), "covariates": u}

    truths = {"mixture": Scenario(REGRESSION, covariates=normal), "sampler": lines}
    result = run(truths, 300, 10, jm.BIC())
    assert (result.table().query("k == 2").proportion >= 0.9).all()
    for name in truths:
        coef = result.parameters(300, 2, scenario=name)["coef"]
        np.testing.assert_allclose(coef.mean(0), [[0, 2], [1, -2]], atol=0.05)
        seed = result.seed(300, 3, scenario=name)
        alone = jm.select(**result.data(300, 3, scenario=name), max_k=3, prune=False, seed=seed)
        stored = result.evidence(300, scenario=name).log_likelihoods[3]
        np.testing.assert_allclose(alone.log_likelihoods, stored)


@pytest.mark.slow
def test_estimators_are_compared_on_the_same_data(pair):
    estimators = [jm.EM(), jm.PseudoLikelihood(0.3)]
    result = jm.study(pair, [100, 1000], 20, k=2, estimator=estimators, losses="hausdorff")
    assert list(result.risk())[:3] == ["estimator", "n", "loss"]
    assert result.slopes().estimator.tolist() == ["EM()", "PseudoLikelihood(bandwidth=0.3)"]
    for estimator in estimators:
        alone = jm.fit(result.data(100, 5), 2, estimator=estimator, seed=result.seed(100, 5))
        stored = result.parameters(100, 2, estimator=estimator)
        np.testing.assert_allclose(stored["loc"][5], alone.mixture.loc, rtol=1e-6)


class Exponential(jm.CustomFamily):
    parameters = {"rate": (0, None)}

    def log_density(self, x, rate):
        return jnp.where(x >= 0, jnp.log(rate) - rate * x, -jnp.inf)


class Drawable(Exponential):
    def sample(self, key, rate):
        return jax.random.exponential(key, dtype=rate.dtype) / rate


def test_a_loss_that_a_family_cannot_give_is_refused_at_once(run, pair):
    with pytest.raises(TypeError, match="method sample"):
        run(pair, 40, family=Exponential(), losses="kl")


@pytest.mark.slow
def test_a_family_of_ones_own_is_studied_like_any_other(tmp_path):
    truth = jm.Mixture(Drawable(), [1], rate=[2])
    result = jm.study(truth, 30, 10, max_k=2, losses=["kl", "hausdorff"], out=tmp_path)
    rate = np.array([1 / result.data(30, i).mean() for i in range(10)])
    stored = pd.read_parquet(tmp_path / "fits").query("k == 1")
    np.testing.assert_allclose(np.concatenate(stored.param_rate.tolist()), rate, rtol=0.01)
    fits, rate = result.fits().query("k == 1"), result.parameters(30, 1)["rate"][:, 0]
    np.testing.assert_allclose(fits.kl, np.log(2 / rate) + rate / 2 - 1, rtol=0.2)
    np.testing.assert_allclose(fits.hausdorff, abs(rate - 2))


@pytest.mark.slow
def test_any_criterion_applies_afterwards(basic):
    alone = selections(basic, 400)
    for criterion in jm.SBIC(), jm.ICL():
        chosen = basic.choose(criterion).chosen().query("n == 400")
        np.testing.assert_array_equal(chosen.k, [each.choose(criterion).k for each in alone])

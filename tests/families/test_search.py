"""Hard data, and the rest of the product: inference, plots, the command line and studies."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import special, stats

import jaxmix as jm
from jaxmix.cli import main, study_file
from jaxmix.inference.samplers import observed
from tests.families.glm_fits import DATA
from tests.families.laws import CASES, drawn

pytestmark = pytest.mark.slow


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_counts_in_a_batch(rng):
    many = np.r_[rng.poisson(2, 600_000), rng.poisson(9, 400_000)]
    datasets = {
        "many": many,
        "inflated": np.r_[np.zeros(300), rng.poisson(20, 200)],
        "huge": np.r_[rng.poisson(1e8, 300), rng.poisson(1.001e8, 200)],
        "zeros": np.zeros(40),
        "bad": [1, 2, 3.5],
    }
    found = jm.select_many(datasets, family=jm.Poisson(), max_k=4, progress=False)
    assert found.k.tolist() == [2, 2, 2, 1, 0]
    assert len(observed(found["many"].best)) == len(np.unique(many))
    np.testing.assert_allclose(found["many"].best.mixture.rate, [2, 9], rtol=0.005)
    assert found["inflated"].best.on_bounds == {"rate": (0,)}
    assert "Row 2" in found["bad"].reason


def test_rounded_values_are_not_taken_for_components(rng):
    datasets = [
        np.ceil(rng.gamma(4, 1.5, 1000)),
        np.r_[rng.gamma(3, 1e-12, 500), rng.gamma(30, 1e-12, 500)],
    ]
    assert jm.select_many(datasets, family=jm.Gamma(), max_k=4).k.tolist() == [1, 2]


def test_separation_stays_finite(rng):
    covariates = rng.normal(size=(200, 2))
    fit = jm.fit(covariates[:, 0] > 0, 1, family=jm.Binomial(), covariates=covariates)
    assert np.isfinite(fit.mixture.coef).all()
    assert -0.01 < fit.log_likelihood <= 0


def test_the_pure_search_flags_what_the_host_refuses():
    x = drawn(CASES["binomial"], 300)[0]
    datasets = jnp.array([x, x + 0.5, x % 2], jnp.float32)
    trials = jnp.array([30, 30, 1.0])

    def select(x, trials):
        return jm.core.select(x, key=0, family=jm.Binomial(), trials=trials, max_k=3)

    found = jax.jit(jax.vmap(select))(datasets, trials)
    assert found.k.tolist() == [3, 0, 1]
    assert jm.Status.names(found.statuses[:, 1]).tolist()[1:] == ["invalid", "infeasible"]


def test_standard_errors_of_latent_classes():
    fit = jm.fit(drawn(CASES["categorical"], 1000)[0], 3, family=jm.Categorical())
    exact = fit.information().standard_errors["probabilities"]
    for method in "parametric", "nonparametric":
        errors = fit.bootstrap(60, method=method).standard_errors["probabilities"]
        assert np.median(errors / exact) == pytest.approx(1, abs=0.12)
    [profile] = [ax for ax in fit.plot(figure=Figure()).axes if ax.lines]
    np.testing.assert_allclose(profile.lines[1].get_ydata(), fit.mixture.probabilities[1].ravel())


def test_a_bootstrap_keeps_each_rows_offset_and_trials():
    x, given = drawn(CASES["binomial regression"], 400)
    fit = jm.fit(x, 3, family=jm.Binomial(), **given)
    exact = fit.information().standard_errors["coef"]
    for method in "parametric", "nonparametric":
        errors = fit.bootstrap(60, method=method).standard_errors["coef"]
        assert np.median(errors / exact) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("name", ["poisson", "von mises", "independent", "binomial regression"])
def test_plots(name):
    (x, given), mixture = drawn(CASES[name], 300), CASES[name].mixture
    assert jm.plots.overview(mixture, x, figure=Figure(), **given).axes
    ax = jm.plots.density(mixture, x, column=mixture.p - 1, ax=Figure().subplots(), **given)
    assert sum(
        bar.get_height() * (bar.get_width() if mixture.p == 1 else 1) for bar in ax.patches
    ) == pytest.approx(1)
    at, height = ax.lines[-1].get_data()
    assert (np.trapezoid(height, at) if name == "von mises" else height.sum()) == pytest.approx(
        1, abs=0.02
    )
    if mixture.p == 1:
        expected, found = (
            jm.plots.qq(mixture, x, ax=Figure().subplots(), **given).collections[0].get_offsets().T
        )
        assert np.median(np.array(abs(expected - found))) < 0.15


def test_the_command_line(tmp_path, monkeypatch, capsys):
    def run(command):
        code = main(command.split())
        return code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    centres = pd.read_csv(DATA / "betablocker.csv")
    centres.to_csv("centres.csv", index=False)
    model = "--response Deaths --covariates Treatment --trials Total --family binomial"
    code, out, _ = run(f"select centres.csv {model} --max-k 4 --json --save m.json --labels a.csv")
    found = json.loads(out)
    assert (code, found["labels"]["coef"][1]) == (0, "coef[TreatmentTreated]")
    assert found["orders"][0]["log_likelihood"] == pytest.approx(-261.5956, abs=1e-3)
    assert run("predict m.json centres.csv --labels b.csv")[0] == 0
    pd.testing.assert_frame_equal(pd.read_csv("a.csv"), pd.read_csv("b.csv"))
    centres.assign(Treatment="Placebo").to_csv("new.csv", index=False)
    assert "level 'Placebo'" in run("predict m.json new.csv")[2]

    ratings = pd.read_csv(DATA / "carcinoma.csv").map({1: "no", 2: "yes"}.get)
    ratings.to_csv("ratings.csv", index_label="id")
    code, out, err = run(
        "select ratings.csv --family categorical --max-k 4 --save m.json --plot p.png"
    )
    assert (code, "k = 3" in out, "-293.705" in out, "'id'" in err) == (0, True, True, True)
    assert run("predict m.json ratings.csv --labels b.csv")[0] == 0
    assert pd.read_csv("b.csv").component.nunique() == 3

    people = pd.DataFrame(drawn(CASES["independent"], 1000)[0], columns=["age", "visits", "area"])
    people.assign(area=people.area.map(dict(enumerate("NSW")))).to_csv("people.csv", index=False)
    columns = "age=gaussian visits=poisson area=categorical"
    code, out, _ = run(f"select people.csv --independent {columns} --max-k 4 --save m.json")
    assert (code, "k = 3" in out, "area.probabilities[W]" in out) == (0, True, True)
    assert run("predict m.json people.csv")[0] == 0


class Logistic(jm.CustomFamily):
    parameters = {"coef": (None, None), "width": (0, None)}
    covariates = 1

    def log_density(self, x, covariates, coef, width):
        return jax.scipy.stats.logistic.logpdf(x, coef[0] + covariates @ coef[1:], width)

    def sample(self, key, covariates, coef, width):
        return coef[0] + covariates @ coef[1:] + width * jax.random.logistic(key)


def test_a_custom_regression_with_concomitants(rng):
    coef, gate = np.array([[0, 2], [3, -1]]), np.array([[0, 0], [0.3, 1.5]])
    truth = jm.Mixture(Logistic(), [0.5, 0.5], coef=coef, width=[0.3, 0.4], gate=gate)
    u, z = rng.normal(size=(2, 500, 1))
    y = truth.sample(seed=0, covariates=u, concomitants=z)
    each = stats.logistic.pdf(y[:, None], coef[:, 0] + u * coef[:, 1], [0.3, 0.4])
    at_truth = np.log((special.softmax(gate[:, 0] + z * gate[:, 1], axis=1) * each).sum(1)).sum()
    fit = jm.fit(y, 2, family=Logistic(), covariates=u, concomitants=z)
    assert fit.n_parameters == 8
    assert 0 < fit.log_likelihood - at_truth < 15
    np.testing.assert_allclose(fit.mixture.coef, coef, atol=0.2)


class Dirichlet(jm.CustomFamily):
    parameters = {"alpha": (0, None)}
    shapes = {"alpha": (3,)}
    columns = 3

    def log_density(self, x, alpha):
        return jax.scipy.stats.dirichlet.logpdf(x, alpha)


def test_a_custom_family_with_a_vector_parameter(rng):
    alpha = np.array([[2, 10, 5], [12, 3, 3]])
    x = np.concatenate([rng.dirichlet(own, 300) for own in alpha])
    fit = jm.fit(x, 2, family=Dirichlet())
    np.testing.assert_allclose(fit.mixture.alpha, alpha, rtol=0.2)
    assert fit.information().standard_errors["alpha"].shape == (2, 3)


STUDY = """
n = [300]
replicates = 6
max_k = 2
losses = ["hellinger2"]

[truth]
family.name = "independent"
family.columns = {age = "gaussian", ill = "binomial:8", area = "categorical"}
weights = [0.5, 0.5]
age.loc = [30, 60]
age.scale = 5
ill.probability = [0.1, 0.6]
area.probabilities = [[0.7, 0.2, 0.1], [0.2, 0.3, 0.5]]
"""


def test_a_study_from_a_file_opens_again(tmp_path):
    (tmp_path / "study.toml").write_text(STUDY)
    study = jm.study(**study_file.read(tmp_path / "study.toml"), out=tmp_path / "out")
    assert (study.chosen().k == 2).all()
    opened = jm.load(tmp_path / "out")
    pd.testing.assert_frame_equal(opened.fits(), study.fits())
    assert opened.design.cells[0].plan.family == study.design.cells[0].plan.family


def test_draws_of_a_huge_rate_keep_their_spread():
    x = jm.Mixture(jm.Poisson(), [1], rate=[1e10]).sample(5000, seed=0)
    assert stats.kstest(x, stats.norm(1e10, 1e5).cdf).pvalue > 1e-3


def test_skewed_data_prefers_its_own_family_to_gaussians(rng):
    x = np.r_[rng.gamma(2, 1, 600), rng.gamma(40, 0.5, 400)]
    found = jm.select_many([x, x.round(1) + 0.1], family=[jm.Gaussian(), jm.Gamma()], max_k=4)
    assert [(each.family, each.k) for each in found] == [(jm.Gamma(), 2)] * 2


def test_a_gradient_fit_of_latent_classes_reaches_polca():
    ratings = pd.read_csv(DATA / "carcinoma.csv").assign(same=1)
    fit = jm.fit(ratings, 3, family=jm.Categorical(), estimator=jm.Gradient())
    assert (fit.log_likelihood, fit.n_parameters) == (pytest.approx(-293.705, abs=0.01), 23)


def test_the_likelihood_ratio_test_of_counts():
    result = jm.select(pd.read_csv(DATA / "death_notices.csv"), family=jm.Poisson(), max_k=4)
    assert result.lrt(39).k == 2

"""A uniform component for clutter, and rows whose component is known."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import optimize, special, stats

import jaxmix as jm
from jaxmix.cli import main

slow = pytest.mark.slow
CHEVRON = Path(__file__).with_name("data") / "chevron.csv"
CLUTTERED = jm.Mixture(jm.Gaussian(), [0.25, 0.75], [0, 4], [1, 0.5], noise=jm.Noise(0.2, -10, 10))


def test_a_mixture_with_noise_is_the_sum_of_its_parts(tmp_path):
    parts, weights = [stats.norm(), stats.norm(4, 0.5), stats.uniform(-10, 20)], [0.2, 0.6, 0.2]
    jm.save(tmp_path / "m.json", CLUTTERED)
    mixture, x = jm.load(tmp_path / "m.json"), np.array([-9, 0.3, 4.2])

    def cdf(at):
        return weights @ np.array([part.cdf(at) for part in parts])

    np.testing.assert_allclose(
        np.exp(mixture.log_prob(x)), weights @ np.array([part.pdf(x) for part in parts])
    )
    np.testing.assert_allclose(mixture.cdf(x), cdf(x))
    assert mixture.predict([*x, 1e3]).tolist() == [2, 0, 1, 2]
    assert mixture.mean() == pytest.approx(2.4)
    draws, labels = mixture.sample(5000, seed=0, return_labels=True)
    assert stats.kstest(draws, cdf).pvalue > 0.01
    assert np.mean(labels == 2) == pytest.approx(0.2, abs=0.02)


@slow
def test_chevron_reaches_mclust_and_its_noise_is_marked(tmp_path, capsys):
    """mclust 6.1.3 has −10525.5272 with 13 parameters, for noise of this volume."""
    targets = {
        name: str(tmp_path / f"out.{end}")
        for name, end in [("--labels", "csv"), ("--save", "json")]
    }
    flags = ["--columns", "x", "y", "--noise", "16021.8071", "--covariance", "full", "--max-k", "4"]
    assert main(["select", str(CHEVRON), *flags, *sum(targets.items(), ())]) == 0
    assert "Noise with weight" in capsys.readouterr().out
    found, rows = jm.load(targets["--save"]), pd.read_csv(targets["--labels"])
    assert found.fits[2].n_parameters == 13
    assert found.fits[2].log_likelihood > -10525.5272 - 0.01
    assert found.best.mixture.log_prob(rows).sum() == pytest.approx(found.best.log_likelihood)
    assert ((rows.set_aside == "noise") == (rows["class"] == "noise")).mean() > 0.9
    assert "and noise" in found.plot(rows, figure=Figure()).axes[1].get_title()


@slow
def test_noise_in_one_column_has_scipys_maximum_and_vanishes_from_clean_data():
    x, clean = CLUTTERED.sample(1000, seed=1), np.random.default_rng(0).normal(size=1000)
    found = jm.select_many([x, clean], noise=20.0, max_k=3)

    def loss(theta):
        own = stats.norm.logpdf(x, theta[:2, None], np.exp(theta[2:4, None]))
        joint = np.vstack([own, np.full(len(x), -np.log(20))])
        return -special.logsumexp(joint + special.log_softmax(theta[4:])[:, None], 0).sum()

    best = optimize.minimize(loss, [0, 4, 0, -0.7, 0, 1, 0])
    assert found.k[0] == 2
    assert found[0].best.log_likelihood == pytest.approx(-best.fun, abs=0.01)
    np.testing.assert_allclose(np.nansum(found.parameters["weights"], -1), 1)
    one = found[1].fits[1]
    assert (one.status, one.mixture.noise.weight) == ("converged", pytest.approx(0, abs=1e-3))
    with pytest.raises(ValueError, match="noise or labels"):
        one.bootstrap()


@slow
@pytest.mark.parametrize("family", [jm.Gaussian(), jm.Poisson()], ids=repr)
def test_labels_name_the_components_at_scipys_maximum(family):
    rng, is_normal = np.random.default_rng(0), family == jm.Gaussian()
    classes = rng.choice(2, 3000, p=[0.3, 0.7])
    means = np.array([12, 6])[classes]  # The first is the higher, so no sorting would give this.
    x = rng.normal(means, 2.5) if is_normal else rng.poisson(means)
    labels = np.where(np.arange(3000) < 40, classes, -1)

    def loss(theta):
        loc, scale = theta[:2, None], np.exp(theta[2:4, None])
        own = stats.norm.logpdf(x, loc, scale) if is_normal else stats.poisson.logpmf(x, loc)
        joint = own + special.log_softmax(theta[4:])[:, None]
        return -np.where(labels < 0, special.logsumexp(joint, 0), joint[labels, range(3000)]).sum()

    found = jm.select(x, labels=labels, family=family, max_k=3)
    assert (found.k, found.fits[1].status) == (2, "infeasible")
    assert "k must be at least 2" in found.fits[1].reason
    best = optimize.minimize(loss, [12, 6, 1, 1, 0, 1])
    assert found.best.log_likelihood == pytest.approx(-best.fun, abs=0.01)
    assert found.best.mixture.predict([15, 3]).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"noise": -1.0}, "positive volume"),
        ({"noise": True, "family": jm.Poisson()}, "Gaussian or t"),
        ({"noise": True, "family": jm.Laplace()}, "Gaussian or t"),
        ({"noise": True, "concomitants": np.arange(30.0) % 4}, "no concomitants"),
        ({"labels": np.full(30, 0.5)}, "labels is 0.5 in row 0"),
        ({"labels": [0, 1]}, "labels has 2 rows"),
        ({"labels": np.zeros(30), "noise": True}, "labels= takes no"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        jm.fit(np.arange(30.0), 2, **options)

"""An order is left short only if the criterion cannot choose it, and then it says so."""

import numpy as np
import pytest
from scipy import stats

import jaxmix as jm
from bench import maxima
from bench.densities import MARRON_WAND, TWO_NORMALS, TWO_SPHERES

SEED = 1414
DATA = maxima.draws(TWO_NORMALS, 400, 8, SEED)


class Last(jm.Criterion):
    def score(self, evidence):
        return -evidence.orders + 0 * evidence.log_likelihoods


class Patchy(jm.BIC):
    def score(self, evidence):
        return np.where(evidence.orders == 2, np.nan, super().score(evidence))


def test_the_order_after_the_leader_converges_and_later_ones_say_pruned():
    pruned, full = (jm.select_many(DATA, prune=each) for each in (True, False))
    is_short = pruned.statuses == "pruned"
    assert is_short[:, -1].all()
    assert not is_short[pruned.orders <= pruned.k[:, None] + 1].any()
    assert "pruned" not in full.statuses
    np.testing.assert_allclose(pruned.log_likelihoods[~is_short], full.log_likelihoods[~is_short])
    assert "prune=False" in pruned[0].fits[9].reason


def test_a_pruned_fit_has_the_likelihood_that_it_reports():
    fit = jm.select(DATA[0]).fits[9]
    density = stats.norm.pdf(DATA[0][:, None], fit.mixture.loc, fit.mixture.scale)
    assert fit.status == "pruned"
    assert fit.log_likelihood == pytest.approx(np.log(density @ fit.mixture.weights).sum())


@pytest.mark.parametrize(
    "options",
    [
        {"criterion": jm.AIC()},
        {"criterion": jm.SBIC()},
        {"criterion": jm.SlopeHeuristic()},
        {"criterion": jm.BIC(alpha=lambda k, dim: k)},
        {"criterion": Last()},
        {"estimator": jm.EM(tol=0.01)},
    ],
    ids=str,
)
def test_what_may_read_the_high_orders_prunes_nothing(options):
    assert "pruned" not in {fit.status for fit in jm.select(DATA[0], **options).fits.values()}


def test_choose_finishes_what_it_needs_from_a_copy_of_the_data():
    datasets = [x.copy() for x in DATA[:3]]
    one, many = jm.select(datasets[0]), jm.select_many(datasets)
    for x in datasets:
        x[:] = 0
    expected = jm.select_many(DATA[:3], criterion=Last()).log_likelihoods
    np.testing.assert_allclose(many.choose(Last()).log_likelihoods, expected, atol=1e-6)
    np.testing.assert_allclose(one.choose(Last()).log_likelihoods, expected[0], atol=1e-6)
    assert one.choose(jm.PanIC()).fits[9].status == one.fits[9].status == "pruned"


def test_a_nan_score_is_never_chosen_and_never_silent():
    with pytest.warns(UserWarning, match=r"NaN for k in \[2\]"):
        assert jm.select(DATA[0], criterion=Patchy()).k == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("truth", "n", "sets"),
    [(TWO_NORMALS, 200, 100), (MARRON_WAND["strongly skewed"], 1000, 50), (TWO_SPHERES, 1000, 20)],
    ids=["two normals", "skewed", "three columns"],
)
def test_pruning_changes_no_criterions_choice(truth, n, sets):
    shares = np.array(list(maxima.agreements(truth, n, sets, SEED)))
    assert stats.binom.cdf(round(shares.min() * sets), sets, 0.99) > 0.02


@pytest.mark.slow
def test_in_long_data_the_order_after_the_leader_stops_short_and_faint_components_are_found():
    """Half of the rows are about 1.4 times as wide, which gains about five times BIC's charge."""
    datasets = np.random.default_rng(SEED).normal(size=(24, 30_000, 2))
    datasets[:, :15_000] *= 1.4
    found = jm.select_many(datasets, family=jm.Gaussian(), max_k=5)
    is_found = found.k == 2
    assert is_found.mean() >= 0.9
    assert set(found.statuses[is_found, 1]) == {"converged"}
    assert "pruned" in found.statuses[is_found, 2]

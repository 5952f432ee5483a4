"""Each criterion against its formula, a published table or a direct solution."""

import math

import jax
import numpy as np
import pytest
from scipy import optimize, stats

import jaxmix as jm
from jaxmix.criteria import Evidence, chosen_orders

ORDERS = np.arange(1, 8)
DIMS = 3 * ORDERS - 1
N = 500
LOG_LIKELIHOODS = np.array([-760, -731, -724.5, -722, -719.8, -716.9, -715])
EVIDENCE = Evidence(ORDERS, DIMS, np.array(N), LOG_LIKELIHOODS, 20.0 * (ORDERS - 1))
CRITERIA = [jm.AIC(), jm.EpsBIC(), jm.NuBIC(), jm.PanIC(), jm.ICL(), jm.SBIC(), jm.SlopeHeuristic()]

# Table 1 of "Modifications of the BIC for order selection in finite mixture models": the ratio of
# each penalty to BIC's at n = 10, 100, …, 10¹⁰.
TABLE_1 = {
    jm.EpsBIC(0.1): [1.09, 1.16, 1.21, 1.25, 1.28, 1.30, 1.32, 1.34, 1.35, 1.37],
    jm.EpsBIC(0.05): [1.04, 1.08, 1.10, 1.12, 1.13, 1.14, 1.15, 1.16, 1.16, 1.17],
    jm.EpsBIC(0.02): [1.02, 1.03, 1.04, 1.05, 1.05, 1.05, 1.06, 1.06, 1.06, 1.06],
    jm.EpsBIC(0.01): [1.01, 1.02, 1.02, 1.02, 1.02, 1.03, 1.03, 1.03, 1.03, 1.03],
    jm.EpsBIC(1): [2.30, 4.61, 6.91, 9.21, 11.51, 13.82, 16.12, 18.42, 20.72, 23.03],
    jm.NuBIC(1): [2.30, 4.61, 6.91, 9.21, 11.51, 13.82, 16.12, 18.42, 20.72, 23.03],
    jm.NuBIC(2): [1.00, 1.53, 1.93, 2.22, 2.44, 2.63, 2.78, 2.91, 3.03, 3.14],
    jm.NuBIC(3): [1.00, 1.00, 1.00, 1.00, 1.00, 1.00, 1.02, 1.07, 1.11, 1.14],
    jm.NuBIC(4): [1.00] * 10,
}


def with_log_likelihoods(values, n=N):
    values = np.asarray(values, float)
    return EVIDENCE._replace(log_likelihoods=values, n=np.broadcast_to(n, values.shape[:-1]))


@pytest.mark.parametrize("criterion", TABLE_1, ids=str)
def test_table_1(criterion):
    n = 10.0 ** np.arange(1, 11)
    ratios = criterion.penalty(2, 5, n) / jm.BIC().penalty(2, 5, n)
    assert ratios.round(2).tolist() == TABLE_1[criterion]


LOG_N = math.log(N)


@pytest.mark.parametrize(
    ("make", "options", "n_times_rate"),
    [
        (jm.AIC, {}, 2),
        (jm.AIC, {"a": 1.5}, 3),
        (jm.BIC, {}, LOG_N),
        (jm.EpsBIC, {}, LOG_N**1.02),
        (jm.NuBIC, {}, LOG_N),
        (jm.NuBIC, {"nu": 2}, math.log(LOG_N) * LOG_N),
        (jm.PanIC, {}, math.sqrt(N * math.log(LOG_N))),
        (jm.PanIC, {"nu": 1}, math.sqrt(N * LOG_N)),
        (jm.PanIC, {"form": "linear"}, math.sqrt(N) * math.log(LOG_N)),
    ],
)
@pytest.mark.parametrize(
    ("alpha", "values"),
    [
        ("dim/2", DIMS / 2),
        ("dim^2/2", DIMS**2 / 2),
        ("k", ORDERS),
        ("k^2", ORDERS**2),
        (lambda k, dim: k * math.log(dim), ORDERS * np.log(DIMS)),
    ],
)
def test_penalised_scores(make, options, n_times_rate, alpha, values):
    expected = -2 * LOG_LIKELIHOODS + 2 * values * n_times_rate
    np.testing.assert_allclose(make(**options, alpha=alpha).scores(EVIDENCE), expected, rtol=1e-13)


def test_icl_adds_twice_the_entropy_to_bic():
    expected = -2 * LOG_LIKELIHOODS + DIMS * LOG_N + 40 * (ORDERS - 1)
    np.testing.assert_allclose(jm.ICL().scores(EVIDENCE), expected, rtol=1e-13)


def sbic_by_root_finding(log_likelihoods, phi):
    """Drton and Plummer's equations, for components of two parameters, one order at a time."""
    marginals = {}
    for i, log_likelihood in log_likelihoods.items():
        terms = {
            j: math.exp(log_likelihood) * N ** -(min(3 * j - 1 + phi * (i - j), 2 * i + j - 1) / 2)
            for j in [*marginals, i]
        }

        def balance(log_own, i=i, terms=terms):
            own = math.exp(log_own)
            return sum((own - term) * (marginals | {i: own})[j] for j, term in terms.items())

        marginals[i] = math.exp(optimize.brentq(balance, -200, 100, xtol=1e-13))
    return -2 * np.log(list(marginals.values()))


@pytest.mark.parametrize(("phi", "used"), [(None, 1.5), (1, 1), (0.5, 0.5), (9, 9)])
@pytest.mark.parametrize("absent", [[], [0], [2, 6]])
def test_sbic_solves_its_equations(phi, used, absent):
    values = LOG_LIKELIHOODS + 760
    values[absent] = np.nan
    fitted = np.isfinite(values)
    expected = sbic_by_root_finding(dict(zip(ORDERS[fitted], values[fitted], strict=True)), used)
    scores = jm.SBIC(phi=phi).scores(with_log_likelihoods(values))
    np.testing.assert_allclose(scores[fitted], expected, atol=1e-9)


def test_sbic_survives_likelihoods_that_are_far_apart():
    values = -1e7 + np.array([-3e5, -1e5, 0, 1, 2, 3, 4])
    sbic, bic = (c.scores(with_log_likelihoods(values)) for c in (jm.SBIC(), jm.BIC()))
    # An order that dwarfs those below is regular, and a surplus component costs less.
    np.testing.assert_allclose(sbic[:3], bic[:3], rtol=1e-14)
    assert (sbic[2] < sbic[3:]).all() and (sbic[3:] < bic[3:]).all()


@pytest.mark.parametrize(("absent", "on_line"), [([], [3, 4, 5, 6]), ([4, 6], [2, 3, 5])])
def test_the_slope_is_theil_and_sens_over_the_upper_half(absent, on_line):
    values = LOG_LIKELIHOODS.copy()
    values[absent] = np.nan
    slope = stats.theilslopes(values[on_line], DIMS[on_line]).slope
    expected = np.nan_to_num(-2 * values + 4 * slope * DIMS, nan=np.inf)
    np.testing.assert_allclose(jm.SlopeHeuristic().scores(with_log_likelihoods(values)), expected)


@pytest.mark.parametrize("top", [0, np.nan], ids=["flat", "unfitted"])
def test_without_a_slope_the_heuristic_is_aic(top):
    evidence = with_log_likelihoods([-30, -1, 0, top, top, top, top])
    np.testing.assert_allclose(jm.SlopeHeuristic().scores(evidence), jm.AIC().scores(evidence))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("criterion", CRITERIA, ids=str)
def test_a_batch_is_scored_as_its_members_are(criterion):
    rng = np.random.default_rng(0)
    values = rng.exponential(8, (2, 6, 7)).cumsum(-1) - 900
    values[rng.random(values.shape) < 0.2] = np.nan
    n = rng.integers(20, 5000, (2, 6))
    values[0, 0], n[0, 0] = np.nan, 0
    scores = criterion.scores(with_log_likelihoods(values, n))
    for at in np.ndindex(n.shape):
        alone = criterion.scores(with_log_likelihoods(values[at], n[at]))
        np.testing.assert_allclose(scores[at], alone)
    np.testing.assert_array_equal(scores == np.inf, np.isnan(values))
    assert not np.isnan(scores).any()
    assert chosen_orders(ORDERS, scores)[0, 0] == 0


def test_a_tie_goes_to_the_smaller_order():
    assert chosen_orders(ORDERS, np.array([5, 3, 3, 4, np.inf, 3, 9])) == 2


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: jm.BIC(alpha="dim"), "alpha must be one of"),
        (lambda: jm.AIC(a=0), "a must be a positive"),
        (lambda: jm.EpsBIC(-0.1), "epsilon must be a positive"),
        (lambda: jm.NuBIC(1.5), "nu must be a whole number"),
        (lambda: jm.PanIC(form="square"), "form must be"),
        (lambda: jm.SBIC(phi=math.nan), "phi must be a positive"),
        (lambda: jm.SlopeHeuristic(least=-1), "least must be a positive"),
        (lambda: jm.SlopeHeuristic().check(ORDERS[:3]), "at least 4 orders.*Raise max_k"),
    ],
)
def test_bad_settings_are_named(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


def test_a_criterion_prints_as_its_call():
    assert str(jm.EpsBIC(0.1, alpha="k")) == "EpsBIC(0.1, alpha='k')"
    assert str(jm.SBIC()) == "SBIC()"


@pytest.mark.slow
@pytest.mark.parametrize("criterion", [jm.SBIC(), jm.SlopeHeuristic(), jm.ICL()], ids=str)
def test_the_choice_of_family_and_order(criterion):
    rng = np.random.default_rng(0)
    datasets = rng.laplace(size=(20, 1000)) + np.repeat([0, 12], 500)
    many = jm.select_many(datasets, family=[jm.Gaussian(), jm.Laplace()], max_k=6).choose(criterion)
    assert np.mean((many.k == 2) & [family == jm.Laplace() for family in many.families]) >= 0.7
    assert [(one.family, one.k) for one in many] == list(zip(many.families, many.k, strict=True))


@pytest.mark.parametrize("criterion", CRITERIA, ids=str)
def test_criteria_can_be_traced(criterion):
    def scores(n, log_likelihoods, entropies):
        return criterion.scores(Evidence(ORDERS, DIMS, n, log_likelihoods, entropies))

    evidence = with_log_likelihoods(np.where(ORDERS == 7, np.nan, LOG_LIKELIHOODS))
    traced = jax.jit(scores)(float(N), evidence.log_likelihoods, evidence.entropies)
    np.testing.assert_allclose(traced, criterion.scores(evidence), rtol=1e-5)

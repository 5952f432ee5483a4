"""With no option set, the answer is right on ordinary, awkward data."""

import numpy as np
import pytest
from scipy import optimize, stats

import jaxmix as jm
from bench.cases import CASES, FAMILIES, clusters, noise_of, pair

SEED = 2718


def families(quick=("Gaussian",)):
    return [
        pytest.param(family, id=name, marks=() if name in quick else pytest.mark.slow)
        for name, family in FAMILIES.items()
    ]


def noise(family=FAMILIES["Gaussian"]):
    return noise_of(family, np.random.default_rng(SEED))


@pytest.mark.slow
@pytest.mark.parametrize("family", families())
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_right_order(case, family):
    if not case.applies_to(family):
        pytest.skip("The case is not posed for this family.")
    replicates = 12 if case.multivariate or "n = 100,000" in case.name else 100
    chosen = jm.select_many(case.datasets(family, replicates, SEED), family=family).k
    # One t with about 2 degrees of freedom explains the five points well enough to win at times.
    rate = 0.85 if family == jm.StudentT() and case.name == "95 points and 5 at 8" else case.rate
    # Fails if the rate is significantly below the promised one; `bench` measures it closely.
    assert stats.binom.cdf((chosen == case.k).sum(), replicates, rate) > 0.1


@pytest.mark.parametrize("family", families())
@pytest.mark.parametrize(("stretch", "shift"), [(1e-5, 0), (1, 1e9), (1e100, 0)])
def test_units_only_shift_the_likelihood(family, stretch, shift):
    x = pair(noise(family))
    base, moved = (jm.select(each, family=family) for each in (x, x * stretch + shift))
    assert moved.k == base.k == 2
    expected = base.best.log_likelihood - len(x) * np.log(stretch)
    assert moved.best.log_likelihood == pytest.approx(expected, abs=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("far", [1e5, 1e11])
def test_distant_clusters_keep_their_scales(far):
    x = clusters(noise(), (40, 0, 1), (30, 10, 1), (30, far, 1))
    parts = np.split(x, [40, 70])
    np.testing.assert_allclose(jm.select(x).best.mixture.scale, [p.std() for p in parts], rtol=1e-3)


@pytest.mark.slow
def test_distant_clusters_in_two_columns():
    x = noise()(150, 2) + np.repeat([[0, 0], [10, 0], [1e5, 1e5]], 50, axis=0)
    best = jm.select(x, family=jm.Gaussian()).best
    expected = [np.cov(part.T, bias=True) for part in np.split(x, 3)]
    np.testing.assert_allclose(best.mixture.covariance, expected, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_overlapping_components_converge(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=5000) + 2 * (rng.random(5000) < 0.2)

    def loss(v):
        return -np.log(stats.norm.pdf(x[:, None], v[1:3], v[3:]) @ [v[0], 1 - v[0]]).sum()

    box = [(0.01, 0.99), (-9, 9), (-9, 9), (0.1, 9), (0.1, 9)]
    top = optimize.minimize(loss, [0.8, 0, 2, 1, 1], bounds=box, tol=1e-14)
    assert jm.select(x).fits[2].log_likelihood > -top.fun - 0.01


@pytest.mark.parametrize("family", families())
def test_ties_are_an_atom(family):
    rest = noise(family)(200)
    result = jm.select(np.r_[np.full(15, 6.0), rest], family=family)
    assert result.k == 1
    assert result.atoms == (jm.Atom(6.0, 15 / 215),)
    expected = jm.select(rest, family=family).best.log_likelihood
    expected += 15 * np.log(15 / 215) + 200 * np.log(200 / 215)
    assert result.best.log_likelihood == pytest.approx(expected)
    assert "Atom at 6" in repr(result)


@pytest.mark.slow
def test_atoms_inside_the_data_and_in_two_columns():
    z = noise()
    assert [a.value for a in jm.select(np.r_[z(300), [0.0] * 40, [1.0] * 9]).atoms] == [0, 1]
    result = jm.select(np.r_[z(200, 2), [[0.0, 1.0]] * 15])
    assert (result.k, result.atoms[0].value.tolist()) == (1, [0, 1])


@pytest.mark.parametrize("family", families())
@pytest.mark.parametrize("outliers", [[100], [1e12], [-1e4, 300, 1e7]])
def test_gross_outliers_are_set_aside(family, outliers):
    x = pair(noise(family))
    clean, result = jm.select(x, family=family), jm.select(np.r_[x, outliers], family=family)
    assert result.outliers == tuple(range(200, 200 + len(outliers)))
    np.testing.assert_allclose(result.best.mixture.loc, clean.best.mixture.loc, atol=1e-6)
    assert "outliers" in repr(result)


@pytest.mark.slow
def test_an_outlier_across_the_grain_of_two_columns():
    x = (noise()(200, 2) + np.repeat([[0, 0], [8, 0]], 100, axis=0)) @ [[1, 1], [0, 0.01]]
    result = jm.select(np.r_[x, [[2, 6]]])
    assert (result.k, result.outliers) == (2, (200,))


def test_heavy_tails_are_not_outliers():
    many = jm.select_many(np.random.default_rng(SEED).standard_t(2, (100, 200)))
    assert sum(bool(result.outliers) for result in many) <= 5


@pytest.mark.slow
@pytest.mark.parametrize(("x", "most"), [([0, 1] * 50, 1), ([1.0, 2.5, 2.7, 9.1, 4.0], 2)])
def test_orders_without_enough_rows_are_infeasible(x, most):
    result = jm.select(x)
    assert result.fits[1].mixture.scale == pytest.approx(np.std(x))
    for k, fit in result.fits.items():
        assert (fit.status == "infeasible") == (k > most) == (fit.mixture is None)
    assert "distinct rows" in result.fits[9].reason
    with pytest.raises(jm.DataError, match="distinct rows"):
        jm.fit(x, most + 1)


@pytest.mark.slow
@pytest.mark.parametrize("far", [1e3, 1e30])
def test_a_stranded_init_leaves_no_empty_component(far):
    init = jm.Mixture(jm.Gaussian(), [0.5, 0.5], [4, far], [1, 1])
    fit = jm.fit(pair(noise()), 2, init=init)
    np.testing.assert_allclose(fit.mixture.weights, 0.5, atol=0.01)

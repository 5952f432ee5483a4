"""The fourteen covariance structures, alone and compared."""

import functools
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.spatial.transform import Rotation
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score

import jaxmix as jm
from bench import structures
from jaxmix.compat import enable_x64
from jaxmix.families.elliptical.decomposition import Chosen
from jaxmix.families.elliptical.structure import STRUCTURES
from jaxmix.search.plan import Plan

slow = pytest.mark.slow
MCLUST = pd.read_csv(Path(__file__).with_name("data") / "mclust_covariance_models.csv")


def table(name):
    return jm.data.load(name).drop(columns="label", errors="ignore")


def spelled_out(code, numbers, k=3, p=3):
    """3 × 3 matrices of that structure, from more numbers than it needs."""
    volume, shape, angles = np.split(numbers.reshape(k, -1), [1, 1 + p], axis=1)
    volume, shape, angles = (
        {"I": 0 * part, "E": part[[0] * k], "V": part}[letter]
        for letter, part in zip(code, (volume, shape, angles), strict=True)
    )
    axes = Rotation.from_rotvec(angles).as_matrix()
    return axes * np.exp(volume + shape - shape.mean(1, keepdims=True))[:, None] @ axes.mT


def assert_has_structure(code, matrices):
    values = np.linalg.eigvalsh(matrices)
    if code[2] == "I":
        values = np.diagonal(matrices, axis1=1, axis2=2)
        np.testing.assert_allclose(matrices, values[:, None] * np.eye(values.shape[1]), atol=1e-12)
    volumes = stats.gmean(values, 1)
    shapes = values / volumes[:, None]
    if code[0] == "E":
        np.testing.assert_allclose(volumes, volumes[0], 1e-5)
    if code[1] != "V":
        np.testing.assert_allclose(shapes / (shapes[0] if code[1] == "E" else 1), 1, 1e-5)
    if code[2] == "E":  # Matrices share their axes if and only if they commute.
        products = matrices @ matrices[0]
        np.testing.assert_allclose(products, products.mT, 0, 1e-5 * abs(products).max())


def test_a_code_and_its_name_are_one_family():
    assert jm.Gaussian("VVV") == jm.Gaussian()
    assert jm.Gaussian("eei") == jm.Gaussian("diagonal", tied=True)
    assert repr(jm.StudentT(5, "VVE")) == "StudentT(df=5, covariance='VVE')"
    with pytest.raises(ValueError, match="one of the codes EII"):
        jm.Gaussian("VVX")
    with pytest.raises(ValueError, match="leave out tied"):
        jm.Gaussian("VVE", tied=True)


def test_parameter_counts_are_mclusts():
    for name, code, k, _, expected in MCLUST.itertuples(index=False):
        plan = Plan(jm.Gaussian(code), jm.EM(), k, k)
        assert plan.n_parameters(({"iris": 4, "faithful": 2}[name], 0, 0)) == [expected]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"bounds": jm.Bounds(scale=(0.1, 9))}, "no bounds on the scale"),
        ({"truncation": (0, None)}, "no truncation"),
        ({"estimator": jm.Gradient()}, r"only by jm\.EM"),
    ],
)
def test_what_a_curved_structure_cannot_take_is_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        jm.fit(table("faithful"), 2, family=jm.Gaussian("VVE"), **options)


@jax.jit
def _step(index, unit, *arguments):
    return Chosen(tuple(STRUCTURES.values()), index, unit).roots(*arguments)


@pytest.mark.parametrize("code", STRUCTURES)
def test_steps_descend_to_a_minimum_that_scipy_cannot_better(code):
    rng, count, unit = np.random.default_rng(1), np.array([30.0, 50, 20]), np.array([0.5, 1, 3])
    scatter = np.array([stats.wishart(n, np.diag([1, 2, 5])).rvs(random_state=rng) for n in count])

    def cost(matrices):
        traces = np.trace(np.linalg.solve(matrices, scatter), axis1=1, axis2=2)
        return count @ np.linalg.slogdet(matrices)[1] + traces.sum()

    # A fourth component is padding, and must have no say.
    given = np.r_[scatter / np.outer(unit, unit), np.zeros((1, 3, 3))], np.r_[count, 1e-10]
    root, costs = np.tile(np.diag(1 / unit), (4, 1, 1)), []
    with enable_x64(True):
        for _ in range(60):
            root = np.asarray(_step([*STRUCTURES].index(code), unit, *given, root, given[1] > 1))
            costs.append(cost(matrices := (root @ root.mT)[:3] * np.outer(unit, unit)))
    assert_has_structure(code, matrices)
    assert np.diff(costs).max() < 1e-9
    best = optimize.minimize(
        lambda numbers: cost(spelled_out(code, numbers)), np.zeros(21), tol=1e-3
    )
    assert costs[-1] == pytest.approx(best.fun, abs=1e-4)


@functools.cache
def in_full(name):
    return jm.select(table(name), max_k=3, prune=False)


@pytest.mark.parametrize("name", ["faithful", pytest.param("iris", marks=slow)])
def test_every_structure_reaches_mclust_and_all_that_it_contains(name):
    found = in_full(name).candidates
    for _, code, k, expected, _ in MCLUST.query("dataset == @name and k <= 3").to_numpy():
        fit = found[jm.Gaussian(code)][k]
        assert fit.status == "converged"
        assert fit.log_likelihood > expected - 0.01
        assert fit.mixture.log_prob(table(name)).sum() == pytest.approx(fit.log_likelihood)
        assert_has_structure(code, fit.mixture.scale_matrix)
        for inner in filter(STRUCTURES[code].contains, STRUCTURES.values()):
            assert fit.log_likelihood >= found[jm.Gaussian(inner.code)][k].log_likelihood - 1e-9


def test_pruning_changes_no_choice_and_prints_the_best_few():
    pruned, full = jm.select(table("faithful"), max_k=3), in_full("faithful")
    assert (pruned.family, pruned.k) == (jm.Gaussian("EEE"), 3)  # As mclust's vignette has it.
    assert "pruned" in pruned.to_frame().status.tolist()
    assert "The best 6 of 42 candidates" in repr(pruned)
    assert len(repr(pruned).splitlines()) < 25
    many = jm.select_many([table("faithful")], max_k=3)
    for criterion in jm.AIC(), jm.ICL(), jm.BIC(alpha="dim^2/2"):
        expected = full.choose(criterion).scores.min()
        for found in pruned.choose(criterion), many.choose(criterion)[0]:
            assert found.scores.min() == pytest.approx(expected, abs=0.01)
            assert found.status == "converged"


@slow
def test_one_structure_alone_and_its_standard_errors():
    """Far apart, each class has the information of its own rows, whose variances along the common
    axes have the standard error variance · √(2 / n).
    """
    rng, n, variances = np.random.default_rng(0), 20_000, np.array([[9, 1], [0.25, 4]])
    x = np.concatenate(
        [rng.normal(50 * j, np.sqrt(own), (n, 2)) for j, own in enumerate(variances)]
    )
    fit = jm.fit(x, 2, family=jm.Gaussian("VVE"))
    assert_has_structure("VVE", fit.mixture.scale_matrix)
    errors = fit.information().standard_errors["scale_matrix"]
    expected = variances * np.sqrt(2 / n)
    np.testing.assert_allclose(np.diagonal(errors, axis1=1, axis2=2), expected, 0.04)
    gaps = np.diff(variances)[:, 0]
    angle = (n * gaps**2 / variances.prod(1)).sum() ** -0.5
    np.testing.assert_allclose(errors[:, 0, 1], abs(gaps) * angle, 0.04)


@slow
def test_t_components_with_missing_cells_share_a_search():
    rng = np.random.default_rng(0)
    x = np.concatenate(
        [
            stats.multivariate_t(loc, size * np.array([[2, 1], [1, 1]]), 5).rvs(240, rng)
            for loc, size in [([0, 0], 1), ([0, 20], 6)]
        ]
    )
    x[::20, 0] = np.nan
    codes = "EEE", "VEE", "VVE", "VVI"
    found = jm.select(x, family=[jm.StudentT(5, code) for code in codes], max_k=3)
    assert (found.family, found.k) == (jm.StudentT(5, "VEE"), 2)
    for code, each in zip(codes, found.by_family.values(), strict=True):
        assert each.status == "converged"
        assert_has_structure(code, each.fits[2].mixture.scale_matrix)


@slow
@pytest.mark.parametrize("has_float64", [True, False])
@pytest.mark.sweep(2)
def test_an_accelerator_finds_the_same(pretend, has_float64):
    expected = jm.select(table("faithful"), max_k=3)
    pretend(has_float64=has_float64)
    found = jm.select(table("faithful"), max_k=3)
    assert found.family == expected.family
    assert found.scores.min() == pytest.approx(expected.scores.min(), abs=0.01)


@slow
@pytest.mark.parametrize("case", structures.CASES, ids=lambda case: case.name)
def test_the_default_finds_the_right_order(case):
    assert stats.binom.cdf(case.right(24, seed=15), 24, 0.95) > 0.02


@slow
def test_wine_has_its_three_cultivars():
    x, cultivar = load_wine(return_X_y=True)
    found = jm.select(x, criterion=jm.BIC())
    assert found.scores.min() < 6849.4
    assert adjusted_rand_score(cultivar, found.best.mixture.predict(x)) > 0.9
    assert max(map(len, repr(found).splitlines())) <= 100

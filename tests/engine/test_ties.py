"""Ties are cells of a grid, limits, missing cells or atoms, and no ordinary row is lost."""

from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.datasets import load_wine

import jaxmix as jm
from bench import ties
from jaxmix.host.inputs import as_dataset
from jaxmix.host.policy import Policy
from jaxmix.host.screening import screen
from jaxmix.search.plan import Plan
from jaxmix.search.ties import is_unearned
from jaxmix.sklearn import MixtureModel

slow = pytest.mark.slow


class Logistic(jm.CustomFamily):
    parameters = {"centre": (None, None), "width": (0, None)}

    def log_density(self, x, centre, width):
        z = (x - centre) / width
        return -z - 2 * jnp.logaddexp(0, -z) - jnp.log(width)


@pytest.fixture
def rng():
    return np.random.default_rng(13)


def screened(x, **options):
    data = as_dataset(x)
    return screen(data, Policy.of(Plan.of(1, 9, **options), data.widths), None)


@slow
@pytest.mark.parametrize("case", ties.CASES, ids=lambda case: case.draw.__name__)
def test_the_default_answer_is_right(case):
    assert case.right(30, seed=13) >= 27


def largest_share_of_one_value(mixture, x):
    joint = mixture.weights * stats.norm.pdf(x[:, None], mixture.loc, mixture.scale)
    values, counts = np.unique(x, return_index=True, return_counts=True)[1:]
    rows = (joint / joint.sum(1, keepdims=True))[values] * counts[:, None]
    return (rows.max(0) / rows.sum(0)).max()


@slow
def test_no_component_lies_on_the_zeros_of_log_counts(rng):
    datasets = [ties.tagged_counts(rng) for _ in range(20)]
    for x, found in zip(datasets, jm.select_many(datasets), strict=True):
        assert found.k > 1
        assert largest_share_of_one_value(found.best.mixture, x) < 5 / 6


@slow
def test_nor_on_the_zeros_of_a_long_column_with_many_other_values(rng):
    x = np.r_[np.concatenate([ties.tagged_counts(rng) for _ in range(4)]), rng.normal(9, 1, 5000)]
    assert largest_share_of_one_value(jm.select(x).best.mixture, x) < 5 / 6


@slow
def test_a_cluster_that_another_column_sets_apart_may_lie_on_one_value(rng):
    def draw():
        counts = rng.poisson(np.repeat([0.05, 2, 20], [100, 200, 200]))
        return np.c_[counts, rng.normal(np.repeat([0, 8, 16], [100, 200, 200]))]

    for found in jm.select_many([draw() for _ in range(10)], family=jm.Gaussian()):
        assert abs(found.best.mixture.loc - [0, 0]).sum(1).min() < 0.6


@slow
def test_none_lies_on_a_heap_of_zeros_beside_another_column(rng):
    def draw():
        counts = rng.geometric(1 / 40, 1000) * (rng.random(1000) > 0.085)
        return np.c_[counts, rng.normal(size=1000)]

    found = jm.select_many([draw() for _ in range(20)], family=jm.Gaussian())
    narrowest = [np.sqrt(each.best.mixture.covariance[:, 0, 0].min()) for each in found]
    assert np.mean(np.less(narrowest, 0.7)) <= 0.1


@pytest.mark.parametrize(
    ("gain", "charge", "expected"), [(110, 100, True), (111, 100, False), (1, 0, False)]
)
def test_a_charged_order_must_also_pay_for_its_parameters(gain, charge, expected):
    """Three more of them cost 1.5 log 1,000 = 10.4."""
    orders, options = np.array([1, 2]), SimpleNamespace(n_parameters=np.array([2, 5]))
    search = SimpleNamespace(orders=orders, asked_orders=orders, min_k=1)
    problem = SimpleNamespace(n=1000.0, options=options)
    found = is_unearned(search, problem, jnp.array([0.0, gain]), jnp.array([0.0, charge]))
    assert found.tolist() == [False, expected]


def test_a_column_with_more_values_than_a_scale_of_0_to_10_can_have_a_block():
    for top, atoms in (10, []), (11, [0]):
        x = np.r_[np.zeros(500), np.arange(1.0, top + 1).repeat(20)]
        assert [atom.value for atom in screened(x).findings.atoms] == atoms


def test_a_far_value_is_an_atom_although_others_are_as_common(rng):
    x = np.r_[np.rint(rng.normal(50, 10, 1000)), [120] * 10]
    assert [atom.value for atom in screened(x).findings.atoms] == [120]


def test_zeros_three_times_as_common_as_ones_are_an_atom(rng):
    x = np.r_[np.zeros(90), np.arange(1.0, 31).repeat(np.arange(30, 0, -1))]
    assert [atom.value for atom in screened(x).findings.atoms] == [0]
    assert screened(x[60:]).findings.atoms == ()


def test_a_busy_value_has_the_cell_of_its_gap(rng):
    rows, _ = screened(np.r_[np.arange(100.0), np.arange(110.0, 200, 10)].repeat(6))
    widths = dict(zip(rows.x[:, 0], np.sqrt(12 * rows.jitter[0]), strict=True))
    assert (widths[50], widths[150]) == pytest.approx((1, 10))


def test_an_end_block_is_a_limit_where_the_rest_stops_short(rng):
    for _ in range(20):
        [top] = screened(ties.saturated(rng)).findings.blocks
        [bottom] = screened(ties.half_the_limit(rng)).findings.blocks
        assert top[:4] == (0, 4.5, 4.5, np.inf)
        assert (bottom.low, bottom.high) == (-np.inf, pytest.approx(-0.84, abs=0.05))


@pytest.mark.parametrize("code", [6.0, -999.0, 0.0])
def test_an_end_block_is_an_atom_where_the_rest_thins_out(rng, code):
    for _ in range(20):
        found = screened(np.r_[rng.normal(4 * (code == 0), size=200), [code] * 15]).findings
        assert ([atom.value for atom in found.atoms], found.blocks) == ([code], ())


def test_a_top_code_on_a_grid_includes_its_own_cell(rng):
    [block] = screened(np.rint(rng.normal(60, 20, 5000)).clip(max=90)).findings.blocks
    assert (block.low, block.high) == (89.5, np.inf)


def test_imputed_cells_are_missing(rng):
    x = ties.imputed(rng)
    rows, found = screened(x)
    assert [block.value for block in found.blocks] == stats.mode(x).mode.tolist()
    assert np.isnan(rows.x).mean() == pytest.approx(0.1, abs=0.02)
    assert rows.weight.sum() == len(x)


def test_a_sparse_table_keeps_its_zeros(rng):
    x = rng.exponential(size=(500, 12)) * (rng.random((500, 12)) < 0.3)
    assert screened(x).findings.blocks == ()


@pytest.mark.parametrize("draw", [ties.tagged_counts, ties.fractions], ids=lambda f: f.__name__)
def test_an_uneven_grid_has_no_blocks(rng, draw):
    for _ in range(50):
        found = screened(draw(rng)).findings
        assert (found.atoms, found.blocks, found.averaged) == ((), (), True)


def test_slips_and_arithmetic_leave_a_grid_even(rng):
    x = np.rint(rng.normal(30, 1, 2000)) / 10
    x = np.r_[x[:1000] + 7 - 7, x[1000:], 3.03]
    assert screened(x).findings.rounding == pytest.approx(0.1)


def test_a_heap_has_a_cell_as_dense_as_its_surroundings(rng):
    x = np.r_[np.arange(100.0).repeat(6), np.array([20.0, 40, 60, 80, 30, 70]).repeat(24)]
    rows, found = screened(x)
    widths = dict(zip(rows.x[:, 0], np.sqrt(12 * rows.jitter[0]), strict=True))
    assert (found.atoms, widths[40], widths[41]) == ((), pytest.approx(5), pytest.approx(1))


@pytest.mark.parametrize(("zeros", "width"), [(24, 4), (600, 5), (8, 1)])
def test_so_has_one_at_an_end_up_to_the_size_of_a_block(zeros, width):
    x = np.r_[np.zeros(zeros), np.arange(1.0, 200).repeat(6)]
    rows, _ = screened(x, set_aside=False)
    assert np.sqrt(12 * rows.jitter[0, :2]) == pytest.approx([width, 1])


def test_the_difference_of_two_close_covariates_is_collinear(rng):
    y, first, gap = rng.normal(size=(3, 200))
    with pytest.raises(jm.DataError, match="collinear"):
        jm.fit(y, 2, covariates=np.c_[first, first + gap / 100, gap])


def test_no_wine_is_an_outlier():
    rows, found = screened(load_wine().data)
    assert (rows.weight.sum(), found.outliers, found.averaged) == (178, (), False)


def test_nothing_is_set_aside_on_request(rng):
    rows, found = screened(np.r_[ties.zero_inflated(rng), 1e6], set_aside=False)
    assert (rows.weight.sum(), found.atoms, found.outliers) == (501, (), ())


@slow
def test_one_component_is_the_plain_estimate_from_all_rows(rng):
    y, u = np.r_[ties.zero_inflated(rng).round(), 1e4], rng.normal(size=501)
    alone, line = jm.fit(y, 1), jm.fit(y, 1, covariates=u)
    assert (alone.n, line.n) == (501, 501)
    np.testing.assert_allclose([*alone.mixture.loc, *alone.mixture.scale], [y.mean(), y.std()])
    np.testing.assert_allclose(line.mixture.coef[0], np.polyfit(u, y, 1)[::-1], rtol=1e-6)


@slow
def test_a_zero_inflated_mixture_describes_all_the_rows(rng):
    x = ties.zero_inflated(rng)
    mixture = jm.select(x).best.mixture
    assert (mixture.mean(), mixture.quantile(0.5)) == (pytest.approx(x.mean()), 0)
    assert mixture.log_prob(0.0) == pytest.approx(np.log(0.6))


@slow
@pytest.mark.parametrize(
    ("family", "law"), [(jm.Laplace(), stats.laplace), (jm.StudentT(df=5), stats.t(5).dist)]
)
def test_a_rounded_column_has_the_likelihood_of_its_intervals(rng, family, law):
    shape = (5,) * law.numargs
    x = np.rint(law.rvs(*shape, 0.3, 0.7, size=100_000, random_state=rng)) / 4
    values, counts = np.unique(x, return_counts=True)

    def loss(v):
        below = law.cdf(values + np.c_[[-1 / 8, 1 / 8]], *shape, *v)
        above = law.sf(values + np.c_[[1 / 8, -1 / 8]], *shape, *v)
        return -counts @ np.log(4 * np.diff(np.where(values < 0, below, above), axis=0)[0])

    best = jm.select(x, family=family, max_k=3).best
    assert (best.k, best.rounding) == (1, 0.25)
    top = optimize.minimize(loss, [0.07, 0.2], method="Nelder-Mead", tol=1e-8)
    assert best.log_likelihood == pytest.approx(-top.fun, abs=0.01)


@slow
def test_a_narrow_cluster_on_a_fine_grid_gains_nothing_from_it(rng):
    x = np.rint(np.r_[rng.normal(0.5, 0.3, 15_000), rng.normal(0, 8, 85_000)])
    best, shares = jm.select(x).best, np.unique(x, return_counts=True)[1] / len(x)
    assert best.k == 2
    # No distribution on the grid can beat the data's own frequencies.
    assert best.log_likelihood < -len(x) * stats.entropy(shares)


@slow
def test_all_candidates_are_scored_on_the_same_rows(rng):
    x = ties.zero_inflated(rng)
    found = jm.select(x, family=[jm.Gaussian(), Logistic()], max_k=2)
    for fits in found.candidates.values():
        assert fits[1].n == 500
        assert fits[1].log_likelihood == pytest.approx(fits[1].mixture.log_prob(x).sum())
        assert [atom.value for atom in fits[1].atoms] == [0]


@slow
def test_two_complete_rows_do_not_converge_to_a_singular_covariance():
    fit = jm.fit([[0, 1], [1, 2.5], [2, np.nan], [np.nan, 0.3], [0.7, np.nan]], 1)
    assert fit.status == "guarded"
    assert np.linalg.cond(fit.mixture.covariance[0]) < 100


@slow
@pytest.mark.parametrize("draw", [ties.zero_inflated, ties.saturated], ids=lambda f: f.__name__)
def test_the_estimators_bic_is_the_selections_score(rng, draw):
    x = np.r_[draw(rng), -1e5][:, None]
    model = MixtureModel(criterion=jm.BIC()).fit(x)
    assert model.bic(x[::-1]) == pytest.approx(model.selection_.scores.min())
    assert MixtureModel(set_aside=False).fit(x[-100:]).selection_.outliers == ()


@slow
def test_a_limit_is_kept_in_the_inference(rng):
    x = rng.normal(size=400).clip(max=0.8)
    found = jm.select(x, max_k=2)
    exact = x[x < 0.8]

    def loss(v):
        law = stats.norm(*v)
        return -law.logpdf(exact).sum() - (400 - len(exact)) * law.logsf(0.8)

    at, steps = np.r_[found.best.mixture.loc, found.best.mixture.scale], 1e-4 * np.eye(2)
    hessian = [
        [(loss(at + a + b) - loss(at + a - b) - loss(at - a + b) + loss(at - a - b)) for a in steps]
        for b in steps
    ]
    expected = np.sqrt(np.diag(np.linalg.inv(np.divide(hessian, 4e-8))))
    for errors, tolerance in (
        (found.best.information().standard_errors, 1e-4),
        (found.best.bootstrap(199).standard_errors, 0.2),
        (found.best.bootstrap(199, method="parametric").standard_errors, 0.2),
    ):
        np.testing.assert_allclose(np.r_[errors["loc"], errors["scale"]], expected, rtol=tolerance)


def awkward_table(rng):
    n, p = rng.choice([3, 8, 30, 200]), rng.integers(1, 4)
    x = rng.standard_t(rng.choice([1, 30]), (n, p)) * 10.0 ** rng.integers(-1, 3, p)
    changes = [
        np.rint,
        lambda x: np.log1p(np.rint(abs(x))),
        lambda x: x.clip(*np.quantile(x, np.sort(rng.random(2)), axis=0)),
        lambda x: np.where(rng.random(x.shape) < rng.random(), rng.choice([0, 0.3, -999]), x),
        lambda x: np.where(rng.random((n, 1)) < rng.random(), x[0], x),
        lambda x: x * 10.0 ** rng.choice([-100, 100]),
        lambda x: np.where(rng.random(x.shape) < 0.2, np.nan, x),
    ]
    for change in changes:
        x = change(x) if rng.random() < 0.35 else x
    return x, rng.choice([0, 0.5, 1, 7], n) if rng.random() < 0.3 else np.ones(n)


def test_every_row_of_an_awkward_table_is_accounted_for(rng):
    screened_tables = 0
    for _ in range(400):
        x, weight = awkward_table(rng)
        data = as_dataset(x, sample_weight=weight)
        try:
            rows, found = screen(data, Policy.of(Plan.of(1, 9), data.widths), None)
        except jm.DataError:
            continue
        screened_tables += 1
        kept = np.delete(weight * data.is_usable, found.outliers).sum()
        share = 1 - sum(atom.weight for atom in found.atoms)
        assert rows.weight.sum() == pytest.approx(kept * share)
        assert not np.isinf(rows.values).any()
        assert rows.jitter is None or np.isfinite(rows.jitter).all()
    assert screened_tables > 200


@slow
def test_two_scales_of_one_temperature_add_no_component(rng):
    celsius = rng.normal(np.repeat([10, 25], 500), 3, (8, 1000))
    assert (jm.select_many(np.stack([celsius, 1.8 * celsius + 32], 2).round(2)).k == 2).all()

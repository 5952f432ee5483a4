"""Every layout of the pass against one float64 reference, built point by point from SciPy."""

import functools
from typing import NamedTuple

import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxmix as jm
from jaxmix.compat import enable_x64
from jaxmix_kernels import Components, Points, Sums, choose_layout, mixture_sums

GAUSSIAN, LAPLACE, T = jm.Gaussian(), jm.Laplace(), jm.StudentT()

needs_mosaic = pytest.mark.skipif(
    jax.__version_info__ < (0, 11, 2), reason="Mosaic GPU needs JAX 0.11.2"
)
needs_gpu = pytest.mark.skipif(
    choose_layout(jax.devices()[0], 1, 1, False, False, True) != "mosaic",
    reason="needs an Ampere or newer GPU",
)


class Model(NamedTuple):
    family: jm.Family
    p: int = 1
    covariates: int = 0
    concomitants: int = 0
    missing: int = 0
    grain: bool = False
    k: int = 3

    def suits(self, layout):
        return layout == "xla" or not (self.missing or (self.concomitants and layout == "mosaic"))


MODELS = {
    "gaussian": Model(GAUSSIAN, grain=True),
    "laplace": Model(LAPLACE),
    "t": Model(T, grain=True),
    "one-component": Model(GAUSSIAN, k=1),
    "gaussian-3-columns": Model(GAUSSIAN, p=3),
    "t-2-columns": Model(T, p=2),
    "gaussian-regression": Model(GAUSSIAN, covariates=3),
    "laplace-regression": Model(LAPLACE, covariates=1),
    "t-regression": Model(T, covariates=2),
    "experts": Model(GAUSSIAN, covariates=1, concomitants=2),
    "gaussian-missing": Model(GAUSSIAN, p=3, missing=2),
    "t-missing": Model(T, p=4, missing=2),
}
WIDE = {"gaussian-6-columns": Model(GAUSSIAN, p=6)}


def models_for(layout):
    models = MODELS if layout == "mosaic" else MODELS | WIDE
    return [pytest.param(m, id=name) for name, m in models.items() if m.suits(layout)]


def log_density(family, residual, matrix, df):
    if family == LAPLACE:
        return stats.laplace.logpdf(residual[0], scale=np.sqrt(matrix[0, 0]))
    if family == T:
        return stats.multivariate_t.logpdf(residual, shape=matrix, df=df)
    return stats.multivariate_normal.logpdf(residual, cov=matrix)


def random_components(model, rng):
    family, p, k = model.family, model.p, model.k
    root = np.tril(rng.normal(0, 0.3, (k, p, p)), -1) + np.eye(p) * rng.uniform(0.6, 1.5, (k, 1, p))
    # Laplace's shape rounds off its cusp, without which the factor 1/√q is ill-conditioned.
    shape = rng.uniform(2, 9, k) if family == T else np.full(k, 1e-2 * (family == LAPLACE))
    peaks = [
        [log_density(family, np.zeros(p - h), np.eye(p - h), df) for h in range(model.missing + 1)]
        for df in shape
    ]
    return Components(
        np.log(rng.dirichlet(np.full(k, 5))),
        np.array(peaks) - np.linalg.slogdet(root)[1][:, None],
        rng.normal(size=(k, p, 1 + model.covariates)),
        np.linalg.inv(root),
        shape,
        rng.normal(size=(k, model.concomitants)) if model.concomitants else None,
    )


def random_points(model, rng, n, rows=None):
    values = rng.normal(0, 1.5, (model.p + model.covariates + model.concomitants, n))
    for i in range(n if model.missing else 0):
        values[rng.choice(model.p, i % (model.missing + 1), replace=False), i] = np.nan
    weight = rng.uniform(0.5, 2, n) * (np.arange(n) < (rows or n))
    return Points(values, weight, rng.uniform(0, 0.1, n) if model.grain else None)


def one_component(family, residual, matrix, shape):
    """At one point: the log-density, factor, shape score, filled residual and its covariance."""
    seen = ~np.isnan(residual)
    known, block = residual[seen], matrix[np.ix_(seen, seen)]
    q = known @ np.linalg.solve(block, known)
    factor, score = 1.0, 0.0
    if family == LAPLACE:
        known, factor = np.sqrt(known**2 + shape * block[0]), 1 / np.sqrt(q + shape)
    if family == T:
        below, above = (
            log_density(T, known, block, df) - log_density(T, 0 * known, block, df)
            for df in (shape - 1e-4, shape + 1e-4)
        )
        factor, score = (shape + seen.sum()) / (shape + q), (above - below) / 2e-4
    slopes = np.linalg.solve(block, matrix[seen]).T
    filled, spread = slopes @ residual[seen], matrix - slopes @ matrix[seen]
    return log_density(family, known, block, shape), factor, score, filled, spread


def reference(model, components, points):
    p, c = model.p, 1 + model.covariates
    matrices = np.linalg.inv(components.whitener.mT @ components.whitener)

    def at_point(i):
        cells, weight = points.values[:, i], points.weight[i]
        design, z = np.r_[1, cells[p : p + c - 1]], np.r_[1, cells[p + c - 1 :]]
        residuals = cells[:p] - components.coef @ design
        each = map(
            functools.partial(one_component, model.family), residuals, matrices, components.shape
        )
        density, factor, score, filled, spread = map(np.array, zip(*each, strict=True))
        slopes = components.gate @ z[1:] if model.concomitants else 0
        prior = special.softmax(components.log_weight + slopes)
        posterior = special.softmax(np.log(prior) + density)
        share = weight * posterior
        reweighted = (share * factor)[:, None, None]
        return Sums(
            weight * special.logsumexp(density, b=prior),
            np.outer(share, np.arange(model.missing + 1) == np.isnan(cells).sum()),
            reweighted * np.outer(design, design),
            reweighted * filled[:, :, None] * design,
            reweighted * filled[:, :, None] * filled[:, None] + share[:, None, None] * spread,
            weight * stats.entropy(posterior),
            share * score if model.family == T else None,
            share * points.grain[i] if model.grain else None,
            np.outer(share - weight * prior, z) if model.concomitants else None,
            np.multiply.outer(weight * prior * (1 - prior), np.outer(z, z))
            if model.concomitants
            else None,
        )

    return jax.tree.map(lambda *terms: sum(terms), *map(at_point, np.flatnonzero(points.weight)))


@functools.cache
def example(model, n, rows=None, seed=0):
    rng = np.random.default_rng(seed)
    components, points = random_components(model, rng), random_points(model, rng, n, rows)
    return components, points, reference(model, components, points)


def sums_in(layout, model, **options):
    return functools.partial(
        mixture_sums, model.family.profile, layout=layout, entropy=True, **options
    )


def single(tree):
    return jax.tree.map(lambda leaf: leaf.astype(np.float32), tree)


def assert_close(actual, expected, tolerance=2e-5):
    """Each field to a share of its largest entry, or of 1 if that is smaller."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for name, got, wanted in zip(Sums._fields, actual, expected, strict=True):
        if wanted is not None:
            assert got.shape == np.shape(wanted), name
            atol = tolerance * max(abs(wanted).max(), 1)
            np.testing.assert_allclose(got, wanted, rtol=0, atol=atol, err_msg=name)


def stacked(trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


@pytest.fixture
def layout(request, monkeypatch):
    """A layout's name. "interpreted" is Mosaic, run by Pallas's interpreter."""
    if request.param != "interpreted":
        return request.param
    from jax.experimental.pallas import mosaic_gpu as plgpu

    interpreting = functools.partial(plgpu.kernel, interpret=plgpu.InterpretGPUParams())
    monkeypatch.setattr(plgpu, "kernel", interpreting)
    return "mosaic"


ON_GPU = pytest.param("mosaic", marks=needs_gpu)
INTERPRETED = pytest.param("interpreted", marks=[needs_mosaic, pytest.mark.slow])
KERNEL_LENGTHS = pytest.mark.parametrize("n", [12, 300], ids=["thread-per-fit", "block-per-fit"])


@pytest.mark.parametrize(
    ("layout", "model"),
    [
        pytest.param(layout, *model.values, id=f"{layout}-{model.id}")
        for layout in ("xla", "matmul")
        for model in models_for(layout)
    ],
)
def test_xla_layouts_match_the_reference(layout, model):
    components, points, expected = example(model, 48)
    assert_close(jax.jit(sums_in(layout, model))(*single((components, points))), expected)


@pytest.mark.parametrize("layout", [INTERPRETED, ON_GPU], indirect=True)
@pytest.mark.parametrize("model", models_for("mosaic"))
@KERNEL_LENGTHS
def test_mosaic_matches_the_reference(layout, model, n):
    components, points, expected = example(model, n)
    assert_close(jax.jit(sums_in(layout, model))(*single((components, points))), expected)


@pytest.mark.parametrize(("layout", "name"), [("xla", "t-missing"), ("matmul", "experts")])
def test_float64_is_exact(layout, name):
    components, points, expected = example(MODELS[name], 48)
    with enable_x64(True):
        sums = jax.jit(sums_in(layout, MODELS[name]))(components, points)
    # The reference's shape score is a finite difference.
    assert_close(sums, expected, 1e-8)


@pytest.mark.parametrize("layout", ["xla", "matmul"])
def test_tiles_past_rows_are_not_read(layout):
    model = MODELS["t"]
    components, points, expected = example(model, 48, rows=20)
    poisoned = points._replace(values=np.where(np.arange(48) < 32, points.values, np.nan))
    run = jax.jit(sums_in(layout, model, tile=16))
    assert_close(run(*single((components, poisoned)), rows=20), expected)


@pytest.mark.parametrize("layout", [INTERPRETED, ON_GPU], indirect=True)
def test_mosaic_adds_chunks_and_skips_those_past_rows(layout, monkeypatch):
    monkeypatch.setattr("jaxmix_kernels.mosaic.CHUNK", 256)
    model = MODELS["gaussian"]
    components, points, expected = example(model, 700, rows=300)
    poisoned = points._replace(values=np.where(np.arange(700) < 512, points.values, np.nan))
    run = jax.jit(sums_in(layout, model))
    assert_close(run(*single((components, poisoned)), rows=300), expected)


def in_batches(run, fits_inside):
    """(components, points, active) -> sums, for (sets, fits) with the points shared by fits."""

    def one(components, points, active):
        return run(components, points, active=active)

    if fits_inside:
        return jax.vmap(jax.vmap(one, (0, None, 0)))
    return jax.vmap(jax.vmap(one), (1, None, 1), 1)


@pytest.mark.parametrize("layout", ["xla", INTERPRETED, ON_GPU], indirect=True)
@pytest.mark.parametrize("fits_inside", [True, False])
@KERNEL_LENGTHS
def test_batches_of_fits_and_data_sets(layout, fits_inside, n):
    model, rng = Model(GAUSSIAN, k=2), np.random.default_rng(1)
    active = np.array([[True, False, True], [False, False, True]])
    points = [random_points(model, rng, n) for _ in active]
    components = [[random_components(model, rng) for _ in row] for row in active]
    run = jax.jit(in_batches(sums_in(layout, model), fits_inside))
    sums = run(*single((stacked(map(stacked, components)), stacked(points))), active)
    for (i, j), is_active in np.ndenumerate(active):
        own = jax.tree.map(lambda leaf, i=i, j=j: np.asarray(leaf)[i, j], sums)
        if is_active:
            assert_close(own, reference(model, components[i][j], points[i]))
        elif layout == "mosaic":
            assert not any(leaf.any() for leaf in jax.tree.leaves(own))


@pytest.mark.parametrize("layout", [INTERPRETED, ON_GPU], indirect=True)
def test_more_data_sets_than_a_block_has_threads(layout):
    model, rng = Model(GAUSSIAN, k=2), np.random.default_rng(2)
    components, points = (
        random_components(model, rng),
        [random_points(model, rng, 4) for _ in range(130)],
    )
    sums = jax.jit(jax.vmap(sums_in(layout, model), (None, 0)))(
        *single((components, stacked(points)))
    )
    assert_close(sums, stacked(reference(model, components, each) for each in points))


@pytest.mark.parametrize("layout", [ON_GPU], indirect=True)
def test_mosaic_keeps_its_accuracy_on_long_data(layout):
    model, copies = MODELS["gaussian"], 2**14
    components, points, expected = example(model, 300)
    long = jax.tree.map(lambda leaf: np.tile(leaf, copies), single(points))
    sums = jax.jit(sums_in(layout, model))(single(components), long)
    assert_close(sums, jax.tree.map(lambda total: copies * total, expected))


@needs_mosaic
@pytest.mark.slow
@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("name", ["gaussian", "laplace-regression", "t-2-columns"])
@KERNEL_LENGTHS
def test_mosaic_lowers_for_cuda_to_one_launch(name, n, x64):
    model, rng = MODELS[name], np.random.default_rng(3)
    components = stacked([stacked([random_components(model, rng)] * 3)] * 2)
    arguments = (
        *single((components, stacked([random_points(model, rng, n)] * 2))),
        np.ones((2, 3), bool),
    )
    with enable_x64(x64):
        traced = jax.jit(in_batches(sums_in("mosaic", model), True)).trace(*arguments)
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert text.count("custom_call @mosaic_gpu") == 1
    assert "stablehlo.while" not in text

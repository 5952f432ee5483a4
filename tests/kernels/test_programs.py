"""The whole search, as an accelerator gets it. Lowering it needs no accelerator."""

import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmix as jm
from jaxmix_kernels import choose_layout
from tests.engine.jobs import FULL, JOBS, PAIR, SLOW_JOBS, U

H100 = SimpleNamespace(
    platform="gpu",
    compute_capability="9.0",
    device_kind="NVIDIA H100",
    client=SimpleNamespace(platform_version="cuda 12090"),
)
MOSAIC_JOBS = {name: JOBS[name] for name in ("gaussian", "laplace", "t-2-columns")}
MOSAIC_JOBS["regression"] = {"x": PAIR + U, "covariates": U}, {}

needs_mosaic = pytest.mark.skipif(
    jax.__version_info__ < (0, 11, 2), reason="Mosaic GPU needs JAX 0.11.2"
)


@pytest.fixture
def on_h100(monkeypatch, pretend):
    """The layouts are chosen as they would be there."""
    pretend()
    monkeypatch.setattr(
        "jaxmix.search.backend.choose_layout", lambda _, **shape: choose_layout(H100, **shape)
    )
    monkeypatch.setattr("jaxmix.search.backend.trusts_mosaic", lambda _: True)


def launch_in_xla(terms, count, cells, parameters, rows):
    """Pallas's interpreter cannot run in a vmapped loop, so XLA adds up the kernel's terms."""
    point = list(cells.swapaxes(0, 1)[:, :, None])
    components = [list(own) for own in parameters.transpose(2, 3, 0, 1)[..., None]]
    totals = [term.sum(-1) for term in jax.tree.leaves(terms(point, components))]
    return jnp.where(rows[..., None] > 0, jnp.stack(totals, -1), 0)


def selecting(tables, options):
    def select(tables):
        return jm.core.select(**tables, **options, key=0, max_k=3)

    return jax.jit(jax.vmap(select)), {name: np.stack([t, t]) for name, t in tables.items()}


def lowered(job, platform):
    run, tables = selecting(*job)
    return run.trace(tables).lower(lowering_platforms=(platform,)).as_text()


def assert_single_precision_in_full(text):
    """Without HIGHEST, an accelerator rounds a product's inputs, which no CPU run would show."""
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products
    assert not [line for line in products if "precision = [HIGHEST, HIGHEST]" not in line]
    assert "f64" not in re.findall(r"[<x](f\d+)>", text)
    assert "callback" not in text


@pytest.mark.slow
@pytest.mark.parametrize(
    "job",
    [
        job if job == "experts" else pytest.param(job, marks=pytest.mark.slow)
        for job in JOBS | SLOW_JOBS
    ],
)
@pytest.mark.sweep(2)
def test_the_search_lowers_for_tpu(pretend, job):
    pretend(has_float64=False)
    assert_single_precision_in_full(lowered((JOBS | SLOW_JOBS)[job], "tpu"))


@needs_mosaic
@pytest.mark.slow
@pytest.mark.usefixtures("on_h100")
@pytest.mark.parametrize("job", MOSAIC_JOBS)
def test_the_search_lowers_for_cuda_with_one_launch_for_each_level(job):
    text = lowered(MOSAIC_JOBS[job], "cuda")
    # One column has two levels of starts, and converges on two. Newton's method takes no kernel.
    levels = {"gaussian": 2, "laplace": 4, "regression": 1}.get(job, 2)
    assert text.count("custom_call @mosaic_gpu") == levels
    assert_single_precision_in_full(text)


@needs_mosaic
@pytest.mark.slow
@pytest.mark.usefixtures("on_h100")
def test_the_search_finds_the_same_fits_through_the_kernels_terms(monkeypatch):
    launches = []

    def launch(*arguments):
        launches.append(arguments[-1].shape)
        return launch_in_xla(*arguments)

    monkeypatch.setattr("jaxmix_kernels.mosaic._launch", launch)

    def on_cuda(*arguments, default, **others):
        return others.get("cuda", default)(*arguments)

    monkeypatch.setattr(jax.lax, "platform_dependent", on_cuda)
    jax.clear_caches()
    run, tables = selecting(*JOBS["gaussian"])
    found = run(tables)
    jax.clear_caches()
    assert (2, 8) in launches  # Every start of both data sets, at once.
    expected = jm.select(PAIR, max_k=3, layout="xla").log_likelihoods
    np.testing.assert_allclose(found.log_likelihoods[1, :2], expected[:2], atol=0.01)


@pytest.mark.skipif(
    choose_layout(jax.devices()[0], 1, 1, False, False, True) != "mosaic",
    reason="needs an Ampere or newer GPU",
)
@pytest.mark.parametrize("job", MOSAIC_JOBS)
def test_mosaic_selects_as_xla_does(job):
    tables, options = MOSAIC_JOBS[job]
    mosaic, xla = (
        jm.select(**tables, **FULL | options, max_k=3, layout=name) for name in ("mosaic", "xla")
    )
    assert mosaic.k == xla.k
    assert mosaic.best.log_likelihood == pytest.approx(xla.best.log_likelihood, abs=0.01)

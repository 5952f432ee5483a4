"""Side by side, a fit that has stopped costs nothing, and the others get their own results."""

import collections
import dataclasses

import jax
import numpy as np
import pytest

import jaxmix as jm
from bench.useful import useful_share
from jaxmix.host import devices
from jaxmix.search import problem, retirement
from jaxmix.search.retirement import for_running, narrowly
from jaxmix.search.settings import BLOCKS
from tests.engine.jobs import FULL, JOBS, PAIR, SLOW_JOBS

SETS, FITS, K = 7, 5, 9
RNG = np.random.default_rng(0)
ROWS, CENTRES = RNG.random((SETS, 6), np.float32), RNG.random((SETS, FITS, K), np.float32)
SCALE = np.float32(2)
MODELS = JOBS | SLOW_JOBS
MODELS["truncated"] = {"x": PAIR[PAIR > -1]}, {"truncation": (-1, None)}
MODELS["noise"] = {"x": PAIR}, {"noise": True}


def distances(rows, centres, order, pass_bytes):
    return for_running(
        lambda rows, centres: abs(rows - centres[:, None]).sum(1), rows, centres, order, pass_bytes
    )


@pytest.mark.parametrize("running", [0, 0.1, 1])
@pytest.mark.parametrize("pass_bytes", [1, BLOCKS.least_bytes // 8], ids=["at once", "in blocks"])
def test_each_running_fit_has_its_own_result(running, pass_bytes):
    order = RNG.integers(1, K + 1, (SETS, FITS), np.int32) * (RNG.random((SETS, FITS)) < running)
    of_set = jax.vmap(lambda *fit: distances(*fit, pass_bytes), (None, 0, 0))
    found = np.asarray(jax.jit(jax.vmap(of_set))(ROWS, CENTRES, order))
    is_used = np.arange(K) < order[..., None]
    expected = abs(ROWS[:, None, None] - CENTRES[..., None]).sum(-1)
    np.testing.assert_allclose(found[is_used], expected[is_used], rtol=1e-6)
    if pass_bytes > 1:  # Only the last block's spare places went to stopped fits.
        assert found[order == 0].any(-1).sum() < 8


@pytest.mark.parametrize(("order", "width"), [(1, 3), (3, 3), (4, 5), (6, 9)])
def test_a_fit_on_its_own_leaves_out_most_of_its_padding(order, width):
    found = narrowly(lambda shift, own: own[0] * own[1] + shift, 1, (CENTRES[0, 0], SCALE), order)
    expected = (2 * CENTRES[0, 0] + 1) * (np.arange(K) < width)
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("in_turn", [False, True], ids=["in blocks", "in turn"])
@pytest.mark.sweep(4)
def test_every_model_has_the_same_fits_without_its_padding(pretend, monkeypatch, model, in_turn):
    tables, options = MODELS[model]
    expected = jm.select(**tables, **FULL | options, max_k=3)
    pretend(in_turn)
    for module in retirement, problem:
        monkeypatch.setattr(module, "BLOCKS", dataclasses.replace(BLOCKS, least_bytes=0, long=0))
    monkeypatch.setattr(devices, "_programs", collections.OrderedDict())
    found = jm.select(**tables, **FULL | options, max_k=3)
    assert found.k == expected.k
    np.testing.assert_allclose(found.log_likelihoods[:2], expected.log_likelihoods[:2], 0, 0.01)


@pytest.mark.slow
@pytest.mark.parametrize("n", [100, 1000, 30_000])
def test_half_of_the_evaluations_are_useful(n):
    useful, made = sum(useful_share(n, sets=128, max_k=9).values())
    assert 0.5 <= useful / made < 1

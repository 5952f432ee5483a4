"""Devices that lack float64, run out of memory, fail to compile, or share one data set's rows."""

import collections
import dataclasses
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxmix as jm
from bench.cases import CASES
from jaxmix.host import devices
from jaxmix.host.devices import Placement
from tests.engine.jobs import COLUMNS, PAIR

ROOT = Path(__file__).parents[2]
RNG = np.random.default_rng(0)
CELSIUS = np.r_[RNG.normal(10, 3, 500), RNG.normal(25, 3, 500)]
HARD = {
    "two scales of temperature": lambda rng: np.c_[CELSIUS, 1.8 * CELSIUS + 32].round(2),
    "a far cluster": lambda rng: rng.normal(np.repeat([0, 10, 1e7], 300)),
    "a million rows": lambda rng: rng.normal(100 * rng.integers(2, size=(10**6, 1)), 1, (10**6, 2)),
}


@pytest.fixture
def placements(monkeypatch):
    """The search and the number of real data sets of each batch."""
    seen, fit = [], Placement.fit

    def noted(placement, search, data, options, advance):
        seen.append((dataclasses.replace(search, backend=placement.backend), len(options.seed)))
        return fit(placement, search, data, options, advance)

    monkeypatch.setattr(Placement, "fit", noted)
    return seen


@pytest.mark.slow
@pytest.mark.parametrize("name", HARD)
def test_float32_chooses_as_float64_does(pretend, name):
    x = HARD[name](np.random.default_rng(1))
    exact = jm.select(x, family=jm.Gaussian(), max_k=4, progress=False)
    pretend(has_float64=False)
    rough = jm.select(x, family=jm.Gaussian(), max_k=4, progress=False)
    k = exact.k
    assert rough.k == k
    np.testing.assert_allclose(rough.log_likelihoods[:k], exact.log_likelihoods[:k], 0, 0.1)


@pytest.mark.slow
def test_so_it_does_on_ordinary_data_and_seldom_needs_the_host(pretend, placements):
    cases = [case for case in CASES if not case.multivariate and "rounded" not in case.name]
    datasets = [x for case in cases for x in case.datasets(jm.Gaussian(), 4, seed=1)]
    exact = jm.select_many(datasets, family=jm.Gaussian(), max_k=4)
    placements.clear()
    pretend(in_turn=True, has_float64=False)
    rough = jm.select_many(datasets, family=jm.Gaussian(), max_k=4)
    np.testing.assert_array_equal(rough.k, exact.k)
    np.testing.assert_allclose(rough.scores.min(1), exact.scores.min(1), 0, 0.2)
    # Those with clusters at 0, 10 and 100,000.
    assert sum(count for search, count in placements if search.backend.has_float64) <= 4


@pytest.mark.slow
def test_nearly_collinear_columns_are_whitened_and_so_need_no_second_search(pretend, placements):
    x = np.c_[CELSIUS, 1.8 * CELSIUS + 32 + RNG.normal(0, 1e-3, 1000)]
    exact = jm.select(x, family=jm.Gaussian(), max_k=4).best
    placements.clear()
    pretend(has_float64=False)
    rough = jm.select(x, family=jm.Gaussian(), max_k=4).best
    assert (rough.k, len(placements)) == (2, 1)
    assert rough.log_likelihood == pytest.approx(exact.log_likelihood, abs=1e-3)
    assert rough.log_likelihood == pytest.approx(rough.mixture.log_prob(x).sum(), abs=1e-4)


def running_out(monkeypatch, above):
    fit, tried = Placement.fit, []

    def limited(placement, *arguments):
        tried.append(placement.sets)
        if placement.sets > above:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 1 GiB.")
        return fit(placement, *arguments)

    monkeypatch.setattr(Placement, "fit", limited)
    return tried


@pytest.mark.slow
def test_a_batch_is_halved_until_the_device_has_room(pretend, monkeypatch):
    datasets = list(PAIR * np.arange(1, 12)[:, None])
    expected = jm.select_many(datasets, max_k=2).log_likelihoods
    pretend()
    monkeypatch.setattr("jaxmix.host.machine._MOST_THREADS", 1)
    tried = running_out(monkeypatch, above=4)
    np.testing.assert_allclose(jm.select_many(datasets, max_k=2).log_likelihoods, expected, 0, 1e-3)
    assert tried[0] == 16
    assert sum(sets > 4 for sets in tried) <= 2


@pytest.mark.slow
def test_replicates_that_a_device_has_no_room_to_draw_go_the_hosts_way(pretend, monkeypatch):
    def exhausted(given):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 1 GiB.")

    fit = jm.fit(PAIR, 2)
    expected = fit.bootstrap(16).samples["loc"]
    pretend()
    monkeypatch.setattr("jaxmix.host.resident._drawing", lambda *_: exhausted)
    np.testing.assert_allclose(fit.bootstrap(16).samples["loc"], expected, atol=1e-3)


def test_a_device_with_no_room_at_all_is_an_error_that_says_so(monkeypatch):
    running_out(monkeypatch, above=0)
    with pytest.raises(MemoryError, match="no room for one data set"):
        jm.select(PAIR)


def test_a_failed_compilation_is_tried_again(monkeypatch):
    def failing(*_):
        raise OSError("No space left on device")

    expected = jm.select(PAIR).k
    key, stages = list(devices._programs.items())[-1]
    monkeypatch.setattr(devices, "_programs", collections.OrderedDict())
    with monkeypatch.context() as patch:
        patch.setattr(jax.stages.Lowered, "compile", failing)
        with pytest.raises(OSError, match="No space"):
            jm.select(PAIR)
    assert key in devices._programs
    monkeypatch.setattr(Placement, "_compile", lambda *_: (stages, []))
    assert jm.select(PAIR).k == expected


@pytest.mark.slow
@pytest.mark.parametrize("in_turn", [True, False])
def test_cutting_one_data_set_changes_only_the_rounding(pretend, placements, in_turn):
    pretend(in_turn)
    x = np.tile(COLUMNS, (15, 2)) + RNG.normal(size=(3000, 12))
    roomy, tight = (
        jm.select(x, family=jm.Gaussian(), max_k=3, memory=memory) for memory in (None, 1)
    )
    assert placements[-1][0].backend.room < placements[0][0].backend.room
    np.testing.assert_allclose(tight.log_likelihoods[:2], roomy.log_likelihoods[:2], 0, 1e-3)


@pytest.mark.slow
def test_infeasible_orders_of_wide_data_are_left_out(placements):
    x = RNG.normal(size=(150, 48))
    result = jm.select(x, family=jm.Gaussian(), max_k=30)
    assert [search.max_k for search, _ in placements] == [3]
    assert [result.fits[k].status for k in (1, 4, 30)] == ["converged", "infeasible", "infeasible"]
    expected = -75 * (np.linalg.slogdet(2 * np.pi * np.cov(x.T, bias=True))[1] + 48)
    assert result.fits[1].log_likelihood == pytest.approx(expected)


@pytest.mark.slow
def test_many_starts_take_turns_and_find_no_less():
    x = jm.data.load("galaxies")
    few, many = (
        jm.select(x, family=jm.Gaussian(), max_k=5, starts=starts, prune=False)
        for starts in (8, 100)
    )
    assert (many.log_likelihoods >= few.log_likelihoods - 1e-3).all()


@pytest.mark.slow
@pytest.mark.parametrize("case", ["cpu", "gpu", "tpu", "laplace", "pseudo", "batch"])
@pytest.mark.sweep(2)
def test_four_devices_fit_as_one_does(case):
    command = [sys.executable, "-m", "tests.engine.spread", case]
    subprocess.run(command, cwd=ROOT, check=True, timeout=900)

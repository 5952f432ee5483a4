import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from filelock import FileLock

import jaxmix as jm
from jaxmix.atomic import replacing
from jaxmix.studies import running
from jaxmix.studies.design import Design


def contents(folder):
    return {p: (p.read_bytes(), p.stat().st_mtime_ns) for p in folder.rglob("*") if p.is_file()}


def chunks(folder):
    return sorted((folder / "fits").glob("cell*"))


def assert_same(result, expected):
    pd.testing.assert_frame_equal(result.fits(), expected.fits(), rtol=1e-9)


def test_pandas_reads_the_folder(again, basic, tmp_path):
    again()
    stored = pd.read_parquet(tmp_path / "fits")
    pd.testing.assert_frame_equal(stored[basic.fits().columns], basic.fits(), rtol=1e-9)
    row = stored.query("n == 400 and replicate == 17 and k == 2").iloc[0]
    np.testing.assert_allclose(row.param_loc, basic.parameters(400, 2)["loc"][17])
    assert json.loads((tmp_path / "design.json").read_text())["version"] == 3


def test_a_finished_study_is_only_read_whatever_the_criteria(again, basic, tmp_path, fitted):
    again()
    before, fitted[:] = contents(tmp_path), []
    assert_same(again(criteria=jm.ICL(), losses=(), chunk=7, memory=2e9, n=[400, 40]), basic)
    fewer = again(replicates=20)
    np.testing.assert_allclose(fewer.evidence(40).entropies, basic.evidence(40).entropies[:20])
    assert not fitted
    assert contents(tmp_path) == before


def test_more_replicates_extend_it(again, basic, tmp_path, fitted):
    again(replicates=21)
    before, fitted[:] = {file: contents(tmp_path)[file] for file in chunks(tmp_path)}, []
    assert_same(again(), basic)
    assert sum(fitted) == 2 * 19
    assert before.items() <= contents(tmp_path).items()
    assert len(pd.read_parquet(tmp_path / "fits")) == 2 * 40 * 3


def test_an_equal_design_may_be_spelled_differently(again, fitted):
    again(bounds=jm.Bounds(min_weight=0), n=40, replicates=4)
    again(bounds=jm.Bounds(min_weight=0.0), n=[40], replicates=4, seed=jax.random.key(1))
    assert fitted == [4]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 2}, "seed"),
        ({"n": 50, "max_k": 2}, "max_k is 3, not 2"),
        (
            {"truth": jm.Mixture(jm.Gaussian(), [0.5, 0.5], [0, 3], [1, 0.7]), "n": 50},
            "truth.weights",
        ),
        ({"prune": True}, "prune"),
        ({"set_aside": True}, "set_aside is False, not True"),
        ({"max_k": 4}, "max_k is 3, not 4"),
        ({"family": jm.Laplace()}, "family"),
        ({"starts": 3}, "starts"),
        ({"bounds": jm.Bounds(scale=(0.1, None))}, "bounds.scale"),
        ({"estimator": {"EM()": jm.EM(tol=1e-5)}}, "estimator.tol"),
        ({"truth": jm.Mixture(jm.Gaussian(), [0.4, 0.6], [0, 3.001], [1, 0.7])}, "truth.loc"),
    ],
)
def test_another_design_is_refused_and_nothing_changes(again, tmp_path, change, named):
    again(replicates=2)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=f"different study.*{named}"):
        again(**change)
    assert contents(tmp_path) == before


def test_a_sampler_is_recognised_by_its_draws(again, fitted):
    def sampler(spread):
        return lambda key, n: 1e9 + spread * jax.random.normal(key, (n,))

    again(truth=sampler(1), n=40, replicates=2)
    again(truth=lambda key, n: jax.random.normal(key, (n,)) + 1e9, n=40, replicates=2)
    assert fitted == [2]
    for n in 40, 50:
        with pytest.raises(ValueError, match=r"different study.*draws"):
            again(truth=sampler(1.01), n=n, replicates=2)


def test_draws_that_differ_by_rounding_are_the_same_study(again, pair, fitted):
    """As those of a multivariate t do, between versions of JAX."""

    def sampler(error):
        return lambda key, n: np.asarray(pair.sample(n, seed=key)) * (1 + error * np.cos(range(n)))

    first = again(truth=sampler(0), n=40, replicates=4)
    resumed = again(truth=sampler(3e-7), n=40, replicates=6)
    assert not np.array_equal(first.data(40, 0), resumed.data(40, 0))
    assert fitted == [4, 2]
    with pytest.raises(ValueError, match=r"different study.*draws"):
        again(truth=sampler(1e-3), n=40, replicates=8)


@pytest.mark.slow
def test_a_chain_is_not_taken_for_its_marginal_law(again, pair):
    again(n=40, replicates=2)
    with pytest.raises(ValueError, match=r"different study.*draws"):
        again(truth=jm.HiddenMarkov(pair, persistence=0.5), n=40, replicates=2)


def test_a_run_that_is_overtaken_stores_no_replicate_twice(again, basic, tmp_path, monkeypatch):
    """While it fits its first chunk, another run stores replicates 0 to 24 in chunks of 5."""
    fit, spans = running.fit_replicates, []

    def overtaken(recipe, replicates, plan):
        spans.append(replicates)
        if len(spans) == 1:
            again(n=40, replicates=25, chunk=5)
        return fit(recipe, replicates, plan)

    monkeypatch.setattr(running, "fit_replicates", overtaken)
    assert_same(again(n=40, chunk=30), basic.subset(n=40))
    stored = pd.read_parquet(tmp_path / "fits")
    assert stored.replicate.tolist() == np.arange(40).repeat(3).tolist()
    assert spans[-1] == range(30, 40)


@pytest.mark.slow
def test_only_the_draft_of_a_dead_run_is_removed(again, tmp_path):
    again(n=40, replicates=2)
    with FileLock(tmp_path / ".lock"), replacing(tmp_path / "fits" / "notes.txt") as file:
        other = ThreadPoolExecutor(1).submit(again, n=40, replicates=2)
        with pytest.raises(TimeoutError):
            other.result(timeout=0.3)
        file.write(b"kept")
    other.result()
    assert (tmp_path / "fits" / "notes.txt").read_text() == "kept"
    (draft := tmp_path / "fits" / ".jaxmix-0.tmp").touch()
    again(n=40, replicates=2)
    assert not draft.exists()


def test_chunks_that_overlap_are_mended(again, basic, tmp_path, fitted):
    again(out=tmp_path / "a", n=40, replicates=30, chunk=16)
    again(out=tmp_path / "b", n=40, chunk=11)
    shutil.copytree(tmp_path / "b" / "fits", tmp_path / "a" / "fits", dirs_exist_ok=True)
    fitted.clear()
    assert len(pd.read_parquet(tmp_path / "a" / "fits")) == 70 * 3
    assert_same(jm.load(tmp_path / "a"), basic.subset(n=40))
    assert_same(again(out=tmp_path / "a", n=40), basic.subset(n=40))
    stored = pd.read_parquet(tmp_path / "a" / "fits")
    assert stored.replicate.tolist() == np.arange(40).repeat(3).tolist()
    assert not fitted


def test_code_and_its_settings_are_part_of_a_design(pair):
    def described(**options):
        return Design.of(pair, 40, 0, options).description()

    def adam(rate):
        return described(estimator=jm.Gradient(optax.adam(rate)))

    def own(function):
        members = {"parameters": {"loc": (None, None)}, "log_density": function}
        return described(family=type("Own", (jm.CustomFamily,), members)())

    assert adam(0.1) == adam(0.1) != adam(0.2)
    minus = own(lambda self, x, loc: -abs(x - loc))
    assert own(lambda self, x, loc: -abs(x - loc)) == minus
    assert own(lambda self, x, loc: -abs(x + loc)) != minus


def flip_a_bit(file, _):
    content = bytearray(file.read_bytes())
    content[len(content) // 4] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_bit,
        lambda file, _: file.write_bytes(file.read_bytes()[:500]),
        lambda file, _: file.write_bytes(b""),
        lambda file, other: file.write_bytes(other.read_bytes()),
    ],
)
def test_a_damaged_chunk_is_made_again(again, basic, tmp_path, fitted, damage):
    again()
    damage(*chunks(tmp_path)[:2])
    fitted.clear()
    with pytest.warns(UserWarning, match="damaged"):
        assert_same(again(), basic)
    assert fitted == [16]
    assert len(os.listdir(tmp_path / "damaged")) == 1
    assert len(pd.read_parquet(tmp_path / "fits")) == 2 * 40 * 3


def test_a_chunk_of_another_study_is_not_believed(again, basic, tmp_path):
    again(out=tmp_path / "ours")
    again(out=tmp_path / "theirs", seed=2, replicates=16)
    chunks(tmp_path / "ours")[0].unlink()
    stray = chunks(tmp_path / "theirs")[0]
    stray.rename(tmp_path / "ours" / "fits" / stray.name)
    with pytest.warns(UserWarning, match="damaged"):
        assert_same(again(out=tmp_path / "ours"), basic)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "is missing"),
        ('{"format": "jaxmix st', "damaged"),
        ("[]", "damaged"),
        ('{"format": "jaxmix study", "version": 4}', "this jaxmix reads"),
    ],
)
def test_a_folder_without_a_sound_design_is_left_alone(again, tmp_path, text, message):
    again(replicates=2)
    (tmp_path / "design.json").unlink()
    if text:
        (tmp_path / "design.json").write_text(text)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=message):
        again()
    assert contents(tmp_path) == before


def test_a_full_disk_is_an_error_after_which_the_study_resumes(
    again, basic, tmp_path, monkeypatch, fitted
):
    def fsync(descriptor):
        if len(fitted) > 2:
            os.ftruncate(descriptor, 100)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match=r"No space left.*resume"):
            again()
    assert len(chunks(tmp_path)) == 2
    fitted.clear()
    assert_same(again(), basic)
    assert sum(fitted) == 80 - 32

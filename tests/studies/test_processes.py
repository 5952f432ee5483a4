"""Studies that are killed, or spread over devices and processes on this machine."""

import os
import re
import signal
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxmix as jm

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("compiled")


@pytest.fixture
def workers(tmp_path, cache):
    """Runs a process for each list of arguments, all at once; returns exit codes and errors."""
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "JAX_COMPILATION_CACHE_DIR": str(cache),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }

    def run(*argument_lists):
        processes = [
            subprocess.Popen(
                [sys.executable, Path(__file__).with_name("worker.py"), f"{i}.parquet", *arguments],
                cwd=tmp_path,
                env=environment,
                stderr=subprocess.PIPE,
                text=True,
            )
            for i, arguments in enumerate(argument_lists)
        ]
        try:
            errors = [process.communicate(timeout=900)[1] for process in processes]
        finally:
            for process in processes:
                process.kill()
        return [process.returncode for process in processes], "".join(errors)

    return run


@pytest.fixture
def succeed(workers, basic, tmp_path):
    """Each process must return the choices and fits of the unbroken study on one device."""

    def run(*argument_lists):
        codes, errors = workers(*argument_lists)
        assert not any(codes), errors
        expected = basic.chosen().merge(basic.fits())
        for i in range(len(codes)):
            result = pd.read_parquet(tmp_path / f"{i}.parquet")
            assert result.k.tolist() == expected.k.tolist()
            np.testing.assert_allclose(result.log_likelihood, expected.log_likelihood, atol=0.01)
        return errors

    return run


def two_processes(*own):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    return [["--coordinator", address, "--process", str(i), *own[i]] for i in range(2)]


def test_killed_at_several_points_a_study_resumes_to_the_same_result(workers, succeed, tmp_path):
    # A run writes the design, the columns and then its chunks, each only if it is new. It dies in
    # each, and between two.
    points = [("write", 1, 0), ("write", 2, 0), ("write", 4, 2), ("fit", 4, 5), ("write", 2, 6)]
    for stage, call, kept in points:
        codes, errors = workers(["--out", "out", f"--kill-at-{stage}", str(call)])
        assert codes == [-signal.SIGKILL], errors
        assert len(list(tmp_path.glob("out/fits/cell*"))) == kept
    succeed(["--out", "out"])
    assert len(os.listdir(tmp_path / "out" / "fits")) == 1 + 8


def test_two_runs_on_one_folder_with_random_kills_leave_one_row_for_each_fit(
    workers, succeed, basic, tmp_path
):
    rng, runs = np.random.default_rng(0), [["--out", "out", "--chunk", size] for size in "37"]
    for _ in range(2):
        kills = [
            [f"--kill-at-{rng.choice(['write', 'fit'])}", str(rng.integers(3, 6))] for _ in runs
        ]
        codes, errors = workers(*(run + kill for run, kill in zip(runs, kills, strict=True)))
        assert set(codes) <= {0, -signal.SIGKILL}, errors
        assert -signal.SIGKILL in codes
        assert not pd.read_parquet(tmp_path / "out/fits").duplicated(["n", "replicate", "k"]).any()
    succeed(*runs)
    stored, fits = pd.read_parquet(tmp_path / "out" / "fits"), basic.fits()
    pd.testing.assert_frame_equal(stored[fits.columns], fits, rtol=1e-9)
    pd.testing.assert_frame_equal(jm.load(tmp_path / "out").table(), basic.table())
    assert not list(tmp_path.glob("out/fits/.*"))


def test_four_devices_choose_as_one_does(succeed):
    succeed(["--devices", "4"])


def test_two_processes_share_the_work_without_sharing_a_folder(succeed, tmp_path):
    succeed(*two_processes(["--out", "first"], ["--out", "second"]))
    first, second = (
        [file.name for file in tmp_path.glob(f"{name}/fits/cell*")] for name in ("first", "second")
    )
    assert len(first) == len(second) == 4
    assert not set(first) & set(second)

    # Moved to one folder, with a chunk lost, they make only that chunk again.
    for name in second[1:]:
        (tmp_path / "second" / "fits" / name).rename(tmp_path / "first" / "fits" / name)
    shared = ["--out", "first", "--kill-at-fit"]
    succeed(*two_processes([*shared, "2"], [*shared, "1"]))
    assert len(pd.read_parquet(tmp_path / "first" / "fits")) == 2 * 40 * 3


def test_the_first_process_claims_a_shared_folder_and_both_share_the_tests(
    succeed, basic, tmp_path
):
    shared = ["--out", "out", "--bucket", "--lrt"]
    log = succeed(*two_processes([*shared, "0.lrt"], [*shared, "1.lrt"]))
    writes = re.findall(r"(\d) wrote (design|all-columns|cell)", log)
    chunks = {("0", "cell"): 4 + 1, ("1", "cell"): 4 + 1}
    assert Counter(writes) == {("0", "design"): 1, ("0", "all-columns"): 1} | chunks
    pd.testing.assert_frame_equal(jm.load(tmp_path / "out").table(), basic.table())
    alone = basic.subset(n=40, replicates=6).lrt(19, k=1).to_frame()
    for name in "0.lrt", "1.lrt":
        pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / name), alone)


def test_a_folder_that_one_process_cannot_use_stops_them_all(workers, again, tmp_path):
    again(out=tmp_path / "other", seed=2, replicates=1)
    codes, errors = workers(*two_processes(["--out", "other"], ["--out", "memory://out"]))
    assert all(codes)
    assert "holds a different study" in errors
    assert "Another process could not use its folder" in errors


def test_processes_with_different_studies_refuse(workers):
    codes, errors = workers(*two_processes(["--seed", "1"], ["--seed", "2"]))
    assert all(codes)
    assert "were given different studies" in errors

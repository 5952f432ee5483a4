"""The `basic` study, as a process of its own for test_processes.py."""

import argparse
import contextlib
import itertools
import os
import signal
import sys
import time

import jax

import jaxmix as jm
from jaxmix.studies import archive, chunks, running


def kill_at(module, name, call):
    """As the function is about to be called for that time."""
    function, calls = getattr(module, name), itertools.count(1)

    def fatal(*arguments, **options):
        if next(calls) == call:
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*arguments, **options)

    setattr(module, name, fatal)


def as_in_a_bucket():
    """With no lock, and a first process that is slow to write. Each write is logged."""
    write = chunks.write

    def logged(path, content):
        time.sleep(0.5 * (jax.process_index() == 0))
        print(f"{jax.process_index()} wrote {path.name}", file=sys.stderr)
        write(path, content)

    chunks.write, archive.lock_of = logged, lambda folder: contextlib.nullcontext()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("result")
    parser.add_argument("--out")
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--chunk", type=int, default=11)
    parser.add_argument("--coordinator")
    parser.add_argument("--process", type=int)
    parser.add_argument("--kill-at-write", type=int)
    parser.add_argument("--kill-at-fit", type=int)
    parser.add_argument("--bucket", action="store_true")
    parser.add_argument("--lrt")
    given = parser.parse_args()

    jax.config.update("jax_num_cpu_devices", given.devices)
    if given.coordinator:
        jax.distributed.initialize(
            coordinator_address=given.coordinator,
            coordinator_bind_address=given.coordinator,
            num_processes=2,
            process_id=given.process,
            cluster_detection_method="deactivate",
        )
    assert jax.local_device_count() == given.devices
    kill_at(os, "fsync", given.kill_at_write)
    kill_at(running, "fit_replicates", given.kill_at_fit)
    if given.bucket:
        as_in_a_bucket()
    truth = jm.Mixture(jm.Gaussian(), [0.4, 0.6], [0, 3], [1, 0.7])
    criteria = [jm.AIC(), jm.BIC()]
    result = jm.study(
        truth, [40, 400], 40, criteria, max_k=3, seed=given.seed, out=given.out, chunk=given.chunk
    )
    result.chosen().merge(result.fits()).to_parquet(given.result)
    if given.lrt:
        result.subset(n=40, replicates=6).lrt(19, k=1).to_frame().to_parquet(given.lrt)

"""Run by test_devices.py: fits on four CPU devices, beside the same on one."""

import sys

import jax
import numpy as np

jax.config.update("jax_num_cpu_devices", 4)

import jaxmix as jm  # noqa: E402
from jaxmix.host import devices  # noqa: E402
from jaxmix.search.backend import Backend  # noqa: E402

N = 600_000
RNG = np.random.default_rng(0)
X = RNG.laplace(size=(N, 2)) + 9 * RNG.integers(2, size=(N, 1))


def check(x, in_turn, has_float64=True, gathers=False, **options):
    Backend.of = lambda device: Backend(device, in_turn, has_float64)
    spread = jm.fit(x, 2, **options, progress=False)
    (placement, *_), stages = list(devices._programs.items())[-1]
    assert (len(placement.devices), placement.splits_rows) == (4, True)
    # No device holds even half of the rows, and only a median gathers them.
    converging = stages[-2 if has_float64 else -3].executable.result()
    held = converging.memory_analysis().argument_size_in_bytes
    assert held < (x.nbytes + 8 * N) / 2 / (1 if has_float64 else 2)
    assert "all-reduce" in converging.as_text()
    assert gathers or "all-gather" not in converging.as_text()
    with jax.default_device(jax.devices()[0]):
        alone = jm.fit(x, 2, **options, progress=False)
    np.testing.assert_allclose(spread.log_likelihood, alone.log_likelihood, rtol=0, atol=1e-3)
    np.testing.assert_allclose(spread.log_likelihood, spread.mixture.log_prob(x).sum(), atol=1e-3)
    np.testing.assert_allclose(spread.mixture.loc, alone.mixture.loc, atol=1e-4)


def check_batch():
    """With as many data sets as devices, it is they that are shared out."""
    datasets = X[:60_000, 0].reshape(60, -1)
    with jax.default_device(jax.devices()[0]):
        expected = jm.select_many(datasets, family=jm.Gaussian(), max_k=3).log_likelihoods
    Backend.of = lambda device: Backend(device, False, True)
    found = jm.select_many(datasets, family=jm.Gaussian(), max_k=3).log_likelihoods
    placement, *_ = list(devices._programs)[-1]
    assert (len(placement.devices), placement.splits_rows) == (4, False)
    np.testing.assert_allclose(found[:, :2], expected[:, :2], rtol=0, atol=1e-3)


CASES = {
    "batch": check_batch,
    "cpu": lambda: check(X[:, 0], in_turn=True),
    "gpu": lambda: check(X, in_turn=False),
    "tpu": lambda: check(X[:, 0], in_turn=False, has_float64=False),
    "laplace": lambda: check(X[:, 0], in_turn=False, gathers=True, family=jm.Laplace()),
    "pseudo": lambda: check(X[:, 0], in_turn=False, estimator=jm.PseudoLikelihood()),
}

if __name__ == "__main__":
    CASES[sys.argv[1]]()

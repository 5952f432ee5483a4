"""Matrices that are too large to spell out go to LAPACK, one at a time."""

import functools
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.test_util import check_grads

import jaxmix as jm
from jaxmix import linalg
from jaxmix.compat import enable_x64
from tests.engine.jobs import COLUMNS, PAIR

ROOTS = np.random.default_rng(0).normal(size=(3, 2, 5, 9))
STACK = ROOTS @ ROOTS.mT
FLAT = np.arange(5) < 4
WIDE = jm.Mixture(jm.Gaussian(), [0.5, 0.5], COLUMNS[:2], scale=1.0)
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


def whitener(matrices):
    return linalg.invert_lower(linalg.cholesky(matrices))


def absolute(matrices):
    values, vectors = linalg.eigh(matrices)
    return vectors * abs(values)[..., None, :] @ vectors.mT


def solved(matrices):
    return jax.vmap(linalg.solve_positive, (0, None))(
        (matrices + matrices.mT) / 2, ROOTS[0, 0, :, 0]
    )


@slow
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (whitener, np.linalg.inv(np.linalg.cholesky(STACK))),
        slow(absolute, STACK),
        slow(solved, np.linalg.solve(STACK, ROOTS[0, 0, :, 0])),
        slow(lambda matrices: linalg.pinv(matrices * FLAT), np.linalg.pinv(STACK * FLAT)),
    ],
    ids=["whitener", "eigh", "solve", "pinv"],
)
def test_values_and_two_derivatives(function, expected):
    with enable_x64(True):
        np.testing.assert_allclose(jax.vmap(function)(STACK), expected, atol=1e-12)
        check_grads(jax.jit(function), (STACK[0],), order=2, modes=["rev"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("x", "options"),
    [
        (PAIR, {}),
        (PAIR, {"estimator": jm.PseudoLikelihood()}),
        (COLUMNS, {"bounds": jm.Bounds(scale=(0.1, 2)), "init": WIDE}),
    ],
    ids=["newton", "simplex", "bounded matrices"],
)
def test_no_call_is_batched_since_those_can_deadlock(x, options):
    def weight(x):
        return jm.core.fit(x, 2, key=0, **options).mixture.weights[0]

    traced = jax.jit(jax.vmap(jax.grad(weight))).trace(np.stack([x, x]))
    calls = re.findall(r"@lapack.*", traced.lower(lowering_platforms=("cpu",)).as_text())
    assert calls
    assert not [call for call in calls if re.search(r"tensor<(\d+x){3}", call)]


def test_the_engine_has_no_other_way_to_lapack():
    direct = re.compile(r"(jnp|lax|jax\.scipy)\.linalg(?!\.norm)|jax\.scipy import linalg")
    sources = Path(jm.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if direct.search(path.read_text())] == ["linalg.py"]


@pytest.mark.slow
def test_wide_data_under_scale_bounds_finishes_on_two_cores():
    """A hang is in XLA's own threads, so only another process can be stopped."""
    script = (
        "import os; os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])\n"
        "import numpy as np, jaxmix as jm\n"
        "x = np.random.default_rng(0).normal(size=(2, 600, 96))\n"
        "print(jm.select_many(x, max_k=4, bounds=jm.Bounds(scale=(0.5, 2))).k)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], timeout=600) == b"[1 1]\n"

"""Matrices that are too large to spell out go to LAPACK, one at a time."""

import re

import jax
import numpy as np
from jax.test_util import check_grads

from jaxmix import linalg
from jaxmix.compat import enable_x64

ROOTS = np.random.default_rng(0).normal(size=(3, 2, 5, 9))
STACK = ROOTS @ ROOTS.mT


def whitener(matrices):
    return linalg.invert_lower(linalg.cholesky(matrices))


def test_values_and_two_derivatives():
    with enable_x64(True):
        expected = np.linalg.inv(np.linalg.cholesky(STACK))
        np.testing.assert_allclose(jax.vmap(whitener)(STACK), expected, atol=1e-12)
        check_grads(jax.jit(whitener), (STACK[0],), order=2)


def test_no_call_is_batched_since_those_can_deadlock():
    traced = jax.jit(jax.vmap(whitener)).trace(STACK.astype(np.float32))
    calls = re.findall(r"@lapack.*", traced.lower(lowering_platforms=("cpu",)).as_text())
    assert calls
    assert all(re.search(r": \(tensor<5x5xf32>", call) for call in calls)

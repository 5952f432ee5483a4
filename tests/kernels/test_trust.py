"""A Mosaic kernel that fails, or answers wrongly, leads to XLA's result and one warning."""

import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmix as jm
from jaxmix_kernels import choose_layout, distrust_mosaic, trust, trusts_mosaic
from tests.engine.jobs import PAIR
from tests.kernels.test_programs import H100, launch_in_xla, needs_mosaic

CPU = jax.devices("cpu")[0]
pytestmark = [needs_mosaic, pytest.mark.slow]


def crashing(*_):
    raise RuntimeError("ptxas exited with code 255")


def off_by_a_hundredth(terms, count, cells, *others):
    """Only in the kernel for long data."""
    return launch_in_xla(terms, count, cells, *others) * (1.01 if cells.shape[-1] > 256 else 1)


def crashing_on_real_work(terms, count, cells, parameters, rows):
    launch = launch_in_xla if parameters.shape[2] == 2 else crashing
    return launch(terms, count, cells, parameters, rows)


@pytest.fixture
def kernel(monkeypatch):
    """Call it with what is to stand for the launch, on a device that would choose Mosaic."""
    monkeypatch.setattr(trust, "_verdicts", {})
    monkeypatch.setattr(
        jax.lax, "platform_dependent", lambda *x, **on: on.get("cuda", on["default"])(*x)
    )
    monkeypatch.setattr(
        "jaxmix.search.backend.choose_layout", lambda _, **shape: choose_layout(H100, **shape)
    )
    trust._sums.clear_cache()
    return lambda launch: monkeypatch.setattr("jaxmix_kernels.mosaic._launch", launch)


def test_the_check_lowers_for_cuda_and_the_interpreted_kernels_pass_it(monkeypatch):
    from jax.experimental.pallas import mosaic_gpu as plgpu

    sums, interpreting = (
        trust._sums,
        functools.partial(plgpu.kernel, interpret=plgpu.InterpretGPUParams()),
    )

    def lowered_then_interpreted(layout, *given):
        text = sums.trace(layout, *given).lower(lowering_platforms=("cuda",)).as_text()
        assert ("mosaic_gpu" in text) == (layout == "mosaic")
        with monkeypatch.context() as patch:
            patch.setattr(plgpu, "kernel", interpreting)
            return sums.__wrapped__(layout, *given)

    sums.clear_cache()
    monkeypatch.setattr(trust, "_sums", lowered_then_interpreted)
    trust._compare(CPU)


def test_a_sound_kernel_is_trusted_even_when_first_asked_for_under_jit(kernel):
    kernel(launch_in_xla)
    with warnings.catch_warnings(action="error"):
        assert jax.jit(lambda: jnp.array(trusts_mosaic(CPU)))()


@pytest.mark.parametrize(
    ("launch", "cause"),
    [
        (crashing, "ptxas exited"),
        (off_by_a_hundredth, "log_likelihood over 300 points"),
        (crashing_on_real_work, "ptxas exited"),
    ],
)
def test_the_result_is_right_and_there_is_one_warning(kernel, launch, cause):
    expected = jm.select(PAIR, max_k=3, layout="xla").log_likelihoods
    kernel(launch)
    with pytest.warns(UserWarning, match=f"Mosaic GPU kernels failed.*{cause}") as caught:
        first, second = (jm.select(PAIR, max_k=3) for _ in range(2))
    assert len(caught) == 1
    np.testing.assert_array_equal([first.log_likelihoods, second.log_likelihoods], [expected] * 2)


def test_a_forced_kernel_is_neither_checked_nor_replaced(kernel, monkeypatch):
    kernel(crashing)
    monkeypatch.setattr("jaxmix.search.backend.check_layout", lambda *_, **__: None)
    with pytest.warns(UserWarning, match="failed before"):
        distrust_mosaic(CPU, RuntimeError("It failed before."))
    with pytest.raises(RuntimeError, match="ptxas exited"):
        jm.select(PAIR, max_k=3, layout="mosaic")

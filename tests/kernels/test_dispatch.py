"""Which layout a device and a shape get, and what a forced one is refused for."""

import subprocess
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import jaxmix as jm
from jaxmix.compat import enable_x64
from jaxmix_kernels import Components, Points, check_layout, choose_layout, mixture_sums


def device(kind, platform="gpu", runtime="PJRT C API\ncuda 12090", capability=None):
    client = SimpleNamespace(platform_version=runtime)
    return SimpleNamespace(
        device_kind=kind, platform=platform, client=client, compute_capability=capability
    )


CPU = jax.devices("cpu")[0]
TPU = device("TPU v5e", "tpu", "libtpu")
T4, A100 = device("Tesla T4", capability="7.5"), device("NVIDIA A100", capability="8.0")
B200 = device("NVIDIA B200", capability="10.0")
MI300 = device("AMD Instinct MI300X", runtime="PJRT C API\nrocm 60342", capability="gfx942")
PLAIN = {"columns": 1, "components": 9, "missing": False, "gate": False}


@pytest.fixture(autouse=True)
def recent_jax(monkeypatch):
    monkeypatch.setattr(jax, "__version_info__", (0, 11, 2))


@pytest.mark.parametrize(
    ("where", "changes", "expected"),
    [
        (A100, {}, "mosaic"),
        (B200, {"columns": 4}, "mosaic"),
        (A100, {"components": 20}, "mosaic"),
        (A100, {"components": 21}, "xla"),
        (A100, {"columns": 4, "components": 11}, "matmul"),
        (A100, {"columns": 5, "components": 2}, "matmul"),
        (A100, {"columns": 3, "missing": True}, "xla"),
        (A100, {"gate": True}, "xla"),
        (A100, {"float32": False}, "xla"),
        (T4, {"columns": 2}, "xla"),
        (MI300, {}, "xla"),
        (TPU, {"columns": 8}, "matmul"),
        (CPU, {"columns": 8}, "matmul"),
        (CPU, {"columns": 8, "missing": True}, "xla"),
    ],
)
def test_choice(where, changes, expected):
    assert choose_layout(where, **PLAIN | {"float32": True} | changes) == expected
    check_layout(expected, where, **{name: (PLAIN | changes)[name] for name in PLAIN})


@pytest.mark.parametrize(
    ("layout", "where", "changes", "cause"),
    [
        ("mosaic", CPU, {}, "needs an NVIDIA GPU.*'cpu'"),
        ("mosaic", T4, {}, "compute capability 8.*Tesla T4"),
        ("mosaic", A100, {"gate": True}, "concomitants"),
        ("mosaic", A100, {"missing": True}, "missing cells"),
        ("mosaic", A100, {"columns": 5}, "at most 4 columns"),
        ("mosaic", A100, {"columns": 3, "components": 16}, "at most 15 components"),
        ("matmul", CPU, {"missing": True}, "missing cells"),
        ("triton", A100, {}, "not one of"),
    ],
)
def test_refusal(layout, where, changes, cause):
    with pytest.raises(ValueError, match=f"layout='{layout}'.*{cause}.*use 'xla'"):
        check_layout(layout, where, **PLAIN | changes)


def test_an_older_jax_runs_xla(monkeypatch):
    monkeypatch.setattr(jax, "__version_info__", (0, 11, 1))
    assert choose_layout(A100, **PLAIN, float32=True) == "xla"
    with pytest.raises(ValueError, match=r"needs JAX 0\.11\.2"):
        check_layout("mosaic", A100, **PLAIN)


@pytest.mark.parametrize(
    ("layout", "missing", "cause"), [("matmul", 1, "missing cells"), ("mosaic", 0, "float32")]
)
def test_the_pass_itself_refuses(layout, missing, cause):
    shapes = (1,), (1, missing + 1), (1, 2, 1), (1, 2, 2), (1,)
    components, points = Components(*map(np.ones, shapes)), Points(np.ones((2, 4)), np.ones(4))
    with enable_x64(True), pytest.raises(ValueError, match=cause):
        mixture_sums(jm.Gaussian().profile, components, points, layout=layout)


def test_the_package_imports_neither_pallas_nor_jaxmix():
    script = "import sys, jaxmix_kernels; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "jaxmix_kernels.dispatch" in modules
    assert not {"jax.experimental.pallas", "jaxmix"} & set(modules)

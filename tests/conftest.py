import collections
import time

import jax
import pytest

from jaxmix.search.backend import Backend


def pytest_addoption(parser):
    parser.addoption("--thin", action="store_true", help="run only part of each long sweep")
    parser.addoption(
        "--until", type=float, help="skip the slow tests that have not begun by this Unix time"
    )


def pytest_runtest_setup(item):
    deadline = item.config.getoption("until")
    if deadline and item.get_closest_marker("slow") and time.time() > deadline:
        pytest.skip("--until")


def pytest_collection_modifyitems(config, items):
    seen = collections.Counter()
    for item in items if config.getoption("thin") else ():
        if (sweep := item.get_closest_marker("sweep")) and item.get_closest_marker("slow"):
            if seen[item.function] % sweep.args[0]:
                item.add_marker(pytest.mark.skip(reason="--thin"))
            seen[item.function] += 1


@pytest.fixture(scope="session", autouse=True)
def shared_programs(tmp_path_factory, worker_id):
    """Compiling is most of a run, so its workers share what they compile."""
    if worker_id != "master" and not jax.config.jax_compilation_cache_dir:
        folder = tmp_path_factory.getbasetemp().parent / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)


@pytest.fixture(autouse=True)
def room_for_programs(request):
    """A process can map only so many compiled kernels, and slow tests seldom share theirs."""
    yield
    if request.node.get_closest_marker("slow"):
        jax.clear_caches()


@pytest.fixture
def pretend(monkeypatch):
    """Call it to give this device another kind's code path, for the rest of the test."""

    def as_if(in_turn=False, has_float64=True):
        monkeypatch.setattr(Backend, "of", lambda device: Backend(device, in_turn, has_float64))

    return as_if

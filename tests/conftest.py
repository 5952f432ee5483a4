import pytest

from jaxmix.search.backend import Backend


@pytest.fixture
def pretend(monkeypatch):
    """Call it to give this device another kind's code path, for the rest of the test."""

    def as_if(in_turn=False, has_float64=True):
        monkeypatch.setattr(Backend, "of", lambda device: Backend(device, in_turn, has_float64))

    return as_if

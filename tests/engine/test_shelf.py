"""A search that is kept on disk is found again only by the same search."""

import jax
import jax.numpy as jnp
import pytest

import jaxmix as jm
from jaxmix.host import shelf


@pytest.fixture(autouse=True)
def kept_in(tmp_path, monkeypatch):
    """JAX's own cache stays where it is."""
    monkeypatch.setenv("JAXMIX_CACHE_SEARCHES", "1")
    settings = jax.config.values | {"jax_compilation_cache_dir": str(tmp_path)}
    monkeypatch.setattr(type(jax.config), "values", settings)
    return settings


def test_equal_descriptions_share_a_place_and_others_do_not(monkeypatch):
    place = shelf.place_of((jm.StudentT(df=5), 3))
    assert place == shelf.place_of((jm.StudentT(df=5), 3))
    assert place not in {shelf.place_of((jm.StudentT(df=6), 3)), shelf.place_of((jm.StudentT(), 3))}
    monkeypatch.setattr(shelf, "_stamp", lambda: "another release")
    assert shelf.place_of((jm.StudentT(df=5), 3)) not in (place, None)


def log_density(x, rate):
    return jnp.log(rate) - rate * x


@pytest.mark.parametrize("code", [log_density, lambda x: x])
def test_a_users_code_is_never_kept(code):
    assert shelf.place_of((jm.Gaussian(), code)) is None


@pytest.mark.parametrize(
    "change",
    [{"jax_enable_compilation_cache": False}, {"jax_compilation_cache_dir": "memory://cache"}],
)
def test_nothing_is_kept_without_a_local_cache(kept_in, change):
    kept_in.update(change)
    assert shelf.place_of(jm.Gaussian()) is None


def test_a_damaged_file_is_as_good_as_none():
    place = shelf.place_of(jm.Gaussian())
    place.write_bytes(b"\x80\x05cut sho")
    assert shelf.load(place, jax.devices("cpu")[0]) is None

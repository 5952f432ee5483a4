import argparse
from typing import ClassVar, NamedTuple

import jax  # Once JAX is loaded, the command line leaves its cache settings alone.
import matplotlib.pyplot as plt
import numpy as np
import pytest

import jaxmix as jm
from jaxmix.cli import main, options, reading


class Run(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command, given as one string, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda command: Run(main(command.split()), *capsys.readouterr())


@pytest.fixture
def read(tmp_path):
    """Saves text or bytes, and reads them as a command would."""

    def table(content, flags="", name="data.csv"):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        parser = argparse.ArgumentParser()
        options.add_file(parser)
        return reading.read(parser.parse_args([str(tmp_path / name), *flags.split()]))

    return table


@pytest.fixture(autouse=True)
def _no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


class Poisson(jm.CustomFamily):
    parameters: ClassVar = {"rate": (0, None)}

    def log_density(self, x, rate):
        return jax.scipy.stats.poisson.logpmf(x, rate)


@pytest.fixture
def poissons():
    return jm.Mixture(Poisson(), [0.4, 0.6], rate=[2, 11])


@pytest.fixture
def faithful():
    return jm.data.load("faithful")


@pytest.fixture(scope="session")
def waiting():
    return jm.select(jm.data.load("faithful")["waiting"], max_k=3)


@pytest.fixture(scope="session")
def both():
    return jm.select(jm.data.load("faithful"), max_k=3)


@pytest.fixture(scope="session")
def odd_data():
    """One normal, then a block of ties at 6, a gross outlier in row 215, and a missing row."""
    return np.r_[np.random.default_rng(1).normal(size=200), [6.0] * 15, 1e4, np.nan]


@pytest.fixture(scope="session")
def many():
    frame = jm.data.load("faithful")
    groups = {"early": frame["waiting"][:136], "late": frame["waiting"][136:], "flat": [1.0] * 30}
    return jm.select_many(groups, max_k=3)

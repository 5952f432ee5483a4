import functools

import matplotlib
import pytest

import jaxmix as jm
from jaxmix.studies import running

matplotlib.use("agg")


@pytest.fixture(scope="session")
def pair():
    return jm.Mixture(jm.Gaussian(), [0.4, 0.6], [0, 3], [1, 0.7])


@pytest.fixture(scope="session")
def run():
    """Studies of one shape, so that they share their compiled programs."""
    return functools.partial(jm.study, max_k=3, progress=False)


@pytest.fixture(scope="session")
def basic(run, pair):
    return run(pair, [40, 400], 40, [jm.AIC(), jm.BIC()], seed=1)


@pytest.fixture
def fitted(monkeypatch):
    """The number of data sets in each batch that is fitted from now on."""
    sizes, fit = [], running.fit_replicates

    def counting(recipe, replicates, plan):
        sizes.append(len(replicates))
        return fit(recipe, replicates, plan)

    monkeypatch.setattr(running, "fit_replicates", counting)
    return sizes


@pytest.fixture
def again(run, pair, tmp_path):
    """The `basic` study, in a folder."""
    arguments = {"truth": pair, "n": [40, 400], "replicates": 40, "seed": 1, "chunk": 16}
    return lambda **change: run(**arguments | {"out": tmp_path} | change)

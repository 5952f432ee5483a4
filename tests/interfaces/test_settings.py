"""A setting of the wrong type is named, and NumPy's and JAX's numbers are of the right one."""

import functools

import jax.numpy as jnp
import numpy as np
import pytest

import jaxmix as jm
from jaxmix.search.plan import Plan

PAIR = jm.Mixture(jm.Gaussian(), [0.5, 0.5], [0, 3], 1)
NUMBER, COUNT, FLAG = 0.5, 2, True
SETTINGS = {
    jm.Gaussian: {"tied": FLAG, "covariance": "full"},
    jm.StudentT: {"df": NUMBER, "tied": FLAG},
    jm.EM: {"tol": NUMBER, "max_iter": COUNT},
    jm.DoubleSmoothed: {"bandwidth": NUMBER, "weights": "l2"},
    jm.AIC: {"a": NUMBER, "alpha": "k"},
    jm.EpsBIC: {"epsilon": NUMBER},
    jm.NuBIC: {"nu": COUNT},
    jm.PanIC: {"nu": COUNT, "form": "root"},
    jm.SBIC: {"phi": NUMBER},
    jm.SlopeHeuristic: {"least": NUMBER},
    jm.Bounds: {"min_weight": NUMBER, "scale": (1, 2), "loc": (1, 2), "df": (1, 2)},
    functools.partial(Plan.of, 1, 3): {
        "starts": COUNT,
        "seed": COUNT,
        "memory": NUMBER,
        "layout": "xla",
        "prune": FLAG,
        "progress": FLAG,
    },
    functools.partial(jm.HiddenMarkov, PAIR): {
        "persistence": NUMBER,
        "transition": [[0, 1], [1, 0]],
    },
}
CASES = [
    pytest.param(make, name, good, id=name)
    for make, settings in SETTINGS.items()
    for name, good in settings.items()
]


@pytest.mark.filterwarnings("ignore:A JAX array is being set as static")
@pytest.mark.parametrize(("make", "name", "good"), CASES)
def test_a_wrong_type_is_named(make, name, good):
    for wrong in "no", "1", [1], ("1", "2"), {"a": 1}, 1j, 1 if good is FLAG else True:
        with pytest.raises((ValueError, TypeError), match=f"{name} must be"):
            make(**{name: wrong})
    make(**{name: good})
    make(**{name: np.asarray(good)[()]})


@pytest.mark.parametrize("name", ["weights", "loc", "scale", "gate", "atoms", "noise", "names"])
def test_a_mixture_names_a_parameter_of_the_wrong_type(name):
    for wrong in "1", ["1", "2"], {"a": 1}, [1j, 2]:
        with pytest.raises((ValueError, TypeError), match=name):
            jm.Mixture(jm.Gaussian(), **PAIR.parameters | {name: wrong})


def test_jax_numbers_are_numbers():
    assert jm.Bounds(scale=jnp.array([1.0, 2.0]), loc=(np.zeros(2), None)) == jm.Bounds(
        scale=(1, 2), loc=([0, 0], None)
    )


def test_a_mixture_and_its_samples_have_the_limits_of_a_table():
    with pytest.raises(ValueError, match="9,999 columns, and the limit is 256"):
        jm.Mixture(jm.Gaussian(), [1], [[0] * 9999], 1)
    with pytest.raises(ValueError, match="8,589,934,592 cells in the sample"):
        jm.Mixture(jm.Gaussian(), [1], [0], 1).sample(2**33, seed=0)
    with pytest.raises(ValueError, match="scale must be numbers"):
        jm.Mixture(jm.Gaussian(), [1], [0], True)

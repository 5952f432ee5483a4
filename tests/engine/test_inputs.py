import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxmix as jm
from jaxmix.host.devices import Placement

A, B, C = np.random.default_rng(0).normal(size=(3, 50))


@pytest.fixture
def no_compiling(monkeypatch):
    monkeypatch.setattr(Placement, "run", lambda *_: pytest.fail("It reached the compiler."))


@pytest.mark.usefixtures("no_compiling")
@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (pd.DataFrame({"flat": [3] * 50, "too": 4}), {}, "'flat' is constant"),
        (
            pd.DataFrame({"a": A, "b": B, "c": C, "d": A - 2 * C}),
            {"truncation": (-99, None)},
            "'d' is collinear with column 'a' and column 'c'",
        ),
        (pd.DataFrame({"a": A, "who": "Ann"}), {}, "'Ann' in column 'who', row 0"),
        (
            pd.DataFrame({"a": A, "kind": pd.Categorical([1, 2] * 25)}),
            {},
            "categories in column 'kind'",
        ),
        (pd.DataFrame({"a": A, "gone": np.nan}), {}, "'gone' is missing"),
        (pl.DataFrame({"a": A, "who": ["x"] * 50}), {}, "column 'who'"),
        (pd.Series(pd.date_range("2020", periods=9), name="day"), {}, "datetime.* column 'day'"),
        (np.c_[A, np.where(np.arange(50) == 7, -np.inf, B)], {}, "infinity in column 1, row 7"),
        ([1.0, 2.0, "n/a"], {}, "'n/a' in the data, row 2"),
        ([], {}, "no rows"),
        ([[1, 2], [3]], {}, "differ in length"),
        (A * 1e200, {}, "Change its units"),
        (np.zeros((2, 3, 4)), {}, "select_many"),
        (np.zeros((3, 1000)), {}, "transpose"),
        (A, {"sample_weight": -np.ones(50)}, "sample_weight is -1"),
        (A, {"sample_weight": np.full(50, 0.02)}, "weights are counts"),
        (A, {"covariates": B[:9]}, "covariates has 9 rows"),
        (
            A,
            {"covariates": pd.DataFrame({"m": B, "ft": B * 3.28})},
            "'ft' is collinear with covariate 'm'",
        ),
        (A, {"covariates": np.c_[B**0, B]}, "covariate 0 is constant"),
        (np.c_[A, B], {"family": jm.Laplace()}, "univariate"),
        (A, {"max_k": 0}, "max_k"),
        (A, {"max_k": 10**6}, "max_k"),
        (A, {"family": "gaussian"}, r"jm.Gaussian\(\)"),
        (A, {"criterion": "bic"}, r"jm.BIC\(\)"),
        (A, {"n_init": 3}, "Unknown option 'n_init'"),
        (A, {"layout": "mosaic"}, "NVIDIA"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named_before_compiling(x, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jm.select(x, **options)


def test_containers_give_one_result():
    expected = jm.select(A).scores
    gappy = [*A, None]
    masked = np.ma.masked_array(np.r_[A, 99], mask=np.arange(51) == 50)
    for x in (
        list(A),
        A[:, None],
        pl.Series(gappy),
        pd.Series(gappy, dtype="Float64"),
        gappy,
        masked,
    ):
        result = jm.select(x)
        np.testing.assert_allclose(result.scores, expected)
        assert result.n_dropped == len(x) - 50


@pytest.mark.slow
def test_the_callers_array_is_left_alone():
    x = np.c_[A, B]
    jm.select(x), jm.select(x[:, 0])
    np.testing.assert_array_equal(x, np.c_[A, B])

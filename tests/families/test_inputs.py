"""What is refused, and how factors and levels are read. None of it compiles a search."""

import json

import numpy as np
import pandas as pd
import pytest

import jaxmix as jm
from jaxmix import factors
from jaxmix.families.columns.identifiability import _most_classes
from jaxmix.host.inputs import as_dataset, with_levels

rng = np.random.default_rng(0)
COUNTS = rng.poisson(4, 50).astype(float)


def spoiled(x, value):
    return np.where(np.arange(len(x)) == 7, value, x)


@pytest.mark.parametrize(
    ("family", "x", "options", "message"),
    [
        (jm.Poisson(), spoiled(COUNTS, 2.5), {}, r"Row 7 .* is 2.5, but Poisson\(\) takes whole"),
        (jm.NegativeBinomial(), spoiled(COUNTS, -1), {}, "Row 7 .* is -1"),
        (jm.Binomial(), spoiled(COUNTS, 31), {"trials": 30}, "Row 7 .* is 31 of 30 trials"),
        (jm.Binomial(), COUNTS, {"trials": spoiled(COUNTS + 1, 20.5)}, "Row 7 .* of 20.5 trials"),
        (jm.Binomial(), spoiled(COUNTS % 2, 2), {}, "Row 7 .* without trials="),
        (jm.Gamma(), spoiled(COUNTS + 1, 0), {}, "Row 7 .* numbers above 0"),
        (jm.LogNormal(), spoiled(COUNTS + 1, -3), {}, "Row 7"),
        (jm.Beta(), spoiled(rng.random(50), 1), {}, "Row 7 .* above 0 and below 1"),
        (jm.Poisson(), jm.Intervals([0, 1.2], [3, 1.8]), {}, "Row 1 .* is 1.2 to 1.8"),
        (jm.Categorical([0, 1]), spoiled(COUNTS % 2, 3), {}, "Row 7 .* the levels 0, 1"),
        (jm.Categorical(["a", "b"]), [*"abbac"], {}, "level 'c' in row 4"),
        (jm.Categorical(), rng.random(300), {}, "300 levels"),
        (jm.Poisson(), COUNTS, {"offset": spoiled(COUNTS, -np.inf)}, "offset is -inf in row 7"),
        (jm.Poisson(), COUNTS, {"offset": COUNTS[1:]}, "offset has 49 rows"),
        (jm.Poisson(), COUNTS, {"trials": 9}, "takes no trials="),
        (jm.Gaussian(), COUNTS, {"offset": COUNTS}, "takes no offset="),
        (jm.Beta(), rng.random(50), {"covariates": COUNTS}, "has no regression"),
        (jm.Poisson(), COUNTS, {"bounds": jm.Bounds(loc=(0, 1))}, "only min_weight"),
        (jm.VonMises(), COUNTS, {"truncation": (-1, None)}, "cannot take intervals or trunc"),
        (jm.Poisson(), np.c_[COUNTS, COUNTS], {"truncation": (0, None)}, "need one column"),
        ([jm.Poisson(), jm.Gaussian()], COUNTS, {}, "cannot be compared"),
        (jm.Independent({"a": jm.Poisson()}), pd.DataFrame({"b": COUNTS}), {}, r"columns \['a'\]"),
        (jm.Poisson(), COUNTS, {"covariates": ["same"] * 50}, "constant"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(family, x, options, message):
    with pytest.raises(ValueError, match=message):
        jm.select(x, family=family, **options)


@pytest.mark.parametrize(
    ("family", "x", "k"),
    [
        (jm.Binomial(), COUNTS % 2, 2),
        (jm.Binomial(4), COUNTS % 5, 3),
        (jm.Categorical(), COUNTS % 4, 2),
        (jm.Categorical(), rng.integers(5, size=(200, 2)), 2),
        (jm.Categorical(), rng.integers(2, size=(200, 4)), 3),
    ],
)
def test_an_order_that_is_not_identifiable_is_infeasible(family, x, k):
    [fit] = jm.fit_many([x], k, family=family)
    assert fit.status == "infeasible"
    assert "not identifiable" in fit.reason


def test_the_most_classes_are_those_of_the_known_tables():
    """The secant varieties of Segre products that are defective, and some that are not."""
    known = {(2, 2, 2): 2, (2, 2, 2, 2): 2, (3, 3, 3): 3, (2,) * 5: 5, (4, 4, 4): 6, (2, 2, 9): 2}
    assert {levels: _most_classes(levels) for levels in known} == known


FRAME = pd.DataFrame(
    {
        "dose": [1.0, 2, 3, 4, 5],
        "site": ["b", "B", "a", None, "b"],
        "smokes": [True, False, False, True, True],
        "arm": pd.Categorical([*"yxyxy"], [*"zyx"]),
        "grade": pd.Categorical([1, 2, 3, 3, 1], ordered=True),
    }
)
NAMES = ("dose", "siteb", "siteB", "smokesTRUE", "armx", "grade.L", "grade.Q")


def test_factors_are_coded_and_named_as_r_does():
    """Against `model.matrix(~ ., droplevels(frame))` in an English locale."""
    table, names, _ = factors.as_design(FRAME, "covariates")
    linear, square = np.array([-1, 0, 1]) / 2**0.5, np.array([1, -2, 1]) / 6**0.5
    expected = [[1, 2, 3, 4, 5], [1, 0, 0, np.nan, 1], [0, 1, 0, np.nan, 0], [1, 0, 0, 1, 1]]
    expected += [[0, 1, 0, 1, 0], linear[[0, 1, 2, 2, 0]], square[[0, 1, 2, 2, 0]]]
    assert names == NAMES
    np.testing.assert_allclose(table.T, expected, atol=1e-15)


def test_a_saved_model_remembers_its_factors_and_offset(tmp_path):
    data, coef = as_dataset(np.ones(5), FRAME, offset=np.zeros(5)), np.arange(8)[None] / 10
    jm.save(path := tmp_path / "m.json", jm.Mixture(jm.Poisson(), [1], coef=coef, names=data.names))
    mixture, new = jm.load(path), FRAME.iloc[[1], ::-1].astype({"arm": str, "grade": int})
    expected = np.exp(coef[0] @ [1, *data.covariates[1]] + 2)
    np.testing.assert_allclose(mixture.mean(covariates=new, offset=2), [expected])
    with pytest.raises(jm.DataError, match=r"level 'z' in row 0 .* of column 'arm'"):
        mixture.mean(covariates=new.assign(arm="z"), offset=2)
    with pytest.raises(jm.DataError, match="pass offset="):
        mixture.mean(covariates=new)

    written = json.loads(path.read_text())
    written["mixture"]["names"]["factors"][-1]["position"] = 6
    path.write_text(json.dumps(written))
    with pytest.raises(ValueError, match="damaged: a factor's levels"):
        jm.load(path)


def test_a_batch_shares_its_levels_whatever_one_data_set_holds():
    items = [[*"ab"], [*"cb"], rng.random(300), np.zeros((2, 2, 2)), ["a", None]]
    assert with_levels(jm.Categorical(), items) == jm.Categorical([*"abc"])


def test_text_categories_are_matched_by_name_and_level():
    family = jm.Categorical([["no", "yes"], [5, 1, 3]])
    mixture = jm.Mixture(family, [1], probabilities=[[[0.2, 0.8, 0], [0.5, 0, 0.5]]])
    rows = pd.DataFrame({"a": ["yes", None, "no", "no"], "b": [5, 3, 1, 2]})
    np.testing.assert_allclose(np.exp(mixture.log_prob(rows)), [0.4, 0.5, 0, 0])
    assert mixture.predict(rows.iloc[[0, 3]]).tolist() == [0, -1]
    assert mixture.marginal(0).family == jm.Categorical(["no", "yes"])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: jm.Mixture(jm.Poisson(), [1], rate=[0]), r"rate must lie in \(0, inf\)"),
        (lambda: jm.Mixture(jm.Gamma(), [1], mu=[1]), "takes the parameters mu, shape"),
        (lambda: jm.Mixture(jm.Categorical(), [1], probabilities=[[0.5, 0.6]]), "sum to 1"),
        (lambda: jm.Mixture(jm.Poisson(), [1], rate=[1], atoms=[(0, 0.1)]), "excess zeros"),
        (lambda: jm.Categorical([1, 1]), "distinct"),
        (lambda: jm.Categorical("ab"), "levels must be"),
        (lambda: jm.Binomial(0), "trials must be"),
        (lambda: jm.VonMises(-1), "period must be"),
        (lambda: jm.Independent({"a": jm.Laplace()}), "cannot be Laplace"),
        (lambda: jm.core.fit(COUNTS, 1, key=0, family=jm.Categorical()), "Give them"),
    ],
)
def test_a_bad_model_is_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


def test_independent_columns_know_their_kinds_before_their_levels():
    family = jm.Independent({"a": jm.Gaussian(), "b": jm.Poisson(), "c": jm.Categorical()})
    assert family.are_discrete(3) == (False, True, True)

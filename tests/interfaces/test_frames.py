import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxmix as jm
from jaxmix.tables import as_table


def test_a_selection_has_a_row_for_each_order(waiting):
    frame = waiting.to_frame()
    assert frame["k"].tolist() == [1, 2, 3]
    assert frame["n_parameters"].tolist() == [2, 5, 8]
    assert frame["chosen"].tolist() == [False, True, False]


def test_a_fit_has_a_row_for_each_component(both, faithful):
    [row] = both.fits[1].to_frame().to_dict("records")
    expected = {"component": 0, "weight": 1}
    for name, column in faithful.items():
        expected |= {f"loc[{name}]": column.mean(), f"scale[{name}]": column.std(ddof=0)}
    assert row == pytest.approx(expected, rel=1e-5)


def test_a_batch_has_a_row_for_each_data_set_or_component(many):
    frame = many.to_frame().set_index("key")
    assert frame["k"].to_dict() == {"early": 2, "late": 2, "flat": 0}
    assert "constant" in frame.loc["flat", "reason"]
    components = many.to_frame(components=True)
    assert components["key"].tolist() == ["early", "early", "late", "late"]
    assert components["loc"].tolist() == pytest.approx([54.6, 80.1] * 2, abs=2)
    assert "late" in many
    assert "never" not in many


def test_fits_that_failed_keep_their_rows():
    fits = jm.fit_many([[1, 1], [np.inf, 1, 2]], 2)
    assert fits.to_frame()[["key", "status"]].to_numpy().tolist() == [
        [0, "invalid"],
        [1, "invalid"],
    ]
    assert fits.to_frame(components=True).empty
    assert fits[0].to_frame().empty


def test_results_pickle_for_joblib(many):
    assert repr(many) == repr(pickle.loads(pickle.dumps(many)))


@pytest.mark.parametrize("library", [pd, pl])
def test_names_carry_through_and_columns_match_by_name(library, faithful):
    frame = library.DataFrame(faithful.to_dict("list"))
    mixture = jm.select(frame, max_k=3).best.mixture
    assert mixture.names.response == ("eruptions", "waiting")
    new = library.DataFrame({"note": ["a", "b"], "waiting": [50, None], "eruptions": [2.0, 4.5]})
    assert mixture.predict(new).tolist() == [0, mixture.k - 1]
    with pytest.raises(jm.DataError, match="eruptions"):
        mixture.predict(new[["waiting"]])


def test_names_are_escaped_in_notebooks_and_terminals(faithful):
    name = "<script>\x1b[31m"
    results = (
        jm.select(faithful.rename(columns={"waiting": name}), max_k=3),
        jm.select_many({name: faithful["waiting"]}, max_k=3),
    )
    for result in results:
        assert "&lt;script&gt;" in result._repr_html_()
        assert "<script>" not in result._repr_html_()
        assert r"<script>\x1b[31m" in repr(result)


def test_a_long_batch_prints_briefly():
    assert len(repr(jm.select_many([[1, 1]] * 500)).splitlines()) < 40


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_has_the_limit_of_an_array_on_the_columns_that_are_used(library):
    frame = library.DataFrame({f"v{i}": [1.5, 2.5] for i in range(257)})
    with pytest.raises(jm.DataError, match=r"257 columns in the data.*limit is 256"):
        jm.select(frame)
    assert as_table(frame, "x", tuple(frame.columns[1:]))[0].shape == (2, 256)

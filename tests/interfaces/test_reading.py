"""Files as people save them give the clean file's numbers, or a message that names the cause."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pytest

from jaxmix.cli.groups import groups
from jaxmix.cli.measurements import measurements

CLEAN = "a,b,kind\n1.5,2250.25,x\n-0.1,1000.5,y\n3,7.75,x\n"
NUMBERS = [[1.5, 2250.25], [-0.1, 1000.5], [3, 7.75]]
SEMICOLONS = CLEAN.replace(",", ";")
LONG = CLEAN + CLEAN.partition("\n")[2] * 199


def fitted(table):
    return measurements(table, [], "--columns")


SAME = {
    "windows": ("\ufeff" + CLEAN.replace("\n", "\r\n"), ""),
    "old mac": (CLEAN.replace("\n", "\r"), ""),
    "semicolons": (SEMICOLONS, ""),
    "tabs": (CLEAN.replace(",", "\t"), ""),
    "bars": (CLEAN.replace(",", "|"), ""),
    "another separator": (CLEAN.replace(",", ":"), "--separator :"),
    "spaces round cells": (CLEAN.replace(",", " , "), ""),
    "empty rows": ("\n\n" + CLEAN.replace("y\n", "y\n\n  \n") + ",,\n", ""),
    "trailing separator": (CLEAN.replace("\n", ",\n"), ""),
    "exponents": (CLEAN.replace("2250.25", "2.25025E+03"), ""),
    "title": ("Report\n\n" + SEMICOLONS, "--header-row 3"),
    "no header": (CLEAN.partition("\n")[2], "--header-row 0"),
    "decimal comma": (SEMICOLONS.replace(".", ","), "--decimal ,"),
    "thousands": (CLEAN.replace("2250.25", '"2,250.25"'), "--thousands ,"),
    "both marks": (
        SEMICOLONS.replace(".", ",").replace("2250", "2.250"),
        "--decimal , --thousands .",
    ),
    "legacy encoding": (CLEAN.replace("x", "é").encode("cp1252"), "--encoding cp1252"),
    "times with spaces": (re.sub("[xy]", "Mon Jan 4 13:25:16 2027", CLEAN), ""),
    "sentences": (re.sub("[xy]", "seen 2 or 3 times by the old north gate", CLEAN), ""),
    "quoted lists": (re.sub("[xy]", '"1;2;3;4;5;6;7"', CLEAN), ""),
    "numbers in labels": (re.sub("[xy]", "Site 1", CLEAN).replace("kind", "site name"), ""),
    "quoted decimal commas": (re.sub(r"([-0-9]+)\.([0-9]+)", r'"\1,\2"', CLEAN), "--decimal ,"),
    "NUL in text": (CLEAN.replace("x", "x\0"), ""),
    "apostrophes": (SEMICOLONS.replace("x", "'t Hooft, boys'"), ""),
    "line break in text": (CLEAN.replace("y", '"12 High St,\nYork"'), ""),
    "mostly remarks": (re.sub("[xy]", '"one\ntwo\nthree\nfour"', CLEAN), ""),
    "hash in the first name": ("# of " + CLEAN, ""),
    "typeset minus": (CLEAN.replace("-", "−"), ""),
    "utf-16": (CLEAN.encode("utf-16"), "--encoding utf-16"),
}


@pytest.mark.parametrize("form", SAME)
def test_the_same_numbers(read, form):
    assert fitted(read(*SAME[form])).to_numpy().tolist() == NUMBERS


REFUSED = {
    "title or units": ("Report\nv\n1.5\n2.5\n3.1\n", "--header-row 2.*units"),
    "units": (CLEAN.replace("kind\n", "kind\ncm,kg,\n"), "'cm' in row 2.*units"),
    "numbers for names": ("0,1\n5,3\n4,9\n", "--header-row 1.*--header-row 0"),
    "years for names": ("place,2010,2020\nx,1.5,2.5\ny,2.5,1\n", "could be column names"),
    "thousands or decimals": (
        "a;b\n1,500;1\n2,250;7\n",
        "'1,500' in row 2.*--decimal.*--thousands",
    ),
    "point among decimal commas": (
        "a;b\n1,5;1.200\n2,25;7\n3,5;9\n",
        "'1.200' in row 2.*--thousands",
    ),
    "only money": ("a\n$1.50\n$2.25\n", r"'a' \(amounts of money\)"),
    "some percentages": ("a\n0.5\n20%\n0.25\n", "'20%' in row 3.*% sign"),
    "mostly in brackets": ("a,b\n1.5,(2.5)\n2.5,(3)\n3,4\n", r"'\(2.5\)' in row 2.*minus sign"),
    "trailing minus": (CLEAN.replace("-0.1", "0.1-"), "'0.1-' in row 3.*minus sign"),
    "no limit": (CLEAN.replace("-0.1", "<LOD"), "'<LOD' in row 3: a censored.*Write the limit"),
    "a limit with unclear marks": (
        "a;b\n<1,500;1\n2.5;7\n3.5;2\n",
        "'<1,500' in row 2.*--thousands",
    ),
    "bad first cell": ("a\n#DIV/0!\n1.5\n2.5\n", "'a' has '#DIV/0!' in row 2"),
    "bad first cell by a label": (",a\nx,ND\ny,1.5\nz,2.5\n", "'a' has 'ND' in row 2"),
    "long row": (CLEAN.replace("y", "y,z"), "Row 3 has 4 cell"),
    "late long row": (LONG + "1,2,3,4\n", "Row 602"),
    "gap among spaces": ("a b\n1.5 2.5\n    3.5\n2.5 1\n", "Row 3 has 1 cell.*spaces"),
    "two stray quotes": (CLEAN.replace("x", '"x', 1).replace("y", 'y"'), "quotation mark.*row 2"),
    "stray quote in the names": (CLEAN.replace("kind", '"kind').replace("y", 'y"'), "mark.*row 1"),
    "late stray quotes": (LONG + '1,2,"x\n3,4,y"\n', "quotation mark.*row 602"),
    "late open quote": (LONG + '1,2,"x\n3,4,y\n', "quotation mark.*row 602"),
    "open quote above short rows": ('a,b,c\n1.5,2,"x\n2.5,1\n3.5\n', "quotation mark.*row 2"),
    "late legacy encoding": ((LONG * 9 + "1,2,é").encode("cp1252"), "--encoding cp1252"),
    "bad cell": (CLEAN.replace("-0.1", "#DIV/0!"), "'a' has '#DIV/0!' in row 3"),
    "same name twice": (CLEAN.replace("a,b", "a,a"), "Two columns are named 'a'"),
    "legacy encoding": (CLEAN.replace("x", "é").encode("cp1252"), "--encoding"),
    "open quote": (CLEAN.replace("y", '"y'), "quotation mark.*row 3"),
    "empty": ("", "no rows"),
    "only a header": ("a,b\n", "no rows"),
    "only text": ("a\nx\ny\n", r"'a' \(text\)"),
    "rows as columns": ("x," * 20_000, "columns"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_a_message_that_names_the_cause(read, form):
    content, message = REFUSED[form]
    with pytest.raises(ValueError, match=message):
        fitted(read(content))


ONE, TWO = [[3.6], [1.8], [12.5]], [[3.6, 7.9], [1.8, 5.4], [12.5, 6.1]]
COMMAS, SPACED = "3,6\n1,8\n12,5\n", "3,6 7,9\n1,8 5,4\n12,5 6,1\n"
WHOLE = [[3, 6], [1, 8], [12, 5]]
IN_DOUBT = {
    "one column": (COMMAS, "--decimal ,", ONE),
    "two columns": (COMMAS, "--separator ,", WHOLE),
    "two columns, with points": (COMMAS, "--decimal .", WHOLE),
    "a name": ("weight\n" + COMMAS, "--decimal ,", ONE),
    "a name with a comma": ("weight, kg\n" + COMMAS, "--decimal ,", ONE),
    "a comma in brackets": ("time [h,min]\n" + COMMAS, "--decimal ,", ONE),
    "a space between names": ("a, b\n" + COMMAS, "--separator ,", WHOLE),
    "some without a comma": ("3,6\n4\n5\n1,8\n", "--decimal ,", [[3.6], [4], [5], [1.8]]),
    "percentages": (COMMAS.replace("\n", "%\n"), "--decimal ,", ONE),
    "thousands": ("n\n1,500\n2,250\n", "--thousands ,", [[1500], [2250]]),
    "spaces": (SPACED, "--decimal ,", TWO),
    "spaces, and names with commas": ("w,kg h,cm\n" + SPACED, "--decimal ,", TWO),
    "lists in a cell": (re.sub("[xy]", "1;2;3;4;5;6;7", CLEAN), "--separator ,", NUMBERS),
    "lists, and no names": (
        "1.5,2,9;4;7;1\n2.5,3,8;6;2;5\n",
        "--separator ,",
        [[1.5, 2], [2.5, 3]],
    ),
}


@pytest.mark.parametrize("form", IN_DOUBT)
def test_a_doubt_about_the_separator_stops_the_run_until_it_is_settled(read, form):
    content, flags, numbers = IN_DOUBT[form]
    with pytest.raises(ValueError, match=r"different numbers.*--separator.*--decimal"):
        read(content)
    table = read(content, flags)
    assert table.frame(list(table.cells)[:2]).to_numpy().tolist() == numbers


@pytest.mark.parametrize("style", ["{:.1f}", "{:.3f}", "{:g}"])
@pytest.mark.parametrize("rows", [3, 272])
def test_one_name_with_a_comma_is_not_taken_for_two(read, faithful, style, rows):
    cells = [style.format(value) for value in faithful.eruptions[:rows]]
    content = "\n".join(["w,kg", *cells]).replace(".", ",")
    with pytest.raises(ValueError, match=r"'3,60*', could be one number.*--decimal.*--separator"):
        read(content)
    assert read(content, "--decimal ,").numbers("w,kg").tolist() == [*map(float, cells)]
    assert list(read(content, "--separator ,").cells) == ["w", "kg"]


RANDOM = np.random.default_rng(0)
HEIGHTS, DIGITS = RANDOM.integers(150, 200, 60), RANDOM.integers(0, 10, 60)
PAIRS = {
    "weights": ("a,b", HEIGHTS, RANDOM.integers(45, 100, 60), True),
    "ratings": ("Mass (g),Taste", HEIGHTS, RANDOM.integers(1, 6, 60), True),
    "counts": ("a,b", HEIGHTS, RANDOM.poisson(9, 60), False),
    "differences": ("a,b", HEIGHTS, DIGITS - 3, False),
    "row numbers": (",b", np.arange(60), DIGITS, False),
    "quoted names": ('"mass, g","span, cm"', HEIGHTS, DIGITS, False),
}


@pytest.mark.parametrize("form", PAIRS)
def test_two_columns_of_whole_numbers_need_no_option(read, capsys, form):
    names, *columns, is_noted = PAIRS[form]
    table = read("\n".join([names, *map("{},{}".format, *columns)]))
    np.testing.assert_array_equal(table.frame(list(table.cells)).T, columns)
    assert ("could be one number" in capsys.readouterr().err) == is_noted


def test_naming_one_of_two_columns_settles_that_there_are_two(cli):
    pd.DataFrame({"a": HEIGHTS, "b": DIGITS}).to_csv("a.csv", index=False)
    # Too few orders stop these after reading, and before compiling.
    for flags in "--columns A", "--weights b", "--response a --covariates b":
        assert "4 orders" in cli(f"select a.csv {flags} --max-k 2 --criterion slope").err
    assert (
        "could be one number" in cli("select a.csv --columns a,b --max-k 2 --criterion slope").err
    )


@pytest.mark.parametrize("name", ["waiting time", "Weight, kg", "a;b|c"])
def test_a_lone_name_is_not_split(read, name):
    assert read(f"{name}\n3.6\n1.8\n12.5\n").frame([name]).to_numpy().tolist() == ONE


def test_a_misplaced_thousands_mark_is_not_dropped(read):
    with pytest.raises(ValueError, match="'1,5' in row 3"):
        fitted(read('a\n"1,000"\n"1,5"\n', "--thousands ,"))


def test_numbers_are_read_to_the_last_bit(read):
    x = np.random.default_rng(0).normal(1e9, 1, 500)
    assert read("x\n" + "\n".join(map(repr, x.tolist()))).numbers("x").tolist() == x.tolist()


def test_missing_cells(read):
    table = read("a,b\n,1\nNA,2\nn/a,3\nNaN,4\n.,6\n-Inf,5\n")
    np.testing.assert_array_equal(table.numbers("a"), [np.nan] * 5 + [-np.inf])
    np.testing.assert_array_equal(read("Na\nNA\n1.5\n").numbers("Na"), [np.nan, 1.5])


def test_codes_for_missing_match_as_numbers_or_words(read, tmp_path):
    table = read("a\nnd\n-999.0\n1.5\n-99\n999\n", "--missing -999 ND,-99")
    np.testing.assert_array_equal(table.numbers("a"), [np.nan, np.nan, 1.5, np.nan, 999])
    np.save(tmp_path / "x.npy", np.array([-99.9, 2], "f4"))
    np.testing.assert_array_equal(read(None, "--missing -99.9", "x.npy").numbers("x1"), [np.nan, 2])


def test_binary_formats(read, tmp_path):
    np.save(tmp_path / "x.npy", np.array(NUMBERS, ">f8"))
    frame = pd.DataFrame(NUMBERS, columns=["a", "b"])
    frame = frame.assign(when=pd.date_range("2020", periods=3), kind=pd.Categorical(list("xyx")))
    frame = frame.assign(lists=[[1, 2]] * 3, blobs=b"\xff")
    frame.set_axis([7, 2, 9]).to_parquet(tmp_path / "pandas.PARQUET")
    pl.DataFrame(NUMBERS, ["a", "b"], orient="row").write_parquet(tmp_path / "polars.parquet")
    for name in "x.npy", "pandas.PARQUET", "polars.parquet":
        assert fitted(read(None, name=name)).to_numpy().tolist() == NUMBERS


def test_categories_that_look_like_numbers_are_labels(read, tmp_path):
    codes = pd.Categorical(["10", "25", "70"])
    pd.DataFrame({"a": [1.5, 2.5, 4], "site": codes}).to_parquet(tmp_path / "x.parquet")
    assert list(fitted(read(None, name="x.parquet"))) == ["a"]


def test_a_pickled_array_is_refused(read, tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}, {}]), allow_pickle=True)
    with pytest.raises(ValueError, match="not an array of numbers"):
        read(None, name="x.npy")


def test_names_forgive_case_and_spaces_unless_that_is_ambiguous(read):
    table = read('Waiting ,x,X,"a,b"\n1,2,3,4\n')
    assert table.find_all(["waiting,X", "a,b"]) == ["Waiting", "X", "a,b"]
    with pytest.raises(ValueError, match="no column 'y'; the file has 'Waiting'"):
        table.find("y")


ORDER = np.random.default_rng(0).permutation(60)
LABELS = {
    "species": (np.tile(["a", "b"], 30), "text"),
    "when": (pd.date_range("2020", periods=60), "text"),
    "n": (np.arange(60) * 10 + 100, "row numbers"),
    "shuffled": (ORDER + 5000, "row numbers"),
    "kind": (ORDER % 3, "codes"),
    "site": (ORDER % 4 * 100, "codes"),
    "person": (np.arange(60) // 2 + 1, "codes"),
    "customerID": (ORDER**3, "named like"),
    "": (ORDER**2, "named like"),
    "Year": (ORDER % 12 * 5 + 1960, "years"),
    "Jahr": (ORDER % 12 + 2001, "years"),
    "day": (pd.date_range("2020", periods=60).strftime("%d.%m.%Y"), "text"),
    "price": ([f"${1200 + i:,.2f}" for i in ORDER], "amounts of money"),
    "version": (np.full(60, 1.5), "constant"),
}


@pytest.mark.parametrize("name", LABELS)
def test_labels_and_ids_are_left_out_aloud(read, capsys, faithful, name):
    values, reason = LABELS[name]
    table = read(faithful[:60].assign(**{name: values}).to_csv(index=False))
    assert list(fitted(table)) == ["eruptions", "waiting"]
    assert f"{name}" in (said := capsys.readouterr().err)
    assert f"({reason}" in said


@pytest.mark.parametrize(("lowest", "highest"), [(1, 5), (0, 10), (-3, 3)])
def test_rating_items_are_measurements(read, lowest, highest):
    scores = np.random.default_rng(0).integers(lowest, highest + 1, (60, 3))
    frame = pd.DataFrame(scores, columns=["q1", "q2", "q3"]).assign(sex=ORDER % 2 + 1)
    assert list(fitted(read(frame.to_csv(index=False)))) == ["q1", "q2", "q3"]


def test_two_short_factors_are_not_rating_items(read, faithful):
    frame = faithful[:60].assign(site=ORDER % 3 + 1, arm=ORDER // 20 + 1)
    assert list(fitted(read(frame.to_csv(index=False)))) == ["eruptions", "waiting"]


def test_whole_numbers_that_could_be_ids_are_pointed_out(read, capsys, faithful):
    fitted(read(faithful[:60].assign(account=ORDER**3).to_csv(index=False)))
    assert "Fitting 'account'" in capsys.readouterr().err


def test_groups_keep_their_spelling(read, capsys):
    table = read("g,x\n007,1\n7,2\nNA,3\n,4\n café ,5\ncafe\u0301,6\nCafé,7\n")
    found = {key: rows.tolist() for key, rows in groups(table, "g").items()}
    assert found == {"007": [0], "7": [1], "NA": [2], "": [3], "café": [4, 5], "Café": [6]}
    assert "'café' and 'Café' are separate groups" in capsys.readouterr().err

"""Tables as R, NumPy, Excel and European settings save them, and the limits on their size."""

import csv
import gzip
import io
import sys
from itertools import product

import numpy as np
import openpyxl
import pandas as pd
import pytest

import jaxmix as jm
from jaxmix.cli import arrays, doubts, extent, reading, sheet
from jaxmix.cli.measurements import measurements

TABLES = {name: jm.data.load(name)[::3] for name in ("iris", "tonedata", "acidity")}


def text(frame, **options):
    return frame.to_csv(index=False, **options)


def as_r(frame, separator):
    named = frame.set_axis(frame.index.astype(str))
    return named.to_csv(sep=separator, index_label=False, quoting=csv.QUOTE_NONNUMERIC)


def as_numpy(frame, **options):
    np.savetxt(file := io.StringIO(), frame.select_dtypes("number"), **options)
    return file.getvalue()


def as_workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        page = book.create_sheet(title)
        for row in rows:
            page.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def rows_of(frame):
    return [list(frame), *frame.to_numpy().tolist()]


def with_summaries(frame):
    summaries = frame.select_dtypes("number").agg(["mean", "std"]).set_axis(["Mean", "SD"])
    return pd.concat([frame, summaries.round(2)]).to_csv()


FORMS = {
    "r.txt": lambda frame: as_r(frame, " "),
    "r.tsv": lambda frame: as_r(frame, "\t"),
    "aligned.dat": lambda frame: frame.to_string(index=False),
    "numpy.txt": as_numpy,
    "numpy with names.txt": lambda f: as_numpy(f, header=" ".join(f.select_dtypes("number"))),
    "no names.csv": lambda frame: text(frame, header=False),
    "comments.csv": lambda frame: "# logger, v2\n# by hand\n" + text(frame),
    "title.csv": lambda frame: "A survey\n\n" + text(frame),
    "padded title.csv": lambda f: "Survey{0}\n{0}\n".format("," * (f.shape[1] - 1)) + text(f),
    "separator line.csv": lambda frame: "sep=;\n" + text(frame, sep=";"),
    "decimal comma.csv": lambda frame: text(frame, sep=";", decimal=","),
    "comma in names.tsv": lambda frame: text(frame.add_suffix(", cm"), sep="\t"),
    "utf-16.txt": lambda frame: text(frame, sep="\t").encode("utf-16"),
    "packed.csv.GZ": lambda frame: gzip.compress(text(frame).encode()),
    "percentages.csv": lambda frame: text(frame, float_format="%.17g%%"),
    "summaries.csv": with_summaries,
    "book.xlsx": lambda frame: as_workbook(data=[["A survey"], [], *rows_of(frame)]),
}


# A lone column of decimal commas needs --decimal, which test_reading.py checks.
CASES = [each for each in product(FORMS, TABLES) if each != ("decimal comma.csv", "acidity")]


@pytest.mark.parametrize(("name", "table"), CASES)
def test_the_clean_numbers_with_no_option(read, name, table):
    found = measurements(read(FORMS[name](TABLES[table]), name=name), [], "--columns")
    np.testing.assert_array_equal(found, TABLES[table].select_dtypes("number"))


def test_decimal_commas_below_names_with_commas(read):
    frame = TABLES["tonedata"].add_suffix(", cm")
    table = read(text(frame, sep=";", decimal=","))
    np.testing.assert_array_equal(table.frame(list(frame)), frame)


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("Survey\n\na,b\n1.5,2\n", "above row 3, from 'Survey'"),
        ("1.5,2\n2.5,3\n", "Row 1 is taken for data"),
        ("id,a\nx,1.5\ny,2.5\nTotal,4\n", "row 4 ('Total')"),
        ('a,b\n1.5,"x\ny"\n', "inside quotes: 1, from row 2"),
    ],
)
def test_a_choice_is_made_aloud(read, capsys, content, note):
    read(content)
    assert note in capsys.readouterr().err


ENDS = {
    "sums": ["sum"],
    "means": ["mean"],
    "both spreads": ["mean", "std", "var", "sem"],
    "a description": ["count", "mean", "std", "min", "median", "max"],
    "one unknown": ["sum", "mean", "skew"],
}


@pytest.mark.parametrize("labels", ["", "Σύνολο", "row numbers"])
@pytest.mark.parametrize("end", ENDS)
@pytest.mark.parametrize("table", TABLES)
def test_summaries_are_known_by_arithmetic(read, capsys, table, end, labels):
    frame = TABLES[table].select_dtypes("number")
    whole = pd.concat([frame, frame.agg(ENDS[end])], ignore_index=True).round(4)
    if labels == "Σύνολο":
        whole.index = ["a"] * len(frame) + [labels] * len(ENDS[end])
    found = read(whole.to_csv(index=bool(labels), sep=";", decimal=","), "--decimal ,")
    np.testing.assert_array_equal(found.frame(list(frame)), frame.round(4))
    assert f"of the rows above: row {len(frame) + 2}" in capsys.readouterr().err


def test_a_label_may_stand_in_a_column_of_numbers(read, faithful):
    content = text(faithful) + f"Summe,{faithful.waiting.sum()}\n"
    np.testing.assert_array_equal(read(content).frame(list(faithful)), faithful)


def test_observations_are_not_taken_for_summaries(read):
    """Each table ends on the row that is nearest to the means, or on a row of least values."""
    rng = np.random.default_rng(0)
    tables = [
        rng.normal(70, 13, (272, 1)).round(),
        rng.normal(5, 1, (500, 2)).round(1),
        rng.integers(1, 6, (300, 9)),
        rng.normal(0, 100, (200, 3)).round() * (rng.random((200, 1)) < 0.3),
        rng.poisson(0.05, (200, 12)),
    ]
    for values, aim in product(tables, (np.mean, np.min)):
        last = ((values - aim(values, 0)) ** 2).sum(1).argmin()
        frame = pd.DataFrame(np.roll(values, -1 - last, 0)).add_prefix("v")
        assert len(read(text(frame), "--separator ,").cells) == len(frame)


def test_names_and_categories_are_not_summaries(read):
    assert len(read("who,a\nSD,1.5\nMax,2.5\n").cells) == 2
    assert len(read("kind,a\nmean,1.5\nmean,2.5\n").cells) == 2


def test_a_code_for_missing_stops_the_run_until_it_is_settled(cli, faithful):
    faithful[["waiting"]].mask(faithful.index.to_series() % 30 == 0, -999, axis=0).to_csv("a.csv")
    code, _, err = cli("select a.csv")
    assert (code, "add --missing -999" in err) == (2, True)
    # Too few orders stop these two after reading, and before compiling.
    assert (
        "count as missing: 10" in cli("select a.csv --missing -999 --max-k 2 --criterion slope").err
    )
    assert "4 orders" in cli("select a.csv --missing= --max-k 2 --criterion slope").err


def test_nines_among_their_like_are_measurements(capsys):
    frame = pd.DataFrame({"score": [60, 80, 99, 99], "change": [-9, -9, -4, 3]})
    doubts.check_missing_codes(frame, may_stop=True)
    assert not capsys.readouterr().err


def test_standard_input(cli, monkeypatch):
    jm.save("model.json", jm.Mixture(jm.Gaussian(), [0.5, 0.5], [-2, 2], [1, 1]))
    piped = io.BytesIO("é;x\na;-2,5\nb;1,75\n".encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(piped, "ascii"))
    labelled = pd.read_csv(io.StringIO(cli("predict model.json -").out))
    assert labelled[["é", "component"]].to_numpy().tolist() == [["a", 0], ["b", 1]]


def test_a_path_is_never_a_pattern(read):
    read("a\n1.5\n", name="a1.csv")
    assert list(read("b\n2.5\n", name="a[1].csv").cells) == ["b"]
    with pytest.raises(FileNotFoundError):
        read(None, name="*.csv")


def test_sheets(read, capsys):
    book = as_workbook(first=[["a"], [1.5]], second=[["b"], [2.5], ["#DIV/0!"], [1]])
    assert list(read(book, name="a.xlsx").cells) == ["a"]
    assert "'second'" in capsys.readouterr().err
    with pytest.raises(ValueError, match="'#DIV/0!' in row 3"):
        read(book, "--sheet SECOND", "a.xlsx").numbers("b")
    with pytest.raises(ValueError, match="'first', 'second'"):
        read(book, "--sheet third", "a.xlsx")


@pytest.mark.parametrize(
    ("name", "cause"), [("a.xlsx", "workbook cannot be read"), ("a.csv.gz", "gzip")]
)
def test_a_file_cut_short(read, name, cause):
    content = FORMS["book.xlsx" if name == "a.xlsx" else "packed.csv.GZ"](TABLES["iris"])
    with pytest.raises(ValueError, match=cause):
        read(content[:-40], name=name)


@pytest.mark.parametrize("name", ["book.xlsx", "packed.csv.GZ"])
def test_the_limit_is_on_the_unpacked_size(read, monkeypatch, name):
    content = FORMS[name](TABLES["iris"])
    for module in reading, sheet:
        monkeypatch.setattr(module, "MAX_UNPACKED_BYTES", len(content))
    with pytest.raises(ValueError, match="MiB"):
        read(content, name=name)


WIDE = pd.DataFrame(np.random.default_rng(0).normal(size=(4, 257))).add_prefix("v")


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.npy", "a.xlsx"])
def test_too_many_measurements_are_refused_before_the_file_is_read(cli, monkeypatch, name):
    def unread(*parts):
        return sheet_type(*parts)._replace(whole=None)

    sheet_type = sheet.Sheet
    for module in sheet, arrays:
        monkeypatch.setattr(module, "Sheet", unread)
    {
        "a.csv": WIDE.to_csv,
        "a.parquet": WIDE.to_parquet,
        "a.npy": lambda name: np.save(name, WIDE),
        "a.xlsx": WIDE.to_excel,
    }[name](name)
    assert "over 256 columns of measurements" in cli(f"select {name}").err


def test_only_fitted_columns_count_towards_the_limit(cli):
    WIDE.to_csv("a.csv")
    for flags in "--response v256", "--columns v3":
        assert "4 orders" in cli(f"select a.csv {flags} --max-k 2 --criterion slope").err
    assert "limit is 256" in cli(f"select a.csv --columns {','.join(WIDE)}").err


def test_short_rows_count_as_full_ones_towards_the_limit_on_cells(read, monkeypatch):
    monkeypatch.setattr(sheet.tables, "MAX_CELLS", 29)
    with pytest.raises(ValueError, match="over 29 cells"):
        read("a,b,c\n" + "1.5,2\n" * 10)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "workbook"])
def test_too_many_cells_are_refused_before_the_file_is_read(read, monkeypatch, end):
    rows = [["a", "b"], *[[1.5, 2]] * 1000]
    content, name = "".join(f"{a},{b}{end}" for a, b in rows), "a.csv"
    if end == "workbook":
        content, name = as_workbook(data=rows), "a.xlsx"
    monkeypatch.setattr(sheet.tables, "MAX_CELLS", 2000)
    assert len(read(content, name=name).cells) == 1000
    monkeypatch.setattr(sheet.tables, "MAX_CELLS", 1999)
    monkeypatch.setattr(sheet, "_frame", None)
    with pytest.raises(ValueError, match="over 1,999 cells: about 1,000 rows of 2"):
        read(content, name=name)


def test_options_past_a_limit_are_refused_before_the_file_is_read(cli, monkeypatch):
    monkeypatch.setattr(reading, "read", None)
    assert "max_k must be" in cli("select iris --max-k 101").err
    assert "starts must be" in cli("select iris --starts 1001").err
    for gap in ", ":
        assert "limit is 256" in cli(f"select iris --columns {gap.join(WIDE)}").err


def test_too_many_items_are_refused_before_the_file_is_read(cli, monkeypatch):
    sheet_type = sheet.Sheet
    monkeypatch.setattr(sheet, "Sheet", lambda *parts: sheet_type(*parts)._replace(whole=None))
    pd.DataFrame(np.arange(4)[:, None] % 2 + 0 * WIDE).astype(int).to_csv("a.csv")
    for family in "categorical", "poisson":
        assert "over 256 columns" in cli(f"select a.csv --family {family}").err


def test_a_parquet_footer_of_too_many_columns_is_not_loaded(cli, monkeypatch):
    monkeypatch.setattr(arrays, "_MOST_PARTS", 100)
    WIDE.to_parquet("a.parquet")
    assert "has over 10,000 columns or 100 row groups" in cli("select a.parquet").err
    monkeypatch.setattr(arrays, "_LONGEST_FOOTER", 1000)
    assert "footer is over" in cli("select a.parquet").err


def test_a_long_file_s_lines_are_estimated_from_all_along_it(monkeypatch):
    monkeypatch.setattr(extent, "COUNTED_BYTES", 2**20)
    content = b"1,2\r\n" * 10**6 + b"1.0625,2.125\r\n" * 10**6
    assert 1 <= extent.checked_lines(io.BytesIO(content)) / (2 * 10**6) < 1.02
    with pytest.raises(ValueError, match="A row has over"):
        extent.checked_lines(io.BytesIO(content + b"1" * (2**20 + 1) + content))


def test_an_endless_line(read):
    assert len(read("a,b\n" + f"1.5,{'x' * (2**20 - 4)}\n" * 2, "--separator ,").cells) == 2
    with pytest.raises(ValueError, match="Row 2 has over"):
        read("a\n" + "1" * (2**20 + 1))

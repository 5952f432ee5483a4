import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import jaxmix as jm

TABLE = pd.DataFrame(
    {
        "n": [100, 100, 1000],
        "criterion": ["BIC()", "AIC()", "BIC()"],
        "difference": [-0.25, 1 / 3, -1e-5],
        "standard_error": [0.0123, np.nan, 0.5],
        "failed": [0, 1200, 0],
    }
)
NAMES = [r"\input{x} 5% & $a_b^c$ #~", "[x](y) <b>|*z*", "*ν-BIC\n\nnext"]


def cells(text, separator):
    rows = [line.removesuffix(r"\\").strip("|") for line in text.splitlines() if separator in line]
    return [[cell.strip() for cell in row.split(separator)] for row in rows if "--" not in row]


def test_a_standard_error_follows_its_estimate():
    assert cells(jm.to_markdown(TABLE), "|") == [
        ["n", "criterion", "difference", "failed"],
        ["100", "BIC()", "−0.250 (0.012)", "0"],
        ["100", "AIC()", "0.333", "1,200"],
        ["1,000", "BIC()", "0.000 (0.500)", "0"],
    ]


def test_a_column_goes_across():
    text = jm.to_latex(TABLE, across="n", digits=2)
    assert text.startswith(r"\begin{tabular}{lrr}")
    assert cells(text, "&") == [
        ["criterion", "n = 100", "n = 1,000"],
        ["BIC()", "$-$0.25 (0.01)", "0.00 (0.50)"],
        ["AIC()", "0.33", ""],
    ]
    assert cells(
        jm.to_latex(TABLE.query("n == 100").drop(columns="n"), across="criterion"), "&"
    ) == [
        ["BIC()", "AIC()"],
        ["$-$0.250 (0.012)", "0.333"],
    ]


def test_small_numbers_keep_two_figures_and_a_named_index_is_a_column():
    table = pd.Series([1.234e-5], pd.Index(["a"], name="name"), name="kl").to_frame()
    assert cells(jm.to_markdown(table), "|") == [["name", "kl"], ["a", "0.000012"]]


def test_names_stay_text():
    table = pd.DataFrame({"a_b": NAMES})
    assert [line.strip("| ") for line in jm.to_markdown(table).splitlines()[2:]] == [
        r"\\input\{x\} 5% \& \$a\_b\^c\$ \#\~",
        r"\[x\](y) \<b\>\|\*z\*",
        r"\*ν-BIC next",
    ]
    assert [line[:-2].strip() for line in jm.to_latex(table).splitlines() if line[0] == " "] == [
        r"a\_b",
        r"{\textbackslash}input\{x\} 5\% \& \$a\_b{\textasciicircum}c\$ \#{\textasciitilde}",
        r"{}[x](y) \ensuremath{<}b\ensuremath{>}\textbar{}*z*",
        r"{}*\ensuremath{\nu}-BIC next",
    ]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="It needs LaTeX.")
def test_latex_compiles_it(tmp_path):
    tables = jm.to_latex(pd.DataFrame({"a_b": NAMES})) + jm.to_latex(TABLE, across="n")
    (tmp_path / "t.tex").write_text(
        r"\documentclass{article}\begin{document}" + tables + r"\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "t.tex"]
    assert subprocess.run(command, cwd=tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({"n": [1]}, {}, "pandas DataFrame"),
        (TABLE, {"across": "size"}, "across must be one of 'n', 'criterion'"),
        (TABLE.drop(columns="criterion"), {"across": "n"}, "rows that differ"),
        (TABLE, {"digits": "2"}, "digits must be"),
    ],
)
def test_bad_arguments_are_named(table, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jm.to_latex(table, **options)

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import jaxmix as jm
from jaxmix.cli import main
from jaxmix.cli.study_file import read
from jaxmix.studies.design import Design

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.toml"))
TRUTH = "\nweights = [0.4, 0.6]\nloc = [0, 3]\nscale = [1, 0.7]\n"


@pytest.fixture
def command(tmp_path, capsys):
    def run(text, *arguments):
        (tmp_path / "study.toml").write_text(text)
        code = main(["study", str(tmp_path / "study.toml"), *map(str, arguments)])
        return code, *capsys.readouterr()

    return run


def test_a_file_gives_the_same_study_as_the_call(command, basic, tmp_path):
    text = f'n = [40, 400]\nseed = 1\nmax_k = 3\ncriteria = ["aic", "BIC"]\n[truth]{TRUTH}'
    out = tmp_path / "out"
    code, printed, _ = command(text, "--replicates", 40, "--out", out, "--plot", out / "plot.png")
    assert code == 0
    assert printed.strip() == repr(basic)
    pd.testing.assert_frame_equal(pd.read_csv(out / "table.csv"), basic.table())
    assert (out / "plot.png").read_bytes().startswith(b"\x89PNG")

    code, _, error = command(text, "--out", out, "--seed", 2)
    assert code == 2
    assert "different study" in error


def test_a_name_does_not_become_a_formula(command, tmp_path):
    command(f'n = 40\nreplicates = 2\nmax_k = 3\n[truths."=1+1"]{TRUTH}', "--out", tmp_path)
    assert set(pd.read_csv(tmp_path / "table.csv").scenario) == {"'=1+1"}


@pytest.mark.slow
def test_a_fixed_order_writes_its_bias_and_no_choices(command, tmp_path):
    text = f"n = 60\nk = 2\nreplicates = 5\n[truth]{TRUTH}"
    code, printed, _ = command(text, "--out", out := tmp_path / "out", "--latex", "--markdown")
    bias = jm.load(out).bias()
    assert (code, len(bias), "chose" in printed, "mse" in printed) == (0, 6, False, True)
    assert {path.stem for path in out.glob("*.csv")} == {"bias", "statuses"}
    pd.testing.assert_frame_equal(pd.read_csv(out / "bias.csv"), bias)
    assert (out / "bias.tex").read_text().strip() == jm.to_latex(bias)
    assert (out / "bias.md").read_text(encoding="utf-8").strip() == jm.to_markdown(bias)


def test_settings_become_objects(tmp_path):
    (file := tmp_path / "study.toml").write_text(
        'n = 9\ncriteria = ["eps-bic:0.1", {name = "PanIC", alpha = "k"}]\n'
        "bounds = {scale = [0.1, inf]}\n"
        f'[truths.a]{TRUTH}family = "t:5"\npersistence = 0.5\nfit = {{k = 2, family = "laplace"}}'
    )
    arguments = read(file)
    assert arguments["criteria"] == [jm.EpsBIC(0.1), jm.PanIC(alpha="k")]
    assert arguments["bounds"] == jm.Bounds(scale=(0.1, None))
    scenario = arguments["truth"]["a"]
    assert scenario.truth.mixture.family == jm.StudentT(df=5)
    assert scenario.options == {"k": 2, "family": [jm.Laplace()]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("n = [", "study.toml"),
        ("n = 40", "give one [truth]"),
        (f"[truth]{TRUTH}", "needs n"),
        (f"[truth]{TRUTH}n = 40", "needs n"),
        (f"n = 40\n[truth]{TRUTH}max_k = 3", "last [heading]"),
        (f"n = 40\nout = 'elsewhere'\n[truth]{TRUTH}", "no setting 'out'"),
        (f"n = 40\ncriteria = ['load']\n[truth]{TRUTH}", "not one of"),
        (f"n = 40\ncriteria = [{{name = 'bic', alpha = 'exit()'}}]\n[truth]{TRUTH}", "alpha must"),
        (f"n = 40\ncriteria = [3]\n[truth]{TRUTH}", "needs a name"),
        (f"n = 40\nfamily = {{name = 't', tied = 'no'}}\n[truth]{TRUTH}", "tied must be True or"),
        (f"n = 40\nestimator = {{name = 'em', tol = 'a'}}\n[truth]{TRUTH}", "tol must be"),
        (f"n = 40\ncriteria = 'nu-bic:1000000000000'\n[truth]{TRUTH}", "nu must be"),
        (f"n = 40\nprune = 'no'\n[truth]{TRUTH}", "prune must be"),
        (f"n = 40\n[truth]{TRUTH}persistence = '0.5'", "persistence must be"),
        ("n = 40\n[truth]\nweights = [1]\nloc = ['0']\nscale = 1", "in truth: loc must be"),
        (f"n = 40\n[truth]\nweights = [1]\nloc = [{[0] * 257}]\nscale = 1", "at most 256"),
        (f"n = {2**30}\n[truth]\nweights = [1]\nloc = [[0, 0]]\nscale = 1", "With 2 columns"),
        (f"n = {2**24}\nchunk = 200\n[truth]{TRUTH}", "lower chunk"),
        (f"n = 40\nseed = 'x'\n[truth]{TRUTH}", "seed must be"),
        (f"n = 40\nlosses = 3\n[truth]{TRUTH}", "No loss is named 3"),
        ("n = 40\ntruth = 'os.system'", "must be a table"),
        ("n = 40\n[truth]\nweights = [1, 1]\nloc = [0, 1]\nscale = 1", "in truth: weights"),
    ],
)
def test_a_bad_file_gets_one_line(command, text, message):
    code, printed, error = command(text)
    assert (code, printed, error.count("\n")) == (2, "", 1)
    assert message in error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["papers"], "neither a file nor a ready study"),
        (["paper", "--latex"], "give it with --out"),
        (["minimax", "--as-stated"], "applies only"),
        (["paper", "--plot", "plot.bmp"], ".png"),
    ],
)
def test_bad_arguments_get_one_line(capsys, arguments, message):
    assert main(["study", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_the_parser_imports_nothing_heavy():
    script = "import sys, jaxmix.cli.study; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"jax", "numpy", "pandas"} & set(modules)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_each_example_is_a_valid_design(path):
    arguments = read(path)
    truth, n = arguments.pop("truth"), arguments.pop("n")
    options = {k: v for k, v in arguments.items() if k not in ("replicates", "criteria", "losses")}
    assert {cell.n for cell in Design.of(truth, n, 0, options).cells} == set(n)

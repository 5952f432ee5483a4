"""Log-likelihoods are those of mclust and mixtools on the same data."""

import csv
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats

import jaxmix as jm
from jaxmix.cli import options

WAITING = "select faithful --columns waiting --max-k 3"


def python(*arguments, **environment):
    inherited = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    return subprocess.run(
        [sys.executable, *arguments],
        env=inherited | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        check=True,
    )


def test_a_table_of_orders_and_components(cli):
    code, out, err = cli(WAITING)
    assert (code, err) == (0, "")
    assert "k = 2 by NuBIC(3)" in out
    assert "-1095.289" in out
    assert "54.6" in out


def test_orders_that_cannot_be_chosen_are_pruned_unless_asked(cli):
    np.save("one.npy", np.random.default_rng(0).normal(size=272))
    command = "select one.npy --max-k 3"
    assert re.search("pruned: .*--no-prune", cli(command).out)
    code, out, _ = cli(f"{command} --no-prune")
    assert (code, "pruned" in out) == (0, False)


def test_json(cli):
    result = json.loads(cli("select faithful --max-k 3 --criterion BIC --json").out)
    assert (result["k"], result["columns"]) == (3, ["eruptions", "waiting"])
    assert result["family"] == "Gaussian(tied=True)"
    assert result["log_likelihood"] == pytest.approx(-1126.32, abs=0.01)
    assert result["orders"][1]["score"] == pytest.approx(2 * 1130.264 + 11 * np.log(272), abs=0.02)
    assert np.shape(result["parameters"]["scale_matrix"]) == (3, 2, 2)


def test_a_file_comes_before_the_bundled_data_of_its_name(cli, faithful):
    faithful[["waiting"]][:200].to_csv("faithful", index=False)
    assert json.loads(cli("select faithful --max-k 3 --json").out)["n"] == 200


def test_weights_equal_repeated_rows(cli, faithful):
    faithful["waiting"].value_counts().to_csv("counts.csv")
    result = json.loads(cli("select counts.csv --weights count --max-k 3 --json").out)
    assert (result["k"], result["n"], result["columns"]) == (2, 272, ["waiting"])
    assert result["log_likelihood"] == pytest.approx(-1034.002, abs=0.01)


@pytest.mark.slow
def test_several_covariances(cli):
    result = json.loads(cli(f"{WAITING} --covariance all --json").out)
    assert (result["family"], result["k"], len(result["orders"])) == ("Gaussian(tied=True)", 2, 6)


def test_names_of_families_and_criteria():
    kinds = [options.some_of(options.FAMILIES, ())("Normal,t:5")]
    assert options.families(kinds, ["tied,diagonal"], 2) == [
        jm.Gaussian(tied=True),
        jm.Gaussian("diagonal"),
        jm.StudentT(5, tied=True),
        jm.StudentT(5, "diagonal"),
    ]
    assert len(options.families(kinds, ["all"], 2)) == 2 * 14
    assert options.families(kinds, ["all"], 1)[:3] == [
        jm.Gaussian(),
        jm.Gaussian(tied=True),
        jm.StudentT(5),
    ]
    named = options.one_of(options.CRITERIA)
    assert options.criterion(named("eps-bic:0.05"), "k") == jm.EpsBIC(0.05, alpha="k")
    made = {type(options.criterion(named(name), None)) for name in options.CRITERIA}
    assert made >= {jm.ICL, jm.SBIC, jm.SlopeHeuristic, jm.PanIC, jm.AIC}


def test_save_plot_and_predict(cli):
    assert cli(f"{WAITING} --save model.json --plot fit.PNG").code == 0
    assert Image.open("fit.PNG").format == "PNG"
    Path("new.csv").write_text("id;WAITING\n007;50\n008;68\n009;\n")
    labelled = pd.read_csv(io.StringIO(cli("predict model.json new.csv").out), dtype={"id": str})
    mixture = jm.load("model.json").best.mixture
    joint = mixture.weights * stats.norm.pdf(68, mixture.loc, mixture.scale)
    assert labelled["id"].tolist() == ["007", "008", "009"]
    np.testing.assert_array_equal(labelled["component"], [0, 1, np.nan])
    assert labelled["probability"][1] == pytest.approx(joint[1] / joint.sum())


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.parquet", "out.npy"])
def test_labels(cli, faithful, name):
    assert cli(f"{WAITING} --labels {name}").code == 0
    labels = {
        "out.csv": lambda: pd.read_csv(name)["component"],
        "out.tsv": lambda: pd.read_csv(name, sep="\t")["component"],
        "out.parquet": lambda: pd.read_parquet(name)["component"],
        "out.npy": lambda: np.load(name),
    }[name]()
    assert labels.tolist() == (faithful["waiting"] > 66.5).tolist()
    assert os.listdir() == [name]


def test_an_atom_has_its_own_label_and_an_outlier_none(cli, odd_data):
    np.save("odd.npy", odd_data)
    assert cli("select odd.npy --max-k 3 --labels out.csv").code == 0
    labelled = pd.read_csv("out.csv")
    assert labelled["set_aside"].fillna("").tolist() == [""] * 200 + ["atom"] * 15 + ["outlier", ""]
    assert labelled["component"].fillna(-1).tolist() == [0] * 200 + [1] * 15 + [-1] * 2


def test_text_stays_text_and_no_column_is_replaced(cli):
    jm.save("model.json", jm.Mixture(jm.Gaussian(), [0.5, 0.5], [-2, 2], [1, 1]))
    notes = ["=1+1", "@SUM(A1)", "-2+3", "+x", "a\r=b", "-4.5"]
    frame = pd.DataFrame({"=x": [-2.5, 2] * 3, "component": notes})
    frame.to_csv("new.csv", index=False, quoting=csv.QUOTE_ALL)
    assert cli("predict model.json new.csv --labels out.csv").code == 0
    written = pd.read_csv("out.csv", dtype=str)
    assert list(written) == ["'=x", "component", "jaxmix_component", "jaxmix_probability"]
    assert written["component"].tolist() == ["'" + note for note in notes[:4]] + notes[4:]
    assert written["'=x"][0] == "-2.5"
    assert pd.read_csv(io.StringIO(cli("predict model.json new.csv").out), dtype=str).equals(
        written
    )


def test_groups(cli, faithful):
    rng = np.random.default_rng(0)
    groups = {"two": faithful["waiting"], "one": rng.normal(size=200), "flat": np.ones(20)}
    frame = pd.concat(pd.DataFrame({"g": key, "x": x}) for key, x in groups.items())
    frame = frame.sample(frac=1, random_state=0).reset_index(drop=True)
    frame.to_csv("groups.csv", index=False)
    command = "select groups.csv --by g --max-k 3"
    result = json.loads(cli(f"{command} --json --labels out.csv --save m.json --plot k.svg").out)
    assert result["k"] == {"two": 2, "one": 1, "flat": 0}
    assert "constant" in result["groups"]["flat"]["reason"]
    assert re.search(r"two +2 +272 +-1034\.00.*two +0 +0\.36\d+ +54\.6", cli(command).out, re.S)
    expected = np.where(frame["g"] == "flat", np.nan, frame["x"] > 66.5)
    np.testing.assert_array_equal(pd.read_csv("out.csv")["component"], expected)

    _, out, err = cli("predict m.json groups.csv --by g")
    np.testing.assert_array_equal(pd.read_csv(io.StringIO(out))["component"], expected)
    assert "'flat'" in err
    assert "--by" in cli("predict m.json groups.csv").err


@pytest.mark.slow
def test_regression(cli):
    result = json.loads(cli("select tonedata --response tuned --max-k 2 --json --save m.json").out)
    assert (result["response"], result["covariates"]) == (["tuned"], ["stretchratio"])
    assert result["orders"][0]["log_likelihood"] == pytest.approx(9.382138, abs=1e-3)
    assert result["log_likelihood"] > 141.198 - 0.01
    Path("new.csv").write_text("stretchratio\n2.5\n")
    weights, coef = (np.array(result["parameters"][name]) for name in ("weights", "coef"))
    predicted = pd.read_csv(io.StringIO(cli("predict m.json new.csv").out))
    assert predicted["mean"][0] == pytest.approx(weights @ coef @ [1, 2.5])


@pytest.mark.slow
def test_experts(cli):
    command = "select NOdata --response Equivalence --concomitants NO --max-k 2"
    result = json.loads(cli(f"{command} --json --labels a.csv --plot p.pdf --save m.json").out)
    assert (result["covariates"], result["concomitants"]) == (["NO"], ["NO"])
    assert result["n_parameters"] == 8
    assert cli("predict m.json NOdata --labels b.csv").code == 0
    assert Path("a.csv").read_text() == Path("b.csv").read_text()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("select nowhere.csv", "no file nowhere.csv"),
        ("select iris --columns petals", "no column 'petals'"),
        ("select iris --columns label", "'setosa' in row 2"),
        ("select iris --family laplace", "univariate"),
        ("select iris --by label --columns label", "named twice"),
        ("select iris --covariates Sepal.Width", "--response"),
        ("select iris --max-k 0", "max_k"),
        ("select iris --covariance VVX", "--covariance: 'VVX' is not one of full"),
        ("select iris --max-k 2 --criterion slope", "at least 4 orders"),
        ("select iris --criterion sbic --alpha k", "--alpha"),
        ("select iris --plot a.doc", ".png"),
        ("select iris --labels no/a.csv", "no writable folder"),
        ("select iris --labels a.csv --save ./a.csv", "the output of --labels"),
        ("select in.csv --labels in.csv", "overwrite an input"),
        ("select in.csv --save link.csv", "overwrite an input"),
        ("select in.csv --by x --columns y", "No group"),
        ("predict in.csv in.csv", "not a jaxmix model"),
        ("predict plane.json in.csv --columns x", "takes 2 column"),
        ("study nowhere.toml", "nowhere.toml"),
    ],
)
def test_bad_input_is_one_line(cli, command, message):
    Path("in.csv").write_text(content := "x,y\n1.5,2.5\n3.5,1.5\n")
    Path("link.csv").symlink_to("in.csv")
    jm.save("plane.json", jm.Mixture(jm.Gaussian(), [1], [[0, 0]], [1]))
    code, out, err = cli(command)
    assert (code, out) == (2, "")
    assert err.splitlines()[-1].startswith("jaxmix: error: ")
    assert message in err.splitlines()[-1]
    assert Path("in.csv").read_text() == content


def test_an_interruption_is_quiet_and_keeps_the_old_output(cli, monkeypatch):
    def interrupted(frame, file, **options):
        file.write(b"half")
        raise KeyboardInterrupt

    Path("out.csv").write_text("old")
    monkeypatch.setattr(pd.DataFrame, "to_csv", interrupted)
    assert cli(f"{WAITING} --labels out.csv") == (130, "", "")
    assert (os.listdir(), Path("out.csv").read_text()) == (["out.csv"], "old")


def test_help_loads_no_heavy_library():
    run = python("-X", "importtime", "-m", "jaxmix", "select", "--help")
    loaded = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "--columns" in run.stdout
    assert "jaxmix.cli" in loaded
    assert not loaded & {"jax", "numpy", "pandas", "matplotlib"}


def test_the_cache_is_private_and_yields_to_the_user(tmp_path):
    def folder(**environment):
        code = (
            "import os; from jaxmix.cli.cache import keep_compiled_programs as keep; keep();"
            "print(os.environ.get('JAX_COMPILATION_CACHE_DIR'), end='')"
        )
        return python("-c", code, **environment).stdout

    assert folder(XDG_CACHE_HOME=tmp_path, JAX_COMPILATION_CACHE_DIR="mine") == "mine"
    cache = tmp_path / "jaxmix"
    assert folder(XDG_CACHE_HOME=tmp_path) == str(cache)
    assert cache.stat().st_mode & 0o777 == 0o700
    cache.chmod(0o777)
    assert folder(XDG_CACHE_HOME=tmp_path) == "None"
    (tmp_path / "file").touch()
    assert folder(XDG_CACHE_HOME=tmp_path / "file") == "None"


@pytest.mark.slow
def test_a_repeat_run_traces_and_compiles_nothing(tmp_path):
    """The columns are many, so that the search calls LAPACK, which tracing would have linked. It
    also sorts them, after which XLA could no longer serialise it.
    """
    np.save(tmp_path / "wide.npy", np.random.default_rng(0).normal(size=(400, 40)))
    command = "-m", "jaxmix", "select", tmp_path / "wide.npy", "--max-k", "2"
    first = python(*command, XDG_CACHE_HOME=tmp_path)
    programs = {file: file.stat().st_mtime_ns for file in tmp_path.glob("jaxmix/*")}
    second = python(*command, XDG_CACHE_HOME=tmp_path)
    [search] = tmp_path.glob("jaxmix/search-*")
    assert b"lapack_" in search.read_bytes()
    assert programs == {file: file.stat().st_mtime_ns for file in tmp_path.glob("jaxmix/*")}
    assert (second.stdout, second.stderr) == (first.stdout, "")

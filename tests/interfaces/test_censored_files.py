"""Cells such as <1.8, and the command line's options for how rows are read."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import jaxmix as jm
from jaxmix.cli import roles
from jaxmix.cli.measurements import measurements
from jaxmix.host.findings import Block

INF = np.inf
LOW, HIGH = [-INF, 2.5, 20.5, -INF, 3.5, np.nan], [1.8, 2.5, INF, -0.5, INF, np.nan]
CELLS = ["<1.8", "2.5", ">20.5", "<=-0.5", ">=3.5", "NA"]
FORMS = {
    "plain": (CELLS, ""),
    "typeset": (["≤1.8", "2.5", "≥ 20.5", "⩽\u00a0−0.5", " > 3.5 ", "<NA>"], ""),
    "decimal commas": ([cell.replace(".", ",") for cell in CELLS], ""),
    "percentages": ([cell + "%" for cell in CELLS[:-1]] + [""], ""),
    "a code with a sign": ([*CELLS[:-1], "<LOD"], "--missing <LOD"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_sign_before_a_number_opens_one_end(read, form):
    cells, flags = FORMS[form]
    table = read("level;site\n" + "".join(f"{cell};north\n" for cell in cells), flags)
    found = roles.checked(table, "x", measurements(table, [], "--columns"), ["level"], True)
    np.testing.assert_array_equal([found.low["level"], found.high["level"]], [LOW, HIGH])


def test_a_limit_of_nines_is_no_code_for_missing(read):
    table = read("level\n1.5\n2.5\n>999\n>999\n")
    found = roles.checked(table, "x", table.frame(["level"]), ["level"], may_stop=True)
    assert found.low["level"].tolist() == [1.5, 2.5, 999, 999]


@pytest.mark.parametrize(
    ("flags", "role"),
    [
        ("--response y", "covariate"),
        ("--columns y --concomitants dose", "concomitant"),
        ("--columns y --weights dose", "weight"),
    ],
)
def test_only_a_response_may_be_censored(cli, flags, role):
    Path("data.csv").write_text("y,dose\n1.5,2.5\n2.5,<0.1\n0.5,3.5\n")
    code, _, err = cli(f"select data.csv {flags}")
    assert code == 2
    assert f"'dose' has '<0.1' in row 3: a censored value, which a {role} cannot have" in err


def test_predict_labels_censored_rows_and_atoms(cli):
    jm.save("model.json", jm.Mixture(jm.Gaussian(), [0.5, 0.5], [1, 4], [1, 1], atoms=[(0, 0.2)]))
    Path("new.csv").write_text("x\n<0.5\n>3\n0\n1.5\n")
    out = pd.read_csv(io.StringIO(cli("predict model.json new.csv").out))
    law = stats.norm([1, 4])
    below, above = 0.2 / (0.2 + 0.4 * law.cdf(0.5).sum()), law.sf(3)[1] / law.sf(3).sum()
    assert out["x"].tolist() == ["<0.5", ">3", "0", "1.5"]
    assert out["component"].tolist() == [2, 1, 2, 0]
    assert out["probability"][:3].tolist() == pytest.approx([below, above, 1])


def test_predict_reads_ties_as_the_fit_did(cli):
    mixture = jm.Mixture(jm.Gaussian(), [0.5, 0.5], [1, 4], [1, 1])
    numbers = 0.0, 0.0, 5, jm.Status.CONVERGED, 1, 100.0
    limit = {"blocks": (Block(0, 3, 3, INF, 40),), "truncation": ((-INF,), (5,))}
    jm.save("model.json", jm.Fit(mixture.family, 2, mixture, *numbers, **limit))
    Path("new.csv").write_text("x\n3.0\n>3\n3.0\n")
    out = pd.read_csv(io.StringIO(cli("predict model.json new.csv --columns x").out))
    chances = stats.norm([1, 4]).cdf(5) - stats.norm([1, 4]).cdf(3)
    assert out["probability"].tolist() == pytest.approx([chances[1] / chances.sum()] * 3)


def maximum(log_likelihood):
    return -optimize.minimize(lambda t: -log_likelihood(stats.norm(t[0], np.exp(t[1]))), [0, 0]).fun


@pytest.mark.slow
def test_select_maximises_the_censored_likelihood_of_each_group(cli):
    x = np.random.default_rng(0).normal(size=200)
    cells = [*np.where(x < -0.5, "<-0.5", x.astype(str)), *x]
    pd.DataFrame({"x": cells, "lab": ["old"] * 200 + ["new"] * 200}).to_csv("data.csv", index=False)
    code, out, err = cli("select data.csv --by lab --max-k 2 --json --labels out.csv")
    assert (code, f"censored: {(x < -0.5).sum()}." in err) == (0, True)
    old, new = json.loads(out)["groups"].values()
    expected = maximum(lambda law: np.where(x < -0.5, law.logcdf(-0.5), law.logpdf(x)).sum())
    assert (old["k"], old["log_likelihood"]) == (1, pytest.approx(expected, abs=0.01))
    assert new["log_likelihood"] == pytest.approx(maximum(lambda d: d.logpdf(x).sum()), abs=0.01)
    assert pd.read_csv("out.csv")["component"].tolist() == [0] * 400


@pytest.mark.slow
def test_truncation(cli):
    x = stats.truncnorm(-INF, 0.5).rvs(200, random_state=0)
    np.save("x.npy", x)
    code, out, _ = cli("select x.npy --max-k 2 --truncation -inf 0.5 --json --plot fit.png")
    result = json.loads(out)
    assert (code, result["truncation"]) == (0, {"low": [None], "high": [0.5]})
    expected = maximum(lambda law: (law.logpdf(x) - law.logcdf(0.5)).sum())
    assert (result["k"], result["log_likelihood"]) == (1, pytest.approx(expected, abs=0.01))


@pytest.mark.slow
def test_no_set_aside_is_named_and_fits_every_row(cli, odd_data):
    np.save("odd.npy", odd_data)
    command = "select odd.npy --max-k 3"
    out = cli(command).out
    assert (out.count("--no-set-aside"), "set_aside" in out) == (2, False)
    usual, plain = (json.loads(cli(f"{command} --json {f}").out) for f in ("", "--no-set-aside"))
    assert usual["atoms"] == [{"value": 6, "weight": pytest.approx(15 / 215), "label": 1}]
    assert (usual["n"], usual["blocks"], usual["truncation"]) == (215, [], None)
    assert (plain["n"], plain["atoms"], plain["outliers"]) == (216, [], [])

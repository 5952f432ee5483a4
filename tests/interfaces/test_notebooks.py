import ast
import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

EXAMPLES = Path(__file__).parents[2] / "examples"
NOTEBOOKS = ["tour.ipynb", "study.ipynb"]


def code_cells(name):
    cells = json.loads((EXAMPLES / name).read_text(encoding="utf-8"))["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_no_outputs_are_committed(name):
    assert not any(cell["outputs"] or cell["execution_count"] for cell in code_cells(name))


@pytest.mark.slow
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_it_runs_and_draws(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for cell in code_cells(name):
        # Interactive mode shows the values of bare expressions, as a notebook does.
        statements = ast.Interactive(ast.parse("".join(cell["source"])).body)
        exec(compile(statements, f"{name}:{cell['id']}", "single"), namespace)
    assert plt.get_fignums()
    for number in plt.get_fignums():
        plt.figure(number).savefig(f"{number}.png")
    if name == "study.ipynb":
        assert_has_paired_errors(Path("gain.tex").read_text(), namespace["study"])


def assert_has_paired_errors(latex, study):
    chosen = study.chosen().query("n == 400")
    own, bic = (
        1.0 * (chosen[chosen.criterion == c].k == 3).to_numpy() for c in ("sturdy HQ", "BIC")
    )
    [row] = [line.split("&") for line in latex.splitlines() if "sturdy HQ" in line]
    assert row[2].strip() == f"{np.mean(own - bic):.2f} ({stats.sem(own - bic):.2f})"

"""An edited file is either read or refused with a message, in bounded time and memory."""

import contextlib
import copy
import dis
import functools
import json
import operator
import shutil
import signal
import tomllib
import tracemalloc
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tomli_w
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import jaxmix as jm
from jaxmix.cli.study_file import read
from jaxmix.studies import chunks, running
from jaxmix.studies.manifest import Manifest

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

TESTS = Path(__file__).parents[1]
SAVED = [json.loads(path.read_text()) for path in sorted(TESTS.glob("interfaces/version-*/*"))]
STUDIES = [tomllib.loads(path.read_text()) for path in sorted(TESTS.glob("../examples/*.toml"))]
STUDIES.append(
    tomllib.loads("""
    n = [30]
    seed = 1
    chunk = 5
    starts = 2
    prune = false
    family = [{ name = "t", df = 4, tied = true, covariance = "full" }]
    estimator = [{ name = "em", tol = 0.1, max_iter = 9 }]
    criteria = [{ name = "panic", nu = 2, form = "root", alpha = "k" }, { name = "sbic", phi = 1 }]
    bounds = { scale = [0.1, inf], loc = [[0, 0], 9], df = [2, 9], min_weight = 0.1 }
    [truths.a]
    weights = [0.5, 0.5]
    loc = [[0, 0], [1, 1]]
    covariance = [[1, 0], [0, 1]]
    transition = [[0.5, 0.5], [0.1, 0.9]]
    fit = { min_k = 1, max_k = 2 }
    """)
)
FOLDER = TESTS / "studies" / "version-1"

WORDS = ["", "no", "inf", "1", "gaussian", "t", "k", "Gaussian", "selection", "pruned", "loc"]
SCALARS = (
    st.sampled_from([0, -1, 1, 2, 3, 101, 2 * 10**7, 10**12, 2**63, 10**400, 0.5, 1e308, 1e-320])
    | st.floats()
    | st.booleans()
    | st.sampled_from(WORDS)
)
JSON_SCALARS = SCALARS | st.none()
CPU_SECONDS, BYTES = 5, 200e6


def fuzzing(examples):
    def decorate(test):
        quiet = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
        return settings(max_examples=examples, derandomize=True, **quiet)(
            given(data=st.data())(test)
        )

    return decorate


def places(value):
    """The way to everything inside a document."""
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    return [(key, *rest) for key in keys for rest in [(), *places(value[key])]]


def edited(data, document, scalars=JSON_SCALARS):
    """With one or two of its values replaced, removed or repeated."""
    document = copy.deepcopy(document)
    values = st.recursive(
        scalars,
        lambda inner: (
            st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=2)
        ),
        max_leaves=4,
    )
    for _ in range(data.draw(st.integers(1, 2))):
        # By name first, so that long arrays do not crowd out the settings.
        by_name = {}
        for place in places(document):
            by_name.setdefault(tuple(key for key in place if isinstance(key, str)), []).append(
                place
            )
        *way, last = data.draw(st.sampled_from(data.draw(st.sampled_from([*by_name.values()]))))
        parent = functools.reduce(operator.getitem, way, document)
        match data.draw(st.sampled_from(["number", "anything", "remove", "repeat"])):
            case "number":
                parent[last] = data.draw(scalars)
            case "anything":
                parent[last] = data.draw(values)
            case "remove":
                del parent[last]
            case "repeat":
                own = parent[last]
                parent[last] = copy.deepcopy(own) * 2 if isinstance(own, list) else [own]
    return document


@contextlib.contextmanager
def capped():
    """The cap on time is there to end a hang. `python -m bench.studies refusals` has timings."""
    previous = signal.signal(signal.SIGPROF, lambda *_: pytest.fail("It hangs."))
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < BYTES
    finally:
        tracemalloc.stop()
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


def assert_usable_or_refused(path):
    with capped():
        try:
            loaded = jm.load(path)
        except ValueError as error:
            assert str(path) in str(error)
            return
    assert repr(loaded)


@fuzzing(600)
def test_saved_files(tmp_path, data):
    document = edited(data, data.draw(st.sampled_from(SAVED)))
    (path := tmp_path / "model.json").write_text(json.dumps(document))
    assert_usable_or_refused(path)


class Accepted(Exception):
    pass


def accept(*_):
    raise Accepted


@fuzzing(400)
def test_study_files(tmp_path, monkeypatch, data):
    monkeypatch.setattr(running, "Ledger", accept)
    document = edited(data, data.draw(st.sampled_from(STUDIES)), SCALARS)
    (path := tmp_path / "study.toml").write_text(tomli_w.dumps(document))
    with capped(), pytest.raises((Accepted, ValueError, TypeError)) as caught:
        jm.study(**read(path))
    # A message of ours, and not what some library made of a value that nobody checked.
    origin = caught.value.__cause__ or caught.value
    frame = origin.__traceback__
    while frame.tb_next:
        frame = frame.tb_next
    assert isinstance(origin, Accepted) or is_raised_on_purpose(frame), origin


def is_raised_on_purpose(frame):
    code = frame.tb_frame.f_code
    return (
        "jaxmix" in code.co_filename and dis.opname[code.co_code[frame.tb_lasti]] == "RAISE_VARARGS"
    )


@fuzzing(250)
def test_study_folders(tmp_path, data):
    """The checksums are made to fit, or they would stop every edit at the door."""
    shutil.rmtree(folder := tmp_path / "study", ignore_errors=True)
    (folder / "fits").mkdir(parents=True)
    design = json.loads((FOLDER / "design.json").read_text())
    number = data.draw(st.integers(0, len(design["cells"]) - 1))
    [file] = FOLDER.glob(f"fits/cell{number:04}*")
    design, rows = design | {"cells": [design["cells"][number]]}, pq.read_table(file).to_pydict()
    if data.draw(st.booleans()):
        shown = {
            "criteria": {"own": {"name": "nu_bic", "alpha": "k", "nu": 2}},
            "losses": ["hausdorff"],
        }
        design = edited(data, design | {"version": 2, "additions": [1]} | shown)
    else:
        rows = edited(data, rows)
    (folder / "design.json").write_text(json.dumps(design))
    with contextlib.suppress(ValueError, TypeError, OverflowError, IndexError, pa.ArrowException):
        chunks.store(folder / "fits", Manifest.of(folder).places[0], 0, pa.table(rows))
    assert_usable_or_refused(folder)


@fuzzing(100)
def test_a_call_on_an_edited_folder_loses_no_fit(tmp_path, monkeypatch, data):
    monkeypatch.setattr(running, "fit_replicates", accept)
    shutil.rmtree(folder := tmp_path / "study", ignore_errors=True)
    shutil.copytree(FOLDER, folder)
    design = edited(data, json.loads((FOLDER / "design.json").read_text()))
    (folder / "design.json").write_text(json.dumps(design))
    truth = jm.Mixture(jm.Gaussian(), [0.4, 0.6], [0, 3], [1, 0.7])
    truth.sample(2**16, seed=0)  # Compiling is no part of reading.
    with capped(), pytest.raises((Accepted, ValueError)) as caught:
        jm.study({"pair": truth}, 60, 4, max_k=2, seed=7, out=folder)
    assert caught.type is Accepted or str(folder) in str(caught.value)
    kept = {file.read_bytes() for file in folder.rglob("cell*")}
    assert kept == {file.read_bytes() for file in FOLDER.rglob("cell*")}

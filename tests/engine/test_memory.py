"""The budget is held to what XLA says that each program takes, on an accelerator's code path."""

import jax
import numpy as np
import pytest

import jaxmix as jm
from bench import processes
from jaxmix.families.model import Form
from jaxmix.host import devices
from jaxmix.host.batching import for_each
from jaxmix.host.machine import Machine
from jaxmix.observations import Data
from jaxmix.search.plan import Plan
from tests.engine.jobs import Geometric, Logistic

MB = 2**20
ALL = tuple(jm.Gaussian().structures(8)[::-1])


def case(name, n, widths=(1, 0, 0), form=None, sets=1000, memory=256 * MB, max_k=9, **options):
    plan = Plan.of(1, max_k, memory=memory, **options)
    return pytest.param(plan, Form(widths, **form or {}), n, sets, id=name)


CASES = [
    case("EM, short", 100),
    case("EM", 30_000),
    case("EM, one long", 10**6, sets=1),
    case("EM, 30 orders", 5000, max_k=30, family=jm.StudentT()),
    case("Laplace", 30_000, family=jm.Laplace()),
    case("Gradient", 30_000, (2, 0, 0), estimator=jm.Gradient()),
    case("PseudoLikelihood", 30_000, estimator=jm.PseudoLikelihood()),
    case("MinimumL2", 1000, estimator=jm.MinimumL2(), max_k=20),
    case("DoubleSmoothed", 30_000, estimator=jm.DoubleSmoothed()),
    case("8 columns", 10_000, (8, 0, 0)),
    case("structures", 3000, (8, 0, 0), sets=1, family=ALL[0], kin=ALL),
    case("missing cells", 30_000, (8, 0, 0), {"missing": 4}, sets=1, memory=64 * MB),
    case("experts", 30_000, (1, 12, 3)),
    case("1,000 starts", 2000, (32, 0, 0), sets=1, starts=1000, memory=64 * MB),
    case("256 columns", 2000, (256, 0, 0), sets=1, max_k=7, memory=512 * MB),
    case("custom", 30_000, family=Logistic()),
    case("custom, with an estimate", 30_000, family=Geometric()),
    case("counts", 10_000, (1, 4, 0), family=jm.NegativeBinomial()),
    case("categories", 10_000, (20, 0, 0), family=jm.Categorical(levels=list(range(6)))),
    case("ties", 10_000, (2, 0, 0), {"has_ties": True}),
    case("ratings", 10_000, (4, 0, 0), {"has_ties": True, "has_sheppard": True}),
    case("bins", 3000, form={"intervals": 1}, sets=1, truncation=(0, None)),
    case("boxes", 1000, (4, 0, 0), {"intervals": 4}, sets=1, max_k=2, memory=128 * MB),
]


def programs_memory(plan, form, n, sets):
    """The placement, and the most that is on the device at once while its programs run."""
    machine = Machine(plan, sets)
    capacity = machine.backend.capacity(n)
    placement = machine.place(form, capacity, sets, machine.memory)

    def shaped(*shape):
        return jax.ShapeDtypeStruct((placement.sets, *shape), np.float64)

    data = Data(shaped(sum(form.widths), capacity), form.widths, shaped(capacity))
    p = form.widths[0]
    if form.has_ties:
        averaged = np.zeros(placement.sets, bool)
        data = data.replace(jitter=shaped(p, capacity), rounding=shaped(p), averaged=averaged)
    if form.has_sheppard:
        data = data.replace(sheppard=shaped(p))
    if form.intervals:
        data = data.replace(ends=shaped(2, p, capacity), rounding=shaped(p))
    if form.has_ties or form.intervals:
        data = data.replace(has_many_values=np.ones((placement.sets, p), bool))
    if plan.truncation:
        data = data.replace(truncation=shaped(2, p))
    options = for_each(plan.numbers(form.widths, np.float64), np.array([n]), None)
    options, counts = placement.settings(options)
    stages = placement.stages(machine.search(form), counts, data, options)
    first, *later = (stage.executable.result().memory_analysis() for stage in stages)
    held = first.argument_size_in_bytes + first.output_size_in_bytes
    # Beside the problem, a later stage takes the result of the one before.
    results = [0, *(stage.output_size_in_bytes for stage in later)]
    working = [stage.temp_size_in_bytes + sum(results[i : i + 2]) for i, stage in enumerate(later)]
    return placement, held + max(first.temp_size_in_bytes, *working)


@pytest.mark.slow
@pytest.mark.parametrize(("plan", "form", "n", "sets"), CASES)
@pytest.mark.sweep(2)
def test_the_programs_are_within_the_budget(pretend, monkeypatch, plan, form, n, sets):
    pretend()
    # Only the machine code is left rough: the buffers are assigned before it is made.
    monkeypatch.setattr(
        devices, "_compiler_options", lambda *_: {"xla_backend_optimization_level": 0}
    )
    placement, taken = programs_memory(plan, form, n, sets)
    assert placement.memory / 5 < taken <= placement.memory <= plan.memory


def test_rows_that_alone_exceed_the_budget_do_not_slow_every_step():
    machine = Machine(Plan.of(1, 9, memory=160 * MB), 1)
    long, wide = (
        machine.place(Form((p, 0, 0)), rows, 1, machine.memory)
        for p, rows in [(1, 2**24), (64, 2**14)]
    )
    assert long.memory > machine.memory >= wide.memory
    assert long.backend.room == machine.backend.room > wide.backend.room


@pytest.mark.slow
def test_a_long_search_on_one_core_does_not_grow_the_heap():
    """With XLA's defaults, JAX 0.12 leaves 0.4 MB behind for each tile."""
    script = (
        "import numpy as np, jaxmix as jm\n"
        "x = np.random.default_rng(0).normal(size=(60_000, 16))\n"
        "jm.fit(x, 9, estimator=jm.EM(tol=0, max_iter=200), starts=1, progress=False)\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    assert int(processes.output(["-c", script], 1, 600)) < 2 * 2**20

"""From a job's data sets to batches of screened rows that can share a program."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from jaxmix.families.model import Form
from jaxmix.host import anomalies, devices
from jaxmix.host.devices import Placement
from jaxmix.host.fitted import Fitted
from jaxmix.host.screening import screen_all
from jaxmix.observations import Data
from jaxmix.search.backend import Backend
from jaxmix.search.solution import Status
from jaxmix.tables import DataError


def screened(
    datasets: Mapping[int, Data], fitted: Fitted, backend: Backend
) -> dict[tuple[Form, int], dict[int, Data]]:
    """Note in `fitted` what screening finds, and group the rest by their form and capacity."""
    plan = fitted.plan
    model = plan.model(fitted.widths)
    needed = model.rows_needed(plan.orders)
    groups: dict[tuple[Form, int], dict[int, Data]] = defaultdict(dict)
    each = screen_all([*datasets.values()], model.is_screened, plan.set_aside)
    for index, found in zip(datasets, each, strict=True):
        if isinstance(found, DataError):
            fitted.reasons[index] = str(found)
            continue
        data, fitted.findings[index] = found
        n = len(data) if data.weight is None else data.weight.sum()
        if min(len(data), n) < needed[-1]:
            fitted.reasons[index] = _shortage(plan.orders, needed, len(data), n)
        if min(len(data), n) < needed[0]:
            fitted.solutions.status[index] = Status.INFEASIBLE.code
            fitted.solutions.n[index] = n
            continue
        form = form_of(data)
        if form.is_coarse or form.missing:  # A family keeps only what it has a use for.
            form = plan.family.model(form, plan.bounds).form
        if form.is_coarse:
            fitted.findings[index] = found.findings._replace(rounding=data.rounding[0])
        groups[form, backend.capacity(len(data))][index] = data
    return groups


def form_of(data: Data) -> Form:
    """Of screened rows. The count of missing cells is rounded up, so that more data shares it."""
    if data.weight is None:
        return Form(data.widths)
    most = int(np.isnan(data.values).sum(0).max())
    missing = most and min(2 ** math.ceil(math.log2(most)), data.widths[0] - 1)
    is_coarse = data.widths == (1, 0, 0) and anomalies.is_coarse(
        anomalies.Tally(data.values[0], data.weight), data.rounding[0]
    )
    return Form(data.widths, missing, is_coarse)


def stacked(samples: Sequence[Data], capacity: int, placement: Placement) -> Data:
    """Padding repeats the last row, with no weight."""
    first, sets = samples[0], placement.sets
    values = devices.aligned_zeros((sets, len(first.values), capacity))
    weight, rounding = devices.aligned_zeros((sets, capacity)), np.zeros((sets, first.widths[0]))
    used = np.zeros(sets, np.int32)
    for i, data in enumerate(samples):
        used[i] = n = len(data)
        values[i, :, :n], values[i, :, n:] = data.values, data.values[:, -1:]
        weight[i, :n] = 1 if data.weight is None else data.weight
        rounding[i] = 0 if data.rounding is None else data.rounding
    return Data(values, first.widths, weight, used if placement.backend.in_turn else None, rounding)


def _shortage(orders: np.ndarray, needed: np.ndarray, rows: int, n: float) -> str:
    first = np.argmax(needed > min(rows, n))
    has = f"{rows}" if rows <= n else f"a total sample_weight of {n:g} (weights are counts)"
    return (
        f"k = {orders[first]} needs at least {needed[first]} distinct rows, and the data "
        f"has {has}. Use more rows, fewer components or a simpler family."
    )

"""From a job's data sets to batches of screened rows that can share a program."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxmix.families.model import Form, Model
from jaxmix.host import devices, validity
from jaxmix.host.devices import Placement
from jaxmix.host.fitted import Fitted, with_atoms
from jaxmix.host.policy import Policy
from jaxmix.host.screening import screen_all
from jaxmix.observations import Data
from jaxmix.search.backend import Backend
from jaxmix.search.plan import Plan
from jaxmix.search.solution import Status
from jaxmix.tables import DataError

_SMALL_TABLE = 512
"""Starts visit a data set's padding too, unless they run on nodes. So few rows get a program of
their own.
"""


def screened(
    datasets: Mapping[int, Data], plan: Plan, each: Sequence[Fitted], backend: Backend
) -> dict[tuple[Form, int], dict[int, Data]]:
    """Note what screening finds for each family, and group the rest by form and capacity."""
    widths, findings = each[0].widths, each[0].findings
    models = [fitted.plan.model(widths) for fitted in each]
    needs = [model.rows_needed(plan.orders) for model in models]
    groups: dict[tuple[Form, int], dict[int, Data]] = defaultdict(dict)
    policy, window = Policy.of(plan, widths), plan.window(widths[0])
    for index, found in zip(
        datasets, screen_all([*datasets.values()], policy, window), strict=True
    ):
        try:
            if len(datasets[index]):
                validity.check_support(datasets[index], plan.family)
            if isinstance(found, DataError):
                raise found
            (data, findings[index]), form = found, form_of(found.data)
            if form != Form(form.widths):  # A family keeps only what it has a use for.
                form = plan.model_of(form).form
        except DataError as error:
            for fitted in each:
                fitted.reasons[index] = str(error)
            continue
        n, is_hopeless = len(data) if data.weight is None else data.weight.sum(), True
        for fitted, model, needed in zip(each, models, needs, strict=True):
            is_feasible, reason = _feasible(plan.orders, model, needed, data, n)
            is_hopeless &= not is_feasible
            if reason:
                fitted.reasons[index] = reason
        if is_hopeless:
            for fitted in each:
                fitted.solutions.status[index] = Status.INFEASIBLE.code
                fitted.solutions.n[index] = with_atoms(n, found.findings.atoms)[0]
            continue
        capacity = backend.capacity(len(data))
        if models[0].coreset != "nodes" and len(data) <= _SMALL_TABLE:
            capacity = min(capacity, _SMALL_TABLE)
        groups[form, capacity][index] = data
    return groups


def form_of(data: Data) -> Form:
    """Of screened rows. The count of missing cells is rounded up, so that more data shares it."""
    form = Form(data.widths, known=data.known, has_labels=data.labels is not None)
    if data.weight is None:
        return form
    most = int(np.isnan(data.values).sum(0).max())
    missing = most and min(2 ** math.ceil(math.log2(most)), data.widths[0] - 1)
    intervals = 0 if data.ends is None else int(data.is_interval.sum(0).max())
    return form._replace(
        missing=missing,
        intervals=intervals,
        has_ties=data.jitter is not None,
        has_sheppard=data.sheppard is not None,
    )


def stacked(samples: Sequence[Data], capacity: int, placement: Placement) -> Data:
    """Of data sets with one form. Padding repeats the last row, with no weight."""
    first, sets = samples[0], placement.sets
    form, (p, *_) = form_of(first), first.widths

    def rows(name: str) -> np.ndarray:
        batch = devices.aligned_zeros((sets, *getattr(first, name).shape[:-1], capacity))
        for place, data in zip(batch, samples, strict=False):
            own = getattr(data, name)
            place[..., : len(data)], place[..., len(data) :] = own, own[..., -1:]
        return batch

    def each(name: str, absent: Any) -> np.ndarray:
        given = [absent if (own := getattr(data, name)) is None else own for data in samples]
        return np.array(given + given[:1] * (sets - len(given)))

    weight, used = devices.aligned_zeros((sets, capacity)), np.zeros(sets, np.int32)
    for i, data in enumerate(samples):
        used[i], weight[i, : len(data)] = len(data), data.counts
    return Data(
        rows("values"),
        first.widths,
        weight,
        used if placement.backend.in_turn else None,
        each("rounding", np.zeros(p)) if form.has_ties or form.intervals else None,
        rows("ends") if form.intervals else None,
        None if first.truncation is None else each("truncation", None),
        rows("jitter") if form.has_ties else None,
        each("averaged", None) if form.has_ties else None,
        each("sheppard", None) if form.has_sheppard else None,
        each("has_many_values", np.zeros(p, bool)) if form.has_ties or form.intervals else None,
        labels=rows("labels") if form.has_labels else None,
    ).replace(**{name: rows(name) for name in form.known})


def _feasible(
    orders: np.ndarray, model: Model, needed: np.ndarray, data: Data, n: float
) -> tuple[bool, str | None]:
    """Whether any order is, and why some are not."""
    is_identified = np.broadcast_to(model.is_identified(orders, data), needed.shape)
    rows, reason = min(len(data), n), None
    if data.labels is not None and (classes := int(data.labels.max()) + 1) > orders[0]:
        reason = f"The labels go up to {classes - 1}, so k must be at least {classes}."
    elif not is_identified.all():
        reason = _unidentified(orders[is_identified.argmin()])
    elif rows < needed[-1]:
        reason = _shortage(orders, needed, len(data), n)
    return bool(rows >= needed[0] and is_identified[0]), reason


def _unidentified(k: int) -> str:
    return (
        f"k = {k} and above are not identifiable: the rows have too few possible outcomes, so "
        "different mixtures give them the same probabilities. More columns or trials allow more."
    )


def _shortage(orders: np.ndarray, needed: np.ndarray, rows: int, n: float) -> str:
    first = np.argmax(needed > min(rows, n))
    has = f"{rows}" if rows <= n else f"a total sample_weight of {n:g} (weights are counts)"
    return (
        f"k = {orders[first]} needs at least {needed[first]} distinct rows, and the data "
        f"has {has}. Use more rows, fewer components or a simpler family."
    )

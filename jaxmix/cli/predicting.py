"""`jaxmix predict`: from a saved model and a file to labels."""

import argparse
import itertools

import numpy as np
import pandas as pd

from jaxmix import factors, storage
from jaxmix.cli import kinds, labels, reading
from jaxmix.cli.groups import groups
from jaxmix.cli.measurements import measurements
from jaxmix.cli.output import check_ending, check_targets, listed, tell
from jaxmix.cli.roles import Roles, some_rows
from jaxmix.mixture import Mixture
from jaxmix.observations import KNOWN, Levels
from jaxmix.results import Fit, Fits, Selection, Selections

_TABLES = ("covariates", "concomitants")


def run(arguments: argparse.Namespace) -> None:
    check_targets({"--labels": arguments.labels}, [arguments.file, arguments.model])
    check_ending("--labels", arguments.labels, labels.ENDINGS)
    saved, table = storage.load(arguments.model), reading.read(arguments)
    results: dict[str, Mixture | Fit | Selection]
    if isinstance(saved, Selections | Fits):
        if not arguments.by:
            raise ValueError("This is a model for each group; name the groups' column with --by.")
        rows = groups(table, table.find(arguments.by))
        results = {str(key): saved[key] for key in saved.keys() if str(key) in rows}  # noqa: SIM118
    elif arguments.by:
        raise ValueError("This is one model for all rows; leave out --by.")
    else:
        rows, results = {"": np.arange(len(table.cells))}, {"": saved}

    best = {key: one.best if isinstance(one, Selection) else one for key, one in results.items()}
    models = {key: one for key, one in best.items() if labels.mixture_of(one) is not None}
    if not models:
        raise ValueError(f"{arguments.model} has no fitted mixture for any row of the file.")
    if unknown := [key for key in rows if key not in models]:
        tell(f"Left unlabelled, as the model has no fit for them: {listed(unknown)}.")
    roles = _roles(table, labels.mixture_of(next(iter(models.values()))), arguments)
    parts = []
    for key, model in models.items():
        given = {role: some_rows(frame, rows[key]) for role, frame in roles.items()}
        parts.append((rows[key], labels.predictions(model, **given)))
    labels.write(arguments.labels, table, parts)


def _roles(table: reading.Table, mixture: Mixture, arguments: argparse.Namespace) -> Roles:
    """The file's numbers, under the model's own names."""
    described = _described(mixture)
    if arguments.columns:
        found = table.find_all(arguments.columns)
    elif all(name for _, own in described for name, _ in own):
        response, present = described[0][1][0][0], map(str.casefold, table.cells)
        if mixture.coef is not None and response.casefold() not in present:
            tell(f"There is no column {response!r}, so only its mean is predicted.")
            del described[0]
        found = [table.find(name) for _, own in described for name, _ in own]
    else:
        found = list(
            measurements(table, table.find_all(arguments.by and [arguments.by]), "--columns")
        )
    needed, left_out = sum(len(own) for _, own in described), mixture.names.dependent
    if left_out and len(found) == needed + len(left_out):
        found = np.delete(found, [each.column for each in left_out]).tolist()
    if len(found) != needed:
        raise ValueError(
            f"The model takes {needed} column(s), not {listed(found)}. "
            "Name them in its order with --columns."
        )
    roles, columns = {}, iter(found)
    for role, own in described:
        taken = list(itertools.islice(columns, len(own)))
        cells = {
            name or i: kinds.as_levels(table, column, levels) if levels else table.numbers(column)
            for i, ((name, levels), column) in enumerate(zip(own, taken, strict=True))
        }
        roles[role] = kinds.checked_numbers(table, role, pd.DataFrame(cells), taken, may_stop=False)
    return roles


def _described(mixture: Mixture) -> list[tuple[str, list[tuple[str, Levels | None]]]]:
    """For each table that it needs, every column's name, or "", and the levels of one of text."""
    names, (wanted, text, *_) = mixture.names, mixture.family.reading
    responses = names.response or wanted or [""] * mixture.p
    described = [("x", [*zip(responses, itertools.cycle(text or [None]), strict=False)])]
    for role, width in zip(_TABLES, mixture.widths[1:], strict=True):
        terms = factors.sources(getattr(names, role), names.factors, role).items()
        own = [(name, factor and factor.levels) for name, factor in terms]
        described.append((role, own or [("", None)] * width))
    for role in KNOWN:
        if (given := getattr(names, role)) is not None:
            described.append((role, [(name, None) for name in given or [""]]))
    return [(role, own) for role, own in described if own]

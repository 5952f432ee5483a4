"""`jaxmix predict`: from a saved model and a file to labels."""

import argparse
import itertools

import numpy as np
import pandas as pd

from jaxmix import storage
from jaxmix.cli import labels, reading
from jaxmix.cli.groups import groups
from jaxmix.cli.measurements import measurements
from jaxmix.cli.output import check_ending, check_targets, listed, tell
from jaxmix.cli.roles import Roles, checked, some_rows
from jaxmix.mixture import Mixture
from jaxmix.results import Fit, Fits, Selection, Selections

_ROLES = ("x", "covariates", "concomitants")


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
    described = list(zip(_ROLES, mixture.widths, mixture.names, strict=True))
    if arguments.columns:
        found = table.find_all(arguments.columns)
    elif all(names or not width for _, width, names in described):
        (response, *_), present = mixture.names.response or (), map(str.casefold, table.cells)
        if mixture.coef is not None and response.casefold() not in present:
            tell(f"There is no column {response!r}, so only its mean is predicted.")
            del described[0]
        found = [table.find(name) for _, _, names in described for name in names or ()]
    else:
        found = list(
            measurements(table, table.find_all(arguments.by and [arguments.by]), "--columns")
        )
    if len(found) != (needed := sum(width for _, width, _ in described)):
        raise ValueError(
            f"The model takes {needed} column(s), not {listed(found)}. "
            "Name them in its order with --columns."
        )
    roles, columns = {}, iter(found)
    for role, width, names in described:
        if own := list(itertools.islice(columns, width)):
            frame = pd.DataFrame(np.column_stack([*map(table.numbers, own)]), columns=names)
            roles[role] = checked(table, role, frame, own, may_stop=False)
    return roles

"""`jaxmix predict`: from a saved model and a file to labels."""

import argparse
import itertools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxmix import storage
from jaxmix.cli import doubts, labels, reading
from jaxmix.cli.groups import groups
from jaxmix.cli.measurements import measurements
from jaxmix.cli.output import check_ending, check_targets, listed, tell
from jaxmix.mixture import Mixture
from jaxmix.results import Atom, Fit, Fits, Selection, Selections

_ROLES = ("x", "covariates", "concomitants")


class _Model(NamedTuple):
    mixture: Mixture
    atoms: tuple[Atom, ...] = ()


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

    models = {key: model for key, result in results.items() if (model := _model(result))}
    if not models:
        raise ValueError(f"{arguments.model} has no fitted mixture for any row of the file.")
    if unknown := [key for key in rows if key not in models]:
        tell(f"Left unlabelled, as the model has no fit for them: {listed(unknown)}.")
    roles = _roles(table, next(iter(models.values())).mixture, arguments)
    for frame in roles.values():
        doubts.check_missing_codes(frame, may_stop=False)
    parts = []
    for key, (mixture, atoms) in models.items():
        given: dict[str, Any] = {role: frame.iloc[rows[key]] for role, frame in roles.items()}
        parts.append((rows[key], labels.predictions(mixture, given.pop("x", None), atoms, **given)))
    labels.write(arguments.labels, table, parts)


def _model(result: Mixture | Fit | Selection) -> _Model | None:
    if isinstance(result, Mixture):
        return _Model(result)
    fit = result.best if isinstance(result, Selection) else result
    return None if fit.mixture is None else _Model(fit.mixture, fit.atoms)


def _roles(
    table: reading.Table, mixture: Mixture, arguments: argparse.Namespace
) -> dict[str, pd.DataFrame]:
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
    columns = map(table.numbers, found)
    return {
        role: pd.DataFrame(np.column_stack(list(itertools.islice(columns, width))), columns=names)
        for role, width, names in described
        if width
    }

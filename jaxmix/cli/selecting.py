"""`jaxmix select`: from a file to a selection and its outputs."""

import argparse
import contextlib
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jaxmix as jm
from jaxmix.atomic import replacing
from jaxmix.cli import kinds, labels, options, reading, summary
from jaxmix.cli.groups import Groups, groups
from jaxmix.cli.measurements import measurements, sort_columns
from jaxmix.cli.output import check_ending, check_targets, tell
from jaxmix.cli.roles import Roles, some_rows
from jaxmix.results import Selection, Selections, display
from jaxmix.search.plan import Plan


def run(arguments: argparse.Namespace) -> None:
    outputs = {"--labels": arguments.labels, "--plot": arguments.plot, "--save": arguments.save}
    check_targets(outputs, [arguments.file])
    check_ending("--labels", arguments.labels, labels.ENDINGS)
    check_ending("--plot", arguments.plot, (".png", ".svg", ".pdf", ".jpg"))
    _check_options(arguments)
    table = reading.read(arguments, if_wide=lambda corner: _check_width(corner, arguments))
    frames = _frames(table, arguments)
    columns = {role: list(frame) for role, frame in frames.items()}
    roles = {
        role: kinds.checked_numbers(
            table, role, frame, columns[role], may_stop=not arguments.missing
        )
        for role, frame in frames.items()
    }
    by = groups(table, table.find(arguments.by)) if arguments.by else None
    is_chosen = arguments.family or arguments.covariance or arguments.independent
    families = _families(table, arguments, len(columns["x"])) if is_chosen else None
    result = _select(roles, families, by, arguments)

    if arguments.save:
        jm.save(arguments.save, result)
    if arguments.labels:
        rows = [np.arange(len(table.cells))] if by is None else by.values()
        selections = [result] if isinstance(result, Selection) else result
        parts = zip(rows, selections, strict=True)
        labelled = ((i, _labels(each, _take(roles, i))) for i, each in parts if each.k)
        labels.write(arguments.labels, table, labelled)
    if arguments.plot:
        _plot(result, arguments.plot)
    if arguments.json:
        print(json.dumps(summary.as_json(result, columns), indent=2, allow_nan=False))
    else:
        print(display.as_text(summary.as_sections(result, columns)))


def _check_options(arguments: argparse.Namespace) -> None:
    """As far as that needs no data, since a long file takes minutes to read."""
    options.structures(arguments.covariance or ())
    options.criterion(arguments.criterion, arguments.alpha)
    Plan.of(arguments.min_k, arguments.max_k, starts=arguments.starts, seed=arguments.seed)
    for names in filter(None, (arguments.columns, arguments.covariates, arguments.concomitants)):
        # Only the file shows whether a comma is part of a name, but no name has hundreds.
        reading.check_named(max(len(names), *(len(each.split(",")) for each in names)))


def _check_width(corner: reading.Table, arguments: argparse.Namespace) -> None:
    if arguments.columns or arguments.covariates or arguments.independent:
        return
    named = [arguments.response, arguments.weights, arguments.by, *(arguments.concomitants or ())]
    named += [arguments.offset, arguments.trials]
    taken = []
    for name in filter(None, named):
        with contextlib.suppress(ValueError):  # It may lie beyond the corner.
            taken += corner.find_all([name])
    are_discrete, has_categories = _kinds_of_values(corner, arguments)
    if are_discrete and not arguments.response:
        kinds.discrete_candidates(corner, taken, has_categories)
    else:
        sort_columns(corner, taken, "--covariates" if arguments.response else "--columns")


def _kinds_of_values(table: reading.Table, arguments: argparse.Namespace) -> tuple[bool, bool]:
    """Whether all the families are discrete, and whether any takes categories."""
    p = len(arguments.independent or ()) or 1
    families = _families(table, arguments, p)
    return (
        all(all(family.are_discrete(p)) for family in families),
        any(family.reading.has_categories for family in families),
    )


def _frames(table: reading.Table, arguments: argparse.Namespace) -> dict[str, pd.DataFrame]:
    def one(name: str | None) -> list[str]:
        return [table.find(name)] if name else []

    if arguments.covariates and (arguments.columns or not arguments.response):
        raise ValueError("--covariates goes with --response NAME, and in place of --columns.")
    if arguments.independent and (
        arguments.columns or arguments.response or arguments.family or arguments.covariance
    ):
        raise ValueError("--independent names the columns and their families; give no others.")
    main, option = ("covariates", "--covariates") if arguments.response else ("x", "--columns")
    names = {"x": one(arguments.response)}
    names[main] = table.find_all(arguments.covariates or arguments.columns)
    names["x"] += [table.find(column) for column, _ in arguments.independent or ()]
    names["sample_weight"] = one(arguments.weights)
    names["offset"], names["trials"] = one(arguments.offset), one(arguments.trials)
    taken = [name for each in names.values() for name in each] + one(arguments.by)
    # A covariate may also be a concomitant; any other column has one job.
    names["concomitants"] = table.find_all(arguments.concomitants)
    taken += [name for name in names["concomitants"] if name not in names.get("covariates", ())]
    if repeated := [name for name in taken if taken.count(name) > 1]:
        raise ValueError(f"Column {repeated[0]!r} is named twice; give it one role.")

    are_discrete, has_categories = _kinds_of_values(table, arguments)
    if not names["x"] and are_discrete:
        names["x"] = kinds.discrete(table, taken, has_categories)
    may_be_text = [
        *names.get("covariates", ()),
        *names["concomitants"],
        *names["x"] * has_categories,
    ]
    roles = {role: kinds.frame(table, each, may_be_text) for role, each in names.items() if each}
    if main not in roles:
        free = names["concomitants"] if arguments.response else []
        roles[main] = measurements(table, set(taken) - set(free), option, bool(arguments.weights))
    if missing := roles["x"].isna().to_numpy().sum():
        tell(f"Cells that count as missing: {missing:,}.")
    return roles


def _families(table: reading.Table, arguments: argparse.Namespace, p: int) -> list[Any]:
    structures = arguments.covariance or ["full"]
    if not arguments.independent:
        return options.families(arguments.family or [[options.Choice("gaussian")]], structures, p)
    each = {
        table.find(name): options.families([[own]], structures, 1)[0]
        for name, own in arguments.independent
    }
    try:
        return [jm.Independent(each)]
    except TypeError as error:
        raise ValueError(str(error)) from None


def _select(
    roles: Roles, families: list[Any] | None, by: Groups | None, arguments: argparse.Namespace
) -> Selection | Selections:
    settings: dict[str, Any] = {
        "family": families,
        "criterion": options.criterion(arguments.criterion, arguments.alpha),
        **{name: getattr(arguments, name) for name in ("min_k", "max_k", "starts", "seed")},
        "prune": False if arguments.no_prune else None,
        "noise": arguments.noise,
        "set_aside": not arguments.no_set_aside,
        "truncation": arguments.truncation and tuple(arguments.truncation),
        "progress": sys.stderr.isatty(),
    }
    if by is None:
        return jm.select(**roles, **settings)
    split: dict[str, Any] = {
        role: {key: some_rows(frame, rows) for key, rows in by.items()}
        for role, frame in roles.items()
    }
    many = jm.select_many(split.pop("x"), **split, **settings)
    if not many.k.any():
        first = many.keys()[0]
        raise ValueError(f"No group of --by can be fitted. For {first!r}: {many[first].reason}")
    return many


def _take(roles: Roles, rows: np.ndarray) -> Roles:
    return {
        role: some_rows(frame, rows) for role, frame in roles.items() if role != "sample_weight"
    }


def _labels(selection: Selection, roles: Roles) -> pd.DataFrame:
    part = labels.predictions(selection.best, **roles)
    if outliers := list(selection.outliers):
        part.loc[outliers, ["component", "probability"]] = np.nan
        part.loc[outliers, "set_aside"] = "outlier"
    return part


def _plot(result: Selection | Selections, target: Path) -> None:
    from matplotlib.figure import Figure

    figure = result.plot(figure=Figure())
    with replacing(target) as file:
        figure.savefig(file, format=target.suffix[1:].lower(), dpi=120)

"""`jaxmix predict`: its arguments."""

import argparse
from pathlib import Path
from typing import Any

from jaxmix.cli import options


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "predict",
        help="label a file's rows with a saved model",
        description="Print a file's rows as CSV, each with its most probable component.",
        usage="%(prog)s MODEL FILE [options]",
    )
    parser.set_defaults(run=_run)
    add = parser.add_argument
    add("model", metavar="MODEL", type=Path, help="from `jaxmix select --save` or jm.save")
    options.add_file(parser)
    add(
        "--columns",
        metavar="NAME",
        nargs="+",
        action="extend",
        help="the file's names for the model's columns, then its covariates, concomitants, offset "
        "and trials; default: the names that it was fitted with",
    )
    add("--by", metavar="NAME", help="for a model of each group, the column that names the groups")
    add(
        "--labels",
        "--output",
        metavar="OUT",
        type=Path,
        help="write to this .csv, .tsv, .parquet or .npy file instead",
    )


def _run(arguments: argparse.Namespace) -> None:
    from jaxmix.cli.predicting import run

    run(arguments)

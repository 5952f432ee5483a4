"""`jaxmix select`: its arguments."""

import argparse
from pathlib import Path
from typing import Any

from jaxmix.cli import options


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "select",
        help="fit mixtures to a file and choose the number of components",
        description="Fit mixtures of each order to a file, and choose one.",
        usage="%(prog)s FILE [options]",
    )
    parser.set_defaults(run=_run)
    names: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "NAME"}

    add = parser.add_argument_group("columns").add_argument
    add("--columns", **names, help="the columns to fit; default: all that hold measurements")
    add("--response", metavar="NAME", help="fit regressions of this column on the covariates")
    add("--covariates", **names, help="default: all other columns that hold measurements")
    add("--concomitants", **names, help="columns on which the components' weights depend")
    add("--weights", metavar="NAME", help="a column of how many times each row occurs")
    add("--offset", metavar="NAME", help="a column to add to the linear predictor: log exposure")
    add("--trials", metavar="NAME", help="a column of each row's number of binomial trials")
    add("--by", metavar="NAME", help="make a selection for each value of this column")

    add = parser.add_argument_group("model").add_argument
    add(
        "--family",
        **names,
        type=options.some_of(options.FAMILIES, options.ELLIPTICAL),
        help=f"one or more of {', '.join(options.FAMILIES)}; default: gaussian. t:5 fixes the "
        "degrees of freedom, binomial:10 the trials, and von-mises:360 the period. Given several, "
        "the best is chosen; all is the first three",
    )
    add(
        "--independent",
        **names | {"metavar": "COLUMN=FAMILY"},
        type=options.column_family,
        help="a family for each column, as in age=gaussian visits=poisson region=categorical",
    )
    add(
        "--covariance",
        **names,
        help="one or more of full, diagonal and spherical, each also as in tied-full, a code such "
        "as VVE, or all; default: all for several columns, unless --family is given, and otherwise "
        "full",
    )
    add(
        "--noise",
        metavar="VOLUME",
        nargs="?",
        type=float,
        const=True,
        default=False,
        help="add a uniform component for clutter, over the data's box or one of this volume",
    )
    add("--min-k", metavar="K", type=int, default=1, help="default: 1")
    add("--max-k", metavar="K", type=int, default=9, help="default: 9")
    add(
        "--criterion",
        metavar="NAME",
        type=options.one_of(options.CRITERIA),
        default="nu-bic",
        help=f"one of {', '.join(options.CRITERIA)}; default: nu-bic, short for nu-bic:3",
    )
    add("--alpha", help="the penalty's size: dim/2 (default), dim^2/2, k or k^2")
    add("--starts", metavar="N", type=int, help="starts for each order and round; default: 8")
    add(
        "--no-prune",
        action="store_true",
        help="let every order converge, even those that the criterion cannot choose",
    )
    add(
        "--no-set-aside",
        action="store_true",
        help="look for no atoms, limits or outliers: the components fit every row as it stands",
    )
    add(
        "--truncation",
        metavar=("LOW", "HIGH"),
        nargs=2,
        type=options.ends,
        help="no row could be seen outside these; each is a number, none, or one for each column, "
        "as in 0,none",
    )
    add("--seed", metavar="N", type=int, default=0, help="default: 0")

    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print JSON instead of tables")
    add(
        "--labels",
        metavar="OUT",
        type=Path,
        help="write the rows with their components, as .csv, .tsv, .parquet or .npy",
    )
    add("--plot", metavar="OUT", type=Path, help="draw the result, as .png, .svg or .pdf")
    add("--save", metavar="MODEL", type=Path, help="save the result for `jaxmix predict`")
    options.add_file(parser)


def _run(arguments: argparse.Namespace) -> None:
    from jaxmix.cli.selecting import run

    run(arguments)

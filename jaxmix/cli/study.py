"""`jaxmix study`: run a study from a TOML file, or one that comes ready."""

import argparse
import importlib
from pathlib import Path
from typing import Any

from jaxmix.cli.output import check_ending, check_targets, tell
from jaxmix.locations import located

READY = {
    "paper": "Tables 3–6 of the order-selection paper, beside the published values",
    "minimax": "its section 4.2: the worst-case risk of AIC-like and of consistent penalties",
    "misspecified": "its Proposition 13: the order chosen for a truth outside the model",
    "estimators": "error against n for pseudo-likelihood, EM, minimum L2 and double smoothing",
}


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "study",
        help="run a Monte Carlo study",
        description="Run a Monte Carlo study. Run again with the same --out, it resumes.",
        epilog="\n".join(["ready studies:", *(f"  {n:14}{text}" for n, text in READY.items())]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(run=_run)
    add = parser.add_argument
    add("study", metavar="STUDY", help=f"a TOML file, or one of {', '.join(READY)}")
    add("--out", metavar="DIR", help="the folder for the fits and for tables as CSV, or its URL")
    add("--replicates", metavar="N", type=int, help="instead of the study's own number")
    add("--seed", metavar="N", type=int, help="instead of the study's own seed")
    add("--plot", metavar="OUT", help="draw the result, as .png, .svg or .pdf")
    for flag, ending in ("--latex", "tex"), ("--markdown", "md"):
        text = f"also write the tables in --out as .{ending}"
        add(flag, action="append_const", const=ending, dest="endings", help=text)
    add("--as-stated", action="store_true", help="for paper: the settings that its text states")


def _run(arguments: argparse.Namespace) -> None:
    name = arguments.study
    out, plot = (
        None if path is None else located(path) for path in (arguments.out, arguments.plot)
    )
    if name not in READY and not Path(name).is_file():
        raise ValueError(f"{name} is neither a file nor a ready study ({', '.join(READY)}).")
    if arguments.as_stated and name != "paper":
        raise ValueError("--as-stated applies only to `jaxmix study paper`; leave it out.")
    if arguments.endings and not out:
        raise ValueError("--latex and --markdown write into a folder; give it with --out.")
    check_ending("--plot", plot, (".png", ".svg", ".pdf"))
    is_in_out = plot and out and plot.resolve().parent == out.resolve()  # Which the study makes.
    if isinstance(plot, Path) and not is_in_out:
        check_targets({"--plot": plot}, [Path(name)])
    given = {"out": out, "replicates": arguments.replicates, "seed": arguments.seed}
    settings = {key: value for key, value in given.items() if value is not None}
    if arguments.as_stated:
        settings["as_stated"] = True

    if name in READY:
        report = importlib.import_module(f"jaxmix.studies.ready.{name}").run(**settings)
    else:
        from jaxmix.cli.study_file import read
        from jaxmix.studies import study
        from jaxmix.studies.report import Report

        report = Report.of(study(**read(Path(name)) | settings))
    if out:
        tell(f"wrote {', '.join(map(str, report.save(out, arguments.endings or ())))}")
    print(report)
    if plot:
        report.save_plot(plot)

"""The command line. Each command imports JAX and pandas only once it runs."""

import argparse
import atexit
import gc
import importlib.metadata
import io
import os
import sys
from collections.abc import Sequence

from jaxmix.cli import options, predict, select, study
from jaxmix.cli.cache import keep_compiled_programs
from jaxmix.cli.output import tell

_BAD_INPUT, _INTERRUPTED, _PIPE_CLOSED = 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # As files are read, whatever the locale.
    if argv is None:  # Collecting JAX's and pandas's objects at exit takes a fifth of a short run.
        atexit.register(gc.freeze)
    arguments = _parser().parse_args(
        options.with_minus_signs(sys.argv[1:] if argv is None else argv)
    )
    try:
        keep_compiled_programs()
        code = arguments.run(arguments) or 0
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes again as it exits, and would complain of the same pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except (ValueError, TypeError, OSError) as error:
        tell(options.in_flags(f"error: {error}"))
        return _BAD_INPUT
    return code


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="jaxmix",
        description="Fit finite mixture models and choose their number of components.",
        epilog="Try: jaxmix select faithful --columns waiting",
    )
    parser.add_argument("--version", action="version", version=importlib.metadata.version("jaxmix"))
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in select, predict, study:
        command.add_parser(commands)
    return parser

"""Messages, and the checks on where a command may write."""

import os
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from jaxmix.locations import Location, is_url

STANDARD_INPUT = Path("-")


def tell(message: str) -> None:
    """One line on standard error, so that standard output holds only the result."""
    line = "".join(c if c.isprintable() else " " for c in message)
    print(f"jaxmix: {line.strip()}", file=sys.stderr)


def listed(names: Sequence[str], most: int = 20) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"{name!r:.60}" for name in names[:most]) + more


def check_targets(targets: Mapping[str, Path | None], inputs: Iterable[Path]) -> None:
    """Refuse, before any work is done, outputs that would fail or destroy another file in use."""
    # Standard input may be redirected from a file.
    files = (Path("/dev/stdin") if each == STANDARD_INPUT else each for each in inputs)
    taken = dict.fromkeys(files, "an input file")
    for option, target in targets.items():
        if target is None:
            continue
        if is_url(target):
            raise ValueError(f"{option} takes a local file, not a URL; copy the file afterwards.")
        for other, use in taken.items():
            if _is_same(target, other):
                raise ValueError(f"{option} {target} would overwrite {use}; choose another name.")
        folder = target.resolve().parent
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise OSError(f"{option} {target}: there is no writable folder {folder}.")
        if target.exists() and not target.is_file():
            raise OSError(f"{option} {target} is a folder or device; give the name of a file.")
        taken[target] = f"the output of {option}"


def check_ending(option: str, target: "Location | None", endings: Collection[str]) -> None:
    if target is not None and target.suffix.lower() not in endings:
        raise ValueError(f"{option} {target}: end the name with one of {', '.join(endings)}.")


def _is_same(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()

"""A local path or a URL, with pathlib's methods either way, and what the two do differently."""

import contextlib
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from upath import UPath

type Location = "Path | UPath"
type PathOrURL = "str | os.PathLike[str] | UPath"

# `Path("gs://bucket")` is `gs:/bucket`. One letter would be a Windows drive.
_COLLAPSED = re.compile(r"[a-z][a-z0-9+.:-]+:[/\\]", re.IGNORECASE)


def is_url(given: Any) -> bool:
    """Or what `pathlib.Path` has made of one."""
    return "://" in str(given) or bool(_COLLAPSED.match(str(given)))


def located(given: PathOrURL, name: str = "path") -> Location:
    """Nothing that looks like a URL is ever taken for a local path."""
    if not is_url(given):
        if not isinstance(given, str | os.PathLike):
            raise TypeError(f"{name} must be a path or a URL, not {given!r:.80}.")
        return Path(given)
    if "://" not in str(given):
        raise ValueError(
            f"{given} looks like a URL that has lost a slash, as one does in a pathlib.Path. Give "
            "a URL as a string, and a local folder of that name by its absolute path."
        )
    from upath import UPath

    try:
        url = given if isinstance(given, UPath) else UPath(str(given))
        url.fs  # noqa: B018  # Imports the package that serves it.
    except (ValueError, ImportError) as error:
        raise ValueError(f"Cannot open {given}: {error}") from error
    return Path(url.path) if url.protocol in ("file", "local") else url


def names_in(folder: Location) -> list[str]:
    """What it holds now, and nothing if it does not exist."""
    if isinstance(folder, Path):
        return os.listdir(folder) if folder.is_dir() else []
    refresh(folder)
    return [each.name for each in folder.iterdir()] if folder.is_dir() else []


def refresh(location: Location) -> None:
    """An object store's client remembers listings, and so misses what others have written."""
    if not isinstance(location, Path):
        location.fs.invalidate_cache()


def move(source: Any, target: Any) -> None:
    (source.replace if isinstance(source, Path) else source.rename)(target)


def lock_of(folder: Location) -> contextlib.AbstractContextManager[Any]:
    """Against other processes and threads. A URL has none: a lock made of an object would outlive
    a pre-empted job, and shut out the next.
    """
    from filelock import FileLock

    return FileLock(folder / ".lock") if isinstance(folder, Path) else contextlib.nullcontext()

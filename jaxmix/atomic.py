"""Files that are written whole or not at all."""

import contextlib
import io
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from jaxmix.locations import PathOrURL, located

DRAFTS = ".jaxmix-*.tmp"


@contextlib.contextmanager
def replacing(path: PathOrURL) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has ended without an error."""
    if not isinstance(target := located(path), Path):
        yield (content := io.BytesIO())
        target.fs.pipe_file(target.path, content.getvalue())  # An object appears only when whole.
        return
    target = target.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: create the folder {target.parent} first.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is a folder or device. Give the name of a file.")
    draft = target.with_name(DRAFTS.replace("*", secrets.token_hex(8)))
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)

"""`jm.load`, for whatever jaxmix has written."""

import os
from pathlib import Path
from typing import Any

from jaxmix import storage


def load(path: str | os.PathLike[str]) -> Any:
    """What `jm.save` wrote to a file, or the `Study` in a folder, from this or any earlier
    release. Nothing that is read is executed.
    """
    if not Path(path).is_dir():
        return storage.load(path)
    from jaxmix.studies.loading import load_study

    return load_study(Path(path))

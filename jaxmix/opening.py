"""`jm.load`, for whatever jaxmix has written."""

from typing import Any

from jaxmix import storage
from jaxmix.locations import PathOrURL, located, refresh


def load(path: PathOrURL) -> Any:
    """What `jm.save` wrote to a file, or the `Study` in a folder, from this or any earlier
    release. Either may be at a URL. Nothing that is read is executed.
    """
    refresh(path := located(path))
    if not path.is_dir():
        return storage.load(path)
    from jaxmix.studies.loading import load_study

    return load_study(path)

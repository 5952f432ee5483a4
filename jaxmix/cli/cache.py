"""JAX's persistent compilation cache, so that a repeat run compiles nothing."""

import contextlib
import os
import stat
import sys
from pathlib import Path


def keep_compiled_programs() -> None:
    """Default JAX's settings through the environment, which it reads as it is imported."""
    if "jax" in sys.modules:
        return  # We are a guest in another program, and the settings are its own.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        if (folder := _private_folder()) is None:
            return
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    os.environ.setdefault("JAXMIX_CACHE_SEARCHES", "1")


def _private_folder() -> Path | None:
    """The cache holds machine code, so it is used only where nobody else can write."""
    with contextlib.suppress(OSError, RuntimeError):
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxmix"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        is_shared = os.name == "posix" and (
            status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        )
        if not is_shared and os.access(folder, os.W_OK):
            return folder
    return None

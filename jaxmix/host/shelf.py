"""Whole searches, kept beside JAX's compilation cache. JAX finds a program there by its text, so
each process must first trace it, which takes seconds. Here a search is found by its description.

The files hold machine code, as the rest of that cache does, and need the same trust.
"""

import contextlib
import functools
import hashlib
import io
import os
import pickle
import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize

import jaxmix_kernels
from jaxmix import linalg
from jaxmix.atomic import replacing

_STAMPED = {"builtins", "copyreg", "jax", "jaxlib", "jaxmix", "numpy"}
"""The packages whose code cannot change without changing `_stamp`."""

Stages = Sequence[tuple[jax.stages.Compiled, bool]]
"""Each with whether it runs in float64."""
Entry = tuple[bytes, list[Any], bool]


def place_of(description: Any) -> Path | None:
    """None if searches are not kept, or if this one has a user's code, which could be edited."""
    settings = jax.config.values
    folder = settings["jax_compilation_cache_dir"]
    is_local = folder and "://" not in folder and settings["jax_enable_compilation_cache"]
    if not (is_local and os.environ.get("JAXMIX_CACHE_SEARCHES") == "1"):
        return None
    try:
        _Describer(text := io.BytesIO()).dump((description, settings, _stamp()))
    except (pickle.PicklingError, TypeError, ValueError, AttributeError):
        return None
    return Path(folder, f"search-{hashlib.sha256(text.getvalue()).hexdigest()}")


def load(place: Path, device: jax.Device) -> Stages | None:
    with contextlib.suppress(Exception):  # Absent or damaged, it is compiled again.
        stored = place.read_bytes()
        if b"lapack_" in stored:
            linalg.link_lapack()
        stages = []
        for code, trees, x64 in pickle.loads(stored):
            given, found = map(jax.tree.structure, trees)
            stages.append((deserialize_and_load(code, given, found, device.client, [device]), x64))
        return stages
    return None


def entry(stage: jax.stages.Compiled, x64: bool) -> Entry:
    """Take it before the stage runs: XLA cannot serialise a sort that it has executed."""
    code, *structures = serialize(stage)
    # The structure of an Equinox module does not survive pickling, but the module does.
    return code, [each.unflatten([0] * each.num_leaves) for each in structures], x64


def store(place: Path, entries: list[Entry]) -> None:
    """It appears only when whole, since another process may be looking for it."""
    with replacing(place) as file:
        pickle.dump(entries, file)


class _Describer(pickle.Pickler):
    """Equal objects give equal bytes, since none is written as a reference to another."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.fast = True

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, jax.Device):
            return str, (repr(thing),)
        if callable(thing) and str(getattr(thing, "__module__", "")).split(".")[0] not in _STAMPED:
            raise pickle.PicklingError
        return NotImplemented


@functools.cache
def _stamp() -> Any:
    """All else that decides the machine code: the sources, the compiler and the processor."""
    roots = Path(__file__).parents[1], Path(jaxmix_kernels.__file__).parent
    sources = [path.read_bytes() for root in roots for path in sorted(root.rglob("*.py"))]
    versions = jax.__version__, jaxlib.__version__, np.__version__, platform.python_version()
    machine = platform.node(), np.show_config(mode="dicts").get("SIMD Extensions")
    return sources, versions, machine, os.environ.get("XLA_FLAGS")

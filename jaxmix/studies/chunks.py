"""The Parquet files in a study's `fits/`, each with consecutive replicates of one cell."""

import hashlib
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxmix.storage.atomic import replacing
from jaxmix.studies.manifest import Manifest

if TYPE_CHECKING:
    import pyarrow as pa

_NAME = re.compile(r"cell([0-9]+)-from([0-9]+)-[0-9a-f]+\.parquet")
_COLUMNS = "all-columns.parquet"


class Chunk(NamedTuple):
    cell: int
    """Its number in the manifest."""
    first: int
    path: Path

    def read(self, manifest: Manifest) -> "pa.Table | None":
        """None if it is damaged. The checksum covers the design and the chunk's place too, so a
        stray file cannot pass.
        """
        import pyarrow as pa
        import pyarrow.parquet as pq

        with self.path.open("rb") as file:
            checksum = hashlib.file_digest(file, lambda: _begun(manifest, self.cell, self.first))
            if self.path.name != _name(self.cell, self.first, checksum):
                return None
            file.seek(0)
            return pq.ParquetFile(pa.BufferReader(file.read())).read(use_threads=False)


def listed(fits: Path, cells: Collection[int], known: Collection[str] = ()) -> list[Chunk]:
    """Those of these cells, in order, other than the known files."""
    names = os.listdir(fits) if fits.is_dir() else []
    matches = (_NAME.fullmatch(name) for name in names if name not in known)
    found = (Chunk(int(match[1]), int(match[2]), fits / match[0]) for match in matches if match)
    return sorted(chunk for chunk in found if chunk.cell in cells and chunk.path.is_file())


def store(fits: Path, manifest: Manifest, cell: int, first: int, table: "pa.Table") -> str:
    content, checksum = _as_parquet(table), _begun(manifest, cell, first)
    checksum.update(content)
    write(fits / (name := _name(cell, first, checksum)), content)
    return name


def declare_columns(fits: Path, schema: "pa.Schema") -> None:
    """pandas takes a folder's columns from its first file, so that one has them all, and no row."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    for first in sorted(fits.glob("[!._]*.parquet")):
        try:
            schema = pa.unify_schemas([pq.read_schema(first), schema])
            break
        except (pa.ArrowException, OSError):
            continue  # Damaged, and the next file knows as much.
    write(fits / _COLUMNS, _as_parquet(schema.empty_table()))


def write(path: Path, content: bytes) -> None:
    try:
        with replacing(path) as file:
            file.write(content)
    except OSError as error:
        raise OSError(
            f"Could not write {path}: {error.strerror or error}. Finished chunks are kept: put "
            "that right, and run the study again to resume."
        ) from error


def _as_parquet(table: "pa.Table") -> bytes:
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(table, stream := pa.BufferOutputStream())
    return stream.getvalue().to_pybytes()


def _place(cell: int, first: int) -> str:
    return f"cell{cell:04}-from{first:09}"


def _begun(manifest: Manifest, cell: int, first: int) -> Any:
    checksum = manifest.signatures[cell].copy()
    checksum.update(_place(cell, first).encode())
    return checksum


def _name(cell: int, first: int, checksum: Any) -> str:
    return f"{_place(cell, first)}-{checksum.hexdigest()[:16]}.parquet"

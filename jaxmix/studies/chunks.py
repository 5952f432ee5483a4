"""The Parquet files in a study's folder, each with consecutive replicates of one cell."""

import contextlib
import fnmatch
import hashlib
import re
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxmix.atomic import replacing
from jaxmix.locations import Location, names_in
from jaxmix.studies.manifest import Place

if TYPE_CHECKING:
    import pyarrow as pa

_NAME = re.compile(r"cell([0-9]+)-from([0-9]+)-[0-9a-f]+\.parquet")
_COLUMNS = "all-columns.parquet"
_RESUME = "Finished chunks are kept: put that right, and run the study again to resume."


class Chunk(NamedTuple):
    cell: int
    """Its number in the manifest."""
    first: int
    path: Location

    def read(self, place: Place) -> "pa.Table | None":
        """None if it is damaged. The checksum covers the design and the chunk's place too, so a
        stray file cannot pass.
        """
        import pyarrow as pa
        import pyarrow.parquet as pq

        file: Any
        with self.path.open("rb") as file:
            checksum = hashlib.file_digest(file, lambda: _begun(place, self.first))
            if self.path.name != _name(self.cell, self.first, checksum):
                return None
            file.seek(0)
            return pq.ParquetFile(pa.BufferReader(file.read())).read(use_threads=False)


def listed(
    directory: Location, cells: Collection[int], names: Iterable[str] | None = None
) -> list[Chunk]:
    """Those of these cells, in order: among these files, or all."""
    matches = map(_NAME.fullmatch, names_in(directory) if names is None else names)
    found = sorted((int(match[1]), int(match[2]), match[0]) for match in matches if match)
    own = (Chunk(cell, first, directory / name) for cell, first, name in found if cell in cells)
    return [chunk for chunk in own if chunk.path.is_file()]


def store(directory: Location, place: Place, first: int, table: "pa.Table") -> str:
    content, checksum = _as_parquet(table), _begun(place, first)
    checksum.update(content)
    write(directory / (name := _name(place.number, first, checksum)), content)
    return name


def declare_columns(fits: Location, schema: "pa.Schema") -> None:
    """pandas takes a folder's columns from its first file, so that one has them all, and no row."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    for name in sorted(fnmatch.filter(names_in(fits), "[!._]*.parquet")):
        try:
            with (fits / name).open("rb") as file:
                known = pq.read_schema(file)
            if name == _COLUMNS and set(schema.names) <= set(known.names):
                return
            schema = pa.unify_schemas([known, schema])
            break
        except (pa.ArrowException, OSError):
            continue  # Damaged, and the next file knows as much.
    write(fits / _COLUMNS, _as_parquet(schema.empty_table()))


def write(path: Location, content: bytes) -> None:
    with writing(path), replacing(path) as file:
        file.write(content)


@contextlib.contextmanager
def writing(path: Location, advice: str = _RESUME) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(f"Could not write {path}: {error.strerror or error}. {advice}") from error


def _as_parquet(table: "pa.Table") -> bytes:
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(table, stream := pa.BufferOutputStream())
    return stream.getvalue().to_pybytes()


def _stem(cell: int, first: int) -> str:
    return f"cell{cell:04}-from{first:09}"


def _begun(place: Place, first: int) -> Any:
    return place.signed(_stem(place.number, first)).signature


def _name(cell: int, first: int, checksum: Any) -> str:
    return f"{_stem(cell, first)}-{checksum.hexdigest()[:16]}.parquet"

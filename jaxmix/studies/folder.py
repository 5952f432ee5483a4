"""A study on disk: `design.json`, and a Parquet file in `fits/` for each finished chunk."""

import hashlib
import json
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxmix.storage.atomic import replacing
from jaxmix.studies import records
from jaxmix.studies.design import Design
from jaxmix.studies.records import Records
from jaxmix.studies.schema import FORMAT

_CHUNK = re.compile(r"cell(\d+)-from(\d+)-([0-9a-f]+)\.parquet")
_ADVICE = "Nothing was changed. Choose another folder, or delete this one to start again."


class Folder:
    """Opening one claims it for a design, or refuses if it holds another."""

    def __init__(self, path: str | os.PathLike[str], design: Design) -> None:
        self.path, self.cells = Path(path), design.cells
        self.fits = self.path / "fits"
        self.columns = records.parameter_columns(design.cells)
        description = FORMAT | design.description()
        if (manifest := self.path / "design.json").exists():
            self._require_same(manifest, description)
        elif any(self.fits.glob("*")):
            raise ValueError(f"{self.fits} has files, but {manifest} is missing. {_ADVICE}")
        else:
            self.path.mkdir(parents=True, exist_ok=True)
            write(manifest, json.dumps(description, indent=1).encode())
        # Of the stored values: equal designs can be spelled differently, as 5 and 5.0 are.
        self.signature = json.dumps(json.loads(manifest.read_bytes())).encode()
        self.fits.mkdir(exist_ok=True)

    def read(self, replicates: int) -> Iterator[tuple[int, int, Records]]:
        """Each sound chunk's cell, first replicate and records. Damaged chunks are removed."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        for leftover in self.fits.glob(".jaxmix-*.tmp"):  # Of a run that was killed.
            leftover.unlink(missing_ok=True)
        for file in sorted(self.fits.iterdir()):
            if not (match := _CHUNK.fullmatch(file.name)) or int(match[2]) >= replicates:
                continue
            index, first = int(match[1]), int(match[2])
            try:
                content = file.read_bytes()
            except FileNotFoundError:
                continue  # Another process of this study has just found it damaged.
            if file.name != self._name(index, first, content):
                warnings.warn(f"{file} is damaged; its fits will be made again.", stacklevel=2)
                file.unlink(missing_ok=True)
                continue
            table = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
            yield index, first, records.from_table(self.cells[index], table)[: replicates - first]

    def write(self, index: int, first: int, chunk: Records) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        stream = pa.BufferOutputStream()
        pq.write_table(records.to_table(self.cells[index], chunk, first, self.columns), stream)
        content = stream.getvalue().to_pybytes()
        write(self.fits / self._name(index, first, content), content)

    def _name(self, index: int, first: int, content: bytes) -> str:
        """The checksum covers the design and the chunk's place too, so a stray file cannot pass."""
        place = f"cell{index:04}-from{first:09}"
        checksum = hashlib.sha256(self.signature + place.encode() + content).hexdigest()
        return f"{place}-{checksum[:16]}.parquet"

    def _require_same(self, manifest: Path, description: dict[str, Any]) -> None:
        try:
            stored = json.loads(manifest.read_bytes())
            written_as = {name: stored[name] for name in FORMAT}
        except (ValueError, TypeError, KeyError):
            raise ValueError(f"{manifest} is damaged, or is not a study's. {_ADVICE}") from None
        if written_as != FORMAT:
            raise ValueError(f"{manifest} is {written_as}; this jaxmix reads {FORMAT}. {_ADVICE}")
        if stored != description:
            difference = _difference(stored, description, "design")
            raise ValueError(f"{self.path} holds a different study: {difference}. {_ADVICE}")


def write(path: Path, content: bytes) -> None:
    try:
        with replacing(path) as file:
            file.write(content)
    except OSError as error:
        raise OSError(
            f"Could not write {path}: {error.strerror or error}. Finished chunks are kept: put "
            "that right, and run the study again to resume."
        ) from error


def _difference(stored: Any, wanted: Any, place: str) -> str:
    """Where two unequal JSON values first differ."""
    if isinstance(stored, dict) and isinstance(wanted, dict):
        for name in stored | wanted:
            if stored.get(name) != wanted.get(name):
                return _difference(stored.get(name), wanted.get(name), f"{place}.{name}")
    if isinstance(stored, list) and isinstance(wanted, list) and place.endswith("cells"):
        for i, pair in enumerate(zip(stored, wanted, strict=False)):
            if pair[0] != pair[1]:
                return _difference(*pair, f"{place}[{i}]")
        return f"it has {len(stored)} pairings of a truth, a fit and an n, not {len(wanted)}"
    return f"its {place} is {stored!r:.80}, not {wanted!r:.80}"

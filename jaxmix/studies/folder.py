"""One run's use of a study's folder, which other runs may be using too.

Reading takes no lock, so a finished study opens from a read-only disk. Every change is made under
one, after a look at what the others have stored, and so no replicate is stored twice.
"""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Bool

from jaxmix.storage.atomic import DRAFTS
from jaxmix.studies import chunks, recognition, records
from jaxmix.studies.chunks import Chunk
from jaxmix.studies.design import Design
from jaxmix.studies.manifest import ADVICE, Manifest, different_study
from jaxmix.studies.records import Records

if TYPE_CHECKING:
    import pyarrow as pa

Keep = Callable[[int, int, Records], None]
"""Takes a cell's position in the design, a first replicate, and the records from that one on."""


class Folder:
    """Opening one changes nothing. It refuses a design that contradicts what it holds."""

    def __init__(
        self, path: str | os.PathLike[str], design: Design, replicates: int, keep: Keep
    ) -> None:
        from filelock import FileLock

        self.path, self.design, self.replicates, self.keep = Path(path), design, replicates, keep
        self.fits, self.lock = self.path / "fits", FileLock(self.path / ".lock")
        self.description = design.description()
        self.columns = records.parameter_columns(design.cells)
        self.known: set[str] = set()
        self.held: list[list[range]] = [[] for _ in design.cells]
        self.manifest = Manifest(self.description["seed"])
        self.numbers: list[int | None] = [None] * len(design.cells)
        self._indices: Mapping[int, int] = {}
        self._open()

    def catch_up(self) -> None:
        """Keep the chunks that this run has not seen yet."""
        if any(self.fits.glob(DRAFTS)):
            with self.lock:  # No run is writing now, so these are of one that was killed.
                for draft in self.fits.glob(DRAFTS):
                    draft.unlink()
        for chunk in chunks.listed(self.fits, self._indices, self.known):
            if chunk.first < self.replicates and chunk.path.name not in self.known:
                with contextlib.suppress(FileNotFoundError):  # Another run has just removed it.
                    self._take(chunk)

    def claim(self, **shown: Any) -> None:
        """Enter the design's new cells, before any of their fits are added."""
        self.path.mkdir(parents=True, exist_ok=True)
        with self.lock:
            self._open()
            pairs = zip(self.description["cells"], self.numbers, strict=True)
            manifest = self.manifest.with_cells([c for c, at in pairs if at is None], **shown)
            chunks.write(self.path / "design.json", manifest.content())
            self._adopt(manifest)
            self.fits.mkdir(exist_ok=True)
            cell = self.design.cells[0]
            one = records.to_table(cell, np.zeros(1, records.dtype(cell)), 0, self.columns)
            chunks.declare_columns(self.fits, one.schema)

    def add(self, index: int, first: int, finished: Records) -> None:
        """Store those of these replicates that no other run has stored meanwhile."""
        table = records.to_table(self.design.cells[index], finished, first, self.columns)
        with self.lock:
            self.catch_up()
            self._store(index, range(first, first + len(finished)), table)

    def _open(self) -> None:
        # In this order, because a run that is just starting writes its manifest first.
        has_fits, path = any(self.fits.glob("*")), self.path / "design.json"
        if not path.exists():
            if has_fits:
                raise ValueError(f"{self.fits} has files, but {path} is missing. {ADVICE}")
        elif (manifest := Manifest.read(path)) != self.manifest:
            self._adopt(manifest)
            for name in recognition.redrawn(self.design, self.description, manifest, self.fits):
                truth = f"the truth {name!r}" if name else "its truth"
                raise different_study(self.path, f"the draws of {truth} were not these")

    def _adopt(self, manifest: Manifest) -> None:
        self.manifest, self.numbers = manifest, manifest.numbers(self.description, self.path)
        self._indices = {at: index for index, at in enumerate(self.numbers) if at is not None}

    def _take(self, chunk: Chunk) -> None:
        index, table = self._indices[chunk.cell], chunk.read(self.manifest)
        if table is None:
            with self.lock:
                (aside := self.path / "damaged").mkdir(exist_ok=True)
                chunk.path.replace(aside / chunk.path.name)
            message = f"{chunk.path} is damaged; it is moved to {aside}, and will be made again."
            warnings.warn(message, stacklevel=2)
            return
        found = records.from_table(self.design.cells[index], table)
        span = range(chunk.first, chunk.first + len(found))
        if (parts := self._lacking(index, span)) == [span]:
            self._hold(index, span, chunk.path.name)
        else:  # Chunks overlap where folders were merged, or were written with no lock.
            with self.lock:
                chunk.path.stat()  # Raises if another run has already mended it.
                self._store(index, span, table)
                chunk.path.unlink()
        for part in parts:
            wanted = range(part.start, max(part.start, min(part.stop, self.replicates)))
            self.keep(index, wanted.start, found[wanted.start - span.start :][: len(wanted)])

    def _store(self, index: int, span: range, table: "pa.Table") -> None:
        number, orders = self.numbers[index], len(table) // len(span)
        assert number is not None
        for part in self._lacking(index, span):
            rows = table.slice((part.start - span.start) * orders, len(part) * orders)
            self._hold(
                index, part, chunks.store(self.fits, self.manifest, number, part.start, rows)
            )

    def _hold(self, index: int, span: range, name: str) -> None:
        self.known.add(name)
        held = self.held[index]
        joins = held and held[-1].stop == span.start
        held.append(range(held.pop().start if joins else span.start, span.stop))

    def _lacking(self, index: int, span: range) -> list[range]:
        wanted = np.ones(len(span), bool)
        for held in self.held[index]:
            wanted[max(held.start - span.start, 0) : max(held.stop - span.start, 0)] = False
        return list(spans(wanted, len(span), span.start))


def spans(wanted: Bool[np.ndarray, " replicates"], size: int, offset: int = 0) -> Iterator[range]:
    """Each run of wanted replicates, counted from `offset`, cut into ranges of at most `size`."""
    edges = offset + np.flatnonzero(np.diff(wanted, prepend=False, append=False))
    for start, stop in edges.reshape(-1, 2).tolist():
        yield from (range(first, min(first + size, stop)) for first in range(start, stop, size))

"""A directory of chunks in a study's folder, which other runs may be using too.

Reading takes no lock, so a finished study opens from a read-only disk. Every change is made under
one, after a look at what the others have stored, and so no replicate is stored twice.
"""

import abc
import contextlib
import fnmatch
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxmix.atomic import DRAFTS
from jaxmix.locations import Location, lock_of, move, names_in
from jaxmix.studies import chunks
from jaxmix.studies.chunks import Chunk
from jaxmix.studies.ledger import Ledger, spans
from jaxmix.studies.manifest import Place
from jaxmix.studies.records import Records

if TYPE_CHECKING:
    import pyarrow as pa


class Archive(abc.ABC):
    """Keeps a ledger's records. `places` has each of its cells', or None for one not entered."""

    def __init__(
        self, folder: Location, directory: str, ledger: Ledger, places: Sequence[Place | None]
    ) -> None:
        self.folder, self.path, self.lock = folder, folder / directory, lock_of(folder)
        self.ledger, self.places = ledger, places
        self._known: set[str] = set()
        self._held: list[list[range]] = [[] for _ in places]

    @abc.abstractmethod
    def claim(self) -> None:
        """Make ready for chunks to be added."""

    @abc.abstractmethod
    def to_table(self, index: int, first: int, found: Records) -> "pa.Table":
        """With the same number of rows for each replicate."""

    @abc.abstractmethod
    def from_table(self, index: int, table: "pa.Table") -> Records: ...

    def catch_up(self) -> None:
        """Enter in the ledger the chunks that this run has not seen yet."""
        if fnmatch.filter(names := names_in(self.path), DRAFTS):
            with self.lock:  # No run is writing now, so these are of one that was killed.
                for draft in fnmatch.filter(names_in(self.path), DRAFTS):
                    (self.path / draft).unlink()
        for chunk in chunks.listed(self.path, self._indices, set(names) - self._known):
            index = self._indices[chunk.cell]
            if chunk.first < len(self.ledger.records[index]) and chunk.path.name not in self._known:
                with contextlib.suppress(FileNotFoundError):  # Another run has just removed it.
                    self._take(index, chunk)

    def add(self, index: int, first: int, finished: Records) -> None:
        """Store those of these replicates that no other run has stored meanwhile."""
        table = self.to_table(index, first, finished)
        with self.lock:
            self.catch_up()
            self._store(index, range(first, first + len(finished)), table)

    @property
    def places(self) -> Sequence[Place | None]:
        return self._places

    @places.setter
    def places(self, places: Sequence[Place | None]) -> None:
        self._places = places
        self._indices: Mapping[int, int] = {at.number: i for i, at in enumerate(places) if at}

    def _take(self, index: int, chunk: Chunk) -> None:
        if (table := chunk.read(self._place(index))) is None:
            with self.lock:
                (aside := self.folder / "damaged").mkdir(exist_ok=True)
                move(chunk.path, aside / chunk.path.name)
            message = f"{chunk.path} is damaged; it is moved to {aside}, and will be made again."
            warnings.warn(message, stacklevel=2)
            return
        found = self.from_table(index, table)
        span = range(chunk.first, chunk.first + len(found))
        if (parts := self._lacking(index, span)) == [span]:
            self._hold(index, span, chunk.path.name)
        else:  # Chunks overlap where folders were merged, or were written with no lock.
            with self.lock:
                chunk.path.stat()  # Raises if another run has already mended it.
                self._store(index, span, table)
                chunk.path.unlink()
        for part in parts:
            self.ledger.enter(index, part.start, found[part.start - span.start :][: len(part)])

    def _store(self, index: int, span: range, table: "pa.Table") -> None:
        each = len(table) // len(span)
        for part in self._lacking(index, span):
            rows = table.slice((part.start - span.start) * each, len(part) * each)
            self._hold(index, part, chunks.store(self.path, self._place(index), part.start, rows))

    def _place(self, index: int) -> Place:
        place = self.places[index]
        assert place is not None
        return place

    def _hold(self, index: int, span: range, name: str) -> None:
        self._known.add(name)
        held = self._held[index]
        joins = held and held[-1].stop == span.start
        held.append(range(held.pop().start if joins else span.start, span.stop))

    def _lacking(self, index: int, span: range) -> list[range]:
        wanted = np.ones(len(span), bool)
        for held in self._held[index]:
            wanted[max(held.start - span.start, 0) : max(held.stop - span.start, 0)] = False
        return list(spans(wanted, len(span), span.start))

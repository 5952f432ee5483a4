"""One run's use of a study's folder: its manifest, and the archive of its fits."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmix.locations import Location, names_in
from jaxmix.studies import chunks, recognition, records
from jaxmix.studies.archive import Archive
from jaxmix.studies.design import Design
from jaxmix.studies.ledger import Ledger
from jaxmix.studies.manifest import ADVICE, NAME, Manifest, different_study
from jaxmix.studies.records import Records

if TYPE_CHECKING:
    import pyarrow as pa


class Folder(Archive):
    """Opening one changes nothing. It refuses a design that contradicts what it holds."""

    def __init__(
        self, folder: Location, design: Design, ledger: Ledger, shown: Mapping[str, Any]
    ) -> None:
        super().__init__(folder, "fits", ledger, [None] * len(design.cells))
        self.design, self.description, self.shown = design, design.description(), shown
        self.columns = records.parameter_columns(design.cells)
        self.manifest = Manifest(self.description["seed"])
        self._open()

    def claim(self) -> None:
        """Enter the design's new cells, before any of their fits are added. Only a change is
        written, so of the processes that share a folder only the first writes.
        """
        with chunks.writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
        with self.lock:
            self._open()
            pairs = zip(self.description["cells"], self.places, strict=True)
            manifest = self.manifest.with_cells([c for c, at in pairs if at is None], **self.shown)
            path, content = self.folder / NAME, manifest.content()
            if not path.exists() or path.read_bytes() != content:
                chunks.write(path, content)
            self._adopt(manifest)
            self.path.mkdir(exist_ok=True)
            one = np.zeros(1, self.ledger.records[0].dtype)
            chunks.declare_columns(self.path, self.to_table(0, 0, one).schema)

    def to_table(self, index: int, first: int, found: Records) -> "pa.Table":
        return records.to_table(self.design.cells[index], found, first, self.columns)

    def from_table(self, index: int, table: "pa.Table") -> Records:
        return records.from_table(self.design.cells[index], table)

    def housed(self) -> Design:
        """The design, with each cell knowing where it is kept."""
        cells = (
            cell._replace(home=place and place.home(self.folder))
            for cell, place in zip(self.design.cells, self.places, strict=True)
        )
        return Design(tuple(cells), self.design.seed)

    def _open(self) -> None:
        # In this order, because a run that is just starting writes its manifest first.
        has_fits, manifest = bool(names_in(self.path)), Manifest.of(self.folder)
        if manifest is None:
            if has_fits:
                missing = self.folder / NAME
                raise ValueError(f"{self.path} has files, but {missing} is missing. {ADVICE}")
        elif manifest != self.manifest:
            self._adopt(manifest)
            for name in recognition.redrawn(self.design, self.description, manifest, self.path):
                truth = f"the truth {name!r}" if name else "its truth"
                raise different_study(self.folder, f"the draws of {truth} were not these")

    def _adopt(self, manifest: Manifest) -> None:
        numbers = manifest.numbers(self.description, self.folder)
        self.manifest = manifest
        self.places = [None if number is None else manifest.places[number] for number in numbers]

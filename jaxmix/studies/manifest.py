"""`design.json`: the cells that a folder holds, and which others may join them."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple, NotRequired, TypedDict

import msgspec
from msgspec import Meta

from jaxmix.locations import Location, refresh
from jaxmix.storage.vocabulary import Record
from jaxmix.studies.design import MAX_FITTED_CELLS, Home
from jaxmix.tables import MAX_CELLS

FORMAT, VERSION, NAME = "jaxmix study", 3, "design.json"
MAX_BYTES = 2**28
ADVICE = "Nothing was changed. Choose another folder, or delete this one to start again."


class _Fit(TypedDict):
    family: Record
    estimator: Record
    set_aside: NotRequired[bool]


class _Cell(TypedDict):
    scenario: str
    estimator: str
    n: Annotated[int, Meta(ge=1, le=MAX_CELLS)]
    truth: Record | None
    draws: str
    fit: _Fit


class _Layout(TypedDict):
    seed: Annotated[list[Annotated[int, Meta(ge=0, lt=2**32)]], Meta(min_length=2, max_length=4)]
    cells: Annotated[list[_Cell], Meta(max_length=MAX_FITTED_CELLS)]
    additions: NotRequired[list[Annotated[int, Meta(ge=1)]]]
    criteria: NotRequired[dict[str, Record]]
    losses: NotRequired[list[str]]


class Place(NamedTuple):
    """A cell's number in a manifest, and the hash with which its chunks' checksums begin."""

    number: int
    signature: Any

    def signed(self, text: str) -> "Place":
        (signature := self.signature.copy()).update(text.encode())
        return Place(self.number, signature)

    def home(self, folder: Location) -> Home:
        return Home(folder.absolute(), self.number, self.signature.hexdigest())


def different_study(folder: Location, difference: str) -> ValueError:
    return ValueError(f"{folder} holds a different study: {difference}. {ADVICE}")


@dataclasses.dataclass(frozen=True)
class Manifest:
    """Cells are only ever appended, so a cell's number and signature never change.

    Attributes:
        additions: how many cells each run added.
        criteria, losses: those without code, of the last run that fitted anything.
    """

    seed: list[int]
    cells: list[Record] = dataclasses.field(default_factory=list)
    additions: list[int] = dataclasses.field(default_factory=list)
    criteria: dict[str, Record] = dataclasses.field(default_factory=dict)
    losses: list[str] = dataclasses.field(default_factory=list)

    @staticmethod
    def of(folder: Location) -> "Manifest | None":
        refresh(folder)
        return Manifest.read(folder / NAME) if (folder / NAME).exists() else None

    @staticmethod
    def read(path: Location) -> "Manifest":
        damaged = f"{path} is damaged, or is not a study's"
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise ValueError(f"{damaged}: it must be a file of at most {MAX_BYTES >> 20} MiB.")
        try:
            stored = json.loads(path.read_bytes())
            kind, version = stored["format"], stored["version"]
            is_known = kind == FORMAT and version in range(1, VERSION + 1)
            checked = msgspec.convert(stored, _Layout) if is_known else None
        except (ValueError, TypeError, KeyError, RecursionError, msgspec.MsgspecError) as error:
            raise ValueError(f"{damaged} ({error!s:.200}). {ADVICE}") from None
        if checked is None:
            raise ValueError(
                f"{path} is {kind!r:.40}, version {version!r:.20}; this "
                f"jaxmix reads {FORMAT!r} up to version {VERSION}. Upgrade jaxmix."
            )
        # The cells stay as they were written, because the chunks' checksums cover them.
        fields: Any = {"additions": [len(stored["cells"])], **checked, "cells": stored["cells"]}
        if sum(fields["additions"]) != len(stored["cells"]):
            raise ValueError(f"{damaged} (its additions do not add up to its cells). {ADVICE}")
        return Manifest(**fields)

    def content(self) -> bytes:
        document = {"format": FORMAT, "version": VERSION} | dataclasses.asdict(self)
        content = json.dumps(document, indent=1).encode()
        if len(content) > MAX_BYTES or len(self.cells) > MAX_FITTED_CELLS:
            raise ValueError(
                f"A folder's design takes at most {MAX_FITTED_CELLS:,} cells and "
                f"{MAX_BYTES >> 20} MiB. Split the study between folders."
            )
        return content

    @functools.cached_property
    def places(self) -> list[Place]:
        """A cell is signed with the seed and all the cells that were added with it."""
        hashes: list[Any] = []
        for count in self.additions:
            cells = self.cells[len(hashes) :][:count]
            text = json.dumps({"format": FORMAT, "version": 1, "seed": self.seed, "cells": cells})
            hashes += [hashlib.sha256(text.encode())] * count
        return [Place(*pair) for pair in enumerate(hashes)]

    @property
    def sets_aside(self) -> bool:
        """Whether that is this folder's default, as it was for every study before version 3."""
        return any("set_aside" not in cell["fit"] for cell in self.cells)

    def with_cells(self, cells: Sequence[Record], **shown: Any) -> "Manifest":
        additions = self.additions + [len(cells)] * bool(cells)
        return Manifest(self.seed, [*self.cells, *cells], additions, **shown)

    def numbers(self, description: Mapping[str, Any], folder: Location) -> list[int | None]:
        """Where each cell of a design is, or None if it is new. A name that the folder already
        has must mean what it did, and a truth keeps its families and its options.
        """

        def require_same(stored: Any, wanted: Any, place: str) -> None:
            if stored != wanted:
                raise different_study(folder, _difference(stored, wanted, place))

        require_same(self.seed, description["seed"], "seed")
        by_truth: dict[str, list[Record]] = {}
        by_estimator: dict[tuple[Any, ...], Record] = {}
        by_labels: dict[tuple[Any, ...], list[int]] = {}
        for number, cell in enumerate(self.cells):
            kin = by_truth.setdefault(cell["scenario"], [])
            kin += [cell] * all(_family(cell) != _family(other) for other in kin)
            by_estimator[_labels(cell)[:2]] = cell["fit"]["estimator"]
            by_labels.setdefault(_labels(cell), []).append(number)

        numbers: list[int | None] = []
        for cell in description["cells"]:
            place = f"{cell['scenario']!r}." if cell["scenario"] else ""
            kin = by_truth.get(cell["scenario"], [cell])
            like = next((other for other in kin if _family(other) == _family(cell)), kin[0])
            estimator = by_estimator.get(_labels(cell)[:2], cell["fit"]["estimator"])
            require_same(like["truth"], cell["truth"], f"{place}truth")
            require_same(fit_of(like) | {"estimator": estimator}, cell["fit"], f"{place}fit")
            rivals = by_labels.get(_labels(cell), [])
            numbers.append(
                next((i for i in rivals if _family(self.cells[i]) == _family(cell)), None)
            )
            stored = cell if numbers[-1] is None else self.cells[numbers[-1]]
            require_same(stored.get("setting"), cell.get("setting"), f"bandwidth({cell['n']})")
        return numbers


def fit_of(cell: Record) -> Record:
    """A stored cell's options, with the one that versions 1 and 2 took for granted."""
    return {"set_aside": True} | cell["fit"]


def _labels(cell: Record) -> tuple[Any, ...]:
    return cell["scenario"], cell["estimator"], cell["n"]


def _family(cell: Record) -> Record:
    return cell["fit"]["family"]


def _difference(stored: Any, wanted: Any, place: str) -> str:
    """Where two unequal JSON values first differ."""
    if isinstance(stored, dict) and isinstance(wanted, dict):
        for name in stored | wanted:
            if stored.get(name) != wanted.get(name):
                return _difference(stored.get(name), wanted.get(name), f"{place}.{name:.40}")
    return f"its {place} is {stored!r:.80}, not {wanted!r:.80}"

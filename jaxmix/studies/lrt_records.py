"""A study's likelihood-ratio tests, as one NumPy record for each replicate, and in its folder."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmix import __version__
from jaxmix.inference.lrt import LikelihoodRatioTest, Protocol
from jaxmix.inference.lrt_many import Outcome
from jaxmix.search.solution import Status
from jaxmix.studies import chunks
from jaxmix.studies.archive import Archive
from jaxmix.studies.design import Home
from jaxmix.studies.ledger import Ledger
from jaxmix.studies.manifest import Manifest
from jaxmix.studies.records import Records

if TYPE_CHECKING:
    import pyarrow as pa

_FAILED = {status.value: f"failed_{status}" for status in Status}
_ADVICE = "To test without storing the results, give store=False."


def dtype(orders: Sequence[int], protocol: Protocol) -> np.dtype:
    """A test that was not run has a statistic of NaN."""
    return np.dtype(
        [
            ("statistics", float, (len(orders),)),
            ("null_statistics", float, (len(orders), protocol.replicates)),
            *((name, np.int32) for name in _FAILED.values()),
            ("reason", "S400"),
            ("version", "S16"),
        ]
    )


def of_outcomes(outcomes: Sequence[Outcome], orders: Sequence[int], protocol: Protocol) -> Records:
    records = np.zeros(len(outcomes), dtype(orders, protocol))
    records["statistics"], records["version"] = np.nan, __version__
    for record, outcome in zip(records, outcomes, strict=True):
        if isinstance(outcome, ValueError):
            record["reason"] = str(outcome).encode()
            continue
        run = np.searchsorted(orders, outcome.orders)
        record["statistics"][run] = outcome.statistics
        record["null_statistics"][run] = outcome.null_statistics
        for status, count in outcome.failures.items():
            record[_FAILED[status]] = count
    return records


def outcome(record: np.void, orders: Sequence[int], protocol: Protocol) -> Outcome:
    if not (run := ~np.isnan(record["statistics"])).any():
        return ValueError(record["reason"].decode(errors="ignore"))
    failures = +Counter({status: int(record[name]) for status, name in _FAILED.items()})
    tests = np.array(orders)[run], record["statistics"][run], record["null_statistics"][run]
    return LikelihoodRatioTest(
        protocol.replicates, failures, protocol.level, *tests, protocol.k is None
    )


class StoredTests(Archive):
    """Those of one protocol, in a directory of its own. A row is a replicate's record."""

    def __init__(self, homes: Sequence[Home], protocol: Protocol, ledger: Ledger) -> None:
        folder, settings = homes[0].folder, dataclasses.asdict(protocol).items()
        name = "lrt-" + "-".join(f"{key}{value}" for key, value in settings if value is not None)
        places = manifest.places if (manifest := Manifest.of(folder)) else []
        held = {(place.number, place.signature.hexdigest()) for place in places}
        if any((home.number, home.signature) not in held for home in homes):
            raise ValueError(f"{folder} no longer holds this study. {_ADVICE}")
        super().__init__(folder, name, ledger, [places[home.number].signed(name) for home in homes])

    def claim(self) -> None:
        with chunks.writing(self.path, _ADVICE), self.lock:
            self.path.mkdir(exist_ok=True)

    def to_table(self, index: int, first: int, found: Records) -> "pa.Table":
        import pyarrow as pa

        def column(values: np.ndarray) -> Any:
            if values.dtype.kind == "S":
                return np.char.decode(values, "utf-8", "ignore")
            if values.ndim == 1:
                return values.copy()
            return pa.FixedSizeListArray.from_arrays(values.flatten(), values[0].size)

        columns = {name: column(found[name]) for name in found.dtype.names or ()}
        return pa.table({"replicate": np.arange(first, first + len(found))} | columns)

    def from_table(self, index: int, table: "pa.Table") -> Records:
        found = np.zeros(len(table), self.ledger.records[index].dtype)
        for name in set(found.dtype.names or ()) & set(table.column_names):
            values, column = found[name], table[name].combine_chunks()
            if values.dtype.kind == "S":
                values[:] = [text.encode() for text in column.to_pylist()]
            else:
                flat = column.flatten() if values.ndim > 1 else column
                values[:] = flat.to_numpy().reshape(values.shape)
        return found

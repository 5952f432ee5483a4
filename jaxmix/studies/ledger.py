"""A job's records, one for each replicate of each cell, and which of them are done."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool

from jaxmix.studies.design import MAX_RESULT_BYTES
from jaxmix.studies.records import Records


class Ledger:
    def __init__(self, dtypes: Sequence[np.dtype], counts: Sequence[int]) -> None:
        pairs = list(zip(counts, dtypes, strict=True))
        if (size := sum(count * dtype.itemsize for count, dtype in pairs)) > MAX_RESULT_BYTES:
            raise ValueError(
                f"The results would take {size / 2**30:,.0f} GiB, and the limit is "
                f"{MAX_RESULT_BYTES // 2**30}. Lower max_k or replicates, or split the study by n."
            )
        self.records: tuple[Records, ...] = tuple(np.zeros(*pair) for pair in pairs)
        self.done = tuple(np.zeros(count, bool) for count in counts)

    def enter(self, index: int, first: int, found: Records) -> None:
        """A cell's records from replicate `first` on, as far as the job goes."""
        rows = slice(first, first + len(found))
        self.records[index][rows] = found[: len(self.done[index][rows])]
        self.done[index][rows] = True

    def left(self, index: int, size: int, within: range | None = None) -> Iterator[range]:
        """A cell's replicates that are not done, at most `size` at a time."""
        within = within or range(len(self.done[index]))
        return spans(~self.done[index][within.start : within.stop], size, within.start)


def spans(wanted: Bool[np.ndarray, " replicates"], size: int, offset: int = 0) -> Iterator[range]:
    """Each run of wanted replicates, counted from `offset`, cut into ranges of at most `size`."""
    edges = offset + np.flatnonzero(np.diff(wanted, prepend=False, append=False))
    for start, stop in edges.reshape(-1, 2).tolist():
        yield from (range(first, min(first + size, stop)) for first in range(start, stop, size))

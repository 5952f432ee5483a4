"""Sharing a study between the processes that the user has joined with `jax.distributed`.

Only bytes travel, because a TPU has no float64. The processes need no file system in common.
"""

import hashlib
import json
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jaxtyping import Bool

from jaxmix.studies.ledger import Ledger
from jaxmix.studies.records import Records

_MESSAGE_BYTES = 2**20


def require_agreement(job: Callable[[], Any]) -> None:
    """`job` describes the work in plain values."""
    if jax.process_count() == 1:
        return
    text = json.dumps(job(), default=int).encode()
    digests = process_allgather(np.frombuffer(hashlib.sha256(text).digest(), np.uint8))
    if (digests != digests[0]).any():
        raise ValueError(
            "The processes were given different studies. Run one script on them all, and give "
            "chunk= if their devices differ."
        )


def anywhere(flag: bool) -> bool:
    """Whether it holds in any process. Each waits here for the others."""
    return flag if jax.process_count() == 1 else bool(process_allgather(np.bool_(flag)).any())


def led_by_first[Result](action: Callable[[], Result]) -> Result:
    """Process 0 acts alone, and then the others do. So in a folder that they share, which may have
    no lock, they find nothing left to change. If it fails in one, it fails in all.
    """
    for is_first in True, False:
        try:
            if is_first == (jax.process_index() == 0):
                result = action()
        except Exception:
            anywhere(True)
            raise
        if anywhere(False):
            raise RuntimeError("Another process could not use its folder; its error says why.")
    return result


def pool(ledger: Ledger) -> None:
    if jax.process_count() > 1:
        for pair in zip(ledger.records, ledger.done, strict=True):
            _exchange(*pair)


def _exchange(records: Records, done: Bool[np.ndarray, " replicates"]) -> None:
    """In place, give every process each record that any of them has."""
    held = process_allgather(done)
    lacking = held.any(0) & ~held.all(0)
    senders = held.argmax(0)
    parcels = [np.flatnonzero(lacking & (senders == sender)) for sender in range(len(held))]
    raw = records.view(np.uint8).reshape(len(records), -1)
    step = max(1, _MESSAGE_BYTES // records.itemsize)
    for start in range(0, max(map(len, parcels)), step):
        rows = [parcel[start : start + step] for parcel in parcels]
        # A fixed size, so that one program serves every message.
        message = np.resize(raw[rows[jax.process_index()]], max(_MESSAGE_BYTES, records.itemsize))
        for where, received in zip(rows, process_allgather(message), strict=True):
            raw[where] = np.resize(received, (len(where), records.itemsize))
    done |= lacking

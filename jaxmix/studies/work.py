"""Find what is left of a job, share it between the processes, and store it chunk by chunk."""

from collections.abc import Callable, Sequence

import jax

from jaxmix.host.batching import progress_bar
from jaxmix.studies import hosts
from jaxmix.studies.archive import Archive
from jaxmix.studies.ledger import Ledger
from jaxmix.studies.records import Records


def complete[Kept: Archive](
    ledger: Ledger,
    compute: Callable[[int, range], Records],
    sizes: Sequence[int],
    opened: Callable[[], Kept | None],
    progress: bool,
) -> Kept | None:
    """Fill the ledger from the archive, if there is one, and then by `compute(cell, replicates)`,
    in chunks of each cell's size.
    """

    def read() -> Kept | None:
        if archive := opened():
            archive.catch_up()
        return archive

    archive = hosts.led_by_first(read)
    hosts.pool(ledger)
    left = [(index, span) for index, size in enumerate(sizes) for span in ledger.left(index, size)]
    if left:
        hosts.led_by_first(lambda: archive and archive.claim())
    own = left[jax.process_index() :: jax.process_count()]
    with progress_bar(sum(len(span) for _, span in own), progress) as bar:
        for index, span in own:
            # Another run on the folder may have done some of them by now.
            for part in ledger.left(index, len(span), span):
                ledger.enter(index, part.start, finished := compute(index, part))
                if archive:
                    archive.add(index, part.start, finished)
            bar.update(len(span))
    hosts.pool(ledger)
    return archive


def going_round(size: int, replicates: int) -> int:
    """A chunk size of at most this, with which every process has work."""
    return min(size, -(-replicates // jax.process_count()))

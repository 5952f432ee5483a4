"""The share of an accelerator's point-component evaluations that are useful. Its code path is
forced on whatever device there is, in the XLA layouts, and every solver's pass is counted.

An evaluation is useful if its point has weight, its component is within the fit's order, and the
fit is still running.
"""

import argparse
import collections
import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxmix as jm
from bench.transfers import TRUTH
from jaxmix.host import devices
from jaxmix.search.backend import Backend
from jaxmix.search.problem import Target

Counts = dict[str, np.ndarray]
"""For each precision, the evaluations that were useful and those that were made."""


@contextlib.contextmanager
def counting_evaluations() -> Iterator[Counts]:
    counts: Counts = collections.defaultdict(lambda: np.zeros(2))
    over = Target.over

    def counted(
        target: Target, level: int, function: Callable[..., Any], *own: Any, **more: Any
    ) -> Any:
        def counting(data: Any, under: Any, *own: Any) -> Any:
            def add(pair: np.ndarray) -> None:
                counts[data.values.dtype.name] += np.asarray(pair)

            useful = under.visit.active * under.live.sum() * (data.weight > 0).sum()
            pair = jnp.stack([useful, len(under.live) * len(data)]).astype(jnp.float32)
            jax.debug.callback(add, _total(pair, own))
            return function(data, under, *own)

        return over(target, level, counting, *own, **more)

    with (
        mock.patch.object(Target, "over", counted),
        mock.patch.object(Backend, "of", lambda device: Backend(device, False, True)),
        mock.patch.object(devices, "_programs", collections.OrderedDict()),
    ):
        yield counts
        jax.effects_barrier()


@jax.custom_batching.custom_vmap
def _total(counts: jax.Array, fit: Any) -> jax.Array:
    """Over every `vmap` that the fit is under."""
    return counts


@_total.def_vmap
def _total_of_axis(size: int, batched: list[Any], counts: jax.Array, fit: Any) -> tuple[Any, bool]:
    counts = counts if batched[0] else lax.broadcast(counts, (size,))
    return _total(counts.sum(0), fit), False


def useful_share(n: int, sets: int, max_k: int) -> Counts:
    datasets = np.array(TRUTH.sample(sets * n, seed=0)).reshape(sets, n)
    # One thread, so that the data sets are one batch.
    with counting_evaluations() as counts, mock.patch("jaxmix.host.machine._MOST_THREADS", 1):
        jm.select_many(datasets, max_k=max_k, layout="xla", memory=2**33, progress=False)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=256)
    parser.add_argument("--max-k", type=int, nargs="+", default=[5, 9])
    parser.add_argument("--n", type=int, nargs="+", default=[100, 1000, 30_000])
    options = parser.parse_args()
    print(f"| {options.sets} data sets | Useful | In the starts | In convergence | Made for each |")
    print("|---" * 5 + "|")
    for max_k in options.max_k:
        for n in options.n:
            counts = useful_share(n, options.sets, max_k)
            parts = [sum(counts.values()), counts["float32"], counts["float64"]]
            shares = " | ".join(f"{useful / made:.0%}" for useful, made in parts)
            made = parts[0][1] / options.sets
            print(f"| n = {n:,}, k ≤ {max_k} | {shares} | {made:,.0f} |", flush=True)


if __name__ == "__main__":
    main()

"""What the host does for an accelerator. Without one, its code path is forced on the CPU."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
import numpy as np

import jaxmix as jm
from jaxmix.search.backend import Backend

TRUTH = jm.Mixture(jm.Gaussian(), [0.25, 0.5, 0.25], loc=[-3, 0, 3], scale=1.0)


@dataclasses.dataclass
class Moved:
    """The bytes of each transfer."""

    uploads: list[int] = dataclasses.field(default_factory=list)
    downloads: list[int] = dataclasses.field(default_factory=list)


@contextlib.contextmanager
def counting_transfers() -> Iterator[Moved]:
    """Of this thread's explicit transfers. JAX's guard makes any other an error."""
    moved = Moved()

    def counted(function: Callable[..., Any], sizes: list[int]) -> Callable[..., Any]:
        def counting(tree: Any, *arguments: Any, **options: Any) -> Any:
            sizes.append(sum(leaf.nbytes for leaf in jax.tree.leaves(tree)))
            return function(tree, *arguments, **options)

        return counting

    with (
        mock.patch.object(jax, "device_put", counted(jax.device_put, moved.uploads)),
        mock.patch.object(jax, "device_get", counted(jax.device_get, moved.downloads)),
        jax.transfer_guard("disallow"),
    ):
        yield moved


def measure(name: str, work: Callable[[], Any], sets: int) -> None:
    """The device computes on threads of its own, so this thread's time is the host's."""
    work()
    with counting_transfers() as moved:
        started = time.thread_time()
        work()
        spent = time.thread_time() - started
    up, down = (
        f"{len(sizes)} ({sum(sizes) / sets:,.0f} B)" for sizes in dataclasses.astuple(moved)
    )
    print(f"| {name} | {sets:,} | {up} | {down} | {spent / sets * 1e6:.1f} µs |", flush=True)


def main(sets: int = 1024) -> None:
    datasets = TRUTH.sample(128 * 1000, seed=0).reshape(128, 1000)
    result = jm.select(datasets[0], max_k=5, progress=False)
    print(
        "| Work (n = 1,000, k ≤ 5) | Data sets | Uploads (each set) | Downloads | Host time a set |"
    )
    print("|---" * 5 + "|")
    with mock.patch.object(Backend, "of", lambda device: Backend(device, False, True)):
        options: dict[str, Any] = {"max_k": 5, "memory": 2**33, "progress": False}
        measure("study", lambda: jm.study(TRUTH, 1000, sets, **options), sets)
        measure("bootstrap", lambda: result.bootstrap(128), 128)
        measure("select_many", lambda: jm.select_many(np.array(datasets), **options), 128)


if __name__ == "__main__":
    main()

"""A device without float64 beside one with it, on the data of the defaults table. Its precision
is forced on whatever device there is.
"""

import argparse
from typing import Any
from unittest import mock

import numpy as np

import jaxmix as jm
from bench.cases import CASES, FAMILIES
from jaxmix.host.devices import Placement
from jaxmix.search.backend import Backend, default_backend


def in_float32(datasets: list[np.ndarray], family: jm.Family) -> tuple[Any, int]:
    """Also how many data sets the host searched again."""
    in_turn = default_backend().in_turn
    with (
        mock.patch.object(Backend, "of", lambda device: Backend(device, in_turn, False)),
        mock.patch.object(Placement, "fit", autospec=True, side_effect=Placement.fit) as fit,
    ):
        found = jm.select_many(datasets, family=family, progress=False)
    batches = (call.args for call in fit.call_args_list)
    return found, sum(
        len(options.seed) for on, _, _, options, _ in batches if on.backend.has_float64
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=40)
    parser.add_argument("--family", choices=FAMILIES, default="Gaussian")
    options = parser.parse_args()
    family = FAMILIES[options.family]
    print("| Data | Same k | Largest gap in log-likelihood there | Searched again |")
    print("|---" * 4 + "|")
    for seed, case in enumerate(CASES):
        if case.applies_to(family):
            datasets = case.datasets(family, options.replicates, seed)
            exact = jm.select_many(datasets, family=family, progress=False)
            rough, again = in_float32(datasets, family)
            gaps = abs(rough.log_likelihoods - exact.log_likelihoods)
            gap = gaps[np.arange(len(datasets)), exact.k - 1].max()
            same = f"{(rough.k == exact.k).sum()} of {len(datasets)}"
            print(f"| {case.name} | {same} | {gap:.4f} | {again} |", flush=True)


if __name__ == "__main__":
    main()

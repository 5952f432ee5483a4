"""Whether a truth draws the data that a folder's fits were made on.

An equal fingerprint settles it. But versions of JAX round some draws differently, so where the
fingerprints differ, the fits decide: they must have their stored likelihoods on the new draws.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from jaxmix.studies import chunks, records
from jaxmix.studies.design import Cell, Design
from jaxmix.studies.manifest import Manifest
from jaxmix.studies.records import Records
from jaxmix.studies.truths import block_size

_ROUNDING = 1e-5
"""Of a log-likelihood, for the root of the number of cells: a hundred times float32's."""


def redrawn(
    design: Design, description: Mapping[str, Any], manifest: Manifest, fits: Path
) -> Iterator[str]:
    """The names of the design's truths that draw other data than the folder's did."""
    asked, stored = defaultdict(list), defaultdict(dict)
    for cell, entry in zip(design.cells, description["cells"], strict=True):
        asked[cell.scenario].append((cell, entry))
    for number, entry in enumerate(manifest.cells):
        stored[entry["scenario"]][number] = entry
    for name in (name for name in asked if name in stored):
        (cell, _), entries = asked[name][0], stored[name]
        prints = {entry["n"]: entry["draws"] for _, entry in asked[name]}
        if prints.keys().isdisjoint(sizes := [entry["n"] for entry in entries.values()]):
            prints[min(sizes)] = cell.source.fingerprint(design.key, min(sizes))
        doubted = {i for i, e in entries.items() if prints.get(e["n"], e["draws"]) != e["draws"]}
        if not doubted:
            continue
        found = sorted(chunks.listed(fits, entries), key=lambda chunk: chunk.cell not in doubted)
        verdicts = (
            _explains(own._replace(n=entry["n"]), design.key, chunk.first, table)
            for chunk in found
            for entry in [entries[chunk.cell]]
            for own, wanted in asked[name]
            if wanted["fit"]["family"] == entry["fit"]["family"]
            and (table := chunk.read(manifest)) is not None
        )
        # With no fits to ask, a mixture has already been known by its parameters.
        if not next(verdicts, cell.source.mixture is not None):
            yield name


def is_drawn_by(cell: Cell, key: PRNGKeyArray, first: int, fits: Records) -> bool:
    """By the lowest order, in the first few replicates of which no row was set aside."""
    fits, agreements = fits[: block_size(cell.n)], []
    draws = cell.source.draw(key, cell.n, range(first, first + len(fits)))
    for i in np.flatnonzero(np.isfinite(fits["log_likelihood"][:, 0])).tolist():
        tables = {role: each[i] for role, each in draws.items()}
        weight = np.ravel(tables.pop("sample_weight", 1))
        terms = records.mixture(cell, fits, i, cell.plan.min_k).log_prob(**tables)
        n = (weight * ~np.isnan(terms)).sum()
        if np.isclose(n, fits["n_fitted"][i], rtol=1e-9):
            error = abs(np.nansum(weight * terms) - fits["log_likelihood"][i, 0])
            agreements.append(error <= _ROUNDING * np.sqrt(n * cell.widths[0]))
    return bool(agreements) and all(agreements)


def _explains(cell: Cell, key: PRNGKeyArray, first: int, table: Any) -> bool:
    is_alike = records.sizes_in(table) == {name: math.prod(s) for name, s in cell.shapes.items()}
    return is_alike and is_drawn_by(cell, key, first, records.from_table(cell, table))

"""Whether a truth draws the data that a folder's fits were made on.

An equal fingerprint settles it. But versions of JAX round some draws differently, so where the
fingerprints differ, the fits decide: they must have their stored likelihoods on the new draws.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from jaxmix.locations import Location
from jaxmix.storage.vocabulary import Record
from jaxmix.studies import chunks, records
from jaxmix.studies.design import Cell, Design
from jaxmix.studies.manifest import Manifest
from jaxmix.studies.records import Records
from jaxmix.studies.truths import block_size

_ROUNDING = 1e-5
"""Of a log-likelihood, for the root of the number of cells: a hundred times float32's."""


def redrawn(
    design: Design, description: Mapping[str, Any], manifest: Manifest, fits: Location
) -> Iterator[str]:
    """The names of the design's truths that draw other data than the folder's did."""
    asked: dict[str, list[tuple[Cell, Record]]] = defaultdict(list)
    stored: dict[str, dict[int, Record]] = defaultdict(dict)
    for cell, entry in zip(design.cells, description["cells"], strict=True):
        asked[cell.scenario].append((cell, entry))
    for number, entry in enumerate(manifest.cells):
        stored[entry["scenario"]][number] = entry
    for name in asked:
        if name in stored and not _is_same(asked[name], stored[name], design.key, manifest, fits):
            yield name


def _is_same(
    asked: list[tuple[Cell, Record]],
    stored: dict[int, Record],
    key: PRNGKeyArray,
    manifest: Manifest,
    fits: Location,
) -> bool:
    """For one truth's cells: in the design, with their descriptions, and in the folder."""
    source, prints = asked[0][0].source, {entry["n"]: entry["draws"] for _, entry in asked}
    if prints.keys().isdisjoint(sizes := [entry["n"] for entry in stored.values()]):
        prints[min(sizes)] = source.fingerprint(key, min(sizes))
    doubted = {i for i, e in stored.items() if prints.get(e["n"], e["draws"]) != e["draws"]}
    if not doubted:
        return True
    for chunk in sorted(chunks.listed(fits, stored), key=lambda chunk: chunk.cell not in doubted):
        entry = stored[chunk.cell]
        alike = (cell for cell, own in asked if own["fit"]["family"] == entry["fit"]["family"])
        place = manifest.places[chunk.cell]
        if (cell := next(alike, None)) and (table := chunk.read(place)) is not None:
            cell, shapes = cell._replace(n=entry["n"]), cell.shapes.items()
            if records.sizes_in(table) != {name: math.prod(shape) for name, shape in shapes}:
                return False
            return is_drawn_by(cell, key, chunk.first, records.from_table(cell, table))
    # With no fits to ask, a mixture has already been known by its parameters.
    return source.mixture is not None


def is_drawn_by(cell: Cell, key: PRNGKeyArray, first: int, fits: Records) -> bool:
    """By the lowest order, in the first few replicates of which no row was set aside."""
    fits, agreements = fits[: block_size(cell.n)], []
    draws = cell.source.draw(key, cell.n, range(first, first + len(fits)))
    for i in np.flatnonzero(np.isfinite(fits["log_likelihood"][:, 0])).tolist():
        tables = {role: each[i] for role, each in draws.items()}
        weight = np.ravel(tables.pop("sample_weight", 1))
        terms = records.mixture(cell, fits, i, cell.plan.min_k).log_prob(**tables)
        n = (weight * ~np.isnan(terms)).sum()
        if not fits["n_atoms"][i] and np.isclose(n, fits["n_fitted"][i], rtol=1e-9):
            error = abs(np.nansum(weight * terms) - fits["log_likelihood"][i, 0])
            agreements.append(error <= _ROUNDING * np.sqrt(n * cell.widths[0]))
    return bool(agreements) and all(agreements)

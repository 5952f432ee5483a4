"""A study from its folder alone. Nothing is run, and nothing in the folder changes."""

import itertools
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import msgspec
import numpy as np

from jaxmix.mixture import Mixture
from jaxmix.search.estimators import EM
from jaxmix.search.plan import Plan
from jaxmix.seeds import Seed, as_int
from jaxmix.storage import decoding, layout
from jaxmix.storage.vocabulary import CRITERIA, Record
from jaxmix.studies import absent, chunks, records
from jaxmix.studies.chunks import Chunk
from jaxmix.studies.design import MAX_RESULT_BYTES, Cell, Design
from jaxmix.studies.losses import LOSSES, is_measurable
from jaxmix.studies.manifest import Manifest
from jaxmix.studies.markov import HiddenMarkov
from jaxmix.studies.records import Records
from jaxmix.studies.results import Study, named_criteria
from jaxmix.studies.schema import rebuilt
from jaxmix.studies.truths import ROLES, Source

if TYPE_CHECKING:
    import pyarrow as pa


def load_study(folder: Path) -> Study:
    """Each cell has the replicates that are stored, from the first on without a gap."""
    if not (path := folder / "design.json").exists():
        raise FileNotFoundError(f"{folder} is not a study's folder: it has no design.json.")
    manifest = Manifest.read(path)
    found = chunks.listed(folder / "fits", range(len(manifest.cells)))
    if sum(chunk.path.stat().st_size for chunk in found) > MAX_RESULT_BYTES:
        raise ValueError(
            f"{folder} holds over {MAX_RESULT_BYTES >> 30} GiB of fits, the limit for one study. "
            "Ask for a part of it with jm.study."
        )
    with decoding.blaming(path, "Restore it from a copy."):
        seed, shown = _seed(manifest.seed), manifest.criteria.items()
        criteria = {name: decoding.built(record, CRITERIA) for name, record in shown}
        groups = itertools.groupby(found, lambda chunk: chunk.cell)
        read = [_read(manifest, seed, list(own)) for _, own in groups]
        held = [(cell, fits) for cell, fits, _ in read if cell is not None]
    if not held:
        cause = "match its design.json, which may have been edited" if found else "are finished yet"
        raise ValueError(f"No fits in {folder} {cause}.")
    if len(held) < len(manifest.cells) or not all(is_whole for *_, is_whole in read):
        warnings.warn(
            f"{folder} has unfinished or damaged parts. They are left out, with any replicates "
            "after them; the jm.study call that made it completes it.",
            stacklevel=3,
        )
    # In the order of a call that asks for them all.
    first: dict[Any, int] = {}
    places = [
        [first.setdefault((*cell[:2], cell.plan.family)[:depth], len(first)) for depth in (1, 2, 3)]
        for cell, _ in held
    ]
    order = sorted(range(len(held)), key=lambda i: (places[i], held[i][0].n))
    cells, results = zip(*(held[i] for i in order), strict=True)
    losses = {n: n for n in manifest.losses if n in LOSSES and is_measurable(n, cells)}
    return Study(Design(cells, seed), results, named_criteria(criteria or None), losses)


def _read(manifest: Manifest, seed: Seed, own: list[Chunk]) -> tuple[Cell | None, Records, bool]:
    """A cell, its records, and whether all its chunks were of use."""
    cell, parts, count, is_whole = None, [], 0, True
    for chunk in own:
        if chunk.first > count or (table := chunk.read(manifest)) is None:
            is_whole = False
            continue
        cell = cell or _cell(manifest.cells[chunk.cell], seed, table)
        parts.append(records.from_table(cell, table)[count - chunk.first :])
        count += len(parts[-1])
    return cell, np.concatenate(parts, dtype=parts[0].dtype) if parts else np.zeros(0), is_whole


def _seed(words: list[int]) -> Seed:
    if len(words) == 2:
        return as_int(words)
    return jax.random.wrap_key_data(np.array(words, np.uint32), impl="rbg")


def _cell(entry: Record, seed: Seed, table: "pa.Table") -> Cell:
    fit, sizes = entry["fit"], records.sizes_in(table)
    family = rebuilt(fit["family"]) or absent.AbsentFamily(str(table["family"][0]))
    estimator = rebuilt(fit["estimator"]) or absent.AbsentEstimator()
    options = {"bounds": rebuilt(fit["bounds"]), "starts": fit.get("starts"), "seed": seed}
    orders = fit["min_k"], fit["max_k"]
    plan = Plan(family, estimator, *orders, progress=False, prune="prune" in fit, **options)
    if table["k"][: len(plan.orders)].to_pylist() != plan.orders.tolist():
        raise ValueError("its orders are not those of the fits")
    widths = sizes.get("loc", 1), sizes.get("coef", 1) - 1, sizes.get("gate", 1) - 1
    if isinstance(family, absent.AbsentFamily):
        shapes = {name: (size,) * (size > 1) for name, size in sizes.items()}
    else:
        shapes = Plan(family, EM(), *orders).parameter_shapes(widths)
    n_parameters = table["n_parameters"][: len(plan.orders)].to_numpy()
    labels = entry["scenario"], entry["estimator"], entry["n"]
    return Cell(*labels, _source(entry), plan, widths, shapes, n_parameters, entry["draws"])


def _source(entry: Record) -> Source:
    if entry["truth"] is None:
        return Source(absent.code, {})
    truth: Any = _mixture(entry["truth"])
    tables = {
        role: _mixture(entry[role]) if role in entry else absent.code
        for role, width in zip(ROLES[1:3], truth.widths[1:], strict=True)
        if width
    }
    return Source(
        HiddenMarkov(truth, entry["transition"]) if "transition" in entry else truth, tables
    )


def _mixture(record: Record) -> Mixture:
    given = {name: value for name, value in dict(record).items() if name != "family"}
    if (family := rebuilt(record["family"])) is None:
        named = {name: np.array(value, float) for name, value in given.items()}
        return Mixture.unchecked(absent.AbsentFamily(record["family"]["type"]), named)
    unnamed = {"names": dict.fromkeys(layout.Names.__annotations__)}
    return decoding.mixture(family, msgspec.convert(given | unnamed, layout.Mixture))

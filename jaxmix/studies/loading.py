"""A study from its folder alone. Nothing is run, and nothing in the folder changes."""

import itertools
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import msgspec
import numpy as np

from jaxmix.checks import require_finite
from jaxmix.families import Columnwise
from jaxmix.families.base import shaped
from jaxmix.locations import Location
from jaxmix.mixture import Mixture
from jaxmix.mixture.atoms import Atom
from jaxmix.mixture.pytree import checked_mixing
from jaxmix.search.estimators import EM
from jaxmix.search.plan import Plan
from jaxmix.seeds import Seed, as_int
from jaxmix.storage import decoding, layout, vocabulary
from jaxmix.storage.vocabulary import CRITERIA, Record
from jaxmix.studies import absent, chunks, records
from jaxmix.studies.chunks import Chunk
from jaxmix.studies.design import MAX_RESULT_BYTES, Cell, Design, Home
from jaxmix.studies.losses import DISTANCES, LOSSES, checked_losses
from jaxmix.studies.manifest import NAME, Manifest, fit_of
from jaxmix.studies.markov import HiddenMarkov
from jaxmix.studies.records import Records
from jaxmix.studies.results import Study, named_criteria
from jaxmix.studies.schema import rebuilt
from jaxmix.studies.truths import ROLES, Source

if TYPE_CHECKING:
    import pyarrow as pa


def load_study(folder: Location) -> Study:
    """Each cell has the replicates that are stored, from the first on without a gap."""
    if (manifest := Manifest.of(folder)) is None:
        raise FileNotFoundError(f"{folder} is not a study's folder: it has no {NAME}.")
    found = chunks.listed(folder / "fits", range(len(manifest.cells)))
    if sum(chunk.path.stat().st_size for chunk in found) > MAX_RESULT_BYTES:
        raise ValueError(
            f"{folder} holds over {MAX_RESULT_BYTES >> 30} GiB of fits, the limit for one study. "
            "Ask for a part of it with jm.study."
        )
    with decoding.blaming(folder / NAME, "Restore it from a copy."):
        seed, shown = _seed(manifest.seed), manifest.criteria.items()
        criteria = {name: decoding.built(record, CRITERIA) for name, record in shown}
        groups = itertools.groupby(found, lambda chunk: chunk.cell)
        read = [_read(folder, manifest, seed, list(own)) for _, own in groups]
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
    cells, results = zip(*_as_called(held), strict=True)
    study = Study(Design(cells, seed), results, named_criteria(None))
    # The last call may have been for a part of the folder, and suit only that.
    usable = {name: each for name, each in criteria.items() if _works(study.choose, each)}
    known = DISTANCES if any(map(_lacks_code, cells)) else LOSSES
    losses = [
        name for name in manifest.losses if name in known and _works(checked_losses, name, cells)
    ]
    return Study(study.design, results, usable or study.criteria, checked_losses(losses, cells))


def _as_called(held: list[tuple[Cell, Records]]) -> list[tuple[Cell, Records]]:
    """In the order of one call for them all: by truth, estimator, family and n."""
    first: dict[Any, int] = {}

    def place(cell: Cell) -> list[int]:
        labels = cell.scenario, cell.estimator, cell.plan.family
        return [*(first.setdefault(labels[:depth], len(first)) for depth in (1, 2, 3)), cell.n]

    return sorted(held, key=lambda pair: place(pair[0]))


def _works(function: Callable[..., Any], *arguments: Any) -> bool:
    try:
        function(*arguments)
    except ValueError:
        return False
    return True


def _lacks_code(cell: Cell) -> bool:
    """Whether its densities or its covariates came from a user's code."""
    families = cell.plan.family, getattr(cell.source.mixture, "family", None)
    laws = cell.source.tables.values()
    return any(map(callable, laws)) or any(
        isinstance(each, absent.AbsentFamily) for each in families
    )


def _read(
    folder: Location, manifest: Manifest, seed: Seed, own: list[Chunk]
) -> tuple[Cell | None, Records, bool]:
    """A cell, its records, and whether all its chunks were of use."""
    cell, parts, count, is_whole = None, [], 0, True
    place = manifest.places[own[0].cell]
    for chunk in own:
        if chunk.first > count or (table := chunk.read(place)) is None:
            is_whole = False
            continue
        cell = cell or _cell(manifest.cells[chunk.cell], seed, table, place.home(folder))
        parts.append(records.from_table(cell, table)[count - chunk.first :])
        count += len(parts[-1])
    return cell, np.concatenate(parts, dtype=parts[0].dtype) if parts else np.zeros(0), is_whole


def _seed(words: list[int]) -> Seed:
    if len(words) == 2:
        return as_int(words)
    return jax.random.wrap_key_data(jax.numpy.array(words, np.uint32), impl="rbg")


def _cell(entry: Record, seed: Seed, table: "pa.Table", home: Home) -> Cell:
    fit, sizes = fit_of(entry), records.sizes_in(table)
    family = rebuilt(fit["family"]) or absent.AbsentFamily(str(table["family"][0]))
    estimator = rebuilt(fit["estimator"]) or absent.AbsentEstimator()
    options = {"bounds": rebuilt(fit["bounds"]), "starts": fit.get("starts"), "seed": seed}
    options |= {"prune": "prune" in fit, "set_aside": fit["set_aside"]}
    orders = fit["min_k"], fit["max_k"]
    plan = Plan(family, estimator, *orders, progress=False, **options)
    if table["k"][: len(plan.orders)].to_pylist() != plan.orders.tolist():
        raise ValueError("its orders are not those of the fits")
    p = family.columns_of_size(sizes) if isinstance(family, Columnwise) else sizes.get("loc", 1)
    widths = p, sizes.get("coef", 1) - 1, sizes.get("gate", 1) - 1
    if isinstance(family, absent.AbsentFamily):
        shapes = {name: (size,) * (size > 1) for name, size in sizes.items()}
        if "scale_matrix" in shapes:
            shapes["scale_matrix"] = widths[:1] * 2
    else:
        shapes = Plan(family, EM(), *orders).parameter_shapes(widths)
    n_parameters = records.n_parameters_in(table[: len(plan.orders)])
    labels = entry["scenario"], entry["estimator"], entry["n"]
    return Cell(*labels, _source(entry), plan, widths, shapes, n_parameters, entry["draws"], home)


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
    atoms = [Atom(*(np.array(each, float) for each in pair)) for pair in given.pop("atoms", ())]
    if (family := rebuilt(record["family"])) is None:
        named = {name: np.array(value, float) for name, value in given.items()}
        k = len(checked_mixing(named["weights"], None)["weights"])
        for name, value in named.items():
            require_finite(name, shaped(name, value, (k, *value.shape[1:])))
        family = absent.AbsentFamily(record["family"]["type"])
        return Mixture.unchecked(family, named | {"atoms": atoms})
    others = {
        name: given.pop(name) for name in given.keys() - layout.Mixture.__annotations__.keys()
    }
    unnamed = {"names": dict.fromkeys(vocabulary.ROLES), "others": others}
    plain = decoding.mixture(family, msgspec.convert(given | unnamed, layout.Mixture))
    return Mixture(family, **plain.components, atoms=atoms) if atoms else plain

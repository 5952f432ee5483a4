"""Mixtures and results as JSON files. docs/notebooks-and-files.md defines the format."""

import json

from jaxmix.atomic import replacing
from jaxmix.locations import PathOrURL, located
from jaxmix.results import Selection
from jaxmix.storage import decoding, encoding
from jaxmix.storage.vocabulary import FORMAT, VERSION, Saved

MAX_BYTES = 2**29
MAX_FINISHED_CELLS = 200_000
_HEAD_BYTES = 2**20

__all__ = ["load", "save"]


def save(path: PathOrURL, value: Saved) -> None:
    """Write a Mixture, Fit, Selection, Fits or Selections, whole or not at all.

    The file holds every fit, but not the data, so that a model can be shared without it. So a
    Selection has its pruned orders finished first, if its data has up to 200,000 numbers, divided
    by the square of the number of families.
    """
    if isinstance(path, Saved):
        raise TypeError("The path comes first: jm.save(path, value).")
    if isinstance(value, Selection) and (source := value.best.source):
        cells = source.dataset.values.size * len(value.candidates) ** 2
        value = value.finished() if cells <= MAX_FINISHED_CELLS else value
    document = {"format": FORMAT, "version": VERSION} | encoding.document(value)
    content = (json.dumps(document, allow_nan=False) + "\n").encode()
    if len(content) > MAX_BYTES:
        raise ValueError(
            f"A file holds at most {MAX_BYTES >> 20} MiB, and this needs {len(content) >> 20}. "
            "Save smaller batches, or .to_frame(components=True)."
        )
    with replacing(path) as file:
        file.write(content)


def load(path: PathOrURL) -> Saved:
    """What `save` wrote, in this or any earlier release. Nothing in the file is executed."""
    advice = "Use a file from jm.save or `jaxmix select --save`."
    if not (path := located(path)).is_file():
        raise FileNotFoundError(f"There is no file {path}. {advice}")
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is not a jaxmix model: those are at most {MAX_BYTES >> 20} MiB.")
    # Parsed, the fits of a batch take many times their size, so the head is checked first.
    with path.open("rb") as file, decoding.blaming(path, "Save the model again."):
        decoding.check_head(file.read(_HEAD_BYTES))
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a jaxmix model, or is cut short. {advice}") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{path} is not a jaxmix model. {advice}")
    if document.get("version") not in range(1, VERSION + 1):
        raise ValueError(
            f"{path} has format version {document.get('version')!r:.20}, and this release reads "
            f"up to {VERSION}. Upgrade jaxmix."
        )
    with decoding.blaming(path, "Save the model again."):
        return decoding.document(document)

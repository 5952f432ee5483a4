"""The input's rows with their components, as a table and as a file."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from jaxmix.atomic import replacing
from jaxmix.cli.reading import Table
from jaxmix.mixture import Mixture
from jaxmix.mixture.evaluation import as_rows
from jaxmix.results import Fit
from jaxmix.results.rows import reread, responses
from jaxmix.storage.sheets import write_text

ENDINGS = (".csv", ".tsv", ".parquet", ".npy")


def mixture_of(model: Mixture | Fit) -> Any:
    """None if there is no fit."""
    return model.mixture if isinstance(model, Fit) else model


def predictions(model: Mixture | Fit, x: Any = None, **given: pd.DataFrame) -> pd.DataFrame:
    """A row for each of the data's. Without `x`, a regression can give only its mean."""
    mixture = mixture_of(model)
    columns: dict[str, Any] = {}
    if x is not None:
        rows = as_rows(mixture, x, **given)
        rows = reread(rows, model) if isinstance(model, Fit) else rows
        posterior = mixture.predict_proba(responses(rows), **given)
        probability = posterior.max(1)
        columns["component"] = np.where(np.isnan(probability), np.nan, posterior.argmax(1))
        columns["probability"] = probability
        if (is_other := columns["component"] >= mixture.k).any():
            kind = "noise" if mixture.noise else "atom"
            columns["set_aside"] = np.where(is_other, kind, None)  # type: ignore[call-overload]
    if "covariates" in given:
        columns["mean"] = mixture.mean(**given)
    return pd.DataFrame(columns)


def write(
    target: Path | None, table: Table, parts: Iterable[tuple[Int[np.ndarray, " n"], pd.DataFrame]]
) -> None:
    """The table, and beside it the predictions for each of these sets of rows."""
    added = pd.concat([part.set_axis(rows) for rows, part in parts] or [pd.DataFrame()])
    added = added.reindex(range(len(table.cells))).set_axis(table.cells.index)
    if "component" in added:
        added["component"] = added["component"].astype("Int64")
    if target is None:
        write_text(_joined(table, added), sys.stdout, ",")
        return
    with replacing(target) as file:
        match target.suffix.lower():
            case ".npy" if "component" in added:
                np.save(file, added["component"].to_numpy(int, na_value=-1))
            case ".npy":
                np.save(file, added["mean"].to_numpy())
            case ".parquet":
                _joined(table, added).to_parquet(file, index=False)
            case ending:
                write_text(_joined(table, added), file, "\t" if ending == ".tsv" else ",")


def _joined(table: Table, added: pd.DataFrame) -> pd.DataFrame:
    while added.columns.isin(table.cells.columns).any():
        added = added.add_prefix("jaxmix_")
    return pd.concat([table.cells, added], axis=1)

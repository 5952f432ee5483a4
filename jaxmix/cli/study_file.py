"""A TOML file as the arguments of `jm.study`. Names come from fixed lists, so it runs no code."""

import argparse
import functools
import tomllib
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

import jaxmix as jm
from jaxmix.checks import require, require_count
from jaxmix.cli.options import CRITERIA, FAMILIES, one_of
from jaxmix.families import Columnwise
from jaxmix.studies import Scenario
from jaxmix.tables import MAX_COLUMNS

MAX_BYTES = 2**20
MAX_LISTED = 1000

_ESTIMATORS = {
    "em": "EM",
    "pseudo-likelihood": "PseudoLikelihood",
    "minimum-l2": "MinimumL2",
    "double-smoothed": "DoubleSmoothed",
}
_PARAMETERS: tuple[str, ...] = (
    "weights",
    "loc",
    "scale",
    "scale_matrix",
    "covariance",
    "coef",
    "df",
    "gate",
)
_ROW = Annotated[list[float], Meta(max_length=MAX_COLUMNS)]
_OF_COMPONENT = Annotated[list[float | _ROW], Meta(max_length=MAX_COLUMNS)]
_ARRAY = float | Annotated[list[float | _OF_COMPONENT], Meta(max_length=MAX_COLUMNS)]
_CHAIN = ("transition", "persistence")
_TABLES = ("covariates", "concomitants")
_FIT = ("family", "k", "min_k", "max_k", "starts", "prune", "set_aside", "bounds", "estimator")
_STUDY = ("truth", "truths", "n", "replicates", "seed", "criteria", "losses", "chunk", *_FIT)


def read(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than {MAX_BYTES:,} bytes, the limit for a study file.")
    try:
        return _arguments(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (
        ValueError,
        TypeError,
        OverflowError,
        RecursionError,
        argparse.ArgumentTypeError,
    ) as error:
        raise ValueError(f"{path}: {error}") from error


def _arguments(document: dict[str, Any]) -> dict[str, Any]:
    _require_keys("the study", document, _STUDY, required=["n"])
    if ("truth" in document) == ("truths" in document):
        raise ValueError("give one [truth], or several as [truths.NAME].")
    if "truths" in document:
        grid = _table("truths", document.pop("truths"))
        require_count("The number of truths", len(grid), 1, MAX_LISTED)
        truth: Any = {name: _scenario(f"truths.{name}", each) for name, each in grid.items()}
    else:
        truth = _scenario("truth", document["truth"])
    return _converted(document) | {"truth": truth}


def _converted(options: Mapping[str, Any]) -> dict[str, Any]:
    converters: dict[str, Callable[[Any], Any]] = {
        "family": functools.partial(_instances, FAMILIES),
        "criteria": functools.partial(_instances, CRITERIA),
        "estimator": functools.partial(_instances, _ESTIMATORS),
        "bounds": _bounds,
    }
    return {key: converters[key](v) if key in converters else v for key, v in options.items()}


def _scenario(place: str, table: Any) -> Scenario:
    truth = _mixture(place, table, also=(*_CHAIN, *_TABLES, "fit"))
    chain = {key: table[key] for key in _CHAIN if key in table}
    tables: Any = {key: _mixture(f"{place}.{key}", table[key]) for key in _TABLES if key in table}
    _require_keys(f"{place}.fit", fit := table.get("fit", {}), _FIT)
    return Scenario(
        jm.HiddenMarkov(truth, **chain) if chain else truth, **tables, **_converted(fit)
    )


def _mixture(place: str, table: Any, also: Collection[str] = ()) -> jm.Mixture:
    family = _instance(FAMILIES, _table(place, table).get("family", "gaussian"))
    names, own = _PARAMETERS, dict(table)
    if isinstance(family, Columnwise):
        names = ("weights", *family.parameter_names, "gate")
        for column in family.reading.columns or ():  # TOML reads age.loc as a table, age.
            if isinstance(own.get(column), dict) and column not in ("family", *also):
                own |= {f"{column}.{key}": value for key, value in own.pop(column).items()}
    _require_keys(place, own, ("family", *names, *also), required=["weights"])
    given = {key: own[key] for key in names if key in own}
    try:
        for key, value in given.items():
            require(key, value, _ARRAY, f"numbers, in lists of at most {MAX_COLUMNS}")
        return jm.Mixture(family, **given)
    except ValueError as error:
        raise ValueError(f"in {place}: {error}") from error


def _bounds(table: Any) -> jm.Bounds:
    _require_keys("bounds", table, ("scale", "loc", "df", "min_weight"))
    return jm.Bounds(**table)


def _instances(classes: Mapping[str, str], given: Any) -> list[Any]:
    listed = given if isinstance(given, list) else [given]
    if len(listed) > MAX_LISTED:
        raise ValueError(f"a list of families, criteria or estimators may have {MAX_LISTED:,}.")
    return [_instance(classes, each) for each in listed]


def _instance(classes: Mapping[str, str], given: Any) -> Any:
    """From a name as on the command line, or a table of `name` and the class's keywords."""
    keywords = dict(given) if isinstance(given, dict) else {"name": given}
    if not isinstance(name := keywords.pop("name", None), str):
        raise ValueError(f"{given!r} needs a name, one of {', '.join(classes)}.")
    if classes is FAMILIES and name.lower() == "independent":
        _require_keys("the family independent", keywords, ["columns"], required=["columns"])
        columns = _table("columns", keywords["columns"]).items()
        return jm.Independent({column: _instance(FAMILIES, own) for column, own in columns})
    choice = one_of(classes)(name)
    return getattr(jm, classes[choice.name])(*choice.numbers, **keywords)


def _table(place: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{place} must be a table, not {value!r:.60}.")
    return value


def _require_keys(
    place: str, table: Any, known: Collection[str], required: Collection[str] = ()
) -> None:
    if unknown := _table(place, table).keys() - set(known):
        raise ValueError(
            f"{place} has no setting {min(unknown)!r}; it takes {', '.join(known)}. "
            "A line belongs to the last [heading] above it."
        )
    if missing := [key for key in required if key not in table]:
        raise ValueError(f"{place} needs {missing[0]}.")

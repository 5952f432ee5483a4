"""The arguments that name a file's layout, a family or a criterion."""

import argparse
import itertools
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jaxmix as jm
from jaxmix import data

if TYPE_CHECKING:
    from jaxmix.families.elliptical.structure import Structure

ELLIPTICAL = {"gaussian": "Gaussian", "laplace": "Laplace", "t": "StudentT"}
FAMILIES = ELLIPTICAL | {
    "poisson": "Poisson",
    "negative-binomial": "NegativeBinomial",
    "binomial": "Binomial",
    "categorical": "Categorical",
    "gamma": "Gamma",
    "lognormal": "LogNormal",
    "beta": "Beta",
    "von-mises": "VonMises",
}
CRITERIA = {
    "nu-bic": "NuBIC",
    "eps-bic": "EpsBIC",
    "bic": "BIC",
    "aic": "AIC",
    "panic": "PanIC",
    "icl": "ICL",
    "sbic": "SBIC",
    "slope": "SlopeHeuristic",
}
_TAKE_A_NUMBER = ("t", "binomial", "von-mises", "nu-bic", "eps-bic")
_ALIASES = {"normal": "gaussian", "studentt": "t", "student": "t", "tied": "tied-full"}


class Choice(NamedTuple):
    """NAME, or NAME:NUMBER."""

    name: str
    numbers: tuple[float, ...] = ()


def one_of(names: Collection[str]) -> Callable[[str], Choice]:
    """An argparse type that forgives letter case and hyphens."""
    spellings = {name.lower().replace("-", ""): name for name in names}
    spellings |= {alias: name for alias, name in _ALIASES.items() if name in names}

    def choice(text: str) -> Choice:
        word, _, number = text.partition(":")
        name = spellings.get(word.lower().replace("-", "").replace("_", ""))
        if name is None:
            raise argparse.ArgumentTypeError(f"{word!r} is not one of {', '.join(names)}")
        if not number:
            return Choice(name)
        if name not in _TAKE_A_NUMBER:
            raise argparse.ArgumentTypeError(f"{name} takes no number after it")
        return Choice(name, (int(number) if number.isdigit() else float(number),))

    return choice


def some_of(names: Collection[str], all_of: Collection[str]) -> Callable[[str], list[Choice]]:
    """The same for a list with commas, or for the word "all"."""

    def choices(text: str) -> list[Choice]:
        return list(map(one_of(names), all_of if text.lower() == "all" else text.split(",")))

    return choices


def column_family(text: str) -> tuple[str, Any]:
    """An argparse type: COLUMN=FAMILY."""
    column, _, family = text.rpartition("=")
    if not column:
        raise argparse.ArgumentTypeError(f"{text!r} is not COLUMN=FAMILY, as in visits=poisson")
    return column, one_of(FAMILIES)(family)


def structures(lists: Sequence[str]) -> list["Structure"]:
    """Those of --covariance. Their names come with JAX, so the parser leaves them as text."""
    from jaxmix.families.elliptical.structure import NAMES, STRUCTURES

    codes = {"tied-" * tied + shape: code for code, (shape, tied) in NAMES.items()}
    codes |= {code: code for code in STRUCTURES}
    choices = some_of(codes, [*reversed(STRUCTURES)])
    try:
        return [STRUCTURES[codes[each.name]] for text in lists for each in choices(text)]
    except argparse.ArgumentTypeError as error:
        raise ValueError(f"--covariance: {error}") from None


def families(kinds: Sequence[Sequence[Choice]], covariances: Sequence[str], p: int) -> list[Any]:
    """Each family with each covariance structure that is distinct for `p` columns."""
    forms = structures(covariances)
    if [form.code for form in forms] != ["VVV"] and not any(
        name in ELLIPTICAL for name, _ in itertools.chain(*kinds)
    ):
        raise ValueError("--covariance is for gaussian and t components; leave it out.")
    distinct: dict[tuple[int, ...], str] = {}
    for form in forms:  # Two are one model if each of their parts has as many free numbers.
        distinct.setdefault(tuple(copies * size for copies, size in form.parts(2, p)), form.code)
    found = []
    for name, numbers in itertools.chain(*kinds):
        family = getattr(jm, FAMILIES[name])
        if name not in ELLIPTICAL:
            found.append(family(*numbers))
        elif name != "laplace":
            found += [family(*numbers, covariance=code).in_columns(p) for code in distinct.values()]
        elif all(form.volume == "E" for form in forms):
            raise ValueError("Laplace components cannot be tied; leave out --covariance.")
        else:
            found.append(family())
    return list(dict.fromkeys(found))


def criterion(choice: Choice, alpha: str | None) -> Any:
    from jaxmix.criteria import Penalised

    kind = getattr(jm, CRITERIA[choice.name])
    if alpha is not None and not issubclass(kind, Penalised):
        raise ValueError(f"--alpha does not apply to {choice.name}; leave it out.")
    return kind(*choice.numbers, **({} if alpha is None else {"alpha": alpha}))


def ends(text: str) -> float | list[float | None] | None:
    """An argparse type: one end of --truncation, or a list with an end for each column."""
    try:
        each = [
            None if part.strip().lower() == "none" else float(part.replace("−", "-"))
            for part in text.split(",")
        ]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a number, none, or a list of those with commas"
        ) from None
    return each if each[1:] else each[0]


def with_minus_signs(argv: Sequence[str]) -> list[str]:
    """argparse takes -inf, -1e3 and -1,0 for options, but not once their hyphen is a minus sign."""
    return [
        re.sub(r"(?i)^-(?=[0-9.]|inf)", "−", word) if "--truncation" in argv[:i][-2:] else word
        for i, word in enumerate(argv)
    ]


def in_flags(text: str) -> str:
    """A message for Python's users, with the command line's options in place of its keywords."""
    text = re.sub(r"\b(offset|trials|concomitants)=", r"--\1", text)
    return re.sub(r"\b(prune|set_aside)=False", lambda m: f"--no-{m[1].replace('_', '-')}", text)


def add_file(parser: argparse.ArgumentParser) -> None:
    """FILE, and how to read it."""
    parser.add_argument(
        "file",
        metavar="FILE",
        type=_file_or_bundled,
        help="a text table such as CSV, a .gz of one, an .xlsx, Parquet or .npy file, - for "
        f"standard input, or a bundled data set: {', '.join(data.NAMES)}",
    )
    add = parser.add_argument_group("reading the file").add_argument
    add(
        "--missing",
        metavar="CODE",
        nargs="+",
        action="extend",
        help="codes for a missing cell, such as -999, besides empty cells and NA",
    )
    add(
        "--header-row",
        metavar="N",
        type=int,
        help="the row that names the columns, from 1; rows above it are skipped. 0: there is none",
    )
    add("--sheet", metavar="NAME", help="a workbook's sheet; default: the first")
    add("--separator", metavar="C", help="default: comma, semicolon, tab, bar or white space")
    add("--decimal", metavar="C", choices=[".", ","], help=". or , where the numbers leave a doubt")
    add("--thousands", metavar="C", default="", help="the mark in 1,000 or 1.000")
    add("--encoding", metavar="NAME", help="default: UTF-8, UTF-16 or UTF-32")


def _file_or_bundled(text: str) -> Path:
    bundled = {name.lower(): name for name in data.NAMES}.get(text.lower())
    return data.path(bundled) if bundled and not Path(text).is_file() else Path(text)

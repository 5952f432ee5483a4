"""What a study draws from, and how replicate i is made from the seed, n and i alone."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import PRNGKeyArray

from jaxmix.families.model import Form
from jaxmix.host.inputs import as_dataset, as_datasets
from jaxmix.host.resident import Recipe
from jaxmix.intervals import Intervals
from jaxmix.mixture import Mixture
from jaxmix.mixture.evaluation import in_float64
from jaxmix.observations import Data, Widths
from jaxmix.seeds import Seed, as_entropy, as_key
from jaxmix.studies.markov import HiddenMarkov
from jaxmix.tables import DataError

Sampler = Callable[[PRNGKeyArray, int], Any]
Truth = Mixture | HiddenMarkov | Sampler
Draws = dict[str, Any]
"""For "x" and any of the other `ROLES`, a table for each replicate."""

ROLES = ("x", "covariates", "concomitants", "sample_weight")

# Changing either changes every study's data.
_BLOCK_ROWS = 2**16
_MOST_IN_BLOCK = 64


class Scenario:
    """A truth with options of its own, which override those of the study.

    >>> Scenario(mixture, max_k=3, family=jm.Gaussian())
    >>> Scenario(sampler, log_prob=scipy.stats.laplace.logpdf)

    `log_prob(x)` is a sampler's log-density, for the Hellinger and KL losses. It takes the rows
    as a NumPy array, and `covariates=` and `concomitants=` if the sampler returns them.
    """

    def __init__(
        self, truth: Truth, *, log_prob: Callable[..., Any] | None = None, **options: Any
    ) -> None:
        if not isinstance(truth, Mixture | HiddenMarkov) and not callable(truth):
            raise TypeError(
                "A truth is a jm.Mixture, a jm.HiddenMarkov or a function (key, n) -> data, "
                f"not {truth!r:.80}. For several, give a dictionary of them by name."
            )
        if isinstance(truth, Mixture) and truth.noise:
            raise TypeError(
                "Give a truth with noise as a sampler: lambda key, n: mixture.sample(n, seed=key)."
            )
        if log_prob is not None and not callable(log_prob):
            raise TypeError(f"log_prob must be a function of the rows, not {log_prob!r:.80}.")
        self.truth, self.log_prob, self.options = truth, log_prob, options


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """A truth, ready to draw from. `tables` holds what draws a regression's covariates."""

    truth: Truth
    tables: Mapping[str, Truth]
    given_log_prob: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        needed = dict(zip(ROLES[1:3], self.mixture.widths[1:], strict=True)) if self.mixture else {}
        for role in ROLES[1:]:
            given = self.tables.get(role)
            if needed.get(role) and not (callable(given) or isinstance(given, Mixture)):
                raise TypeError(
                    f"The truth depends on {role}, so say how to draw them: {role}= takes a "
                    "Mixture or a function of (key, n), such as lambda key, n: table[:n]."
                )
            if given is not None and not needed.get(role):
                raise TypeError(
                    f"The truth takes no {role}. To fit with them, give a sampler that returns "
                    f"{{'x': data, '{role}': table}}."
                )

    @property
    def mixture(self) -> Mixture | None:
        """The law of one row, if it is known to be a mixture."""
        law = self.truth.mixture if isinstance(self.truth, HiddenMarkov) else self.truth
        return law if isinstance(law, Mixture) else None

    @property
    def log_prob(self) -> Callable[..., Any] | None:
        return self.given_log_prob or getattr(self.mixture or self.truth, "log_prob", None)

    def draw(self, key: PRNGKeyArray, n: int, replicates: range) -> Draws:
        """Draws come in blocks at fixed places, so that no replicate depends on its company."""
        with in_float64():
            key = jax.random.fold_in(key, n)
            if self._is_plain_mixture:
                # One stream of independent rows serves every n with one compiled program.
                rows = range(replicates.start * n, replicates.stop * n)
                stream = _span(rows, _BLOCK_ROWS, key, functools.partial(self._one, n=_BLOCK_ROWS))
                return {"x": stream["x"].reshape(len(replicates), n, *stream["x"].shape[1:])}
            if self._roles:
                return _span(replicates, block_size(n), key, functools.partial(self._block, n=n))
            each = [self._one(jax.random.fold_in(key, i), n) for i in replicates]
            return {role: [tables[role] for tables in each] for role in each[0]}

    def recipe(self, seed: Seed, n: int, widths: Widths) -> Recipe:
        """For the same replicates as `draw`, on a device if it can make them. Mixtures go there as
        arguments, so that another study of their shape compiles nothing.
        """
        laws = None if self._has_code else (self.truth, dict(self.tables))

        def arguments(replicates: range) -> tuple[Any, ...]:
            return np.array(as_entropy(seed), np.uint32), np.int64(replicates.start), laws

        def on_host(replicates: range) -> Sequence[Data | DataError]:
            draws = self.draw(as_key(seed), n, replicates)
            return as_datasets(draws["x"], *map(draws.get, ROLES[1:]))

        kind = "threefry2x32" if np.isscalar(seed) else jax.random.key_impl(as_key(seed))
        draw = _OnDevice(self if self._has_code else None, n, kind)
        is_suited = self._roles and "sample_weight" not in self._roles
        return Recipe(Form(widths), n, draw if is_suited else None, arguments, on_host, (n,))

    def traced(self, key: PRNGKeyArray, n: int, first: Any, count: int) -> Data:
        """`draw` as one program, for `count` replicates from a traced `first` on."""
        key = jax.random.fold_in(key, n)
        if self._is_plain_mixture:
            block = functools.partial(self._one, n=_BLOCK_ROWS)
            stream = _traced_span(first * n, count * n, _BLOCK_ROWS, key, block)
            return Data.of(stream["x"].reshape(count, n, -1))
        draws = _traced_span(first, count, block_size(n), key, functools.partial(self._block, n=n))
        return Data.of(**{role: jnp.atleast_3d(t).astype(float) for role, t in draws.items()})

    def widths(self, seed: Seed, n: int) -> tuple[int, ...]:
        """The numbers of columns. A sampler is tried, and must depend on its arguments alone."""
        if self.mixture is not None and not self.tables:
            return self.mixture.widths
        n = n if self._has_code else _MOST_IN_BLOCK  # Only code may insist on its own n.
        with in_float64():
            once, again = (self._one(as_key(seed), n) for _ in range(2))
        if isinstance(once["x"], Intervals):
            raise TypeError(
                "A study's sampler returns exact rows. Fit jm.Intervals with jm.select_many."
            )
        widths = as_dataset(**once).widths
        if _digest(once) != _digest(again):
            raise ValueError(
                "The sampler gave different data twice for one key. Take all its randomness from "
                "the key; for NumPy, use np.random.default_rng(jax.random.key_data(key).tolist())."
            )
        return widths

    def fingerprint(self, key: PRNGKeyArray, n: int) -> str:
        """Recognises a sampler by its first replicates."""
        draws = self.draw(key, n, range(block_size(n)))
        return _digest({role: np.concatenate(tables) for role, tables in draws.items()})

    @property
    def _has_code(self) -> bool:
        return any(map(callable, (self.truth, *self.tables.values())))

    @property
    def _is_plain_mixture(self) -> bool:
        return isinstance(self.truth, Mixture) and not self.tables

    @functools.cached_property
    def _roles(self) -> tuple[str, ...]:
        """Those of a draw, if JAX can trace it. A sampler written with NumPy or SciPy has none
        here, and runs on the host one key at a time.
        """
        if self._is_plain_mixture:
            return ROLES[:1]
        try:
            return tuple(
                jax.eval_shape(lambda key: self._one(key, _MOST_IN_BLOCK), jax.random.key(0))
            )
        except Exception:  # Each library refuses a tracer in its own way; real faults recur.
            return ()

    @functools.cached_property
    def _block(self) -> Callable[..., Any]:
        def block(key: PRNGKeyArray, n: int) -> Any:
            return jax.vmap(lambda key: self._one(key, n))(jax.random.split(key, block_size(n)))

        return jax.jit(block, static_argnames="n")

    def _one(self, key: PRNGKeyArray, n: int) -> dict[str, Any]:
        key, *others = jax.random.split(key, 1 + len(self.tables)) if self.tables else [key]
        tables = {
            role: _sample(truth, own, n)
            for (role, truth), own in zip(self.tables.items(), others, strict=True)
        }
        drawn = _sample(self.truth, key, n, **tables)
        if not isinstance(drawn, Mapping):
            return {"x": drawn, **tables}
        if "x" not in drawn or drawn.keys() - set(ROLES):
            raise ValueError(
                f"A sampler's mapping has 'x', and any of {ROLES[1:]}; not {list(drawn)}."
            )
        return {role: table for role, table in drawn.items() if table is not None}


@dataclasses.dataclass(frozen=True)
class _OnDevice:
    source: Source | None
    n: int
    kind: Any

    def __call__(self, arguments: tuple[Any, ...], count: int) -> Data:
        words, first, laws = arguments
        key = jax.random.wrap_key_data(words, impl=self.kind)
        return (self.source or Source(*laws)).traced(key, self.n, first, count)


def _sample(truth: Truth, key: PRNGKeyArray, n: int, **tables: Any) -> Any:
    if isinstance(truth, Mixture | HiddenMarkov):
        return truth.sample(n, seed=key, **tables)
    return truth(key, n)


def block_size(n: int) -> int:
    return min(max(_BLOCK_ROWS // n, 1), _MOST_IN_BLOCK)


def _span(wanted: range, size: int, key: PRNGKeyArray, block: Callable[..., Any]) -> Any:
    """The `wanted` items of an endless sequence that is made `size` at a time."""
    numbers = range(wanted.start // size, -(-wanted.stop // size))
    blocks = [block(jax.random.fold_in(key, number)) for number in numbers]
    skip = wanted.start % size
    return jax.tree.map(lambda *parts: np.concatenate(parts)[skip : skip + len(wanted)], *blocks)


def _traced_span(first: Any, count: int, size: int, key: PRNGKeyArray, block: Any) -> Any:
    """`_span` in one program, for a traced `first`."""
    numbers = first // size + jnp.arange((count + size - 2) // size + 1)
    blocks = jax.vmap(lambda number: block(jax.random.fold_in(key, number)))(numbers)
    return jax.tree.map(
        lambda leaf: lax.dynamic_slice_in_dim(lax.collapse(leaf, 0, 2), first % size, count), blocks
    )


def _digest(tables: Mapping[str, Any]) -> str:
    """Of values rounded to float32, because devices differ in the last bits of a float64."""
    digest = hashlib.sha256()
    for role in sorted(tables):
        values = np.asarray(tables[role], float).ravel()
        finite = np.nan_to_num(values, nan=1e30, posinf=2e30, neginf=-2e30)
        with np.errstate(over="ignore"):
            # The differences still tell data far from zero apart.
            rounded = np.concatenate([finite, np.diff(finite)]).astype("<f4")
        digest.update(role.encode() + rounded.tobytes())
    return digest.hexdigest()[:16]

"""The rows that a fit describes, and recipes for new data sets like them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxmix.families import Elliptical, Gaussian
from jaxmix.families.elliptical import sheppard
from jaxmix.families.model import Form
from jaxmix.host.blocks import MOST_CENSORED, censored, limits_of
from jaxmix.host.cells import binned
from jaxmix.host.findings import Block
from jaxmix.host.grouping import form_of
from jaxmix.host.policy import Policy
from jaxmix.host.resident import Recipe, unstacked
from jaxmix.host.screening import screen
from jaxmix.host.ties import Tally
from jaxmix.mixture import Mixture, densities
from jaxmix.mixture.evaluation import in_float64
from jaxmix.observations import Columns, Data
from jaxmix.results import Fit
from jaxmix.results.single import Source
from jaxmix.tracing import namespace

MAX_SIMULATED_CELLS = 2**26

_HISTOGRAM = 100
"""With this many rows to each distinct value, a replicate is drawn as counts."""
_LOST_ROWS = 1e-3
"""A histogram is drawn between two quantiles, beyond which it expects this many rows."""
_HOST_BLOCK_CELLS, _MOST_IN_BLOCK = 2**18, 64


def source_of(fit: Fit) -> Source:
    if fit.mixture is None:
        raise ValueError(f"There is no fit: {fit.status}. {fit.reason}")
    if fit.source is None:
        raise ValueError(
            "That needs the data, and this result does not hold it: a saved result "
            "keeps only the fits. Fit or select on the data again."
        )
    if fit.source.plan.noise or fit.source.dataset.labels is not None:
        raise ValueError("Bootstraps, tests and standard errors take no fit with noise or labels.")
    return fit.source


def observed(fit: Fit) -> Data:
    """The rows that its components describe, as they were read."""
    data, plan = source_of(fit)
    return screen(data, Policy.of(plan, data.widths), plan.window(data.widths[0])).data.replace(
        names=Columns()
    )


def resampler(rows: Data, entropy: tuple[int, ...]) -> Recipe:
    """Draws the rows with replacement. A replicate is a count for each row, not a copy. It has
    ties, so the gaps between the rows become its cells.
    """
    if rows.jitter is None and rows.ends is None:
        steps = np.array([tally.gap(0.25) for tally in Tally.of_columns(rows)])
        rows = rows.replace(rounding=steps, jitter=_jitter(rows, steps))
    if (n := round(rows.weight.sum())) >= _HISTOGRAM * len(rows):
        return _histogram(rows, rows.weight / rows.weight.sum(), n, entropy)
    return _keyed(form_of(rows), len(rows), _resampled(n), rows, entropy)


def simulator(
    rows: Data, mixture: Mixture, entropy: tuple[int, ...], blocks: Sequence[Block] = ()
) -> Recipe:
    """Draws from a mixture, with the data's covariates, grid, limits and missing cells."""
    n, limits = round(rows.weight.sum()), limits_of(blocks, rows.widths[0])
    # A custom family's own draws say whether it is discrete.
    steps = _steps(rows) * (isinstance(mixture.family, Elliptical) or rows.ends is not None)
    origins = np.array([x[np.where(np.isnan(x), 0, rows.weight).argmax()] for x in rows.x.T])
    origins += 0 if limits is None else np.isin(origins, limits) * steps / 2  # A limit is an edge.
    mixture = _unrounded(mixture, steps, rows)
    if len(rows.values) == 1 and steps[0] and n >= _HISTOGRAM * len(rows):
        tail = max(_LOST_ROWS / n, np.finfo(float).eps)
        low, high = np.round((mixture.quantile([tail, 1 - tail]) - origins) / steps)
        if high - low < min(n, MAX_SIMULATED_CELLS):
            centres = origins + steps * np.arange(low, high + 1)
            below = np.maximum.accumulate(mixture.cdf(centres + steps / 2)[:-1]).clip(max=1)
            chances = np.diff(below, prepend=0, append=1)
            bins = rows.replace(values=centres[None], weight=n * chances)
            return _histogram(_recorded(bins, steps, limits), chances, n, entropy)
    if (cells := n * len(rows.values)) > MAX_SIMULATED_CELLS:
        raise ValueError(
            f"Each simulated data set would have {cells:,} cells (sample_weight counts "
            f"rows), and the limit is {MAX_SIMULATED_CELLS:,}. Use a subsample of the data."
        )
    # Each row is repeated as its weight says. Rounding the running total keeps the sum.
    repeats = np.diff(rows.weight.cumsum().round().astype(int), prepend=0)
    template = rows.take(np.arange(len(rows)).repeat(repeats)).replace(weight=None)
    form = form_of(rows)
    if limits is not None:
        form = form._replace(intervals=min(int(np.isfinite(limits).any(0).sum()), MOST_CENSORED))
    return _keyed(form, n, _simulated, (template, mixture, origins, steps, limits), entropy)


def _steps(rows: Data) -> Float[np.ndarray, " p"]:
    """Those of even grids that are about as coarse as the data's."""
    if rows.jitter is None:
        return np.zeros(rows.widths[0]) if rows.rounding is None else rows.rounding
    is_exact = ~np.isnan(rows.x.T) & ~rows.is_interval
    counts = rows.weight * is_exact
    return np.sqrt(
        12 * np.quantile(rows.jitter, 0.5, axis=1, weights=counts, method="inverted_cdf")
    )


def _jitter(rows: Data, steps: Any) -> Any:
    return steps[:, None] ** 2 / 12 + namespace(rows).zeros_like(rows.x.T)


def _recorded(draws: Data, steps: Any, limits: Any) -> Data:
    """Read as the data was, whose other fields `draws` still has."""
    rows = censored(draws.replace(ends=None, jitter=None), limits)
    if draws.jitter is not None:
        return rows.replace(jitter=_jitter(rows, steps) * ~rows.is_interval)
    return rows if draws.rounding is None else binned(rows)


@functools.cache
def _resampled(n: int) -> Callable[[Data, PRNGKeyArray], Data]:
    def resampled(rows: Data, key: PRNGKeyArray) -> Data:
        through = jnp.cumsum(rows.weight)
        chosen = jnp.searchsorted(through, through[-1] * jax.random.uniform(key, (n,)))
        return rows.replace(weight=jnp.zeros_like(through).at[chosen].add(1))

    return resampled


def _simulated(given: tuple[Data, Mixture, Array, Array, Any], key: PRNGKeyArray) -> Data:
    template, mixture, origins, steps, limits = given
    draws, _ = densities.draw(mixture, template, key)
    draws = jnp.where(steps > 0, origins + steps * jnp.round((draws - origins) / steps), draws)
    draws = jnp.where(jnp.isnan(template.x), jnp.nan, draws)
    return _recorded(template.with_x(draws), steps, limits)


def _keyed(form: Form, n: int, one: Any, given: Any, entropy: tuple[int, ...]) -> Recipe:
    """Replicate i is `one(given, key i)`, wherever it is drawn and in whatever company."""
    words, draw = np.random.SeedSequence(entropy).generate_state(2), _for_each_key(one)
    block = int(np.clip(_HOST_BLOCK_CELLS // (n * sum(form.widths)), 1, _MOST_IN_BLOCK))

    def arguments(replicates: range) -> Any:
        return given, words, np.uint32(replicates.start)

    def on_host(replicates: range) -> list[Data]:
        with in_float64():
            blocks = [draw(arguments(range(i, i)), block) for i in replicates[::block]]
        return [data for each in jax.device_get(blocks) for data in unstacked(each)][
            : len(replicates)
        ]

    return Recipe(form, n, draw, arguments, on_host, entropy)


@functools.cache
def _for_each_key(one: Callable[[Any, PRNGKeyArray], Data]) -> Callable[[Any, int], Data]:
    def draw(arguments: Any, count: int) -> Data:
        given, words, first = arguments
        key = jax.random.wrap_key_data(words, impl="threefry2x32")
        numbers = first + jnp.arange(count, dtype=first.dtype)
        return jax.vmap(lambda i: one(given, jax.random.fold_in(key, i)))(numbers)

    return jax.jit(draw, static_argnums=1)


def _histogram(
    rows: Data, chances: Float[np.ndarray, " rows"], n: int, entropy: tuple[int, ...]
) -> Recipe:
    """NumPy draws the few counts, whatever their total, far faster than JAX can."""

    def arguments(replicates: range) -> tuple[Data, np.ndarray]:
        counts = [np.random.default_rng((*entropy, i)).multinomial(n, chances) for i in replicates]
        return rows, np.array(counts, float)

    def on_host(replicates: range) -> list[Data]:
        return [rows.replace(weight=counts) for counts in arguments(replicates)[1]]

    return Recipe(form_of(rows), len(rows), _counted, arguments, on_host, entropy)


def _counted(arguments: tuple[Data, Array], count: int) -> Data:
    rows, counts = arguments
    return jax.vmap(lambda weight: rows.replace(weight=weight))(counts)


def _unrounded(mixture: Mixture, steps: Float[np.ndarray, " p"], rows: Data) -> Mixture:
    """Gaussians whose draws, once rounded, have the covariance that gave the fit. The plain
    likelihood's estimate includes the variance of rounding, and the averaged one's does twice.
    """
    if not isinstance(mixture.family, Gaussian) or rows.jitter is None or not steps.any():
        return mixture
    fitted, cells = mixture.covariance.reshape(mixture.k, mixture.p, mixture.p), steps**2 / 12
    recorded, averaged = fitted, cells * bool(rows.averaged)
    if rows.sheppard is not None:
        recorded, averaged = sheppard.scatter_behind(fitted, rows.sheppard), cells - rows.sheppard
    before = recorded - np.diag(averaged + cells)
    # Sheppard's correction fails for a component that is not much wider than a step.
    is_wide = np.linalg.eigvalsh(before - np.diag(cells))[:, :1, None] > 0
    others = {name: v for name, v in mixture.parameters.items() if not name.startswith("scale")}
    return Mixture(mixture.family, **others, covariance=np.where(is_wide, before, fitted))

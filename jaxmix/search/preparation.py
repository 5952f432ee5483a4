"""From sorted rows to a problem: standardise them, and work out what every stage needs."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxmix import linalg
from jaxmix.bounds import Box
from jaxmix.families.model import Model, Named, Units
from jaxmix.observations import Data
from jaxmix.search import coreset, footprint, gating
from jaxmix.search.ordering import response_order
from jaxmix.search.problem import Options, Problem, Search
from jaxmix.solvers.loop import Theta
from jaxmix.tracing import varying_like
from jaxmix_kernels import einsum

_FARTHEST = 1e12
"""For a standardised start: its square must not overflow float32."""


class Origin(NamedTuple):
    """What it takes to report a problem's fits in the terms of the data."""

    units: Units
    box: Box
    log_jacobian: Float[Array, ""]
    is_valid: Bool[Array, ""]
    feasible: Bool[Array, "*variants max_k"]
    n: Float[Array, ""]
    root: Float[Array, "p p"] | None
    """If the standardised columns were also whitened, their correlation's Cholesky factor."""
    places: Int[Array, " p"] | None
    """If the responses were put in an order of their own, where each of the data's now is."""


def prepare(search: Search, data: Data, options: Options) -> tuple[Origin, Problem]:
    """`data` is as `ordering.in_order` leaves it."""
    model, n = search.model, data.weight.sum()
    places = None
    if model.is_exchangeable and not search.is_local:
        order = response_order(lax.stop_gradient(data))
        data, options = data.reordered(order), _reordered(model, options, order)
        places = order.argsort()
    rows = jnp.minimum(coreset.is_distinct(data).sum(dtype=n.dtype), n)
    units, log_jacobian, is_valid = _units(model, data)
    is_valid &= model.supports(data)
    needed = np.array([each.rows_needed(search.orders) for each in model.variants or [model]])
    feasible = is_valid & (rows >= (needed if model.variants else needed[0]))
    feasible &= model.is_identified(search.orders, data)
    if data.labels is not None:
        feasible &= search.orders > data.labels.max()
    if options.box.min_weight is not None:
        feasible &= search.orders.astype(n.dtype) * options.box.min_weight <= 1

    data = _in_units(data, units).replace(thinning=jnp.ones_like(n))
    root = None
    if _is_whitened(search, data, options):
        correlation = einsum("an,bn->ab", data.values * data.weight, data.values) / n
        root = linalg.cholesky(linalg.padded(correlation))
        data = data.replace(values=linalg.matmul(linalg.invert_lower(root), data.values))
        log_jacobian += n * jnp.log(linalg.diagonal(root)).sum()
    key = jax.random.wrap_key_data(options.seed, impl="threefry2x32")
    levels = coreset.levels(model, data, search.max_k)
    context = model.context(data, units, options.box, key)
    coarse = lax.stop_gradient(levels[0])
    given = [_first_start(search, coarse, *lax.stop_gradient((data, context)))] * 2
    if options.init is not None:
        theta = standardised(search, options.init, units).clip(-_FARTHEST, _FARTHEST)
        theta = gating.beside_noise(theta, model.form)
        given[1] = jnp.pad(theta, ((0, search.max_k - len(theta)), (0, 0)))
    strengths = [each.strength for each in model.variants]
    problem = Problem(
        levels,
        n,
        feasible,
        options._replace(init=None),
        context,
        search.objective.setting(options.setting, data, units),
        jnp.stack(given),
        jnp.asarray(strengths, n.dtype) if strengths else None,
    )
    origin = Origin(units, options.box, log_jacobian, is_valid, feasible, n, root, places)
    return origin, varying_like(options.seed[0] + n, problem)


def _reordered(model: Model, options: Options, responses: Int[Array, " p"]) -> Options:
    box, init = options.box, options.init
    if box.loc is not None:
        box = box._replace(loc=jnp.asarray(box.loc)[:, responses])
    return options._replace(box=box, init=init and model.reordered(init, responses))


def _first_start(search: Search, coarse: Data, data: Data, context: Any) -> Theta:
    """One component; or with labels, one for each class, which the other rows pull on as if they
    were a single row. That starts a class which has few labelled rows, or none.
    """
    model, k = search.model, search.max_k
    if data.labels is None:
        free = model.start(coarse.weight[None], coarse, context, "xla")
        one = gating.beside_noise(jnp.pad(free, ((0, 0), (search.mixing, 0))), model.form)
        return jnp.pad(one, ((0, k - 1), (0, 0)))
    is_known = data.labels == np.arange(k)[:, None]
    shares = data.weight * (is_known + 1 / data.weight.sum())
    start = functools.partial(model.start, data=data, context=context, layout="xla")
    each = footprint.of_candidate(model, len(data), shares.dtype.itemsize)
    return jnp.pad(search.backend.in_blocks(start, shares, each=each), ((0, 0), (1, 0)))


def standardised(search: Search, named: Named, units: Units) -> Theta:
    """A mixture's parameters as theta."""
    log_weight = jnp.log(jnp.maximum(named["weights"], 1e-30))[:, None]
    logits = named.get("gate", jnp.pad(log_weight, ((0, 0), (0, search.mixing - 1))))
    return rescaled(search, jnp.hstack([logits, search.model.free(named)]), units.inverse)


def rescaled(search: Search, theta: Theta, units: Units) -> Theta:
    """The same mixture of centre + unit × (each column)."""
    intercept, slopes, free = jnp.split(theta, [1, search.mixing], axis=1)
    centre, unit = (part[len(part) - slopes.shape[1] :] for part in units)
    intercept -= (slopes / unit * centre).sum(1, keepdims=True)
    return jnp.hstack([intercept, slopes / unit, search.model.rescaled(free, units)])


def _is_whitened(search: Search, data: Data, options: Options) -> bool:
    """Where float32 must converge, since it cannot factor the matrices of nearly collinear columns.
    A start or a bound on the locations is in the columns' own terms.
    """
    is_free = options.init is None and options.box.loc is None
    return search.model.scaling == "joint" and is_free and search.dtypes[1] != data.values.dtype


def _in_units(data: Data, units: Units) -> Data:
    centre, unit = (part[: data.widths[0], None] for part in units)
    changes = {
        "values": lambda values: (values - units.centre[:, None]) / units.unit[:, None],
        "ends": lambda ends: (ends - centre) / unit,
        "truncation": lambda ends: (ends - centre.T) / unit.T,
        "jitter": lambda variance: variance / unit**2,
        "sheppard": lambda variance: variance / unit[:, 0] ** 2,
        "rounding": lambda step: step / unit[:, 0],
    }
    return data.replace(
        **{name: jax.tree.map(f, getattr(data, name)) for name, f in changes.items()}
    )


def _units(model: Model, data: Data) -> tuple[Units, Float[Array, ""], Bool[Array, ""]]:
    """Also the log of the Jacobian, and whether the data can be fitted at all. A fit follows its
    data's units exactly, so they need no derivative.
    """
    values, p = lax.stop_gradient(data.values), data.widths[0]
    is_seen = ~jnp.isnan(values)
    weight = is_seen * data.weight
    observed, fixed = weight.sum(1), lax.stop_gradient(weight)
    # Measured from a value of its own, a constant column has a spread of exactly 0.
    first = jnp.nan_to_num(values[:, :1])
    shifted = jnp.where(is_seen, values - first, 0)
    centre = (fixed * shifted).sum(1) / fixed.sum(1)
    spread = jnp.sqrt((fixed * (shifted - centre[:, None]) ** 2).sum(1) / fixed.sum(1))
    is_spread = (spread > 0) & (spread < jnp.inf)
    is_sound = is_spread | (model.may_be_constant & (spread == 0))
    is_valid = is_sound.all() & ((~is_seen).sum(0) <= model.form.missing).all()
    unit = jnp.where(is_spread, spread, 1)
    if model.scaling == "common":
        unit = unit.at[:p].set(unit[:p].max())
    units = Units(first[:, 0] + centre, unit)
    if (is_kept := model.keeps_units).any():
        units = Units(jnp.where(is_kept, 0, units.centre), jnp.where(is_kept, 1, unit))
    log_jacobian = (observed * jnp.log(units.unit))[:p].sum()
    if data.ends is not None:  # An interval's probability has no units, unless it is rounding's.
        step = 0 if data.rounding is None else data.rounding[:, None]
        width = jnp.where((step > 0) & jnp.isfinite(data.ends).all(0), step, 1)
        log_jacobian += (
            data.is_interval * data.weight * jnp.log(width / units.unit[:p, None])
        ).sum()
    return units, log_jacobian, is_valid

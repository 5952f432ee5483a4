"""What a search returns, in the terms of the data."""

import enum
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxmix.families.model import Named, Units
from jaxmix.mixture import Mixture
from jaxmix.search import degeneracy, footprint, gating
from jaxmix.search.preparation import Origin, rescaled
from jaxmix.search.problem import Progress, Search
from jaxmix.solvers.loop import Iterate
from jaxmix.tracing import cast
from jaxmix_kernels import ABSENT


class Status(enum.StrEnum):
    """How a fit ended. The first five have a mixture."""

    CONVERGED = "converged"
    GUARDED = "guarded"
    """The plain likelihood would collapse a component, so this is the penalised fit."""
    REDUNDANT = "redundant"
    """A component is empty, or repeats another: the order below fits as well, ties aside."""
    MAX_ITER = "max_iter"
    PRUNED = "pruned"
    """The criterion could not choose this order, so it was left short of its maximum."""
    INFEASIBLE = "infeasible"
    """The data set has too few rows for this order."""
    INVALID = "invalid"
    """The data set cannot be fitted at all."""
    FAILED = "failed"
    """No start reached a finite likelihood."""

    @property
    def code(self) -> int:
        """What stands for it in an array. Files hold the name, so this may change."""
        return list(Status).index(self)

    @staticmethod
    def names(codes: Any) -> np.ndarray:
        """Those of an array of codes."""
        return np.array([status.value for status in Status])[np.asarray(codes)]


class Solution(NamedTuple):
    """One fit; or with leading axes, those of several orders and data sets.

    Attributes:
        mixture: its components are sorted by location. Past the fit's own order, they have no
            weight. Without a fit, its parameters are NaN, as are `log_likelihood` and `entropy`.
        status: a `Status.code`.
        n: the total weight of the rows that were fitted.
        needs_precision: a component is too narrow, for its distance from the centre of the data,
            to be found reliably. Fit that data set again in float64, with `layout="xla"`.
    """

    mixture: Any
    log_likelihood: Any
    entropy: Any
    status: Any
    n_iter: Any
    n: Any
    needs_precision: Any

    @property
    def converged(self) -> Any:
        return self.status == Status.CONVERGED.code


def report(search: Search, origin: Origin, progress: Progress) -> Solution:
    """With the orders on the leading axis, or after the variants if there are any."""
    if not (count := len(search.model.variants)):
        return _of_orders(search, origin, progress)

    def of_variant(feasible: Array, own: Progress) -> Solution:
        own = own._replace(needs_precision=progress.needs_precision)
        return _of_orders(search, origin._replace(feasible=feasible), own)

    flat = progress._replace(needs_precision=None)  # type: ignore[arg-type]
    each = jax.tree.map(lambda leaf: leaf.reshape(count, -1, *leaf.shape[1:]), flat)
    return search.backend.map(of_variant, origin.feasible, each)


def _of_orders(search: Search, origin: Origin, progress: Progress) -> Solution:
    orders, n = search.asked_orders, origin.n
    live, fits = orders[:, None] >= search.orders, cast(progress.fits, n.dtype)
    exists = jnp.isfinite(fits.objective) & jnp.isfinite(fits.log_likelihood)
    least_mass = 0 if origin.box.min_weight is None else origin.box.min_weight * n
    has_labels = search.model.form.has_labels
    if has_labels:  # A copy would take weight from the rows that are known to be the original's.
        least_mass = jnp.inf
    fits, repeats = _no_worse_than_below(fits, exists, progress.on_ties, orders, least_mass)
    named = jax.vmap(functools.partial(described, search, origin, sort=not has_labels))(fits, live)

    is_idle = (live & (named["weights"] * n < search.objective.least_rows)).any(1)
    conditions = {
        Status.INVALID: jnp.broadcast_to(~origin.is_valid, orders.shape),
        Status.INFEASIBLE: ~origin.feasible[search.min_k - 1 :],
        Status.FAILED: ~exists,
        Status.PRUNED: progress.pruned,
        Status.REDUNDANT: repeats | is_idle | degeneracy.has_empty(fits.mass, live),
        Status.MAX_ITER: ~progress.converged,
        Status.GUARDED: progress.guarded,
    }
    status = jnp.full(orders.shape, Status.CONVERGED.code, jnp.int8)
    for name, applies in reversed(conditions.items()):
        status = jnp.where(applies, name.code, status)
    values = named, fits.log_likelihood - origin.log_jacobian, fits.entropy
    named, log_likelihood, entropy = jax.tree.map(
        lambda leaf: jnp.where(exists, leaf.T, jnp.nan).T, values
    )
    each = (jnp.broadcast_to(value, orders.shape) for value in (n, progress.needs_precision))
    return Solution(
        Mixture.unchecked(search.family, named),
        log_likelihood,
        entropy,
        status,
        fits.steps * exists,
        *each,
    )


def described(search: Search, origin: Origin, fit: Iterate, live: Any, sort: bool = True) -> Named:
    """A Mixture's parameters. Padding copies the first component, with no weight."""
    theta, mass = fit.theta, fit.mass
    if origin.root is not None:
        own = search.model.rescaled(theta[:, 1:], Units(0 * origin.units.centre, origin.root))
        theta = theta.at[:, 1:].set(own)
    logits, free = jnp.split(rescaled(search, theta, origin.units), [search.mixing], axis=1)
    named = search.model.named(free, origin.box)
    if origin.places is not None:
        named = search.model.reordered(named, origin.places)
        free = search.model.free(lax.stop_gradient(named))
    if sort:
        source = _sorted(search, lax.stop_gradient(free), live)
        named, logits, mass = jax.tree.map(lambda leaf: leaf[source], (named, logits, mass))
    if search.mixing == 1:
        return named | {
            "weights": jnp.exp(gating.mixing(logits, live, search.model.form).log_weight)
        }
    gate = (logits - logits[0]).at[:, 0].add(jnp.where(live, 0, ABSENT))
    return named | {"weights": live * mass / (live * mass).sum(), "gate": gate}


def _sorted(search: Search, keys: Float[Array, "k keys"], live: Bool[Array, " k"]) -> Array:
    """An index that sorts the live components by their keys, first key first."""
    components = np.arange(len(keys))
    keys = jnp.column_stack([keys, components.astype(keys.dtype)])
    column = jnp.arange(keys.shape[1])

    def places(own: Float[Array, "block keys"]) -> Array:
        first_less, first_more = (
            jnp.where(differs, column, len(column)).min(-1)
            for differs in (keys < own[:, None], keys > own[:, None])
        )
        return ((first_less < first_more) & live).sum(1)

    place = search.backend.in_blocks(places, keys, each=footprint.of_place(search.model, len(keys)))
    return ((place == components[:, None] * live[:, None]) & live).argmax(1)


def _no_worse_than_below(
    fits: Iterate,
    exists: Bool[Array, " orders"],
    on_ties: Bool[Array, " orders"],
    orders: np.ndarray,
    least_mass: Any,
) -> tuple[Iterate, Bool[Array, " orders"]]:
    """An order that fits worse than a lower one, or better only by lying on ties, becomes that fit,
    with its heaviest component shared among copies.
    """
    own, components = np.arange(len(orders)), np.arange(orders[-1])
    values = jnp.where(exists & ~on_ties, fits.log_likelihood, -jnp.inf)
    best = jnp.where(own <= own[:, None], values, -jnp.inf).argmax(1)
    copies: Any = (own - best + 1).astype(values.dtype)
    repeats = exists & (values < values[best]) & (fits.mass.max(1)[best] >= copies * least_mass)
    source, copies = jnp.where(repeats, best, own), jnp.where(repeats, copies, 1)
    theta, mass = fits.theta[source], fits.mass[source]
    heaviest = mass.argmax(1, keepdims=True)
    is_added = (components >= (orders[0] + source)[:, None]) & (components < orders[:, None])
    index = jnp.where(is_added, heaviest, components)
    parts = jnp.where(index == heaviest, copies[:, None], 1)
    return fits._replace(
        theta=theta[own[:, None], index].at[..., 0].add(-jnp.log(parts)),
        log_likelihood=fits.log_likelihood[source],
        entropy=fits.entropy[source] + mass.max(1) * jnp.log(copies),
        mass=mass[own[:, None], index] / parts,
    ), repeats

"""Replicates that an accelerator draws, sorts and fits. Only their solutions come down."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, Bool

from jaxmix import linalg
from jaxmix.compat import enable_x64
from jaxmix.families.model import Form
from jaxmix.host import devices
from jaxmix.host.batching import Seeds, fit_all, for_each
from jaxmix.host.fitted import Fitted
from jaxmix.host.machine import Machine
from jaxmix.host.policy import Policy
from jaxmix.host.screening import is_plain
from jaxmix.host.subspace import COLLINEAR
from jaxmix.observations import Data
from jaxmix.search.backend import Backend, local_devices, padded
from jaxmix.search.ordering import in_order
from jaxmix.search.plan import Plan
from jaxmix.seeds import as_entropy, spawned
from jaxmix.tables import DataError
from jaxmix_kernels import einsum

# For each device, the most replicates at a time and the most numbers in their data.
_CPU_BATCH, _ACCELERATOR_BATCH = (1024, 2**22), (16_384, 2**25)


class Recipe(NamedTuple):
    """How replicates of n rows are made.

    Attributes:
        draw: (arguments, count) -> that many data sets, in JAX; None if only the host can draw.
            With `Data.averaged` set they count as screened.
        arguments: those that make some consecutive replicates.
        on_host: the same replicates, as NumPy.
        entropy: sets these replicates' start draws apart from those of other recipes.
    """

    form: Form
    n: int
    draw: Callable[[Any, int], Data] | None
    arguments: Callable[[range], Any]
    on_host: Callable[[range], Sequence[Data | DataError]]
    entropy: tuple[int, ...] = ()

    def seeds(self, plan: Plan, replicates: range) -> Seeds:
        """Each has its own, since shared starts would tie the replicates' errors together."""
        return spawned((*as_entropy(plan.seed), *self.entropy), replicates)


def fit_replicates(recipe: Recipe, replicates: range, plan: Plan) -> Fitted:
    """The few that need the host's screening, or more precision, go the host's way. So do all on
    a CPU, where NumPy sorts far faster than XLA, and on a device that cannot draw in float64. A
    setting that is a function of n also needs the host, which alone knows the rows that count.
    """
    machine, seeds = Machine(plan, len(replicates)), recipe.seeds(plan, replicates)
    can_draw = machine.backend.has_float64 and not machine.backend.in_turn
    if recipe.draw is None or not can_draw or callable(plan.estimator.setting):
        return fit_all(recipe.on_host(replicates), plan, seeds)

    widths, capacity = recipe.form.widths, machine.backend.capacity(recipe.n)
    fitted, options = Fitted.blank(plan, widths, len(replicates)), plan.numbers(widths, np.float64)
    search = machine.search(recipe.form)
    placement = machine.place(recipe.form, capacity, len(replicates), machine.memory)
    split = placement.sharding()
    shared = (
        NamedSharding(split.mesh, PartitionSpec()) if isinstance(split, NamedSharding) else split
    )
    draw = _drawing(recipe.draw, placement.sets, capacity, Policy.of(plan, widths), split)
    for first in range(0, len(replicates), placement.sets):
        where = np.arange(first, min(first + placement.sets, len(replicates)))
        start = replicates.start + first
        given = recipe.arguments(range(start, start + placement.sets))
        settings = placement.settings(
            for_each(options, np.full(len(where), recipe.n), seeds[where])
        )
        given, settings = devices.upload((given, settings), (shared, split))
        try:
            with enable_x64(True):
                data, is_ready = draw(given)
            found, is_ready = devices.download((placement.run(search, data, *settings), is_ready))
        except jax.errors.JaxRuntimeError as error:
            if not devices.is_exhausted(error):
                raise
            return fit_all(recipe.on_host(replicates), plan, seeds)  # That halves its batches.
        fitted.put(where, found)
        if len(others := np.flatnonzero((~is_ready | found.needs_precision[:, 0])[: len(where)])):
            again = fit_all(_downloaded(data, others), plan, seeds[where[others]])
            fitted.put(where[others], again.solutions)
            # Only now, since those solutions already count their atoms.
            fitted.findings |= {int(where[others[i]]): each for i, each in again.findings.items()}
    return fitted


def batch_size(cells: int) -> int:
    """The replicates of this size to take at a time, so that memory does not grow with a job."""
    found = local_devices()
    most, most_cells = _CPU_BATCH if Backend.of(found[0]).in_turn else _ACCELERATOR_BATCH
    return len(found) * min(most, max(most_cells // cells, 2))


def unstacked(batch: Data) -> list[Data]:
    leaves, structure = jax.tree.flatten(batch)
    return [jax.tree.unflatten(structure, each) for each in zip(*leaves, strict=True)]


@functools.lru_cache(maxsize=64)
def _drawing(
    draw: Callable[[Any, int], Data], sets: int, capacity: int, policy: Policy, sharding: Any
) -> Callable[[Any], tuple[Data, Bool[Array, " sets"]]]:
    def one(capacity: int, data: Data) -> tuple[Data, Bool[Array, ""]]:
        is_ready = (
            jnp.array(True) if data.averaged is not None else _needs_no_screening(data, policy)
        )
        return in_order(data, capacity), is_ready

    def many(given: Any) -> tuple[Data, Bool[Array, " sets"]]:
        batch = draw(given, sets)
        # A sampler need not give n rows.
        return jax.vmap(functools.partial(one, max(capacity, padded(len(batch)))))(batch)

    return jax.jit(many, out_shardings=sharding)


def _needs_no_screening(data: Data, policy: Policy) -> Bool[Array, ""]:
    """Whether screening is sure to leave unweighted rows as they are."""
    (p, covariates, _), ascending = data.widths, jnp.sort(data.values)
    is_ready = is_plain(
        ascending[:p], p + covariates + 1, policy.reads_ties, policy.sets_aside
    ).all()
    is_ready &= is_plain(ascending[p:], 0, reads_ties=False, sets_aside=False).all()
    if len(data.values) == 1:
        return is_ready
    centred = data.values - data.values.mean(1, keepdims=True)
    centred /= jnp.linalg.norm(centred, axis=1, keepdims=True)
    root = linalg.cholesky(einsum("an,bn->ab", centred, centred))
    is_ready &= (linalg.diagonal(root) ** 2 > 1e3 * COLLINEAR).all()
    if p == 1 or not policy.sets_aside:
        return is_ready
    white = linalg.matmul(linalg.invert_lower(root)[:p, :p], centred[:p])
    across = einsum("p,pn->n", white[:, (white**2).sum(0).argmax()], white)
    return is_ready & is_plain(jnp.sort(across), 2, reads_ties=False, sets_aside=True)


def _downloaded(batch: Data, chosen: np.ndarray) -> list[Data]:
    """Their number is rounded up, so that few programs are compiled to gather them."""
    rows = np.resize(chosen, 4 ** int(np.ceil(np.log2(len(chosen)) / 2)))
    with enable_x64(True):
        return unstacked(devices.download(devices.taken(batch, rows)))[: len(chosen)]

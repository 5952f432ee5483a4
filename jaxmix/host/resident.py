"""Data sets that an accelerator draws, sorts, checks and fits. Only their solutions come down."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, Bool

from jaxmix.compat import enable_x64
from jaxmix.families.model import Form
from jaxmix.host import devices
from jaxmix.host.batching import Seeds, fit_all, for_each
from jaxmix.host.fitted import Fitted
from jaxmix.host.inputs import Stack
from jaxmix.host.machine import Machine
from jaxmix.host.plain import is_plain
from jaxmix.host.policy import Policy
from jaxmix.host.ties import is_untied
from jaxmix.observations import Data
from jaxmix.search.backend import Backend, local_devices, padded
from jaxmix.search.ordering import in_order
from jaxmix.search.plan import Plan
from jaxmix.seeds import as_entropy, spawned
from jaxmix.tables import DataError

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
    seeds = recipe.seeds(plan, replicates)
    return _on_device(recipe, replicates, plan, seeds) or fit_all(
        recipe.on_host(replicates), plan, seeds
    )


def fit_stack(stack: Stack, plan: Plan) -> Fitted:
    """`fit_all`, with an accelerator doing the sorting and the checks. Discrete or rounded data, to
    judge by the first data set, is better merged on the host.
    """

    def arguments(span: range) -> Data:
        is_inside = span.stop <= len(stack)
        return stack[
            slice(span.start, span.stop) if is_inside else np.minimum(span, len(stack) - 1)
        ]

    first, found = stack[0], None
    is_continuous = (
        Policy.of(plan, first.widths).reads_ties and is_untied(np.sort(first.values)).all()
    )
    if is_continuous and not plan.truncation:
        recipe = Recipe(Form(first.widths), len(first), _as_given, arguments, lambda _: stack)
        found = _on_device(recipe, range(len(stack)), plan, None, stack)
    return found or fit_all(stack, plan)


def _on_device(
    recipe: Recipe, replicates: range, plan: Plan, seeds: Seeds | None, stack: Stack | None = None
) -> Fitted | None:
    """The few that need the host's screening, or more precision, go the host's way.

    None if all must: on a CPU, where NumPy sorts far faster than XLA; on a device that cannot draw
    in float64, or runs out of memory; and for a setting that is a function of n, since only the
    host knows the rows that count.
    """
    machine = Machine(plan, len(replicates))
    can_draw = machine.backend.has_float64 and not machine.backend.in_turn
    if recipe.draw is None or not can_draw or callable(plan.estimator.setting):
        return None

    widths, capacity = recipe.form.widths, machine.backend.capacity(recipe.n)
    fitted, options = Fitted.blank(plan, widths, len(replicates)), plan.numbers(widths, np.float64)
    search = machine.search(recipe.form)
    placement = machine.place(recipe.form, capacity, len(replicates), machine.memory)
    split = shared = placement.sharding()
    if isinstance(split, NamedSharding) and stack is None:
        shared = NamedSharding(split.mesh, PartitionSpec())
    draw = _drawing(recipe.draw, placement.sets, capacity, Policy.of(plan, widths), split)
    for first in range(0, len(replicates), placement.sets):
        where = np.arange(first, min(first + placement.sets, len(replicates)))
        start, own = replicates.start + first, None if seeds is None else seeds[where]
        given = recipe.arguments(range(start, start + placement.sets))
        settings = placement.settings(for_each(options, np.full(len(where), recipe.n), own))
        given, settings = devices.upload((given, settings), (shared, split))
        try:
            with enable_x64(True):
                data, is_ready = draw(given)
            found, is_ready = devices.download((placement.run(search, data, *settings), is_ready))
        except jax.errors.JaxRuntimeError as error:
            if not devices.is_exhausted(error):
                raise
            return None
        fitted.put(where, found)
        is_open = ~is_ready | found.needs_precision[:, 0]
        if stack is not None:  # A user is told why an order has no fit.
            is_open |= np.isnan(found.log_likelihood).any(1)
        if len(others := np.flatnonzero(is_open[: len(where)])):
            datasets = (
                _downloaded(data, others) if stack is None else [stack[i] for i in where[others]]
            )
            fitted.take_over(
                where[others], fit_all(datasets, plan, None if own is None else own[others])
            )
    return fitted


def _as_given(batch: Data, count: int) -> Data:
    return batch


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
        is_ready = jnp.array(True) if data.averaged is not None else is_plain(data, policy)
        return in_order(data, capacity), is_ready

    def many(given: Any) -> tuple[Data, Bool[Array, " sets"]]:
        batch = draw(given, sets)
        # A sampler need not give n rows.
        return jax.vmap(functools.partial(one, max(capacity, padded(len(batch)))))(batch)

    return jax.jit(many, out_shardings=sharding)


def _downloaded(batch: Data, chosen: np.ndarray) -> list[Data]:
    """Their number is rounded up, so that few programs are compiled to gather them."""
    rows = np.resize(chosen, 4 ** int(np.ceil(np.log2(len(chosen)) / 2)))
    with enable_x64(True):
        return unstacked(devices.download(devices.taken(batch, rows)))[: len(chosen)]

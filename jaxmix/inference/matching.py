"""Undo label switching: pair the components of two mixtures by the rows that they claim.

A posterior depends on all of a component's parameters, and has no units. So this parts components
with equal means, and lines that cross, with no need to weigh one parameter against another.
"""

import dataclasses
import functools
import operator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.optimize import linear_sum_assignment

from jaxmix.mixture import Mixture, densities
from jaxmix.mixture.evaluation import in_float64, most_missing
from jaxmix.observations import Data
from jaxmix_kernels import einsum

_PROBES_PER_COMPONENT = 128
_BLOCK_CELLS = 2**20


@dataclasses.dataclass(frozen=True)
class Matcher:
    reference: Mixture
    probes: Data
    """Rows of the data."""
    claims: Float[np.ndarray, "probes k"]
    """The root of the reference mixture's posterior at each."""

    @staticmethod
    def of(reference: Mixture, rows: Data, rng: np.random.Generator) -> "Matcher":
        """Each component gets as many probes, so that a small one is matched as surely."""
        posterior = reference.predict_proba(rows.x, **rows.given)
        masses = posterior.T * rows.counts + np.finfo(float).tiny
        chosen = np.concatenate(
            [rng.choice(len(mass), _PROBES_PER_COMPONENT, p=mass / mass.sum()) for mass in masses]
        )
        probes = Data.of(rows.x, **rows.given).take(chosen)
        return Matcher(reference, probes, np.sqrt(posterior[chosen]))

    def orders(self, mixtures: Mixture) -> Int[np.ndarray, "mixtures k"]:
        """For each of a stack, the counterpart of each reference component, by least total
        Hellinger distance.
        """
        count, missing = len(mixtures.weights), most_missing(self.probes)
        size = min(128, 1 + _BLOCK_CELLS // (mixtures.k * self.probes.values.size))
        overlaps: list[np.ndarray] = []
        for start in range(0, count, size):
            # The last block repeats mixtures, so that all share one compiled program.
            rows = np.arange(start, start + size) % count
            block = jax.tree.map(operator.itemgetter(rows), mixtures)
            with in_float64():
                overlaps += list(np.asarray(_overlaps(block, self.probes, self.claims, missing)))
        orders = [linear_sum_assignment(each, maximize=True)[1] for each in overlaps[:count]]
        return np.array(orders, int).reshape(count, mixtures.k)

    def parameters(self, mixtures: Mixture) -> dict[str, np.ndarray]:
        """The estimated ones of a stack of mixtures, in the reference's order."""
        orders = self.orders(mixtures)
        index = np.arange(len(orders))[:, None], orders
        matched = {name: value[index] for name, value in mixtures.estimated.items()}
        if "gate" in matched:  # It is relative to the first component.
            matched["gate"] -= matched["gate"][:, :1].copy()
        return self.reference.family.unwrapped(matched, self.reference.components)


@functools.partial(jax.jit, static_argnums=3)
def _overlaps(
    mixtures: Mixture, probes: Data, claims: Array, missing: int
) -> Float[Array, "mixtures k k"]:
    posteriors = jax.vmap(lambda mixture: densities.posterior(mixture, probes, missing))(mixtures)
    return einsum("na,mnb->mab", claims, jnp.sqrt(posteriors))

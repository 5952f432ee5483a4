"""The guarded log-likelihood of any family: its model's E-step and M-step, and the weights'."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp

from jaxmix.families.model import TINY_MASS
from jaxmix.search import gating
from jaxmix.search.problem import Objective, Target
from jaxmix.solvers.loop import Evaluation, Iterate, Theta


@dataclasses.dataclass(frozen=True)
class Likelihood(Objective):
    is_likelihood: ClassVar[bool] = True

    def evaluate(self, theta: Theta, target: Target, gradient: bool) -> Evaluation:
        model, under, min_weight = target.model, target.under, target.problem.options.box.min_weight
        live, columns = under.live[:, None], [theta.shape[1] - model.size]
        logits, free = jnp.split(theta, columns, axis=1)
        mixing = gating.mixing(logits, under.live, model.form)
        found = target.over_data(
            lambda data, under, mixing, free: model.statistics(mixing, free, data, under),
            mixing,
            free,
        )
        weights, by_logits = gating.update(
            logits, mixing, found, under, min_weight, target.problem.n
        )
        own = model.update(free, found, under)

        # An empty component keeps its place, so that it can take rows again.
        moved = jnp.where(found.mass[:, None] > TINY_MASS, own.proposal, free)
        objective = found.log_likelihood + weights.penalty + own.penalty
        evaluation = Evaluation(
            Iterate(theta, objective, found.log_likelihood, found.entropy, found.mass),
            jnp.where(live, jnp.hstack([weights.proposal, moved]), theta),
            jnp.hstack([weights.metric, own.metric]),
        )
        if not gradient:
            return evaluation

        def project(theta: Theta) -> Theta:
            logits, free = jnp.split(theta, columns, axis=1)
            parts = gating.project(logits, under.live, min_weight), model.project(free, under)
            return jnp.where(live, jnp.hstack(parts), 0)

        slope = jnp.hstack([by_logits, model.gradient(free, found, under)])
        return evaluation._replace(gradient=jnp.where(live, slope, 0), project=project)

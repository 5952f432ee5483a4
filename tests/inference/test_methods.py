"""What a result's methods hand to criteria and to inference."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxmix as jm

pytestmark = pytest.mark.slow

X = jm.Mixture(jm.Gaussian(), [0.2, 0.8], [0, 8], [1, 1]).sample(100, seed=0)


class NoSmallComponent(jm.BIC):
    least: float = 0.0

    def score(self, evidence):
        is_small = (evidence.parameters["weights"] < self.least).any(-1)
        return jnp.where(is_small, jnp.inf, super().score(evidence))


@pytest.mark.parametrize(("least", "k"), [(0.1, 2), (0.3, 1)])
def test_a_criterion_sees_the_parameters(least, k):
    options = {"criterion": NoSmallComponent(least), "max_k": 3}
    assert jm.select(X, **options).k == jm.select_many([X], **options)[0].k == k
    assert jm.core.select(X, key=0, **options).k == k


def test_the_methods_lead_to_inference():
    many = jm.select_many([X, X], max_k=3)
    assert many.lrt(19, k=1).p_values.tolist() == [[0.05], [0.05]]
    best = many[0].best
    w = best.mixture.weights[0]  # The clusters are so far apart that it is a binomial share.
    errors = best.information(level=0.9).standard_errors["weights"]
    np.testing.assert_allclose(errors, np.sqrt(w * (1 - w) / 100), rtol=0.01)

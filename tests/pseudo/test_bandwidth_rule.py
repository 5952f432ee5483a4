"""A bandwidth that is a function of n."""

import math

import numpy as np
import pytest

import jaxmix as jm
from jaxmix.compat import enable_x64
from jaxmix.studies.design import Design
from jaxmix.studies.manifest import Manifest

PAIR = jm.Mixture(jm.Gaussian(), [0.4, 0.6], [0, 3], [1, 0.7])
X = PAIR.sample(100, seed=0)


def rule(n):
    return 5 / math.sqrt(n)


@pytest.mark.slow
def test_l2_weights_take_it():
    by_rule, by_number = (jm.l2_weights(X, PAIR.loc, PAIR.scale, h) for h in (rule, 0.5))
    np.testing.assert_array_equal(by_rule, by_number)
    with pytest.raises(ValueError, match=r"bandwidth\(100\) must be a positive"):
        jm.l2_weights(X, PAIR.loc, PAIR.scale, lambda n: -1)


@pytest.mark.slow
def test_each_data_set_gets_the_value_for_the_rows_that_are_fitted(tmp_path):
    fits = jm.fit_many([X, np.r_[X[:81], np.nan, 1e9]], 2, estimator=jm.PseudoLikelihood(rule))
    for fit, n in zip(fits, (100, 81), strict=True):
        expected = jm.l2_weights(X[:n], fit.mixture.loc, fit.mixture.scale, 5 / n**0.5)
        np.testing.assert_allclose(fit.mixture.weights, expected, rtol=1e-7)

    def study(estimator):
        return jm.study(PAIR, [81, 100], 3, k=2, estimator=estimator, out=tmp_path)

    for n in 81, 100:
        by_rule, by_number = (
            study(jm.PseudoLikelihood(h)).evidence(n).log_likelihoods for h in (rule, rule(n))
        )
        np.testing.assert_allclose(by_rule, by_number)
    assert "PseudoLikelihood(bandwidth=rule)" in set(jm.load(tmp_path).fits().estimator)


def test_a_folder_knows_a_rule_by_its_values_too():
    scope = {"c": 1}
    options = {"estimator": jm.MinimumL2(eval("lambda n: c / n", scope))}
    stored = Design.of(PAIR, 100, 0, options).description()
    scope["c"] = 2
    with pytest.raises(ValueError, match=r"bandwidth\(100\) is 0.01, not 0.02"):
        Manifest(**stored).numbers(Design.of(PAIR, 100, 0, options).description(), "folder")


@pytest.mark.slow
def test_the_pure_layer_traces_it():
    with enable_x64(True):
        estimator = jm.PseudoLikelihood(lambda n: 5 * n**-0.5)
        found = jm.core.fit(X, 2, key=0, estimator=estimator, init=PAIR).mixture
    np.testing.assert_allclose(found.weights, jm.l2_weights(X, found.loc, found.scale, 0.5), 1e-7)

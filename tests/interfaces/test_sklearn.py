import numpy as np
import pytest
from scipy import stats
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import jaxmix as jm
from jaxmix.sklearn import MixtureClassifier, MixtureModel

slow = pytest.mark.slow


@slow
@pytest.mark.parametrize(
    "structure", ["full", *(pytest.param(s, marks=slow) for s in ("tied", "diag", "spherical"))]
)
def test_it_agrees_with_gaussian_mixture(structure, faithful):
    ours = MixtureModel(2, covariance_type=structure, tol=1e-9).fit(faithful)
    start = {"means_init": [[2, 55], [4, 80]], "tol": 1e-12, "reg_covar": 0, "random_state": 0}
    theirs = GaussianMixture(2, covariance_type=structure, **start).fit(faithful)
    for name in "weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_":
        assert getattr(ours, name) == pytest.approx(getattr(theirs, name), rel=1e-3), name
    for name in "score", "bic", "aic":
        assert getattr(ours, name)(faithful) == pytest.approx(getattr(theirs, name)(faithful))
    assert ours.lower_bound_ == pytest.approx(theirs.lower_bound_)
    assert ours.converged_
    assert (ours.predict(faithful) == theirs.predict(faithful)).all()


def test_it_chooses_k_in_a_pipeline(faithful):
    model = MixtureModel(max_components=3, criterion=jm.BIC())
    labels = make_pipeline(StandardScaler(), model).fit_predict(faithful[["waiting"]])
    assert model.n_components_ == 2
    assert labels.tolist() == (faithful["waiting"] > 66.5).tolist()
    assert model.covariances_.shape == (2, 1, 1)
    draws, components = model.sample(4000)
    assert draws.shape == (4000, 1)
    assert np.mean(components) == pytest.approx(0.64, abs=0.03)


@pytest.mark.parametrize("name", ["family", "covariance_type", "criterion"])
def test_a_bad_option_is_named(name, faithful):
    with pytest.raises((ValueError, TypeError), match=f"{name} must be"):
        MixtureModel(**{name: "other"}).fit(faithful)


@slow
def test_scikit_learns_estimator_checks():
    check_estimator(MixtureModel(), on_skip=None)


@slow
def test_the_classifier_nears_bayess_rule_where_no_line_can():
    """Each class is two opposite corners of a square. A third column is constant in one class, and
    a fourth in both.
    """
    rng = np.random.default_rng(0)
    corners = rng.choice([-2.5, 2.5], (1600, 2))
    y = np.where(corners.prod(1) > 0, "same", "other")
    x = np.c_[rng.normal(corners), (y == "same") & (rng.random(1600) < 0.02), np.ones(1600)]
    model = MixtureClassifier(max_components=3).fit(x[:800], y[:800])
    assert model.features_.tolist() == [0, 1, 2]
    wrong = stats.norm.sf(2.5)
    assert model.score(x[800:], y[800:]) > 1 - 2 * wrong * (1 - wrong) - 0.02
    np.testing.assert_allclose(model.predict_proba([[np.nan] * 4])[0], model.class_prior_)

import collections

import jax
import numpy as np
import pytest

import jaxmix as jm
from jaxmix.host import batching, devices

RNG = np.random.default_rng(5)
DATA = [RNG.normal(size=n) + 7 * RNG.integers(k, size=n) for n, k in [(90, 1), (400, 2), (1200, 3)]]


def test_a_result_does_not_depend_on_its_batch():
    alone = [jm.select(x).log_likelihoods for x in DATA]
    crowd = jm.select_many([*RNG.normal(size=(40, 90)), *DATA[::-1]])
    np.testing.assert_array_equal(crowd.log_likelihoods[:-4:-1], alone)
    assert crowd.k[-3:].tolist() == [3, 2, 1]


@pytest.mark.slow
def test_a_small_memory_budget_gives_the_same_results():
    roomy, tight = (jm.select_many(DATA, memory=memory) for memory in (None, 1))
    np.testing.assert_allclose(tight.log_likelihoods, roomy.log_likelihoods, rtol=1e-9)


def test_bad_data_sets_spoil_nothing():
    bad = [np.r_[DATA[0], np.inf], [], [np.nan] * 5, ["a", "b"], [3.0] * 9, np.eye(2)]
    many = jm.select_many([DATA[0], *bad, DATA[1], DATA[2]])
    assert many.k.tolist() == [1, *[0] * len(bad), 2, 3]
    assert set(many.status[1:-2]) == {"invalid"}
    causes = ["infinity", "no rows", "no rows", "not a number", "constant", "columns"]
    assert all(cause in many[i].reason for i, cause in enumerate(causes, 1))
    np.testing.assert_array_equal(many[-1].scores, jm.select(DATA[2]).scores)
    assert "infinity" in repr(many)


def test_keys_are_kept_and_criteria_need_no_refit():
    weights = {key: np.full(len(x), 1) for key, x in zip("cba", DATA[::-1], strict=True)}
    many = jm.select_many(dict(zip("abc", DATA, strict=True)), sample_weight=weights)
    assert (many.keys(), many["c"].k) == (("a", "b", "c"), 3)
    harsh = jm.BIC(alpha=lambda k, dim: 1000 * k)
    assert many.choose(harsh).k.tolist() == [1, 1, 1]
    assert many["c"].choose(harsh).k == 1


@pytest.mark.slow
def test_a_groupby_is_a_batch():
    groups = jm.data.load("iris").assign(count=2).groupby("label")
    many = jm.select_many(groups["Petal.Length"], sample_weight=groups["count"])
    assert (many.keys(), many.n.tolist()) == (("setosa", "versicolor", "virginica"), [100] * 3)
    with pytest.raises(ValueError, match="one entry for each of the 3"):
        jm.select_many(DATA, sample_weight=np.ones(90))


@pytest.mark.slow
def test_fit_many_and_the_top_of_the_range():
    fits = jm.fit_many(np.stack([DATA[1], DATA[1] + 1]), 2)
    np.testing.assert_allclose(fits.parameters["loc"][1], fits[0].mixture.loc + 1, atol=1e-3)
    result = jm.select(DATA[2], max_k=2)
    assert result.at_max_k
    assert "raise max_k" in repr(result)


@pytest.mark.slow
def test_running_out_of_steps_is_a_status():
    x = RNG.normal(size=1000) + RNG.choice([0, 1.5], 1000)
    fit = jm.fit(x, 2, estimator=jm.EM(tol=1e-9, max_iter=2))
    assert (fit.status, fit.n_iter) == ("max_iter", 2)


@pytest.mark.slow
def test_a_similar_data_set_compiles_nothing():
    jm.select(DATA[1])
    events = []

    def listen(name, *_, **__):
        events.append(name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    jm.select(np.round(DATA[2], 1), seed=3, criterion=jm.AIC(), estimator=jm.EM(tol=0.01))
    assert not events
    jax.jit(lambda x: x + 1)(1)
    assert events


def test_long_work_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr(batching, "_PATIENCE", 0)
    for progress in True, False:
        jm.select_many([DATA[2]] * 20, progress=progress)
        assert ("data sets" in capsys.readouterr().err) == progress


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("acidity", jm.Gaussian()),
        pytest.param("faithful", jm.Gaussian(), marks=pytest.mark.slow),
        pytest.param("acidity", jm.Laplace(), marks=pytest.mark.slow),
        pytest.param("faithful", jm.StudentT(), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_float32_only_devices(pretend, name, family):
    """The tolerances are those that the manual states for a TPU."""
    x = jm.data.load(name) + 1e9
    exact = jm.select(x, family=family)
    pretend(in_turn=True, has_float64=False)
    rough = jm.select(x, family=family)
    assert rough.k == exact.k
    assert rough.best.log_likelihood != exact.best.log_likelihood
    assert rough.best.log_likelihood == pytest.approx(exact.best.log_likelihood, abs=0.01)
    assert rough.best.mixture.log_prob(x).sum() == pytest.approx(
        rough.best.log_likelihood, abs=1e-5 * len(x)
    )


@pytest.mark.slow
@pytest.mark.parametrize("p", [1, 2])
def test_the_accelerator_schedule_finds_the_same_fits(pretend, p):
    datasets = [np.c_[x, RNG.normal(size=len(x))][:, :p] for x in DATA]
    in_turn = jm.select_many(datasets, family=jm.Gaussian(), max_k=3)
    pretend()
    at_once = jm.select_many(datasets, family=jm.Gaussian(), max_k=3)
    assert at_once.k.tolist() == [1, 2, 3]
    np.testing.assert_allclose(at_once.scores.min(1), in_turn.scores.min(1), atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(("n", "p"), [(2_000_000, 1), (200_000, 6)])
@pytest.mark.parametrize("float64", [True, False])
def test_long_data(pretend, n, p, float64):
    pretend(in_turn=True, has_float64=float64)
    x = RNG.normal(size=(n, p)) + 5 * RNG.integers(2, size=(n, 1))
    x[:40] -= 30
    best = jm.select(x, family=jm.Gaussian(), max_k=5).best
    assert best.k == 3
    tolerance = 0.01 if float64 else 1e-5 * n
    assert best.mixture.log_prob(x).sum() == pytest.approx(best.log_likelihood, abs=tolerance)


@pytest.mark.slow
def test_only_the_latest_searches_stay_compiled(monkeypatch):
    """With no limit, a long-lived process runs out of memory mappings, and crashes."""
    jm.select(DATA[1]), jm.select(DATA[1], max_k=2)
    kept = dict(list(devices._programs.items())[-2:])
    monkeypatch.setattr(devices, "_programs", collections.OrderedDict(kept))
    monkeypatch.setattr(devices, "_MOST_SEARCHES", 1)
    jm.select(DATA[1])
    assert [search.max_k for _, search, *_ in devices._programs] == [9]

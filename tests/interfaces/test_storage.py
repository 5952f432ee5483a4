import dataclasses
import datetime
import json
import os
import tracemalloc
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxmix as jm
from jaxmix import storage
from jaxmix.storage import layout, vocabulary

# Written by the first release. Never edit or regenerate these: add a folder for a new version.
VERSION_1 = Path(__file__).with_name("version-1")
VERSION_3 = VERSION_1.with_name("version-3") / "fit.json"


@pytest.fixture
def again(tmp_path):
    def saved_and_loaded(value):
        jm.save(tmp_path / "model.json", value)
        return jm.load(tmp_path / "model.json")

    return saved_and_loaded


def assert_same_mixture(loaded, original):
    assert jax.tree.structure(loaded) == jax.tree.structure(original)
    jax.tree.map(np.testing.assert_array_equal, loaded, original)


@pytest.mark.parametrize(
    "mixture",
    [
        jm.Mixture(jm.Laplace(), [0.1, 0.9], [1e9 + 1 / 3, 1e9], [1e-7, 2]),
        jm.Mixture(jm.StudentT(5, "diagonal"), [1], [[0, 1]], [[1, 2]]),
        jm.Mixture(jm.Gaussian(), [1], [[0, 1]], [1], atoms=[([0.1, 2], 1 / 3), ([0, 0], 0.1)]),
        jm.Mixture(jm.StudentT(), [0.5, 0.5], coef=np.eye(2), scale=1, df=[3, 9], gate=np.eye(2)),
    ],
)
def test_a_mixture_comes_back_exactly(again, mixture):
    assert_same_mixture(again(mixture), mixture)


def test_every_field_of_a_fit_comes_back(again, odd_data):
    fit = jm.select(odd_data, max_k=3).best
    loaded = again(fit)
    assert (len(loaded.atoms), loaded.outliers, loaded.n_dropped) == (1, (215,), 1)
    for name in {field.name for field in dataclasses.fields(fit)} - {"mixture", "source"}:
        assert getattr(loaded, name) == getattr(fit, name), name
    assert_same_mixture(loaded.mixture, fit.mixture)


def test_a_selection_can_be_read_and_chosen_again(again, both, faithful):
    loaded = again(both)
    assert repr(loaded) == repr(both.finished())
    assert loaded.choose(jm.ICL()).scores.tolist() == both.choose(jm.ICL()).scores.tolist()
    swapped = faithful[["waiting", "eruptions"]]
    assert (loaded.best.mixture.predict(swapped) == both.best.mixture.predict(faithful)).all()


def test_a_batch_comes_back_with_its_failures(again, many):
    loaded = again(many)
    assert repr(loaded) == repr(many)
    for name in "k", "n", "orders", "scores", "log_likelihoods", "entropies", "statuses":
        np.testing.assert_array_equal(getattr(loaded, name), getattr(many, name))
    np.testing.assert_equal(loaded.parameters, many.parameters)
    assert "constant" in loaded["flat"].reason
    assert len(again(jm.select_many([], max_k=3))) == 0


def test_a_modest_selection_is_finished_before_it_is_saved(again, monkeypatch):
    pruned = jm.select(np.random.default_rng(0).normal(size=250), max_k=3)
    assert pruned.fits[3].status == "pruned"
    loaded = again(pruned)
    assert loaded.fits[3].status != "pruned"
    assert loaded.choose(jm.SBIC()).scores.tolist() == pruned.choose(jm.SBIC()).scores.tolist()

    monkeypatch.setattr(storage, "MAX_FINISHED_CELLS", 249)
    loaded = again(pruned)
    assert loaded.fits[3].status == "pruned"
    assert loaded.choose(jm.BIC()).k == 1
    with pytest.raises(ValueError, match=r"pruned.*prune=False"):
        loaded.choose(jm.SBIC())


def test_a_loaded_batch_refuses_a_criterion_that_could_choose_a_pruned_order(again):
    loaded = again(jm.select_many(np.random.default_rng(0).normal(size=(2, 250)), max_k=3))
    assert "pruned" in loaded.statuses
    assert loaded.choose(jm.EpsBIC(0.1)).k.tolist() == [1, 1]
    with pytest.raises(ValueError, match=r"pruned.*prune=False"):
        loaded.choose(jm.AIC(a=0.01))


def test_a_file_holds_the_bounds_that_a_fit_ends_on(again, waiting):
    fit = dataclasses.replace(waiting.best, on_bounds={"scale": (0, 1)})
    assert again(fit).on_bounds == {"scale": (0, 1)}


def test_a_batch_past_the_limit_is_neither_saved_nor_loaded(many, tmp_path, monkeypatch):
    jm.save(path := tmp_path / "many.json", many)
    monkeypatch.setattr(layout, "MAX_NUMBERS", 3 * 3 * 3 * 3 - 1)
    for action in lambda: jm.save(path, many), lambda: jm.load(path):
        with pytest.raises(ValueError, match=r"may take 80 numbers.*these take 81"):
            action()


def test_a_long_row_does_not_become_a_vast_matrix(tmp_path):
    jm.save(path := tmp_path / "model.json", jm.Mixture(jm.Gaussian(), [1], [7], [1]))
    path.write_text(path.read_text().replace("[7.0]", str([[0] * 10**5])))
    with pytest.raises(ValueError, match="loc does not match scale_matrix"):
        jm.load(path)


def test_keys_keep_their_types(again):
    keys = ["1", np.int64(1), 2.5, None, ("a", 3), datetime.date(2020, 1, 2), pd.Timestamp("2021")]
    loaded = again(jm.fit_many({key: [1, 1] for key in keys}, 2))
    assert list(loaded.keys()) == keys
    assert all(loaded[key].mixture is None for key in keys)


@pytest.mark.parametrize("kind", [*vocabulary.FAMILIES.values(), *vocabulary.CRITERIA.values()])
def test_every_setting_is_recorded(kind):
    assert {field.name for field in dataclasses.fields(kind.build)} == set(kind.settings)


def test_the_data_is_not_saved(again, tmp_path):
    x = np.random.default_rng(0).normal(size=250)
    loaded = again(jm.select(x, max_k=3))
    text = (tmp_path / "model.json").read_text()
    assert not any(repr(value)[:12] in text for value in x.tolist())
    for needs_data in loaded.bootstrap, loaded.lrt, loaded.best.bootstrap, loaded.plot:
        with pytest.raises(ValueError, match="saved result"):
            needs_data()
    assert len(loaded.plot(x).axes) == 3


def test_code_is_refused_and_the_old_file_stays(waiting, poissons, tmp_path):
    (path := tmp_path / "model.json").write_text("old")
    for value, message in [
        (poissons, "Poisson components: a family of your own"),
        (waiting.choose(jm.BIC(alpha=lambda k, dim: k)), r"result\.choose"),
        (jm.fit_many({frozenset(): [1, 1]}, 2), "key"),
        ({"k": 2}, "Cannot save a dict"),
    ]:
        with pytest.raises(TypeError, match=message):
            jm.save(path, value)
    assert (os.listdir(tmp_path), path.read_text()) == (["model.json"], "old")


def test_saving_keeps_a_files_permissions(waiting, tmp_path):
    (path := tmp_path / "model.json").touch(0o600)
    jm.save(path, waiting)
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:-20], "cut short"),
        (lambda text: "[1, 2]", "not a jaxmix model"),
        (lambda text: "[" * 100_000, "not a jaxmix model"),
        (lambda text: text.replace('"version": 1', '"version": 99'), "version 99.*Upgrade"),
        (lambda text: text.replace('"gaussian"', '"cauchy"'), "damaged.*cauchy"),
        (lambda text: text.replace('"scale": [', '"scale": [-'), "damaged.*positive"),
        (lambda text: text.replace('"k": 2', '"k": 3'), "damaged"),
        (lambda text: text.replace('"eps_bic"', '"nu_bic", "nu": 1000000000000'), "nu must be"),
        (lambda text: text.replace('"orders": [', '"orders": [20000000, '), r"<= 100.*orders"),
        (lambda text: text.replace('"tied": true', '"tied": "no"'), "tied must be"),
        (lambda text: text.replace('"n": 272.0', '"n": "272"'), r"Expected `float`.*\.n`"),
    ],
)
def test_a_bad_file_is_named(tmp_path, spoil, message):
    (tmp_path / "bad.json").write_text(spoil((VERSION_1 / "selection.json").read_text()))
    with pytest.raises(ValueError, match=rf"bad\.json.*{message}"):
        jm.load(tmp_path / "bad.json")


def test_a_batch_is_refused_for_its_orders_before_its_fits_are_parsed(tmp_path):
    text = (VERSION_1 / "selections.json").read_text().replace('"orders": [', '"orders": [200, ')
    text = text.replace('"data_sets": [', f'"data_sets": [{"[0.25, 0.75], " * 1_000_000}')
    (tmp_path / "bad.json").write_text(text)
    load = jm.load
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"<= 100.*orders"):
            load(tmp_path / "bad.json")
        assert tracemalloc.get_traced_memory()[1] < len(text) / 2
    finally:
        tracemalloc.stop()


def test_a_name_that_is_not_unicode_survives(tmp_path):
    """As Python reads a file name or an argument in another encoding."""
    text = (VERSION_1 / "selection.json").read_text().replace('"waiting"', r'"dur\udce9e"')
    (tmp_path / "a.json").write_text(text)
    assert "dur\udce9e" in jm.load(tmp_path / "a.json").best.mixture.names.response


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_has_saved_opens(tmp_path, encoding):
    (tmp_path / "a.json").write_text((VERSION_1 / "selection.json").read_text(), encoding)
    assert jm.load(tmp_path / "a.json").k == jm.load(VERSION_1 / "selection.json").k


@pytest.mark.parametrize(
    "old",
    sorted(VERSION_1.parent.glob("version-*/*.json")),
    ids=lambda path: "/".join(path.parts[-2:]),
)
def test_every_version_opens_whole(old, tmp_path):
    """Saved again, it must still hold all that the old file did."""

    def assert_holds(new, old):
        if isinstance(old, dict):
            # What atoms move has tests of its own, below.
            moved = (
                {"atoms", "n", "log_likelihood", "n_parameters"}
                if "n" in old and old["atoms"]
                else set()
            )
            for name in old.keys() - {"version"} - moved:
                assert_holds(new[name], old[name])
        elif isinstance(old, list):
            for pair in zip(new, old, strict=True):
                assert_holds(*pair)
        else:
            assert new == old

    loaded = jm.load(old)
    assert type(loaded).__name__.lower() == old.stem
    jm.save(new := tmp_path / "new.json", loaded)
    assert_holds(json.loads(new.read_text()), json.loads(old.read_text()))


@pytest.mark.parametrize(
    ("name", "rows", "others"),
    [("version-1/selections", {(6,): 15}, 200), ("version-2/fit", {(0, 3): 12, (2, 2): 8}, 80)],
)
def test_atoms_move_into_an_old_files_mixture(name, rows, others):
    """Both data sets also had an outlier, which the old weights counted."""
    path = VERSION_1.parent / f"{name}.json"
    loaded, written = jm.load(path), []
    json.loads(path.read_text(), object_hook=lambda each: written.append(each) or each)
    old = [each for each in written if each.get("atoms")]
    fits = [loaded] if isinstance(loaded, jm.Fit) else [f for s in loaded for f in s.fits.values()]
    counts = np.array([*rows.values(), others])
    for fit, was in zip([fit for fit in fits if fit.atoms], old, strict=True):
        assert (fit.n, fit.n_parameters) == (counts.sum(), was["n_parameters"] + len(rows))
        gain = counts @ np.log(counts / counts.sum())
        assert fit.log_likelihood == pytest.approx(was["log_likelihood"] + gain, abs=1e-9)
        chances = np.exp(fit.mixture.log_prob(np.array(list(rows))))
        assert chances == pytest.approx(counts[:-1] / counts.sum())
    if isinstance(loaded, jm.Selections):
        np.testing.assert_array_equal(loaded.scores, [each.scores for each in loaded])


def test_an_old_fit_without_a_mixture_keeps_its_atoms(again):
    loaded = jm.load(VERSION_1.with_name("version-2") / "fits.json")
    for fit in loaded["few"], again(loaded)["few"]:
        assert (fit.mixture, fit.n, fit.atoms) == (None, 40, ((0, pytest.approx(15 / 40)),))


def test_version_3_means_what_it_meant(again, tmp_path):
    fit = jm.load(VERSION_3)
    for each in fit, again(fit):
        assert each.blocks == ((0, -1, -np.inf, -1, 30), (1, 0.25, -np.inf, np.inf, 12))
        assert (each.averaged, each.truncation) == (True, ((-np.inf, -3), (4, np.inf)))
        assert each.mixture.log_prob([0, 3]) == pytest.approx(np.log(0.2))
    assert (tmp_path / "model.json").read_text() == VERSION_3.read_text()
    assert "Infinity" not in VERSION_3.read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"column": 1', '"column": 2', "block lies beyond"),
        ('"low": null, "high": -1.0', '"low": 0, "high": -1.0', "not below"),
        ("[null, -3.0]", "[null]", "a low and a high end for each"),
        ('[null, -3.0], "high": [4.0, null]', '[null], "high": [4]', "truncation does not match"),
        ('"value": [0.0, 3.0]', '"value": 0', "atoms needs a value of 2"),
        ('"atoms": []', '"atoms": [{"value": 0, "weight": 0.1}]', "atoms outside its mixture"),
        ('"atoms": [{', '"atoms": [' + '{"value": 0, "weight": 0}, ' * 1000 + "{", "<= 1000"),
        ('"averaged": true, ', "", "lacks 'averaged'"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_findings_are_named(tmp_path, old, new, message):
    (tmp_path / "bad.json").write_text(VERSION_3.read_text().replace(old, new))
    with pytest.raises(ValueError, match=rf"bad\.json is damaged.*{message}"):
        jm.load(tmp_path / "bad.json")


def test_version_2_means_what_it_meant():
    selection = jm.load(VERSION_1.with_name("version-2") / "selections.json")["a"]
    assert (selection.best.on_bounds, selection.fits[5].status) == ({"scale": (0,)}, "pruned")
    np.testing.assert_allclose(selection.best.mixture.loc, [0.5, 14], atol=1e-3)


def test_version_1_means_what_it_meant(faithful):
    selection = jm.load(VERSION_1 / "selection.json")
    selection = selection.by_family[jm.Gaussian(tied=True)]
    assert selection.k == 2
    assert selection.criterion == jm.EpsBIC(0.05, alpha="k^2")
    mclust = -1034.002034
    assert selection.best.log_likelihood == pytest.approx(mclust, abs=0.01)
    assert selection.best.mixture.log_prob(faithful).sum() == pytest.approx(mclust, abs=0.01)

    experts = jm.load(VERSION_1 / "mixture.json")
    row = pd.DataFrame({"age": [np.log(3)], "dose": [2.0], "y": [4.0]})
    expected = [0.25, 0.75] @ stats.t.pdf(4, [3, 9], [1 + 2 * 2, 2], [0.5, 2])
    assert experts.log_prob(row, covariates=row, concomitants=row) == pytest.approx(
        np.log(expected)
    )

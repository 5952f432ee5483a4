"""Folders and files at URLs, on file systems in memory."""

import io
import os
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from pandas.testing import assert_frame_equal
from upath import UPath

import jaxmix as jm
from jaxmix.cli import main
from jaxmix.studies import running

pytestmark = pytest.mark.filterwarnings("ignore:UPath 'bucket' filesystem not explicitly")


class Bucket(fsspec.AbstractFileSystem):
    """As an object store is: flat, and with a client that remembers what it has listed."""

    protocol, objects = "bucket", {}

    def ls(self, path, detail=True, **_):
        path = self._strip_protocol(path)
        if path not in self.dircache:
            prefix, found = f"{path}/".lstrip("/"), {}
            for key, content in self.objects.items():
                if key.startswith(prefix):
                    name = prefix + key.removeprefix(prefix).split("/")[0]
                    kind = "file" if name == key else "directory"
                    found[name] = {"name": name, "size": len(content), "type": kind}
            self.dircache[path] = list(found.values())
        if not (entries := self.dircache[path]):
            raise FileNotFoundError(path)
        return entries if detail else [entry["name"] for entry in entries]

    def invalidate_cache(self, path=None):
        self.dircache.clear()

    def _open(self, path, mode="rb", **_):
        assert mode == "rb"
        if path not in self.objects:
            raise FileNotFoundError(path)
        return io.BytesIO(self.objects[path])

    def pipe_file(self, path, value, **_):
        self.objects[self._strip_protocol(path)] = value
        self.invalidate_cache()

    def cp_file(self, source, target, **_):
        self.pipe_file(target, self.cat_file(source))

    def _rm(self, path):
        del self.objects[self._strip_protocol(path)]
        self.invalidate_cache()


fsspec.register_implementation("bucket", Bucket, clobber=True)
fsspec.register_implementation("absent", "absent.Client", clobber=True, errtxt="Install absent")


@pytest.fixture(autouse=True)
def nothing_is_written_locally(tmp_path, monkeypatch):
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    monkeypatch.setattr(Bucket, "objects", {})
    monkeypatch.setattr(MemoryFileSystem, "store", {})
    monkeypatch.setattr(MemoryFileSystem, "pseudo_dirs", [""])
    Bucket.clear_instance_cache()
    yield
    assert not os.listdir(here)


@pytest.fixture(params=["memory", "bucket"])
def url(request):
    return f"{request.param}://ours/run"


def stored_replicates(url):
    return pd.read_parquet(f"{url}/fits").query("k == 1").replicate.tolist()


def test_a_study_resumes_extends_and_opens_at_a_url(again, basic, url, fitted):
    again(out=url, n=40, replicates=21)
    assert_frame_equal(again(out=f"{url}/").fits(), basic.fits())
    assert sum(fitted) == 80
    for name in url, UPath(url):
        assert_frame_equal(jm.load(name).fits(), basic.fits())
    assert stored_replicates(url) == 2 * list(range(40))
    with pytest.raises(ValueError, match=f"{url} holds a different study"):
        again(out=url, seed=2)


def test_a_damaged_chunk_at_a_url_is_made_again(again, basic, url, fitted):
    again(out=url, n=40)
    chunk = min(UPath(url, "fits").glob("cell*"))
    chunk.fs.pipe_file(chunk.path, b"")
    with pytest.warns(UserWarning, match="damaged"):
        assert_frame_equal(again(out=url, n=40).fits(), basic.subset(n=40).fits())
    assert sum(fitted) == 40 + 16
    assert UPath(url, "damaged", chunk.name).is_file()


def test_a_client_sees_what_another_has_written_since(again, basic, tmp_path, monkeypatch):
    """While it fits its first chunk, replicates 0 to 24 appear in the bucket, in chunks of 5."""
    other, fit = tmp_path / "other", running.fit_replicates
    again(out=other, n=40, replicates=25, chunk=5)

    def overtaken(*arguments):
        Bucket().find("ours")
        for file in other.glob("fits/cell*"):
            Bucket.objects[f"ours/fits/{file.name}"] = file.read_bytes()
        return fit(*arguments)

    monkeypatch.setattr(running, "fit_replicates", overtaken)
    assert_frame_equal(again(out="bucket://ours", n=40).fits(), basic.subset(n=40).fits())
    assert stored_replicates("bucket://ours") == list(range(40))


def test_a_file_url_is_the_local_folder(again, tmp_path):
    again(out=(tmp_path / "run").as_uri(), n=40, replicates=2)
    assert jm.load(tmp_path / "run").replicates == 2


def test_a_model_is_saved_and_loaded_at_a_url(pair, url):
    jm.save(f"{url}/model.json", pair)
    np.testing.assert_array_equal(jm.load(f"{url}/model.json").loc, pair.loc)
    with pytest.raises(FileNotFoundError, match=f"no file {url}/other.json"):
        jm.load(f"{url}/other.json")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (Path("memory://ours/run"), "lost a slash"),
        ("memory:/ours/run", "lost a slash"),
        ("unheard://ours/run", "Cannot open unheard://ours/run"),
        ("absent://ours/run", "Install absent"),
    ],
)
def test_what_cannot_be_opened_is_never_a_local_folder(again, pair, name, message):
    for call in lambda: again(out=name), lambda: jm.save(name, pair), lambda: jm.load(name):
        with pytest.raises(ValueError, match=message):
            call()


def test_the_command_writes_a_study_at_a_url(basic, tmp_path, url):
    (file := tmp_path / "study.toml").write_text(
        "n = 40\nseed = 1\nmax_k = 3\nreplicates = 40\ncriteria = ['aic', 'bic']\n"
        "[truth]\nweights = [0.4, 0.6]\nloc = [0, 3]\nscale = [1, 0.7]"
    )
    assert main(["study", str(file), "--out", url, "--plot", f"{url}/plot.png"]) == 0
    assert_frame_equal(pd.read_csv(f"{url}/table.csv"), basic.subset(n=40).table())
    assert UPath(url, "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("option", "name"), [("--save", "a.json"), ("--labels", "a.csv"), ("--plot", "a.png")]
)
def test_the_other_commands_refuse_to_write_at_a_url(capsys, option, name):
    assert main(["select", "faithful", option, f"memory://ours/{name}"]) == 2
    assert f"{option} takes a local file, not a URL" in capsys.readouterr().err

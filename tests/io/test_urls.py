"""URLs wherever a path goes, against S3 and web servers on the loopback address."""

import functools
import http.server
import json
import pickle
import subprocess
import sys
import threading
import traceback
import uuid
from pathlib import Path

import numpy as np
import onnx
import pytest

import netfmt
from netfmt.checkpoint import CheckpointFolder, ModelSaver, Saver
from netfmt.cli import main
from netfmt.io.locations import Url, files_under, located
from tests.support.lenet import lenet
from tests.support.nnp_samples import adder, content, full, saved
from tests.support.s3 import bucket, s3_server  # noqa: F401

# ruff: noqa: F811
pytest.importorskip("fsspec")
SECRET = "s3cr3t"


def weights(value=0, count=16, size=1 << 16):
    return netfmt.Model(parameters={f"w{n}": np.full(size, value + n, "f4") for n in range(count)})


@pytest.fixture
def web(tmp_path):
    """Serves tmp_path as `python -m http.server` does, which ignores ranges."""

    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("given", "shown", "sibling"),
    [
        ("s3://bucket/a/m.nnp", "s3://bucket/a/m.nnp", "s3://bucket/a/x"),
        ("s3://key:se/cr@et@bucket/m.nnp", "s3://bucket/m.nnp", "s3://bucket/x"),
        ("https://token@host:8080/m.nnp?sig=a/b@c#d", "https://host:8080/m.nnp", "https://host:8080/x"),
        ("abfs://box@account/m.nnp?sig=abc", "abfs://box@account/m.nnp", "abfs://box@account/x"),
        ("simplecache::ftp://me:pw@host/m.nnp", "simplecache::ftp://host/m.nnp", "simplecache::ftp://host/x"),
        ("zip://m.nnp::https://host/a.zip?sig=1", "zip://m.nnp::https://host/a.zip", "zip://x::https://host/a.zip"),
        ("memory://m.nnp", "memory://m.nnp", "memory://x"),
    ],
)
def test_a_url_as_text_has_no_secret(given, shown, sibling):
    url = pickle.loads(pickle.dumps(located(given)))
    assert (type(url), url, repr(url), url.name, url.with_name("x")) == (Url, shown, repr(shown), "m.nnp", sibling)


@pytest.mark.parametrize("text", ["model.nnp", "C://models/m.nnp", "a::b.nnp", "./s3://bucket"])
def test_other_text_is_a_path(text):
    assert located(text) == Path(text)


def test_a_file_url_is_a_path(tmp_path):
    assert netfmt.save(f"file://{tmp_path}/a.nnp", full()) == [tmp_path / "a.nnp"]


def test_paths_need_no_fsspec_and_urls_name_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec.core", None)
    netfmt.load(netfmt.save(tmp_path / "a.nnp", full()))
    with pytest.raises(netfmt.UsageError, match=r"memory://a.nnp: .*netfmt\[remote\]"):
        netfmt.load("memory://a.nnp")


@pytest.mark.parametrize("name", ["a.nnp", "a.h5", "a.safetensors", "a.npz", "a.params", "deep/[a] b%20.protobuf"])
def test_the_object_is_the_file_that_a_path_gets(bucket, name):
    model = weights(count=3, size=5)
    assert netfmt.save(f"{bucket.url}/{name}", model) == [f"{bucket.url}/{name}"]
    assert bucket.contents() == {name: saved(model, Path(name).suffix)}
    assert content(netfmt.load(f"{bucket.url}/{name}", mmap=True)) == content(model)


def test_a_store_that_renames():
    folder = located(f"memory://{uuid.uuid4()}")
    for model in (adder(), full()):
        assert content(netfmt.load(netfmt.save(folder / "a.nnp", model))) == content(model)
    assert list(files_under(folder)) == ["a.nnp"]


@pytest.mark.parametrize("extension", [".nnp", ".h5", ".safetensors", ".npz", ".params", ".protobuf"])
def test_inspect_and_one_tensor_fetch_only_what_they_need(bucket, extension):
    url = bucket.put(f"a{extension}", data := saved(weights(count=4, size=1 << 20), extension))
    netfmt.report.inspect(url)
    assert bucket.server.sent < len(data) / 100
    model = netfmt.load(url)
    bucket.server.reset()
    assert (model.parameters["w2"] == 2).all()
    assert bucket.server.sent < 1.01 * (4 << 20)


def test_many_small_tensors_share_requests(bucket):
    url = bucket.put("a.params", saved(model := weights(count=1000, size=100), ".params"))
    assert content(netfmt.load(url)) == content(model)
    assert len(bucket.server.requests) < 30


def test_an_object_that_is_replaced_after_loading(bucket):
    model = netfmt.load(bucket.put("a.safetensors", saved(weights(0), ".safetensors")))
    bucket.put("a.safetensors", saved(weights(100), ".safetensors"))
    with pytest.raises(netfmt.FormatError, match="overwritten while it was open"):
        model.parameters["w9"]


@pytest.mark.filterwarnings("ignore::netfmt.NetfmtWarning")
@pytest.mark.parametrize("old", [{}, {"a-symbol.json": b"old graph", "a-0000.params": b"old weights"}])
@pytest.mark.parametrize("refused", [".netfmt-", "a-0000.params", "a-symbol.json"])
def test_a_failed_upload_of_two_files_changes_neither(bucket, old, refused):
    for key, data in old.items():
        bucket.put(key, data)
    bucket.server.intercept = lambda method, path: method == "PUT" and refused in path
    with pytest.raises(netfmt.FileError, match=f"{bucket.url}/a-.*Access Denied"):
        netfmt.save(f"{bucket.url}/a-symbol.json", adder())
    assert bucket.contents() == old


def test_a_killed_upload_leaves_the_old_object(bucket, tmp_path, monkeypatch):
    url = bucket.put("a.nnp", b"old")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    # 120 MB goes up in parts, and the kill comes with the second.
    code = "import sys, numpy, netfmt as n; n.save(sys.argv[1], n.Model(parameters={'w': numpy.zeros(15_000_000)}))"
    bucket.server.reset()
    with subprocess.Popen([sys.executable, "-c", code, url]) as child:
        parts = []

        def kill(method, path):
            parts.extend([path] if method == "PUT" else [])
            if len(parts) == 2:
                child.kill()
            return len(parts) >= 2

        bucket.server.intercept = kill
    bucket.server.reset()
    assert child.returncode and len(parts) >= 2
    assert bucket.contents() == {"a.nnp": b"old"}


def test_a_web_server_without_ranges(web, tmp_path):
    netfmt.save(tmp_path / "a b.nnp", weights())
    assert content(netfmt.load(f"http://{web}/a%20b.nnp?token={SECRET}")) == content(weights())


@pytest.mark.parametrize("form", ["http://me:{}@{}/{}", "http://{1}/{2}?signature={0}", "nowhere://me:{}@{}/{}"])
@pytest.mark.parametrize("name", ["absent.nnp", "junk.nnp", "no.format"])
def test_errors_name_the_url_and_no_secret(web, tmp_path, capsys, form, name):
    (tmp_path / "junk.nnp").write_bytes(b"junk")
    url = form.format(SECRET, web, name)
    for act in (netfmt.load, netfmt.report.verify, lambda url: netfmt.save(url, adder())):
        with pytest.raises(netfmt.NetfmtError, match=f"://{web}/{name}: ") as caught:
            act(url)
        assert SECRET not in "".join(traceback.format_exception(caught.value))
    for argv in (["inspect", url], ["pack", "a", "b", url], [url]):
        assert main(argv) == 2
        assert SECRET not in capsys.readouterr().err


def test_reports_hold_no_secret(web, tmp_path, capsys):
    netfmt.save(tmp_path / "a.nnp", lenet())
    for command in ("inspect", "verify", "draw"):
        assert main([command, f"http://me:{SECRET}@{web}/a.nnp?token={SECRET}", "--json"]) == 0
        assert SECRET not in capsys.readouterr().out


@pytest.mark.parametrize("name", ["../x", "/x", "a//b", "http://127.0.0.1/x"])
def test_a_joined_name_stays_in_the_folder(name):
    with pytest.raises(netfmt.UsageError, match="not the name of something inside"):
        located("memory://folder") / name


def test_a_joined_name_is_not_read_as_a_chain(bucket):
    bucket.put("a::memory", b"content")
    (name,) = files_under(located(bucket.url))
    assert (located(bucket.url) / name).read_bytes() == b"content"


@pytest.mark.filterwarnings("ignore::netfmt.NetfmtWarning")
def test_commands_from_a_bucket_to_a_bucket(bucket, capsys):
    def at(name):
        return f"{bucket.url}/{name}"

    def output_of(*argv):
        assert main([*argv, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    netfmt.save(at("a-symbol.json"), adder(), epoch=3)
    bucket.put("x.npz", saved(netfmt.Model(parameters={"x": np.ones((1, 3), "f4")}), ".npz"))
    output_of("convert", at("a-symbol.json"), at("out/a.onnx"))
    output_of("merge", at("b-symbol.json"), "--pretrained", at("a-0003.params"), "--inputs", "x")
    output_of("draw", at("out/a.onnx"), "-o", at("a.dot"))
    output_of("diff", at("a-symbol.json"), at("b-symbol.json"))
    output_of("run", at("out/a.onnx"), "-i", at("x.npz"), "-o", at("y.npz"))
    assert [y.tolist() for y in netfmt.load(at("y.npz")).parameters.values()] == [[[2, 1, 2]]]
    written = "a-0003.params a-symbol.json a.dot b-0000.params b-symbol.json out/a.onnx x.npz y.npz"
    assert sorted(bucket.contents()) == written.split()


@pytest.mark.parametrize("form", ["{url}/secret.bin", "../secret.bin", "x::{url}/secret.bin"])
@pytest.mark.parametrize("is_remote", [False, True])
def test_a_model_cannot_have_a_url_opened(bucket, tmp_path, form, is_remote):
    bucket.put("secret.bin", bytes(12))
    name = form.format(url=bucket.url)
    proto = onnx.load_from_string(saved(adder(), ".onnx"))
    onnx.external_data_helper.set_external_data(weight := proto.graph.initializer[0], name)
    weight.ClearField("raw_data")
    for file, data in {
        "a.onnx": proto.SerializeToString(),
        "a.json": json.dumps({"weight_map": {"w": name}}).encode(),
    }.items():
        (tmp_path / file).write_bytes(data)
        with pytest.raises(netfmt.FormatError):
            dict(netfmt.load(bucket.put(f"models/{file}", data) if is_remote else tmp_path / file).parameters)
    assert [method for method, path in bucket.server.requests if "secret" in path] == ["PUT"]


def test_unpack_and_pack(bucket, capsys):
    url = bucket.put("a.nnp", saved(full()))
    assert main(["unpack", url, f"{bucket.url}/open", "--json"]) == 0
    assert f"{bucket.url}/open/network.nntxt" in json.loads(capsys.readouterr().out)["written"]
    assert main(["unpack", url, f"{bucket.url}/open"]) == 2
    assert content(netfmt.load(netfmt.report.pack(f"{bucket.url}/open", f"{bucket.url}/b.nnp"))) == content(full())


def test_a_failed_unpack_leaves_nothing(bucket):
    url = bucket.put("a.nnp", saved(full()))
    bucket.server.intercept = lambda method, path: method == "PUT" and path.endswith(".nntxt")
    with pytest.raises(netfmt.FileError, match=r"open/network\.nntxt"):
        netfmt.report.unpack(url, f"{bucket.url}/open")
    assert list(bucket.contents()) == ["a.nnp"]


class TextSaver(Saver):
    """Knows nothing of URLs."""

    text = ""

    def save(self, path):
        Path(f"{path}.txt").write_text(self.text)
        return [Path(f"{path}.txt")]

    def restore(self, path):
        self.text = Path(f"{path}.txt").read_text()


def test_a_checkpoint_folder(bucket):
    folder = CheckpointFolder(f"{bucket.url}/run", keep_last=1)
    assert folder.latest() is None
    notes, model = TextSaver("notes"), netfmt.Model()
    for step in (1, 2):
        notes.text = f"step {step}"
        latest = folder.save(step, [notes, ModelSaver("model", full())])
    assert len(bucket.contents()) == 3
    notes.text = ""
    assert folder.restore([notes, ModelSaver("model", model)]) == latest
    assert (notes.text, content(model)) == ("step 2", content(full()))
    bucket.server.intercept = lambda method, path: True
    with pytest.raises(netfmt.FileError, match="Access Denied"):
        folder.latest()

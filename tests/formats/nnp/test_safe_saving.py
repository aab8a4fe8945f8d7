"""Whatever happens during a save, the path holds one whole file."""

import errno
import os
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import netfmt
from netfmt.model.tensors import LazyTensor
from tests.support.nnp_samples import Counting, content, full, saved

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, limits and permissions")
EXTENSIONS = [".nnp", ".h5", ".protobuf", ".nntxt", ".safetensors", ".npz"]


def weights(value, count=4):
    return netfmt.Model(parameters={f"w{n}": np.full(5000, value + n, "f4") for n in range(count)})


@pytest.fixture(params=EXTENSIONS)
def path(request, tmp_path):
    """A path that holds weights(1), and must hold them and stand alone after the test."""
    path = tmp_path / f"model{request.param}"
    netfmt.save(path, weights(1))
    yield path
    assert content(netfmt.load(path)) == content(weights(1))
    assert list(tmp_path.iterdir()) == [path]


@posix
def test_a_file_size_limit(path):
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(netfmt.FileError, match="File too large"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, before[1]))
        try:
            netfmt.save(path, weights(2))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_disk_that_turns_out_to_be_full(path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(netfmt.FileError, match="No space left"):
        netfmt.save(path, weights(2))


def test_an_interruption(path):
    def interrupt():
        raise KeyboardInterrupt

    model = weights(2)
    model.parameters["last"] = LazyTensor((1,), np.dtype("f4"), interrupt)
    with pytest.raises(KeyboardInterrupt):
        netfmt.save(path, model)


def test_saving_over_the_file_that_the_model_reads_from(path):
    model = netfmt.load(path)
    netfmt.save(path, weights(2))
    netfmt.save(path, model)


@posix
def test_permissions_and_links_are_kept(path, tmp_path_factory):
    link = tmp_path_factory.mktemp("links") / path.name
    link.symlink_to(path)
    path.chmod(0o640)
    netfmt.save(link, weights(1))
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640


KILLED = """
import os, sys, numpy as np, netfmt
from netfmt.model.tensors import LazyTensor

last = LazyTensor((1,), np.dtype("f4"), lambda: os.kill(os.getpid(), 9))
netfmt.save(sys.argv[1], netfmt.Model(parameters={"first": np.zeros(1 << 20, "f4"), "last": last}))
"""


@posix
def test_a_kill(tmp_path):
    netfmt.save(tmp_path / "a.nnp", full())
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path / "a.nnp"]).returncode == -signal.SIGKILL
    assert content(netfmt.load(tmp_path / "a.nnp")) == content(full())


def test_two_writers(tmp_path):
    def write_and_read(value):
        netfmt.save(tmp_path / "a.nnp", weights(value), durable=False)
        return content(netfmt.load(tmp_path / "a.nnp"))

    whole = [content(weights(value)) for value in (1, 2)]
    with ThreadPoolExecutor(2) as pool:
        assert all(found in whole for found in pool.map(write_and_read, [1, 2] * 20))
    assert [path.name for path in tmp_path.iterdir()] == ["a.nnp"]


@pytest.mark.parametrize(("durable", "flushes"), [(True, 1 + (os.name == "posix")), (False, 0)])
def test_durable_flushes_the_file_and_its_folder(tmp_path, monkeypatch, durable, flushes):
    monkeypatch.setattr(os, "fsync", (calls := []).append)
    netfmt.save(tmp_path / "a.nnp", full(), durable=durable)
    assert len(calls) == flushes


@pytest.mark.parametrize("extension", [".nnp", ".h5", ".npz"])
def test_threads_read_one_model(tmp_path, extension):
    (tmp_path / "a").write_bytes(data := saved(weights(1, 50), extension))
    for model in (netfmt.load(tmp_path / "a"), netfmt.load(Counting(data))):
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(content, [model] * 8)) == [content(weights(1, 50))] * 8


def test_saving_holds_about_one_tensor_at_a_time(tmp_path):
    netfmt.save(tmp_path / "a.nnp", netfmt.Model(parameters=dict.fromkeys("abcdefghijklmnop", np.ones(1 << 18))))
    tracemalloc.start()
    try:
        netfmt.save(tmp_path / "b.nnp", netfmt.load(tmp_path / "a.nnp"), durable=False)
        assert tracemalloc.get_traced_memory()[1] < 4 * (2 << 20)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("name", "message"), [("folder.nnp", "not a regular file"), ("no/a.nnp", "No such file")])
def test_a_path_that_cannot_be_written(tmp_path, name, message):
    (tmp_path / "folder.nnp").mkdir()
    with pytest.raises(netfmt.FileError, match=message):
        netfmt.save(tmp_path / name, full())

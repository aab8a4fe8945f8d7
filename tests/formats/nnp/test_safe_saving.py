"""Whatever happens during a save, the path holds one whole file."""

import errno
import io
import os
import signal
import subprocess
import sys
import threading
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import netfmt
from netfmt.model.tensors import LazyTensor
from tests.support.frameworks import ROOT
from tests.support.nnp_samples import Counting, content, full, loaded, saved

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


@pytest.mark.parametrize("extension", [".nnp", ".npz"])
def test_a_save_can_be_loaded_though_another_thread_was_training(extension):
    model = netfmt.Model(parameters={"large": np.zeros(1 << 20, "f4"), "small": np.zeros(2000)})
    done = threading.Event()

    def train():
        while not done.is_set():
            for array in model.parameters.values():
                array += 1

    with ThreadPoolExecutor(1) as pool:
        pool.submit(train)
        try:
            files = [saved(model, extension) for _ in range(5)]
        finally:
            done.set()
    for data in files:
        assert zipfile.ZipFile(io.BytesIO(data)).testzip() is None
        assert loaded(data).parameters["large"].size == 1 << 20


def test_saving_warns_of_a_weight_that_no_longer_fits():
    model = full()
    model.parameters["fc/w"] = np.ones((1, 4), "f4")
    with pytest.warns(netfmt.NetfmtWarning, match=r'"fc/w" has shape \(1, 4\), but network "net" needs \(1, 3\)'):
        assert loaded(saved(model)).parameters["fc/w"].shape == (1, 4)


def test_saving_warns_of_a_frozen_weight_that_is_trained(recwarn):
    model = full()
    model.solver_states.clear()
    model.parameters.frozen.add("fc/w")
    with pytest.warns(netfmt.NetfmtWarning, match='goes on training "fc/w"'):
        saved(model)
    model.proto.optimizer[0].parameter_variable[0].learning_rate_multiplier = 0
    saved(model)
    assert not recwarn


def test_torch_tensors_that_require_grad(torch):
    code = """
        import torch
        from netfmt.model.tensors import Tensors

        print(Tensors({"w": torch.nn.Parameter(torch.ones(2))})["w"].tolist())
        """
    assert torch.run(code, cwd=ROOT).strip() == "[1.0, 1.0]"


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

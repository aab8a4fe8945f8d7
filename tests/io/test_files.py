"""A loaded model gives the tensors that its file had, or an error."""

import gzip
import io
import multiprocessing
import os
import tempfile
import zipfile

import numpy as np
import pytest

import netfmt
from netfmt.checkpoint import ModelSaver
from netfmt.io import files
from tests.support.nnp_samples import arrays, full, nnablas_members, saved, zipped

forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def weights(value, count=4):
    return netfmt.Model(parameters={f"w{n}": np.full(20_000, value + n, "f4") for n in range(count)})


def file_of(model, kind):
    return zipped(nnablas_members(saved(model))) if kind == "foreign" else saved(model, kind)


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("kind", [".nnp", "foreign", ".h5", ".safetensors", ".params", ".protobuf", ".npz"])
def test_a_file_that_is_overwritten_in_place(tmp_path, kind, mmap):
    old, new = (file_of(weights(value), kind) for value in (1, 100))
    (tmp_path / "a").write_bytes(old)
    model = netfmt.load(tmp_path / "a", mmap=mmap)
    assert model.parameters["w0"][0] == 1
    (tmp_path / "a").write_bytes(new)
    with pytest.raises(netfmt.FormatError, match="overwritten while it was open"):
        model.parameters["w3"]


def in_a_zip(data, tmp_path):
    (tmp_path / "a.zip").write_bytes(zipped({"model": data}))
    return zipfile.ZipFile(tmp_path / "a.zip").open("model")


def in_gzip(data, tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(data))
    return gzip.open(tmp_path / "a.gz")


def spooled(data, tmp_path):
    file = tempfile.SpooledTemporaryFile(1, dir=tmp_path)  # noqa: SIM115
    file.write(data)
    return file


def status_in_forks(work, count):
    workers = [multiprocessing.get_context("fork").Process(target=work) for _ in range(count)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return [worker.exitcode for worker in workers]


@forks
@pytest.mark.parametrize("opened", [in_a_zip, in_gzip, spooled])
def test_forked_workers_read_one_model(tmp_path, opened):
    expected = weights(1, 100)
    with opened(saved(expected, ".safetensors"), tmp_path) as file:
        model = netfmt.load(file)

        def read():
            for _ in range(5):
                assert arrays(model.copy().parameters) == arrays(expected.parameters)

        assert status_in_forks(read, 4) == [0] * 4


@forks
def test_a_file_object_of_an_unknown_kind_is_not_shared_with_a_fork():
    model = netfmt.load(io.BufferedReader(io.BytesIO(saved(weights(1), ".safetensors"))))

    def read():
        with pytest.raises(netfmt.UsageError, match="another process"):
            model.parameters["w3"]

    assert status_in_forks(read, 1) == [0]


@pytest.mark.skipif(not hasattr(os, "preadv"), reason="needs preadv")
def test_no_read_is_larger_than_macos_takes(tmp_path, monkeypatch):
    assert files._MOST_READ_BYTES < 1 << 31
    sizes, preadv = [], os.preadv
    monkeypatch.setattr(files, "_MOST_READ_BYTES", 1001)
    monkeypatch.setattr(os, "preadv", lambda file, to, at: sizes.append(to[0].nbytes) or preadv(file, to, at))
    model = netfmt.load(netfmt.save(tmp_path / "a.safetensors", weights(1)))
    assert arrays(model.parameters) == arrays(weights(1).parameters)
    assert max(sizes) == 1001


def open_under(folder):
    links = (os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd"))
    return [link for link in links if link.startswith(str(folder))]


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="lists open files through /proc")
def test_no_file_is_open_when_it_is_deleted(tmp_path):
    with files.scratch_folder(tmp_path) as folder:
        model = netfmt.load(netfmt.save(folder / "a.params", weights(1)))
        assert open_under(tmp_path)
    assert not open_under(tmp_path)
    ModelSaver("model", full()).save(tmp_path / "checkpoint")
    ModelSaver("model", model).restore(tmp_path / "checkpoint")
    assert not open_under(tmp_path)

"""Large tensors are read, written and checked on several threads."""

import os
import sys
import threading
import zipfile

import numpy as np
import pytest

import netfmt
from tests.support.frameworks import ROOT, Framework

AT_EXIT = """
import atexit, numpy as np, netfmt

def checkpoint(value):
    netfmt.save("a.nnp", netfmt.Model(parameters={"w": np.full(5 << 20, value, "f4")}))
    netfmt.save("a.npz", netfmt.load("a.nnp"))
    print(netfmt.load("a.npz").parameters["w"].mean(dtype="f8"))

checkpoint(1)
atexit.register(checkpoint, 2)
"""


def save_large(path, dtype="f4"):
    values = np.random.default_rng(0).integers(200, size=(1025, 4097)).astype(dtype)
    netfmt.save(path, netfmt.Model(parameters={"w": values}), durable=False)
    return values


def test_saving_and_loading_work_while_python_exits(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    assert Framework(sys.executable).run(AT_EXIT, cwd=tmp_path).split() == ["1.0", "2.0"]


def test_they_work_where_no_thread_can_start(tmp_path, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    values = save_large(tmp_path / "a.nnp")
    assert np.array_equal(netfmt.load(tmp_path / "a.nnp").parameters["w"], values)


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4"])
def test_a_tensor_of_odd_size_comes_back_whole(tmp_path, dtype):
    values = save_large(tmp_path / "a.nnp", dtype)
    with zipfile.ZipFile(tmp_path / "a.nnp") as archive:
        assert archive.testzip() is None
    np.testing.assert_array_equal(netfmt.load(tmp_path / "a.nnp").parameters["w"], values, strict=True)


@pytest.mark.parametrize("share", [0.25, 0.75])
@pytest.mark.parametrize("name", ["a.nnp", "a.npz"])
def test_a_flipped_bit_in_either_half_is_refused(tmp_path, name, share):
    save_large(path := tmp_path / name)
    data = bytearray(path.read_bytes())
    data[int(len(data) * share)] ^= 1
    path.write_bytes(data)
    with pytest.raises(netfmt.NetfmtError, match="damaged"):
        netfmt.load(path).parameters["w"]


def test_an_error_in_the_second_half_reaches_the_caller(tmp_path):
    save_large(path := tmp_path / "a.nnp")
    model = netfmt.load(path)
    os.truncate(path, path.stat().st_size * 3 // 4)
    with pytest.raises(netfmt.NetfmtError, match="while it was open"):
        model.parameters["w"]

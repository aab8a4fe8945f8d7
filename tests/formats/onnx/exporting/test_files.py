"""What `netfmt.save` writes for a name that ends in .onnx."""

import io

import numpy as np
import onnx
import pytest

import netfmt
from netfmt import functions as F
from netfmt.errors import FormatError, NetfmtWarning, UsageError
from netfmt.formats.onnx.exporting import storage, to_onnx
from netfmt.graph.program import Program
from netfmt.graph.variable import Variable
from netfmt.message.record import inference_model
from netfmt.message.trace import trace
from netfmt.model.model import SolverState
from netfmt.model.tensors import LazyTensor
from netfmt.runtime import Session
from tests.support.onnx_running import dimensions, random, weight


@pytest.fixture
def model():
    x = Variable((-1, 3, 10))
    hidden = F.affine(x, weight(30, 20, name="W1"), weight(20, name="b1"))
    y = F.affine(hidden, F.transpose(weight(300, 20, name="W2"), (1, 0))) * weight(1, 1, name="scale")
    return inference_model(Program({"x": x}, {"y": y}))


@pytest.fixture
def small_messages(monkeypatch):
    monkeypatch.setattr(storage, "MESSAGE_BYTES", 10_000)


def assert_computes(path, model):
    x, w = random(2, 3, 10), model.parameters
    onnx.checker.check_model(path, full_check=True)
    expected = (x.reshape(2, 30) @ w["W1"] + w["b1"]) @ w["W2"].T * w["scale"]
    np.testing.assert_allclose(Session(path).run({"x": x})["y"], expected, atol=1e-3)


def test_the_file_holds_the_same_message_as_memory(model, tmp_path):
    path, file = tmp_path / "m.onnx", io.BytesIO()
    assert netfmt.save(path, model) == [path]
    assert netfmt.save(file, model, extension=".onnx") == []
    assert path.read_bytes() == file.getvalue()
    assert onnx.load(path) == to_onnx(trace(model))
    assert_computes(path, model)


def test_options_and_metadata(model, tmp_path):
    model.metadata["作者"] = "a\nb"
    netfmt.save(tmp_path / "m.onnx", model, opset=13, batch_size=4)
    saved = onnx.load(tmp_path / "m.onnx")
    assert saved.opset_import[0].version == 13
    assert dimensions(saved.graph.input[0]) == [4, 3, 10]
    assert {entry.key: entry.value for entry in saved.metadata_props} == model.metadata


def test_what_is_left_out_is_named(model, tmp_path):
    model.proto.optimizer.add(name="adam")
    model.solver_states["adam"] = {"W1": SolverState(3)}
    model.members["notes.txt"] = b"hello"
    with pytest.warns(NetfmtWarning, match='training set-up of "adam"; the solver state of "adam".*"notes.txt"'):
        netfmt.save(tmp_path / "m.onnx", model)


def test_a_large_model_has_aligned_external_data(model, tmp_path, small_messages):
    path = tmp_path / "m.onnx"
    assert netfmt.save(path, model) == [path, tmp_path / "m.onnx.data"]
    tensors = onnx.load(path, load_external_data=False).graph.initializer
    offsets = [entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "offset"]
    assert offsets == ["0", "4096"]
    assert_computes(path, model)


def test_a_large_model_needs_a_path(model, small_messages):
    with pytest.raises(UsageError, match="save it to a path"):
        netfmt.save(io.BytesIO(), model, extension=".onnx")


def test_a_failure_leaves_both_old_files(model, tmp_path, small_messages):
    def damaged():
        raise FormatError("damaged")

    before = {path: path.read_bytes() for path in netfmt.save(tmp_path / "m.onnx", model)}
    model.parameters["W1"] += 1
    model.parameters["W2"] = LazyTensor((300, 20), np.dtype("float32"), damaged)
    with pytest.raises(FormatError):
        netfmt.save(tmp_path / "m.onnx", model)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before

"""`netfmt.run` and `netfmt run`."""

import json

import numpy as np
import onnxruntime
import pytest

import netfmt

X = np.random.default_rng(0).random((3, 1, 28, 28))


@pytest.mark.parametrize("name", ["lenet.nnp", "lenet.onnx", "lenet-symbol.json"])
def test_every_format_runs_to_the_same_outputs(command, name):
    for target in ("lenet.onnx", "lenet-symbol.json"):
        netfmt.save(target, netfmt.load("lenet.nnp"))
    np.save("x.npy", X)
    assert "(3, 10)" in command(f"run {name} -i x=x.npy -o out.npz")
    (expected,) = onnxruntime.InferenceSession("lenet.onnx").run(None, {"x": X.astype(np.float32)})
    (actual,) = np.load("out.npz").values()
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_inputs_come_from_an_npz_and_outputs_go_to_json(command):
    np.savez("inputs.npz", x=X)
    y = json.loads(command("run lenet.nnp -i inputs.npz --json"))["y"]
    assert y["shape"] == [3, 10]
    np.testing.assert_allclose(np.sum(y["values"], axis=1), 1, atol=1e-6)


def test_an_input_can_go_by_its_data_name(folder):
    model = netfmt.load("lenet.nnp")
    model.proto.executor[0].data_variable[0].data_name = "image"
    np.testing.assert_array_equal(netfmt.run(model, {"image": X})["y"], netfmt.run(model, {"x": X})["y"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", 'no array was given for the input "x"'),
        ("-i xs=x.npy", 'Did you mean "x"'),
        ("-i x.npy", "say which input"),
        ("-i x=flat.npy", "has shape (3, 784)"),
        ("-i x=objects.npy", "not a whole .npy"),
        ("-i x=absent.npy", "absent.npy"),
        ("-i x=x.npy -i x=x.npy", "given twice"),
        ("-i x=x.npy -o out.txt", ".npz"),
    ],
)
def test_a_bad_input_is_one_line(command, flags, message):
    np.save("x.npy", X)
    np.save("flat.npy", X.reshape(3, -1))
    np.save("objects.npy", np.array([{}]))
    (line,) = command(f"run lenet.nnp {flags}", status=2).splitlines()
    assert message in line


def test_an_inputs_path_may_hold_an_equals_sign(command):
    np.savez("seed=1.npz", x=X)
    assert command("run lenet.nnp -i seed=1.npz") == command("run lenet.nnp -i x=seed=1.npz")


def test_an_onnx_file_has_no_executor_to_pick(command):
    command("convert lenet.nnp lenet.onnx")
    assert "only to nnabla's files" in command("run lenet.onnx --executor runtime", status=2)


def test_a_model_too_large_for_one_message(folder, monkeypatch):
    expected = netfmt.run("lenet.nnp", {"x": X})["y"]
    monkeypatch.setattr("netfmt.runtime._MOST_INLINE_BYTES", 10_000)
    netfmt.save("lenet.onnx", netfmt.load("lenet.nnp"))
    for name in ("lenet.nnp", "lenet.onnx"):
        np.testing.assert_allclose(netfmt.run(name, {"x": X})["y"], expected, atol=1e-6)

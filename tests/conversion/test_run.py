"""`netfmt.run` and `netfmt run`."""

import json

import numpy as np
import onnxruntime
import pytest

import netfmt
from netfmt import functions as F
from netfmt.formats.reading import Reading
from netfmt.message.selection import Selection
from netfmt.runtime import LoadedModel, Session
from tests.support.report_models import model_of
from tests.support.small_models import save_mxnet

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


def test_a_nnp_takes_its_sizes_from_the_inputs(folder):
    x = netfmt.Variable([2, 1, 4, 4])
    netfmt.save("a.nnp", model_of({"x": x}, {"y": F.max_pooling(x, (2, 2))}))
    image = np.random.default_rng(0).random((3, 1, 6, 10), np.float32)
    expected = image.reshape(3, 1, 3, 2, 5, 2).max(axis=(3, 5))
    np.testing.assert_array_equal(netfmt.run("a.nnp", {"x": image})["y"], expected)
    with pytest.raises(
        netfmt.ShapeError, match=r'input "x" has shape \(1, 1, 40, 40\), not the saved \(B, 1, 28, 28\)'
    ):
        netfmt.run("lenet.nnp", {"x": np.ones((1, 1, 40, 40))})


def test_integers_keep_their_digits(folder):
    save_mxnet(
        "a", [("null", "ids", [], {"__dtype__": "4"}), ("_mod_scalar", "y", ["ids"], {"scalar": "100", "is_int": "1"})]
    )
    (y,) = netfmt.run("a-symbol.json", {"ids": [123456789]}).values()
    assert (y.dtype, y.tolist()) == ("int32", [89])


def test_a_value_that_overflows_its_input_is_refused(folder):
    with pytest.raises(netfmt.UsageError, match="cannot hold the values"):
        netfmt.run("lenet.nnp", {"x": X * 1e60})


@pytest.mark.parametrize(("shapes", "builds"), [(None, 2), ({"x": (-1, 1, 28, 28)}, 1)])
@pytest.mark.parametrize("name", ["lenet.nnp", "lenet-symbol.json"])
def test_a_loaded_model_is_built_again_only_for_other_sizes(folder, monkeypatch, name, shapes, builds):
    netfmt.save("lenet-symbol.json", netfmt.load("lenet.nnp"))
    expected, built, build = netfmt.run("lenet.nnp", {"x": X})["y"], [], Session.of_program
    monkeypatch.setattr(Session, "of_program", lambda *given, **options: built.append(1) or build(*given, **options))
    model = LoadedModel(Reading.of(name, input_shapes=shapes), Selection())
    for part in (slice(0, 2), slice(1, 3), slice(2, 3)):
        np.testing.assert_allclose(*model.run({"x": X[part]}).values(), expected[part], atol=1e-6)
    assert len(built) == builds


def test_constants_that_nnabla_dropped_are_named_and_can_be_supplied(command, nnabla):
    nnabla.run("""
        import nnabla as nn, numpy as np
        from nnabla.utils.save import save
        x = nn.Variable((2, 3))
        y = x * nn.Variable.from_numpy_array(np.float32([[1, 2, 3]]))
        network = {"name": "net", "batch_size": 2, "outputs": {"y": y}, "names": {"x": x}}
        executor = {"name": "runtime", "network": "net", "data": ["x"], "output": ["y"]}
        save("a.nnp", {"networks": [network], "executors": [executor]})
    """)
    np.save("x.npy", np.ones((2, 3)))
    named = '"@net/Mul2_in" (shape (1, 3), read by Mul2 "@net/Mul2")'
    for printed in (command("run a.nnp -i x=x.npy", status=2), command("convert a.nnp a.onnx")):
        assert named in printed
        assert "from_numpy_array" in printed
    np.savez("constants.npz", **{"@net/Mul2_in": np.float32([[1, 2, 3]])})
    assert "1 2 3 1" in command("run a.nnp -i x=x.npy -i constants.npz")
    command("convert a.nnp constants.npz whole.nnp")
    assert "in real nnabla" in command(f"convert whole.nnp whole.onnx --reference {nnabla.python}")
    assert netfmt.run("whole.onnx", {"x": [[2, 2, 2]] * 2})["y"].tolist() == [[2, 4, 6]] * 2
    np.savez("constants.npz", **{"@net/Mul2_in": np.ones(4)})
    assert "is given with shape (4,)" in command("convert a.nnp constants.npz a.onnx", status=2)

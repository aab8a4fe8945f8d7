"""What an exported checkpoint looks like: layers, names, the batch, warnings and refusals."""

import json

import numpy as np
import pytest

import netfmt
from netfmt import Variable
from netfmt import functions as F
from netfmt.formats.mxnet.exporting import to_symbol
from netfmt.graph.program import Program
from netfmt.message.record import inference_model
from tests.support.in_mxnet import run_all


def classifier():
    layers, x = netfmt.Layers(seed=0), Variable((-1, 3, 8, 8))
    y = layers.batch_normalization(layers.convolution(x, 4, (3, 3), name="conv"), batch_stat=False, name="bn")
    y = F.softmax(layers.affine(F.max_pooling(F.relu(y), (2, 2)), 5, name="fc"))
    return Program({"image": x}, {"scores": y})


def operators(symbol):
    return [node["op"] for node in symbol["nodes"] if node["op"] != "null"]


def test_layers_are_native_and_weights_are_laid_out_ahead_of_time():
    export = to_symbol(classifier())
    layers = ["Convolution", "BatchNorm", "Activation", "Pooling", "FullyConnected", "softmax"]
    assert operators(export.symbol) == layers
    assert export.tensors["arg:fc/affine/W"].shape == (5, 36)
    assert export.tensors["aux:bn/bn/var"].shape == (4,)
    assert export.symbol["nodes"][0]["attrs"]["__shape__"] == "(0, 3, 8, 8)"


def test_an_export_reads_back_with_no_input_shapes(tmp_path):
    model, feed = inference_model(classifier()), {"image": np.random.default_rng(0).random((3, 3, 8, 8), "f")}
    netfmt.save(tmp_path / "net-symbol.json", model)
    outputs = netfmt.run(netfmt.load(tmp_path / "net-symbol.json"), feed)
    np.testing.assert_allclose(outputs["scores_output"], netfmt.run(model, feed)["scores"], rtol=1e-5)


def test_every_output_keeps_its_place_and_its_name(mxnet, tmp_path):
    x = Variable((-1, 2))
    y, (left, _) = F.tanh(x), F.split(x, 1)
    outputs = {"z": y, "again": y, "left": left, "from_mxnet_output": -y, "入力": x}
    netfmt.save(tmp_path / "net-symbol.json", inference_model(Program({"画像": x}, outputs)))
    code = """
        import json, mxnet
        symbol = mxnet.sym.load("net-symbol.json")
        print(json.dumps([symbol.list_inputs(), symbol.list_outputs()]))
    """
    names = json.loads(mxnet.run(code, cwd=tmp_path))
    assert names == [["画像"], ["z_output", "again_output", "left_output", "from_mxnet_output", "入力_output"]]


def test_sizes_that_follow_the_batch_stay_free(mxnet, tmp_path):
    x = Variable((-1, 3))
    rows = F.constant(2, (x.shape[0], 1)) * F.transpose(F.tile(F.transpose(x, (1, 0)), (2, 1)), (1, 0))
    model = inference_model(Program({"x": x}, {"rows": rows.reshape((-1, 2)), "shape": F.shape(x)}, batch_size=4))
    feeds = {batch: np.arange(3 * batch, dtype="f").reshape(batch, 3) for batch in (1, 5)}
    results = run_all(mxnet, tmp_path, {batch: (model, {"x": feed}) for batch, feed in feeds.items()})
    for batch, feed in feeds.items():
        for rows, shape in results[batch].values():
            np.testing.assert_array_equal(rows, 2 * np.tile(feed, 2).reshape(-1, 2))
            np.testing.assert_array_equal(shape, [batch, 3])


def test_an_input_that_no_output_needs_is_dropped_with_a_warning():
    like, x = Variable((2, 3)), Variable((3,))
    with pytest.warns(netfmt.NetfmtWarning, match='"like", so the symbol has no such input'):
        export = to_symbol(Program({"like": like, "x": x}, {"y": F.broadcast_to(like, x)}))
    assert export.inputs == {"x": "x"}


def test_what_a_checkpoint_cannot_hold_is_named(tmp_path):
    model = inference_model(classifier())
    model.proto.optimizer.add(name="adam")
    with pytest.warns(netfmt.NetfmtWarning, match='no place for.*"adam"'):
        netfmt.save(tmp_path / "net-symbol.json", model)


def test_all_that_is_unsupported_is_reported_at_once_and_nothing_is_written(tmp_path):
    x, theta = Variable((2, 3)), Variable((2, 2, 3))
    program = Program({"x": x, "theta": theta}, {"a": F.nonzero(x), "b": F.affine_grid(theta, (1, 4))})
    with pytest.raises(netfmt.UnsupportedError, match="grid of size 1") as raised:
        netfmt.save(tmp_path / "net-symbol.json", inference_model(program))
    assert [node.type for node in raised.value.nodes] == ["NonZero", "AffineGrid"]
    assert not list(tmp_path.iterdir())


def test_a_deep_graph_needs_no_recursion():
    y = x = Variable((-1, 2))
    for _ in range(3000):
        y = F.tanh_shrink(y)
    assert len(operators(to_symbol(Program({"x": x}, {"y": y})).symbol)) == 6000


def test_a_number_that_mxnet_cannot_parse_is_refused():
    x = Variable((2,))
    with pytest.raises(netfmt.UnsupportedError, match="slope as small as 1"):
        to_symbol(Program({"x": x}, {"y": F.leaky_relu(x, 1e-42)}))


def test_an_empty_output_is_refused():
    with pytest.raises(netfmt.UnsupportedError, match="needs arrays that are not empty"):
        to_symbol(Program({}, {"y": F.linspace(0, 1, 0)}))

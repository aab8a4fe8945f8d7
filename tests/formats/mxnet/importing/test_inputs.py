"""Input shapes that nobody gave, free sizes, labels, frozen weights, and plugins."""

import json

import numpy as np
import pytest

import netfmt
from netfmt.errors import collecting_warnings
from netfmt.formats.mxnet.importing import import_symbol
from netfmt.formats.mxnet.symbol import symbol_of
from netfmt.formats.options import ReadOptions
from netfmt.graph.dims import size_text, symbol
from netfmt.message.record import inference_model
from netfmt.model.tensors import Tensors
from tests.support.mxnet_cases import batch_norm, convolved, dense, rnn
from tests.support.mxnet_graphs import B, Graph, label, op, w, x

pytestmark = pytest.mark.filterwarnings("error::netfmt.NetfmtWarning")


def imported(graph, **options):
    return import_symbol(symbol_of(graph.symbol), Tensors(graph.weights), ReadOptions(**options)).program


def shapes_of(graph, **options):
    return {name: ",".join(map(size_text, each.shape)) for name, each in imported(graph, **options).inputs.items()}


def converted(graph, folder, **options):
    netfmt.convert(graph.save(folder), folder / "net.onnx", **{"input_shapes": graph.shapes, "check": False, **options})
    return folder / "net.onnx"


def data():
    return x(name="data")


def classifier(features):
    return dense(op("Pooling", features, global_pool=True, pool_type="avg"), w(2, 4))


def test_convolutions_settle_the_rank_and_the_channels():
    assert shapes_of(Graph(classifier(convolved(data(), 3)))) == {"data": "batch,3,height,width"}


def test_channels_last_behind_preprocessing():
    centred = op("broadcast_sub", data(), w(1, 1, 1, 3))
    graph = Graph(convolved(op("transpose", centred, axes=(0, 3, 1, 2)), 3))
    assert shapes_of(graph) == {"data": "batch,height,width,3"}


def test_a_recurrent_layer_settles_its_data_and_states():
    embedded = op("Embedding", data(), w(9, 3), input_dim=9, output_dim=3)
    graph = Graph(rnn("lstm", 2, 2, [x(name="h"), op("_zeros", shape=(4, 0, 2))], embedded))
    assert shapes_of(graph) == {"data": "length,batch", "h": "4,batch,2"}


def test_only_sizes_that_the_graph_joins_share_a_name():
    left, right = x(name="left"), x(name="right")
    stacked = Graph(convolved(op("Concat", convolved(left, 3), convolved(right, 3)), 8))
    assert set(shapes_of(stacked).values()) == {"batch,3,height,width"}
    apart = Graph(op("elemwise_sub", classifier(convolved(left, 3)), classifier(convolved(right, 1))))
    assert shapes_of(apart) == {"left": "batch,3,left_height,left_width", "right": "batch,1,right_height,right_width"}


def test_channels_that_are_split_among_branches():
    parts = op("SliceChannel", data(), num_outputs=2)
    graph = Graph(op("elemwise_add", convolved(parts, 3), convolved(parts.at(1), 3)))
    assert shapes_of(graph) == {"data": "batch,6,height,width"}


def test_the_many_states_of_an_unrolled_recurrent_network():
    step = op("SliceChannel", data(), num_outputs=3, squeeze_axis=True)
    state = dense(step, w(4, 7))
    for name in "abcd":
        state = op("elemwise_add", state, x(name=name))
    with pytest.warns(netfmt.NetfmtWarning, match="taken to be"):
        assert shapes_of(Graph(state)) == {"data": "batch,3,7", **dict.fromkeys("abcd", "batch,4")}


def test_a_dense_layer_takes_rows_with_a_warning():
    with pytest.warns(netfmt.NetfmtWarning, match="taken to be data=-1,7"):
        assert shapes_of(Graph(dense(data(), w(2, 7)))) == {"data": "batch,7"}


def test_a_stored_batch_is_kept_with_a_warning():
    with pytest.warns(netfmt.NetfmtWarning, match=r"\(32, 5\) that the symbol stores"):
        assert shapes_of(Graph(op("relu", x(name="data", __shape__=(32, 5))))) == {"data": "32,5"}


def test_a_stored_shape_with_several_open_sizes_tells_the_rank():
    assert shapes_of(Graph(op("relu", x(name="data", __shape__=(0, 0, 5))))) == {"data": "batch,length,5"}


FEATURES = convolved(data(), 3)


def halved():
    return op("Pooling", FEATURES, kernel=(2, 2), stride=(2, 2), pool_type="max")


def resized(height, width):
    return op("_contrib_BilinearResize2D", FEATURES, height=height, width=width)


def columns(features):
    return op("transpose", features, axes=(2, 0, 1))


@pytest.mark.parametrize(
    ("head", "fitting", "unfit"),
    [
        (dense(halved(), w(2, 36)), [(6, 7), (2, 18)], (6, 8)),
        (columns(op("squeeze", halved(), axis=2)), [(2, 9), (3, 20)], (4, 9)),
        (op("Concat", halved(), resized(2, 3), dim=1), [(4, 7), (5, 6)], (6, 4)),
        (op("elemwise_add", resized(2, 3), halved()), [(4, 7), (5, 6)], (6, 4)),
    ],
    ids=["dense", "squeeze", "concat", "add"],
)
def test_sizes_stay_free_where_several_fit(head, fitting, unfit, tmp_path):
    graph = Graph(head)
    (tmp_path / "free").mkdir()
    with collecting_warnings():
        model = converted(graph, tmp_path / "free", input_shapes={})
    for size in fitting:
        feed = {"data": np.random.default_rng(0).standard_normal((2, 3, *size), np.float32)}
        fixed = converted(graph, tmp_path, input_shapes={"data": feed["data"].shape})
        np.testing.assert_allclose(*netfmt.run(model, feed).values(), *netfmt.run(fixed, feed).values(), atol=1e-4)
    with pytest.raises(netfmt.NetfmtError):
        netfmt.run(model, {"data": np.ones((2, 3, *unfit), np.float32)})


def test_the_sizes_that_fit_a_dense_layer_are_told():
    with pytest.warns(netfmt.NetfmtWarning, match="fit FullyConnected .* height = width = 6 to 7"):
        assert shapes_of(Graph(dense(halved(), w(2, 36)))) == {"data": "batch,3,height,width"}


def test_at_a_fixed_batch_the_sizes_of_a_dense_layer_are_asked_for():
    with pytest.raises(netfmt.UsageError, match=r'number for "height", "width".*data=1,3,height,width'):
        imported(Graph(dense(halved(), w(2, 36))), input_shapes={"data": (1, 3, symbol("height"), symbol("width"))})


def test_an_open_rank_is_asked_for_with_what_is_known():
    graph = Graph(convolved(x(name="image"), 3), dense(x(name="words"), w(2, 7), flatten=False))
    with pytest.raises(
        netfmt.UsageError,
        match=r"7 values a row.*words=-1,words_length,7 .*image=-1,3,image_height,image_width words=SIZE",
    ):
        imported(graph)


@pytest.mark.parametrize("operator", ["elemwise_add", "add_n", "_maximum"])
@pytest.mark.parametrize("other", [(1, 3), (2, 1), (3, 2)])
def test_unequal_sizes_fail_as_in_mxnet(operator, other, tmp_path):
    graph = Graph(op(operator, x(name="a"), x(name="b")))
    model = converted(graph, tmp_path, input_shapes={"a": ("m", "n"), "b": ("p", "q")})
    ones = np.ones((2, 3), np.float32)
    assert [y.shape for y in netfmt.run(model, {"a": ones, "b": ones}).values()] == [(2, 3)]
    with pytest.raises(netfmt.NetfmtError):
        netfmt.run(model, {"a": ones, "b": np.ones(other, np.float32)})


@pytest.mark.parametrize(
    "head",
    [
        op("slice_like", w(1, 4), x(1, "length", name="data")),
        op("slice_axis", x(1, "length", name="data"), axis=1, begin=0, end=4),
    ],
    ids=["slice_like", "slice_axis"],
)
def test_a_slice_past_the_end_fails_as_in_mxnet(head, tmp_path):
    model = converted(Graph(head), tmp_path)
    netfmt.run(model, {"data": np.ones((1, 4), np.float32)})
    with pytest.raises(netfmt.NetfmtError):
        netfmt.run(model, {"data": np.ones((1, 5 if head.node["op"] == "slice_like" else 3), np.float32)})


def test_empty_arrays_in_numpy_mode(tmp_path):
    values = x(values=[[1, 2, 3], [4, 5, 6]])
    empty = op("slice", values, begin=(0, 1), end=(2, 1))
    heads = op("_npi_concatenate", empty, values, axis=1), op("_np_sum", empty, axis=1), op("_npi_exp", empty)
    graph = Graph(*heads, numpy_shapes=True)
    outputs = netfmt.run(converted(graph, tmp_path), graph.inputs)
    assert [y.tolist() for y in outputs.values()] == [[[1, 2, 3], [4, 5, 6]], [0, 0], [[], []]]


def margin_network():
    embedding = dense(x(B, 2, name="data"), w(3, 2), name="embedding")
    scores = op("elemwise_sub", embedding, op("one_hot", label("softmax_label"), depth=3))
    return Graph(
        op("BlockGrad", embedding, name="features"), op("SoftmaxOutput", scores, label("softmax_label"), name="y")
    )


def test_an_output_that_needs_a_label_stays_if_that_has_a_shape():
    with pytest.warns(netfmt.NetfmtWarning, match='"y_output" is dropped'):
        assert list(imported(margin_network(), input_shapes={"data": (1, 2)}).outputs) == ["features_output"]
    program = imported(margin_network(), input_shapes={"data": (1, 2), "softmax_label": (1,)})
    assert list(program.outputs) == ["features_output", "y_output"]


def test_a_label_is_known_by_its_use():
    scores = dense(x(4, B, 2, name="data"), w(3, 2), name="scores", flatten=False)
    graph = Graph(op("MakeLoss", op("CTCLoss", scores, op("Cast", label("text"), dtype="int32"))))
    with pytest.raises(netfmt.UsageError, match=r'label "text".*--outputs\) scores_output,'):
        imported(graph, input_shapes={"data": (4, 1, 2)})


def test_the_only_input_is_no_label():
    assert shapes_of(Graph(convolved(x(name="label_map"), 3))) == {"label_map": "batch,3,height,width"}


def test_what_the_source_froze_arrives_frozen():
    first = dense(x(B, 2), w(2, 2, name="a", __lr_mult__="0.0"))
    second = dense(first, w(2, 2, name="fc_weight"), name="fc", weight_lr_mult=0)
    graph = Graph(dense(batch_norm(second, 2, name="bn"), w(2, 2, name="learned", __lr_mult__=0.1)))
    program = imported(graph, input_shapes={"n0": (1, 2)}, training=True)
    assert [each.name for each in program.parameters if each.need_grad] == ["n6", "learned"]  # beta, and no gamma


def test_only_straight_through_rounding_passes_a_gradient():
    for operator, calls in ("round", ["Unlink", "Round"]), ("_contrib_round_ste", ["Round"]), ("BlockGrad", ["Unlink"]):
        program = imported(Graph(op(operator, data())), input_shapes={"data": (2,)}, training=True)
        assert [call.type for call in program.calls] == calls


@pytest.mark.parametrize("mode", ["lstm", "gru", "rnn_relu"])
def test_layers_of_a_recurrent_network_are_one_function_for_training(mode):
    states = [x(4, B, 2) for _ in range(1 + (mode == "lstm"))]
    node = rnn(mode, 2, 2, states, state_outputs=True)
    graph = Graph(node, node.at(1))
    shapes = {name: values.shape for name, values in graph.inputs.items()}
    fused, layered = (imported(graph, input_shapes=shapes, training=training) for training in (True, False))
    assert [call.arguments["num_layers"] for call in fused.calls if "num_layers" in call.arguments] == [2]
    for a, b in zip(*(netfmt.run(inference_model(program), graph.inputs).values() for program in (fused, layered))):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("operator", "on_left", "expected"),
    [("_DivScalar", False, 0.5), ("_DivScalar", True, 2), ("_MinusScalar", True, 2), ("_PlusScalar", True, 6)],
)
def test_a_scalar_on_the_left(operator, on_left, expected, tmp_path):
    graph = Graph(op(operator, x(values=[2]), scalar=4, scalar_on_left=on_left))
    assert [y.item() for y in netfmt.run(converted(graph, tmp_path), graph.inputs).values()] == [expected]


def test_a_slice_from_0_to_0_once_was_the_whole_axis():
    graph = Graph(op("slice", data(), begin=(0, 1), end=(0, -1)))
    with pytest.raises(netfmt.ShapeError, match="empty"):
        imported(graph, input_shapes={"data": (2, 5)})
    graph.symbol["attrs"] = {"mxnet_version": ["int", 10301]}
    assert [y.shape for y in imported(graph, input_shapes={"data": (2, 5)}).outputs.values()] == [(2, 3)]


def custom_network():
    scaled = op("Custom", x(values=[[1, -2]]), w(values=[[3, 4]]), op_type="scale", power=2, mode="a b")
    return Graph(op("QActivation", scaled, act_bit=1))


def test_the_skeleton_in_the_refusal_becomes_a_plugin(tmp_path):
    graph = custom_network()
    with pytest.raises(netfmt.UnsupportedError, match="--plugin") as refusal:
        converted(graph, tmp_path)
    code = "\n".join(line[4:] for line in str(refusal.value).splitlines()[1:])
    assert "def scale(x0, x1, *, power, mode):" in code
    code = code.replace("...", "(x0 * x1) ** power + len(mode)", 1).replace("...", "F.maximum_scalar(x0, 20 * act_bit)")
    (tmp_path / "plugin.py").write_text(code)
    (y,) = netfmt.run(converted(graph, tmp_path, plugin=[tmp_path / "plugin.py"]), graph.inputs).values()
    assert y.tolist() == [[20, 67]]


def test_names_from_the_file_stay_text_in_the_skeleton(tmp_path):
    name = "')\nraise SystemExit #"
    graph = Graph(op("Custom", x(2), op_type=name, **{"lambda": 1, name: 2}))
    with pytest.raises(netfmt.UnsupportedError) as refusal:
        converted(graph, tmp_path)
    code = "\n".join(line[4:] for line in str(refusal.value).splitlines()[1:])
    (tmp_path / "plugin.py").write_text(code.replace("...", "x0 + others['lambda']"))
    converted(graph, tmp_path, plugin=[tmp_path / "plugin.py"])


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def scale(:", "raised SyntaxError"),
        ("import netfmt", "no function that is marked"),
        ("@mark\ndef scale(x): return x", "does not fit the node"),
        ("@mark\ndef scale(a, b, **_): return a.missing", r"scale\(\) in .*raised AttributeError"),
        ("@mark\ndef scale(a, b, **_): return ...", "must return a Variable"),
    ],
)
def test_faulty_plugins(code, message, tmp_path):
    (tmp_path / "plugin.py").write_text(f"import netfmt\nmark = netfmt.mxnet_operator('scale')\n{code}")
    with pytest.raises(netfmt.NetfmtError, match=message):
        converted(Graph(op("Custom", x(2), w(2), op_type="scale")), tmp_path, plugin=[tmp_path / "plugin.py"])


def test_subgraphs_have_a_depth_limit():
    document = {"nodes": [], "heads": []}
    for _ in range(70):
        document = {"nodes": [{"op": "_cond", "name": "a", "inputs": [], "subgraphs": [document]}], "heads": []}
    with pytest.raises(netfmt.LimitError, match="depth of subgraphs"):
        symbol_of(json.loads(json.dumps(document)))

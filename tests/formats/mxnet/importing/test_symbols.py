"""Symbols of every age, the boundary of a conversion, its parameters and its refusals."""

import io
import json

import numpy as np
import pytest

import netfmt
from netfmt.api import describe
from netfmt.formats.mxnet.importing import import_symbol
from netfmt.formats.mxnet.symbol import symbol_of
from netfmt.formats.options import ReadOptions
from netfmt.model.tensors import Tensors
from tests.support.mxnet_cases import CASES, batch_norm, dense, rnn
from tests.support.mxnet_graphs import B, Graph, op, params_bytes, w, x


def load(graph, encoding="utf-8", **options):
    files = json.dumps(graph.symbol).encode(encoding), params_bytes(graph.weights)
    return netfmt.load(list(map(io.BytesIO, files)), **{"input_shapes": graph.shapes, **options})


def run(graph, **options):
    return netfmt.run(load(graph, **options), graph.inputs)


def imported(graph, **options):
    return import_symbol(
        symbol_of(graph.symbol), Tensors(graph.weights), ReadOptions(**{"input_shapes": graph.shapes, **options})
    )


def chain():
    return Graph(op("exp", op("relu", dense(x(B, 2, name="data"), w(3, 2), name="fc"), name="act"), name="out"))


def test_a_symbol_of_2016():
    graph = Graph(op("CuDNNBatchNorm", x(1, 2, values=[3, 5]), w(2), w(values=[1, 1]), name="bn", eps=0))
    del graph.symbol["attrs"]
    for node in graph.symbol["nodes"]:
        node.update(param=node.pop("attrs"), attr={"ctx_group": "a", "mood": "b"}, backward_source_id=-1)
        node["inputs"] = [ref[:2] for ref in node["inputs"]]
    graph.weights |= {"bn_moving_mean": np.float32([1, 1]), "bn_moving_var": np.float32([4, 16])}
    assert run(graph)["bn_output"].tolist() == [[2, 2]]


@pytest.mark.parametrize(("version", "expected"), [(904, [2]), (905, [1, 0])])
def test_the_last_axis_of_argmax_once_meant_the_whole_array(version, expected):
    graph = Graph(op("argmax", x(values=[[0, 1], [3, 2]]), name="y", axis=-1, lr_mult=2, weight_wd_mult=0))
    graph.symbol["attrs"] = {"mxnet_version": ["int", version]}
    graph.symbol["nodes"][1]["attr"] = graph.symbol["nodes"][1].pop("attrs")
    assert run(graph)["y_output"].tolist() == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_encodings(encoding):
    assert load(chain(), encoding).proto == load(chain()).proto


def test_variables_with_one_name_are_one():
    graph = Graph(op("elemwise_sub", x(2, name="data"), x(2, name="data"), name="y"))
    assert run(graph)["y_output"].tolist() == [0, 0]


def test_outputs_with_one_name_stay_apart():
    data = x(values=[-1.0])
    graph = Graph(op("abs", data, name="fwd"), op("relu", data, name="fwd"))
    assert {name: y.item() for name, y in run(graph).items()} == {"fwd_output": 1, "fwd_output_1": 0}
    with pytest.raises(netfmt.UsageError, match='2 nodes are called "fwd"'):
        load(graph, outputs=["fwd"])


def test_labels_of_a_margin_loss_point_to_outputs():
    margins = op("one_hot", op("null", name="softmax_label"), depth=2)
    with pytest.raises(netfmt.UsageError, match=r'needs the label "softmax_label".*--outputs\) scores_output'):
        load(Graph(op("elemwise_sub", op("relu", x(B, 2), name="scores"), margins)))


def test_stored_shapes_follow_a_time_major_batch():
    graph = Graph(rnn("gru", 1, 1, [x(name="h", __shape__=(1, 0, 2))], x(name="data")))
    assert imported(graph, input_shapes={"data": (5, 4, 3)}).program.inputs["h"].shape == (1, 4, 2)


def test_stored_shapes_follow_the_given_batch():
    graph = Graph(op("elemwise_add", x(name="a", __shape__=(0, 3)), x(name="b", __shape__=(0, 3))))
    for shapes, expected in ({}, [-1, 3]), ({"a": (5, 3)}, [5, 3]):
        assert load(graph, input_shapes=shapes).proto.network[0].variable[1].shape.dim == expected


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"date": (1, 2)}, 'Did you mean "data"'),
        ({"data": (0, 2)}, r"\(0, 2\)"),
        ({"data": (1, 5)}, r"needs \(3, 5\). Check the input shapes"),
    ],
)
def test_wrong_input_shapes(shapes, message):
    with pytest.raises(netfmt.NetfmtError, match=message):
        load(chain(), input_shapes=shapes)


def test_a_graph_that_needs_one_batch_size_is_fixed_at_it():
    with pytest.warns(netfmt.NetfmtWarning, match="batch is fixed at 1"):
        model = load(Graph(op("Reshape", x(B, 6), shape=(1, 2, 3))))
    assert model.proto.network[0].variable[0].shape.dim == [1, 6]


@pytest.mark.parametrize("name", ["fc", "fc_output"])
def test_cutting(name):
    graph = chain()
    (middle,) = run(graph, outputs=[name]).values()
    np.testing.assert_allclose(middle, graph.inputs["data"] @ graph.weights["n1"].T, rtol=1e-5)
    for shapes in graph.shapes, {name: (-1, 3)}:
        tail = load(graph, inputs=[name], outputs=["act"], input_shapes=shapes)
        assert not tail.parameters
        np.testing.assert_array_equal(netfmt.run(tail, {name: middle})["act_output"], middle.clip(0))


def test_a_detector_with_its_training_nodes():
    scores = dense(x(B, 2, name="data"), w(3, 2), name="scores")
    target = op("_contrib_MultiBoxTarget", scores, op("null", name="label"), scores, name="target")
    probabilities = op("SoftmaxOutput", scores, target.at(2), name="cls_prob")
    graph = Graph(probabilities, op("MakeLoss", target, name="loss"))
    with pytest.warns(netfmt.NetfmtWarning, match='"loss_output" is dropped, as it needs the label "label"'):
        (y,) = run(graph).values()
    np.testing.assert_allclose(y.sum(axis=1), 1, rtol=1e-6)


@pytest.mark.parametrize(
    ("head", "message"),
    [
        (op("relu", x(2), slope=2), 'argument "slope" is not supported'),
        (op("Activation", x(2), act_type="swish"), "act_type=swish"),
        (rnn("gru", 1, 1, [x(1, B, 2)], projection_size=2), "projection_size"),
        (batch_norm(x(2, 2), 2, output_mean_var=True).at(1), "output 1"),
        (op("_zeros", shape=(0, 2)), "leaves at 0"),
        (
            op("Pooling", x(1, 1, 4, 4), kernel=(1, 1), stride=(2, 2), pool_type="avg", pooling_convention="full"),
            "nothing",
        ),
        (op("LRN", x(1, 3, 2, 2), nsize=2), "even"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(head, message):
    with pytest.raises(netfmt.UnsupportedError, match=message):
        load(Graph(head))


@pytest.mark.parametrize(
    ("head", "message"),
    [
        (op("expand_dims", x(2), axis=1.0), '"axis" cannot be "1.0"'),
        (op("relu", x(2), x(2)), "cannot have 2 inputs"),
        (op("Concat"), "is missing"),
        (op("elemwise_add", x(2, 1), x(2, 2)), "differ in shape"),
        (op("Pooling", x(1, 1, 2, 2), kernel=(3, 3), stride=(2, 2)), "kernel does not fit"),
        (op("Crop", x(1, 1, 2, 2), h_w=(3, 3)), "cannot take 3"),
        (op("slice_axis", x(3), axis=0, begin=1, end=0), "empty"),
        (op("Reshape", x(4), shape=(0, 0)), "do not fit"),
        (op("clip", x(2), a_min=1, a_max=0), "above"),
        (op("_contrib_AdaptiveAvgPooling2D", x(1, 1, 2, 2), output_size=(2, 1, 3)), "do not fit"),
        (op("_arange", start=1e18), "limit"),
        (op("SliceChannel", x(4), num_outputs=10**9), "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faults(head, message):
    with pytest.raises(netfmt.NetfmtError, match=message):
        load(Graph(head))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"nodes": [', "not valid JSON"),
        ('{"nodes": ' + "[" * 100_000, "not valid JSON"),
        ('{"nodes": []}', "no MXNet symbol"),
        ('{"nodes": [3], "heads": []}', "node 0: needs"),
        ('{"nodes": [], "heads": [[0, 0]]}', '"heads".*no output'),
        ('{"nodes": [{"op": "relu", "name": "a", "inputs": [[0, 0]]}], "heads": []}', "earlier node"),
        ('{"nodes": [{"op": "null", "name": "a", "attrs": {"k": 1}}], "heads": []}', "strings only"),
        ('{"nodes": [{"op": "null", "name": "\\ud800"}], "heads": []}', "Unicode"),
    ],
    ids=lambda value: value[:24],
)
def test_damaged_symbols(text, message):
    with pytest.raises(netfmt.FormatError, match=message):
        describe(io.BytesIO(text.encode()))


def test_depth_needs_no_recursion():
    graph = Graph(x(2))
    graph.symbol["nodes"] += [{"op": "sin", "name": "a", "inputs": [[index, 0]]} for index in range(3000)]
    graph.symbol["heads"] = [[3000, 0]]
    assert len(load(graph).proto.network[0].function) == 3000


def test_each_weight_is_one_parameter_that_maps_back():
    shared, tied = w(2, 2, name="shared"), w(2, 2, name="tied")
    hidden = dense(dense(op("Embedding", x(B), tied, input_dim=2, output_dim=2), shared), shared)
    graph = Graph(dense(batch_norm(hidden, 2), tied), rnn("lstm", 2, 1, [x(2, B, 2), x(2, B, 2)]))
    program, origins = imported(graph)
    assert set(program.parameters) == set(origins)
    by_name = {origin.name: parameter for parameter, origin in origins.items()}
    assert sorted(graph.weights.keys() - by_name.keys()) == ["n6"]  # the fixed gamma
    assert [name for name, parameter in by_name.items() if not parameter.need_grad] == ["n8", "n9"]
    np.testing.assert_array_equal(by_name["shared"].d, graph.weights["shared"].T)
    np.testing.assert_array_equal(by_name["tied"].d, graph.weights["tied"])
    for parameter, (name, layout) in origins.items():
        np.testing.assert_array_equal(layout.to_nnabla(graph.weights[name]), parameter.d)
        np.testing.assert_array_equal(layout.to_mxnet(parameter.d), graph.weights[name])


def test_a_fixed_gamma_need_not_be_stored():
    graph = Graph(batch_norm(x(2, 2), 2))
    del graph.weights["n1"]
    assert list(load(graph).parameters) == ["n2", "n3", "n4"]


def test_training_keeps_what_inference_drops():
    graph = Graph(op("Dropout", batch_norm(x(B, 2), 2, momentum=0.7), p=0.25))
    normalization, dropout = imported(graph, training=True).program.calls
    assert (normalization.arguments["batch_stat"], normalization.arguments["decay_rate"]) == (True, 0.7)
    assert dropout.arguments["p"] == 0.25
    (normalization,) = imported(graph).program.calls
    assert not normalization.arguments["batch_stat"]


@pytest.mark.parametrize(
    ("head", "function"),
    [
        (op("Dropout", x(2, 3), mode="always", axes=(1,)), "Rand"),
        (op("_random_uniform_like", x(2, 3), high=2), "Rand"),
        (op("_random_normal_like", x(2, 3), scale=2), "Randn"),
    ],
)
def test_randomness_stays(head, function):
    assert function in [call.type for call in imported(Graph(head)).program.calls]


def test_half_precision_weights_make_the_input_half_precision():
    graph = CASES["FullyConnected.0"]
    arrays = Tensors({name: values.astype(np.float16) for name, values in graph.weights.items()})
    program, _ = import_symbol(symbol_of(graph.symbol), arrays, ReadOptions(graph.shapes))
    ends = [*program.inputs.values(), *program.parameters, *program.outputs.values()]
    assert {variable.dtype.name for variable in ends} == {"float16"}


def test_integer_inputs_keep_their_type():
    assert load(Graph(op("Cast", x(2, name="ids", __dtype__=4), dtype="float32"))).dtypes == {"ids": "int32"}

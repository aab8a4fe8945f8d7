"""Names, types, shapes, options and errors of an ONNX import."""

import io
import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import netfmt
from netfmt import api, errors
from tests.support.onnx_graphs import B, Input, assert_same, graph, node, run_in_onnx_runtime, weights

pytestmark = pytest.mark.filterwarnings("error::netfmt.NetfmtWarning")


def layers():
    nodes = "h = Gemm(x, w, b) r = Relu(h) y = Gemm<transB=1>(r, v)"
    return graph(nodes, x=(B, 3), w=weights(3, 4), b=weights(4), v=weights(2, 4))


def saved(case, path):
    onnx.save(case.model, path)
    return path


def function_types(model):
    return [function.type for function in model.proto.network[0].function]


def declared(model, name):
    return next(list(v.shape.dim) for v in model.proto.network[0].variable if v.name == name)


def test_weights_and_values_keep_their_names():
    model = layers().imported()
    assert list(model.parameters) == ["w", "b", "v_transposed"]
    assert not model.parameters.frozen
    assert [list(function.output) for function in model.proto.network[0].function] == [["h"], ["r"], ["y"]]
    assert function_types(model) == ["Affine", "ReLU", "Affine"]


def test_running_statistics_are_frozen():
    model = node("BatchNormalization", (B, 2, 3), *[weights(2) + 2] * 4).imported()
    assert model.parameters.frozen == {"in3", "in4"}


def test_names_that_hdf5_cannot_hold_are_changed(tmp_path):
    case = node("Sum", (B, 2), weights(2), weights(1, 2), weights(2) + 1)
    for index, name in enumerate(["a", "a/w", "/a//w"]):
        case.model.graph.initializer[index].name = case.model.graph.node[0].input[index + 1] = name
    netfmt.save(tmp_path / "a.nnp", case.imported())
    assert_same(netfmt.run(netfmt.load(tmp_path / "a.nnp"), case.feed(2)), case.expected(2))


def test_inner_names_become_ascii(tmp_path):
    case = layers()
    source = case.model.graph
    source.initializer[0].name = source.node[0].input[1] = "é/w"
    source.node[0].output[0] = source.node[1].input[0] = "層"
    model = case.imported()
    netfmt.save(tmp_path / "a.nnp", model)
    assert {"xe9/w", "u5c64"} <= {variable.name for variable in model.proto.network[0].variable}


def test_names_dtypes_and_metadata_come_back(tmp_path):
    ports = {"ids": Input((B, 3), "int32"), "mask": Input((B, 3), "bool"), "unused": (B, 1)}
    case = graph("n = Not(mask) a = ArgMax<axis=1>(ids) y = Abs(ids)", outputs="n a y", **ports)
    helper.set_model_props(case.model, {"licence": "CC0"})
    with pytest.warns(netfmt.NetfmtWarning, match='wide integers from the input "ids"'):
        netfmt.save(tmp_path / "a.nnp", case.imported())
    netfmt.save(tmp_path / "a.onnx", netfmt.load(tmp_path / "a.nnp"))
    back = onnx.load(tmp_path / "a.onnx")
    types = {
        v.name: helper.tensor_dtype_to_np_dtype(v.type.tensor_type.elem_type).name
        for v in (*back.graph.input, *back.graph.output)
    }
    assert types == {"ids": "int32", "mask": "bool", "unused": "float32", "n": "bool", "a": "int64", "y": "int32"}
    assert [(entry.key, entry.value) for entry in back.metadata_props] == [("licence", "CC0")]
    assert_same(run_in_onnx_runtime(back, case.feed(2)), case.expected(2))


def test_a_static_batch_stays_static():
    assert declared(node("Relu", (4, 3)).imported(), "in0") == [4, 3]
    assert declared(node("Relu", (B, 3)).imported(), "in0") == [-1, 3]


def test_a_dimension_called_batch_is_the_batch_on_any_axis():
    assert declared(node("Relu", (5, B, 3)).imported(input_shapes={}), "in0") == [5, -1, 3]
    with pytest.raises(errors.UsageError, match=r"--input-shape\) in0=steps,-1,3"):
        node("Relu", ("steps", B, 3)).imported(input_shapes={})


def test_two_names_for_the_batch_are_warned_of():
    with pytest.warns(netfmt.NetfmtWarning, match='"m".* the batch'):
        node("Concat", ("n", 3), ("m", 3), axis=0).imported()


def test_versions_that_are_new_only_in_name_can_be_checked(tmp_path):
    case = node("Relu", (B, 3), opset=onnx.defs.onnx_opset_version())
    case.model.ir_version = 99
    assert netfmt.run(saved(case, tmp_path / "a.onnx"), {"in0": [[-1, 0, 1]]})["out0"].tolist() == [[0, 0, 1]]


def test_an_open_size_shows_the_flag_and_one_flag_serves_all_inputs():
    case = graph("y = Add(a, b)", a=(B, "length"), b=(B, "length"))
    with pytest.raises(errors.UsageError, match=r"--input-shape\) a=-1,length b=-1,length"):
        case.imported()
    assert declared(case.imported(input_shapes={"a": (-1, 7)}), "b") == [-1, 7]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_shapes": {"xx": (1, 3)}}, 'no input "xx". Did you mean "x"'),
        ({"input_shapes": {"x": (3,)}}, "does not fit"),
        ({"input_shapes": {"x": (1, 5)}}, 'Gemm "h"|Affine'),
        ({"outputs": ["nothing"]}, 'no value "nothing"'),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(netfmt.NetfmtError, match=message):
        layers().imported(**options)


@pytest.mark.parametrize(
    "nodes", ["m = Mul(s, s)", "m = Mod(s, k)", "m = Min(s, k)", "e = Equal(s, k) m = Cast<to=7>(e)"]
)
def test_nnabla_computes_a_number_that_is_no_multiple_of_the_batch(nodes):
    case = graph(f"s = Shape(x) {nodes} y = Identity(m)", x=(B, 3), k=[5, 2])
    model = case.imported()
    for batch in 1, 5, 7:
        assert_same(netfmt.run(model, case.feed(batch)), case.expected(batch))


def test_a_shape_that_folds_only_at_a_fixed_batch_fixes_it():
    case = graph("s = Shape(x) t = Pow(two, s) y = ConstantOfShape(t)", x=(B, 3), two=2)
    with pytest.warns(netfmt.NetfmtWarning, match="batch is fixed at 1"):
        assert_same(netfmt.run(case.imported(), case.feed(1)), case.expected(1))


@pytest.mark.parametrize(("shape", "batch"), [((B, 3), 4), ((3,), 1), (None, 1)])
def test_the_declared_output_settles_whether_a_squeeze_keeps_the_batch(shape, batch):
    case = node("Squeeze", (B, 3, 1))
    case.model.graph.output[0].CopyFrom(Input(shape).declared("out0"))
    with pytest.warns(netfmt.NetfmtWarning, match="fixed at 1" if batch == 1 else "keeps that axis"):
        assert_same(netfmt.run(case.imported(), case.feed(batch)), case.expected(batch))


def test_a_squeeze_that_needs_a_batch_of_one_fixes_it():
    case = graph("s = Squeeze(x) u = Unsqueeze(s, first) y = Gemm(u, w)", x=(B, 3, 1), first=[0], w=weights(3, 2))
    with pytest.warns(netfmt.NetfmtWarning, match="batch is fixed at 1"):
        assert_same(netfmt.run(case.imported(), case.feed(1)), case.expected(1))


def test_only_products_of_unbounded_integers_are_warned_of():
    ports = {"x": Input((B, 3), "int64"), "k": 1}
    graph("e = Equal(x, k) m = Cast<to=7>(e) c = CumSum(m, k) y = Mul(c, m)", **ports).imported()
    with pytest.warns(netfmt.NetfmtWarning, match="past 16,777,216") as caught:
        graph("a = Add(x, k) y = Mul(a, a)", **ports).imported()
    assert 'input "x"' in str(caught[-1].message)


def test_the_batch_at_which_pooling_indices_round_is_given():
    with pytest.warns(netfmt.NetfmtWarning, match="up to a batch of 4$"):
        node("MaxPool", (B, 1024, 64, 64), outputs=2, kernel_shape=[2, 2]).imported()


def test_a_cut_leaves_an_unsupported_head_and_tail_out():
    case = graph("a = RandomUniformLike(x) b = Relu(a) y = NonZero(b)", x=(B, 3))
    model = case.imported(inputs=["a"], outputs=["b"])
    assert function_types(model) == ["ReLU"]
    assert declared(model, "a") == [-1, 3]


def test_a_cut_at_one_of_several_results():
    case = graph("a, b = Split<axis=1, num_outputs=2>(x) y = Sub(a, b)", x=(B, 2))
    feed = {"a": np.float32([[10]]), "x": np.float32([[1, 2]])}
    assert netfmt.run(case.imported(inputs=["a"]), feed)["y"].tolist() == [[8]]


def test_all_unsupported_nodes_are_reported_together():
    nodes = "a = Bernoulli<seed=1.0>(x) b = Dropout(a, half, yes) c = local.Mystery(b) d = Relu(c) y = local.Other(d)"
    with pytest.raises(errors.UnsupportedError) as caught:
        graph(nodes, x=(B, 3), half=0.5, yes=True).imported()
    assert [each.type for each in caught.value.nodes] == ["Bernoulli", "Dropout", "local.Mystery", "local.Other"]


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (node("Add", Input((3,), "int64"), 2**24 + 1), "cannot hold the constant 16777217"),
        (node("Reshape", (2, 3), Input((2,), "int64")), 'input "shape" must be a constant'),
        (node("NonZero", (2, 3)), "depend on the data"),
        (node("Squeeze", (2, 3), [0]), "Squeeze"),
        (node("Identity", Input((2,), "object")), "string"),
        (node("Add", (2,), (2,), opset=6), "opset 6 is too old"),
        (node("Relu", (2,), opset=999), "Upgrade onnx"),
        (node("Relu", (2,), slope=2.0), 'Relu "out0".*slope'),
        (node("Add", (2,), (3,)), 'Add "out0"'),
        (node("Gather", (2,), 2), "index 2 is outside"),
        (node("Conv", (1, 1, 2, 2), weights(1, 1, 3, 3)), 'Conv "out0"'),
        (graph("y = Relu(z)", x=(2,)), '"z" is neither an input'),
        (graph("a = Relu(y) y = Relu(a)", x=(2,)), "cycle"),
        (graph("y = Relu(x) y = Neg(x)", x=(2,)), "computed twice"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*rounds integers")
def test_refusals(case, message):
    with pytest.raises(netfmt.NetfmtError, match=f"^<file>: .*{message}"):
        case.imported()


def test_other_floats_are_computed_in_float32_with_a_warning():
    with pytest.warns(netfmt.NetfmtWarning, match="float64"):
        model = node("Neg", Input((2,), "float64")).imported()
    assert model.dtypes == {"in0": "float64", "out0": "float64"}


def test_an_empty_input_is_left_out():
    with pytest.warns(netfmt.NetfmtWarning, match='no elements is left out: "in0"'):
        model = node("Concat", (B, 0), (B, 2), axis=1).imported()
    assert netfmt.run(model, {"in1": np.float32([[1, 2]])})["out0"].tolist() == [[1, 2]]


def test_nodes_out_of_order_and_weights_listed_as_inputs():
    case = layers()
    expected, source = case.expected(2), case.model.graph
    source.node.reverse()
    source.input.append(Input((3, 4)).declared("w"))
    case.model.ir_version = 3
    assert_same(netfmt.run(case.imported(), case.feed(2)), expected)


def test_sparse_weights():
    case = graph("y = Add(x, w)", x=(2, 2))
    parts = numpy_helper.from_array(np.float32([5]), "w"), numpy_helper.from_array(np.int64([[1, 0]]))
    case.model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, (2, 2)))
    assert_same(netfmt.run(case.imported(), case.feed(1)), case.expected(1))


def test_weights_from_a_second_file_win(tmp_path):
    np.savez(tmp_path / "new.npz", b=np.ones(4))
    model = netfmt.load([saved(layers(), tmp_path / "a.onnx"), tmp_path / "new.npz"])
    assert model.parameters["b"].tolist() == [1, 1, 1, 1]


def test_a_deep_graph_needs_no_recursion():
    nodes = " ".join(f"v{index + 1} = Neg(v{index})" for index in range(3000))
    assert len(function_types(graph(nodes, outputs="v3000", v0=(2,)).imported())) == 3000


def test_describe_converts_nothing(tmp_path):
    nodes = "h = Gemm<alpha=2.0>(x, w) c = Constant<value=float[2] {1, 2}>() y = local.Mystery(h, c)"
    outline = api.describe(saved(graph(nodes, x=(B, 3), w=weights(3, 4)), tmp_path / "a.onnx"))
    (main,) = outline.graphs
    assert (outline.kind, outline.problems, main.inputs, main.weights) == ("ONNX model, opset 18", [], ["x"], ["w"])
    assert [layer.type for layer in main.layers] == ["Gemm", "Constant", "local.Mystery"]
    assert (
        json.dumps([layer.arguments for layer in main.layers])
        == '[{"alpha": 2.0}, {"value": "float32 [1.0, 2.0]"}, {}]'
    )
    assert (main.shapes["h"], main.dtypes["h"]) == (("B", 4), "float32")


def test_describe_shows_a_change_in_a_function_that_another_calls():
    def layers_with(operator):
        functions = ["F (a) => (b) { b = local.G(a) }", f"G (a) => (b) {{ b = {operator}(a) }}"]
        case = graph("y = local.F(x)", functions=functions, x=(2,))
        return api.describe(io.BytesIO(case.model.SerializeToString())).graphs[0].layers

    assert layers_with("Relu") == layers_with("Relu") != layers_with("Tanh")


def test_describe_notes_a_shape_conflict():
    outline = api.describe(io.BytesIO(node("MatMul", (2, 3), weights(4, 2)).model.SerializeToString()))
    assert len(outline.problems) == 1
    assert "MatMul" in outline.problems[0]


@pytest.mark.parametrize(
    ("nodes", "is_at_risk"),
    [
        ("y = Greater(time, recent)", True),
        ("y = ArgMax(time)", True),
        ("y = Cast<to=11>(time)", True),
        ("y = Greater(time, zero)", False),
        ("y = Cast<to=1>(time)", False),
    ],
)
def test_an_input_is_named_wherever_float32_could_lose_its_digits(nodes, is_at_risk, recwarn):
    graph(nodes, time=Input((3,), "int64"), recent=1_700_000_000, zero=0).imported()
    assert any('from the input "time"' in str(warning.message) for warning in recwarn) == is_at_risk

"""Names, types, the batch, folding and refusals."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from netfmt import functions as F
from netfmt import limits
from netfmt.errors import LimitError, NetfmtWarning, UnsupportedError, UsageError
from netfmt.formats.onnx.exporting import storage
from netfmt.formats.onnx.exporting.assembly import assembled
from netfmt.formats.onnx.exporting.writer import OnnxWriter
from netfmt.graph.dims import BATCH
from netfmt.graph.program import Program
from netfmt.graph.variable import Variable
from netfmt.message.float32 import with_typed_ends
from netfmt.runtime import Session
from tests.support.onnx_running import checked, dimensions, exported, operators, random, result, weight


def test_the_default_opset_has_a_low_ir_version():
    x = Variable((1,))
    model = exported(x, -x)
    assert (model.opset_import[0].version, model.ir_version) == (17, 8)


@pytest.mark.parametrize("opset", [0, 10, onnx.defs.onnx_opset_version() + 1, "13"])
def test_an_opset_out_of_range_is_refused(opset):
    x = Variable((1,))
    with pytest.raises(UsageError, match="Choose one from 11 to"):
        exported(x, -x, opset)


def test_variables_and_weights_keep_their_names():
    x = Variable((-1, 2, 3))
    hidden = F.affine(x, weight(6, 2, 2, name="fc/W"))
    mask = hidden > 0
    hidden.name, mask.name = "Affine/MatMul", "マスク"  # the first is also a name that the writer would make up
    model = exported(x, F.where(mask, hidden, -hidden))
    makers = {name: node.op_type for node in model.graph.node for name in node.output}
    assert (makers["Affine/MatMul"], makers["マスク"], makers["y"]) == ("Reshape", "Greater", "Where")
    assert "fc/W" in [tensor.name for tensor in model.graph.initializer]


def test_an_output_may_be_an_input_a_weight_or_another_output():
    x, w = Variable((-1, 2)), weight(3, name="w")
    y = -x
    model = checked(Program({"x": x}, {"x": x, "copy": x, "w": w, "y": y, "again": y}))
    outputs = Session(model).run({"x": [[1, 2]]})
    expected = {"x": [[1, 2]], "copy": [[1, 2]], "w": w.d.tolist(), "y": [[-1, -2]], "again": [[-1, -2]]}
    assert {name: array.tolist() for name, array in outputs.items()} == expected


def test_the_batch_stays_symbolic_on_any_axis_and_in_multiples():
    x = Variable((3, 2 * BATCH))
    y = F.broadcast(x.reshape((6, BATCH, 1)), (6, BATCH, 2 * BATCH)) + F.constant(1, (1, 1, 2 * BATCH))
    model = exported(x, y)
    assert dimensions(model.graph.input[0]) == [3, "2*batch"]
    assert dimensions(model.graph.output[0]) == [6, "batch", "2*batch"]
    for size in (1, 5):
        data = random(3, 2 * size)
        np.testing.assert_array_equal(result(model, data), data.reshape(6, size, 1) + np.ones(2 * size, np.float32))


def test_a_rule_that_needs_the_batch_size_fixes_it_and_warns():
    x = Variable((1, -1, -1))
    with pytest.warns(NetfmtWarning, match="batch is fixed at 2: BatchInv"):
        model = checked(Program({"x": x}, {"y": F.batch_inv(x)}, batch_size=2))
    assert result(model, [[[2, 0], [0, 4]]]).tolist() == [[[0.5, 0], [0, 0.25]]]


def test_a_batch_that_no_input_tells_is_the_saved_one():
    model = checked(Program({}, {"y": F.constant(1, (BATCH, 2))}, batch_size=3))
    assert Session(model).run({})["y"].shape == (3, 2)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "float16", "float64"])
def test_inputs_and_outputs_keep_their_types(dtype):
    x = Variable((-1,))
    y = result(
        checked(with_typed_ends(Program({"x": x}, {"y": 1 - x}), {"x": dtype, "y": dtype})), np.array([0, 1], dtype)
    )
    assert (y.dtype, y.tolist()) == (dtype, [1, 0])


def test_indices_never_pass_through_float():
    x = Variable((-1, 2))
    indices = F.split(F.transpose(F.concatenate(x, x), (1, 0))[2:])[1]
    program = with_typed_ends(Program({"x": x}, {"y": F.embed(indices, weight(5, 3))}), {"x": "int64"})
    assert "Cast" not in operators(checked(program))
    moved = checked(with_typed_ends(Program({"x": x}, {"y": indices}), {"x": "int64", "y": "int64"}))
    assert result(moved, [[0, 2**40 + 1]]).tolist() == [2**40 + 1]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float64", ">f4"])
@pytest.mark.parametrize("size", [3, 5000])
def test_weights_of_other_types_compute_as_float32(dtype, size):
    x, values = Variable((size,)), np.arange(size) % 2
    model = exported(x, x + F.exp(Variable.from_numpy_array(values.astype(dtype))))
    assert operators(model) == ["Add"]
    np.testing.assert_allclose(result(model, np.zeros(size)), np.exp(values), rtol=1e-6)


def test_types_that_are_not_real_numbers_are_refused():
    x = Variable((1,))
    with pytest.raises(UnsupportedError, match='"x" holds object'):
        checked(with_typed_ends(Program({"x": x}, {"y": -x}), {"x": "object"}))
    with pytest.raises(UnsupportedError, match='"w" holds complex64'):
        exported(x, x + Variable.from_numpy_array(np.ones(1, np.complex64), name="w"))


def test_work_on_a_weight_is_done_once_and_ahead_of_time():
    x, w = Variable((-1, 80)), weight(80, 80)
    y = x
    for _ in range(3):
        y = F.affine(y, F.transpose(F.tanh(w), (1, 0)))
    model = exported(x, y)
    (stored,) = model.graph.initializer
    assert operators(model) == ["MatMul"] * 3
    np.testing.assert_allclose(numpy_helper.to_array(stored), np.tanh(w.d).T, atol=1e-6)


def test_a_small_constant_is_not_blown_up():
    x = Variable((1000, 1000))
    model = exported(x, x + weight(1000, 1) * weight(1, 1000) + F.constant(1, x.shape))
    assert model.ByteSize() < 10_000


def test_folding_stops_at_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "FOLDED_CONSTANT_BYTES", 500)
    x, w = Variable((100,)), weight(100)
    model = exported(x, x + F.exp(F.tanh(w)))
    assert operators(model) == ["Exp", "Add"]
    np.testing.assert_allclose(result(model, np.zeros(100)), np.exp(np.tanh(w.d)), rtol=1e-5)


def test_depth_needs_no_recursion():
    x, w = Variable((70, 70)), weight(70, 70)
    y, turned = x, w
    for _ in range(2001):
        y, turned = -y, F.transpose(turned, (1, 0))
    np.testing.assert_array_equal(result(exported(x, y + turned), np.zeros((70, 70))), w.d.T)


def test_a_subgraph_reads_outer_values_and_leaves_nothing_of_its_own_outside():
    op = OnnxWriter(17)
    x = op.input(np.int32, (BATCH,))

    def scaled():
        return x.astype(np.float32) * BATCH

    branches = {"then_branch": lambda: [scaled()], "else_branch": lambda: [op.constant([0.0])]}
    graphs = {name: op.subgraph([], build) for name, build in branches.items()}
    y = op.several("If", 1, op.Greater(BATCH, 1), dtypes=[np.float32], **graphs)[0] + scaled()
    y.known_shape = x.shape
    model = storage.in_memory(assembled(op, {"x": x}, {"y": y}, Program({}, {})))
    assert (result(model, [1, 2]).tolist(), result(model, [3]).tolist()) == ([4, 8], [3])


def test_arithmetic_that_changes_nothing_is_left_out():
    x = Variable((-1, 2))
    model = exported(x, F.relu(F.constant(1, (1, 1)) * (x * 1 + 0)))
    assert operators(model) == ["Relu"]
    assert result(exported(x, x * 1 + 0), [[3, -4]]).tolist() == [[3, -4]]


def test_everything_unsupported_is_reported_at_once():
    x = Variable((1, 1, 4, 4))
    y = F.max_pooling(F.bit_shift(x, x), (2, 2), pad=(2, 2))
    with pytest.raises(UnsupportedError) as refusal:
        exported(x, y)
    assert [node.type for node in refusal.value.nodes] == ["BitShift", "MaxPooling"]


@pytest.mark.parametrize(("inner", "transpose_b"), [(3, False), (3, True), (1, False)])
def test_a_long_stack_of_tiny_products_is_computed_at_once(inner, transpose_b):
    shapes = (128, 1, inner), (128, 5, inner) if transpose_b else (128, inner, 5)
    a, b = (Variable((-1, 2, *shape)) for shape in shapes)
    model = checked(Program({"a": a, "b": b}, {"y": F.batch_matmul(a, b, transpose_b=transpose_b)}))
    assert "MatMul" not in operators(model)
    left, right = (random(3, 2, *shape) for shape in shapes)
    expected = left @ (right.swapaxes(-1, -2) if transpose_b else right)
    np.testing.assert_allclose(Session(model).run({"a": left, "b": right})["y"], expected, atol=1e-5)


@pytest.mark.parametrize("function", [F.batch_cholesky, F.batch_inv])
@pytest.mark.parametrize("size", [5000, 10**6])
def test_a_huge_matrix_is_not_worked_through_by_columns(function, size):
    x = Variable((1, size, size))
    with pytest.raises(LimitError):
        exported(x, function(x))


def test_batch_normalization_keeps_its_momentum():
    x = Variable((-1, 2))
    y = F.batch_normalization(x, *(weight(1, 2) for _ in range(4)), decay_rate=0.75, batch_stat=False)
    (node,) = exported(x, y).graph.node
    assert onnx.helper.get_node_attr_value(node, "momentum") == 0.75

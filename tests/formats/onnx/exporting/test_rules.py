"""Every function against the outputs recorded from real nnabla."""

import numpy as np
import onnx
import pytest

from netfmt import functions as F
from netfmt.errors import UnsupportedError
from netfmt.formats.onnx.exporting import DEFAULT_OPSET, RULES
from netfmt.graph.catalogue import function_types
from netfmt.graph.dims import BATCH, SymbolicError
from netfmt.graph.lowering import DECOMPOSITIONS
from netfmt.graph.program import Program
from netfmt.graph.variable import Variable, apply
from netfmt.runtime import Session
from tests.support.function_cases.table import CASES, differences
from tests.support.onnx_running import checked, dimensions, exported, operators, random, result, weight

pytestmark = pytest.mark.filterwarnings("ignore::netfmt.NetfmtWarning")

FIRST_OPSETS = {"Einsum": 12, "MaxPoolingBackward": 16, "RoiAlign": 16, "ScatterAdd": 16}
NEWEST_IN_EVERY_RUNTIME = 21
OTHER_BATCH = 3
NEED_A_FIXED_BATCH = {"Prune.0", "Prune.2"}

each_case = pytest.mark.parametrize("case", CASES, ids=lambda c: c.id)


def first_opset(case):
    return 16 if case.type == "ScatterNd" and case.arguments.get("add") else FIRST_OPSETS.get(case.type, 11)


def with_variable_batch(case):
    try:
        return case.program(BATCH)
    except SymbolicError:
        return case.program()


def assert_as_in_nnabla(case, model, inputs):
    outputs = list(Session(model).run(inputs).values())
    assert not differences(outputs, list(case.expected.values()), case.is_random), case


def test_every_function_has_a_rule_or_a_decomposition():
    assert not set(function_types()) - RULES.keys() - DECOMPOSITIONS.keys()


@each_case
def test_at_a_fixed_batch(case):
    assert_as_in_nnabla(case, checked(case.program()), case.inputs)


@each_case
def test_with_a_variable_batch_across_the_opsets(case):
    for opset in (first_opset(case), DEFAULT_OPSET, NEWEST_IN_EVERY_RUNTIME):
        model = checked(with_variable_batch(case), opset)
        assert [entry.version for entry in model.opset_import] == [opset]
        assert_as_in_nnabla(case, model, case.inputs)
    checked(with_variable_batch(case), onnx.defs.onnx_opset_version())


@each_case
def test_a_variable_batch_runs_at_another_size(case):
    """The test above holds the export at a fixed batch to nnabla's values, so here it gives the expected ones."""
    program = with_variable_batch(case)
    if not program.has_variable_batch:
        return
    model = checked(program)
    is_free = any("batch" in str(size) for port in model.graph.input for size in dimensions(port))
    assert is_free or case.id in NEED_A_FIXED_BATCH
    if is_free:
        inputs = case.inputs_at(OTHER_BATCH)
        expected = Session(checked(case.program(OTHER_BATCH))).run(inputs)
        assert not differences(list(Session(model).run(inputs).values()), list(expected.values()), case.is_random)


@each_case
def test_folded_from_parameters(case):
    operands = [None if array is None else Variable.from_numpy_array(array) for array in case.arrays]
    outputs = dict(zip(case.expected, apply(case.type, operands, case.arguments)))
    assert_as_in_nnabla(case, checked(Program({}, outputs)), {})


@pytest.mark.parametrize("case", [case for case in CASES if first_opset(case) > 11], ids=lambda case: case.id)
def test_too_old_an_opset_is_refused(case):
    with pytest.raises(UnsupportedError, match=f"{case.type}.*--opset"):
        checked(case.program(), first_opset(case) - 1)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda x: F.convolution(x, weight(2, 4, 3, 3), weight(2)), ["Conv"]),
        (lambda x: F.depthwise_convolution(x, weight(4, 3, 3)), ["Conv"]),
        (lambda x: F.affine(x, weight(144, 2), weight(2)), ["Reshape", "Gemm"]),
        (lambda x: F.batch_normalization(x, *[weight(1, 4, 1, 1)] * 4, batch_stat=False), ["BatchNormalization"]),
        (lambda x: F.layer_normalization(x, weight(1, 4, 6, 6), weight(1, 4, 6, 6)), ["LayerNormalization"]),
        (lambda x: F.instance_normalization(x, weight(1, 4, 1, 1), weight(1, 4, 1, 1)), ["InstanceNormalization"]),
        (lambda x: F.average_pooling(x, (4, 4), ignore_border=False), ["AveragePool"]),
        (lambda x: F.interpolate(x, (12, 12), "linear"), ["Resize"]),
        (lambda x: F.interpolate(x, (12, 18), "nearest", align_corners=False), ["Resize"]),
        (lambda x: F.where(x > 0, x, x * 2), ["Greater", "Mul", "Where"]),
    ],
)
def test_native_operators(build, expected):
    x = Variable((-1, 4, 6, 6))
    assert operators(exported(x, build(x))) == expected


def test_an_lstm_layer_is_one_operator_with_stored_weights():
    x, state = Variable((5, -1, 3)), F.constant(0, (1, 1, BATCH, 4))
    model = exported(x, F.lstm(x, state, state, weight(1, 4, 4, 7), bias=weight(1, 1, 4, 4))[0])
    (node,) = (node for node in model.graph.node if node.op_type == "LSTM")
    assert set(node.input[1:4]) <= {tensor.name for tensor in model.graph.initializer}


def test_zero_padding_counts_in_the_pooling_after_it():
    x = Variable((-1, 1, 2, 2))
    model = exported(x, F.max_pooling(F.pad(x, (1, 1, 1, 1)), (2, 2)))
    np.testing.assert_array_equal(result(model, -np.ones((1, 1, 2, 2))), np.zeros((1, 1, 2, 2)))


@pytest.mark.parametrize(
    ("draw", "mean", "deviation"),
    [
        (lambda shape: F.rand(2, 5, shape, seed=1), 3.5, 0.866),
        (lambda shape: F.randn(-1, 2, shape, seed=1), -1, 2),
        (lambda shape: F.randn(3, -0.5, shape, seed=1), 3, 0.5),
        (lambda shape: F.randint(-1, 3, shape, seed=1), 0.5, 1.118),
        (lambda shape: F.rand_binomial(10, 0.2, shape, seed=1), 2, 1.265),
    ],
)
def test_distributions(draw, mean, deviation):
    x = Variable((-1, 100))
    values = result(exported(x, x + draw(x.shape)), np.zeros((200, 100)))
    assert (values.mean(), values.std()) == pytest.approx((mean, deviation), abs=0.05)


@pytest.mark.parametrize("replace", [True, False])
def test_random_choice_follows_the_weights(replace):
    x = Variable((-1, 3))
    choices = F.random_choice(F.cumsum(x * 0 + 1, axis=1), x, (2,), replace, seed=1)
    values = result(exported(x, choices), np.tile([1, 0, 3], (4000, 1)))
    assert set(values.ravel()) == {1, 3}
    assert np.mean(values[:, 0] == 3) == pytest.approx(0.75, abs=0.03)
    assert (values[:, 0] == values[:, 1]).any() == replace


def test_functions_follow_a_size_that_depends_on_the_data():
    x = Variable((-1, 3))
    positive = F.bool_gather(x, x > 0)
    data = random(4, 3)
    np.testing.assert_array_equal(result(exported(x, F.sort(positive) * 2), data), np.sort(data[data > 0]) * 2)

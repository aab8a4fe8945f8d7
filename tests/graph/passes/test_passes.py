"""Optimized programs against real nnabla's outputs, and against ONNX Runtime on the program as it was."""

import numpy as np
import pytest

from netfmt import functions as F
from netfmt import limits
from netfmt.graph.build import windows
from netfmt.graph.dims import symbol
from netfmt.graph.operators import Window
from netfmt.graph.passes import fold_constants, optimize
from netfmt.graph.program import Program
from netfmt.graph.variable import Variable, apply, cast, parameter, placeholder, stored_tensor
from netfmt.model.tensors import LazyTensor
from netfmt.runtime import Session
from tests.support.function_cases.table import CASES, differences
from tests.support.onnx_running import checked, random, weight

pytestmark = pytest.mark.filterwarnings("ignore::netfmt.NetfmtWarning")


def optimized(x, *outputs):
    """The optimized program, once it has been shown to compute the same."""
    program = Program({"x": x}, {f"y{at}": y for at, y in enumerate(outputs)})
    result = optimize(program)
    feed = {"x": (3 * random(*(dim if isinstance(dim, int) else 7 for dim in x.shape))).astype(x.dtype)}
    before, after = (Session(checked(p), optimize=False).run(feed) for p in (program, result))
    for name, expected in before.items():
        np.testing.assert_allclose(after[name], expected, rtol=1e-4, atol=1e-5 * max(abs(expected).max(), 1))
        assert after[name].dtype == expected.dtype
    return result


def types(program):
    return [call.type for call in program.calls]


def batch_norm(x, axis=1, **options):
    shape = [dim if at == axis % x.ndim else 1 for at, dim in enumerate(x.shape)]
    beta, gamma, mean, variance = (Variable.from_numpy_array(part) for part in random(4, *shape))
    variance.d = abs(variance.d) + 0.1
    return F.batch_normalization(x, beta, gamma, mean, variance, [axis], **{"batch_stat": False, **options})


# Each is a layer on (batch, 4, 6, 4), with the axis of its output's channels.
LAYERS = {
    "convolution": (lambda x: F.convolution(x, weight(6, 4, 3, 3), weight(6)), 1),
    "groups": (lambda x: F.convolution(x, weight(6, 2, 3, 3), group=2), 1),
    "channel_last": (lambda x: F.convolution(x, weight(6, 3, 3, 2), group=2, channel_last=True), 3),
    "depthwise": (lambda x: F.depthwise_convolution(x, weight(8, 3, 3), weight(8), multiplier=2), 1),
    "affine": (lambda x: F.affine(x, weight(96, 5), weight(5)), 1),
    "affine_to_planes": (lambda x: F.affine(x, weight(96, 5, 2)), 2),
    "uneven": (lambda x: windows.convolution(x, weight(6, 4, 2, 2), None, [Window(2, after=1)] * 2), 1),
    "deconvolution": (lambda x: F.deconvolution(x, weight(4, 3, 2, 2), weight(6), stride=(2, 2), group=2), 1),
    "deconvolution_last": (lambda x: F.deconvolution(x, weight(4, 2, 2, 3), group=2, channel_last=True), 3),
    "depthwise_deconvolution": (lambda x: F.depthwise_deconvolution(x, weight(4, 2, 2), divisor=2), 1),
}


@pytest.mark.parametrize("name", LAYERS)
def test_batch_norm_and_scalings_fold_into_the_layer_before(name):
    layer, axis = LAYERS[name]
    x = Variable((-1, 4, 6, 4))
    y = batch_norm(layer(x), axis)
    column = weight(*(dim if at == axis else 1 for at, dim in enumerate(y.shape)))
    assert len(optimized(x, 2 - (column - column * y / (abs(column) + 1) + 1) * 3).calls) == 1


@pytest.mark.parametrize("name", list(LAYERS)[:6])
def test_batch_norm_folds_into_the_layer_after(name):
    x = Variable((-1, 4, 6, 4))
    y = LAYERS[name][0](batch_norm(x * 0.5 - 1, 3 if name == "channel_last" else 1))
    assert len(optimized(x, y).calls) == 1


def test_a_shift_stays_before_padding():
    x = Variable((-1, 4, symbol("height"), symbol("width")))
    y = F.convolution((x - 2) * 3, weight(2, 4, 3, 3), pad=(1, 1))
    assert types(optimized(x, y)) == ["AddScalar", "Convolution"]
    x = Variable((1, 4, 2, 2))
    assert len(optimized(x, F.convolution(x + 1, weight(2, 4, 3, 3), stride=(2, 2))).calls) == 2


@pytest.mark.parametrize(
    "build",
    [
        lambda y: [batch_norm(y, batch_stat=True)],
        lambda y: [batch_norm(y), y],
        lambda y: [batch_norm(y) + y],
        lambda y: [batch_norm(y, axis=2)],
        lambda y: [y * weight(1, 2, 4, 4)],
        lambda y: [F.tanh(y / F.constant(0, (1, 1, 1, 1)))],
    ],
)
def test_what_cannot_be_folded_stays(build):
    x = Variable((2, 4, 6, 6))
    outputs = build(F.convolution(x, weight(2, 4, 3, 3)))
    assert types(optimized(x, *outputs)) == types(Program({}, dict(enumerate(outputs))))


@pytest.mark.parametrize(("dtype", "count"), [("float64", 1), ("float16", 2), ("int32", 2)])
def test_only_wide_floats_are_folded(dtype, count):
    x = placeholder((2, 3), dtype)
    assert len(optimized(x, F.affine(x, parameter((4 * random(3, 2)).astype(dtype))) * 3).calls) == count


def test_shared_weights_are_not_changed_for_their_other_readers():
    x, w = Variable((-1, 4, 6, 6)), weight(4, 4, 1, 1, name="W")
    original = w.d.copy()
    twice = batch_norm(F.convolution(F.relu(batch_norm(F.convolution(x, w))), w))
    program = optimized(x, twice, F.convolution(x, w))
    assert "BatchNormalization" not in types(program)
    assert sorted(x.name for x in program.parameters) == ["W", "W_1", "W_bias"]
    np.testing.assert_array_equal(w.d, original)


def test_a_folded_layer_keeps_its_names_and_its_weight_stays_unread():
    def unread():
        raise AssertionError("read")

    x, w = Variable((1, 100)), parameter(LazyTensor((100, 100), np.dtype("float32"), unread), "fc/W")
    (y,) = apply("Affine", [x, F.transpose(w, (1, 0)), weight(100, name="fc/b")], {}, "fc")
    program = optimize(Program({"x": x}, {"y": batch_norm(y)}))
    assert [call.name for call in program.calls] == ["fc"]
    assert [x.name for x in program.parameters] == ["fc/W", "fc/b"]


def test_identities_and_training_functions_go():
    x = Variable((-1, 2, 3))
    y = F.unlink(F.dropout(F.identity(F.relu(x)) * 1 + 0))[:, 0:2].reshape((-1, 6)).reshape((-1, 2, 3))
    assert types(optimized(x, F.tanh(cast(cast(y, np.float64), np.float32)))) == ["ReLU", "Tanh"]
    assert types(optimized(x, F.identity(x))) == ["Identity"]
    assert len(optimized(x, F.tanh(cast(cast(x, np.int32), np.float32))[:, ::-1]).calls) == 4


def test_transposes_cancel_across_a_residual_block():
    def convolution(x):
        return F.transpose(F.convolution(F.transpose(x, (0, 3, 1, 2)), weight(4, 4, 1, 1)), (0, 2, 3, 1))

    x = Variable((-1, 5, 6, 4))
    first = F.relu(batch_norm(convolution(x), 3))
    y = convolution(F.concatenate(F.relu(convolution(first) + first), first, axis=1))
    expected = "Transpose Convolution ReLU Convolution Add2 ReLU Concatenate Convolution Transpose"
    assert types(optimized(x, y)) == expected.split()


def test_moving_a_transpose_never_adds_one():
    x = Variable((2, 3))
    turned = F.transpose(x, (1, 0))
    assert types(optimized(x, F.relu(turned), F.tanh(turned))).count("Transpose") == 1


def test_folded_constants_are_real_nnablas():
    folded = set()
    for case in CASES:
        operands = [None if array is None else Variable.from_numpy_array(array) for array in case.arrays]
        outputs = [F.identity(y) for y in apply(case.type, operands, case.arguments)]
        program = fold_constants(Program({}, dict(enumerate(outputs))))
        if set(types(program)) == {"Identity"}:
            folded.add(case.type)
            values = [call.inputs[0].d for call in program.calls]
            assert not differences(values, list(case.expected.values())), case
    assert len(folded) > 50


def test_folding_is_shared_and_bounded(monkeypatch):
    x, w = Variable((100, 100)), weight(100, 100)
    y, doubled = x, w
    for _ in range(1200):
        y, doubled = y + F.transpose(w, (1, 0)), (doubled + doubled) * 0.5
    program = fold_constants(Program({"x": x}, {"y": y + doubled + weight(100, 1) * weight(1, 100)}))
    assert [x.shape for x in program.parameters] == [(100, 100), (100, 100), (100, 1), (1, 100)]
    assert isinstance(stored_tensor(program.parameters[0]), LazyTensor)
    np.testing.assert_array_equal(program.parameters[1].d, w.d)
    monkeypatch.setattr(limits, "FOLDED_CONSTANT_BYTES", 500)
    x = Variable((100,))
    assert types(fold_constants(Program({"x": x}, {"y": x + F.exp(F.tanh(weight(100)))}))) == ["Exp", "Add2"]

"""ONNX's own form of each internal operator, against NumPy or against the operator's decomposition."""

import itertools
import math

import numpy as np
import pytest

from netfmt import functions as F
from netfmt.formats.onnx.exporting import RULES
from netfmt.graph.build import arithmetic, images, ranking, windows
from netfmt.graph.dims import symbol
from netfmt.graph.lowering import DECOMPOSITIONS, lower
from netfmt.graph.operators import OPERATORS, Window
from netfmt.graph.program import Program
from netfmt.graph.variable import Variable, parameter
from tests.support.onnx_running import checked, exported, operators, random, result, weight

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

VALUES = np.float32([0, 1e-30, -1e-9, 3e-5, 0.5, -0.5, -1, 1.5, 2.5, -20, 50, 1e30, np.inf, -np.inf, np.nan])
HEIGHT, WIDTH = symbol("height"), symbol("width")


def test_every_operator_has_a_rule_or_a_decomposition():
    assert not OPERATORS.keys() - RULES.keys() - DECOMPOSITIONS.keys()


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (arithmetic.log1p, np.log1p),
        (arithmetic.expm1, np.expm1),
        (arithmetic.truncate, np.trunc),
        (arithmetic.round_to_even, np.rint),
        (lambda x: arithmetic.clip(x, 0.25), lambda x: np.maximum(x, 0.25)),
        (lambda x: arithmetic.clip(x, 0), lambda x: np.maximum(x, 0)),
        (lambda x: arithmetic.clip(x, 2, 1), lambda x: x.clip(2, 1)),
        (lambda x: F.clip_by_value(x, -1, 2), lambda x: x.clip(-1, 2)),
        (lambda x: x * F.relu6(x + 3) / 6, lambda x: x * (x + 3).clip(0, 6) / 6),
        (lambda x: arithmetic.clip(x * 0.25 + 0.5, 0, 1), lambda x: (x * 0.25 + 0.5).clip(0, 1)),
        (lambda x: arithmetic.clip(x + 3, 0, 6) / 5, lambda x: (x + 3).clip(0, 6) / 5),
        (lambda x: F.maximum_scalar(F.minimum_scalar(x, 1), 2), lambda x: np.maximum(np.minimum(x, 1), 2)),
    ],
)
def test_digits_and_extremes(build, expected):
    x = Variable((-1,))
    np.testing.assert_allclose(result(exported(x, build(x)), VALUES), expected(VALUES), rtol=2e-6)


@pytest.mark.parametrize("opset", [11, 20])
def test_exact_gelu(opset):
    x, values = Variable((-1,)), 2 * random(20)
    expected = [value * (1 + math.erf(value / math.sqrt(2))) / 2 for value in values]
    np.testing.assert_allclose(result(exported(x, arithmetic.exact_gelu(x), opset), values), expected, atol=1e-6)


def decomposed(build, shape, operator):
    x = Variable(shape)
    return checked(lower(Program({"x": x}, {"y": build(x)}), lambda call: call.type != operator))


WINDOWS = [
    Window(3, 2, before=1, after=1).in_ceil_mode(),
    Window(2, 2).in_ceil_mode(),
    Window(3, 2, same="upper"),
    Window(4, 3, same="lower"),
    Window(1, 2, same="upper"),
    Window(2, 2, 2, same="upper"),
    Window(3, 1, 2, before=2, after=1),
    Window(2, 1, before=-1, after=1),
]
SLIDING = {
    "max": windows.max_pool,
    "sum": windows.sum_pool,
    "average": lambda x, both: windows.average_pool(x, both, count_padding=False),
    "average_with_padding": lambda x, both: windows.average_pool(x, both, count_padding=True),
    "convolution": lambda x, both: windows.convolution(x, weight(1, 1, both[0].kernel, both[0].kernel), None, both),
}


def by_hand(kind, values, window):
    """The window on both axes of one image."""
    margins = [window.padding(size) for size in values.shape]
    y = np.zeros([window.count(size) for size in values.shape])
    for place in np.ndindex(y.shape):
        lines = [
            at * window.stride + np.arange(0, window.span, window.dilation) - m[0] for at, m in zip(place, margins)
        ]
        inside = [(line >= 0) & (line < size) for line, size in zip(lines, values.shape)]
        read = values[np.ix_(*(line[mask] for line, mask in zip(lines, inside)))]
        counted = math.prod((line < size + m[1]).sum() for line, size, m in zip(lines, values.shape, margins))
        factors = random(1, 1, window.kernel, window.kernel)[0, 0][np.ix_(*inside)] if kind == "convolution" else 1
        divisor = {"average": read.size, "average_with_padding": counted}.get(kind, 1)
        y[place] = read.max() if kind == "max" else (read * factors).sum() / divisor
    return y


@pytest.mark.parametrize("window", WINDOWS, ids=str)
@pytest.mark.parametrize("kind", SLIDING)
def test_windows_follow_the_size(kind, window):
    x, half_free = Variable((1, 1, HEIGHT, WIDTH)), Variable((1, 1, HEIGHT, 6))
    free, mixed = (exported(v, SLIDING[kind](v, [window] * 2)) for v in (x, half_free))
    for model, shape in (free, (5, 8)), (free, (7, 6)), (mixed, (9, 6)):
        y = result(model, random(1, 1, *shape))[0, 0]
        np.testing.assert_allclose(y, by_hand(kind, random(1, 1, *shape)[0, 0], window), atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "new"), [((2, 5), (2, 9)), ((2, 3, 4, 5), (2, 6, 3, 5)), ((1, 2, 4, 5), (1, 2, 8, 3))]
)
def test_resize_on_any_axes(shape, new):
    for mode, coordinates in itertools.product(("nearest", "linear", "cubic"), ("half_pixel", "align_corners")):

        def build(x, mode=mode, coordinates=coordinates):
            return images.resize(x, new, mode, coordinates, nearest_mode="round_prefer_floor")

        x = Variable(shape)
        model = exported(x, build(x))
        assert set(operators(model)) <= {"Resize", "Reshape"}
        expected = result(decomposed(build, shape, "Resize"), random(*shape))
        np.testing.assert_allclose(result(model, random(*shape)), expected, atol=1e-5)


@pytest.mark.parametrize("opset", [11, 17, 21])
@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_quantization_for_each_channel(dtype, opset):
    x, scale, zero = Variable((-1, 2)), np.float32([0.5, 0.001]), np.array([3, 100], dtype)
    operands = parameter(scale), parameter(zero)
    model = exported(x, arithmetic.dequantize(arithmetic.quantize(x, *operands), *operands), opset)
    assert (len(operators(model)) == 2) == (opset >= (13 if dtype == "uint8" else 21))
    values = np.float32([[0.25, 0.1], [0.75, -50], [-3, 50]])
    levels = (np.rint(values / scale) + zero).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    np.testing.assert_allclose(result(model, values), (levels - zero) * scale, rtol=1e-6)


@pytest.mark.parametrize("axis", [2, 3])
def test_repeated_pixels_are_a_resize(axis):
    x = Variable((-1, 2, HEIGHT, WIDTH))
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    copies = F.broadcast(x.reshape((*before, size, 1, *after)), (*before, size, 3, *after))
    model = exported(x, copies.reshape((*before, 3 * size, *after)))
    assert operators(model) == ["Resize"]
    np.testing.assert_array_equal(result(model, random(2, 2, 4, 5)), random(2, 2, 4, 5).repeat(3, axis))


def test_rows_are_gathered_whole():
    x, picks = Variable((2, 4, 3)), np.array([[3, 0], [1, 1]])
    model = exported(x, F.gather(x, parameter(picks), 1, batch_dims=1))
    assert operators(model) == ["GatherND"]
    np.testing.assert_array_equal(result(model, random(2, 4, 3)), random(2, 4, 3)[[[0], [1]], picks])


def test_suppression():
    x = Variable((1, 1, 3))
    boxes = parameter(np.float32([[[0, 0, 2, 2], [0, 0, 2, 1.9], [5, 5, 6, 6]]]))
    model = exported(x, ranking.suppress(boxes, x, 3, 0.5))
    assert result(model, [[[0.5, 0.9, -1]]]).tolist() == [[0, 0, 1], [0, 0, 2]]


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda x: ranking.top_k(x, 2, 1)[0], ["TopK"]),
        (lambda x: ranking.largest(x, [1], False), ["ReduceMax"]),
        (lambda x: ranking.argmax(x, 2, False, last=True), ["ArgMax"]),
        (lambda x: F.clip_by_value(x, 0, 6), ["Clip"]),
        (lambda x: F.mean(x, (2, 3), keepdims=True), ["GlobalAveragePool"]),
        (lambda x: windows.max_pool(x, [WINDOWS[0]] * 2), ["MaxPool"]),
        (lambda x: SLIDING["convolution"](x[:, :1], [WINDOWS[2]] * 2), ["Slice", "Conv"]),
        (lambda x: arithmetic.where(x > 0, 1, x), ["Greater", "Where"]),
        (lambda x: x * (arithmetic.clip(x + 3, 0, 6) / 6), ["HardSigmoid", "Mul"]),
    ],
)
def test_native_operators_at_free_sizes(build, expected):
    x = Variable((-1, 4, HEIGHT, WIDTH))
    assert operators(exported(x, build(x))) == expected

"""Each rule in each dtype that can reach it. NumPy gives the exact values for integers."""

import numpy as np
import pytest

from netfmt import functions as F
from netfmt.errors import NetfmtWarning, UnsupportedError
from netfmt.graph.build import arithmetic, indexing, ranking, windows
from netfmt.graph.operators import Window
from netfmt.graph.program import Program, swap, with_parameters
from netfmt.graph.variable import cast, parameter, placeholder
from netfmt.runtime import Session
from tests.support.function_cases.table import CASES, differences
from tests.support.onnx_running import checked, exported, operators, random, result, weight

FIRST_CASES = [case for case in CASES if case.id.endswith(".0")]
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


def extremes(dtype):
    """Three rows with the ends of the type's range, and neighbours that no float can tell apart."""
    if dtype == "bool":
        return np.array([[1, 0, 1, 1], [0, 0, 1, 0], [1, 1, 0, 0]], bool)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    middle = 2**31 + 5 if high > 2**32 else 9
    return np.array([[high - 1, 3, high, low + 1], [high // 2, high // 2 + 1, 1, middle], [low + 2, 7, 2, 7]], dtype)


def toward_zero(a, b):
    return (a - np.fmod(a, b)) // b


# Each takes `x` and its rows in another order: as Variables, and as arrays.
ANY_TYPE = {
    "equal": (F.equal, np.equal),
    "less": (F.less, np.less),
    "greater_equal": (F.greater_equal, np.greater_equal),
    "number": (lambda a, b: F.not_equal_scalar(a, 1), lambda a, b: a != 1),
    "logic": (F.logical_xor, np.logical_xor),
    "is_nan": (lambda a, b: F.logical_or(F.isnan(a), F.isinf(a)), lambda a, b: np.zeros(a.shape)),
    "where": (lambda a, b: F.where(a > b, a, b), np.maximum),
    "pad": (lambda a, b: F.pad(a, (1, 0), constant_value=1), lambda a, b: np.insert(a, 0, 1, axis=1)),
    "tile": (lambda a, b: F.tile(a, (2, 1)), lambda a, b: np.tile(a, (2, 1))),
    "trilu": (lambda a, b: F.trilu(a, 0, True), lambda a, b: np.triu(a)),
    "unique": (lambda a, b: F.unique(a), lambda a, b: np.unique(a)),
    "shift": (lambda a, b: F.shift(a, (1,)), lambda a, b: a[:, [0, 0, 1, 2]]),
    "diagonal": (lambda a, b: F.matrix_diag(a[0]), lambda a, b: np.diag(a[0])),
    "largest": (lambda a, b: ranking.largest(a, [1], False), lambda a, b: a.max(1)),
    "smallest": (lambda a, b: ranking.smallest(a, [0], False), lambda a, b: a.min(0)),
    "argmax": (lambda a, b: ranking.argmax(a, 1, False), lambda a, b: a.argmax(1)),
    "last_argmin": (lambda a, b: ranking.argmin(a, 1, False, True), lambda a, b: 3 - a[:, ::-1].argmin(1)),
    "top_k": (lambda a, b: ranking.top_k(a, 3, 1, False)[0], lambda a, b: np.sort(a)[:, :3]),
    "sorted": (lambda a, b: indexing.take_along(a, ranking.top_k(a, 4, 1, False)[1], 1), lambda a, b: np.sort(a)),
}
NUMBERS = {
    "add": (lambda a, b: F.add_n(a, b, a + 100), lambda a, b: a + b + a + 100),
    "subtract": (lambda a, b: 5 - (a - b), lambda a, b: 5 - (a - b)),
    "multiply": (F.mul2, np.multiply),
    "divide": (F.div2, toward_zero),
    "fmod": (arithmetic.fmod, np.fmod),
    "remainder": (arithmetic.remainder, np.remainder),
    "maximum": (F.maximum2, np.maximum),
    "minimum": (lambda a, b: F.minimum_scalar(a, 5), lambda a, b: np.minimum(a, 5)),
    "abs": (lambda a, b: abs(a), lambda a, b: abs(a)),
    "relu": (lambda a, b: F.relu(a), lambda a, b: np.maximum(a, 0)),
    "sign": (lambda a, b: F.sign(a, 0), lambda a, b: np.sign(a)),
    "clip": (lambda a, b: arithmetic.clip(a, 2), lambda a, b: np.maximum(a, 2)),
    "sum": (lambda a, b: F.sum(a, 1), lambda a, b: a.sum(1, a.dtype)),
    "product": (lambda a, b: F.prod(a, 0), lambda a, b: a.prod(0, a.dtype)),
    "mean": (lambda a, b: F.mean(a[2:, 1:], 1), lambda a, b: [5]),
    "cumsum": (lambda a, b: F.cumsum(a, 1), lambda a, b: a.cumsum(1, a.dtype)),
    "cumprod": (lambda a, b: F.cumprod(a, 1), lambda a, b: a.cumprod(1, a.dtype)),
    "affine": (lambda a, b: F.affine(a, F.transpose(b, (1, 0)), a[:, 0]), lambda a, b: a @ b.T + a[:, 0]),
}


def assert_exact(table, dtype, opset):
    x, values = placeholder((3, 4), dtype), extremes(dtype)
    outputs = {name: build(x, x[::-1]) for name, (build, _) in table.items()}
    results = Session(checked(Program({"x": x}, outputs), opset)).run({"x": values})
    expected = {name: np.asarray(table[name][1](values, values[::-1])).astype(y.dtype) for name, y in outputs.items()}
    wrong = {
        name: (y.tolist(), expected[name].tolist())
        for name, y in results.items()
        if y.tolist() != expected[name].tolist()
    }
    assert not wrong
    assert {name: y.dtype for name, y in results.items()} == {name: y.dtype for name, y in outputs.items()}


@pytest.mark.parametrize("opset", [11, 17, 21])
@pytest.mark.parametrize("dtype", ["bool", *INTEGERS])
def test_no_integer_is_lost(dtype, opset):
    assert_exact(ANY_TYPE if dtype == "bool" else ANY_TYPE | NUMBERS, dtype, opset)


def in_dtype(program, dtype, rounded_to):
    def weight_in_dtype(x):
        return parameter(x.d.astype(rounded_to).astype(dtype))

    typed = {x: placeholder(x.shape, dtype) for x in program.inputs.values()}
    return swap(program, typed | {x: weight_in_dtype(x) for x in program.parameters if x.d.dtype.kind == "f"})


@pytest.mark.filterwarnings("ignore::netfmt.NetfmtWarning")
@pytest.mark.parametrize("case", FIRST_CASES, ids=lambda case: case.id)
def test_every_function_computes_in_the_other_floats(case):
    """float64 gives nnabla's values. For float16, float32 on the same rounded operands gives the expected ones."""
    program = in_dtype(case.program(), np.float64, np.float64)
    outputs = Session(checked(program)).run(case.inputs)
    assert [y.dtype for y in outputs.values()] == [y.dtype for y in program.outputs.values()]
    assert not differences(list(outputs.values()), list(case.expected.values()), case.is_random)

    feed = {name: x.astype(np.float16) for name, x in case.inputs.items()}
    half, single = (in_dtype(case.program(), dtype, np.float16) for dtype in (np.float16, np.float32))
    expected = Session(checked(single)).run(feed)
    for name, y in Session(checked(half)).run(feed).items():
        assert (y.dtype, y.shape) == (half.outputs[name].dtype, expected[name].shape)
        if not case.is_random and case.type != "Pow2Quantize":  # whose rounded logarithm can pick the next power
            np.testing.assert_allclose(y, expected[name].astype(y.dtype), rtol=1e-2, atol=1e-2)


def test_float64_says_where_it_is_narrowed():
    x = placeholder((1, 1, 2, 2), np.float64)
    with pytest.warns(NetfmtWarning, match="no Conv for float64"):
        assert result(exported(x, F.convolution(x, weight(1, 1, 1, 1))), np.ones((1, 1, 2, 2))).dtype == np.float64


def test_integers_that_no_runtime_type_holds_are_refused():
    x = placeholder((1, 1, 4, 4), np.int64)
    with pytest.raises(UnsupportedError, match="no MaxPool for int64"):
        exported(x, windows.max_pool(x, [Window(2, 2)] * 2))


@pytest.mark.parametrize(
    ("source", "through", "value", "expected"),
    [
        ("int64", "float32", 2**24 + 1, 2**24),
        ("int64", "float64", 2**53 + 1, 2**53),
        ("int64", "uint8", 257, 1),
        ("int32", "bool", 2, 1),
        ("float32", "int32", -1.5, -1),
        ("float32", "float16", 2049, 2048),
    ],
)
def test_a_cast_that_loses_something_is_kept(source, through, value, expected):
    x = placeholder((1,), source)
    model = exported(x, cast(cast(x, through).reshape((1, 1)), source))
    assert Session(model, optimize=False).run({"x": np.array([value], source)})["y"].item() == expected


def test_comparisons_need_no_casts():
    x = placeholder((-1, 3), np.int64)
    mask = F.logical_and(cast(x > 0, bool), F.logical_not(cast(x > 9, bool)))
    model = exported(x, F.where(F.transpose(mask, (1, 0)), *[F.transpose(x, (1, 0))] * 2))
    assert "Cast" not in operators(model)


def test_weights_that_are_stored_as_float16_stay_so():
    x, ids = placeholder((-1, 80), np.float32), parameter(np.array([2**40 + 1]), "ids")
    program = Program({"x": x}, {"y": F.affine(x, F.transpose(weight(90, 80, name="w"), (1, 0))), "ids": ids})
    model = checked(with_parameters(program, lambda name, w: (name, w.astype(np.float16) if name == "w" else w)))
    assert model.ByteSize() < 2 * 90 * 80 + 1000
    outputs = Session(model).run({"x": random(2, 80)})
    np.testing.assert_allclose(outputs["y"], random(2, 80) @ random(90, 80).astype(np.float16).T, atol=1e-4)
    assert outputs["ids"].tolist() == [2**40 + 1]


def test_a_float16_network_has_no_casts():
    x = placeholder((-1, 2, 4, 4), np.float16)
    w, ones = (parameter(array.astype(np.float16)) for array in (random(2, 2, 1, 1), np.ones((1, 2, 1, 1))))
    y = F.batch_normalization(F.convolution(x, w), ones, None, ones, ones, batch_stat=False)
    assert "Cast" not in operators(exported(x, F.softmax(F.mean(F.relu(y) * 2, (2, 3)))))

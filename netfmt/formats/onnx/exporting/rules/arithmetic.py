"""Element-wise arithmetic, comparisons and logic."""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from netfmt.errors import UnsupportedError, option
from netfmt.formats.onnx.exporting.patterns import (
    as_clip,
    as_hard_sigmoid,
    as_operand,
    hard_sigmoid_of,
    without_expansion,
)
from netfmt.formats.onnx.exporting.steps import flat, rounded_away, widened
from netfmt.formats.onnx.exporting.writer import NATIVE_IF, OnnxValue, OnnxWriter, exports
from netfmt.graph.build.constants import known_values
from netfmt.graph.dims import size_of
from netfmt.graph.dtypes import FLOAT32, DType, is_integer
from netfmt.graph.variable import Call

_SAME_NAME = "Abs Ceil Cos Cosh Erf Exp Floor Identity Log Sigmoid Sin Sinh Tan Tanh"
_DIRECT = {name: name for name in _SAME_NAME.split()} | {
    "ACos": "Acos",
    "ACosh": "Acosh",
    "ASin": "Asin",
    "ASinh": "Asinh",
    "ATan": "Atan",
    "ATanh": "Atanh",
    "RoundToEven": "Round",
    "BcAdd2": "Add",
}


def _power(x: OnnxValue, y: OnnxValue) -> OnnxValue:
    if x.op.opset < 12 and is_integer(x.dtype):
        raise UnsupportedError(f"ONNX has powers of integers from opset 12, so give that or a later {option('opset')}")
    return x.op.Pow(x, y)


def _number(x: OnnxValue, y: OnnxValue) -> float | None:
    """`y` as a number, if it is one that leaves the shape of `x` as it is."""
    return y.number if x.known_shape == x.op.result_shape else None


def _bounded(op_type: str, x: OnnxValue, bound: OnnxValue) -> OnnxValue:
    if found := as_clip(op_type, x, _number(x, bound)):
        return clip(x.op, found[0], low=found[1], high=found[2])
    return x.op.extreme(op_type, x, bound)


def _product(x: OnnxValue, y: OnnxValue) -> OnnxValue:
    number = _number(x, y)
    return (as_hard_sigmoid(x, number) if number else None) or x * y


def _quotient(x: OnnxValue, y: OnnxValue) -> OnnxValue:
    number = _number(x, y)
    return (as_hard_sigmoid(x, 1 / number) if number else None) or x / y


# Each has a form for two variables, and one for a variable and a number.
_BINARY: dict[tuple[str, str], Callable[[OnnxValue, OnnxValue], OnnxValue]] = {
    ("Add2", "AddScalar"): operator.add,
    ("Mul2", "MulScalar"): _product,
    ("Sub2", ""): operator.sub,
    ("Div2", ""): _quotient,
    ("", "RSubScalar"): lambda x, y: y - x,
    ("", "RDivScalar"): lambda x, y: y / x,
    ("", "RPowScalar"): lambda x, y: x.op.Pow(y, x),
    ("Pow2", ""): _power,
    ("Maximum2", "MaximumScalar"): lambda x, y: _bounded("Max", x, y),
    ("Minimum2", "MinimumScalar"): lambda x, y: _bounded("Min", x, y),
    ("Equal", "EqualScalar"): lambda x, y: x.op.Equal(x, y),
    ("NotEqual", "NotEqualScalar"): lambda x, y: ~x.op.Equal(x, y),
    ("Greater", "GreaterScalar"): operator.gt,
    ("GreaterEqual", "GreaterEqualScalar"): operator.ge,
    ("Less", "LessScalar"): operator.lt,
    ("LessEqual", "LessEqualScalar"): operator.le,
    ("LogicalAnd", "LogicalAndScalar"): lambda x, y: x.astype(bool) & y.astype(bool),
    ("LogicalOr", "LogicalOrScalar"): lambda x, y: x.astype(bool) | y.astype(bool),
    ("LogicalXor", "LogicalXorScalar"): lambda x, y: x.op.Xor(x.astype(bool), y.astype(bool)),
}


def _add_direct(function_type: str, op_type: str) -> None:
    exports(function_type)(lambda op, *inputs: op.several(op_type, 1, *inputs))


def _add_binary(with_variable: str, with_number: str, combine: Callable[[OnnxValue, OnnxValue], OnnxValue]) -> None:
    exports(*with_variable.split())(lambda op, x, y: combine(*without_expansion(x, y)))
    exports(*with_number.split())(lambda op, x, *, val: combine(x, as_operand(op.constant(val, x.dtype), x)))


for _pair in _DIRECT.items():
    _add_direct(*_pair)
for _types, _combine in _BINARY.items():
    _add_binary(*_types, _combine)


@exports("PowScalar")
def pow_scalar(op: OnnxWriter, x: OnnxValue, *, val: float) -> OnnxValue:
    return op.Sqrt(x) if val == 0.5 else op.Pow(x, val)


@exports("LogicalNot")
def logical_not(op: OnnxWriter, x: OnnxValue) -> OnnxValue:
    return ~x.astype(bool)


@exports("Sign")
def sign(op: OnnxWriter, x: OnnxValue, *, alpha: float) -> OnnxValue:
    if x.dtype.kind == "u":
        return op.Where(x > 0, op.constant(1, x.dtype), alpha)
    return op.Where(x > 0, 1, op.Where(x < 0, op.constant(-1, x.dtype), alpha))


@exports("AddN")
def add_n(op: OnnxWriter, *terms: OnnxValue) -> OnnxValue:
    return op.Sum(*terms) if terms[0].dtype.kind == "f" else functools.reduce(operator.add, terms)


@exports("IsNaN")
def is_nan(op: OnnxWriter, x: OnnxValue) -> OnnxValue:
    return op.IsNaN(x if x.dtype.kind == "f" else x.astype(np.float32))


@exports("IsInf")
def is_inf(op: OnnxWriter, x: OnnxValue) -> OnnxValue:
    return op.IsInf(x if x.dtype == np.float64 else x.astype(np.float32))


@exports("Clip")
def clip(op: OnnxWriter, x: OnnxValue, *, low: float, high: float) -> OnnxValue:
    """Both bounds are always given, since an absent one stands for the largest finite number."""
    if x.dtype.kind == "f":
        if (low, high) == (0, 1) and (y := hard_sigmoid_of(x)):
            return y
        return op.Relu(x) if (low, high) == (0, math.inf) else op.Clip(x, low, high)
    least, most = (np.iinfo(x.dtype.name).min, np.iinfo(x.dtype.name).max) if is_integer(x.dtype) else (0, 1)
    low, high = (int(min(max(bound, least), most)) for bound in (low, high))
    return op.Clip(x, low, high) if op.opset >= 12 else op.extreme("Min", op.extreme("Max", x, low), high)


@exports("Truncate")
def truncate(op: OnnxWriter, x: OnnxValue) -> OnnxValue:
    return op.Where(x < 0, op.Ceil(x), op.Floor(x))


@exports("Log1p")
def log1p(op: OnnxWriter, x: OnnxValue) -> OnnxValue:
    """The sum keeps only a part of a small `x`, and the ratio of the two makes up for that."""
    x = widened(x)
    total = x + 1
    kept = total - 1
    return op.Where(op.Equal(kept, 0), x, op.Log(total) * op.Where(op.Equal(kept, x), 1, x / kept))


@exports("Expm1")
def expm1(op: OnnxWriter, x: OnnxValue) -> OnnxValue:
    """This product has no difference in it to cancel the digits."""
    x = widened(x)
    return op.Tanh(x * 0.5) * (op.Exp(x) + 1)


@exports("Round")
def round_(op: OnnxWriter, x: OnnxValue) -> OnnxValue:
    return rounded_away(op, x)


@exports("ATan2")
def atan2(op: OnnxWriter, y: OnnxValue, x: OnnxValue) -> OnnxValue:
    """The sign of a zero picks the quadrant, and only its reciprocal shows it."""
    y, x = widened(y), widened(x)
    is_origin = op.Equal(x, 0) & op.Equal(y, 0)
    ratio = op.Where(is_origin, 0, op.Where(op.IsInf(x) & op.IsInf(y), op.Sign(y) * op.Sign(x), y / x))
    half_turn = op.Where(y + 1 / y < 0, op.constant(-math.pi, x.dtype), math.pi)
    return op.Atan(ratio) + half_turn * (x + 1 / x < 0).astype(x.dtype)


@exports("Where")
def where(op: OnnxWriter, condition: OnnxValue, x_true: OnnxValue, x_false: OnnxValue) -> OnnxValue:
    leading = (*condition.shape, *[1] * (x_true.ndim - condition.ndim))
    return op.Where(*without_expansion(condition.astype(bool).reshape(leading), x_true, x_false))


@exports("Mod2")
def mod2(op: OnnxWriter, x: OnnxValue, y: OnnxValue, *, fmod: bool) -> OnnxValue:
    """nnabla heeds `fmod` only for integers, which in its own files are parameters."""
    if x.dtype == FLOAT32 and x.exact and x.tensor is not None and is_integer(x.exact.dtype):
        x, y = x.astype(np.int64), y.astype(np.int64)
    if x.dtype.kind == "f":
        return op.Mod(x, y, fmod=1)
    return x - x / y * y if fmod and x.dtype.kind == "i" else op.Mod(x, y)  # ONNX Runtime's fmod goes through float64


@exports("BitShift", limit="`x` must hold unsigned integers, as in nnabla")
def bit_shift(op: OnnxWriter, x: OnnxValue, shift: OnnxValue, *, direction: str) -> OnnxValue:
    x = x.exact if x.exact and x.dtype.kind == "f" else x
    if x.dtype.kind != "u":
        raise UnsupportedError("x must hold unsigned integers")
    shift = shift.astype(np.int64)
    is_within = (shift > -1) & (shift < 8 * x.dtype.itemsize)  # otherwise nnabla gives 0, and ONNX anything
    operands = (op.Where(is_within, value, 0).astype(np.uint64) for value in (x.astype(np.int64), shift))
    return op.BitShift(*operands, direction=direction).astype(x.dtype)


@exports("Cast")
def cast(op: OnnxWriter, x: OnnxValue, *, dtype: DType, lossless: bool) -> OnnxValue:
    return x.astype(dtype, lossless)


def _is_native_quantization(call: Call, opset: int) -> bool:
    x, scale, zero_point = call.present_inputs
    real, whole = (x.dtype, zero_point.dtype) if call.type == "Quantize" else (scale.dtype, x.dtype)
    if real != FLOAT32 or scale.dtype != FLOAT32 or whole != zero_point.dtype or (scale.size != 1 and opset < 13):
        return False
    if call.type == "Dequantize" and whole == np.int32:
        return (zeros := known_values(zero_point)) is not None and not zeros.any()
    return is_integer(whole) and whole.itemsize <= (2 if opset >= 21 else 1)


NATIVE_IF["Quantize"] = NATIVE_IF["Dequantize"] = _is_native_quantization


def _add_quantization(operator_type: str) -> None:
    @exports(operator_type)
    def linear(op: OnnxWriter, x: OnnxValue, scale: OnnxValue, zero_point: OnnxValue, *, axis: int) -> OnnxValue:
        if size_of(scale.shape) == size_of(zero_point.shape) == 1:
            return op.several(f"{operator_type}Linear", 1, x, scale.reshape(()), zero_point.reshape(()))[0]
        vectors = (
            flat(v) if size_of(v.shape) != 1 else op.Expand(flat(v), [x.shape[axis]]) for v in (scale, zero_point)
        )
        return op.several(f"{operator_type}Linear", 1, x, *vectors, axis=axis)[0]


_add_quantization("Quantize")
_add_quantization("Dequantize")

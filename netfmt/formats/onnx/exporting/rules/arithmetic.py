"""Element-wise arithmetic, comparisons and logic."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from netfmt.errors import UnsupportedError
from netfmt.formats.onnx.exporting.steps import rounded_away
from netfmt.formats.onnx.exporting.writer import OnnxWriter, Value, exports
from netfmt.graph.dtypes import DType

_SAME_NAME = "Abs Ceil Cos Cosh Erf Exp Floor Identity IsInf IsNaN Log Sigmoid Sin Sinh Tan Tanh"
_DIRECT = {name: name for name in _SAME_NAME.split()} | {
    "ACos": "Acos",
    "ACosh": "Acosh",
    "ASin": "Asin",
    "ASinh": "Asinh",
    "ATan": "Atan",
    "ATanh": "Atanh",
    "AddN": "Sum",
    "BcAdd2": "Add",
}

# Each has a form for two variables, and one for a variable and a number.
_BINARY: dict[tuple[str, str], Callable[[Value, Any], Value]] = {
    ("Add2", "AddScalar"): operator.add,
    ("Mul2", "MulScalar"): operator.mul,
    ("Sub2", ""): operator.sub,
    ("Div2", ""): operator.truediv,
    ("", "RSubScalar"): lambda x, y: y - x,
    ("", "RDivScalar"): lambda x, y: y / x,
    ("", "RPowScalar"): lambda x, y: x.op.Pow(y, x),
    ("Pow2", ""): lambda x, y: x.op.Pow(x, y),
    ("Maximum2", "MaximumScalar"): lambda x, y: x.op.Max(x, y),
    ("Minimum2", "MinimumScalar"): lambda x, y: x.op.Min(x, y),
    ("Equal", "EqualScalar"): lambda x, y: x.op.Equal(x, y),
    ("NotEqual", "NotEqualScalar"): lambda x, y: ~x.op.Equal(x, y),
    ("Greater", "GreaterScalar"): operator.gt,
    ("GreaterEqual", "GreaterEqualScalar"): operator.ge,
    ("Less", "LessScalar"): operator.lt,
    ("LessEqual", "LessEqualScalar"): operator.le,
    ("LogicalAnd", "LogicalAndScalar"): lambda x, y: _truth(x) & _truth(y),
    ("LogicalOr", "LogicalOrScalar"): lambda x, y: _truth(x) | _truth(y),
    ("LogicalXor", "LogicalXorScalar"): lambda x, y: x.op.Xor(_truth(x), _truth(y)),
}


def _truth(x: Any) -> Any:
    return x.astype(bool) if isinstance(x, Value) else bool(x)


def _add_direct(function_type: str, op_type: str) -> None:
    exports(function_type)(lambda op, *inputs: op.several(op_type, 1, *inputs))


def _add_binary(with_variable: str, with_number: str, combine: Callable[[Value, Any], Value]) -> None:
    exports(*with_variable.split())(lambda op, x, y: combine(x, y))
    exports(*with_number.split())(lambda op, x, *, val: combine(x, val))


for _pair in _DIRECT.items():
    _add_direct(*_pair)
for _types, _combine in _BINARY.items():
    _add_binary(*_types, _combine)


@exports("PowScalar")
def pow_scalar(op: OnnxWriter, x: Value, *, val: float) -> Value:
    return op.Sqrt(x) if val == 0.5 else op.Pow(x, val)


@exports("LogicalNot")
def logical_not(op: OnnxWriter, x: Value) -> Value:
    return ~x.astype(bool)


@exports("Sign")
def sign(op: OnnxWriter, x: Value, *, alpha: float) -> Value:
    return op.Where(x > 0, 1.0, op.Where(x < 0, -1.0, alpha))


@exports("Round")
def round_(op: OnnxWriter, x: Value) -> Value:
    return rounded_away(op, x)


@exports("ATan2")
def atan2(op: OnnxWriter, y: Value, x: Value) -> Value:
    """The sign of a zero picks the quadrant, and only its reciprocal shows it."""
    is_origin = op.Equal(x, 0) & op.Equal(y, 0)
    ratio = op.Where(is_origin, 0, op.Where(op.IsInf(x) & op.IsInf(y), op.Sign(y) * op.Sign(x), y / x))
    half_turn = op.Where(y + 1 / y < 0, -math.pi, math.pi)
    return op.Atan(ratio) + half_turn * (x + 1 / x < 0).astype(np.float32)


@exports("Where")
def where(op: OnnxWriter, condition: Value, x_true: Value, x_false: Value) -> Value:
    leading = (*condition.shape, *[1] * (x_true.ndim - condition.ndim))
    return op.Where(condition.astype(bool).reshape(leading), x_true, x_false)


@exports("Mod2")
def mod2(op: OnnxWriter, x: Value, y: Value, *, fmod: bool) -> Value:
    """nnabla heeds `fmod` only for a parameter of integers."""
    if x.exact and x.tensor is not None and x.exact.dtype.kind in "iu":
        return op.Mod(x.astype(np.int64), y.astype(np.int64), fmod=int(fmod))
    return op.Mod(x, y, fmod=1)


@exports("BitShift", limit="`x` must hold unsigned integers, as in nnabla")
def bit_shift(op: OnnxWriter, x: Value, shift: Value, *, direction: str) -> Value:
    if not x.exact or x.exact.dtype.kind != "u":
        raise UnsupportedError("x must hold unsigned integers")
    shift = shift.astype(np.int64)
    is_within = (shift > -1) & (shift < 8 * x.exact.dtype.itemsize)  # otherwise nnabla gives 0, and ONNX anything
    operands = (op.Where(is_within, value, 0).astype(np.uint64) for value in (x.astype(np.int64), shift))
    return op.BitShift(*operands, direction=direction).astype(x.exact.dtype)


@exports("Cast", ignores="lossless")
def cast(op: OnnxWriter, x: Value, *, dtype: DType) -> Value:
    return x.astype(dtype)

"""Operators that work element by element."""

import functools
import math
from collections.abc import Callable

import numpy as np

from netfmt import functions as F
from netfmt.formats.onnx.importing.node import choice, imports
from netfmt.formats.onnx.importing.values import OnlyInOnnx
from netfmt.graph.build import arithmetic
from netfmt.graph.build.arithmetic import Binary, clip, divide, multiply, power, where, wrapped
from netfmt.graph.build.constants import constant, full, known_number, known_values
from netfmt.graph.build.layout import broadcast_shape, expand, unsqueeze, with_rank
from netfmt.graph.dtypes import BOOL, FLOAT32, DType, is_integer, is_wide_integer
from netfmt.graph.variable import Variable, cast

_PLAIN: dict[str, Callable[..., Variable]] = {
    "Abs": F.abs,
    "Acos": F.acos,
    "Acosh": F.acosh,
    "Asin": F.asin,
    "Asinh": F.asinh,
    "Atan": F.atan,
    "Atanh": F.atanh,
    "Cos": F.cos,
    "Cosh": F.cosh,
    "Erf": lambda x: cast(F.erf(x), x.dtype),
    "Exp": F.exp,
    "IsNaN": F.isnan,
    "Log": F.log,
    "Mish": F.mish,
    "Neg": lambda x: -x,
    "Not": F.logical_not,
    "Reciprocal": lambda x: 1 / x,
    "Relu": F.relu,
    "Round": arithmetic.round_to_even,
    "Sigmoid": F.sigmoid,
    "Sin": F.sin,
    "Sinh": F.sinh,
    "Softsign": F.softsign,
    "Sqrt": lambda x: x**0.5,
    "Tan": F.tan,
    "Tanh": F.tanh,
    "Add": arithmetic.add,
    "And": arithmetic.logical_and,
    "Div": arithmetic.divide,
    "Equal": arithmetic.equal,
    "Greater": arithmetic.greater,
    "GreaterOrEqual": arithmetic.greater_equal,
    "Less": arithmetic.less,
    "LessOrEqual": arithmetic.less_equal,
    "Mul": arithmetic.multiply,
    "Or": arithmetic.logical_or,
    "Sub": arithmetic.subtract,
    "Xor": arithmetic.logical_xor,
    "Where": arithmetic.where,
    "Max": lambda *inputs: functools.reduce(arithmetic.maximum, inputs),
    "Min": lambda *inputs: functools.reduce(arithmetic.minimum, inputs),
    "Sum": lambda *inputs: functools.reduce(arithmetic.add, inputs),
    "Mean": lambda *inputs: functools.reduce(arithmetic.add, inputs) / len(inputs),
}
for _operator, _function in _PLAIN.items():
    imports(_operator)(_function)

_STEPS: dict[str, Callable[[Variable], Variable]] = {"Ceil": F.ceil, "Floor": F.floor, "Sign": lambda x: F.sign(x, 0)}
_NARROW_ONLY = "on integers of more than 16 bits, only to ONNX"


def as_floats(x: Variable) -> Variable:
    """Integers in a float type that holds them, as far as there is one."""
    return x if x.dtype.kind == "f" else cast(x, np.float64 if is_wide_integer(x.dtype) else FLOAT32)


@imports(*_STEPS)
def step(x: Variable, *, operator: str, training: bool) -> Variable:
    """nnabla's functions would pass a gradient straight through."""
    return _STEPS[operator](F.unlink(x) if training and x.need_grad else x)


@imports("Pow")
def raise_to(base: Variable, exponent: Variable) -> Variable:
    """The result has the dtype of the base, whatever that of the exponent."""
    known = known_values(exponent)
    stays_whole = is_integer(exponent.dtype) or (known is not None and ((known >= 0) & (known % 1 == 0)).all())
    x = base if stays_whole else as_floats(base)
    exponent = cast(exponent, x.dtype) if known is None or exponent.need_grad else constant(known, dtype=x.dtype)
    return cast(power(x, exponent), base.dtype)


@imports("Cast", ignores="to saturate round_mode", limit="between bool, integers, float16, float32 and float64")
def cast_to(x: Variable, *, result_dtype: DType) -> Variable:
    return cast(x, result_dtype)


@imports("IsInf")
def is_inf(x: Variable, *, detect_negative: int = 1, detect_positive: int = 1) -> Variable:
    if detect_negative and detect_positive:
        return F.isinf(x)
    if detect_negative or detect_positive:
        return F.equal_scalar(x, math.inf if detect_positive else -math.inf)
    return full(x.shape, False, BOOL)


@imports("Mod")
def mod(a: Variable, b: Variable, *, fmod: int = 0) -> Variable:
    return arithmetic.fmod(a, b) if fmod else arithmetic.remainder(a, b)


@imports("BitShift")
def bit_shift(x: Variable, shift: Variable, *, direction: str) -> Variable:
    is_left, bits = choice("direction", direction, {"LEFT": True, "RIGHT": False}), 8 * x.dtype.itemsize
    if x.dtype.kind == "u":
        rank = max(x.ndim, shift.ndim)
        return F.bit_shift(with_rank(x, rank), with_rank(shift, rank), direction)
    values, count = as_floats(x), cast(shift, FLOAT32)
    if x.dtype.itemsize > 2:
        raise OnlyInOnnx("it shifts signed integers of more than 16 bits")
    factor = 2 ** where(count < 0, bits, clip(count, 0, bits))
    return (
        wrapped(multiply(values, factor * (factor < 2.0**bits)), x.dtype)
        if is_left
        else F.floor(divide(values, factor))
    )


@imports("BitCast", ignores="to", limit="on floats, or integers of more than 16 bits, only to ONNX")
def bit_cast(x: Variable, *, result_dtype: DType) -> Variable:
    if not is_integer(result_dtype) or x.dtype.kind == "f" or is_wide_integer(x.dtype):
        raise OnlyInOnnx("float32 keeps the bits only of integers of 8 or 16 bits")
    return cast(x, result_dtype)


@imports("BitwiseNot")
def bitwise_not(x: Variable) -> Variable:
    return arithmetic.subtract(constant(-1 if x.dtype.kind == "i" else np.iinfo(x.dtype).max, dtype=x.dtype), x)


def _bitwise(combine: Binary, a: Variable, b: Variable, *, operator: str) -> Variable:
    for x, mask in (a, known_number(b)), (b, known_number(a)):
        if operator == "BitwiseAnd" and mask and 0 < mask < np.iinfo(x.dtype).max and int(mask + 1).bit_count() == 1:
            low_bits = arithmetic.remainder(x, constant(mask + 1, dtype=x.dtype))
            return expand(low_bits, broadcast_shape(a.shape, b.shape))
    if is_wide_integer(a.dtype):
        raise OnlyInOnnx("it works on the bits of integers that are too wide for a float")
    places = constant(2 ** np.arange(8 * a.dtype.itemsize))

    def bits(x: Variable) -> Variable:
        shifted = F.floor(divide(unsqueeze(as_floats(x), [-1]), places))
        return shifted - F.floor(shifted / 2) * 2

    return wrapped(F.sum(multiply(combine(bits(a), bits(b)), places), -1), a.dtype)


for _operator in ("And", "Or", "Xor"):
    imports(f"Bitwise{_operator}", limit=_NARROW_ONLY)(functools.partial(_bitwise, _PLAIN[_operator]))

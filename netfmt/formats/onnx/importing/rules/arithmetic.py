"""Operators that work element by element."""

import functools
import math
from collections.abc import Callable

import numpy as np

from netfmt import functions as F
from netfmt.errors import UnsupportedError
from netfmt.formats.onnx.importing.dtypes import cast, is_narrow
from netfmt.formats.onnx.importing.node import Node, choice, imports
from netfmt.graph.build import arithmetic
from netfmt.graph.build.arithmetic import Binary, clip, divide, multiply, power, where
from netfmt.graph.build.constants import constant
from netfmt.graph.build.layout import unsqueeze
from netfmt.graph.variable import Variable

_PLAIN: dict[str, Callable[..., Variable]] = {
    "Abs": F.abs,
    "Acos": F.acos,
    "Acosh": F.acosh,
    "Asin": F.asin,
    "Asinh": F.asinh,
    "Atan": F.atan,
    "Atanh": F.atanh,
    "Ceil": F.ceil,
    "Cos": F.cos,
    "Cosh": F.cosh,
    "Erf": F.erf,
    "Exp": F.exp,
    "Floor": F.floor,
    "IsNaN": F.isnan,
    "Log": F.log,
    "Mish": F.mish,
    "Neg": lambda x: -x,
    "Not": F.logical_not,
    "Reciprocal": lambda x: 1 / x,
    "Relu": F.relu,
    "Round": arithmetic.round_to_even,
    "Sigmoid": F.sigmoid,
    "Sign": lambda x: F.sign(x, alpha=0),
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
    "Pow": arithmetic.power,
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

_NARROW_ONLY = "integers of 8 or 16 bits"


@imports("Cast", ignores="to saturate round_mode", limit="between bool, integers, float16, float32 and float64")
def cast_to(x: Variable, *, node: Node) -> Variable:
    return cast(x, node.dtype(), node.output_dtypes[0])


@imports("IsInf")
def is_inf(x: Variable, *, detect_negative: int = 1, detect_positive: int = 1) -> Variable:
    if detect_negative and detect_positive:
        return F.isinf(x)
    if detect_negative or detect_positive:
        return F.equal_scalar(x, math.inf if detect_positive else -math.inf)
    return F.constant(0, x.shape)


@imports("Mod")
def mod(a: Variable, b: Variable, *, fmod: int = 0) -> Variable:
    return arithmetic.fmod(a, b) if fmod else arithmetic.remainder(a, b)


@imports("BitShift")
def bit_shift(x: Variable, shift: Variable, *, node: Node, direction: str) -> Variable:
    bits = 8 * node.dtype().itemsize
    factor = power(constant(2), where(shift < 0, constant(bits), clip(shift, 0, bits)))
    if choice("direction", direction, {"LEFT": True, "RIGHT": False}):
        return multiply(x, factor * (factor < 2.0**bits))
    return F.floor(divide(x, factor))


@imports("BitCast", ignores="to", limit=_NARROW_ONLY)
def bit_cast(x: Variable, *, node: Node) -> Variable:
    if not is_narrow(node.output_dtypes[0]) or node.dtype().kind not in "biu":
        raise UnsupportedError(f"float32 keeps the bits only of {_NARROW_ONLY}")
    return x


@imports("BitwiseNot", limit="not on uint32 or uint64")
def bitwise_not(x: Variable, *, node: Node) -> Variable:
    if node.dtype().kind == "u" and not is_narrow(node.dtype()):
        raise UnsupportedError(f"float32 cannot hold its results in {node.dtype()}")
    return -1 - x


def _bitwise(combine: Binary, a: Variable, b: Variable, *, node: Node) -> Variable:
    if not is_narrow(node.dtype()):
        raise UnsupportedError(f"float32 keeps the bits only of {_NARROW_ONLY}")
    places = constant(2 ** np.arange(8 * node.dtype().itemsize))

    def bits(x: Variable) -> Variable:
        shifted = F.floor(divide(unsqueeze(x, [-1]), places))
        return shifted - F.floor(shifted / 2) * 2

    return F.sum(multiply(combine(bits(a), bits(b)), places), -1)


for _operator in ("And", "Or", "Xor"):
    imports(f"Bitwise{_operator}", limit=_NARROW_ONLY)(functools.partial(_bitwise, _PLAIN[_operator]))

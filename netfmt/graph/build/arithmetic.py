"""Arithmetic with NumPy's broadcasting, where nnabla wants equal ranks."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from netfmt import functions as F
from netfmt.graph.build.constants import full, known_number, precomputed
from netfmt.graph.build.layout import broadcast_shape, expand, reshape, squeeze, unsqueeze, with_rank
from netfmt.graph.dtypes import FLOAT32, holds, is_integer, promote
from netfmt.graph.shapes.checks import from_start
from netfmt.graph.variable import Variable, apply

Binary = Callable[[Variable, Variable], Variable]


def broadcasting(function_type: str, number_right: str = "", number_left: str = "") -> Binary:
    """A function of two operands. The other two types are its forms with a number on that side."""

    def operation(a: Variable, b: Variable) -> Variable:
        rank = len(broadcast_shape(a.shape, b.shape))
        for scalar_type, x, other in ((number_right, a, b), (number_left, b, a)):
            if scalar_type and x.dtype.kind == "f" and (number := known_number(other)) is not None:
                return apply(scalar_type, [with_rank(x, rank)], {"val": number})[0]
        return apply(function_type, [with_rank(a, rank), with_rank(b, rank)], {})[0]

    return operation


add = broadcasting("Add2", "AddScalar", "AddScalar")
subtract = broadcasting("Sub2", number_left="RSubScalar")
multiply = broadcasting("Mul2", "MulScalar", "MulScalar")
# Multiplying by the reciprocal would round twice, and 49 * (1 / 49) is less than 1.
divide = broadcasting("Div2", number_left="RDivScalar")
power = broadcasting("Pow2", "PowScalar", "RPowScalar")
maximum = broadcasting("Maximum2", "MaximumScalar", "MaximumScalar")
minimum = broadcasting("Minimum2", "MinimumScalar", "MinimumScalar")
equal = broadcasting("Equal", "EqualScalar", "EqualScalar")
not_equal = broadcasting("NotEqual", "NotEqualScalar", "NotEqualScalar")
less = broadcasting("Less", "LessScalar", "GreaterScalar")
less_equal = broadcasting("LessEqual", "LessEqualScalar", "GreaterEqualScalar")
greater = broadcasting("Greater", "GreaterScalar", "LessScalar")
greater_equal = broadcasting("GreaterEqual", "GreaterEqualScalar", "LessEqualScalar")
logical_and = broadcasting("LogicalAnd")
logical_or = broadcasting("LogicalOr")
logical_xor = broadcasting("LogicalXor")


def scaled(x: Variable, factor: float) -> Variable:
    return x if factor == 1 else precomputed(lambda values: values * factor, x, suffix="_scaled") or x * factor


def clip(x: Variable, low: float = -math.inf, high: float = math.inf) -> Variable:
    """`x`, raised to `low` and then lowered to `high`."""
    return apply("Clip", [x], {"low": low, "high": high})[0]


def where(condition: Variable, a: Variable | float, b: Variable | float) -> Variable:
    """With numbers and broadcasting. Unlike a product with a mask, it is safe from infinities and NaN."""
    variables = [x for x in (a, b) if isinstance(x, Variable)]
    shape = broadcast_shape(condition.shape, *(x.shape for x in variables))
    dtype = promote([x.dtype for x in variables])
    dtype = dtype if all(isinstance(x, Variable) or holds(dtype, x) for x in (a, b)) else FLOAT32
    choices = (expand(x, shape) if isinstance(x, Variable) else full(shape, x, dtype) for x in (a, b))
    return F.where(expand(condition, shape), *choices)


def sum_over(x: Variable, axes: Sequence[int]) -> Variable:
    """The axes are kept, and there may be none."""
    return F.sum(x, axes, keepdims=True) if axes else x


def mean_over(x: Variable, axes: Sequence[int]) -> Variable:
    """The axes are kept, and there may be none."""
    return F.mean(x, axes, keepdims=True) if axes else x


def truncate(x: Variable) -> Variable:
    """Round toward zero."""
    return apply("Truncate", [x], {})[0] if x.dtype.kind == "f" else x


def wrapped(x: Variable, dtype: DTypeLike) -> Variable:
    """Whole numbers brought into the range of an integer type of 8 or 16 bits, as an overflow does."""
    limits = np.iinfo(np.dtype(dtype).name)
    span = 1 << limits.bits
    return x - F.floor((x - limits.min) / span) * span


def round_to_even(x: Variable) -> Variable:
    """Round to the nearest integer, and halves to the even one."""
    return apply("RoundToEven", [x], {})[0] if x.dtype.kind == "f" else x


def log1p(x: Variable) -> Variable:
    return apply("Log1p", [x], {})[0]


def expm1(x: Variable) -> Variable:
    return apply("Expm1", [x], {})[0]


def fmod(a: Variable, b: Variable) -> Variable:
    """The remainder with the sign of `a`."""
    rank = max(a.ndim, b.ndim)
    return F.mod2(with_rank(a, rank), with_rank(b, rank), fmod=True)


def remainder(a: Variable, b: Variable) -> Variable:
    """The remainder with the sign of `b`."""
    if is_integer(promote([a.dtype, b.dtype])):
        rank = max(a.ndim, b.ndim)
        return F.mod2(with_rank(a, rank), with_rank(b, rank), fmod=False)
    rest = fmod(a, b)
    return where(multiply(F.sign(rest, 0), b) < 0, add(rest, b), rest)


def exact_gelu(x: Variable) -> Variable:
    """nnabla's own GELU is the approximation by tanh."""
    return apply("ExactGELU", [x], {})[0]


def quantize(x: Variable, scale: Variable, zero_point: Variable, axis: int = 1) -> Variable:
    """To the dtype of `zero_point`. That and `scale` are scalars, or vectors along `axis`."""
    return apply("Quantize", [x, scale, zero_point], {"axis": from_start(axis, x.ndim) if scale.size != 1 else 0})[0]


def dequantize(x: Variable, scale: Variable, zero_point: Variable, axis: int = 1) -> Variable:
    return apply("Dequantize", [x, scale, zero_point], {"axis": from_start(axis, x.ndim) if scale.size != 1 else 0})[0]


def matmul(a: Variable, b: Variable) -> Variable:
    """NumPy's matmul."""
    if b.ndim == 1:
        return squeeze(matmul(a, unsqueeze(b, [1])), [-1])
    if a.ndim == 1:
        return squeeze(matmul(unsqueeze(a, [0]), b), [-2])
    rank = max(a.ndim, b.ndim)
    if all(dim == 1 for dim in b.shape[:-2]):
        return with_rank(F.affine(a, reshape(b, b.shape[-2:]), base_axis=a.ndim - 1), rank)
    return F.batch_matmul(with_rank(a, rank), with_rank(b, rank))

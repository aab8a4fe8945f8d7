"""Quantization. The rules for products of integers compute in float32, for the targets that lack those operators."""

from collections.abc import Sequence

import numpy as np

from netfmt import functions as F
from netfmt.formats.onnx.importing.node import imports
from netfmt.formats.onnx.importing.rules.windows import windows_over
from netfmt.graph.build.arithmetic import (
    add,
    clip,
    dequantize,
    divide,
    matmul,
    multiply,
    quantize,
    round_to_even,
    subtract,
    where,
)
from netfmt.graph.build.constants import constant, known_values, precomputed
from netfmt.graph.build.indexing import take
from netfmt.graph.build.layout import along, expand, reshape
from netfmt.graph.build.ranking import largest, smallest
from netfmt.graph.build.windows import convolution
from netfmt.graph.dims import require_fixed
from netfmt.graph.dtypes import FLOAT32, INT64, DType
from netfmt.graph.variable import Variable, cast

_INTEGERS = "to and from integers of 8 bits or more"


def _spread(values: Variable, x: Variable, axis: int, block_size: int = 0) -> Variable:
    """A scale or zero point for the whole of `x`, for each index of an axis, or for each block, ready to broadcast."""
    if block_size:
        return take(values, constant(np.arange(int(x.shape[axis])) // block_size, dtype=INT64), axis)
    if values.size == 1:
        return reshape(values, ())
    return along(values, axis, x.ndim) if values.ndim == 1 else values


def _centred(x: Variable, zero_point: Variable | None, axis: int, block_size: int = 0) -> Variable:
    x = _floats(x)
    if zero_point is None:
        return x
    zero_point = _spread(_floats(zero_point), x, axis, block_size)
    return precomputed(np.subtract, x, zero_point) or subtract(x, zero_point)


def _floats(x: Variable) -> Variable:
    known = known_values(x)
    return cast(x, FLOAT32) if known is None else constant(known.astype(FLOAT32), x.name)


def _scale_and_zero(scale: Variable, zero_point: Variable | None, dtype: DType) -> tuple[Variable, Variable]:
    """Both as scalars, or both as vectors."""
    shape = () if scale.size == 1 else scale.shape
    zero_point = zero_point or constant(0, dtype=dtype)
    return reshape(scale, shape), expand(reshape(zero_point, ()) if zero_point.size == 1 else zero_point, shape)


def _saturated(steps: Variable, zero_point: Variable | None, result_dtype: DType) -> Variable:
    bounds = np.iinfo(result_dtype)
    rounded = round_to_even(steps)
    return clip(rounded if zero_point is None else add(rounded, zero_point), bounds.min, bounds.max)


@imports("QuantizeLinear", ignores="output_dtype saturate", limit=_INTEGERS)
def quantize_linear(
    x: Variable,
    scale: Variable,
    zero_point: Variable | None = None,
    *,
    result_dtype: DType,
    axis: int = 1,
    block_size: int = 0,
) -> Variable:
    x = cast(x, scale.dtype)
    if not block_size:
        return quantize(x, *_scale_and_zero(scale, zero_point, result_dtype), axis)
    steps = divide(x, _spread(scale, x, axis, block_size))
    return _saturated(steps, zero_point and _spread(zero_point, x, axis, block_size), result_dtype)


@imports("DequantizeLinear", ignores="output_dtype", limit=_INTEGERS)
def dequantize_linear(
    x: Variable, scale: Variable, zero_point: Variable | None = None, *, axis: int = 1, block_size: int = 0
) -> Variable:
    if not block_size:
        return dequantize(x, *_scale_and_zero(scale, zero_point, x.dtype), axis)
    return multiply(_centred(x, zero_point, axis, block_size), _spread(scale, x, axis, block_size))


@imports("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Variable, *, result_dtype: DType) -> list[Variable]:
    low = F.minimum_scalar(smallest(x, range(x.ndim), keepdims=False), 0)
    high = F.maximum_scalar(largest(x, range(x.ndim), keepdims=False), 0)
    scale = where(high > low, divide(high - low, constant(255)), constant(1))
    zero_point = round_to_even(clip(-low / scale, 0, 255))
    return [_saturated(divide(x, scale), zero_point, result_dtype), scale, zero_point]


@imports("MatMulInteger")
def matmul_integer(
    a: Variable, b: Variable, a_zero: Variable | None = None, b_zero: Variable | None = None
) -> Variable:
    return matmul(_centred(a, a_zero, -2), _centred(b, b_zero, -1))


@imports("QLinearMatMul")
def qlinear_matmul(*inputs: Variable, result_dtype: DType) -> Variable:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs
    sums = matmul_integer(a, b, a_zero, b_zero)
    factor = divide(multiply(_spread(a_scale, sums, -2), _spread(b_scale, sums, -1)), _spread(y_scale, sums, -2))
    return _saturated(multiply(sums, cast(factor, FLOAT32)), _spread(y_zero, sums, -2), result_dtype)


@imports("ConvInteger", ignores="kernel_shape")
def conv_integer(
    x: Variable,
    weight: Variable,
    x_zero: Variable | None = None,
    weight_zero: Variable | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Variable:
    windows = windows_over(x, require_fixed(weight.shape[2:]), strides, dilations, pads, auto_pad)
    return convolution(_centred(x, x_zero, 1), _centred(weight, weight_zero, 0), None, windows, group)


@imports("QLinearConv", ignores="kernel_shape")
def qlinear_conv(
    *inputs: Variable,
    result_dtype: DType,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Variable:
    x, x_scale, x_zero, weight, weight_scale, weight_zero, y_scale, y_zero, *bias = inputs
    windows = windows_over(x, require_fixed(weight.shape[2:]), strides, dilations, pads, auto_pad)
    sums = convolution(
        _centred(x, x_zero, 1), _centred(weight, weight_zero, 0), _floats(*bias) if bias else None, windows, group
    )
    factor = divide(multiply(x_scale, _spread(weight_scale, sums, 1)), y_scale)
    return _saturated(multiply(sums, factor), y_zero, result_dtype)

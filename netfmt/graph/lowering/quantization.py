"""Binary and quantised functions. In training, gradients pass straight through their rounding, as in nnabla."""

import math
from typing import Any

import numpy as np

from netfmt import functions as F
from netfmt.errors import UnsupportedError, warn
from netfmt.graph.build.arithmetic import divide, mean_over, round_to_even, where
from netfmt.graph.build.constants import constant
from netfmt.graph.build.layout import reshape, slice_axis
from netfmt.graph.lowering.registry import Sizes, decomposes, refuse_training, with_gradient_of
from netfmt.graph.variable import Variable

_INTEGER_RANGES = {1: (-128, 127), 2: (0, 255)}  # by nnabla's code for a dtype


def _log2(x: Variable) -> Variable:
    return F.log(x) / math.log(2)


@decomposes("BinarySigmoid")
def binary_sigmoid(x: Variable, *, training: bool) -> Variable:
    return with_gradient_of(x * (abs(x) < 1) * 0.5, x > 0) if training else x > 0


@decomposes("BinaryTanh")
def binary_tanh(x: Variable, *, training: bool) -> Variable:
    return binary_sigmoid(x, training=training) * 2 - 1


def _binary_weight(w: Variable, axes: range, zero: float, training: bool) -> Variable:
    """The stored `binary_weight` and `alpha` can be stale, so nnabla works them out again."""
    scaled = F.sign(w, zero) * mean_over(abs(w), axes)
    return with_gradient_of(w, scaled) if training else scaled


@decomposes("BinaryConnectAffine")
def binary_connect_affine(*inputs: Any, base_axis: int, quantize_zero_to: float) -> Variable:
    x, w, _, bias = inputs
    return F.affine(x, F.sign(w, quantize_zero_to), bias, base_axis)


@decomposes("BinaryWeightAffine")
def binary_weight_affine(*inputs: Any, base_axis: int, quantize_zero_to: float, training: bool) -> Variable:
    x, w, _, _, bias = inputs
    return F.affine(x, _binary_weight(w, range(1), quantize_zero_to, training), bias, base_axis)


@decomposes("BinaryConnectConvolution")
def binary_connect_convolution(
    *inputs: Any, base_axis: int, pad: Sizes, stride: Sizes, dilation: Sizes, group: int, quantize_zero_to: float
) -> Variable:
    x, w, _, bias = inputs
    return F.convolution(x, F.sign(w, quantize_zero_to), bias, base_axis, pad, stride, dilation, group)


@decomposes("BinaryWeightConvolution")
def binary_weight_convolution(
    *inputs: Any,
    base_axis: int,
    pad: Sizes,
    stride: Sizes,
    dilation: Sizes,
    group: int,
    quantize_zero_to: float,
    training: bool,
) -> Variable:
    x, w, _, _, bias = inputs
    weight = _binary_weight(w, range(1, w.ndim), quantize_zero_to, training)
    return F.convolution(x, weight, bias, base_axis, pad, stride, dilation, group)


def _inq_weight(w: Variable, is_fixed: Variable, num_bits: int, iterations: Sizes, training: bool) -> Variable:
    """The flagged weights as the nearest of a few powers of two, or 0."""
    refuse_training(training, "it overwrites its weights")
    if 0 in iterations and iterations[-1] != 0:
        raise UnsupportedError("it chooses more weights to quantise on its first run")
    exponent = F.floor(_log2(abs(w) * (4 / 3)))
    highest = F.max(exponent, keepdims=True)
    lowest = highest + (1 - 2 ** (num_bits - 2))
    quantised = where(abs(w) < 2 ** (lowest - 1), 0, F.sign(w) * 2 ** F.maximum2(exponent, lowest))
    return quantised if 0 in iterations else where(F.equal_scalar(is_fixed, 1), quantised, w)


_INQ = {"ignores": "selection_algorithm seed", "limit": "no more weights become quantised as it runs"}


@decomposes("INQAffine", **_INQ)
def inq_affine(*inputs: Any, base_axis: int, num_bits: int, inq_iterations: Sizes, training: bool) -> Variable:
    x, w, is_fixed, bias = inputs
    return F.affine(x, _inq_weight(w, is_fixed, num_bits, inq_iterations, training), bias, base_axis)


@decomposes("INQConvolution", **_INQ)
def inq_convolution(
    *inputs: Any,
    base_axis: int,
    pad: Sizes,
    stride: Sizes,
    dilation: Sizes,
    group: int,
    num_bits: int,
    inq_iterations: Sizes,
    training: bool,
) -> Variable:
    x, w, is_fixed, bias = inputs
    weight = _inq_weight(w, is_fixed, num_bits, inq_iterations, training)
    return F.convolution(x, weight, bias, base_axis, pad, stride, dilation, group)


@decomposes("FixedPointQuantize")
def fixed_point_quantize(
    x: Variable, *, sign: bool, n: int, delta: float, ste_fine_grained: bool, training: bool
) -> Variable:
    high = (2.0 ** (n - sign) - 1) * delta
    bounded = F.clip_by_value(x, -high if sign else 0, high)
    y = F.round(divide(bounded, constant(delta))) * delta
    if training:
        return with_gradient_of(x * F.equal(x, bounded) if ste_fine_grained else x, y)
    return y


@decomposes("Pow2Quantize")
def pow2_quantize(
    x: Variable, *, sign: bool, with_zero: bool, n: int, m: int, ste_fine_grained: bool, training: bool
) -> Variable:
    lowest = m + 1 - 2 ** min(n - sign - with_zero, 9)  # float32 ends long before 2 ** -511
    magnitude = abs(x) if sign else F.relu(x)
    y = 2 ** F.round(F.clip_by_value(_log2(magnitude), lowest, m))
    if with_zero:
        y *= magnitude >= 2 ** (lowest - 0.5)
    if sign:
        y *= F.sign(x)
    if training:
        passes = abs(x) < 2 ** (m + 0.5) if sign else (x >= 0) * (x < 2 ** (m + 0.5))
        return with_gradient_of(x * passes if ste_fine_grained else x, y)
    return y


@decomposes("MinMaxQuantize", ignores="ste_fine_grained", limit="a moving range keeps its stored value")
def min_max_quantize(
    *inputs: Variable, decay: float, x_min_max: bool, ema: bool, eps: float, training: bool
) -> Variable:
    refuse_training(training, "it overwrites its range")
    x, low, high, first_level, last_level = inputs
    if x_min_max:
        axes = [axis for axis, size in enumerate(low.shape) if size == 1]
        least, most = (F.min(x, axes, keepdims=True), F.max(x, axes, keepdims=True)) if axes else (x, x)
        if ema:
            warn("MinMaxQuantize gives the result of its next run every time, because it does not update its range")
            least, most = low * decay + least * (1 - decay), high * decay + most * (1 - decay)
        low, high = least, most
    scale = (where(high - low < eps, low + eps, high) - low) / (last_level - first_level)
    zero_level = F.minimum2(F.maximum2(F.round(first_level - low / scale), first_level), last_level)
    low, high = (first_level - zero_level) * scale, (last_level - zero_level) * scale
    return F.round((F.minimum2(F.maximum2(x, low), high) - low) / scale) * scale + low


@decomposes("Prune", limit="needs a fixed batch if its input has one")
def prune(x: Variable, *, rate: float, training: bool) -> Variable:
    index = int(np.float32(int(x.size) - 1) * np.float32(rate))
    threshold = slice_axis(F.sort(abs(x).reshape((-1,))), 0, index, index + 1) + (rate == 1)
    y = where(abs(x) < reshape(threshold, (1,) * x.ndim), 0, x)
    return with_gradient_of(x, y) if training else y


@decomposes("QuantizeLinear", limit="to int8 or uint8")
def quantize_linear(
    x: Variable, scale: Variable, zero: Variable, *, round_mode: str, narrow_range: bool, dtype: int, training: bool
) -> Variable:
    if dtype not in _INTEGER_RANGES:
        raise UnsupportedError(f"dtype {dtype} is neither int8 nor uint8")
    low, high = _INTEGER_RANGES[dtype]
    low += narrow_range
    rounded = round_to_even if round_mode == "HALF_TO_EVEN" else F.round
    y = F.clip_by_value(rounded(x / scale) + F.clip_by_value(rounded(zero), low, high), low, high)
    return with_gradient_of(x / F.unlink(scale), y) if training else y


@decomposes("DequantizeLinear")
def dequantize_linear(x: Variable, scale: Variable, zero: Variable) -> Variable:
    return (x - F.unlink(zero)) * F.unlink(scale)

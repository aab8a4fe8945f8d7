"""Convolutions and their kin."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netfmt import functions as F
from netfmt.errors import UnsupportedError
from netfmt.graph.build.arithmetic import where
from netfmt.graph.build.constants import check_table_size, constant
from netfmt.graph.build.layout import move_axis, placed, slice_axis
from netfmt.graph.dims import require_fixed
from netfmt.graph.lowering.registry import Sizes, decomposes
from netfmt.graph.variable import Call, Variable, apply

_NONLINEARITIES: dict[str, Callable[..., Variable]] = {
    "identity": lambda x: x,
    "relu": F.relu,
    "sigmoid": F.sigmoid,
    "tanh": F.tanh,
    "leaky_relu": F.leaky_relu,
    "elu": F.elu,
    "relu6": F.relu6,
}


@decomposes("FusedConvolution")
def fused_convolution(
    *inputs: Any,
    base_axis: int,
    pad: Sizes,
    stride: Sizes,
    dilation: Sizes,
    group: int,
    channel_last: bool,
    decay_rate: float,
    eps: float,
    batch_stat: bool,
    nonlinearity: str,
    nonlinearity_args: tuple[float, ...],
    pad_mode: str,
    constant_value: float,
) -> Variable:
    x, weight, bias, beta, gamma, mean, variance, z = inputs
    if len(pad) != len(stride) or pad_mode != "constant" or constant_value:
        widths = np.repeat(pad, 2).tolist() if len(pad) == len(stride) else list(pad)
        x, pad = F.pad(x, widths + [0, 0] * channel_last, pad_mode, constant_value), (0,) * len(stride)
    y = F.convolution(x, weight, bias, base_axis, pad, stride, dilation, group, channel_last)
    if beta:
        axes = [y.ndim - 1 if channel_last else base_axis]
        y = F.batch_normalization(y, beta, gamma, mean, variance, axes, decay_rate, eps, batch_stat)
    slope = nonlinearity_args[:1] if nonlinearity in ("leaky_relu", "elu") else ()
    return _NONLINEARITIES[nonlinearity](y + z if z else y, *slope)


@decomposes("DepthwiseConvolution", ignores="multiplier")  # the weight's shape tells it
def depthwise_convolution(
    x: Variable, weight: Variable, bias: Variable | None, *, base_axis: int, pad: Sizes, stride: Sizes, dilation: Sizes
) -> Variable:
    weight = weight.reshape((weight.shape[0], 1, *weight.shape[1:]))
    return F.convolution(x, weight, bias, base_axis, pad, stride, dilation, int(x.shape[base_axis]))


@decomposes("DepthwiseDeconvolution")
def depthwise_deconvolution(
    *inputs: Any, base_axis: int, pad: Sizes, stride: Sizes, dilation: Sizes, divisor: int
) -> Variable:
    x, weight, bias = inputs
    weight = weight.reshape((weight.shape[0], 1, *weight.shape[1:]))
    return F.deconvolution(x, weight, bias, base_axis, pad, stride, dilation, int(x.shape[base_axis]) // divisor)


@decomposes("Deconvolution", ignores="channel_last")
def deconvolution(
    *inputs: Any, base_axis: int, pad: Sizes, stride: Sizes, dilation: Sizes, group: int, output_padding: Sizes
) -> Variable:
    """A convolution, with mirrored weights, of the input spread out with zeros."""
    x, weight, bias = inputs
    kernel = require_fixed(weight.shape[2:])
    for axis, k, p, s, d, extra in zip(range(base_axis + 1, x.ndim), kernel, pad, stride, dilation, output_padding):
        size, margin = int(x.shape[axis]), d * (k - 1) - p
        check_table_size(size * s + 2 * abs(margin) + extra)
        source, gap = np.divmod(np.arange(-margin, (size - 1) * s + 1 + margin + extra), s)
        is_data = placed(constant((gap == 0) & (source >= 0) & (source < size)), axis, x.ndim)
        x = where(is_data, F.gather(x, constant(source.clip(0, size - 1)), axis), 0)
    per_group = weight.shape[0] // group
    weight = move_axis(weight.reshape((group, per_group, *weight.shape[1:])), 1, 2).reshape((-1, per_group, *kernel))
    return F.convolution(x, F.flip(weight, range(2, weight.ndim)), bias, base_axis, dilation=dilation, group=group)


@decomposes("AdaptiveSeparableConvolution")
def adaptive_separable_convolution(x: Variable, vertical: Variable, horizontal: Variable) -> Variable:
    rows, columns = int(vertical.shape[1]), int(horizontal.shape[1])
    height, width = int(x.shape[2]) - rows + 1, int(x.shape[3]) - columns + 1
    check_table_size(columns, width)
    windows = F.gather(x, constant(np.add.outer(np.arange(columns), np.arange(width))), axis=3)
    across = move_axis(horizontal[..., :height, :width], 1, 2)[:, None]
    terms = [
        F.sum(slice_axis(windows, 2, row, row + height) * across, 3) * vertical[:, row : row + 1, :height, :width]
        for row in range(rows)
    ]
    return F.add_n(*terms)


@decomposes("PatchCorrelation")
def patch_correlation(
    a: Variable, b: Variable, *, patch: Sizes, shift: Sizes, patch_step: Sizes, shift_step: Sizes, padding: Sizes
) -> Variable:
    height, width = a.shape[1:3]
    b = F.pad(b, (shift[0], shift[0], shift[1], shift[1], 0, 0))
    tops, lefts = (range(0, 2 * reach + 1, step) for reach, step in zip(shift, shift_step))
    products = [F.sum(a * b[:, y : y + height, x : x + width], 3) for y, x in itertools.product(tops, lefts)]
    sums = move_axis(F.sum_pooling(F.pad(F.stack(*products, axis=1), padding), patch, patch_step), 1, -1)
    return sums.reshape((*sums.shape[:3], len(tops), len(lefts)))


@decomposes("AffineGrid", limit="every size must be 2 or more")
def affine_grid(theta: Variable, *, size: Sizes, align_corners: bool) -> Variable:
    if 1 in size:
        raise UnsupportedError("nnabla gives NaN for a grid of size 1")
    check_table_size(len(size) + 1, *size)
    lines = [np.linspace(-1, 1, count) * (1 if align_corners else 1 - 1 / count) for count in size]
    points = [*reversed(np.meshgrid(*lines, indexing="ij")), np.ones(size)]
    return move_axis(F.affine(theta, constant(points), base_axis=2), 1, -1)


def _before(argument: str) -> Callable[[Call], int]:
    return lambda call: call.outputs[0].ndim - len(call.arguments[argument]) - 1


# For each function: the axis that the channels move to, and how many of its leading inputs are images.
CHANNEL_LAST: dict[str, tuple[Callable[[Call], int], int]] = {
    "Convolution": (lambda call: call.arguments["base_axis"], 1),
    "Deconvolution": (lambda call: call.arguments["base_axis"], 1),
    "MaxPooling": (_before("kernel"), 1),
    "AveragePooling": (_before("kernel"), 1),
    "SumPooling": (_before("kernel"), 1),
    "Unpooling": (_before("kernel"), 1),
    "MaxPoolingBackward": (_before("kernel"), 2),
    "Interpolate": (_before("output_size"), 1),
    "RoiAlign": (lambda call: 1, 1),
    "WarpByGrid": (lambda call: 1, 1),
}


def channel_first(call: Call, inputs: Sequence[Variable | None]) -> list[Variable]:
    channel_axis, images = CHANNEL_LAST[call.type]
    axis = channel_axis(call)
    operands = [move_axis(x, -1, axis) if x and position < images else x for position, x in enumerate(inputs)]
    if call.type in ("Convolution", "Deconvolution") and (weight := operands[1]):
        operands[1] = move_axis(weight, -1, 1)
    (y,) = apply(call.type, operands, {**call.arguments, "channel_last": False}, call.name)
    return [move_axis(y, axis, -1)]

"""Functions that read an image at computed positions."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from netfmt import functions as F
from netfmt.errors import UnsupportedError
from netfmt.graph.build.arithmetic import where
from netfmt.graph.build.constants import check_table_size, constant
from netfmt.graph.build.layout import positions_along, reshape
from netfmt.graph.dims import require_fixed, size_of
from netfmt.graph.dtypes import EXACT_INTEGERS
from netfmt.graph.lowering.registry import Sizes, decomposes
from netfmt.graph.variable import Variable


def _pixels(x: Variable, indices: Sequence[Variable]) -> Variable:
    """`x` is (batch, channels, ...), and `indices` has one (batch, ...) for each spatial axis. Outside is 0."""
    sizes = require_fixed(x.shape[2:])
    if int(size_of(sizes)) > EXACT_INTEGERS:
        raise UnsupportedError("the image has more pixels than float32 can count")
    bounded = [F.clip_by_value(index, 0, size - 1) for index, size in zip(indices, sizes)]
    flat = F.add_n(*(index * int(size_of(sizes[axis + 1 :])) for axis, index in enumerate(bounded)))
    inside = F.mul_n(*map(F.equal, indices, bounded))
    values = F.gather(x.reshape((*x.shape[:2], size_of(sizes))), flat, axis=2, batch_dims=1)
    return where(inside[:, None], values, 0)


def _between_pixels(x: Variable, at: Sequence[Variable]) -> Variable:
    """Linear interpolation of `_pixels`."""
    lows = [F.unlink(F.floor(position)) for position in at]
    sides = [((low, low + 1 - position), (low + 1, position - low)) for low, position in zip(lows, at)]
    corners = (zip(*corner) for corner in itertools.product(*sides))
    return F.add_n(*(_pixels(x, indices) * F.mul_n(*weights)[:, None] for indices, weights in corners))


def _reflected(at: Variable, low: float, high: float) -> Variable:
    period = 2 * (high - low)
    return low + abs(at - low - F.unlink(F.round((at - low) / period)) * period) if period else at


@decomposes("WarpByGrid", ignores="channel_last")
def warp_by_grid(x: Variable, grid: Variable, *, mode: str, padding_mode: str, align_corners: bool) -> Variable:
    at = []
    for size, relative in zip(require_fixed(x.shape[2:]), F.split(grid, grid.ndim - 1)[::-1]):
        position = (relative + 1) * (size - 1) / 2 if align_corners else ((relative + 1) * size - 1) / 2
        if padding_mode == "reflect":
            margin = 0 if align_corners else 0.5
            position = _reflected(position, -margin, size - 1 + margin)
        at.append(position if padding_mode == "zero" else F.clip_by_value(position, 0, size - 1))
    return _between_pixels(x, at) if mode == "linear" else _pixels(x, [F.unlink(F.round(position)) for position in at])


@decomposes("WarpByFlow")
def warp_by_flow(x: Variable, flow: Variable) -> Variable:
    moves = zip((1, 2), require_fixed(x.shape[2:]), F.split(flow, 1)[::-1])
    return _between_pixels(
        x, [F.clip_by_value(move + positions_along(size, axis, 3), 0, size - 1) for axis, size, move in moves]
    )


@decomposes("DeformableConvolution", limit="channels first")
def deformable_convolution(
    *inputs: Any,
    base_axis: int,
    pad: Sizes,
    stride: Sizes,
    dilation: Sizes,
    group: int,
    deformable_group: int,
    channel_last: bool,
) -> Variable:
    if channel_last:
        raise UnsupportedError("nnabla itself cannot run it with channel_last")
    x, weight, offset, mask, bias = inputs
    shape = F.convolution(x, weight, None, base_axis, pad, stride, dilation, group).shape
    kernel, size, samples = require_fixed(weight.shape[2:]), require_fixed(shape[-2:]), size_of(x.shape[:base_axis])
    # Offsets and mask are as large as the input, and each window reads them at its own corner.
    corners = (..., *(slice(0, (count - 1) * step + 1, step) for count, step in zip(size, stride)))
    offset = offset[corners]
    if offset.shape[-2:] != size:
        raise UnsupportedError("its padding makes nnabla read past the end of the offsets")
    taps, rows = kernel[0] * kernel[1], samples * deformable_group
    check_table_size(4, taps, *size)
    tap, pixel = np.indices(kernel).reshape(2, taps, 1, 1), np.indices(size)
    moves = F.split(offset.reshape((rows, taps, 2, *size)), 2)
    at = [moves[a] + constant([tap[a] * dilation[a] + pixel[a] * stride[a] - pad[a]]) for a in (0, 1)]
    columns = _between_pixels(x.reshape((rows, x.shape[-3] // deformable_group, *x.shape[-2:])), at)
    if mask:
        columns *= mask[corners].reshape((rows, 1, taps, *size))
    columns = columns.reshape((samples, x.shape[-3] * taps, *size))
    return reshape(F.convolution(columns, weight.reshape((weight.shape[0], -1, 1, 1)), bias, group=group), shape)

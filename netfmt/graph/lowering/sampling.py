"""Functions that read an image at computed positions."""

import itertools
from collections.abc import Sequence
from typing import Any

from netfmt import functions as F
from netfmt.errors import UnsupportedError
from netfmt.graph.build import sampling
from netfmt.graph.build.arithmetic import add, divide, minimum, multiply, subtract, where
from netfmt.graph.build.constants import size_as_value
from netfmt.graph.build.layout import positions_along, slice_axis
from netfmt.graph.dims import Dim, always_at_least, size_of
from netfmt.graph.dtypes import EXACT_INTEGERS
from netfmt.graph.lowering.registry import Sizes, decomposes
from netfmt.graph.operators import Window
from netfmt.graph.variable import Variable


def _clipped(at: Variable, size: Dim) -> Variable:
    if isinstance(size, int):
        return F.clip_by_value(at, 0, size - 1)
    return minimum(F.relu(at), size_as_value(size - 1))


def _pixels(x: Variable, indices: Sequence[Variable]) -> Variable:
    """`x` is (batch, channels, ...), and `indices` has one (batch, ...) for each spatial axis. Outside is 0."""
    sizes = x.shape[2:]
    if always_at_least(size_of(sizes), EXACT_INTEGERS + 1):
        raise UnsupportedError("the image has more pixels than float32 can count")
    bounded = list(map(_clipped, indices, sizes))
    flat = F.add_n(*(multiply(index, size_as_value(size_of(sizes[axis + 1 :]))) for axis, index in enumerate(bounded)))
    inside = F.mul_n(*map(F.equal, indices, bounded))
    values = F.gather(x.reshape((*x.shape[:2], size_of(sizes))), flat, axis=2, batch_dims=1)
    return where(inside[:, None], values, 0)


def _between_pixels(x: Variable, at: Sequence[Variable]) -> Variable:
    """Linear interpolation of `_pixels`."""
    lows = [F.unlink(F.floor(position)) for position in at]
    sides = [((low, low + 1 - position), (low + 1, position - low)) for low, position in zip(lows, at)]
    corners = (zip(*corner) for corner in itertools.product(*sides))
    return F.add_n(*(_pixels(x, indices) * F.mul_n(*weights)[:, None] for indices, weights in corners))


def _reflected(at: Variable, low: float, span: Dim) -> Variable:
    if span == 0:
        return at
    period = F.maximum_scalar(size_as_value(2 * span), 1)
    return low + abs(subtract(at - low, multiply(F.unlink(F.round(divide(at - low, period))), period)))


@decomposes("WarpByGrid", ignores="channel_last")
def warp_by_grid(x: Variable, grid: Variable, *, mode: str, padding_mode: str, align_corners: bool) -> Variable:
    at = []
    for size, relative in zip(x.shape[2:], F.split(grid, grid.ndim - 1)[::-1]):
        span = size - 1 if align_corners else size
        stretched = multiply(relative + 1, size_as_value(span))
        position = stretched / 2 if align_corners else (stretched - 1) / 2
        if padding_mode == "reflect":
            position = _reflected(position, 0 if align_corners else -0.5, span)
        at.append(position if padding_mode == "zero" else _clipped(position, size))
    return _between_pixels(x, at) if mode == "linear" else _pixels(x, [F.unlink(F.round(position)) for position in at])


@decomposes("WarpByFlow")
def warp_by_flow(x: Variable, flow: Variable) -> Variable:
    moves = zip((1, 2), x.shape[2:], F.split(flow, 1)[::-1])
    return sampling.sample_at(x, [add(move, positions_along(size, axis, 3)) for axis, size, move in moves], "repeat")


@decomposes("DeformableConvolution", ignores="base_axis", limit="channels first")
def deformable_convolution(
    *inputs: Any, pad: Sizes, stride: Sizes, dilation: Sizes, group: int, deformable_group: int, channel_last: bool
) -> Variable:
    if channel_last:
        raise UnsupportedError("nnabla itself cannot run it with channel_last")
    x, weight, offset, mask, bias = inputs
    windows = [Window(*sizes) for sizes in zip(map(int, weight.shape[2:]), stride, dilation, pad, pad)]
    # Offsets and mask are as large as the input, and each window reads them at its own corner.
    for axis, (window, size) in enumerate(zip(windows, x.shape[2:]), 2):
        stop = (window.count(size) - 1) * window.stride + 1
        if stop > size:
            raise UnsupportedError("its padding makes nnabla read past the end of the offsets")
        offset, mask = (field and slice_axis(field, axis, 0, stop, window.stride) for field in (offset, mask))
    return sampling.deformable_convolution(x, weight, offset, mask, bias, windows, group, deformable_group)

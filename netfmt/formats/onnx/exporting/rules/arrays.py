"""Functions that make, join, cut and rearrange arrays."""

from collections.abc import Sequence

import numpy as np

from netfmt.formats.onnx.exporting.patterns import as_repeated_pixels
from netfmt.formats.onnx.exporting.steps import END, filled, positions, stacked
from netfmt.formats.onnx.exporting.writer import OnnxValue, OnnxWriter, exports
from netfmt.graph.dims import OPEN, Dim, Shape, is_fixed, require_fixed
from netfmt.graph.dtypes import DType

Sizes = tuple[int, ...]


@exports("Constant")
def constant(op: OnnxWriter, *, val: float, shape: Shape) -> OnnxValue:
    return filled(op, shape, val)


@exports("Shape")
def shape_of(op: OnnxWriter, x: OnnxValue, *, start: int, end: int) -> OnnxValue:
    return op.constant(x.shape[start : end or None])


@exports("Size")
def size_(op: OnnxWriter, *, size: Dim, dtype: DType) -> OnnxValue:
    return op.constant(size).astype(dtype)


@exports("Range")
def range_(op: OnnxWriter, *, count: Dim, dtype: DType) -> OnnxValue:
    return op.Range(0, count, 1).astype(dtype, lossless=dtype.itemsize >= 4)


@exports("Reshape")
def reshape(op: OnnxWriter, x: OnnxValue, *, shape: Shape) -> OnnxValue:
    return as_repeated_pixels(x, shape) or x.reshape(shape)


@exports("Transpose")
def transpose(op: OnnxWriter, x: OnnxValue, *, axes: Sizes) -> OnnxValue:
    return x.transpose(axes)


@exports("Broadcast")
def broadcast(op: OnnxWriter, x: OnnxValue, *, shape: Shape) -> OnnxValue:
    have = (1,) * (len(shape) - x.ndim) + x.shape
    return op.Expand(x, [1 if dim == size else dim for dim, size in zip(op.result_shape, have)])


@exports("Tile")
def tile(op: OnnxWriter, x: OnnxValue, *, reps: Shape) -> OnnxValue:
    rank = len(op.result_shape)
    return op.Tile(x.reshape((1,) * (rank - x.ndim) + x.shape), (1,) * (rank - len(reps)) + reps)


@exports("Concatenate")
def concatenate(op: OnnxWriter, *xs: OnnxValue, axis: int) -> OnnxValue:
    return op.Concat(*xs, axis=axis)


@exports("Stack")
def stack(op: OnnxWriter, *xs: OnnxValue, axis: int) -> OnnxValue:
    return stacked(op, xs, axis)


@exports("Split")
def split(op: OnnxWriter, x: OnnxValue, *, axis: int) -> Sequence[OnnxValue]:
    count = int(x.shape[axis])
    return [op.Squeeze(part, axes=[axis]) for part in op.several("Split", count, x, axis=axis, split=[1] * count)]


@exports("Slice")
def slice_(op: OnnxWriter, x: OnnxValue, *, start: Shape, stop: Shape, step: Sizes) -> OnnxValue:
    cuts = [
        (first, last if last != OPEN else END if by > 0 else -END, axis, by)
        for axis, (first, last, by) in enumerate(zip(start, stop, step))
        if by < 0 or op.result_shape[axis] != x.shape[axis]
    ]
    return op.Slice(x, *zip(*cuts)) if cuts else x


@exports("Flip")
def flip(op: OnnxWriter, x: OnnxValue, *, axes: Sizes) -> OnnxValue:
    cuts = [(-1, -END, axis, -1) for axis in sorted(set(axes))]
    return op.Slice(x, *zip(*cuts)) if cuts else x


@exports("Pad")
def pad(op: OnnxWriter, x: OnnxValue, *, pad_width: Shape, mode: str, constant_value: float) -> OnnxValue:
    widths = (0,) * (2 * x.ndim - len(pad_width)) + pad_width
    before, after = list(widths[::2]), list(widths[1::2])
    if mode == "constant":
        return op.Pad(x, before + after, constant_value)
    if mode == "repeat":
        return op.Pad(x, before + after, mode="edge")
    for axis, size in enumerate(x.shape):
        sides = before[axis], after[axis]
        if is_fixed((size, *sides)) and max(sides) >= max(size, 1):  # runtimes reflect only once
            x = op.Gather(x, np.pad(np.arange(int(size)), require_fixed(sides), "reflect"), axis=axis)
            before[axis] = after[axis] = 0
    return op.Pad(x, before + after, mode="reflect") if any(width != 0 for width in before + after) else x


@exports("Trilu")
def trilu(op: OnnxWriter, x: OnnxValue, *, k: int, upper: bool) -> OnnxValue:
    if op.opset >= 14:
        return op.Trilu(x, k, upper=int(upper))
    diagonal = positions(op, x, x.ndim - 1) - positions(op, x, x.ndim - 2)
    return op.Where(diagonal < k if upper else diagonal > k, 0, x)

"""Functions that read an image at places that are computed at run time."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence

import numpy as np

from netfmt.errors import UnsupportedError
from netfmt.formats.onnx.exporting.steps import cut, flat, merged, moved_last, rounded_away
from netfmt.formats.onnx.exporting.writer import OnnxWriter, Value, exports
from netfmt.graph.dims import require_fixed, size_of

Sizes = tuple[int, ...]

_PADDING_MODES = {"zero": "zeros", "repeat": "border", "reflect": "reflection"}


@exports("WarpByGrid")
def warp_by_grid(op: OnnxWriter, x: Value, grid: Value, *, mode: str, padding_mode: str, align_corners: bool) -> Value:
    """GridSample's nearest mode rounds halves to even, and nnabla's away from zero."""
    if mode == "linear" and op.opset >= (16 if x.ndim == 4 else 20):
        return op.GridSample(x, grid, padding_mode=_PADDING_MODES[padding_mode], align_corners=int(align_corners))
    places = []
    for axis, size in enumerate(require_fixed(x.shape[2:])):
        at = op.Reshape(op.Gather(grid, x.ndim - 3 - axis, axis=-1), [0, -1]) + 1
        at = at * (size - 1) / 2 if align_corners else (at * size - 1) / 2
        if padding_mode == "reflect" and size > 1:
            at = _reflected(op, at, *((0, size - 1) if align_corners else (-0.5, size)))
        places.append(at if padding_mode == "zero" else op.Clip(at, 0, size - 1))
    table = _pixel_table(op, x)
    y = (
        _blend(op, x, table, places)
        if mode == "linear"
        else _pixels(op, x, table, [rounded_away(op, p) for p in places])
    )
    return y.transpose([0, 2, 1]).reshape(op.result_shape)


def _reflected(op: OnnxWriter, at: Value, low: float, span: int) -> Value:
    phase = op.Mod(abs(at - low), 2 * span, fmod=1)
    return op.Where((at < low) | (at > low + span), op.Min(phase, 2 * span - phase) + low, at)


@exports("WarpByFlow")
def warp_by_flow(op: OnnxWriter, x: Value, flow: Value) -> Value:
    height, width = require_fixed(x.shape[2:])
    places = moved_last(flow, [1]) + op.Concat(*_pixel_grid(op, height, width), axis=-1)
    grid = (places * 2 + 1) / [width, height] - 1
    return warp_by_grid(op, x, grid, mode="linear", padding_mode="repeat", align_corners=False)


def _pixel_grid(op: OnnxWriter, height: int, width: int) -> list[Value]:
    lines = np.arange(float(width)).reshape(-1, 1), np.arange(float(height)).reshape(-1, 1, 1)
    return [op.Expand(line, [height, width, 1]) for line in lines]


@exports("RoiAlign", limit="needs opset 16; each box must end after it starts")
def roi_align(
    op: OnnxWriter, x: Value, boxes: Value, *, output_size: Sizes, spatial_scale: tuple[float, ...], sampling_ratio: int
) -> Value:
    return op.RoiAlign(
        x,
        cut(op, boxes, 1, 1) * (spatial_scale[::-1] * 2),
        op.Gather(boxes, 0, axis=1).astype(np.int64),
        output_height=output_size[0],
        output_width=output_size[1],
        sampling_ratio=max(sampling_ratio, 0),
        coordinate_transformation_mode="half_pixel",
    )


@exports("DeformableConvolution", limit="2-D, with channels first")
def deformable_convolution(
    op: OnnxWriter,
    x: Value,
    weight: Value,
    offset: Value,
    mask: Value | None,
    bias: Value | None,
    *,
    base_axis: int,
    pad: Sizes,
    stride: Sizes,
    dilation: Sizes,
    group: int,
    deformable_group: int,
) -> Value:
    """Samples the input under each tap of the kernel, then sums with a 1 x 1 Conv. Few runtimes have DeformConv."""
    kernel, sizes, counts = (require_fixed(shape[-2:]) for shape in (weight.shape, x.shape, op.result_shape))
    taps, batch, channels = math.prod(kernel), size_of(x.shape[:base_axis]), int(x.shape[base_axis])
    if any((count - 1) * step >= size for count, step, size in zip(counts, stride, sizes)):
        raise UnsupportedError("with this much padding, nnabla reads past the end of the offsets")
    images = x.reshape((batch * deformable_group, channels // deformable_group, *sizes))

    def at_windows(field: Value, *per_tap: int) -> Value:
        """nnabla's offsets and masks have the input's size, and are read where each window starts."""
        field = field.reshape((images.shape[0], taps, *per_tap, *sizes))
        return op.Slice(field, [0, 0], np.multiply(counts, stride), [-2, -1], stride)

    tap, window = np.indices(kernel).reshape(2, taps, 1, 1), np.indices(counts, sparse=True)
    places = []
    for axis in (0, 1):
        regular = tap[axis] * dilation[axis] + window[axis] * stride[axis] - pad[axis]
        places.append(op.Reshape(op.Gather(at_windows(offset, 2), axis, axis=2) + regular, [0, -1]))
    samples = _blend(op, images, _pixel_table(op, images), places)
    if mask:
        samples *= op.Reshape(at_windows(mask), [0, -1, 1])
    columns = samples.transpose([0, 2, 1]).reshape((batch, channels * taps, *counts))
    filters = weight.reshape((weight.shape[0], size_of(weight.shape[1:]), 1, 1))
    return op.Conv(columns, filters, bias and flat(bias), group=group).reshape(op.result_shape)


def _pixel_table(op: OnnxWriter, images: Value) -> Value:
    """One row of channels for each pixel of each image."""
    return merged(moved_last(images, [1]), images.ndim - 1)


def _pixels(op: OnnxWriter, images: Value, table: Value, places: Sequence[Value]) -> Value:
    """For whole-numbered places of shape (images, points) on each axis, (images, points, channels). Outside is 0."""
    row = op.Reshape(op.Range(0, op.size(images, 0), 1), [-1, 1])
    tests = []
    for at, size in zip(places, require_fixed(images.shape[2:])):
        tests.append((at > -1) & (at < size))
        row = row * size + op.Where(tests[-1], at, 0).astype(np.int64)
    is_inside = op.Unsqueeze(functools.reduce(operator.and_, tests), axes=[2])
    return op.Where(is_inside, op.Gather(table, row, axis=0), 0)


def _blend(op: OnnxWriter, images: Value, table: Value, places: Sequence[Value]) -> Value:
    """Linear interpolation on every axis."""
    sides = [((low, 1 - (at - low)), (low + 1, at - low)) for at in places for low in [op.Floor(at)]]
    terms = []
    for corner in itertools.product(*sides):
        whole, weights = zip(*corner)
        terms.append(
            _pixels(op, images, table, whole) * op.Unsqueeze(functools.reduce(operator.mul, weights), axes=[2])
        )
    return op.Sum(*terms)

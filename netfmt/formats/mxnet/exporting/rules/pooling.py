"""Pooling and resizing."""

import functools
from typing import Any

import numpy as np

from netfmt.errors import UnsupportedError
from netfmt.formats.mxnet.exporting.rules.arrays import padded
from netfmt.formats.mxnet.exporting.rules.layers import one_batch_axis
from netfmt.formats.mxnet.exporting.rules.reductions import reduced
from netfmt.formats.mxnet.exporting.writer import MxnetValue, Sizes, SymbolWriter, exports
from netfmt.graph.build.constants import check_table_size
from netfmt.graph.dims import Shape, is_fixed, require_fixed
from netfmt.graph.resampling import interpolate_places

_BORDER = "ignore_border"  # the shape of the result tells it


def _as_images(shape: Shape, spatial: int) -> Shape:
    shape = (1,) * (spatial + 1 - len(shape)) + shape
    return one_batch_axis(shape, len(shape) - spatial - 1)


def _overhangs(op: SymbolWriter, x: MxnetValue, kernel: Sizes, stride: Sizes, pad: Sizes) -> list[int]:
    """For each pooled axis, how far the last window reaches past the end of the data."""
    axes = zip(x.shape[-len(kernel) :], op.result[-len(kernel) :], kernel, stride, pad)
    # On a free axis, it is as far as the window reaches at any size.
    return [
        int((count - 1) * s + k - p - size)
        if isinstance(size, int)
        else p
        if count == (size + 2 * p - k) // s + 1
        else k - 1
        for size, count, k, s, p in axes
    ]


def _is_regular(op: SymbolWriter, x: MxnetValue, kernel: Sizes, stride: Sizes, pad: Sizes) -> bool:
    """Whether the windows are those of MXNet's "valid" convention."""
    overhangs = _overhangs(op, x, kernel, stride, pad)
    return all(p - s < overhang <= p < k for overhang, k, s, p in zip(overhangs, kernel, stride, pad))


def _pooled(
    op: SymbolWriter, x: MxnetValue, kind: str, kernel: Sizes, stride: Sizes, pad: Sizes, **more: Any
) -> MxnetValue:
    x = x.reshape(_as_images(x.shape, len(kernel)))
    if not _is_regular(op, x, kernel, stride, pad):
        overhangs = _overhangs(op, x, kernel, stride, pad)
        widths = [width for p, overhang in zip(pad, overhangs) for width in (p, max(overhang, 0))]
        x = padded(op, x, widths, value=float(np.finfo(np.float32).min) if kind == "max" else 0.0)
        for axis, overhang in enumerate(overhangs, 2):
            x = x.cut(axis, 0, int(x.shape[axis]) + overhang) if overhang < 0 else x
        pad = (0,) * len(kernel)
    shape = _as_images(op.result, len(kernel))
    return op.Pooling(x, pool_type=kind, kernel=kernel, stride=stride, pad=pad, **more, gives=shape)


@exports("MaxPooling", ignores=_BORDER, limit="the padding must be smaller than the kernel")
def max_pooling(op: SymbolWriter, x: MxnetValue, *, kernel: Sizes, stride: Sizes, pad: Sizes) -> MxnetValue:
    if any(p >= k for p, k in zip(pad, kernel)):
        raise UnsupportedError("a window lies wholly in the padding, where nnabla reads other data")
    return _pooled(op, x, "max", kernel, stride, pad)


@exports("SumPooling", ignores=_BORDER)
def sum_pooling(op: SymbolWriter, x: MxnetValue, *, kernel: Sizes, stride: Sizes, pad: Sizes) -> MxnetValue:
    return _pooled(op, x, "sum", kernel, stride, pad)


@exports("AveragePooling", ignores=_BORDER)
def average_pooling(
    op: SymbolWriter, x: MxnetValue, *, kernel: Sizes, stride: Sizes, pad: Sizes, including_pad: bool
) -> MxnetValue:
    if _is_regular(op, x, kernel, stride, pad):
        return _pooled(op, x, "avg", kernel, stride, pad, count_include_pad=including_pad)
    if not is_fixed(x.shape[-len(kernel) :]):
        return op.binary(
            "broadcast_div",
            _pooled(op, x, "sum", kernel, stride, pad),
            _counted(op, x, kernel, stride, pad, including_pad),
        )
    sizes, counts = require_fixed(x.shape[-len(kernel) :]), require_fixed(op.result[-len(kernel) :])
    check_table_size(*counts)
    lengths = []
    for size, count, k, s, p in zip(sizes, counts, kernel, stride, pad):
        starts, margin = np.arange(count) * s - p, p * including_pad
        lengths.append(np.minimum(starts + k, size + margin) - np.maximum(starts, -margin))
    divisors = op.table(functools.reduce(np.multiply.outer, lengths)[None, None])
    return op.binary("broadcast_div", _pooled(op, x, "sum", kernel, stride, pad), divisors)


def _counted(
    op: SymbolWriter, x: MxnetValue, kernel: Sizes, stride: Sizes, pad: Sizes, including_pad: bool
) -> MxnetValue:
    """How many values each window averages, found by pooling ones."""
    overhangs = [max(overhang, 0) for overhang in _overhangs(op, x, kernel, stride, pad)]
    margins = [width for p, overhang in zip(pad, overhangs) for width in (p, min(p, overhang))]
    ones = padded(op, op.full((1, 1, *x.shape[-len(kernel) :]), 1), margins, value=float(including_pad))
    ones = padded(op, ones, [width for p, overhang in zip(pad, overhangs) for width in (0, max(overhang - p, 0))])
    return op.Pooling(ones, pool_type="sum", kernel=kernel, stride=stride, gives=(1, 1, *op.result[-len(kernel) :]))


@exports("GlobalAveragePooling")
def global_average_pooling(op: SymbolWriter, x: MxnetValue) -> MxnetValue:
    if x.ndim != 4:
        return reduced(op, "mean", x, tuple(range(2, x.ndim)), keep_dims=True)
    return op.Pooling(x, pool_type="avg", global_pool=True, kernel=(1, 1), gives=op.result)


@exports("Unpooling")
def unpooling(op: SymbolWriter, x: MxnetValue, *, kernel: Sizes) -> MxnetValue:
    if x.ndim == 4 and len(kernel) == 2 and kernel[0] == kernel[1]:
        return op.UpSampling(x, scale=kernel[0], sample_type="nearest", num_args=1, gives=op.result)
    for axis, count in enumerate(kernel, x.ndim - len(kernel)):
        if count != 1:
            x = op.repeat(x, repeats=count, axis=axis, gives=x.resized(axis, x.shape[axis] * count))
    return x


@exports("Interpolate")
def interpolate(
    op: SymbolWriter,
    x: MxnetValue,
    *,
    output_size: Sizes,
    mode: str,
    align_corners: bool,
    half_pixel: bool,
    half_pixel_for_nn: bool,
) -> MxnetValue:
    old_sizes = x.shape[-len(output_size) :]
    if mode == "linear" and align_corners and not half_pixel and x.ndim == 4 and len(output_size) == 2:
        if is_fixed(output_size):
            return op("_contrib_BilinearResize2D", x, height=output_size[0], width=output_size[1], gives=op.result)
        return op("_contrib_BilinearResize2D", x, op.full((1, 1, *output_size), 0), mode="like", gives=op.result)
    if mode == "nearest" and not is_fixed(old_sizes) and not align_corners and (half_pixel_for_nn or not half_pixel):
        scales = tuple(new // old for old, new in zip(old_sizes, output_size))
        if is_fixed(scales):
            return unpooling(op, x, kernel=require_fixed(scales))
    sizes = list(zip(require_fixed(old_sizes), require_fixed(output_size)))
    if mode == "nearest" and all(new % old == 0 for old, new in sizes):
        sources = [
            interpolate_places(old, new, mode, align_corners, half_pixel, half_pixel_for_nn) for old, new in sizes
        ]
        if all(np.array_equal(at, np.arange(new) // (new // old)) for at, (old, new) in zip(sources, sizes)):
            return unpooling(op, x, kernel=tuple(new // old for old, new in sizes))
    raise UnsupportedError("MXNet has no operator that samples at these positions")

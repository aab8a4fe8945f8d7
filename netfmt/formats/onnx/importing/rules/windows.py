"""Convolutions and pooling."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from netfmt import functions as F
from netfmt.errors import ShapeError, UnsupportedError, warn
from netfmt.formats.onnx.importing.node import choice, imports
from netfmt.formats.onnx.importing.values import OnlyInOnnx
from netfmt.graph.build import ranking
from netfmt.graph.build.arithmetic import add
from netfmt.graph.build.constants import check_table_size, constant, full, positions
from netfmt.graph.build.indexing import scatter, take
from netfmt.graph.build.layout import pad, reshape
from netfmt.graph.build.windows import average_pool, convolution, deconvolution, margins, max_pool, sum_pool
from netfmt.graph.dims import Dim, at_batch, ceil_divide, is_fixed, require_fixed, size_of
from netfmt.graph.dtypes import EXACT_INTEGERS, FLOAT32, INT64
from netfmt.graph.operators import Window
from netfmt.graph.variable import Variable, cast
from netfmt.model.tensors import Array

Sizes = Sequence[int]


def _declared(kernel: Sizes, strides: Sizes, dilations: Sizes, pads: Sizes) -> list[Window]:
    rank = len(kernel)
    pads = pads or [0] * 2 * rank
    columns = kernel, strides or [1] * rank, dilations or [1] * rank, pads[:rank], pads[rank:]
    return [Window(*row) for row in zip(*columns, strict=True)]


def _shared(window: Window, total: int, more_after: bool) -> Window:
    """With `total` padding split between the two ends."""
    before = total // 2 if more_after else total - total // 2
    return dataclasses.replace(window, before=before, after=total - before)


def windows_over(
    x: Variable, kernel: Sizes, strides: Sizes, dilations: Sizes, pads: Sizes, auto_pad: str, ceil_mode: int = 0
) -> list[Window]:
    is_same = choice("auto_pad", auto_pad, {"NOTSET": False, "VALID": False, "SAME_UPPER": True, "SAME_LOWER": True})
    declared = _declared(kernel, strides, dilations, pads if auto_pad == "NOTSET" else ())
    windows = []
    for window, size in zip(declared, x.shape[2:], strict=True):
        if is_same:
            window = dataclasses.replace(window, same="upper" if auto_pad == "SAME_UPPER" else "lower")
            _require_agreement_on_same(window, size)
        window = (window.in_ceil_mode() if ceil_mode and not is_same else window).at(size)
        if isinstance(size, int) and window.count(size) < 1:
            raise ShapeError(f"a kernel that spans {window.span} does not fit an axis of size {size}")
        windows.append(window)
    return windows


def _require_agreement_on_same(window: Window, size: Dim) -> None:
    """Where the windows end short of the axis, ONNX Runtime pads by a negative amount, and so starts late."""
    spare = size - (ceil_divide(size, window.stride) - 1) * window.stride - window.span
    if (spare if isinstance(spare, int) else window.stride - window.span) >= (2 if window.same == "upper" else 3):
        raise UnsupportedError(
            f"runtimes disagree on SAME padding where a stride of {window.stride} exceeds a kernel of {window.span}. "
            "Export with explicit pads"
        )


@imports("Conv", ignores="kernel_shape")
def conv(
    x: Variable,
    weight: Variable,
    bias: Variable | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    pads: Sizes = (),
    strides: Sizes = (),
) -> Variable:
    windows = windows_over(x, require_fixed(weight.shape[2:]), strides, dilations, pads, auto_pad)
    return convolution(x, weight, bias, windows, group)


@imports("ConvTranspose", ignores="kernel_shape")
def conv_transpose(
    x: Variable,
    weight: Variable,
    bias: Variable | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    output_padding: Sizes = (),
    output_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Variable:
    sizes = x.shape[2:]
    windows = _declared(require_fixed(weight.shape[2:]), strides, dilations, pads if auto_pad == "NOTSET" else ())
    for axis, (window, size, extra) in enumerate(zip(windows, sizes, output_padding or [0] * len(sizes), strict=True)):
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis - len(sizes)] if output_shape else size * window.stride
            total = int((size - 1) * window.stride + window.span + extra - wanted)
            if total < 0 and not output_shape:
                raise UnsupportedError("runtimes disagree on SAME padding where the stride exceeds the kernel")
            window = _shared(window, max(total, 0), more_after=auto_pad == "SAME_UPPER")
            extra -= min(total, 0)
        windows[axis] = dataclasses.replace(window, after=window.after - extra)
    return deconvolution(x, weight, bias, windows, group)


def _pooling_windows(
    x: Variable, kernel: Sizes, strides: Sizes, dilations: Sizes, pads: Sizes, auto_pad: str, ceil_mode: int
) -> list[Window]:
    windows = windows_over(x, kernel, strides, dilations, pads, auto_pad, ceil_mode)
    if auto_pad.startswith("SAME") and any(window.span > window.kernel for window in windows):
        raise UnsupportedError("runtimes disagree on SAME padding for a dilated pooling. Export with explicit pads")
    return windows


@imports("MaxPool")
def max_pooling(
    x: Variable,
    *,
    only_first_output: bool,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = (),
    pads: Sizes = (),
    storage_order: int = 0,
    strides: Sizes = (),
) -> list[Variable]:
    windows = _pooling_windows(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    y = max_pool(x, windows)
    if only_first_output:
        return [y, full(y.shape, 0, INT64)]
    return [y, reshape(_indices_of_maxima(x, windows, storage_order), y.shape)]


@imports("AveragePool")
def average_pooling(
    x: Variable,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Variable:
    windows = _pooling_windows(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return average_pool(x, windows, bool(count_include_pad))


@imports("LpPool")
def lp_pooling(
    x: Variable,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = (),
    p: int = 2,
    pads: Sizes = (),
    strides: Sizes = (),
) -> Variable:
    windows = _pooling_windows(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return sum_pool(F.abs(x) ** p, windows) ** (1 / p)


@imports("GlobalAveragePool")
def global_average_pool(x: Variable) -> Variable:
    return F.global_average_pooling(x) if x.ndim == 4 else F.mean(x, range(2, x.ndim), keep_dims=True)


@imports("GlobalMaxPool")
def global_max_pool(x: Variable) -> Variable:
    if not is_fixed(x.shape[2:]):
        return ranking.largest(x, range(2, x.ndim), keepdims=True)
    return max_pool(x, [Window(int(size)) for size in x.shape[2:]])


@imports("GlobalLpPool")
def global_lp_pool(x: Variable, *, p: int = 2) -> Variable:
    return F.sum(F.abs(x) ** p, range(2, x.ndim), keep_dims=True) ** (1 / p)


@imports("MaxUnpool", limit="output_shape must be the shape that the other arguments give")
def max_unpool(
    x: Variable,
    indices: Variable,
    *,
    kernel_shape: Sizes,
    output_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Variable:
    windows = _declared(kernel_shape, strides, (), pads)
    sizes = [(size - 1) * w.stride + w.span - w.before - w.after for w, size in zip(windows, x.shape[2:], strict=True)]
    shape = (*x.shape[:2], *sizes)
    if output_shape and tuple(output_shape) != shape:
        raise UnsupportedError("runtimes disagree on what its indices mean beside another output_shape")
    return reshape(scatter(reshape(x, [-1]), reshape(indices, [1, -1]), (size_of(shape),)), shape)


@imports("Col2Im")
def col2im(
    x: Variable, *, image_shape: Sizes, block_shape: Sizes, dilations: Sizes = (), pads: Sizes = (), strides: Sizes = ()
) -> Variable:
    """A deconvolution whose kernels each put one row of the columns in its place."""
    windows = _declared(block_shape, strides, dilations, pads)
    taps, counts = (
        math.prod(block_shape),
        [int(w.count(int(size))) for w, size in zip(windows, image_shape, strict=True)],
    )
    check_table_size(taps * taps)
    windows = [
        dataclasses.replace(w, after=(count - 1) * w.stride + w.span - w.before - size)
        for w, count, size in zip(windows, counts, image_shape)
    ]
    kernels = constant(np.eye(taps).reshape(taps, 1, *block_shape))
    y = deconvolution(reshape(x, (-1, taps, *counts)), kernels, None, windows)
    return reshape(y, (x.shape[0], x.shape[1] // taps, *image_shape))


def _indices_of_maxima(x: Variable, windows: Sequence[Window], storage_order: int) -> Variable:
    """Positions in the whole of `x`, as (batch, channels, places)."""
    sizes = require_fixed(x.shape[2:])
    area = math.prod(sizes)
    (count,) = require_fixed(at_batch([x.size], 1))
    if count > EXACT_INTEGERS:
        raise OnlyInOnnx(f"its indices number {count:,} places, which float32 cannot")
    if not is_fixed(x.shape):
        most = EXACT_INTEGERS // count
        warn(f"a float32 target rounds integers, so there MaxPool's indices are right up to a batch of {most:,}")
    check_table_size(math.prod(int(w.count(size)) * w.kernel for w, size in zip(windows, sizes)))

    def read(numbers: Array) -> Array:
        """What each place of the kernel reads, as (places, taps). Padding reads `area`."""
        numbers = np.pad(numbers, [require_fixed(pair) for pair in margins(x, windows)], constant_values=area)
        views = np.lib.stride_tricks.sliding_window_view(numbers, [w.span for w in windows])
        steps = [w.stride for w in windows] + [w.dilation for w in windows]
        return views[tuple(slice(None, None, step) for step in steps)].reshape(-1, math.prod(w.kernel for w in windows))

    table = read(np.arange(area).reshape(sizes))
    rows = pad(reshape(x if x.dtype.kind == "f" else cast(x, FLOAT32), (*x.shape[:2], area)), [(0, 1)], value=-math.inf)
    tap = ranking.argmax(take(rows, constant(table, dtype=INT64), 2), 3, keepdims=False)
    numbers = constant(read(np.arange(area).reshape(sizes, order="F" if storage_order else "C")).ravel(), dtype=INT64)
    within = take(numbers, add(tap, constant(np.arange(len(table)) * table.shape[1], dtype=INT64)), 0, from_end=False)
    return add(within, reshape(positions(size_of(x.shape[:2]), INT64) * area, (*x.shape[:2], 1)))

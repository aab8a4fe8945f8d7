"""Pooling. Ceil mode is written as padding at the end that no average counts, which is right at every size."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from netfmt.errors import UnsupportedError
from netfmt.formats.onnx.exporting.steps import (
    filled,
    flat,
    merged,
    repeated,
    widened,
    window_attributes,
    windows_fit_onnx,
)
from netfmt.formats.onnx.exporting.writer import NATIVE_IF, OnnxNode, OnnxValue, OnnxWriter, exports
from netfmt.graph.dims import Dim, always_at_least, size_of
from netfmt.graph.operators import Window
from netfmt.graph.variable import Call

Sizes = tuple[int, ...]

_NARROW = "the padding must be narrower than the kernel"


def _is_native_pool(call: Call, opset: int) -> bool:
    windows = call.arguments["windows"]
    may_dilate = call.arguments["reduction"] == "max" or opset >= 19
    return (
        len(windows) <= 3
        and windows_fit_onnx(windows, call.present_inputs[0].shape[2:])
        and all(max(w.before, w.after + w.overhang) < w.kernel and (may_dilate or w.dilation == 1) for w in windows)
    )


NATIVE_IF["Pool"] = _is_native_pool


@exports("Pool")
def pool(op: OnnxWriter, x: OnnxValue, *, reduction: str, windows: Sequence[Window], count_padding: bool) -> OnnxValue:
    images, attributes = _with_fusion_blocked(x), window_attributes(windows, x.shape[2:])
    if reduction == "max":
        return op.MaxPool(images, **attributes)
    if x.dtype.kind != "f":
        raise UnsupportedError(f"ONNX averages and sums windows of floats, not of {x.dtype}")
    if reduction == "sum":
        return op.AveragePool(images, count_include_pad=1, **attributes) * math.prod(w.kernel for w in windows)
    count_padding = count_padding and any(w.before or w.after or w.same for w in windows)
    if count_padding and any(map(_may_overhang, windows, x.shape[2:])) and not any(w.same for w in windows):
        # ONNX would count the overhang too.
        padded = op.Pad(images, [0, 0, *(w.before for w in windows), 0, 0, *(w.after for w in windows)], -0.0)
        bare = [dataclasses.replace(w, before=0, after=0) for w in windows]
        return op.AveragePool(padded, count_include_pad=0, **window_attributes(bare, x.shape[2:]))
    return op.AveragePool(images, count_include_pad=int(count_padding), **attributes)


def _may_overhang(window: Window, size: Dim) -> bool:
    """A lone window does where a free size turns out smaller than it. ONNX Runtime then keeps it, as nnabla does."""
    is_small_enough = not always_at_least(size + window.before + window.after, window.span)
    return bool(window.overhang) or (window.stride > 1 and is_small_enough)


def _with_fusion_blocked(x: OnnxValue) -> OnnxValue:
    """ONNX Runtime 1.20 merges a Pad with 0.0 into the pooling after it, which changes the result. -0.0 escapes."""
    match x.node:
        case OnnxNode(type="Pad", inputs=[source, pads, OnnxValue(number=0)]) if x.dtype.kind == "f":
            padded = x.op.Pad(source, pads, -0.0)
            padded.name = x.name
            return padded
    return x


def _nnabla_windows(x: OnnxValue, kernel: Sizes, stride: Sizes, pad: Sizes, ignore_border: bool) -> list[Window]:
    """nnabla lets a lone window hang over the end and, without `ignore_border`, any that starts inside."""
    windows = []
    for size, k, s, p in zip(x.shape[-len(kernel) :], kernel, stride, pad):
        if p >= k:
            raise UnsupportedError("the padding is as wide as the kernel, so a window holds no input")
        lone = max(k - size - 2 * p, 0) if isinstance(size, int) else 0
        windows.append(Window(k, s, before=p, after=p, overhang=lone if ignore_border else k - 1 - p).at(size))
    return windows


def _as_images(x: OnnxValue, spatial: int) -> OnnxValue:
    """With exactly a batch axis and a channel axis in front. nnabla pools the trailing axes at any rank."""
    return x.reshape((1, 1, *x.shape)) if x.ndim == spatial else merged(x, x.ndim - spatial - 1)


def _add_nnabla_pooling(function_type: str, reduction: str) -> None:
    @exports(function_type, limit=_NARROW)
    def pooling(
        op: OnnxWriter,
        x: OnnxValue,
        *,
        kernel: Sizes,
        stride: Sizes,
        pad: Sizes,
        ignore_border: bool,
        including_pad: bool = False,
    ) -> OnnxValue:
        windows = _nnabla_windows(x, kernel, stride, pad, ignore_border)
        y = pool(op, _as_images(x, len(kernel)), reduction=reduction, windows=windows, count_padding=including_pad)
        return y if x.ndim == len(kernel) + 2 else y.reshape(op.result_shape)


_add_nnabla_pooling("MaxPooling", "max")
_add_nnabla_pooling("AveragePooling", "average")
_add_nnabla_pooling("SumPooling", "sum")


@exports("GlobalAveragePooling")
def global_average_pooling(op: OnnxWriter, x: OnnxValue) -> OnnxValue:
    return op.GlobalAveragePool(x if x.ndim == 4 else x.reshape((*x.shape[:2], size_of(x.shape[2:]), 1)))


@exports("Unpooling")
def unpooling(op: OnnxWriter, x: OnnxValue, *, kernel: Sizes) -> OnnxValue:
    if x.dtype == np.float64:  # which ONNX Runtime cannot resize
        for axis, factor in enumerate(kernel, x.ndim - len(kernel)):
            x = op.Gather(x, op.Range(0, op.result_shape[axis], 1) / factor, axis=axis)
        return x
    return repeated(op, x, kernel)


@exports("MaxPoolingBackward", limit="needs opset 16, and padding narrower than the kernel")
def max_pooling_backward(
    op: OnnxWriter, dy: OnnxValue, x: OnnxValue, *, kernel: Sizes, stride: Sizes, pad: Sizes, ignore_border: bool
) -> OnnxValue:
    """MaxUnpool would not add up where windows overlap."""
    attributes = window_attributes(_nnabla_windows(x, kernel, stride, pad, ignore_border), x.shape[-len(kernel) :])
    winners = op.several("MaxPool", 2, _with_fusion_blocked(_as_images(x, len(kernel))), **attributes)[1]
    updates = widened(flat(dy))
    zeros = filled(op, flat(x).shape, 0, updates.dtype)
    return op.ScatterElements(zeros, op.Reshape(winners, [-1]), updates, reduction="add").reshape(x.shape)

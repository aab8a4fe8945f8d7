"""Pooling, which in nnabla acts on the trailing axes at any rank."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from netfmt.errors import UnsupportedError
from netfmt.formats.onnx.exporting.steps import along, filled, flat, merged
from netfmt.formats.onnx.exporting.writer import Node, OnnxWriter, Value, exports
from netfmt.graph.dims import require_fixed, size_of

Sizes = tuple[int, ...]


@dataclass
class Windows:
    """Where the windows lie. The output's shape tells how many there are, so `ignore_border` is not needed."""

    kernel: Sizes
    stride: Sizes
    pad: Sizes
    sizes: Sizes
    counts: Sizes

    @classmethod
    def between(cls, x: Value, y_shape: Any, kernel: Sizes, stride: Sizes, pad: Sizes) -> "Windows":
        if any(p >= k for p, k in zip(pad, kernel)):
            raise UnsupportedError("the padding is as wide as the kernel, so a window holds no input")
        return cls(kernel, stride, pad, require_fixed(x.shape[-len(kernel) :]), require_fixed(y_shape[-len(kernel) :]))

    @property
    def end_pad(self) -> Sizes:
        """The declared padding, or what else gives the right number of windows."""
        return tuple(
            p if (w + 2 * p - k) // s + 1 == n else max((n - 1) * s + k - w - p, 0)
            for k, s, p, w, n in zip(self.kernel, self.stride, self.pad, self.sizes, self.counts)
        )

    @property
    def attributes(self) -> dict[str, Sizes]:
        return {"kernel_shape": self.kernel, "strides": self.stride, "pads": self.pad + self.end_pad}

    def widths(self, axis: int) -> Any:
        """How much of each window along an axis is input or declared padding."""
        starts = np.arange(self.counts[axis]) * self.stride[axis]
        return np.minimum(self.kernel[axis], self.sizes[axis] + 2 * self.pad[axis] - starts)


def _as_images(x: Value, spatial: int) -> Value:
    """With exactly a batch axis and a channel axis in front."""
    if x.ndim == spatial:
        return x.reshape((1, 1, *x.shape))
    return _unfusable(merged(x, x.ndim - spatial - 1))


def _unfusable(x: Value) -> Value:
    """ONNX Runtime 1.20 merges a Pad with 0.0 into the pooling after it, which changes the result. -0.0 escapes."""
    match x.node:
        case Node(type="Pad", inputs=[source, pads, fill]) if fill is x.op.constant(0.0):
            twin = x.op.Pad(source, pads, -0.0)
            twin.name = x.name
            return twin
    return x


def _restored(op: OnnxWriter, y: Value, x: Value, spatial: int) -> Value:
    return y if x.ndim == spatial + 2 else y.reshape(op.result_shape)


@exports("MaxPooling", ignores="ignore_border", limit="the padding must be narrower than the kernel")
def max_pooling(op: OnnxWriter, x: Value, *, kernel: Sizes, stride: Sizes, pad: Sizes) -> Value:
    windows = Windows.between(x, op.result_shape, kernel, stride, pad)
    return _restored(op, op.MaxPool(_as_images(x, len(kernel)), **windows.attributes), x, len(kernel))


@exports("AveragePooling", ignores="ignore_border", limit="the padding must be narrower than the kernel")
def average_pooling(
    op: OnnxWriter, x: Value, *, kernel: Sizes, stride: Sizes, pad: Sizes, including_pad: bool
) -> Value:
    windows = Windows.between(x, op.result_shape, kernel, stride, pad)
    counts_pad = including_pad and any(pad)
    y = op.AveragePool(_as_images(x, len(kernel)), count_include_pad=int(counts_pad), **windows.attributes)
    for axis, size in enumerate(kernel):
        if counts_pad and windows.end_pad[axis] > pad[axis]:  # ONNX counted the overhang too, and nnabla does not
            y *= (size / windows.widths(axis)).reshape(require_fixed(along(axis, len(kernel))))
    return _restored(op, y, x, len(kernel))


@exports("SumPooling", ignores="ignore_border", limit="the padding must be narrower than the kernel")
def sum_pooling(op: OnnxWriter, x: Value, *, kernel: Sizes, stride: Sizes, pad: Sizes) -> Value:
    windows = Windows.between(x, op.result_shape, kernel, stride, pad)
    means = op.AveragePool(_as_images(x, len(kernel)), count_include_pad=1, **windows.attributes)
    return _restored(op, means * math.prod(kernel), x, len(kernel))


@exports("GlobalAveragePooling")
def global_average_pooling(op: OnnxWriter, x: Value) -> Value:
    return op.GlobalAveragePool(x if x.ndim == 4 else x.reshape((*x.shape[:2], size_of(x.shape[2:]), 1)))


@exports("Unpooling")
def unpooling(op: OnnxWriter, x: Value, *, kernel: Sizes) -> Value:
    scales = np.array([1] * (x.ndim - len(kernel)) + list(kernel), np.float32)
    roi = None if op.opset >= 13 else np.zeros(0, np.float32)
    return op.Resize(x, roi, scales, mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor")


@exports("MaxPoolingBackward", ignores="ignore_border", limit="needs opset 16, and padding narrower than the kernel")
def max_pooling_backward(op: OnnxWriter, dy: Value, x: Value, *, kernel: Sizes, stride: Sizes, pad: Sizes) -> Value:
    """MaxUnpool would not add up where windows overlap."""
    windows = Windows.between(x, dy.shape, kernel, stride, pad)
    winners = op.several("MaxPool", 2, _as_images(x, len(kernel)), **windows.attributes)[1]
    dx = op.ScatterElements(filled(op, flat(x).shape, 0), op.Reshape(winners, [-1]), flat(dy), reduction="add")
    return dx.reshape(x.shape)

"""Small steps that rules of several families share."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netfmt.formats.onnx.exporting.writer import OnnxValue, OnnxWriter
from netfmt.graph.dims import Shape, size_of
from netfmt.graph.operators import Window

# ONNX's Slice bound for "to the end". Its negative runs back to the start.
END = 2**63 - 1


def flat(x: OnnxValue) -> OnnxValue:
    return x.reshape((size_of(x.shape),))


def merged(x: OnnxValue, count: int) -> OnnxValue:
    """With the first `count` axes made one."""
    return x.reshape((size_of(x.shape[:count]), *x.shape[count:]))


def moved_last(x: OnnxValue, axes: Sequence[int]) -> OnnxValue:
    return x.transpose([*other_axes(x, axes), *axes])


def other_axes(x: OnnxValue, axes: Iterable[int]) -> list[int]:
    return sorted(set(range(x.ndim)) - set(axes))


def along(axis: int, rank: int, size: Any = -1) -> Shape:
    """The shape that lays a list along one axis, for broadcasting."""
    return (size, *[1] * (rank - axis - 1))


def cut(op: OnnxWriter, x: OnnxValue, axis: int, start: int, stop: int = END) -> OnnxValue:
    return op.Slice(x, [start], [stop], [axis])


def filled(op: OnnxWriter, shape: Shape | OnnxValue, fill: float, dtype: DTypeLike = np.float32) -> OnnxValue:
    return op.Expand(op.constant(fill, dtype), shape)


def widened(x: OnnxValue) -> OnnxValue:
    """float16 as float32, for steps whose intermediate values need more digits or more range than the result."""
    return x.astype(np.float32) if x.dtype == np.float16 else x


def as_indices(x: OnnxValue) -> OnnxValue:
    """For Gather and its kin, which take int32 too."""
    return x if x.dtype == np.int32 and not x.exact else x.astype(np.int64)


def positions(op: OnnxWriter, x: OnnxValue, axis: int) -> OnnxValue:
    """The index of each element along an axis, in a shape that broadcasts against `x`."""
    return op.Reshape(op.Range(0, op.size(x, axis), 1), along(axis, x.ndim))


def stacked(op: OnnxWriter, values: Iterable[OnnxValue], axis: int) -> OnnxValue:
    return op.Concat(*(op.Unsqueeze(value, axes=[axis]) for value in values), axis=axis)


def repeated(op: OnnxWriter, x: OnnxValue, factors: Sequence[int]) -> OnnxValue:
    """With each element repeated along the last axes."""
    scales = np.array([1] * (x.ndim - len(factors)) + list(factors), np.float32)
    roi = None if op.opset >= 13 else np.zeros(0, np.float32)
    return op.Resize(x, roi, scales, mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor")


def rounded_away(op: OnnxWriter, x: OnnxValue) -> OnnxValue:
    """Halves go away from zero. Adding 0.5 first would itself round, and so be wrong just below a half."""
    whole = op.Floor(abs(x))
    return op.Sign(x) * (whole + (abs(x) - whole >= 0.5).astype(x.dtype))


def reduced(op: OnnxWriter, op_type: str, x: OnnxValue, axes: Sequence[int], keep_dims: bool) -> OnnxValue:
    """No axes mean none in nnabla, and all in ONNX."""
    return op.several(op_type, 1, x, axes=sorted(axes), keepdims=int(keep_dims))[0] if axes else x


def windows_fit_onnx(windows: Sequence[Window], sizes: Shape) -> bool:
    """Whether `pads` or `auto_pad` can say their padding. ONNX Runtime gets the latter wrong past these bounds."""
    if not (same := _auto_pad(windows, sizes)):
        return all(min(w.before, w.after) >= 0 for w in windows)
    automatic = [dataclasses.replace(w, before=0, after=0, overhang=0, same=same) for w in windows]
    return all(
        w.dilation == 1 and w.kernel >= w.stride and w.at(size) == auto.at(size)
        for w, auto, size in zip(windows, automatic, sizes)
    )


def window_attributes(windows: Sequence[Window], sizes: Shape) -> dict[str, Any]:
    """For Conv and the poolings. The overhang counts as padding."""
    attributes: dict[str, Any] = {"kernel_shape": [w.kernel for w in windows], "strides": [w.stride for w in windows]}
    if any(w.dilation > 1 for w in windows):
        attributes["dilations"] = [w.dilation for w in windows]
    if same := _auto_pad(windows, sizes):
        return attributes | {"auto_pad": f"SAME_{same.upper()}"}
    windows = [w.at(size) if w.same else w for w, size in zip(windows, sizes)]
    return attributes | {"pads": [*(w.before for w in windows), *(w.after + w.overhang for w in windows)]}


def _auto_pad(windows: Sequence[Window], sizes: Shape) -> str:
    """The end that takes the odd element, if the padding of any axis follows a free size."""
    return next((w.same for w, size in zip(windows, sizes) if w.at(size).same), "")

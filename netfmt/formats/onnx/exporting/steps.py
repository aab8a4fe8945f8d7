"""Small steps that rules of several families share."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netfmt.formats.onnx.exporting.writer import OnnxWriter, Value
from netfmt.graph.dims import Shape, size_of

# ONNX's Slice bound for "to the end". Its negative runs back to the start.
END = 2**63 - 1


def flat(x: Value) -> Value:
    return x.reshape((size_of(x.shape),))


def merged(x: Value, count: int) -> Value:
    """With the first `count` axes made one."""
    return x.reshape((size_of(x.shape[:count]), *x.shape[count:]))


def moved_last(x: Value, axes: Sequence[int]) -> Value:
    return x.transpose([*other_axes(x, axes), *axes])


def other_axes(x: Value, axes: Iterable[int]) -> list[int]:
    return sorted(set(range(x.ndim)) - set(axes))


def along(axis: int, rank: int, size: Any = -1) -> Shape:
    """The shape that lays a list along one axis, for broadcasting."""
    return (size, *[1] * (rank - axis - 1))


def cut(op: OnnxWriter, x: Value, axis: int, start: int, stop: int = END) -> Value:
    return op.Slice(x, [start], [stop], [axis])


def filled(op: OnnxWriter, shape: Shape | Value, fill: float) -> Value:
    return op.Expand(float(fill), shape)


def positions(op: OnnxWriter, x: Value, axis: int) -> Value:
    """The index of each element along an axis, in a shape that broadcasts against `x`."""
    return op.Reshape(op.Range(0, op.size(x, axis), 1), along(axis, x.ndim))


def stacked(op: OnnxWriter, values: Iterable[Value], axis: int) -> Value:
    return op.Concat(*(op.Unsqueeze(value, axes=[axis]) for value in values), axis=axis)


def rounded_away(op: OnnxWriter, x: Value) -> Value:
    """Halves go away from zero. Adding 0.5 first would itself round, and so be wrong just below a half."""
    whole = op.Floor(abs(x))
    return op.Sign(x) * (whole + (abs(x) - whole >= 0.5).astype(np.float32))


def reduced(op: OnnxWriter, op_type: str, x: Value, axes: Sequence[int], keep_dims: bool) -> Value:
    """No axes mean none in nnabla, and all in ONNX."""
    return op.several(op_type, 1, x, axes=sorted(axes), keepdims=int(keep_dims))[0] if axes else x

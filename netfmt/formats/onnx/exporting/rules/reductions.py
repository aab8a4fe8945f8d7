"""Reductions and running totals."""

import numpy as np

from netfmt.formats.onnx.exporting.steps import END, cut, moved_last, reduced
from netfmt.formats.onnx.exporting.writer import OnnxWriter, Value, exports
from netfmt.graph.dims import size_of

Axes = tuple[int, ...]


@exports("Sum")
def sum_(op: OnnxWriter, x: Value, *, axes: Axes, keep_dims: bool) -> Value:
    return reduced(op, "ReduceSum", x, axes, keep_dims)


@exports("Mean")
def mean(op: OnnxWriter, x: Value, *, axes: Axes, keep_dims: bool) -> Value:
    if x.dtype.kind == "f" and x.dtype.itemsize <= 4 and x.ndim == 4 and sorted(axes) == [2, 3]:
        means = op.GlobalAveragePool(x)  # which ONNX Runtime runs in the layout of its convolutions
        return means if keep_dims else op.Flatten(means)
    return reduced(op, "ReduceMean", x, axes, keep_dims)


@exports("Prod")
def prod(op: OnnxWriter, x: Value, *, axes: Axes, keep_dims: bool) -> Value:
    return reduced(op, "ReduceProd", x, axes, keep_dims)


@exports("Norm")
def norm(op: OnnxWriter, x: Value, *, p: float, axes: Axes, keep_dims: bool) -> Value:
    if p in (1, 2) and axes:
        return reduced(op, f"ReduceL{p:.0f}", x, axes, keep_dims)
    return op.Pow(reduced(op, "ReduceSum", op.Pow(abs(x), p), axes, keep_dims), 1 / p)


@exports("ReduceMax")
def reduce_max(op: OnnxWriter, x: Value, *, axes: Axes, keep_dims: bool) -> Value:
    return reduced(op, "ReduceMax", x, axes, keep_dims)


@exports("ReduceMin")
def reduce_min(op: OnnxWriter, x: Value, *, axes: Axes, keep_dims: bool) -> Value:
    return reduced(op, "ReduceMin", x, axes, keep_dims)


def _add_position_of_extreme(op_type: str) -> None:
    @exports(op_type)
    def position(op: OnnxWriter, x: Value, *, axis: int, keep_dims: bool, last: bool) -> Value:
        if last and op.opset < 12:
            mirrored = op.Slice(x, [-1], [-END], [axis], [-1])
            return op.Sub(x.shape[axis] - 1, position(op, mirrored, axis=axis, keep_dims=keep_dims, last=False))
        order = {"select_last_index": 1} if last else {}
        return op.several(op_type, 1, x, axis=axis, keepdims=int(keep_dims), **order)[0]


_add_position_of_extreme("ArgMax")
_add_position_of_extreme("ArgMin")


@exports("Max")
def max_(op: OnnxWriter, x: Value, *, axes: Axes, keep_dims: bool, with_index: bool, only_index: bool) -> list[Value]:
    values = [] if only_index else [reduced(op, "ReduceMax", x, axes, keep_dims)]
    return [*values, _flat_index(op, "ArgMax", x, axes, keep_dims)] if with_index or only_index else values


@exports("Min")
def min_(op: OnnxWriter, x: Value, *, axes: Axes, keep_dims: bool, with_index: bool, only_index: bool) -> list[Value]:
    values = [] if only_index else [reduced(op, "ReduceMin", x, axes, keep_dims)]
    return [*values, _flat_index(op, "ArgMin", x, axes, keep_dims)] if with_index or only_index else values


def _flat_index(op: OnnxWriter, op_type: str, x: Value, axes: Axes, keep_dims: bool) -> Value:
    """An index that counts through all of `axes`."""
    if len(axes) == 1:
        return op.several(op_type, 1, x, axis=axes[0], keepdims=int(keep_dims))[0]
    x, kept = moved_last(x, sorted(axes)), x.ndim - len(axes)
    rows = x.reshape((*x.shape[:kept], size_of(x.shape[kept:])))
    return op.several(op_type, 1, rows, axis=kept, keepdims=0)[0].reshape(op.result_shape)


@exports("CumSum")
def cumsum(op: OnnxWriter, x: Value, *, axis: int, exclusive: bool, reverse: bool) -> Value:
    return op.CumSum(x, axis, exclusive=int(exclusive), reverse=int(reverse))


@exports("CumProd")
def cumprod(op: OnnxWriter, x: Value, *, axis: int, exclusive: bool, reverse: bool) -> Value:
    """Each round doubles the number of factors that an element holds."""
    size, rank = int(x.shape[axis]), x.ndim

    def shifted(y: Value, distance: int) -> Value:
        pads = np.zeros((2, rank), int)
        pads[int(reverse), axis] = distance
        kept = cut(op, y, axis, distance) if reverse else cut(op, y, axis, 0, size - distance)
        return op.Pad(kept, pads.ravel(), 1.0)

    y = shifted(x, 1) if exclusive else x
    for power in range((size - 1).bit_length()):
        y *= shifted(y, 2**power)
    return y

"""Reductions and running totals."""

import numpy as np

from netfmt.formats.onnx.exporting.steps import END, moved_last, reduced
from netfmt.formats.onnx.exporting.writer import OnnxValue, OnnxWriter, exports
from netfmt.graph.dims import size_of

Axes = tuple[int, ...]


@exports("Sum")
def sum_(op: OnnxWriter, x: OnnxValue, *, axes: Axes, keep_dims: bool) -> OnnxValue:
    if x.dtype.kind == "f" or not axes:
        return reduced(op, "ReduceSum", x, axes, keep_dims)
    return _integer_sum(op, x, axes, keep_dims).astype(x.dtype)


def _integer_sum(op: OnnxWriter, x: OnnxValue, axes: Axes, keep_dims: bool) -> OnnxValue:
    """As int64. ONNX Runtime's reductions go through float64 and saturate, while its running totals are exact."""
    if (x.exact or x).dtype.itemsize < 8:
        return reduced(op, "ReduceSum", x.astype(np.int64), axes, keep_dims)
    rows = _as_rows(x.astype(np.int64), axes)
    totals = op.CumSum(op.Pad(rows, [0] * (2 * rows.ndim - 1) + [1]), rows.ndim - 1)
    return op.Gather(totals, -1, axis=-1).reshape(op.result_shape)


def _as_rows(x: OnnxValue, axes: Axes) -> OnnxValue:
    """With `axes` as one, after the others."""
    x, kept = moved_last(x, sorted(axes)), x.ndim - len(axes)
    return x.reshape((*x.shape[:kept], size_of(x.shape[kept:])))


@exports("Mean")
def mean(op: OnnxWriter, x: OnnxValue, *, axes: Axes, keep_dims: bool) -> OnnxValue:
    if x.dtype.kind != "f" and axes:
        total = _integer_sum(op, x, axes, keep_dims).astype(f"{x.dtype.kind}8")
        return (total / size_of(x.shape[axis] for axis in axes)).astype(x.dtype)
    if x.dtype.itemsize <= 4 and x.ndim == 4 and sorted(axes) == [2, 3]:
        means = op.GlobalAveragePool(x)  # which ONNX Runtime runs in the layout of its convolutions
        return means if keep_dims else op.Flatten(means)
    return reduced(op, "ReduceMean", x, axes, keep_dims)


@exports("Prod")
def prod(op: OnnxWriter, x: OnnxValue, *, axes: Axes, keep_dims: bool) -> OnnxValue:
    if x.dtype.kind == "f" or not axes:
        return reduced(op, "ReduceProd", x, axes, keep_dims)
    rows = _as_rows(x, axes)
    padded = op.Pad(rows, [0] * (2 * rows.ndim - 1) + [1], 1)
    padded.known_shape = (*rows.shape[:-1], rows.shape[-1] + 1)
    products = cumprod(op, padded, axis=rows.ndim - 1, exclusive=False, reverse=False)
    return op.Gather(products, -1, axis=-1).reshape(op.result_shape)


@exports("Norm")
def norm(op: OnnxWriter, x: OnnxValue, *, p: float, axes: Axes, keep_dims: bool) -> OnnxValue:
    if p in (1, 2) and axes:
        return reduced(op, f"ReduceL{p:.0f}", x, axes, keep_dims)
    return op.Pow(reduced(op, "ReduceSum", op.Pow(abs(x), p), axes, keep_dims), 1 / p)


@exports("ReduceMax")
def reduce_max(op: OnnxWriter, x: OnnxValue, *, axes: Axes, keep_dims: bool) -> OnnxValue:
    return reduced(op, "ReduceMax", x, axes, keep_dims)


@exports("ReduceMin")
def reduce_min(op: OnnxWriter, x: OnnxValue, *, axes: Axes, keep_dims: bool) -> OnnxValue:
    return reduced(op, "ReduceMin", x, axes, keep_dims)


def _add_position_of_extreme(op_type: str) -> None:
    @exports(op_type)
    def position(op: OnnxWriter, x: OnnxValue, *, axis: int, keep_dims: bool, last: bool) -> OnnxValue:
        if last and op.opset < 12:
            mirrored = op.Slice(x, [-1], [-END], [axis], [-1])
            return op.Sub(x.shape[axis] - 1, position(op, mirrored, axis=axis, keep_dims=keep_dims, last=False))
        order = {"select_last_index": 1} if last else {}
        return op.several(op_type, 1, x, axis=axis, keepdims=int(keep_dims), **order)[0]


_add_position_of_extreme("ArgMax")
_add_position_of_extreme("ArgMin")


@exports("Max")
def max_(
    op: OnnxWriter, x: OnnxValue, *, axes: Axes, keep_dims: bool, with_index: bool, only_index: bool
) -> list[OnnxValue]:
    values = [] if only_index else [reduced(op, "ReduceMax", x, axes, keep_dims)]
    return [*values, _flat_index(op, "ArgMax", x, axes, keep_dims)] if with_index or only_index else values


@exports("Min")
def min_(
    op: OnnxWriter, x: OnnxValue, *, axes: Axes, keep_dims: bool, with_index: bool, only_index: bool
) -> list[OnnxValue]:
    values = [] if only_index else [reduced(op, "ReduceMin", x, axes, keep_dims)]
    return [*values, _flat_index(op, "ArgMin", x, axes, keep_dims)] if with_index or only_index else values


def _flat_index(op: OnnxWriter, op_type: str, x: OnnxValue, axes: Axes, keep_dims: bool) -> OnnxValue:
    """An index that counts through all of `axes`."""
    if len(axes) == 1:
        return op.several(op_type, 1, x, axis=axes[0], keepdims=int(keep_dims))[0]
    return op.several(op_type, 1, _as_rows(x, axes), axis=-1, keepdims=0)[0].reshape(op.result_shape)


@exports("CumSum")
def cumsum(op: OnnxWriter, x: OnnxValue, *, axis: int, exclusive: bool, reverse: bool) -> OnnxValue:
    return op.CumSum(x, axis, exclusive=int(exclusive), reverse=int(reverse))


@exports("CumProd")
def cumprod(op: OnnxWriter, x: OnnxValue, *, axis: int, exclusive: bool, reverse: bool) -> OnnxValue:
    """Each round doubles the number of factors that an element holds."""
    size, rank = x.shape[axis], x.ndim
    side = np.zeros((2, rank), int)
    side[int(reverse), axis] = 1

    def shifted(y: OnnxValue, distance: OnnxValue) -> OnnxValue:
        padded = op.Pad(y, distance * side.ravel(), 1)
        return op.Slice(padded, distance, [END], [axis]) if reverse else op.Slice(padded, [0], -distance, [axis])

    def double(step: OnnxValue, go_on: OnnxValue, y: OnnxValue, distance: OnnxValue) -> list[OnnxValue]:
        return [distance * 2 < size, y * shifted(y, distance), distance * 2]

    one = op.constant([1])
    y = shifted(x, one) if exclusive else x
    if isinstance(size, int):
        for power in range((size - 1).bit_length()):
            y *= shifted(y, op.constant([2**power]))
        return y
    body = op.subgraph([(np.int64, ()), (bool, (1,)), (x.dtype, None), (np.int64, (1,))], double)
    return op.several("Loop", 2, None, one < size, y, one, body=body, dtypes=[x.dtype, np.int64])[0]

"""Functions that pick or place elements by indices."""

import functools
import operator
from collections.abc import Sequence

import numpy as np

from netfmt.formats.onnx.exporting.steps import along, as_indices, filled, moved_last, widened
from netfmt.formats.onnx.exporting.writer import NATIVE_IF, OnnxValue, OnnxWriter, exports
from netfmt.graph.dims import Dim, Shape, is_fixed, size_of


@exports("Embed")
def embed(op: OnnxWriter, indices: OnnxValue, table: OnnxValue) -> OnnxValue:
    return op.Gather(table, as_indices(indices), axis=0)


@exports("Take", ignores="from_end")
def take(op: OnnxWriter, x: OnnxValue, indices: OnnxValue, *, axis: int) -> OnnxValue:
    return op.Gather(x, as_indices(indices), axis=axis)


@exports("TakeAlong")
def take_along(op: OnnxWriter, x: OnnxValue, indices: OnnxValue, *, axis: int) -> OnnxValue:
    return op.GatherElements(x, as_indices(indices), axis=axis)


@exports("Gather")
def gather(op: OnnxWriter, x: OnnxValue, indices: OnnxValue, *, axis: int, batch_dims: int) -> OnnxValue:
    indices = as_indices(indices)
    if not batch_dims:
        return op.Gather(x, indices, axis=axis)
    if axis == batch_dims < min(x.ndim - 1, indices.ndim) and op.opset >= 12:  # whole rows, which this copies at once
        return op.GatherND(x, op.Unsqueeze(indices.astype(np.int64), axes=[indices.ndim]), batch_dims=batch_dims)
    picks = size_of(indices.shape[batch_dims:])
    spread = (*x.shape[:batch_dims], *[1] * (axis - batch_dims), *along(axis, x.ndim, picks))
    everywhere = op.Expand(indices.reshape(spread), (*x.shape[:axis], picks, *x.shape[axis + 1 :]))
    return op.GatherElements(x, everywhere, axis=axis).reshape(op.result_shape)


@exports("GatherNd")
def gather_nd(op: OnnxWriter, x: OnnxValue, indices: OnnxValue) -> OnnxValue:
    return op.GatherND(x, moved_last(indices.astype(np.int64), [0]))


@exports("ScatterNd", limit="`add` needs opset 16; without it, the runtime picks among repeated indices")
def scatter_nd(
    op: OnnxWriter, data: OnnxValue, indices: OnnxValue, out: OnnxValue | None, *, shape: Shape, add: bool
) -> OnnxValue:
    reduction = {"reduction": "add"} if add else {}
    start, places = out or filled(op, shape, 0, data.dtype), moved_last(indices.astype(np.int64), [0])
    if add:  # ONNX Runtime adds no float16 here
        start, data = widened(start), widened(data)
    return op.ScatterND(start, places, data, **reduction)


@exports("ScatterAdd", limit="needs opset 16")
def scatter_add(op: OnnxWriter, x: OnnxValue, indices: OnnxValue, updates: OnnxValue, *, axis: int) -> OnnxValue:
    if updates.shape != indices.shape:
        updates = op.Slice(updates, [0] * x.ndim, op.shape(indices))
    return op.ScatterElements(widened(x), as_indices(indices), widened(updates), axis=axis, reduction="add")


@exports("OneHot")
def one_hot(op: OnnxWriter, x: OnnxValue, *, shape: Shape) -> OnnxValue:
    factors = []
    for axis, size in enumerate(shape):
        classes = x.astype(np.int64) if len(shape) == 1 else op.Gather(x.astype(np.int64), [axis], axis=-1)
        lengthwise = (*x.shape[:-1], *[1] * axis, *along(axis, len(shape), size))
        factors.append(op.OneHot(classes, size, [0.0, 1.0]).reshape(lengthwise))
    return functools.reduce(operator.mul, factors)


@exports("TopK")
def top_k(op: OnnxWriter, x: OnnxValue, *, k: Dim, axis: int, descending: bool) -> Sequence[OnnxValue]:
    return op.several("TopK", 2, x, [k], axis=axis, largest=int(descending))


@exports("Suppress")
def suppress(
    op: OnnxWriter,
    boxes: OnnxValue,
    scores: OnnxValue,
    *,
    most: Dim,
    iou_threshold: float,
    score_threshold: float | None,
    centred: bool,
) -> OnnxValue:
    operands = boxes.astype(np.float32), scores.astype(np.float32), [most], [float(iou_threshold)]
    least = None if score_threshold is None else [float(score_threshold)]
    return op.NonMaxSuppression(*operands, least, center_point_box=int(centred))


@exports("Sort", limit="equal values may come in another order than in nnabla")
def sort(
    op: OnnxWriter, x: OnnxValue, *, axis: int, reverse: bool, with_index: bool, only_index: bool
) -> list[OnnxValue]:
    count = op.Reshape(op.size(x, axis), [1])
    values, indices = op.several("TopK", 2, x, count, axis=axis, largest=int(reverse))
    return [indices] if only_index else [values, indices] if with_index else [values]


@exports("TopKData", limit="among equal values, nnabla may pick others")
def top_k_data(
    op: OnnxWriter, x: OnnxValue, *, k: int, abs: bool, reduce: bool, base_axis: int, largest: bool, with_index: bool
) -> list[OnnxValue]:
    rows = x.reshape((*x.shape[:base_axis], size_of(x.shape[base_axis:])))
    values, indices = op.several("TopK", 2, op.Abs(rows) if abs else rows, [k], axis=-1, largest=int(largest))
    if abs:
        values = op.GatherElements(rows, indices, axis=-1)
    if not reduce:
        values = op.ScatterElements(filled(op, op.shape(rows), 0, x.dtype), indices, values, axis=-1).reshape(x.shape)
    return [values, indices] if with_index else [values]


NATIVE_IF["SearchSorted"] = lambda call, opset: is_fixed(call.present_inputs[0].shape[-1:])


@exports("SearchSorted")
def searchsorted(op: OnnxWriter, sequence: OnnxValue, values: OnnxValue, *, right: bool) -> OnnxValue:
    """A binary search. The sequence is padded with NaN, which is below nothing."""
    size = int(sequence.shape[-1])
    rounds = size.bit_length()
    padded = op.Pad(sequence, [0] * (2 * sequence.ndim - 1) + [2**rounds - size], np.nan)
    found = op.Expand(0, op.shape(values))
    for step in (2**power for power in reversed(range(rounds))):
        probe = op.GatherElements(padded, found + (step - 1), axis=-1)
        found = op.Where(probe <= values if right else probe < values, found + step, found)
    return found

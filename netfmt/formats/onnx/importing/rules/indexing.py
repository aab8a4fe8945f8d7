"""Operators that read at indices, or find them."""

from typing import Any

import numpy as np

from netfmt import functions as F
from netfmt.formats.onnx.importing.node import imports, only
from netfmt.graph.build import ranking
from netfmt.graph.build.arithmetic import equal, less, logical_or, subtract, where
from netfmt.graph.build.constants import constant, known_values, positions, size_as_value
from netfmt.graph.build.indexing import from_zero, take, take_along
from netfmt.graph.build.layout import along, concatenate, expand, move_axis, reshape, split, unsqueeze
from netfmt.graph.dims import maximum
from netfmt.graph.dtypes import INT64
from netfmt.graph.variable import Variable, apply, cast


@imports("Gather")
def gather(x: Variable, indices: Variable, *, axis: int = 0) -> Variable:
    return take(x, indices, axis)


@imports("GatherElements")
def gather_elements(x: Variable, indices: Variable, *, axis: int = 0) -> Variable:
    return take_along(x, from_zero(indices, x.shape[axis]), axis)


@imports("GatherND")
def gather_nd(x: Variable, indices: Variable, *, batch_dims: int = 0) -> Variable:
    outer = indices.shape[:-1]
    batches = [
        expand(along(positions(outer[axis], INT64), axis + 1, indices.ndim), (1, *outer)) for axis in range(batch_dims)
    ]
    places = concatenate([*batches, move_axis(indices, -1, 0)], 0)
    rest = x.shape[int(places.shape[0]) :]
    return reshape(F.gather_nd(x, places if outer else unsqueeze(places, [1])), outer + rest)


@imports("Compress")
def compress(x: Variable, condition: Variable, *, axis: int | None = None) -> Variable:
    if (known := known_values(condition)) is not None:
        indices = constant(np.flatnonzero(known), dtype=INT64)
    else:
        places = cast(F.nonzero(condition), INT64, lossless=True)
        indices = reshape(places, places.shape[1:])
    return take(reshape(x, [-1]) if axis is None else x, indices, axis or 0, from_end=False)


@imports("NonZero")
def nonzero(x: Variable) -> Variable:
    return F.nonzero(x)


@imports("Unique")
def unique(x: Variable, *, output_count: int, axis: int | None = None, sorted: int = 1) -> tuple[Variable, ...]:
    extras = {name: output_count > at for at, name in enumerate(("with_index", "with_inverse", "with_counts"), 1)}
    return apply("Unique", [x], {"flatten": axis is None, "axis": axis or 0, "sorted": bool(sorted), **extras})


@imports("NonMaxSuppression")
def non_max_suppression(
    boxes: Variable,
    scores: Variable,
    *,
    max_output_boxes_per_class: Any = 0,
    iou_threshold: Any = 0.0,
    score_threshold: Any = None,
    center_point_box: int = 0,
) -> Variable:
    most, overlap = maximum(only(max_output_boxes_per_class), 0), only(iou_threshold)
    return ranking.suppress(boxes, scores, most, overlap, only(score_threshold), bool(center_point_box))


@imports("OneHot")
def one_hot(indices: Variable, values: Variable, *, depth: Any, axis: int = -1) -> Variable:
    count = int(only(depth)) if isinstance(only(depth), float) else only(depth)
    indices = unsqueeze(cast(indices, INT64), [axis])
    classes = along(positions(count, INT64), axis, indices.ndim)
    from_end = subtract(classes, size_as_value(count, INT64))
    off, on = split(values, 0, [1, 1])
    return where(logical_or(equal(indices, classes), equal(indices, from_end)), on, off)


@imports("ReverseSequence")
def reverse_sequence(x: Variable, lengths: Variable, *, batch_axis: int = 1, time_axis: int = 0) -> Variable:
    steps, ends = along(positions(x.shape[time_axis], INT64), time_axis, x.ndim), along(lengths, batch_axis, x.ndim)
    return take_along(x, expand(where(less(steps, ends), subtract(ends - 1, steps), steps), x.shape), time_axis)


@imports("ArgMax")
def arg_max(x: Variable, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Variable:
    return ranking.argmax(x, axis, bool(keepdims), bool(select_last_index))


@imports("ArgMin")
def arg_min(x: Variable, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Variable:
    return ranking.argmin(x, axis, bool(keepdims), bool(select_last_index))


@imports("TopK", ignores="sorted")
def top_k(x: Variable, *, k: Any, axis: int = -1, largest: int = 1) -> tuple[Variable, Variable]:
    return ranking.top_k(x, only(k), axis, descending=bool(largest))

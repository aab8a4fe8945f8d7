"""Operators that read at indices, or find them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netfmt import functions as F
from netfmt.formats.onnx.importing.dtypes import is_integer
from netfmt.formats.onnx.importing.node import Node, imports, only
from netfmt.graph.build import ranking
from netfmt.graph.build.arithmetic import equal, less, logical_or, subtract, truncate, where
from netfmt.graph.build.constants import constant, positions
from netfmt.graph.build.indexing import take, take_along
from netfmt.graph.build.layout import along, concatenate, expand, move_axis, reshape, split, unsqueeze
from netfmt.graph.shapes.checks import from_start
from netfmt.graph.variable import Variable


@imports("Gather")
def gather(x: Variable, indices: Variable, *, axis: int = 0) -> Variable:
    return take(x, indices, axis)


@imports("GatherElements")
def gather_elements(x: Variable, indices: Variable, *, axis: int = 0) -> Variable:
    return take_along(x, indices, axis)


@imports("GatherND")
def gather_nd(x: Variable, indices: Variable, *, batch_dims: int = 0) -> Variable:
    outer = indices.shape[:-1]
    batches = [expand(along(positions(outer[axis]), axis + 1, indices.ndim), (1, *outer)) for axis in range(batch_dims)]
    places = concatenate([*batches, move_axis(indices, -1, 0)], 0)
    rest = x.shape[int(places.shape[0]) :]
    return reshape(F.gather_nd(x, places if outer else unsqueeze(places, [1])), outer + rest)


@imports("Compress")
def compress(x: Variable, *, condition: Sequence[bool], axis: int | None = None) -> Variable:
    indices = constant(np.flatnonzero(condition))
    return take(reshape(x, [-1]), indices, 0) if axis is None else take(x, indices, axis)


@imports("OneHot")
def one_hot(indices: Variable, values: Variable, *, node: Node, depth: Any, axis: int = -1) -> Variable:
    count = int(only(depth))
    indices = unsqueeze(indices if is_integer(node.dtype()) else truncate(indices), [axis])
    classes = along(positions(count), axis, indices.ndim)
    off, on = split(values, 0, [1, 1])
    return where(logical_or(equal(indices, classes), equal(indices + count, classes)), on, off)


@imports("ReverseSequence")
def reverse_sequence(x: Variable, lengths: Variable, *, batch_axis: int = 1, time_axis: int = 0) -> Variable:
    steps, ends = along(positions(x.shape[time_axis]), time_axis, x.ndim), along(lengths, batch_axis, x.ndim)
    return take_along(x, expand(where(less(steps, ends), subtract(ends - 1, steps), steps), x.shape), time_axis)


@imports("ArgMax")
def arg_max(x: Variable, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Variable:
    return ranking.argmax(x, from_start(axis, x.ndim), bool(keepdims), bool(select_last_index))


@imports("ArgMin")
def arg_min(x: Variable, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Variable:
    return arg_max(-x, axis=axis, keepdims=keepdims, select_last_index=select_last_index)


@imports("TopK", ignores="sorted")
def top_k(x: Variable, *, k: Any, axis: int = -1, largest: int = 1) -> tuple[Variable, Variable]:
    return ranking.top_k(x, only(k), axis, descending=bool(largest))

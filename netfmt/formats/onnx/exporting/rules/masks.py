"""Functions whose output's size depends on the data."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netfmt.errors import UnsupportedError, option
from netfmt.formats.onnx.exporting.steps import flat, merged, positions
from netfmt.formats.onnx.exporting.writer import NATIVE_IF, OnnxValue, OnnxWriter, exports
from netfmt.graph.dims import size_of
from netfmt.graph.operators import TensorType


@exports("NonZero")
def nonzero(op: OnnxWriter, x: OnnxValue) -> OnnxValue:
    return op.NonZero(x.astype(bool))


@exports("Unique")
def unique(
    op: OnnxWriter,
    x: OnnxValue,
    *,
    flatten: bool,
    axis: int,
    sorted: bool,
    with_index: bool,
    with_inverse: bool,
    with_counts: bool,
) -> list[OnnxValue]:
    results = op.several("Unique", 4, x, sorted=int(sorted), **({} if flatten else {"axis": axis}))
    return [result for result, wanted in zip(results, (True, with_index, with_inverse, with_counts)) if wanted]


@exports("BoolGather")
def bool_gather(op: OnnxWriter, x: OnnxValue, mask: OnnxValue) -> OnnxValue:
    rows = x.reshape((size_of(mask.shape), *op.result_shape[1:]))
    return op.Compress(rows, flat(mask.astype(bool)), axis=0)


@exports("BoolScatter")
def bool_scatter(op: OnnxWriter, x: OnnxValue, mask: OnnxValue, output: OnnxValue | None) -> OnnxValue:
    return _spread(op, x, mask.astype(bool), mask.ndim, output or 0)


def _spread(op: OnnxWriter, rows: OnnxValue, mask: OnnxValue, rank: int, rest: OnnxValue | float) -> OnnxValue:
    """The rows in turn where the mask, which has `rank` axes, is set. When they run out, the last one repeats."""
    turns = op.CumSum(op.Reshape(mask, [-1]).astype(np.int64), 0)
    count = op.size(rows, 0)
    turns = op.Reshape(op.Where(turns > count, count, turns), op.Shape(mask))
    spread = op.Gather(op.Pad(rows, [1] + [0] * (2 * rows.ndim - 1)), turns, axis=0)
    trailing = list(range(rank, rank + rows.ndim - 1))
    return op.Where(op.Unsqueeze(mask, axes=trailing) if trailing else mask, spread, rest)


def _swapped(x: OnnxValue, rank: int) -> OnnxValue:
    return x.transpose([1, 0, *range(2, rank)])


def _counts(op: OnnxWriter, mask: OnnxValue, axis: int) -> OnnxValue:
    return op.ReduceSum(mask.astype(np.int64), axes=[axis], keepdims=0)


@exports("PackPaddedSequence")
def pack_padded_sequence(op: OnnxWriter, x: OnnxValue, lengths: OnnxValue, *, batch_first: bool) -> list[OnnxValue]:
    x = _swapped(x, x.ndim) if batch_first else x
    batch_sizes = _counts(op, op.Reshape(positions(op, x, 0), [-1, 1]) < lengths.astype(np.int64), 1)
    mask = op.Range(0, op.size(x, 1), 1) < op.Reshape(batch_sizes, [-1, 1])
    return [op.Compress(merged(x, 2), op.Reshape(mask, [-1]), axis=0), batch_sizes]


@exports("PadPackedSequence", ignores="padding_value")  # nnabla pads with zeros, whatever it is
def pad_packed_sequence(
    op: OnnxWriter, x: OnnxValue, batch_sizes: OnnxValue, *, batch_first: bool, total_length: int
) -> list[OnnxValue]:
    if total_length > 0:
        batch_sizes = op.Pad(batch_sizes, [0, max(total_length - int(batch_sizes.shape[0]), 0)])
    batch = op.ReduceMax(batch_sizes, keepdims=0).astype(np.int64)
    mask = op.Range(0, batch, 1) < op.Reshape(batch_sizes.astype(np.int64), [-1, 1])
    y = _spread(op, x, mask, 2, 0)
    return [_swapped(y, x.ndim + 1) if batch_first else y, _counts(op, mask, 0)]


NATIVE_IF["SourceNode"] = lambda call, opset: opset in call.arguments["opsets"] or "decompose" not in call.arguments


@exports("SourceNode", ignores="reason sizes decompose")
def source_node(
    op: OnnxWriter,
    *inputs: OnnxValue | None,
    operator: str,
    attributes: Mapping[str, Any],
    opsets: Sequence[int],
    results: Sequence[TensorType],
) -> Sequence[OnnxValue]:
    """A node of an ONNX source that has no other form, most often because the data decides its sizes."""
    if op.opset not in opsets:
        raise UnsupportedError(f"this {operator} is not in opset {op.opset}, so give {option('opset')} {opsets[0]}")
    return op.verbatim(operator, inputs, attributes, [dtype for _, dtype in results])

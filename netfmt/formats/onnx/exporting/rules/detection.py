"""Non-maximum suppression."""

import numpy as np

from netfmt.errors import UnsupportedError
from netfmt.formats.onnx.exporting.steps import cut, filled, positions
from netfmt.formats.onnx.exporting.writer import OnnxWriter, Value, exports


@exports("ONNXNonMaxSuppression", limit="`iou_threshold` must not be negative; equal scores may change places")
def onnx_non_max_suppression(
    op: OnnxWriter,
    boxes: Value,
    scores: Value,
    *,
    center_point_box: int,
    max_output_boxes_per_class: int,
    iou_threshold: float,
    score_threshold: float,
) -> Value:
    """nnabla keeps a score that equals the threshold, and ONNX does not."""
    just_below = np.nextafter(np.float32(score_threshold), np.float32(-np.inf))
    limits = [max_output_boxes_per_class], [_overlap_limit(iou_threshold)], [just_below]
    return op.NonMaxSuppression(boxes, scores, *limits, center_point_box=center_point_box)


def _overlap_limit(threshold: float) -> float:
    if threshold < 0:
        raise UnsupportedError("ONNX takes no negative threshold for the overlap")
    return min(threshold, 1.0)


@exports("NmsDetection2d", limit="`nms` must not be negative; without `nms_per_class`, all pairs of boxes are compared")
def nms_detection2d(op: OnnxWriter, x: Value, *, thresh: float, nms: float, nms_per_class: bool) -> Value:
    boxes, objectness = cut(op, x, 2, 0, 4), cut(op, x, 2, 4, 5)
    objectness = op.Where(objectness < thresh, 0, objectness)
    scores = objectness * cut(op, x, 2, 5)
    scores = op.Where(scores < thresh, 0, scores)
    if not nms_per_class:
        is_beaten = _overlaps_a_better_box(op, x, objectness, _overlap_limit(nms))
        return op.Concat(boxes, op.Where(is_beaten, 0, op.Concat(objectness, scores, axis=2)), axis=2)
    by_class = scores.transpose([0, 2, 1])
    limits = [int(x.shape[1])], [_overlap_limit(nms)], [-np.inf]
    kept = op.NonMaxSuppression(boxes, op.Where(by_class.astype(bool), by_class, -np.inf), *limits, center_point_box=1)
    survivors = op.ScatterND(filled(op, op.Shape(by_class), 0), kept, op.GatherND(by_class, kept))
    return op.Concat(boxes, objectness, survivors.transpose([0, 2, 1]), axis=2)


def _overlaps_a_better_box(op: OnnxWriter, x: Value, objectness: Value, limit: float) -> Value:
    """In this mode a box that is itself suppressed still suppresses others, unlike in ONNX's operator."""

    def others(column: Value) -> Value:
        return column.transpose([0, 2, 1])

    def overlap(centre: Value, size: Value) -> Value:
        low, high = centre - size / 2, centre + size / 2
        return op.Relu(op.Min(high, others(high)) - op.Max(low, others(low)))

    centre_x, centre_y, width, height = (cut(op, x, 2, column, column + 1) for column in range(4))
    shared, area = overlap(centre_x, width) * overlap(centre_y, height), width * height
    index = op.Unsqueeze(positions(op, x, 1), axes=[0])
    is_better = (others(objectness) > objectness) | (op.Equal(others(objectness), objectness) & (others(index) < index))
    beats = is_better & (shared / (area + others(area) - shared) > limit)
    return op.ReduceMax(beats.astype(np.float32), axes=[2]) > 0

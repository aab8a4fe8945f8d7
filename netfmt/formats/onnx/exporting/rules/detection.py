"""Non-maximum suppression, and pooling over regions."""

import numpy as np

from netfmt.errors import UnsupportedError
from netfmt.formats.onnx.exporting.steps import cut, filled, positions
from netfmt.formats.onnx.exporting.writer import OnnxValue, OnnxWriter, exports
from netfmt.graph.dims import Dim

Sizes = tuple[int, ...]


@exports("Survivors")
def survivors(
    op: OnnxWriter, boxes: OnnxValue, alive: OnnxValue, classes: OnnxValue | None, *, iou_threshold: float, most: Dim
) -> OnnxValue:
    """The scores that ONNX gets are ranks, so no two tie. Each class that is present gets its own line of them."""
    shape, count = alive.shape, alive.shape[1]
    low, high = (cut(op, boxes.astype(np.float32), 2, start, start + 2) for start in (0, 2))
    corners = op.Concat(low, op.Max(low, high), axis=2)  # ONNX would turn an inverted box around
    marks = alive.astype(np.float32)
    ranks = op.Unsqueeze(marks * op.Range(op.constant(count), 0, -1).astype(np.float32), axes=[1])
    if classes:  # counted from each image's first, because R-CNNs pass each class as an image of its own
        labels = op.Unsqueeze(op.Where(alive.astype(bool), classes - cut(op, classes, 1, 0, 1), 0), axes=[1])
        labels = labels.astype(np.int64)
        ranks = op.Where(op.Equal(labels, op.Reshape(op.Unique(labels), [-1, 1])), ranks, 0)
    kept = op.NonMaxSuppression(corners, ranks, [most], [_overlap_limit(iou_threshold)], [0.5])
    places = op.Gather(kept, [0, 2], axis=1)
    return op.ScatterND(filled(op, shape, 0), places, op.GatherND(marks, places))


@exports("RoiPool")
def roi_pool(op: OnnxWriter, x: OnnxValue, regions: OnnxValue, *, size: Sizes, scale: float) -> OnnxValue:
    return op.MaxRoiPool(
        x.astype(np.float32), regions.astype(np.float32), pooled_shape=size, spatial_scale=float(scale)
    )


@exports("RoiAlign", limit="needs opset 16; each box must end after it starts")
def roi_align(
    op: OnnxWriter,
    x: OnnxValue,
    boxes: OnnxValue,
    *,
    output_size: Sizes,
    spatial_scale: tuple[float, ...],
    sampling_ratio: int,
) -> OnnxValue:
    corners = cut(op, boxes, 1, 1) * (spatial_scale[::-1] * 2)
    return _roi_align(op, x, boxes, corners, output_size, sampling_ratio, coordinate_transformation_mode="half_pixel")


@exports("UnalignedRoiAlign")
def unaligned_roi_align(
    op: OnnxWriter, x: OnnxValue, regions: OnnxValue, *, size: Sizes, scale: float, sampling_ratio: int
) -> OnnxValue:
    """Before opset 16, this is the only kind."""
    mode = {"coordinate_transformation_mode": "output_half_pixel"} if op.opset >= 16 else {}
    return _roi_align(op, x, regions, cut(op, regions, 1, 1), size, sampling_ratio, spatial_scale=float(scale), **mode)


def _roi_align(
    op: OnnxWriter, x: OnnxValue, regions: OnnxValue, corners: OnnxValue, size: Sizes, ratio: int, **attributes: object
) -> OnnxValue:
    images = op.Gather(regions, 0, axis=1).astype(np.int64)
    geometry = {"output_height": size[0], "output_width": size[1], "sampling_ratio": max(ratio, 0)}
    return op.RoiAlign(x, corners.astype(x.dtype), images, **geometry, **attributes)


@exports("ONNXNonMaxSuppression", limit="`iou_threshold` must not be negative; equal scores may change places")
def onnx_non_max_suppression(
    op: OnnxWriter,
    boxes: OnnxValue,
    scores: OnnxValue,
    *,
    center_point_box: int,
    max_output_boxes_per_class: int,
    iou_threshold: float,
    score_threshold: float,
) -> OnnxValue:
    """nnabla keeps a score that equals the threshold, and ONNX does not."""
    just_below = np.nextafter(np.float32(score_threshold), np.float32(-np.inf))
    limits = [max_output_boxes_per_class], [_overlap_limit(iou_threshold)], [just_below]
    return op.NonMaxSuppression(boxes, scores, *limits, center_point_box=center_point_box)


def _overlap_limit(threshold: float) -> float:
    if threshold < 0:
        raise UnsupportedError("ONNX takes no negative threshold for the overlap")
    return min(threshold, 1.0)


@exports("NmsDetection2d", limit="`nms` must not be negative; without `nms_per_class`, all pairs of boxes are compared")
def nms_detection2d(op: OnnxWriter, x: OnnxValue, *, thresh: float, nms: float, nms_per_class: bool) -> OnnxValue:
    boxes, objectness = cut(op, x, 2, 0, 4), cut(op, x, 2, 4, 5)
    objectness = op.Where(objectness < thresh, 0, objectness)
    scores = objectness * cut(op, x, 2, 5)
    scores = op.Where(scores < thresh, 0, scores)
    if not nms_per_class:
        is_beaten = _overlaps_a_better_box(op, x, objectness, _overlap_limit(nms))
        return op.Concat(boxes, op.Where(is_beaten, 0, op.Concat(objectness, scores, axis=2)), axis=2)
    by_class = scores.transpose([0, 2, 1])
    limits = [x.shape[1]], [_overlap_limit(nms)], [-np.inf]
    kept = op.NonMaxSuppression(boxes, op.Where(by_class.astype(bool), by_class, -np.inf), *limits, center_point_box=1)
    survivors = op.ScatterND(filled(op, op.Shape(by_class), 0, x.dtype), kept, op.GatherND(by_class, kept))
    return op.Concat(boxes, objectness, survivors.transpose([0, 2, 1]), axis=2)


def _overlaps_a_better_box(op: OnnxWriter, x: OnnxValue, objectness: OnnxValue, limit: float) -> OnnxValue:
    """In this mode a box that is itself suppressed still suppresses others, unlike in ONNX's operator."""

    def others(column: OnnxValue) -> OnnxValue:
        return column.transpose([0, 2, 1])

    def overlap(centre: OnnxValue, size: OnnxValue) -> OnnxValue:
        low, high = centre - size / 2, centre + size / 2
        return op.Relu(op.Min(high, others(high)) - op.Max(low, others(low)))

    centre_x, centre_y, width, height = (cut(op, x, 2, column, column + 1) for column in range(4))
    shared, area = overlap(centre_x, width) * overlap(centre_y, height), width * height
    index = op.Unsqueeze(positions(op, x, 1), axes=[0])
    is_better = (others(objectness) > objectness) | (op.Equal(others(objectness), objectness) & (others(index) < index))
    beats = is_better & (shared / (area + others(area) - shared) > limit)
    return op.ReduceMax(beats.astype(np.float32), axes=[2]) > 0

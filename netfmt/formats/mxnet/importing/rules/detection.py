"""Rules for anchors, boxes and non-maximum suppression. MXNet pads each result to a size that no data changes."""

import math
from collections.abc import Sequence

import numpy as np

from netfmt import functions as F
from netfmt.errors import UnsupportedError
from netfmt.formats.mxnet.attributes import Floats
from netfmt.formats.mxnet.importing.book import imports, one_of
from netfmt.formats.mxnet.symbol import Node
from netfmt.graph.build.arithmetic import add, clip, divide, less, multiply, subtract, truncate, where
from netfmt.graph.build.constants import constant, full, positions, size_as_value
from netfmt.graph.build.detection import shared_and_union, survivors
from netfmt.graph.build.indexing import take_along
from netfmt.graph.build.layout import (
    along,
    concatenate,
    expand,
    move_axis,
    pad,
    positions_along,
    reshape,
    slice_axis,
    split,
    unsqueeze,
)
from netfmt.graph.build.ranking import argmax, largest, top_k
from netfmt.graph.dims import Dim, minimum, size_of
from netfmt.graph.dtypes import FLOAT32
from netfmt.graph.shapes.checks import agree, at_least, at_most, entries, expect, least_rank, rank, require
from netfmt.graph.variable import Variable, cast

_FORMATS = ("corner", "center")


def _halves(boxes: Variable) -> list[Variable]:
    return split(boxes, -1, [2, 2])


def _centres_and_sizes(corners: Variable) -> tuple[Variable, Variable]:
    low, high = _halves(corners)
    return (low + high) * 0.5, high - low


def _around(centres: Variable, sizes: Variable) -> Variable:
    half = sizes * 0.5
    return concatenate([centres - half, centres + half], -1)


def _corners(boxes: Variable, box_format: str) -> Variable:
    one_of("format", box_format, *_FORMATS)
    return boxes if box_format == "corner" else _around(*_halves(boxes))


def _decoded(deltas: Variable, centres: Variable, sizes: Variable, stds: Floats, most_growth: float = -1) -> Variable:
    """The corners of anchors that are moved by fractions of their sizes, and scaled by exponentials."""
    entries(4, variances=stds)
    shift, growth = (_times(half, pair) for half, pair in zip(_halves(deltas), (stds[:2], stds[2:])))
    growth = F.minimum_scalar(growth, most_growth) if most_growth > 0 else growth
    return _around(shift * sizes + centres, F.exp(growth) * sizes)


def _times(x: Variable, pair: Sequence[float]) -> Variable:
    if pair[0] != pair[1]:
        return multiply(x, constant(pair))
    return x if pair[0] == 1 else x * pair[0]


def _rows_at(rows: Variable, order: Variable) -> Variable:
    """Of each image, the rows that its line of `order` names."""
    return F.gather(rows, order, 1, batch_dims=1)


def _column(rows: Variable, index: int) -> Variable:
    """As a strided slice, which ONNX Runtime copies several times faster than a slice of one value from each row."""
    batch, count, width = rows.shape
    at_most("the index of a column", index, width - 1)
    return reshape(slice_axis(reshape(rows, (batch, count * width)), 1, index, None, int(width)), (batch, count))


def _marked_below_zero(marks: Variable) -> Variable:
    """Each place in the lines of 0 and 1, less their length where it has a 1."""
    return subtract(positions(marks.shape[1]), multiply(marks, size_as_value(marks.shape[1])))


def _marked_first(marks: Variable) -> Variable:
    """For each line of 0 and 1, the places of the ones and then those of the zeros."""
    order: Variable = F.sort(_marked_below_zero(marks), only_index=True)
    return order


def _best(scores: Variable, is_valid: Variable, count: Dim) -> tuple[Variable, Variable]:
    """The places of the `count` highest valid scores of each image, and a mask that is 0 where it has no more."""
    best, order = top_k(where(is_valid, scores, -math.inf), count, 1)
    return order, best > -math.inf


def _at_each_pixel(boxes: Variable, ys: Variable, xs: Variable) -> Variable:
    """(1, pixels * boxes, 4): the boxes moved to each pixel, by whole lines, as short ones broadcast slowly."""
    line = add(multiply(along(xs, 0, 3), constant([1, 0, 1, 0])), boxes)
    is_y = expand(constant([0, 1, 0, 1]), line.shape)
    moved = along(ys, 0, 2) * along(is_y, 1, 2) + along(line, 1, 2)
    return reshape(moved, (1, ys.size * xs.size * boxes.shape[0], 4))


@imports("_contrib_MultiBoxPrior")
def multibox_prior(
    x: Variable,
    *,
    sizes: Floats = (1,),
    ratios: Floats = (1,),
    clip: bool = False,
    steps: Floats = (-1, -1),
    offsets: Floats = (0.5, 0.5),
) -> Variable:
    rank("the data", x.shape, 4)
    entries(2, steps=steps, offsets=offsets)
    require(sizes and min(ratios, default=0) > 0, "it needs a size, and ratios that are positive")
    height, width = (size_as_value(size) for size in x.shape[2:])
    roots = [math.sqrt(ratio) for ratio in ratios]
    pairs = [(size, roots[0]) for size in sizes] + [(sizes[0], root) for root in roots[1:]]
    across = constant([np.array([-1, 0, 1, 0]) * size * root / 2 for size, root in pairs])
    down = constant([np.array([0, -1, 0, 1]) * size / root / 2 for size, root in pairs])
    strides = [constant(step) for step in steps] if min(steps) > 0 else [1 / height, 1 / width]
    ys, xs = (multiply(positions(size) + offset, step) for size, offset, step in zip(x.shape[2:], offsets, strides))
    boxes = _at_each_pixel(multiply(across, divide(height, width)) + down, ys, xs)
    return cast(_clipped_to_image(boxes) if clip else boxes, x.dtype)


def _clipped_to_image(boxes: Variable) -> Variable:
    return clip(boxes, 0, 1)


@imports("_contrib_box_decode")
def box_decode(
    x: Variable,
    anchors: Variable,
    *,
    std0: float = 1,
    std1: float = 1,
    std2: float = 1,
    std3: float = 1,
    clip: float = -1,
    format: str = "center",
) -> Variable:
    one_of("format", format, *_FORMATS)
    anchors = reshape(anchors, (1, size_of(anchors.shape[:-1]), 4))
    if anchors.shape[1] != x.shape[1]:  # MXNet reads as many as it needs
        anchors = slice_axis(anchors, 1, 0, x.shape[1])
    centres, sizes = _centres_and_sizes(anchors) if format == "corner" else _halves(anchors)
    return _decoded(x, centres, sizes, (std0, std1, std2, std3), clip)


@imports("_contrib_box_encode")
def box_encode(
    samples: Variable, matches: Variable, anchors: Variable, targets: Variable, means: Variable, stds: Variable
) -> tuple[Variable, Variable]:
    matched = _rows_at(targets, F.relu(truncate(matches)))  # an anchor with no match has -1
    (centres, sizes), (wanted_centres, wanted_sizes) = _centres_and_sizes(anchors), _centres_and_sizes(matched)
    deltas = concatenate([(wanted_centres - centres) / sizes, F.log(wanted_sizes / sizes)], -1)
    is_positive = expand(unsqueeze(samples > 0.5, [2]), anchors.shape)
    return where(is_positive, divide(subtract(deltas, means), stds), 0), is_positive


@imports("_contrib_box_iou")
def box_iou(a: Variable, b: Variable, *, format: str = "corner") -> Variable:
    a, b = _corners(a, format), _corners(b, format)
    shared, union = shared_and_union(
        reshape(a, (size_of(a.shape[:-1]), 1, 4)), reshape(b, (1, size_of(b.shape[:-1]), 4))
    )
    return reshape(where(shared > 0, shared / union, 0), (*a.shape[:-1], *b.shape[:-1]))


@imports("_contrib_box_nms", limit="overlap_thresh is not negative")
def box_nms(
    x: Variable,
    *,
    overlap_thresh: float = 0.5,
    valid_thresh: float = 0,
    topk: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = -1,
    background_id: int = -1,
    force_suppress: bool = False,
    in_format: str = "corner",
    out_format: str = "corner",
    readers: Sequence[Node] | None = None,
) -> Variable:
    one_of("in_format", in_format, *_FORMATS)
    one_of("out_format", out_format, *_FORMATS)
    least_rank("the data", x.shape, 2)
    at_least(0, coord_start=coord_start, score_index=score_index)
    if topk == 0:
        return x
    if overlap_thresh < 0:
        raise UnsupportedError(f"overlap_thresh={overlap_thresh} would suppress boxes that do not even touch")
    total, columns = x.shape[-2:]
    at_most("coord_start", coord_start, columns - 4)
    rows = cast(reshape(x, (size_of(x.shape[:-2]), total, columns)), FLOAT32)
    scores = _column(rows, score_index)
    is_valid = scores > valid_thresh
    if id_index >= 0:
        is_valid *= F.not_equal_scalar(_column(rows, id_index), background_id)
    count = minimum(topk, total) if topk > 0 else total
    order, alive = _best(scores, is_valid, count)
    best = _rows_at(rows, order)
    before, boxes, after = split(best, 2, [coord_start, 4, columns - coord_start - 4])
    classes = truncate(best[..., id_index]) if id_index >= 0 and not force_suppress else None
    kept = survivors(_corners(boxes, in_format), alive, classes, overlap_thresh, _rows_read(readers, x.ndim))
    if in_format != out_format:  # MXNet takes any box whose first number is negative for padding
        changed = _corners(boxes, in_format) if in_format == "center" else concatenate(_centres_and_sizes(boxes), 2)
        best = concatenate([before, where(boxes[..., :1] < 0, boxes, changed), after], 2)
    packed = _rows_at(where(unsqueeze(kept, [2]), best, -1), _marked_first(kept))
    return cast(reshape(_padded(packed, total), x.shape), x.dtype)


def _rows_read(readers: Sequence[Node] | None, ndim: int) -> int | None:
    """How many of the first rows matter, if the result is only cut to those. Suppression may then stop early."""
    ends: list[int] = []
    for node in readers or ():
        cuts_rows = node.op == "slice_axis" and node.get("axis", int) in (-2, ndim - 2)
        ends.append((cuts_rows and node.get("end", int | None)) or 0)
    return max(ends) if ends and min(ends) > 0 else None


def _padded(rows: Variable, total: Dim) -> Variable:
    return pad(rows, [(0, total - rows.shape[1]), (0, 0)], value=-1)


@imports("_contrib_MultiBoxDetection", ignores="background_id")
def multibox_detection(
    probabilities: Variable,
    deltas: Variable,
    anchors: Variable,
    *,
    clip: bool = True,
    threshold: float = 0.01,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: Floats = (0.1, 0.1, 0.2, 0.2),
    nms_topk: int = -1,
) -> Variable:
    """Rows of (class, score, box). Class 0 is the background, whatever background_id says.

    A row that is dropped keeps its place and its numbers, and gets the class -1.
    """
    rank("the probabilities", probabilities.shape, 3)
    dtype, (batch, kinds, total) = probabilities.dtype, probabilities.shape
    at_least(2, **{"the number of classes, with the background,": (kinds,)})
    expect((1, total, 4), anchors=anchors.shape)
    expect((batch, 4 * total), deltas=deltas.shape)
    probabilities, deltas, anchors = (cast(x, FLOAT32) for x in (probabilities[:, 1:], deltas, anchors))
    boxes = _decoded(reshape(deltas, (batch, total, 4)), *_centres_and_sizes(anchors), variances)
    boxes = _clipped_to_image(boxes) if clip else boxes
    scores = largest(probabilities, [1], keepdims=False)
    is_valid = scores >= threshold if threshold > -1 else scores > -1
    rows = concatenate([full((batch, total, 1), -1), unsqueeze(scores, [2]), boxes], 2)
    suppresses = 0 < nms_threshold <= 1
    count = minimum(nms_topk, total) if suppresses and nms_topk > 0 else total
    if suppresses:
        order, alive = _best(scores, is_valid, count)
    else:
        order = _marked_first(is_valid)
        alive = take_along(is_valid, order, 1)
    best = where(unsqueeze(alive, [2]), _rows_at(rows, order)[..., 1:], -1)
    classes = cast(argmax(F.gather(probabilities, order, 2, batch_dims=1), 1, False), FLOAT32, lossless=True)
    if suppresses:  # an overlap that equals the threshold is too much here
        just_below = float(np.nextafter(np.float32(nms_threshold), np.float32(0)))
        alive = survivors(best[..., 1:], alive, None if force_suppress else classes, just_below)
    result = concatenate([unsqueeze(where(alive, classes, -1), [2]), best], 2)
    if count != total:  # the valid rows that the sorted ones did not overwrite, and then the row of padding
        places = add(F.minimum_scalar(F.sort(_marked_below_zero(is_valid)), 0), size_as_value(total))
        left_over = _rows_at(concatenate([rows, full((batch, 1, 6), -1)], 1), slice_axis(places, 1, count, None))
        result = concatenate([result, left_over], 1)
    return cast(reshape(result, (batch, total, 6)), dtype)


def _base_anchors(stride: int, scales: Floats, ratios: Floats) -> Variable:
    """The anchors of the first pixel, with both of their ends inside."""
    anchors = []
    for ratio in map(np.float32, ratios):
        width = np.floor(np.sqrt(np.floor(np.float32(stride * stride) / ratio)) + np.float32(0.5))
        sides = np.array([width, np.floor(width * ratio + np.float32(0.5))])
        anchors += [np.concatenate([stride - sides * scale, stride + sides * scale - 2]) / 2 for scale in scales]
    return constant(anchors)


@imports("_contrib_Proposal", "_contrib_MultiProposal")
def proposal(
    probabilities: Variable,
    deltas: Variable,
    image_info: Variable,
    *,
    rpn_pre_nms_top_n: int = 6000,
    rpn_post_nms_top_n: int = 300,
    threshold: float = 0.7,
    rpn_min_size: int = 16,
    scales: Floats = (4, 8, 16, 32),
    ratios: Floats = (0.5, 1, 2),
    feature_stride: int = 16,
    output_score: bool = False,
    iou_loss: bool = False,
) -> list[Variable]:
    """Regions and their scores. A row of `image_info` is (height, width, scale), and a box holds its last pixel."""
    rank("the probabilities", probabilities.shape, 4)
    at_least(1, feature_stride=feature_stride, rpn_post_nms_top_n=rpn_post_nms_top_n)
    require(min(ratios, default=0) > 0, f"ratios must be positive, not {ratios}")
    (batch, channels, height, width), kinds = probabilities.shape, len(scales) * len(ratios)
    agree("the channels of the probabilities and twice the anchors", channels, 2 * kinds)
    expect((batch, 4 * kinds, height, width), deltas=deltas.shape)
    expect((batch, 3), im_info=image_info.shape)
    total = height * width * kinds
    ys, xs = positions(height) * feature_stride, positions(width) * feature_stride
    anchors = _at_each_pixel(_base_anchors(feature_stride, scales, ratios), ys, xs)
    deltas = reshape(move_axis(deltas, 1, -1), (batch, total, 4))
    if iou_loss:
        low, high = _halves(anchors + deltas)
    else:
        centres, sizes = _centres_and_sizes(anchors)
        low, high = _halves(_decoded(deltas, centres, sizes + 1, (1, 1, 1, 1)))
        low, high = low + 0.5, high - 0.5
    image_height, image_width, scale = split(unsqueeze(image_info, [1]), 2, [1, 1, 1])
    last_pixel = concatenate([image_width, image_height], 2) - 1
    low, high = (F.relu(F.minimum2(corner, last_pixel)) for corner in (low, high))

    # Small boxes and those of the padding stay in the race, with a score of -1. The small ones also grow.
    least = scale * rpn_min_size
    is_small = F.logical_or(*split(F.less(high - low + 1, least), 2, [1, 1]))
    growth = is_small * (least * 0.5)
    boxes = concatenate([low - growth, high + growth], 2)
    rows, columns = (F.floor(divide(side, constant(feature_stride))) for side in (image_height, image_width))
    is_inside = less(positions_along(height, 1, 3), rows) * less(positions_along(width, 2, 3), columns)
    scores = where(unsqueeze(is_inside, [3]), move_axis(probabilities[:, kinds:], 1, -1), -1)
    scores = where(reshape(is_small, (batch, total)), -1, reshape(scores, (batch, total)))

    scores, order = top_k(scores, minimum(rpn_pre_nms_top_n, total) if rpn_pre_nms_top_n > 0 else total, 1)
    boxes = _rows_at(boxes, order)
    kept = survivors(add(boxes, constant([0, 0, 1, 1])), full(order.shape, 1), None, threshold, rpn_post_nms_top_n)
    slots, found = positions_along(rpn_post_nms_top_n, 1, 2), F.sum(kept, 1, keepdims=True)
    chosen = take_along(_marked_first(kept), slots - F.floor(slots / found) * found, 1)  # too few are repeated
    images = expand(positions_along(batch, 0, 3), (batch, rpn_post_nms_top_n, 1))
    results = [concatenate([images, _rows_at(boxes, chosen)], 2), unsqueeze(take_along(scores, chosen, 1), [2])]
    return [reshape(y, (batch * rpn_post_nms_top_n, y.shape[2])) for y in results[: 1 + output_score]]

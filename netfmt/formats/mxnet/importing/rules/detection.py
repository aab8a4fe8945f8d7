"""Rules for anchors, regions of interest and non-maximum suppression."""

import math

import numpy as np

from netfmt import functions as F
from netfmt.errors import UnsupportedError
from netfmt.formats.mxnet.attributes import Floats, Ints
from netfmt.formats.mxnet.importing.book import imports, one_of
from netfmt.formats.mxnet.importing.dtypes import LOWEST
from netfmt.graph.build import images
from netfmt.graph.build.arithmetic import add, divide, greater_equal, less, multiply, truncate, where
from netfmt.graph.build.constants import check_table_size, constant, positions
from netfmt.graph.build.layout import along, concatenate, pad, reshape, slice_axis, split, squeeze, unsqueeze
from netfmt.graph.build.ranking import largest, top_k
from netfmt.graph.dims import require_fixed
from netfmt.graph.variable import Variable

# Suppression takes a few functions for each box, and pooling a masked copy of the image for each region and bin.
_MOST_BOXES = 2000
_MOST_MASKED_VALUES = 1 << 28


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
    height, width = require_fixed(x.shape[2:])
    roots = [math.sqrt(ratio) for ratio in ratios]
    pairs = [(size, roots[0]) for size in sizes] + [(sizes[0], root) for root in roots[1:]]
    check_table_size(4 * height * width * len(pairs))
    halves = np.array([(size * height / width * root, size / root) for size, root in pairs]) / 2
    axes = zip((height, width), offsets, steps, strict=True)
    rows, columns = ((np.arange(size) + offset) * (step if step > 0 else 1 / size) for size, offset, step in axes)
    centres = np.stack(np.meshgrid(columns, rows), axis=-1).reshape(-1, 1, 2)
    boxes = np.concatenate([centres - halves, centres + halves], axis=-1).reshape(1, -1, 4)
    return constant(boxes.clip(0, 1) if clip else boxes)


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
    one_of("format", format, "corner", "center")
    centre, size = split(anchors[:1], 2, [2, 2])
    if format == "corner":
        centre, size = (centre + size) * 0.5, size - centre
    shift, growth = split(multiply(x, constant([std0, std1, std2, std3])), 2, [2, 2])
    centre = shift * size + centre
    half = F.exp(F.minimum_scalar(growth, clip) if clip > 0 else growth) * size * 0.5
    return concatenate([centre - half, centre + half], 2)


@imports("_contrib_ROIAlign", limit="not position-sensitive")
def roi_align(
    x: Variable,
    rois: Variable,
    *,
    pooled_size: Ints,
    spatial_scale: float,
    sample_ratio: int = -1,
    position_sensitive: bool = False,
    aligned: bool = False,
) -> Variable:
    one_of("position_sensitive", position_sensitive, False)
    return images.roi_align(x, rois, pooled_size, spatial_scale, sample_ratio, half_pixel=aligned)


@imports("ROIPooling", limit="regions x channels x height x width x bins is at most 2^28")
def roi_pooling(x: Variable, rois: Variable, *, pooled_size: Ints, spatial_scale: float) -> Variable:
    image, left, top, right, bottom = split(rois, 1, [1] * 5)
    regions = F.gather(x, squeeze(F.maximum_scalar(image, 0), [1]), 0)
    if int(regions.size) * max(pooled_size) > _MOST_MASKED_VALUES:
        raise UnsupportedError(f"nnabla has no such function, and masking {regions.shape} values would be too slow")
    for axis, bounds, bins in zip((2, 3), ((top, bottom), (left, right)), pooled_size, strict=True):
        first, last = (F.round(bound * spatial_scale) for bound in bounds)
        inside = _bins(first, last, bins, int(x.shape[axis]))
        mask = unsqueeze(inside, [1, 4] if axis == 2 else [1, 2])
        regions = largest(where(mask, unsqueeze(regions, [axis]), constant(LOWEST)), [axis + 1], keepdims=False)
    return where(multiply(regions > LOWEST, along(image >= 0, 0, 4)), regions, constant(0))


def _bins(first: Variable, last: Variable, bins: int, size: int) -> Variable:
    """(regions, bins, size): whether each position on an axis lies in each bin."""
    edges = multiply(divide(F.maximum_scalar(last - first + 1, 1), constant(bins)), positions(bins + 1))
    starts, stops = add(F.floor(edges[:, :-1]), first), add(F.ceil(edges[:, 1:]), first)
    at = positions(size)
    return greater_equal(at, unsqueeze(starts, [2])) * less(at, unsqueeze(stops, [2]))


@imports("_contrib_box_nms", limit=f"topk is at most {_MOST_BOXES:,}, and both formats are the same")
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
) -> Variable:
    one_of("in_format", in_format, "corner", "center")
    one_of("out_format", out_format, in_format)
    rows = reshape(x, (-1, *x.shape[-2:]))
    total = int(rows.shape[1])
    count = min(topk, total) if topk > 0 else total
    if topk == 0:
        raise UnsupportedError("topk=0 is not supported")
    if count > _MOST_BOXES:
        raise UnsupportedError(f"it compares {count:,} boxes, and netfmt spells out at most {_MOST_BOXES:,}")
    valid = rows[..., score_index] > valid_thresh
    if id_index >= 0:
        valid *= F.not_equal_scalar(truncate(rows[..., id_index]), background_id)
    scores, order = top_k(where(valid, rows[..., score_index], constant(LOWEST)), count, 1)
    best = F.gather(rows, order, 1, batch_dims=1)
    clashes = _overlaps(best[..., coord_start : coord_start + 4], in_format) > overlap_thresh
    if id_index >= 0 and not force_suppress:
        classes = truncate(best[..., id_index])
        clashes *= F.equal(unsqueeze(classes, [1]), unsqueeze(classes, [2]))
    kept = _survivors(scores > LOWEST, clashes)
    kept_first = F.sort(add((1 - kept) * count, positions(count)), only_index=True)
    packed = F.gather(where(unsqueeze(kept, [2]), best, constant(-1)), kept_first, 1, batch_dims=1)
    return reshape(pad(packed, [(0, total - count), (0, 0)], value=-1), x.shape)


def _overlaps(boxes: Variable, box_format: str) -> Variable:
    """(batch, boxes, boxes): the intersection over the union of each pair."""
    low, high = split(boxes, 2, [2, 2])
    if box_format == "center":
        low, high = low - high * 0.5, low + high * 0.5
    lows, highs = ([unsqueeze(corner, [axis]) for axis in (1, 2)] for corner in (low, high))
    shared = F.prod(F.relu(F.minimum2(*highs) - F.maximum2(*lows)), -1)
    areas = F.prod(F.relu(high - low), -1)
    return shared / (unsqueeze(areas, [1]) + unsqueeze(areas, [2]) - shared)


def _survivors(alive: Variable, clashes: Variable) -> Variable:
    """In order, each box that is still alive ends the later ones that it clashes with."""
    count = int(alive.shape[1])
    victims = clashes * constant(np.triu(np.ones((1, count, count)), 1))
    for box in range(count - 1):
        alive = alive > victims[:, box] * slice_axis(alive, 1, box, box + 1)
    return alive

"""The operators of detectors, for targets that have no loop and no size that depends on the data."""

import itertools

import numpy as np

from netfmt import functions as F
from netfmt import limits
from netfmt.errors import UnsupportedError
from netfmt.graph.build.arithmetic import add, clip, divide, multiply, where
from netfmt.graph.build.constants import constant, positions
from netfmt.graph.build.detection import shared_and_union
from netfmt.graph.build.indexing import take
from netfmt.graph.build.layout import concatenate, move_axis, reshape, slice_axis, split, stack, unsqueeze
from netfmt.graph.dims import require_fixed
from netfmt.graph.dtypes import EXACT_INTEGERS
from netfmt.graph.lowering.registry import Sizes, decomposes
from netfmt.graph.variable import Variable

# Suppression takes a table of all pairs, and four functions for each box.
_MOST_BOXES = 2000


@decomposes("Survivors", ignores="most", limit=f"at most {_MOST_BOXES:,} boxes are compared")
def survivors(boxes: Variable, alive: Variable, classes: Variable | None, *, iou_threshold: float) -> Variable:
    count = int(alive.shape[1])
    if count > _MOST_BOXES:
        raise UnsupportedError(
            f"it compares {count:,} boxes, and a target with no suppression of its own takes at most {_MOST_BOXES:,}"
        )
    limits.spend("unrolling non-maximum suppression", nodes=4 * count)
    shared, union = shared_and_union(unsqueeze(boxes, [1]), unsqueeze(boxes, [2]))
    clashes = shared / union > iou_threshold
    if classes:
        clashes *= F.equal(unsqueeze(classes, [1]), unsqueeze(classes, [2]))
    victims = clashes * constant(np.triu(np.ones((1, count, count)), 1))
    for box in range(count - 1):
        alive = alive > victims[:, box] * slice_axis(alive, 1, box, box + 1)
    return alive


@decomposes("UnalignedRoiAlign")
def unaligned_roi_align(x: Variable, regions: Variable, *, size: Sizes, scale: float, sampling_ratio: int) -> Variable:
    """nnabla always takes off half a pixel."""
    image, start, end = split(regions, 1, [1, 2, 2])
    start, end = start * scale + 0.5, end * scale + 0.5
    moved = concatenate([image, start, F.maximum2(end, start + 1)], 1)
    return F.roi_align(x, moved, size, (1.0, 1.0), sampling_ratio or -1)


@decomposes("RoiPool")
def roi_pool(x: Variable, regions: Variable, *, size: Sizes, scale: float) -> Variable:
    """Four blocks whose sides are powers of two cover any bin, so a table of such blocks' maxima answers for all."""
    sizes = require_fixed(x.shape[2:])
    table = _block_maxima(_block_maxima(move_axis(x, 1, -1), 1), 3)
    rows, columns = (length * length.bit_length() for length in sizes)
    if rows * columns * int(x.shape[0]) > EXACT_INTEGERS:
        raise UnsupportedError("the images have more blocks of pixels than float32 can count")
    image, left, top, right, bottom = split(regions, 1, [1] * 5)
    *down, has_rows = _blocks(F.round(top * scale), F.round(bottom * scale), size[0], sizes[0])
    *across, has_columns = _blocks(F.round(left * scale), F.round(right * scale), size[1], sizes[1])
    table = reshape(table, (-1, x.shape[1]))
    a, b, c, d = (
        take(table, unsqueeze((image * rows + row) * columns, [2]) + unsqueeze(column, [1]), 0, from_end=False)
        for row, column in itertools.product(down, across)
    )
    is_filled = unsqueeze(has_rows, [2, 3]) * unsqueeze(has_columns, [1, 3])
    return move_axis(where(is_filled, F.maximum2(F.maximum2(a, b), F.maximum2(c, d)), 0), -1, 1)


def _block_maxima(x: Variable, axis: int) -> Variable:
    """A new axis before `axis` has the maxima of the 1, 2, 4 ... values from each position on."""
    length, levels = int(x.shape[axis]), [x]
    for level in range(length.bit_length() - 1):
        further = constant(np.minimum(np.arange(length) + 2**level, length - 1))
        levels.append(F.maximum2(levels[-1], take(levels[-1], further, axis, from_end=False)))
    return stack(levels, axis)


def _blocks(first: Variable, last: Variable, bins: int, length: int) -> tuple[Variable, Variable, Variable]:
    """For (regions, bins) on one axis: the places of the two blocks that cover a bin, and whether it has a pixel."""
    edges = multiply(divide(F.maximum_scalar(last - first + 1, 1), constant(bins)), positions(bins + 1))
    starts = clip(add(F.floor(edges[:, :-1]), first), 0, length)
    stops = clip(add(F.ceil(edges[:, 1:]), first), 0, length)
    powers = constant(2 ** np.arange(length.bit_length()).reshape(1, 1, -1))
    level = F.relu(F.sum(F.greater_equal(unsqueeze(stops - starts, [2]), powers), 2) - 1)
    span = take(reshape(powers, (-1,)), level, 0, from_end=False)
    low, high = (level * length + clip(place, 0, length - 1) for place in (starts, stops - span))
    return low, high, stops > starts

"""Boxes, and pooling over regions. A box is (left, top, right, bottom), and a region has its image's index first."""

from collections.abc import Sequence

from netfmt import functions as F
from netfmt.graph.build.layout import split
from netfmt.graph.dims import Dim
from netfmt.graph.operators import detection  # noqa: F401 - importing it defines the operators
from netfmt.graph.variable import Variable, apply


def shared_and_union(a: Variable, b: Variable) -> tuple[Variable, Variable]:
    """The area that two boxes share, and that which they cover. The other axes of `a` and `b` broadcast."""

    def area(left: Variable, top: Variable, right: Variable, bottom: Variable) -> Variable:
        return F.relu(right - left) * F.relu(bottom - top)

    first, second = ([side.reshape(x.shape[:-1]) for side in split(x, -1, [1] * 4)] for x in (a, b))
    shared = area(*map(F.maximum2, first[:2], second[:2]), *map(F.minimum2, first[2:], second[2:]))
    return shared, area(*first) + area(*second) - shared


def survivors(
    boxes: Variable, alive: Variable, classes: Variable | None, iou_threshold: float, most: Dim | None = None
) -> Variable:
    """Which of (images, boxes), in order of rank, non-maximum suppression keeps. Only the first `most` are sure."""
    arguments = {"iou_threshold": iou_threshold, "most": alive.shape[1] if most is None else most}
    return apply("Survivors", [boxes, alive, classes], arguments)[0]


def roi_pool(x: Variable, regions: Variable, size: Sequence[int], scale: float) -> Variable:
    return apply("RoiPool", [x, regions], {"size": tuple(size), "scale": scale})[0]


def roi_align(
    x: Variable, regions: Variable, size: Sequence[int], scale: float, sampling_ratio: int, half_pixel: bool
) -> Variable:
    """Without `half_pixel`, a region is at least one pixel wide. A ratio below 1 follows the size of a bin."""
    if half_pixel:
        return F.roi_align(x, regions, size, (scale, scale), sampling_ratio)
    arguments = {"size": tuple(size), "scale": scale, "sampling_ratio": max(sampling_ratio, 0)}
    return apply("UnalignedRoiAlign", [x, regions], arguments)[0]

"""The internal operators of detectors. A region is a row of (image, left, top, right, bottom), and its image exists."""

from netfmt.graph.dims import Dim
from netfmt.graph.operators import TensorType, Typed, defines
from netfmt.graph.shapes.checks import at_least, entries, expect, positive, rank


@defines("Survivors")
def survivors(boxes: Typed, alive: Typed, classes: Typed | None, *, iou_threshold: float, most: Dim) -> TensorType:
    """Non-maximum suppression as a mask over (images, boxes), which are pairs of corners in order of rank.

    Each box that is still alive ends the later ones of its class that it overlaps by more than `iou_threshold`. An
    empty or inverted box overlaps nothing. After the first `most` survivors of an image, others may go unmarked.
    """
    rank("alive", alive.shape, 2)
    expect((*alive.shape, 4), boxes=boxes.shape)
    expect(alive.shape, classes=classes.shape if classes else None)
    at_least(0, iou_threshold=iou_threshold)
    return alive.shape, boxes.dtype


@defines("RoiPool")
def roi_pool(x: Typed, regions: Typed, *, size: tuple[int, ...], scale: float) -> TensorType:
    """ONNX's MaxRoiPool: the largest value in each bin of whole pixels, or 0 in an empty one."""
    rank("the data", x.shape, 4)
    rank("the regions", regions.shape, 2)
    expect((regions.shape[0], 5), regions=regions.shape)
    entries(2, size=size)
    at_least(1, size=size)
    positive(scale=scale)
    return (regions.shape[0], x.shape[1], *size), x.dtype


@defines("UnalignedRoiAlign")
def unaligned_roi_align(
    x: Typed, regions: Typed, *, size: tuple[int, ...], scale: float, sampling_ratio: int
) -> TensorType:
    """RoiAlign with no shift by half a pixel, of regions at least a pixel wide. A ratio of 0 follows the bin's size."""
    at_least(0, sampling_ratio=sampling_ratio)
    return roi_pool(x, regions, size=size, scale=scale)

"""Rules that read an image where the data says: pooling over regions, and deformable convolution.

A region is a row of (image, left, top, right, bottom). Position-sensitive pooling gives each bin channels of its own.
Here such channels count as another image, and each bin as a region of that image, so no bin reads channels in vain.
"""

import numpy as np

from netfmt import functions as F
from netfmt.formats.mxnet.attributes import Ints
from netfmt.formats.mxnet.importing.book import imports, one_of
from netfmt.formats.mxnet.symbol import Node
from netfmt.graph.build import detection, sampling
from netfmt.graph.build.arithmetic import add, divide, less, less_equal, multiply, truncate, where
from netfmt.graph.build.constants import check_table_size, constant, size_as_value
from netfmt.graph.build.indexing import take
from netfmt.graph.build.layout import concatenate, expand, move_axis, reshape, split, stack, transpose, unsqueeze
from netfmt.graph.dims import size_of
from netfmt.graph.dtypes import FLOAT32
from netfmt.graph.operators import Window
from netfmt.graph.shapes.checks import agree, at_least, entries, expect, positive, rank, require
from netfmt.graph.variable import Variable, cast

# A pixel this far above and left of an image lies outside it, for every way of pooling.
_OUTSIDE = -4


def _emptied(regions: Variable, exists: Variable, scale: float) -> Variable:
    """Those that do not exist move out of the first image, where they pool to 0."""
    positive(spatial_scale=scale)
    expect((regions.shape[0], 5), rois=regions.shape)
    low, high = (_OUTSIDE - 1) / scale, _OUTSIDE / scale
    return where(exists, regions, constant([0, low, low, high, high], dtype=regions.dtype))


@imports("ROIPooling")
def roi_pooling(x: Variable, rois: Variable, *, pooled_size: Ints, spatial_scale: float) -> Variable:
    image = rois[:, :1]
    exists = (image > -1) * less(image, size_as_value(x.shape[0]))
    return detection.roi_pool(x, _emptied(rois, exists, spatial_scale), pooled_size, spatial_scale)


@imports("_contrib_ROIAlign")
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
    """MXNet skips a region whose image is negative, which is how a feature pyramid picks a level for each."""
    rois = _emptied(rois, rois[:, :1] > -1, spatial_scale)
    if not position_sensitive:
        return detection.roi_align(x, rois, pooled_size, spatial_scale, sample_ratio, half_pixel=aligned)
    entries(2, pooled_size=pooled_size)
    image, start, end = _parts(rois)
    start, end = start * spatial_scale, end * spatial_scale
    start, extent = (start, end - start) if aligned else (start + 0.5, F.maximum_scalar(end - start, 1))
    bins, step = _bins(*pooled_size), divide(extent, constant(pooled_size[::-1]))
    low, high = (add(multiply(constant(corner), step), start) for corner in (bins, bins + 1))
    images = add(image * len(bins), constant(np.arange(len(bins))[:, None]))
    pooled = _pooled(_groups_as_images(x, 1, len(bins)), images, low, high, sample_ratio, half_pixel=True)
    return reshape(move_axis(pooled, 1, 2), (rois.shape[0], pooled.shape[2], *pooled_size))


@imports("_contrib_PSROIPooling")
def position_sensitive_pooling(
    x: Variable, rois: Variable, *, spatial_scale: float, output_dim: int, pooled_size: int, group_size: int = 0
) -> Variable:
    """The mean of whole pixels is what RoiAlign gives for a region that ends on their edges."""
    groups = group_size or pooled_size
    agree("the channels and output_dim * group_size ** 2", x.shape[1], output_dim * groups**2)
    image, start, extent = _rounded(rois, spatial_scale)
    bins, step = _bins(pooled_size, pooled_size), divide(extent, constant(pooled_size))
    low, high = (add(multiply(constant(corner), step), start) for corner in (bins, bins + 1))
    low, high = F.relu(F.floor(low)), F.minimum2(F.ceil(high), _width_and_height(x, 3))
    has_pixels = F.logical_and(*split(high > low, 2, [1, 1]))
    low, high = where(has_pixels, low - 0.5, _OUTSIDE - 1), where(has_pixels, high - 0.5, _OUTSIDE)
    images = add(image * groups**2, constant(_cells(bins, pooled_size, groups)[:, None]))
    pooled = _pooled(_groups_as_images(x, 1, groups**2), images, low, high, 0)
    return reshape(move_axis(pooled, 1, 2), (rois.shape[0], output_dim, pooled_size, pooled_size))


@imports("_contrib_DeformablePSROIPooling")
def deformable_position_sensitive_pooling(
    x: Variable,
    rois: Variable,
    offsets: Variable | None = None,
    *,
    spatial_scale: float,
    output_dim: int,
    group_size: int,
    pooled_size: int,
    part_size: int = 0,
    sample_per_part: int = 1,
    trans_std: float = 0,
    no_trans: bool = False,
) -> Variable:
    """The mean of the samples that fall inside the image. Places have the axes (regions, classes, bins, samples)."""
    require(no_trans or offsets, "it has no input of offsets, but no_trans is False")
    agree("the channels and output_dim * group_size ** 2", x.shape[1], output_dim * group_size**2)
    image, start, extent = (unsqueeze(part, [1, 2]) for part in _rounded(rois, spatial_scale))
    bins, step = _bins(pooled_size, pooled_size), divide(extent, constant(pooled_size))
    corners, classes = add(multiply(constant(bins[:, None]), step), start - 0.5), 1
    if offsets and not no_trans:
        parts, classes = part_size or pooled_size, int(offsets.shape[1]) // 2
        expect((rois.shape[0], 2 * classes, parts, parts), trans=offsets.shape)
        offsets = move_axis(reshape(offsets, (rois.shape[0], classes, 2, parts**2)), 2, 3)
        cells = np.floor(np.float32(bins) / np.float32(pooled_size) * np.float32(parts)) @ [1, parts]
        corners += take(offsets, constant(cells[:, None]), 2, from_end=False) * trans_std * extent
    samples = constant(_bins(sample_per_part, sample_per_part))
    places, sizes = add(corners, multiply(samples, divide(step, constant(sample_per_part)))), _width_and_height(x, 5)
    is_inside = F.logical_and(*split((places >= -0.5) * less_equal(places, sizes - 0.5), 4, [1, 1]))
    places = where(is_inside, places, _OUTSIDE)
    groups = np.add.outer(np.arange(classes) * group_size**2, _cells(bins, pooled_size, group_size))
    images = add(image * (classes * group_size**2), constant(groups[..., None, None]))
    values = _pooled(_groups_as_images(x, classes, group_size**2), images, places - 0.5, places + 0.5, 1)
    means = F.sum(values, 3) / F.maximum_scalar(F.sum(is_inside, 3), 1)
    return reshape(move_axis(means, 2, 3), (rois.shape[0], output_dim, pooled_size, pooled_size))


def _parts(rois: Variable) -> tuple[Variable, Variable, Variable]:
    """The image, the start and the end of each region, with an axis for the bins."""
    rank("rois", rois.shape, 2)
    image, start, end = split(unsqueeze(cast(rois, FLOAT32), [1]), 2, [1, 2, 2])
    return truncate(image), start, end


def _rounded(rois: Variable, scale: float) -> tuple[Variable, Variable, Variable]:
    """The image, the start and the extent of regions that hold whole pixels of the network's input."""
    image, first, last = _parts(rois)
    start = F.round(first) * scale
    return image, start, F.maximum_scalar((F.round(last) + 1) * scale - start, 0.1)


def _bins(rows: int, columns: int) -> np.ndarray:
    """The (column, row) of each bin, row by row."""
    at_least(1, pooled_size=(rows, columns))
    check_table_size(2, rows, columns)
    return np.indices((rows, columns)).reshape(2, -1)[::-1].T


def _cells(bins: np.ndarray, bins_across: int, cells_across: int) -> np.ndarray:
    """The cell of a coarser grid in which each bin starts."""
    cells: np.ndarray = (bins * cells_across // bins_across) @ [1, cells_across]
    return cells


def _width_and_height(x: Variable, ndim: int) -> Variable:
    return reshape(stack([size_as_value(size) for size in x.shape[:1:-1]], 0), (*[1] * (ndim - 1), 2))


def _groups_as_images(x: Variable, classes: int, groups: int) -> Variable:
    """From channels in the order (class, channel, group) to images in the order (image, class, group)."""
    rank("the data", x.shape, 4)
    batch, channels, height, width = x.shape
    depth = channels // (classes * groups)
    parted = transpose(reshape(x, (batch * classes, depth, groups, height * width)), (0, 2, 1, 3))
    return reshape(parted, (batch * classes * groups, depth, height, width))


def _pooled(
    x: Variable, images: Variable, low: Variable, high: Variable, ratio: int, half_pixel: bool = False
) -> Variable:
    """One value for each region and channel. The last axis of `images`, `low` and `high` gives way to the channels."""
    leading = low.shape[:-1]
    regions = reshape(concatenate([expand(images, (*leading, 1)), low, high], -1), (size_of(leading), 5))
    pooled = detection.roi_align(cast(x, FLOAT32), regions, (1, 1), 1.0, ratio, half_pixel)
    return reshape(cast(pooled, x.dtype), (*leading, x.shape[1]))


@imports("_contrib_DeformableConvolution", ignores="num_filter")
@imports("_contrib_ModulatedDeformableConvolution", ignores="num_filter im2col_step")
def deformable_convolution(
    x: Variable,
    offset: Variable,
    *others: Variable,
    kernel: Ints,
    num_group: int = 1,
    num_deformable_group: int = 1,
    no_bias: bool = False,
    layout: str | None = None,
    stride: Ints = (),
    pad: Ints = (),
    dilate: Ints = (),
    node: Node,
) -> Variable:
    """The modulated kind has a mask before its weight, and fades out at the edges of the image."""
    one_of("layout", layout, None, "NCHW")
    masks = int("Modulated" in node.op)
    require(len(others) == masks + 2 - no_bias, f"it cannot have {len(node.inputs)} inputs where no_bias is {no_bias}")
    mask, weight, bias = others[0] if masks else None, others[masks], None if no_bias else others[-1]
    entries(2, kernel=kernel)
    expect(kernel, **{"the weight's kernel": weight.shape[2:]})
    pad = pad or (0, 0)
    windows = [Window(*sizes) for sizes in zip(kernel, stride or (1, 1), dilate or (1, 1), pad, pad, strict=True)]
    groups = num_group, num_deformable_group
    return sampling.deformable_convolution(x, weight, offset, mask, bias, windows, *groups, sharp_edges=mask is None)

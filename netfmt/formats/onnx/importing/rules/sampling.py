"""Operators that read an image at computed places."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence

import numpy as np

from netfmt import functions as F
from netfmt.errors import UnsupportedError
from netfmt.formats.onnx.importing.node import choice, imports
from netfmt.formats.onnx.importing.rules.windows import windows_over
from netfmt.formats.onnx.importing.values import OnlyInOnnx
from netfmt.graph.build import detection
from netfmt.graph.build.arithmetic import add, matmul, multiply, round_to_even
from netfmt.graph.build.constants import check_table_size, constant
from netfmt.graph.build.layout import concatenate, move_axis, reshape, split_evenly, unsqueeze
from netfmt.graph.build.sampling import deformable_convolution
from netfmt.graph.dims import Dim, require_fixed
from netfmt.graph.resampling import keys_cubic
from netfmt.graph.variable import Variable, cast

_MODES = {"linear": "linear", "bilinear": "linear", "nearest": "nearest", "cubic": "cubic", "bicubic": "cubic"}


@imports("GridSample", limit="2 or 3 spatial axes; cubic only in 2, with zeros as padding")
def grid_sample(
    x: Variable, grid: Variable, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Variable:
    mode = choice("mode", mode, _MODES)
    padding = choice("padding_mode", padding_mode, {"zeros": "zero", "border": "repeat", "reflection": "reflect"})
    if x.ndim not in (4, 5) or (mode == "cubic" and (padding != "zero" or x.ndim != 4)):
        raise UnsupportedError(f"{mode} sampling of {x.ndim - 2} axes with {padding_mode} padding is not supported")
    if align_corners and 1 in x.shape[2:] and (mode, padding) not in (("linear", "zero"), ("linear", "repeat")):
        raise UnsupportedError("align_corners on an axis of size 1 is not supported")
    warp = functools.partial(F.warp_by_grid, x, padding_mode=padding, align_corners=bool(align_corners))
    if mode == "linear":
        return warp(grid, "linear")
    sizes = np.array(require_fixed(x.shape[:1:-1]))
    half = (sizes - bool(align_corners)) / 2
    at = add(multiply(grid + 1, constant(half)), constant(0 if align_corners else -0.5))

    def pixels(indices: Variable) -> Variable:
        return warp(multiply(indices + (0 if align_corners else 0.5), constant(1 / half)) - 1, "nearest")

    if mode == "nearest":  # nnabla rounds halves up
        return pixels(round_to_even(at))
    corner = F.floor(at)
    shares = {}
    for offset in (-1, 0, 1, 2):
        shares[offset] = split_evenly(move_axis(keys_cubic(F.abs(at - corner - offset), -0.75), -1, 1), 1, 2)
    terms = [
        pixels(add(corner, constant([column, row]))) * (shares[column][0] * shares[row][1])
        for column, row in itertools.product(shares, repeat=2)
    ]
    return functools.reduce(operator.add, terms)


@imports("AffineGrid")
def affine_grid(theta: Variable, *, size: Sequence[Dim], align_corners: int = 0) -> Variable:
    """nnabla's own AffineGrid gives NaN on an axis of size 1."""
    sizes = require_fixed(size[2:])
    check_table_size(4 * math.prod(sizes))
    ticks = [np.linspace(-1, 1, n) * (1 if align_corners else (n - 1) / n) for n in sizes]
    points = np.stack([*np.meshgrid(*ticks, indexing="ij")[::-1], np.ones(sizes)]).reshape(len(sizes) + 1, -1)
    return reshape(move_axis(matmul(theta, constant(points)), 1, 2), (theta.shape[0], *sizes, len(sizes)))


@imports("DeformConv", ignores="kernel_shape", limit="2 spatial axes")
def deform_conv(
    x: Variable,
    weight: Variable,
    offset: Variable,
    bias: Variable | None = None,
    mask: Variable | None = None,
    *,
    dilations: Sequence[int] = (),
    group: int = 1,
    offset_group: int = 1,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Variable:
    if x.ndim != 4:
        raise OnlyInOnnx("it has more or fewer than 2 spatial axes")
    windows = windows_over(x, require_fixed(weight.shape[2:]), strides, dilations, pads, "NOTSET")
    return deformable_convolution(x, weight, offset, mask, bias, windows, group, offset_group)


@imports("RoiAlign", limit="mode avg")
def roi_align(
    x: Variable,
    boxes: Variable,
    image_indices: Variable,
    *,
    version: int,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Variable:
    choice("mode", mode, {"avg": True})
    shifts = {"half_pixel": version >= 16, "output_half_pixel": False}
    half_pixel = choice("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    regions, size = (
        concatenate([unsqueeze(cast(image_indices, boxes.dtype, lossless=True), [1]), boxes], 1),
        (output_height, output_width),
    )
    return detection.roi_align(x, regions, size, spatial_scale, sampling_ratio or -1, half_pixel)


@imports("MaxRoiPool")
def max_roi_pool(
    x: Variable, regions: Variable, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Variable:
    return detection.roi_pool(x, regions, pooled_shape, spatial_scale)

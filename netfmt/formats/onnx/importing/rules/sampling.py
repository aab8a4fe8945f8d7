"""Operators that read an image at computed places."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence

import numpy as np

from netfmt import functions as F
from netfmt.errors import UnsupportedError
from netfmt.formats.onnx.importing.node import Node, choice, imports
from netfmt.formats.onnx.importing.rules.resizing import cubic_pieces
from netfmt.formats.onnx.importing.rules.windows import windows_over
from netfmt.graph.build import images
from netfmt.graph.build import windows as windows_kit
from netfmt.graph.build.arithmetic import add, matmul, multiply, round_to_even
from netfmt.graph.build.constants import check_table_size, constant
from netfmt.graph.build.layout import concatenate, move_axis, reshape, split_evenly, unsqueeze
from netfmt.graph.dims import Dim, require_fixed, size_of
from netfmt.graph.variable import Variable

_MODES = {"linear": "linear", "bilinear": "linear", "nearest": "nearest", "cubic": "cubic", "bicubic": "cubic"}


@imports("GridSample", limit="2 or 3 spatial axes; cubic only in 2, with zeros as padding")
def grid_sample(
    x: Variable, grid: Variable, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Variable:
    mode = choice("mode", mode, _MODES)
    padding = choice("padding_mode", padding_mode, {"zeros": "zero", "border": "repeat", "reflection": "reflect"})
    if x.ndim not in (4, 5) or (mode == "cubic" and (padding != "zero" or x.ndim != 4)):
        raise UnsupportedError(f"{mode} sampling of {x.ndim - 2} axes with {padding_mode} padding is not supported")
    sizes = np.array(require_fixed(x.shape[:1:-1]))
    if align_corners and 1 in sizes and (mode, padding) not in (("linear", "zero"), ("linear", "repeat")):
        raise UnsupportedError("align_corners on an axis of size 1 is not supported")
    warp = functools.partial(F.warp_by_grid, x, padding_mode=padding, align_corners=bool(align_corners))
    if mode == "linear":
        return warp(grid, "linear")
    half = (sizes - bool(align_corners)) / 2
    at = add(multiply(grid + 1, constant(half)), constant(0 if align_corners else -0.5))

    def pixels(indices: Variable) -> Variable:
        return warp(multiply(indices + (0 if align_corners else 0.5), constant(1 / half)) - 1, "nearest")

    if mode == "nearest":  # nnabla rounds halves up
        return pixels(round_to_even(at))
    corner = F.floor(at)
    shares = {}
    for offset in (-1, 0, 1, 2):
        near, far = cubic_pieces(F.abs(at - corner - offset), -0.75)
        shares[offset] = split_evenly(move_axis(near if offset in (0, 1) else far, -1, 1), 1, 2)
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
    """Samples what each tap of the kernel reads, and weighs the samples in a 1 x 1 convolution."""
    if x.ndim != 4:
        raise UnsupportedError("it must have 2 spatial axes")
    kernel, sizes, places = require_fixed(weight.shape[2:]), require_fixed(x.shape[2:]), offset.shape[2:]
    windows, taps = windows_over(x, kernel, strides, dilations, pads, "NOTSET"), math.prod(kernel)
    rows, columns = (windows_kit.taps(window, size).d.T for window, size in zip(windows, sizes))
    regular = np.stack(np.broadcast_arrays(rows[:, None, :, None], columns[None, :, None, :]), axis=2)
    at = add(reshape(offset, (-1, taps, 2, *places)), constant(regular.reshape(taps, 2, *regular.shape[3:])))
    grid = F.flip(multiply(move_axis(at, 2, -1) + 0.5, constant(2 / np.array(sizes))) - 1, -1)
    groups = reshape(x, (-1, x.shape[1] // offset_group, *sizes))
    samples = F.warp_by_grid(groups, reshape(grid, (-1, taps, size_of(places), 2)))
    if mask:
        samples = samples * reshape(mask, (-1, 1, taps, size_of(places)))
    weight = reshape(weight, (weight.shape[0], -1, 1, 1))
    return F.convolution(reshape(samples, (x.shape[0], -1, *places)), weight, bias, group=group)


@imports("RoiAlign", limit="mode avg")
def roi_align(
    x: Variable,
    boxes: Variable,
    image_indices: Variable,
    *,
    node: Node,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Variable:
    choice("mode", mode, {"avg": True})
    shifts = {"half_pixel": node.version >= 16, "output_half_pixel": False}
    half_pixel = choice("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    regions, size = concatenate([unsqueeze(image_indices, [1]), boxes], 1), (output_height, output_width)
    return images.roi_align(x, regions, size, spatial_scale, sampling_ratio or -1, half_pixel)

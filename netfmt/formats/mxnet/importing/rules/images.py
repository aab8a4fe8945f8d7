"""Rules that resize or warp images."""

import numpy as np

from netfmt import functions as F
from netfmt.errors import ShapeError
from netfmt.formats.mxnet.attributes import Ints
from netfmt.formats.mxnet.importing.book import imports, one_of
from netfmt.formats.mxnet.importing.rules.layers import deconvolution, pooling
from netfmt.graph.build.arithmetic import matmul
from netfmt.graph.build.constants import check_table_size, constant
from netfmt.graph.build.layout import concatenate, move_axis, reshape
from netfmt.graph.dims import require_fixed
from netfmt.graph.variable import Variable
from netfmt.model.tensors import Array


@imports("UpSampling", ignores="num_filter")
def upsampling(
    x: Variable, *others: Variable, scale: int, sample_type: str, multi_input_mode: str = "concat"
) -> Variable:
    one_of("sample_type", sample_type, "nearest", "bilinear")
    one_of("multi_input_mode", multi_input_mode, "concat", "sum")
    if sample_type == "bilinear":  # a deconvolution with stored weights, which need not be bilinear at all
        (weight,) = others
        kernel, pad, channels = require_fixed(weight.shape[2:]), (scale // 2,) * 2, int(x.shape[1])
        return deconvolution(x, weight, kernel=kernel, stride=(scale, scale), pad=pad, num_group=channels)
    parts = [F.unpooling(part, (int(x.shape[2] * scale // part.shape[2]),) * 2) for part in (x, *others)]
    return F.add_n(*parts) if others and multi_input_mode == "sum" else concatenate(parts, 1)


@imports("_contrib_BilinearResize2D")
def bilinear_resize(
    x: Variable,
    like: Variable | None = None,
    *,
    height: int = 1,
    width: int = 1,
    scale_height: float | None = None,
    scale_width: float | None = None,
    mode: str = "size",
    align_corners: bool = True,
) -> Variable:
    if mode == "like" and like is not None:
        sizes = require_fixed(like.shape[2:])
    elif mode == "size" and scale_height is None:
        sizes = height, width
    else:
        sizes = tuple(
            _resized(size, scale, mode) for size, scale in zip(require_fixed(x.shape[2:]), (scale_height, scale_width))
        )
    return F.interpolate(x, sizes, "linear", align_corners=align_corners, half_pixel=not align_corners)


def _resized(size: int, scale: float | None, mode: str) -> int:
    odd = size % 2
    to_parity = {"to_even_down": -odd, "to_even_up": odd, "to_odd_down": odd - 1, "to_odd_up": 1 - odd}
    if mode in to_parity:
        return size + to_parity[mode]
    one_of("mode", mode, "size", "odd_scale")
    if scale is None:
        raise ShapeError("needs both scale_height and scale_width")
    kept = odd if mode == "odd_scale" else 0
    return int(np.float32(size - kept) * np.float32(scale)) + kept


@imports("_contrib_AdaptiveAvgPooling2D")
def adaptive_average_pooling(x: Variable, *, output_size: Ints = ()) -> Variable:
    sizes = output_size or (1,)
    (height, width), (rows, columns) = require_fixed(x.shape[2:]), sizes * 2 if len(sizes) == 1 else sizes
    if height % rows == width % columns == 0:
        kernel = height // rows, width // columns
        return pooling(x, kernel=kernel, stride=kernel, pool_type="avg")
    narrow = matmul(x, constant(_averaging(width, columns)))
    return move_axis(matmul(move_axis(narrow, 2, 3), constant(_averaging(height, rows))), 3, 2)


def _averaging(size: int, count: int) -> Array:
    """The (size, count) matrix whose columns average `count` bins, which may overlap."""
    check_table_size(size * count)
    bins, at = np.arange(count), np.arange(size)[:, None]
    inside = (at >= bins * size // count) & (at * count < (bins + 1) * size)
    weights: Array = inside / inside.sum(axis=0)
    return weights


@imports("GridGenerator", limit="affine only")
def grid_generator(theta: Variable, *, transform_type: str, target_shape: Ints = (0, 0)) -> Variable:
    one_of("transform_type", transform_type, "affine")
    return move_axis(F.affine_grid(reshape(theta, (theta.shape[0], 2, 3)), target_shape, align_corners=True), -1, 1)


@imports("BilinearSampler")
def bilinear_sampler(x: Variable, grid: Variable) -> Variable:
    return F.warp_by_grid(x, move_axis(grid, 1, -1), align_corners=True)


@imports("SpatialTransformer")
def spatial_transformer(
    x: Variable, theta: Variable, *, target_shape: Ints, transform_type: str, sampler_type: str
) -> Variable:
    one_of("sampler_type", sampler_type, "bilinear")
    return bilinear_sampler(x, grid_generator(theta, transform_type=transform_type, target_shape=target_shape))

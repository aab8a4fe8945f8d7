"""Rules that resize or warp images, and the `_image_` transforms, whose images have their channels last."""

from fractions import Fraction

import numpy as np

from netfmt import functions as F
from netfmt.errors import ShapeError, UnsupportedError, warn
from netfmt.formats.mxnet.attributes import Floats, Ints
from netfmt.formats.mxnet.importing.book import imports, one_of
from netfmt.formats.mxnet.importing.dtypes import as_float
from netfmt.formats.mxnet.importing.rules.elementwise import add_n
from netfmt.formats.mxnet.importing.rules.layers import deconvolution, pooling
from netfmt.formats.mxnet.importing.rules.shapes import cropped
from netfmt.graph.build.arithmetic import add, clip, divide, less, minimum, multiply, round_to_even, subtract, where
from netfmt.graph.build.constants import constant, positions, size_as_value
from netfmt.graph.build.images import resize
from netfmt.graph.build.indexing import take
from netfmt.graph.build.layout import along, concatenate, move_axis, placed, positions_along, reshape, split, with_rank
from netfmt.graph.dims import Dim, remainder, require_fixed
from netfmt.graph.dims import minimum as smaller_size
from netfmt.graph.dtypes import FLOAT32
from netfmt.graph.shapes.checks import rank
from netfmt.graph.variable import Variable, cast

_LARGEST_RESIZED = 2**15  # MXNet keeps the new size in 16 bits
# By OpenCV's number: the mode, and where an output reads.
_INTERPOLATIONS = {0: ("nearest", "asymmetric"), 1: ("linear", "half_pixel"), 2: ("cubic", "half_pixel")}
_BY_AREA = 3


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
    rank("its input", x.shape, 4)
    sizes = [size * scale for size in x.shape[2:]]
    parts = [resize(x, (*x.shape[:2], *sizes), "nearest", "asymmetric", scales=(1, 1, scale, scale))]
    parts += [resize(part, (*part.shape[:2], *sizes), "nearest", "asymmetric") for part in others]
    return add_n(*parts) if multi_input_mode == "sum" else concatenate(parts, 1)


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
    rank("its input", x.shape, 4)
    if mode == "like" and like is not None:
        sizes = like.shape[2:]
    elif mode == "size" and scale_height is None:
        sizes = height, width
    else:
        sizes = tuple(_resized(size, scale, mode) for size, scale in zip(x.shape[2:], (scale_height, scale_width)))
    return resize(x, (*x.shape[:2], *sizes), "linear", "align_corners" if align_corners else "pytorch_half_pixel")


def _resized(size: Dim, scale: float | None, mode: str) -> Dim:
    odd = remainder(size, 2)
    to_parity = {"to_even_down": -odd, "to_even_up": odd, "to_odd_down": odd - 1, "to_odd_up": 1 - odd}
    if mode in to_parity:
        return size + to_parity[mode]
    one_of("mode", mode, "size", "odd_scale")
    if scale is None:
        raise ShapeError("needs both scale_height and scale_width")
    kept = odd if mode == "odd_scale" else 0
    return _times(size - kept, scale) + kept


def _times(size: Dim, scale: float) -> Dim:
    """The product in float32, rounded down. A free size follows if a plain fraction gives the same at every size."""
    if not isinstance(size, int) and 0 < scale < _LARGEST_RESIZED:
        ratio, sizes = Fraction(scale).limit_denominator(1024), np.arange(_LARGEST_RESIZED)
        if np.array_equal(
            np.floor(sizes.astype(np.float32) * np.float32(scale)), sizes * ratio.numerator // ratio.denominator
        ):
            return size * ratio.numerator // ratio.denominator
    return int(np.float32(int(size)) * np.float32(scale))


@imports("_contrib_AdaptiveAvgPooling2D")
def adaptive_average_pooling(x: Variable, *, output_size: Ints = ()) -> Variable:
    sizes = output_size or (1,)
    (height, width), (rows, columns) = x.shape[2:], sizes * 2 if len(sizes) == 1 else sizes
    if rows == columns == 1:
        return pooling(x, pool_type="avg", global_pool=True)
    if isinstance(height, int) and isinstance(width, int) and height % rows == width % columns == 0:
        kernel = height // rows, width // columns
        return pooling(x, kernel=kernel, stride=kernel, pool_type="avg")
    return _averaged_in_bins(_averaged_in_bins(x, 2, rows), 3, columns)


def _averaged_in_bins(x: Variable, axis: int, count: int) -> Variable:
    """Bins may overlap. Their values are gathered, since a product with a matrix would spread a NaN to all of them."""
    size = x.shape[axis]
    edges = divide(multiply(positions_along(count + 1, 0, 2), size_as_value(size)), constant(count))
    starts, stops = F.floor(edges[:-1]), F.ceil(edges[1:])
    places = add(starts, positions((size + 2 * count - 2) // count))
    values = take(x, minimum(places, stops - 1), axis, from_end=False)
    totals = F.sum(where(placed(less(places, stops), axis, values.ndim), values, 0), axis + 1)
    return totals / along(stops - starts, axis, x.ndim)


@imports("GridGenerator")
def grid_generator(x: Variable, *, transform_type: str, target_shape: Ints = (0, 0)) -> Variable:
    one_of("transform_type", transform_type, "affine", "warp")
    if transform_type == "affine":
        return move_axis(F.affine_grid(reshape(x, (x.shape[0], 2, 3)), target_shape, align_corners=True), -1, 1)
    places = [
        divide(flow + positions_along(x.shape[axis], axis, 4), size_as_value(x.shape[axis] - 1) * 0.5) - 1
        for flow, axis in zip(split(x, 1, [1, 1]), (3, 2))
    ]
    return concatenate(places, 1)


@imports("BilinearSampler")
def bilinear_sampler(x: Variable, grid: Variable) -> Variable:
    return F.warp_by_grid(x, move_axis(grid, 1, -1), align_corners=True)


@imports("SpatialTransformer")
def spatial_transformer(
    x: Variable, theta: Variable, *, target_shape: Ints, transform_type: str, sampler_type: str
) -> Variable:
    one_of("sampler_type", sampler_type, "bilinear")
    return bilinear_sampler(x, grid_generator(theta, transform_type=transform_type, target_shape=target_shape))


@imports("_image_to_tensor")
def to_tensor(image: Variable) -> Variable:
    rank("an image", image.shape, 3, 4)
    return divide(move_axis(cast(image, FLOAT32), -1, -3), constant(255))


@imports("_image_normalize")
def normalize(x: Variable, *, mean: Floats = (0,), std: Floats = (1,)) -> Variable:
    """Unlike the other transforms, it takes the channels first."""
    rank("an image", x.shape, 3, 4)
    return cast(divide(subtract(x, along(constant(mean), -3, x.ndim)), along(constant(std), -3, x.ndim)), x.dtype)


@imports("_image_crop")
def crop_image(image: Variable, *, x: int, y: int, width: int, height: int) -> Variable:
    rank("an image", image.shape, 3, 4)
    return cropped(cropped(image, -3, y, height), -2, x, width)


@imports("_image_flip_left_right")
def flip_left_right(image: Variable) -> Variable:
    return F.flip(image, [1])


@imports("_image_flip_top_bottom")
def flip_top_bottom(image: Variable) -> Variable:
    return F.flip(image, [0])


@imports("_image_resize", limit="nearest, linear, cubic, or by area at a whole factor")
def resize_image(image: Variable, *, size: Ints, keep_ratio: bool = False, interp: int = 1) -> Variable:
    one_of("interp", interp, *_INTERPOLATIONS, _BY_AREA)
    rank("an image", image.shape, 3, 4)
    images = with_rank(as_float(image), 4)
    batch, height, width, channels = images.shape
    # As planes. ONNX Runtime would move the transpose past the Resize, and then fail to shrink by cubics.
    x = reshape(images if channels == 1 else move_axis(images, -1, 1), (batch * channels, 1, height, width))
    sizes: list[Dim] = list(size * 2 if len(size) == 1 else size[::-1])
    if keep_ratio and len(size) == 1:
        sizes = [old * size[0] // smaller_size(*x.shape[2:]) for old in x.shape[2:]]
    if interp == _BY_AREA:
        if any(old % new for old, new in zip(require_fixed(x.shape[2:]), sizes)):
            raise UnsupportedError("it resizes by area, and not by a whole factor")
        y = adaptive_average_pooling(x, output_size=require_fixed(sizes))
    else:
        y = resize(x, (*x.shape[:2], *sizes), *_INTERPOLATIONS[interp])
    if interp and image.dtype.kind != "f":
        warn(f"MXNet resizes {image.dtype} images in fixed point, so a resized pixel may differ from its by 1")
        y = clip(round_to_even(y), np.iinfo(image.dtype).min, np.iinfo(image.dtype).max)
    y = cast(move_axis(reshape(y, (batch, channels, *sizes)), 1, -1), image.dtype, lossless=True)
    return reshape(y, y.shape[-image.ndim :])

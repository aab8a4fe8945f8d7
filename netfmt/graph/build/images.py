"""Layers on (batch, channels, *space) data."""

from collections.abc import Sequence

from netfmt import functions as F
from netfmt.graph.build.layout import concatenate, reshape, split, transpose
from netfmt.graph.build.windows import sum_pool
from netfmt.graph.dims import Dim, size_of
from netfmt.graph.operators import Window
from netfmt.graph.variable import Variable, apply


def local_response_norm(x: Variable, size: int, alpha: float, beta: float, bias: float) -> Variable:
    """x / (bias + alpha * the mean of the squares of `size` neighbouring channels) ** beta."""
    squares = reshape(x * x, (x.shape[0], 1, x.shape[1], size_of(x.shape[2:])))
    sums = sum_pool(squares, [Window(size, before=(size - 1) // 2, after=size // 2), Window(1)])
    return x * (reshape(sums, x.shape) * (alpha / size) + bias) ** -beta


def roi_align(
    x: Variable, regions: Variable, size: Sequence[int], scale: float, sampling_ratio: int, half_pixel: bool
) -> Variable:
    """A region is (image, left, top, right, bottom). Without `half_pixel`, it is also at least one pixel wide."""
    if not half_pixel:  # nnabla always takes off half a pixel
        image, start, end = split(regions, 1, [1, 2, 2])
        start, end = start * scale + 0.5, end * scale + 0.5
        regions, scale = concatenate([image, start, F.maximum2(end, start + 1)], 1), 1.0
    return F.roi_align(x, regions, size, (scale, scale), sampling_ratio)


def depth_to_space(x: Variable, block: int, channels_first: bool = False) -> Variable:
    """The depth holds (row, column, channel), or with `channels_first` (channel, row, column)."""
    batch, depth, height, width = x.shape
    channels = depth // block**2
    if channels_first:
        blocks = transpose(reshape(x, (batch, channels, block, block, height, width)), (0, 1, 4, 2, 5, 3))
    else:
        blocks = transpose(reshape(x, (batch, block, block, channels, height, width)), (0, 3, 4, 1, 5, 2))
    return reshape(blocks, (batch, channels, height * block, width * block))


def space_to_depth(x: Variable, block: int, channels_first: bool = False) -> Variable:
    """The inverse of depth_to_space."""
    batch, channels, height, width = x.shape
    blocks = reshape(x, (batch, channels, height // block, block, width // block, block))
    blocks = transpose(blocks, (0, 1, 3, 5, 2, 4) if channels_first else (0, 3, 5, 1, 2, 4))
    return reshape(blocks, (batch, channels * block**2, height // block, width // block))


def resize(
    x: Variable,
    shape: Sequence[Dim],
    mode: str,
    coordinates: str,
    *,
    scales: Sequence[float] = (),
    nearest_mode: str = "floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    antialias: bool = False,
    roi: Sequence[float] = (),
    extrapolation_value: float = 0.0,
) -> Variable:
    """ONNX's Resize to a whole `shape`. Places come from `scales` if there are any, and else from the sizes."""
    geometry = {"shape": tuple(shape), "scales": tuple(scales), "coordinates": coordinates, "roi": tuple(roi)}
    kernel = {"cubic_coeff_a": cubic_coeff_a, "exclude_outside": exclude_outside, "antialias": antialias}
    rest = {"mode": mode, "nearest_mode": nearest_mode, "extrapolation_value": extrapolation_value}
    return apply("Resize", [x], geometry | kernel | rest)[0]

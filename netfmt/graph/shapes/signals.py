"""Resampling, Fourier transforms and box detection."""

import math
from typing import Any

import numpy as np

from netfmt.graph.dims import Dim, Shape, Symbolic, data_size
from netfmt.graph.shapes.checks import around, at_least, entries, expect, least_rank, rank, require
from netfmt.graph.shapes.convolutions import positions
from netfmt.graph.shapes.registry import shape_of


@shape_of("Interpolate")
def interpolate(
    x: Shape, *, output_size: Shape, align_corners: bool, half_pixel: bool, channel_last: bool, **_: object
) -> Shape:
    require(1 <= len(output_size) <= 3, f"output_size needs 1 to 3 entries, not {len(output_size)}")
    require(not (align_corners and half_pixel), "align_corners and half_pixel exclude each other")
    at_least(1, output_size=output_size)
    leading, _sizes, trailing = around(x, len(output_size), channel_last)
    return leading + output_size + trailing


def _scaled(size: Dim, scale: float) -> Dim:
    require(0 < scale < 2**31, f"cannot scale by {scale}")
    numerator, denominator = scale.as_integer_ratio()
    if isinstance(size, Symbolic) and denominator <= 64:  # a product that float32 holds exactly
        return size * numerator // denominator
    return math.floor(np.float32(int(size)) * np.float32(scale))


@shape_of("ONNXResize")
def onnx_resize(x: Shape, *, roi: tuple[float, ...], scales: tuple[float, ...], sizes: Shape, **rest: Any) -> Shape:
    require(bool(scales) != bool(sizes), "either scales or sizes is required, not both")
    entries(len(x), **({"sizes": sizes} if sizes else {"scales": scales}))
    y = sizes or tuple(map(_scaled, x, scales))
    at_least(1, **{"each output size": y})
    resized = [scale != 1 for scale in scales] or [old != new for old, new in zip(x, sizes)]
    require(any(resized) and not any(resized[:-3]), "one or more of the last 3 axes must be resized, and no other")
    if rest["coordinate_transformation_mode"] == "tf_crop_and_resize":
        entries(2 * len(x), roi=roi)
        whole = all((roi[axis], roi[len(x) + axis]) == (0, 1) for axis in range(resized.index(True)))
        require(whole, "roi cannot crop the leading axes, which are not resized")
    return y


@shape_of("AffineGrid")
def affine_grid(theta: Shape, *, size: Shape, **_: object) -> Shape:
    require(len(size) in (2, 3), f"size needs 2 or 3 entries, not {len(size)}")
    at_least(1, size=size)
    rank("theta", theta, 3)
    expect((theta[0], len(size), len(size) + 1), theta=theta)
    return (theta[0], *size, len(size))


@shape_of("WarpByGrid")
def warp_by_grid(x: Shape, grid: Shape, *, channel_last: bool, **_: object) -> Shape:
    rank("x", x, 4, 5)
    rank("grid", grid, len(x))
    sizes = grid[1:-1]
    expect((x[0], *sizes, len(sizes)), grid=grid)
    return (x[0], *sizes, x[-1]) if channel_last else (*x[:2], *sizes)


@shape_of("WarpByFlow")
def warp_by_flow(data: Shape, flow: Shape) -> Shape:
    rank("data", data, 4)
    expect((data[0], 2, *data[2:]), flow=flow)
    return data


@shape_of("FFT", "IFFT")
def fft(x: Shape, *, signal_ndim: int, **_: object) -> Shape:
    at_least(1, signal_ndim=signal_ndim)
    least_rank("x", x, signal_ndim + 1)
    expect((*x[:-1], 2), x=x)
    return x


def _frequencies(window_size: int, stride: int, fft_size: int) -> int:
    at_least(1, window_size=window_size, stride=stride)
    at_least(window_size, fft_size=fft_size)
    return fft_size // 2 + 1


def _invertible(frames: Dim, window_size: int, stride: int, fft_size: int, center: bool, **rest: Any) -> None:
    """The inverse divides by the sum of the shifted windows, so some window must reach each sample."""
    require(rest["pad_mode"] == "constant", 'pad_mode must be "constant"')
    lead = (fft_size - window_size) // 2
    first, end = lead + (rest["window_type"] == "hanning"), lead + window_size  # that window starts at 0
    margin = fft_size // 2 * center
    covered = first <= margin and end >= fft_size - margin and (frames == 1 or end - first >= stride)
    require(covered, "the windows leave samples out, so the transform has no inverse")


@shape_of("STFT")
def stft(x: Shape, *, window_size: int, stride: int, fft_size: int, center: bool, **rest: Any) -> list[Shape]:
    rank("x", x, 2)
    y = x[0], _frequencies(window_size, stride, fft_size), positions(x[1], fft_size, stride, fft_size // 2 * 2 * center)
    if rest["as_istft_backward"]:
        istft(y, y, window_size=window_size, stride=stride, fft_size=fft_size, center=center, **rest)
    return [y, y]


@shape_of("ISTFT")
def istft(y_r: Shape, y_i: Shape, *, window_size: int, stride: int, fft_size: int, center: bool, **rest: Any) -> Shape:
    rank("y_r", y_r, 3)
    batch, _, frames = y_r
    expect((batch, _frequencies(window_size, stride, fft_size), frames), y_r=y_r, y_i=y_i)
    require(fft_size % stride == 0, "stride must divide fft_size")
    if not rest.get("as_stft_backward"):
        _invertible(frames, window_size, stride, fft_size, center, **rest)
    return batch, stride * frames + (fft_size - stride - fft_size // 2 * 2 * center)


@shape_of("RoiAlign")
def roi_align(x: Shape, boxes: Shape, *, output_size: Shape, channel_last: bool, **rest: Any) -> Shape:
    rank("input", x, 4)
    rank("boxes", boxes, 2)
    expect((boxes[0], 5), boxes=boxes)
    entries(2, output_size=output_size, spatial_scale=rest["spatial_scale"])
    at_least(1, output_size=output_size)
    return (boxes[0], *output_size, x[3]) if channel_last else (boxes[0], x[1], *output_size)


@shape_of("NmsDetection2d")
def nms_detection2d(x: Shape, **_: object) -> Shape:
    rank("x", x, 3)
    at_least(6, **{"the size of the last axis": x[2:]})
    return x


@shape_of("ONNXNonMaxSuppression")
def non_max_suppression(
    boxes: Shape, scores: Shape, *, center_point_box: int, max_output_boxes_per_class: int, **_: object
) -> Shape:
    rank("scores", scores, 3)
    expect((scores[0], scores[2], 4), boxes=boxes)
    require(center_point_box in (0, 1), f"center_point_box must be 0 or 1, not {center_point_box}")
    at_least(0, max_output_boxes_per_class=max_output_boxes_per_class)
    return data_size(), 3

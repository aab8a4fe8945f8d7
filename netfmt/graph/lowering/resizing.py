"""Resizing, one axis at a time, as weighted sums of gathered slices."""

from netfmt import functions as F
from netfmt.graph.build.arithmetic import where
from netfmt.graph.build.constants import constant
from netfmt.graph.build.layout import placed
from netfmt.graph.dims import Shape, require_fixed
from netfmt.graph.lowering.registry import Sizes, decomposes
from netfmt.graph.resampling import ROUNDINGS, cubic_taps, interpolate_places, linear_taps, resize_places
from netfmt.graph.variable import Variable
from netfmt.model.tensors import Array


def _taken(x: Variable, axis: int, sources: Array) -> Variable:
    return F.gather(x, constant(sources.clip(0, int(x.shape[axis]) - 1)), axis)


def _blended(x: Variable, axis: int, taps: tuple[Array, Array]) -> Variable:
    terms = (_taken(x, axis, sources) * placed(constant(weights), axis, x.ndim) for sources, weights in zip(*taps))
    return F.add_n(*terms)


@decomposes("Interpolate", ignores="channel_last")
def interpolate(
    x: Variable, *, output_size: Sizes, mode: str, align_corners: bool, half_pixel: bool, half_pixel_for_nn: bool
) -> Variable:
    for axis, new in enumerate(output_size, x.ndim - len(output_size)):
        old = int(x.shape[axis])
        at = interpolate_places(old, new, mode, align_corners, half_pixel, half_pixel_for_nn)
        x = _taken(x, axis, at) if mode == "nearest" else _blended(x, axis, linear_taps(at, old))
    return x


@decomposes("ONNXResize")
def onnx_resize(
    x: Variable,
    *,
    roi: tuple[float, ...],
    scales: tuple[float, ...],
    sizes: Shape,
    mode: str,
    coordinate_transformation_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    nearest_mode: str,
) -> Variable:
    outside = []
    for axis, size in enumerate(F.onnx_resize(x, scales=scales, sizes=sizes).shape):
        if size == x.shape[axis] and (not scales or scales[axis] == 1):
            continue
        old, new = require_fixed((x.shape[axis], size))
        scale = scales[axis] if scales else new / old
        at = resize_places(coordinate_transformation_mode, old, new, scale, roi[axis :: x.ndim])
        if mode == "nearest":
            x = _taken(x, axis, ROUNDINGS[nearest_mode](at))
        else:
            taps = linear_taps(at, old) if mode == "linear" else cubic_taps(at, old, cubic_coeff_a, exclude_outside)
            x = _blended(x, axis, taps)
        if coordinate_transformation_mode == "tf_crop_and_resize":
            outside.append(placed(constant((at < 0) | (at > old - 1)), axis, x.ndim))
    for mask in outside:
        x = where(mask, extrapolation_value, x)
    return x

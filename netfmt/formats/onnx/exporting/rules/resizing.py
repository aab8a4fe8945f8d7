"""Interpolate and ONNXResize.

Each is first put as the place in the input that every output element reads. If a mode of ONNX's Resize reads the
same places, it is used. Otherwise they are gathered, one axis at a time.
"""

import itertools
from collections.abc import Callable, Mapping

import numpy as np

from netfmt.formats.onnx.exporting.steps import along, merged
from netfmt.formats.onnx.exporting.writer import OnnxWriter, Value, exports
from netfmt.graph.dims import Dim, require_fixed
from netfmt.graph.resampling import ROUNDINGS, cubic_taps, interpolate_places, linear_taps, resize_places
from netfmt.model.tensors import Array

_ONNX_MODES = ("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners")


@exports("Interpolate")
def interpolate(
    op: OnnxWriter,
    x: Value,
    *,
    output_size: tuple[Dim, ...],
    mode: str,
    align_corners: bool,
    half_pixel: bool,
    half_pixel_for_nn: bool,
) -> Value:
    places = {
        axis: interpolate_places(int(x.shape[axis]), new, mode, align_corners, half_pixel, half_pixel_for_nn)
        for axis, new in enumerate(require_fixed(output_size), x.ndim - len(output_size))
    }
    return _nearest(op, x, places) if mode == "nearest" else _linear(op, x, places)


@exports("ONNXResize", ignores="sizes")
def onnx_resize(
    op: OnnxWriter,
    x: Value,
    *,
    roi: tuple[float, ...],
    scales: tuple[float, ...],
    mode: str,
    coordinate_transformation_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    nearest_mode: str,
) -> Value:
    crops, places = coordinate_transformation_mode == "tf_crop_and_resize", {}
    for axis, (before, after) in enumerate(zip(x.shape, op.result_shape)):
        if scales[axis] != 1 if scales else before != after:  # nnabla leaves an axis alone at scale 1, cropped or not
            size, new = require_fixed((before, after))
            scale = scales[axis] if scales else new / size
            places[axis] = resize_places(coordinate_transformation_mode, size, new, scale, roi[axis :: x.ndim])
    if mode == "nearest":
        y = _nearest(op, x, {axis: ROUNDINGS[nearest_mode](at) for axis, at in places.items()})
    else:
        y = _linear(op, x, places) if mode == "linear" else _cubic(op, x, places, cubic_coeff_a, exclude_outside)
    for axis, at in places.items() if crops else ():
        if (outside := (at < 0) | (at > int(x.shape[axis]) - 1)).any():
            y = op.Where(outside.reshape(require_fixed(along(axis, x.ndim))), extrapolation_value, y)
    return y


def _nearest(op: OnnxWriter, x: Value, places: Mapping[int, Array]) -> Value:
    indices = {axis: _clipped(x, axis, at).astype(int) for axis, at in places.items()}
    for mode, rounding in itertools.product(_ONNX_MODES, ROUNDINGS):
        # Runtimes differ in precision, so the mode must be right in both.
        if all(
            np.array_equal(_clipped(x, axis, ROUNDINGS[rounding](_onnx_places(mode, x, axis, len(at), dtype))), at)
            for (axis, at), dtype in itertools.product(indices.items(), (np.float32, np.float64))
        ):
            return _resized(op, x, places, mode="nearest", coordinate_transformation_mode=mode, nearest_mode=rounding)
    for axis, at in indices.items():
        x = op.Gather(x, at, axis=axis)
    return x


def _linear(op: OnnxWriter, x: Value, places: Mapping[int, Array]) -> Value:
    places = {axis: _clipped(x, axis, at) for axis, at in places.items()}
    if mode := _mode_for(x, places, lambda axis, at: _clipped(x, axis, at)):
        return _resized(op, x, places, mode="linear", coordinate_transformation_mode=mode)
    return _blended(op, x, places, linear_taps)


def _cubic(op: OnnxWriter, x: Value, places: Mapping[int, Array], a: float, exclude_outside: int) -> Value:
    if min(places, default=0) == x.ndim - 2 and (mode := _mode_for(x, places, lambda axis, at: at)):
        cubic = {"mode": "cubic", "cubic_coeff_a": a, "exclude_outside": exclude_outside}
        return _resized(op, x, places, coordinate_transformation_mode=mode, **cubic)
    return _blended(op, x, places, lambda at, size: cubic_taps(at, size, a, exclude_outside))


def _clipped(x: Value, axis: int, places: Array) -> Array:
    return places.clip(0, int(x.shape[axis]) - 1)


def _onnx_places(mode: str, x: Value, axis: int, new: int, dtype: type = np.float64) -> Array:
    size = int(x.shape[axis])
    return np.arange(new, dtype=dtype) if new == size else resize_places(mode, size, new, new / size, dtype=dtype)


def _mode_for(x: Value, places: Mapping[int, Array], limited: Callable[[int, Array], Array]) -> str | None:
    for mode in _ONNX_MODES:
        pairs = ((limited(axis, _onnx_places(mode, x, axis, len(at))), at) for axis, at in places.items())
        if all(np.allclose(theirs, ours, rtol=1e-6, atol=1e-6) for theirs, ours in pairs):
            return mode
    return None


def _resized(op: OnnxWriter, x: Value, places: Mapping[int, Array], **attributes: object) -> Value:
    """Runtimes resize images and volumes, so other ranks take that form."""
    spatial = max(x.ndim - min(places, default=x.ndim), 2)
    images = merged(x, x.ndim - spatial - 1) if x.ndim > spatial else x.reshape((1,) * (spatial + 2 - x.ndim) + x.shape)
    sizes = {axis - x.ndim: len(at) for axis, at in places.items()}
    scales = [sizes[axis] / int(x.shape[axis]) if axis in sizes else 1.0 for axis in range(-images.ndim, 0)]
    absent = None if op.opset >= 13 else np.zeros(0, np.float32)
    if all(scale.is_integer() for scale in scales):
        y = op.Resize(images, absent, scales, **attributes)
    else:
        shape = [sizes.get(axis, dim) for axis, dim in enumerate(images.shape, -images.ndim)]
        y = op.Resize(images, absent, absent, shape, **attributes)
    return y if images is x else y.reshape(op.result_shape)


def _blended(
    op: OnnxWriter, x: Value, places: Mapping[int, Array], taps: Callable[[Array, int], tuple[Array, Array]]
) -> Value:
    """Weighted sums of the neighbours of every place."""
    y = x
    for axis, at in places.items():
        indices, weights = taps(at, int(x.shape[axis]))
        weights = weights.reshape(len(weights), *require_fixed(along(axis, x.ndim)))
        y = op.Sum(*(op.Gather(y, index.astype(int), axis=axis) * weight for index, weight in zip(indices, weights)))
    return y

"""Resize, and nnabla's Interpolate and ONNXResize.

Each of nnabla's is first put as the place in the input that every output element reads. If a mode of ONNX's Resize
reads the same places, it is used. Otherwise they are gathered, one axis at a time.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from netfmt.errors import UnsupportedError, option
from netfmt.formats.onnx.exporting.steps import along
from netfmt.formats.onnx.exporting.writer import NATIVE_IF, OnnxWriter, Value, exports
from netfmt.graph.dims import Dim, Shape, is_fixed, require_fixed, size_of, substitute, symbols_in
from netfmt.graph.resampling import ROUNDINGS, cubic_taps, interpolate_places, linear_taps, resize_places
from netfmt.graph.shapes.checks import replaced
from netfmt.graph.variable import Call
from netfmt.model.tensors import Array

_ONNX_MODES = ("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners")

# The values that a free size is tried at.
_TRIALS = (1, 2, 3, 7, 64, 509)

# For an axis: its old size, and the place that each new element reads. A free size has a pair for each trial.
Readings = Mapping[int, Sequence[tuple[int, Array]]]


def _tried(old: Dim, new: Dim) -> list[tuple[int, int]]:
    """The two sizes as numbers, at some values of their free sizes, with each of those in turn the larger."""
    symbols = symbols_in((old, new))
    values = ({size: n + at * sign for at, size in enumerate(symbols)} for n in _TRIALS for sign in (1, -1))
    pairs = dict.fromkeys(require_fixed(substitute((old, new), sizes)) for sizes in values)
    return [(a, b) for a, b in pairs if not symbols or min(a, b) > 0]


def _scales_give_shape(source: Shape, shape: Shape, scales: Sequence[float]) -> bool:
    return all(
        math.floor(np.float32(a) * np.float32(scale)) == b
        for old, new, scale in zip(source, shape, scales)
        for a, b in _tried(old, new)
    )


def _opset_needed(coordinates: str, antialias: bool) -> range:
    if coordinates == "tf_half_pixel_for_nn":
        return range(0 if antialias else 13)
    return range(19 if coordinates == "half_pixel_symmetric" else 18 if antialias else 11, 1000)


def _is_native_resize(call: Call, opset: int) -> bool:
    x, arguments = call.present_inputs[0], call.arguments
    return (
        opset in _opset_needed(arguments["coordinates"], arguments["antialias"])
        and _scales_give_shape(x.shape, arguments["shape"], arguments["scales"])
        and (x.dtype.name in ("float16", "float32", "int8", "uint8", "int32") or not is_fixed(x.shape[1:]))
    )


NATIVE_IF["Resize"] = _is_native_resize


@exports("Resize")
def resize(
    op: OnnxWriter,
    x: Value,
    *,
    shape: Shape,
    scales: Sequence[float],
    mode: str,
    coordinates: str,
    nearest_mode: str,
    cubic_coeff_a: float,
    exclude_outside: bool,
    antialias: bool,
    roi: Sequence[float],
    extrapolation_value: float,
) -> Value:
    if op.opset not in _opset_needed(coordinates, antialias):
        raise UnsupportedError(f"opset {op.opset} lacks this kind of Resize, so give another {option('opset')}")
    if not _scales_give_shape(x.shape, shape, scales):
        raise UnsupportedError("ONNX's Resize cannot take scales together with other sizes than they give")
    attributes: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": coordinates}
    if mode == "nearest":
        attributes["nearest_mode"] = nearest_mode
    if mode == "cubic":
        attributes["cubic_coeff_a"] = float(cubic_coeff_a)
    attributes |= {name: 1 for name, on in (("antialias", antialias), ("exclude_outside", exclude_outside)) if on}
    if coordinates != "tf_crop_and_resize":
        return _resized(op, x, shape, scales, (), **attributes)
    roi = roi or (0.0,) * x.ndim + (1.0,) * x.ndim
    return _resized(op, x, shape, scales, roi, extrapolation_value=float(extrapolation_value), **attributes)


def _resized(
    op: OnnxWriter, x: Value, shape: Shape, scales: Sequence[float], roi: Sequence[float], **attributes: Any
) -> Value:
    """Runtimes blend only the trailing axes of images and volumes, so any other axis is brought into that form."""
    axes = [
        axis
        for axis in range(x.ndim)
        if shape[axis] != x.shape[axis] or (scales and scales[axis] != 1) or (roi and roi[axis :: x.ndim] != (0, 1))
    ]
    ranks = (4, 5) if attributes["mode"] == "linear" else (4,)
    if attributes["mode"] == "nearest" or (x.ndim in ranks and min(axes, default=2) >= 2):
        return _resize_node(op, x, shape, scales, roi, attributes) if axes else x
    for axis in axes:
        old = (size_of(x.shape[:axis]), 1, x.shape[axis], size_of(x.shape[axis + 1 :]))
        region = roi and (0, 0, roi[axis], 0, 1, 1, roi[axis + x.ndim], 1)
        new, scale = replaced(old, 2, shape[axis]), scales and (1, 1, scales[axis], 1)
        x = _resize_node(op, x.reshape(old), new, scale, region, attributes).reshape(replaced(x.shape, axis, new[2]))
    return x


def _resize_node(
    op: OnnxWriter, x: Value, shape: Shape, scales: Sequence[float], roi: Sequence[float], attributes: Mapping[str, Any]
) -> Value:
    """Whole scales are written as such, so that no size has to be worked out at run time."""
    absent = None if op.opset >= 13 else np.zeros(0, np.float32)
    factors = [1 if new == old else new // old if old != 0 else 0 for old, new in zip(x.shape, shape)]
    if (
        not scales
        and is_fixed(factors)
        and all(n != 0 and old * n == new for old, n, new in zip(x.shape, factors, shape))
    ):
        scales = require_fixed(factors)
    region = np.array(roi, np.float32) if roi else absent
    if scales:
        return op.Resize(x, region, np.array(scales, np.float32), **attributes)
    return op.Resize(x, region, absent, shape, **attributes)


@exports("Interpolate")
def interpolate(
    op: OnnxWriter,
    x: Value,
    *,
    output_size: Shape,
    mode: str,
    align_corners: bool,
    half_pixel: bool,
    half_pixel_for_nn: bool,
) -> Value:
    flags = mode, align_corners, half_pixel, half_pixel_for_nn
    readings = {
        axis: [(a, interpolate_places(a, b, *flags)) for a, b in _tried(x.shape[axis], new)]
        for axis, new in enumerate(output_size, x.ndim - len(output_size))
    }
    if y := _by_onnx_mode(op, x, readings, mode):
        return y
    y = x
    for axis, tried in readings.items():
        old, new = x.shape[axis], op.result_shape[axis]
        if is_fixed((old, new)):
            y = _gathered(op, y, axis, x.ndim, *tried[0], linear_taps if mode == "linear" else None)
        else:
            y = _interpolated_at_run_time(op, y, axis, x.ndim, old, new, *flags)
    return y


def _interpolated_at_run_time(
    op: OnnxWriter, x: Value, axis: int, rank: int, old: Dim, new: Dim, mode: str, *flags: bool
) -> Value:
    """`interpolate_places` as nodes."""
    align_corners, half_pixel, half_pixel_for_nn = flags
    before, after = op.constant(old, np.float32), op.constant(new, np.float32)
    steps = op.Range(0, new, 1).astype(np.float32)
    if mode == "nearest" and half_pixel_for_nn:
        places = before / after * (steps + 0.5)
    else:
        stride = op.Where(after > 1, (before - align_corners) / (after - align_corners), 0)
        places = stride * (steps + 0.5) - 0.5 if half_pixel else stride * steps
    places = op.Clip(places, 0, before - 1)
    low = op.Floor(places)
    y = op.Gather(x, low.astype(np.int64), axis=axis)
    if mode == "nearest":
        return y
    weight = op.Reshape(places - low, along(axis, rank)).astype(x.dtype)
    return y * (1 - weight) + op.Gather(x, op.Min(low + 1, before - 1).astype(np.int64), axis=axis) * weight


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
    coordinates, shape = coordinate_transformation_mode, op.result_shape
    # nnabla leaves an axis alone at scale 1, cropped or not.
    axes = [axis for axis in range(x.ndim) if (scales[axis] != 1 if scales else x.shape[axis] != shape[axis])]
    kernel: dict[str, Any] = {"cubic_coeff_a": cubic_coeff_a, "exclude_outside": exclude_outside}
    is_free = not is_fixed(size for axis in axes for size in (x.shape[axis], shape[axis]))
    if is_free and coordinates in _ONNX_MODES:
        rest = {"nearest_mode": nearest_mode} if mode == "nearest" else kernel if mode == "cubic" else {}
        return _resized(op, x, shape, scales, (), mode=mode, coordinate_transformation_mode=coordinates, **rest)
    places, readings = {}, {}
    for axis in axes:
        old, new = require_fixed((x.shape[axis], shape[axis]))
        at = places[axis] = resize_places(
            coordinates, old, new, scales[axis] if scales else new / old, roi[axis :: x.ndim]
        )
        readings[axis] = [(old, ROUNDINGS[nearest_mode](at) if mode == "nearest" else at)]
    if not (y := _by_onnx_mode(op, x, readings, mode, **(kernel if mode == "cubic" else {}))):
        taps = {"linear": linear_taps, "cubic": lambda at, size: cubic_taps(at, size, cubic_coeff_a, exclude_outside)}
        y = x
        for axis, ((old, at),) in readings.items():
            y = _gathered(op, y, axis, x.ndim, old, at if mode == "cubic" else at.clip(0, old - 1), taps.get(mode))
    for axis, at in places.items() if coordinates == "tf_crop_and_resize" else ():
        if (outside := (at < 0) | (at > int(x.shape[axis]) - 1)).any():
            y = op.Where(outside.reshape(require_fixed(along(axis, x.ndim))), extrapolation_value, y)
    return y


def _by_onnx_mode(op: OnnxWriter, x: Value, readings: Readings, mode: str, **attributes: Any) -> Value | None:
    """A Resize that reads the same places, if there is one."""
    shape, tried = op.result_shape, [pair for pairs in readings.values() for pair in pairs]
    if x.dtype == np.float64:
        return None
    if mode == "nearest":  # at a ratio that no trial shows, a place could round the other way
        sizes = [(x.shape[axis], shape[axis]) for axis in readings]
        if not all(
            is_fixed(pair) or (is_fixed([n := pair[1] // pair[0]]) and pair[0] * n == pair[1]) for pair in sizes
        ):
            return None
    for coordinates, rounding in itertools.product(_ONNX_MODES, ROUNDINGS if mode == "nearest" else [""]):
        if all(_reads_alike(mode, coordinates, rounding, old, at) for old, at in tried):
            attributes |= {"nearest_mode": rounding} if rounding else {}
            return _resized(op, x, shape, (), (), mode=mode, coordinate_transformation_mode=coordinates, **attributes)
    return None


def _reads_alike(mode: str, coordinates: str, rounding: str, old: int, places: Array) -> bool:
    new = len(places)

    def in_onnx(dtype: type) -> Array:
        return (
            np.arange(new, dtype=dtype) if new == old else resize_places(coordinates, old, new, new / old, dtype=dtype)
        )

    def limited(at: Array) -> Array:
        return at if mode == "cubic" else at.clip(0, old - 1)

    if mode == "nearest":  # runtimes differ in precision, so the mode must be right in both
        theirs = (ROUNDINGS[rounding](in_onnx(dtype)) for dtype in (np.float32, np.float64))
        return all(np.array_equal(limited(at), limited(places)) for at in theirs)
    return np.allclose(limited(in_onnx(np.float64)), limited(places), rtol=1e-6, atol=1e-6)


def _gathered(
    op: OnnxWriter,
    x: Value,
    axis: int,
    rank: int,
    old: int,
    places: Array,
    taps: Callable[[Array, int], tuple[Array, Array]] | None,
) -> Value:
    """The elements at whole `places` or, with `taps`, weighted sums of their neighbours."""
    if taps is None:
        return op.Gather(x, places.astype(int), axis=axis)
    indices, weights = taps(places, old)
    weights = weights.reshape(len(weights), *require_fixed(along(axis, rank)))
    return op.Sum(*(op.Gather(x, index.astype(int), axis=axis) * weight for index, weight in zip(indices, weights)))

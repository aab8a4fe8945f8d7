"""Resize, and nnabla's Interpolate and ONNXResize.

Each of nnabla's is first put as the place in the input that every output element reads. If a mode of ONNX's Resize
reads the same places, it is used. Otherwise the function is decomposed.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from netfmt.errors import UnsupportedError, option
from netfmt.formats.onnx.exporting.writer import NATIVE_IF, OnnxValue, OnnxWriter, exports
from netfmt.graph.catalogue import spec_of
from netfmt.graph.dims import Dim, Shape, is_fixed, require_fixed, size_of, substitute, symbols_in
from netfmt.graph.resampling import ROUNDINGS, interpolate_places, resize_places
from netfmt.graph.shapes.checks import replaced
from netfmt.graph.variable import Call
from netfmt.model.tensors import Array

_ONNX_MODES = ("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners")

# The values that a free size is tried at.
_TRIALS = (1, 2, 3, 7, 64, 509)


def _tried(old: Dim, new: Dim) -> list[tuple[int, int]]:
    """The two sizes as numbers, at some values of their free sizes, with each of those in turn the larger."""
    symbols = symbols_in((old, new))
    values = ({size: n + at * sign for at, size in enumerate(symbols)} for n in _TRIALS for sign in (1, -1))
    pairs = dict.fromkeys(require_fixed(substitute((old, new), sizes)) for sizes in values)
    return [(a, b) for a, b in pairs if not symbols or min(a, b) > 0]


def _whole_factor(old: Dim, new: Dim) -> int:
    """The whole number that takes one size to the other, or 0 if there is none."""
    factor = 1 if new == old else new // old if old != 0 else 0
    return factor if isinstance(factor, int) and old * factor == new else 0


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
        and x.dtype.name in ("float16", "float32", "int8", "uint8", "int32")
    )


NATIVE_IF["Resize"] = _is_native_resize


@exports("Resize")
def resize(
    op: OnnxWriter,
    x: OnnxValue,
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
) -> OnnxValue:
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
    op: OnnxWriter, x: OnnxValue, shape: Shape, scales: Sequence[float], roi: Sequence[float], **attributes: Any
) -> OnnxValue:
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
    op: OnnxWriter,
    x: OnnxValue,
    shape: Shape,
    scales: Sequence[float],
    roi: Sequence[float],
    attributes: Mapping[str, Any],
) -> OnnxValue:
    """Whole scales are written as such, so that no size has to be worked out at run time."""
    absent = None if op.opset >= 13 else np.zeros(0, np.float32)
    if not scales and all(factors := [_whole_factor(old, new) for old, new in zip(x.shape, shape)]):
        scales = factors
    region = np.array(roi, np.float32) if roi else absent
    if scales:
        return op.Resize(x, region, np.array(scales, np.float32), **attributes)
    return op.Resize(x, region, absent, shape, **attributes)


def _interpolate_attributes(source: Shape, shape: Shape, arguments: Mapping[str, Any]) -> dict[str, Any] | None:
    flags = [arguments[name] for name in ("mode", "align_corners", "half_pixel", "half_pixel_for_nn")]
    sizes = list(zip(source, shape))[-len(arguments["output_size"]) :]
    if arguments["mode"] == "nearest" and not all(is_fixed(pair) or _whole_factor(*pair) for pair in sizes):
        return None  # at a ratio that no trial shows, a place could round the other way
    readings = [(old, interpolate_places(old, new, *flags)) for pair in sizes for old, new in _tried(*pair)]
    return _matching_attributes(arguments["mode"], readings)


def _onnx_resize_attributes(source: Shape, shape: Shape, arguments: Mapping[str, Any]) -> dict[str, Any] | None:
    mode, coordinates, scales = arguments["mode"], arguments["coordinate_transformation_mode"], arguments["scales"]
    if coordinates == "tf_crop_and_resize":
        return None
    readings = []
    for pair, scale in zip(zip(source, shape), scales or [None] * len(shape)):
        if scale != 1 if scales else pair[0] != pair[1]:
            if not is_fixed(pair) and not _whole_factor(*pair) and (scales or mode == "nearest"):
                return None
            for old, new in _tried(*pair):
                places = resize_places(coordinates, old, new, scale or new / old)
                readings.append((old, ROUNDINGS[arguments["nearest_mode"]](places) if mode == "nearest" else places))
    kernel = {name: arguments[name] for name in ("cubic_coeff_a", "exclude_outside") if mode == "cubic"}
    attributes = _matching_attributes(mode, readings)
    return attributes and attributes | kernel


def _add_nnabla_resizing(
    function_type: str, attributes_for: Callable[[Shape, Shape, Mapping[str, Any]], dict[str, Any] | None]
) -> None:
    def attributes_of(call: Call) -> dict[str, Any] | None:
        x = call.present_inputs[0]
        return None if x.dtype == np.float64 else attributes_for(x.shape, call.outputs[0].shape, call.arguments)

    NATIVE_IF[function_type] = lambda call, opset: attributes_of(call) is not None

    @exports(function_type, ignores=" ".join(spec_of(function_type).arguments))
    def resizing(op: OnnxWriter, x: OnnxValue) -> OnnxValue:
        return _resized(op, x, op.result_shape, (), (), **attributes_of(op.call) or {})


_add_nnabla_resizing("Interpolate", _interpolate_attributes)
_add_nnabla_resizing("ONNXResize", _onnx_resize_attributes)


def _matching_attributes(mode: str, readings: Sequence[tuple[int, Array]]) -> dict[str, Any] | None:
    """Those of a Resize that reads the same places. Each reading is an axis's old size, and where its outputs read."""
    for coordinates, rounding in itertools.product(_ONNX_MODES, ROUNDINGS if mode == "nearest" else [""]):
        if all(_reads_alike(mode, coordinates, rounding, old, places) for old, places in readings):
            attributes = {"mode": mode, "coordinate_transformation_mode": coordinates}
            return attributes | ({"nearest_mode": rounding} if rounding else {})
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

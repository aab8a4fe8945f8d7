"""Resize. Each axis is resampled by itself, unless one of nnabla's functions does the same to all of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from netfmt import functions as F
from netfmt.errors import ShapeError, UnsupportedError
from netfmt.formats.onnx.importing.dtypes import is_integer
from netfmt.formats.onnx.importing.node import Node, choice, imports
from netfmt.graph.build.arithmetic import matmul, where
from netfmt.graph.build.constants import check_table_size, constant
from netfmt.graph.build.indexing import take
from netfmt.graph.build.layout import along, move_axis
from netfmt.graph.dims import Dim
from netfmt.graph.shapes.checks import from_start
from netfmt.graph.variable import Variable
from netfmt.model.tensors import Array

Distance = TypeVar("Distance", Array, Variable)

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Axis:
    """An axis that goes from `size` to `length`. `start` and `end` are the region of interest."""

    index: int
    size: int
    length: int
    scale: float
    start: float = 0.0
    end: float = 1.0

    def sources(self, mode: str) -> Array:
        """Where each output lies in the input. In float32, as runtimes have it, since that decides the ties."""
        check_table_size(self.length)
        at, scale = np.arange(self.length, dtype=np.float32), np.float32(self.scale)
        last, centred = np.float32(self.size - 1), (at + 0.5) / scale - 0.5
        corners = at * last / np.float32(max(self.length - 1, 1))
        cropped = self.start * last + corners * (self.end - self.start)
        places = {
            "asymmetric": at / scale,
            "half_pixel": centred,
            "half_pixel_symmetric": centred + (self.size - self.length / self.scale) / 2,
            "pytorch_half_pixel": centred if self.length > 1 else at,
            "tf_half_pixel_for_nn": (at + 0.5) / scale,
            "align_corners": corners,
            "tf_crop_and_resize": cropped if self.length > 1 else at + (self.start + self.end) / 2 * last,
        }
        return choice("coordinate_transformation_mode", mode, places)


@imports(
    "Resize", "Upsample", limit="linear and cubic only on floats; align_corners needs scales that give whole sizes"
)
def resize(
    x: Variable,
    *,
    node: Node,
    roi: Sequence[float] = (),
    scales: Sequence[float] = (),
    sizes: Sequence[Dim] = (),
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Variable:
    coordinates = "asymmetric" if node.version < 11 else coordinate_transformation_mode
    crops = coordinates == "tf_crop_and_resize"
    resized = _resized_axes(x, axes or range(x.ndim), scales, sizes, roi if crops else (), keep_aspect_ratio_policy)
    if coordinates == "align_corners" and any(
        not math.isclose(a.size * a.scale, a.length, rel_tol=1e-6) for a in resized
    ):
        raise UnsupportedError(
            "runtimes disagree on align_corners where a scale gives no whole size. Export with sizes"
        )
    if mode != "nearest" and is_integer(node.dtype()):
        raise UnsupportedError("runtimes disagree on how to round interpolated integers")
    kernel = choice("mode", mode, {"nearest": None, "linear": _triangle, "cubic": lambda d: _cubic(d, cubic_coeff_a)})
    places = [axis.sources(coordinates) for axis in resized]
    if kernel is None:
        old = ["ceil" if axis.scale < 1 else "floor" for axis in resized]
        roundings = [choice("nearest_mode", name if node.version < 11 else nearest_mode, _ROUNDINGS) for name in old]
        x = _nearest(x, resized, [rounding(at) for rounding, at in zip(roundings, places)])
    elif mode == "linear" and not antialias and (native := _interpolated(x, resized, places)):
        x = native
    else:
        for axis, at in zip(resized, places):
            weights = _weights(axis, at, kernel, min(axis.scale, 1) if antialias else 1, bool(exclude_outside))
            x = move_axis(matmul(move_axis(x, axis.index, -1), constant(weights.T)), -1, axis.index)
    for axis, at in zip(resized, places):
        if crops and (outside := (at < 0) | (at > axis.size - 1)).any():
            x = where(along(constant(outside), axis.index, x.ndim), constant(extrapolation_value), x)
    return x


def _resized_axes(
    x: Variable, axes: Sequence[int], scales: Sequence[float], sizes: Sequence[Dim], roi: Sequence[float], policy: str
) -> list[_Axis]:
    """The axes that change."""
    axes = [from_start(axis, x.ndim) for axis in axes]
    if sizes:
        scales = [1.0 if new == x.shape[a] else int(new) / int(x.shape[a]) for a, new in zip(axes, sizes, strict=True)]
        if common := choice(
            "keep_aspect_ratio_policy", policy, {"stretch": None, "not_larger": min, "not_smaller": max}
        ):
            scales = [common(scales)] * len(axes)
    regions = list(zip(roi, roi[len(axes) :])) or [(0.0, 1.0)] * len(axes)
    resized = []
    for axis, scale, region in zip(axes, scales, regions, strict=True):
        if scale != 1 or region != (0, 1):
            size = int(x.shape[axis])
            length = int(size * scale + 0.5) if sizes else int(np.float32(size) * np.float32(scale))
            if length < 1:
                raise ShapeError(f"a scale of {scale} leaves nothing of an axis of size {size}")
            if region != (0, 1) and not sizes:
                raise UnsupportedError("runtimes disagree on the size that scales give to a region. Export with sizes")
            resized.append(_Axis(axis, size, length, scale, *region))
    return sorted(resized, key=lambda axis: axis.index)


def _nearest(x: Variable, resized: Sequence[_Axis], places: Sequence[Array]) -> Variable:
    picks = [np.clip(at, 0, axis.size - 1) for axis, at in zip(resized, places)]
    repeats = {a.index: a.length // a.size for a in resized}
    only_repeats = all(np.array_equal(p, np.arange(a.size).repeat(repeats[a.index])) for a, p in zip(resized, picks))
    if resized and only_repeats and x.ndim - resized[0].index <= min(3, x.ndim - 1):
        return F.unpooling(x, [repeats.get(axis, 1) for axis in range(resized[0].index, x.ndim)])
    for axis, pick in zip(resized, picks):
        x = take(x, constant(pick), axis.index)
    return x


def _interpolated(x: Variable, resized: Sequence[_Axis], places: Sequence[Array]) -> Variable | None:
    """nnabla's Interpolate, if one of its modes samples at the same places."""
    if not resized or resized[0].index < 2 or x.ndim > 5 or any(axis.length == 1 for axis in resized):
        return None
    lengths = {axis.index: axis.length for axis in resized}
    shape = [lengths.get(axis, x.shape[axis]) for axis in range(2, x.ndim)]
    whole = [_Axis(axis.index, axis.size, axis.length, axis.length / axis.size) for axis in resized]
    for mode in ("half_pixel", "align_corners", "asymmetric"):
        if all(np.allclose(axis.sources(mode), at, rtol=1e-6, atol=1e-6) for axis, at in zip(whole, places)):
            return F.interpolate(x, shape, "linear", mode == "align_corners", half_pixel=mode == "half_pixel")
    return None


def _weights(axis: _Axis, at: Array, kernel: Callable[[Array], Array], squeeze: float, inside_only: bool) -> Array:
    """What each input adds to each output. Past its ends the axis repeats its edge, unless `inside_only`."""
    reach = math.ceil(2 / squeeze)
    check_table_size(axis.length * (axis.size + 2 * reach))
    taps = np.floor(at).astype(int)[:, None] + np.arange(1 - reach, reach + 1)
    shares = kernel(np.abs(taps - at[:, None]) * squeeze)
    if inside_only:
        shares *= (taps >= 0) & (taps < axis.size)
    totals = shares.sum(axis=1, keepdims=True)
    weights = np.zeros((axis.length, axis.size))
    rows = np.arange(axis.length)[:, None]
    np.add.at(weights, (rows, taps.clip(0, axis.size - 1)), shares / np.where(totals, totals, 1))
    return weights


def _triangle(distance: Array) -> Array:
    return np.where(distance < 1, 1 - distance, 0)


def _cubic(distance: Array, a: float) -> Array:
    near, far = cubic_pieces(distance, a)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def cubic_pieces(distance: Distance, a: float) -> tuple[Distance, Distance]:
    """Keys's kernel, for distances up to 1 and for those from 1 to 2."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return near, far

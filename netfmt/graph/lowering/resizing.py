"""Resizing, one axis at a time, as weighted sums of gathered slices. A NaN so reaches only its neighbours."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netfmt import functions as F
from netfmt import limits
from netfmt.graph.build.arithmetic import where
from netfmt.graph.build.constants import constant, positions, size_as_value
from netfmt.graph.build.indexing import take
from netfmt.graph.build.layout import placed, reshape, with_rank
from netfmt.graph.dims import Dim, Shape, is_fixed
from netfmt.graph.lowering.registry import decomposes
from netfmt.graph.resampling import (
    TIE_TOLERANCE,
    Operand,
    interpolate_formula,
    interpolate_places,
    keys_cubic,
    resize_formula,
    triangle,
)
from netfmt.graph.variable import Variable


@dataclass(frozen=True)
class _Axis:
    """An axis that goes from `old` to `new` elements. Its tables are arrays, or Variables if a size is free.

    Each table has a column for each output, or one column for all.
    """

    index: int
    old: Dim
    new: Dim
    scale: float | None = None
    roi: Sequence[float] = ()

    @property
    def is_fixed(self) -> bool:
        return is_fixed((self.old, self.new))

    def table(self, values: Any) -> Operand:
        return np.array(values, np.float32, ndmin=2) if self.is_fixed else with_rank(constant(values), 2)

    def sizes(self) -> tuple[Operand, Operand, Operand]:
        """The number of each output, and the old and the new size."""
        if self.is_fixed:
            limits.spend("a table for resizing", bytes=8 * int(self.new))
            return self.table(np.arange(int(self.new))), self.table(self.old), self.table(self.new)
        steps, old, new = positions(self.new), size_as_value(self.old), size_as_value(self.new)
        return with_rank(steps, 2), with_rank(old, 2), with_rank(new, 2)

    def places(self, coordinates: str) -> Operand:
        steps, old, new = self.sizes()
        scale = new / old if self.scale is None else self.table(self.scale)
        return resize_formula(coordinates, steps, old, new, scale, self.roi)

    def floor(self, places: Operand) -> Operand:
        return np.floor(places) if self.is_fixed else F.floor(places)

    def inside(self, places: Operand) -> Operand:
        if self.is_fixed:
            return places.clip(0, self.old - 1)
        return F.minimum2(F.relu(places), with_rank(size_as_value(self.old - 1), 2))

    def nearest(self, places: Operand, rounding: str, tolerance: float = 0.0) -> Operand:
        below = self.floor(places)
        fraction = places - below
        if rounding == "round_prefer_ceil":
            below = below + (fraction - 0.5 >= -tolerance)
        elif rounding != "floor":
            below = below + (fraction > 0 if rounding == "ceil" else fraction - 0.5 > tolerance)
        return self.inside(below)

    def gather(self, x: Variable, indices: Operand) -> Variable:
        """With the rows of the table on an axis of their own, if there are several."""
        indices = _variable(indices)
        return take(x, reshape(indices, [self.new]) if indices.shape[0] == 1 else indices, self.index, from_end=False)

    def blend(
        self,
        x: Variable,
        places: Operand,
        kernel: Callable[[Operand], Operand],
        radius: int,
        stretch: float = 1.0,
        exclude_outside: bool = False,
    ) -> Variable:
        """Past its ends the axis repeats its edge, unless `exclude_outside`. `stretch` widens the kernel."""
        reach = math.ceil(radius * stretch)
        limits.spend("a table for resizing", bytes=32 * reach * (int(self.new) if self.is_fixed else 1))
        neighbours = self.floor(places) + self.table(np.arange(1 - reach, reach + 1)[:, None])
        indices, weights = self.inside(neighbours), kernel(abs(neighbours - places) / stretch)
        if exclude_outside:
            weights = weights * (abs(indices - neighbours) < 1)
        if exclude_outside or stretch != 1:
            total = weights.sum(0, keepdims=True) if self.is_fixed else F.sum(weights, 0, keepdims=True)
            weights = weights / (total + (abs(total) <= 0))  # all are outside far beyond a crop
        return F.sum(self.gather(x, indices) * placed(_variable(weights), self.index, x.ndim + 1), self.index)


def _variable(table: Operand) -> Variable:
    return table if isinstance(table, Variable) else constant(table)


@decomposes("Interpolate", ignores="channel_last")
def interpolate(
    x: Variable, *, output_size: Shape, mode: str, align_corners: bool, half_pixel: bool, half_pixel_for_nn: bool
) -> Variable:
    for index, new in enumerate(output_size, x.ndim - len(output_size)):
        axis = _Axis(index, x.shape[index], new)
        places = axis.inside(interpolate_formula(*axis.sizes(), mode, align_corners, half_pixel, half_pixel_for_nn))
        x = axis.gather(x, axis.floor(places)) if mode == "nearest" else axis.blend(x, places, triangle, 1)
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
    axes = _axes(x, F.onnx_resize(x, scales=scales, sizes=sizes).shape, scales, roi)
    changed = [axis for axis in axes if _is_scaled(axis)]  # nnabla leaves an axis alone at scale 1, cropped or not
    places = {axis: axis.places(coordinate_transformation_mode) for axis in changed}
    if mode == "nearest":
        y = _picked(x, {axis: axis.nearest(at, nearest_mode) for axis, at in places.items()})
    else:
        y = _blended(x, places, mode, cubic_coeff_a, bool(exclude_outside), antialias=False)
    return _extrapolated(y, places, coordinate_transformation_mode, extrapolation_value)


@decomposes("Resize")
def resize(
    x: Variable,
    *,
    shape: Shape,
    scales: tuple[float, ...],
    mode: str,
    coordinates: str,
    nearest_mode: str,
    cubic_coeff_a: float,
    exclude_outside: bool,
    antialias: bool,
    roi: tuple[float, ...],
    extrapolation_value: float,
) -> Variable:
    axes = _axes(x, shape, scales, roi if coordinates == "tf_crop_and_resize" else ())
    changed = [axis for axis in axes if _is_scaled(axis) or axis.roi not in ((), (0, 1))]
    if not changed:
        return x
    if mode == "nearest" and (y := _as_unpooling(x, changed, coordinates, nearest_mode)):
        return y
    places = {axis: axis.places(coordinates) for axis in changed}
    if mode == "nearest":
        y = _picked(x, {axis: axis.nearest(at, nearest_mode, TIE_TOLERANCE) for axis, at in places.items()})
    elif mode != "linear" or antialias or not (y := _as_interpolate(x, places)):
        y = _blended(x, places, mode, cubic_coeff_a, exclude_outside, antialias)
    return _extrapolated(y, places, coordinates, extrapolation_value)


def _axes(x: Variable, shape: Shape, scales: Sequence[float], roi: tuple[float, ...]) -> list[_Axis]:
    return [
        _Axis(index, old, new, scales[index] if scales else None, roi[index :: x.ndim])
        for index, (old, new) in enumerate(zip(x.shape, shape))
    ]


def _is_scaled(axis: _Axis) -> bool:
    return axis.old != axis.new or axis.scale not in (None, 1)


def _picked(x: Variable, picks: Mapping[_Axis, Operand]) -> Variable:
    for axis, indices in picks.items():
        x = axis.gather(x, indices)
    return x


def _blended(
    x: Variable, places: Mapping[_Axis, Operand], mode: str, a: float, exclude_outside: bool, antialias: bool
) -> Variable:
    for axis, at in places.items():
        stretch = max(1 / (axis.scale or int(axis.new) / int(axis.old)), 1) if antialias else 1
        if mode == "cubic":
            x = axis.blend(x, at, functools.partial(keys_cubic, a=a), 2, stretch, exclude_outside)
        elif stretch == 1:
            x = axis.blend(x, axis.inside(at), triangle, 1)
        else:
            x = axis.blend(x, at, triangle, 1, stretch, exclude_outside)
    return x


def _extrapolated(y: Variable, places: Mapping[_Axis, Operand], coordinates: str, value: float) -> Variable:
    for axis, at in places.items() if coordinates == "tf_crop_and_resize" else ():
        outside = abs(axis.inside(at) - at) > 0
        if not axis.is_fixed or outside.any():
            y = where(placed(reshape(_variable(outside), [axis.new]), axis.index, y.ndim), value, y)
    return y


def _as_unpooling(x: Variable, changed: Sequence[_Axis], coordinates: str, rounding: str) -> Variable | None:
    """nnabla's Unpooling, if each element is only repeated."""
    first, factors = changed[0].index, {axis.index: axis.new // axis.old for axis in changed}
    if x.dtype.kind != "f" or x.ndim - first > min(3, x.ndim - 1) or coordinates == "tf_crop_and_resize":
        return None
    for axis in changed:
        factor = factors[axis.index]
        if not isinstance(factor, int) or axis.old * factor != axis.new:
            return None
        if not axis.is_fixed and (coordinates == "align_corners" or axis.scale not in (None, factor)):
            return None
        # At a whole scale the pattern repeats, so three elements show it for a free size.
        sample = axis if axis.is_fixed else _Axis(axis.index, 3, 3 * factor)
        picks = sample.nearest(sample.places(coordinates), rounding, TIE_TOLERANCE)
        if not np.array_equal(picks[0], np.arange(int(sample.new)) // factor):
            return None
    return F.unpooling(x, [int(factors.get(index, 1)) for index in range(first, x.ndim)])


def _as_interpolate(x: Variable, places: Mapping[_Axis, Operand]) -> Variable | None:
    """nnabla's linear Interpolate, if one of its forms reads the same places."""
    spatial = [_Axis(index, size, size) for index, size in enumerate(x.shape)][2:]
    wanted = {axis.index: axis for axis in (*spatial, *places)}
    if x.dtype.kind != "f" or x.ndim > 5 or min(wanted) < 2 or not all(axis.is_fixed for axis in wanted.values()):
        return None

    def agrees(axis: _Axis, align_corners: bool, half_pixel: bool) -> bool:
        theirs = interpolate_places(int(axis.old), int(axis.new), "linear", align_corners, half_pixel, False)
        ours = axis.inside(places[axis])[0] if axis in places else np.arange(int(axis.new))
        return np.allclose(theirs, ours, rtol=1e-6, atol=1e-6)

    for align_corners, half_pixel in (False, False), (False, True), (True, False):
        if all(agrees(axis, align_corners, half_pixel) for axis in wanted.values()):
            return F.interpolate(x, [int(axis.new) for axis in wanted.values()], "linear", align_corners, half_pixel)
    return None

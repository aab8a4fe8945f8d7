"""Where each element of a resized axis reads its input, and with what weights.

Places are float32, as in nnabla and ONNX Runtime, because that decides the ties. The formulas take arrays where the
sizes are numbers, and Variables where they are free.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netfmt import limits
from netfmt.model.tensors import Array

# Arrays and NumPy numbers, or else Variables of one rank.
Operand = Any

COORDINATE_MODES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
# ONNX Runtime takes a place that is this near to a half for a tie. nnabla does not.
TIE_TOLERANCE = 1e-6

ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "round_prefer_floor": lambda places: np.ceil(places.astype(float) - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places.astype(float) + 0.5),
    "ceil": np.ceil,
}


def interpolate_formula(
    steps: Operand, old: Operand, new: Operand, mode: str, align_corners: bool, half_pixel: bool, for_nn: bool
) -> Operand:
    """The places of Interpolate for the outputs `steps`, before they are rounded or brought inside the input."""
    if mode == "nearest" and for_nn:
        return old / new * (steps + 0.5)
    stride = (old - int(align_corners)) / (new - int(align_corners) + (new <= 1)) * (new > 1)
    return stride * (steps + 0.5) - 0.5 if half_pixel else stride * steps


def resize_formula(
    mode: str, steps: Operand, old: Operand, new: Operand, scale: Operand, roi: Sequence[float] = ()
) -> Operand:
    """The places of the outputs `steps`, by ONNX's `coordinate_transformation_mode`. They may lie outside the input."""
    last, is_single = old - 1, new <= 1
    if mode == "tf_crop_and_resize":
        start, end = map(np.float32, roi)
        return last * start + (steps * (end - start) + is_single * ((end - start) / 2)) * last / (new - 1 + is_single)
    if mode == "align_corners":
        return steps * last / (new - 1 + is_single)
    if mode in ("asymmetric", "tf_half_pixel_for_nn"):
        return (steps if mode == "asymmetric" else steps + 0.5) / scale
    centred = (steps + 0.5) / scale - 0.5
    if mode == "half_pixel_symmetric":
        return centred + (old - new / scale) / 2
    return centred * (new > 1) if mode == "pytorch_half_pixel" else centred


def triangle(distance: Operand) -> Operand:
    """The kernel of linear interpolation."""
    return (1 - distance) * (distance < 1)


def keys_cubic(distance: Operand, a: float) -> Operand:
    """The kernel of cubic interpolation."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return near * (distance <= 1) + far * (distance > 1) * (distance < 2)


def interpolate_places(
    old: int, new: int, mode: str, align_corners: bool, half_pixel: bool, half_pixel_for_nn: bool
) -> Array:
    """For Interpolate. They lie inside the input, and in "nearest" mode they are whole."""
    sizes = np.float32(old), np.float32(new)
    places: Array = interpolate_formula(_steps(new), *sizes, mode, align_corners, half_pixel, half_pixel_for_nn)
    return (np.floor(places) if mode == "nearest" else places).clip(0, old - 1)


def resize_places(
    mode: str, old: int, new: int, scale: float, roi: Sequence[float] = (), dtype: type = np.float32
) -> Array:
    """`resize_formula` for a whole axis."""
    places: Array = resize_formula(mode, _steps(new, dtype), dtype(old), dtype(new), dtype(scale), roi)
    return places


def _steps(count: int, dtype: type = np.float32) -> Array:
    limits.check("the size of a table for resizing", 4 * count, limits.FOLDED_CONSTANT_BYTES)
    return np.arange(count, dtype=dtype)

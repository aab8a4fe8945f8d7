"""Resize and Upsample."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from netfmt.errors import ShapeError, UnsupportedError
from netfmt.formats.onnx.importing.node import choice, imports
from netfmt.formats.onnx.importing.values import OnlyInOnnx
from netfmt.graph.build import images
from netfmt.graph.dims import Dim, Symbolic, SymbolicError, is_fixed
from netfmt.graph.resampling import COORDINATE_MODES, ROUNDINGS
from netfmt.graph.shapes.checks import from_start
from netfmt.graph.variable import Variable

_POLICIES = {"stretch": None, "not_larger": min, "not_smaller": max}
# A scale such as 0.6 stands for a fraction if the two give the same size on every axis up to this long.
_LONGEST_AXIS = 1 << 16


@imports("Resize", "Upsample", limit="not where runtimes disagree, as on a scale that leaves every size as it is")
def resize(
    x: Variable,
    *,
    version: int,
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
    coordinates = "asymmetric" if version < 11 else coordinate_transformation_mode
    choice("coordinate_transformation_mode", coordinates, dict.fromkeys(COORDINATE_MODES))
    choice("nearest_mode", nearest_mode, ROUNDINGS)
    choice("mode", mode, dict.fromkeys(("nearest", "linear", "cubic")))
    if not is_fixed((*scales, *roi)):
        raise SymbolicError("its scales or its region follow a size", (*scales, *roi))  # type: ignore[arg-type]
    if mode != "nearest" and x.dtype.kind != "f":
        raise OnlyInOnnx("runtimes disagree on how to round interpolated integers")

    axes = [from_start(axis, x.ndim) for axis in axes or range(x.ndim)]
    old = [x.shape[axis] for axis in axes]
    if not sizes:
        new = [_scaled_size(size, scale) for size, scale in zip(old, scales, strict=True)]
    elif common := choice("keep_aspect_ratio_policy", keep_aspect_ratio_policy, _POLICIES):
        scales = [common(int(after) / int(before) for before, after in zip(old, sizes, strict=True))] * len(axes)
        new = [int(int(size) * scales[0] + 0.5) for size in old]
    else:
        new, scales = list(sizes), ()
    shape = [dict(zip(axes, new, strict=True)).get(axis, size) for axis, size in enumerate(x.shape)]
    factors = [dict(zip(axes, scales)).get(axis, 1.0) for axis in range(x.ndim)] if scales else []
    regions = dict(zip(axes, zip(roi, roi[len(axes) :]))) if coordinates == "tf_crop_and_resize" else {}
    regions = {axis: region for axis, region in regions.items() if region != (0, 1)}
    _require_agreement(x, shape, factors, coordinates, list(regions), bool(sizes), bool(antialias))

    if version < 11 and mode == "nearest":  # these round up on an axis that shrinks, and down on any other
        for rounding, is_picked in ("ceil", np.less(factors, 1)), ("floor", np.greater(factors, 1)):
            if is_picked.any():
                step = [after if picked else before for before, after, picked in zip(x.shape, shape, is_picked)]
                some = np.where(is_picked, factors, 1).tolist()
                x = images.resize(x, step, mode, coordinates, scales=some, nearest_mode=rounding)
        return x
    bounds = [regions.get(axis, (0.0, 1.0))[end] for end in (0, 1) for axis in range(x.ndim)]
    return images.resize(
        x,
        shape,
        mode,
        coordinates,
        scales=factors,
        nearest_mode=nearest_mode,
        cubic_coeff_a=cubic_coeff_a,
        exclude_outside=bool(exclude_outside),
        antialias=bool(antialias),
        roi=bounds if coordinates == "tf_crop_and_resize" else (),
        extrapolation_value=extrapolation_value,
    )


def _scaled_size(size: Dim, scale: float) -> Dim:
    """The product is taken in float32, and rounded down."""
    if not isinstance(size, Symbolic):
        if (scaled := int(np.float32(size) * np.float32(scale))) < 1:
            raise ShapeError(f"a scale of {scale} leaves nothing of an axis of size {size}")
        return scaled
    fraction = Fraction(scale).limit_denominator(1024)
    if fraction != scale:
        lengths = np.arange(_LONGEST_AXIS)
        rounded = np.floor(lengths.astype(np.float32) * np.float32(scale))
        if (rounded != lengths * fraction.numerator // fraction.denominator).any():
            raise SymbolicError(f"no fraction gives the sizes that a scale of {scale:g} does", [size])
    return size * fraction.numerator // fraction.denominator


def _require_agreement(
    x: Variable,
    shape: Sequence[Dim],
    scales: Sequence[float],
    coordinates: str,
    cropped: Sequence[int],
    by_sizes: bool,
    antialias: bool,
) -> None:
    """Refuse what ONNX Runtime and the specification read differently."""
    stays = any(scale != 1 and before == after for before, after, scale in zip(x.shape, shape, scales))
    if stays and (antialias or tuple(shape) == x.shape):
        raise UnsupportedError(
            "a scale does not change its size. ONNX Runtime then copies the input, and the specification resamples it"
        )
    if cropped and not by_sizes:
        raise UnsupportedError("runtimes disagree on the size that scales give to a region. Export with sizes")
    if any(shape[axis] == x.shape[axis] for axis in cropped):
        raise UnsupportedError(
            "ONNX Runtime ignores the region on an axis that keeps its size, unlike the specification"
        )
    for before, after, scale in zip(x.shape, shape, scales) if coordinates == "align_corners" else ():
        if is_fixed([before]) and not np.isclose(int(before) * scale, int(after), rtol=1e-6, atol=0):
            raise UnsupportedError(
                "runtimes disagree on align_corners where a scale gives no whole size. Export with sizes"
            )

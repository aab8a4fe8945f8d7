"""What nnabla's Python API adds to the functions that a file can hold. `netfmt.functions` offers both."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, Protocol, overload

from netfmt.errors import UsageError, warn
from netfmt.graph.dims import Dim
from netfmt.graph.variable import Variable, apply

P = ParamSpec("P")


def clip_by_value(x: Variable, min: Variable | float, max: Variable | float) -> Variable:
    """`x`, raised to `min` and lowered to `max`."""
    return _bounded("Minimum", _bounded("Maximum", x, min), max)


def clip_by_norm(x: Variable, clip_norm: Variable | float, axis: int | Sequence[int] | None = None) -> Variable:
    """`x`, scaled down where its L2 norm over `axis` is above `clip_norm`. `axis` defaults to all axes."""
    if not isinstance(clip_norm, Variable) and clip_norm <= 0:
        raise UsageError(f"clip_norm must be positive, not {clip_norm}")
    [squares] = apply("Sum", [x**2], {"axes": axis, "keep_dims": True})
    return x * clip_norm / _bounded("Maximum", squares**0.5, clip_norm)


def _bounded(kind: str, x: Variable, bound: Variable | float) -> Variable:
    if isinstance(bound, Variable):
        return apply(f"{kind}2", [x, bound], {})[0]
    if bound is None:
        raise UsageError("a bound is a Variable or a number, not None. For one bound, use maximum_scalar or its kin")
    return apply(f"{kind}Scalar", [x], {"val": bound})[0]


class Interpolate(Protocol[P]):
    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Variable: ...

    @overload
    def __call__(
        self,
        x: Variable,
        *,
        scale: Sequence[float] | None = None,
        output_size: Sequence[Dim] | None = None,
        mode: str = "linear",
        align_corners: bool = False,
        half_pixel: bool = False,
        half_pixel_for_nn: bool = False,
        channel_last: bool = False,
    ) -> Variable: ...


def with_scale(interpolate: Callable[P, Variable]) -> Interpolate[P]:
    """nnabla has two signatures for interpolate. A call with `scale=`, or without `mode`, fits only its wrapper's."""
    stored_form: Callable[..., Variable] = interpolate

    @functools.wraps(interpolate)
    def either_form(*args: Any, **given: Any) -> Variable:
        if len(args) > 1 or ("scale" not in given and {"output_size", "mode"} <= given.keys()):
            if len(args) < 2 and "align_corners" not in given:
                warn("interpolate takes align_corners=True here, but nnabla.functions takes False. Say which you mean")
            return stored_form(*args, **given)
        scale = given.pop("scale", None)
        if given.get("output_size") is None:
            given["output_size"] = _scaled(args[0] if args else given["x"], scale, given.get("channel_last", False))
        return stored_form(*args, **{"mode": "linear", "align_corners": False, **given})

    return either_form


def _scaled(x: Variable, scale: Sequence[float] | None, channel_last: bool) -> list[Dim]:
    sizes = x.shape[:-1] if channel_last else x.shape
    if not isinstance(scale, Sequence) or not 0 < len(scale) <= len(sizes):
        raise UsageError(f"interpolate needs output_size, or a scale for each resized axis, such as (2, 2): {scale=}")
    pairs = zip(sizes[-len(scale) :], scale)
    return [size * int(factor) if factor == int(factor) else math.floor(int(size) * factor) for size, factor in pairs]

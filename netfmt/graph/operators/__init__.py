"""The internal operators: what other frameworks mean, where no nnabla function says it.

They have no protobuf field, and are not in `netfmt.functions`. graph/build makes them, and graph/lowering rewrites each
in nnabla's functions for a target that lacks it. A definition takes the inputs, then canonical arguments as keywords,
and returns the shape and dtype of the result, or a list of those. Nothing is cast on the way in.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from netfmt.errors import ShapeError
from netfmt.graph.dims import Dim, Shape, ceil_divide, data_size, maximum
from netfmt.graph.dtypes import INT64, DType
from netfmt.graph.shapes.checks import agree, at_least, at_most, entries, expect, rank, replaced, require
from netfmt.graph.shapes.reductions import reduction


class Typed(Protocol):
    shape: Shape
    dtype: DType


TensorType = tuple[Shape, DType]
Definition = TypeVar("Definition", bound=Callable[..., TensorType | list[TensorType]])

OPERATORS: dict[str, Callable[..., TensorType | list[TensorType]]] = {}


def defines(*operator_types: str) -> Callable[[Definition], Definition]:
    def register(definition: Definition) -> Definition:
        OPERATORS.update(dict.fromkeys(operator_types, definition))
        return definition

    return register


@defines("Cast")
def cast(x: Typed, *, dtype: DType, lossless: bool) -> TensorType:
    """As in C: toward zero, wrapping, and to bool by `!= 0`. `lossless` says that the values are known to fit."""
    return x.shape, dtype


@defines("Size")
def size(*, size: Dim, dtype: DType) -> TensorType:
    """A size as a scalar."""
    return (), dtype


@defines("Range")
def range_(*, count: Dim, dtype: DType) -> TensorType:
    """0, 1, ... count - 1."""
    at_least(0, count=(count,))
    return (count,), dtype


@defines("Log1p", "Expm1", "ExactGELU", "Truncate", "RoundToEven")
def unary(x: Typed) -> TensorType:
    """ExactGELU is the one by erf, where nnabla's GELU is the approximation by tanh."""
    require(x.dtype.kind == "f", f"it takes floats, not {x.dtype}")
    return x.shape, x.dtype


@defines("Clip")
def clip(x: Typed, *, low: float, high: float) -> TensorType:
    """`x`, raised to `low` and then lowered to `high`."""
    return x.shape, x.dtype


@defines("ReduceMax", "ReduceMin")
def extreme(x: Typed, *, axes: tuple[int, ...], keep_dims: bool) -> TensorType:
    """At any magnitude, where nnabla's Max and Min stop at 1e8."""
    return reduction(x.shape, axes=axes, keep_dims=keep_dims), x.dtype


@defines("ArgMax", "ArgMin")
def position_of_extreme(x: Typed, *, axis: int, keep_dims: bool, last: bool) -> TensorType:
    """The position of the first extreme value, or of the last."""
    return reduction(x.shape, axes=(axis,), keep_dims=keep_dims), INT64


@defines("TopK")
def top_k(x: Typed, *, k: Dim, axis: int, descending: bool) -> list[TensorType]:
    """The first `k` values in sorted order, and their indices. Of equal values, the earlier comes first."""
    at_most("k", k, x.shape[axis])
    return [(replaced(x.shape, axis, k), dtype) for dtype in (x.dtype, INT64)]


@defines("Take")
def take(x: Typed, indices: Typed, *, axis: int, from_end: bool) -> TensorType:
    """NumPy's take. The indices are whole numbers of any dtype. With `from_end`, they may be negative."""
    return replaced(x.shape, axis, *indices.shape), x.dtype


@defines("TakeAlong")
def take_along(x: Typed, indices: Typed, *, axis: int) -> TensorType:
    """NumPy's take_along_axis with no broadcasting. The indices are whole numbers from 0, of any dtype."""
    rank("indices", indices.shape, len(x.shape))
    return indices.shape, x.dtype


@dataclass(frozen=True)
class Window:
    """How a kernel slides along one axis, at every size of that axis.

    `overhang` is room past the padding, which no average counts: ceil mode is one. With `same`, the padding is instead
    what gives `ceil(size / stride)` places, and its odd element goes to the "upper" or the "lower" end.
    """

    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    overhang: int = 0
    same: str = ""

    def __post_init__(self) -> None:
        if min(self.kernel, self.stride, self.dilation) < 1:
            raise ShapeError("kernel, stride and dilation must be at least 1")

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def in_ceil_mode(self) -> "Window":
        """As in ONNX and PyTorch: the count rounds up, unless the last place would start in the padding."""
        return dataclasses.replace(self, overhang=max(min(self.stride, self.span - self.after) - 1, 0))

    def padding(self, size: Dim) -> tuple[Dim, Dim]:
        """What goes before and after an axis of `size`, without the overhang."""
        if not self.same:
            return self.before, self.after
        total = maximum((ceil_divide(size, self.stride) - 1) * self.stride + self.span - size, 0)
        less, more = total // 2, total - total // 2
        return (less, more) if self.same == "upper" else (more, less)

    def count(self, size: Dim) -> Dim:
        """The number of places on an axis of `size`."""
        if self.same:
            return ceil_divide(size, self.stride)
        return (size + self.before + self.after + self.overhang - self.span) // self.stride + 1

    def at(self, size: Dim) -> "Window":
        """The plainest window that is the same on an axis of `size`: no `same`, and no more overhang than is used."""
        window, (before, after) = self, self.padding(size)
        if self.same and isinstance(before, int) and isinstance(after, int):
            window = dataclasses.replace(self, before=before, after=after, same="")
        if self.overhang and isinstance(size, int):
            missing = (self.count(size) - 1) * self.stride + self.span - (before + size + after)
            window = dataclasses.replace(window, overhang=max(int(missing), 0))
        return window

    def is_even(self, size: Dim) -> bool:
        """Whether padding both ends by `before` gives the same places."""
        even_count = (size + 2 * self.before - self.span) // self.stride + 1
        return not self.same and self.before >= 0 and self.count(size) == even_count


def _places(x: Typed, windows: tuple[Window, ...]) -> Shape:
    require(len(x.shape) == len(windows) + 2, f"a kernel of {len(windows)} axes does not fit")
    counts = tuple(window.count(size) for window, size in zip(windows, x.shape[2:]))
    at_least(1, **{"each output size": counts})
    return counts


@defines("Pool")
def pool(x: Typed, *, reduction: str, windows: tuple[Window, ...], count_padding: bool) -> TensorType:
    """The "max", "sum" or "average" of each window over (batch, channels, *space). Only averages count padding."""
    return (*x.shape[:2], *_places(x, windows)), x.dtype


@defines("PaddedConvolution")
def padded_convolution(
    x: Typed, weight: Typed, bias: Typed | None, *, windows: tuple[Window, ...], group: int
) -> TensorType:
    """Convolution of (batch, channels, *space), where the padding is uneven or follows the size."""
    places = _places(x, windows)
    rank("weight", weight.shape, len(x.shape))
    agree("the channels of x and of the weight", x.shape[1], weight.shape[1] * group)
    expect(weight.shape[:1], bias=bias.shape if bias else None)
    return (x.shape[0], weight.shape[0], *places), x.dtype


@defines("Resize")
def resize(x: Typed, *, shape: Shape, scales: tuple[float, ...], **_: Any) -> TensorType:
    """ONNX's Resize to `shape`. Places come from `scales`, one for each axis, or from the sizes if there are none.

    The other arguments are ONNX's: mode, coordinates (its coordinate_transformation_mode), nearest_mode, cubic_coeff_a,
    exclude_outside, antialias, roi (for every axis, or empty) and extrapolation_value.
    """
    entries(len(x.shape), shape=shape, scales=scales or shape)
    at_least(0, shape=shape)
    return shape, x.dtype


@defines("Quantize")
def quantize(x: Typed, scale: Typed, zero_point: Typed, *, axis: int) -> TensorType:
    """`x / scale` rounded to even, plus the zero point, saturated to its dtype. Both are scalars, or on `axis`."""
    return x.shape, zero_point.dtype


@defines("Dequantize")
def dequantize(x: Typed, scale: Typed, zero_point: Typed, *, axis: int) -> TensorType:
    """`(x - zero_point) * scale`. Both are scalars, or lie along `axis`."""
    return x.shape, scale.dtype


@defines("Suppress")
def suppress(
    boxes: Typed, scores: Typed, *, most: Dim, iou_threshold: float, score_threshold: float | None, centred: bool
) -> TensorType:
    """ONNX's NonMaxSuppression: a row of (image, class, box) for each box that is kept, `most` for each class."""
    rank("scores", scores.shape, 3)
    expect((scores.shape[0], scores.shape[2], 4), boxes=boxes.shape)
    return (data_size(), 3), INT64

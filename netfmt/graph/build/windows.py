"""Convolution and pooling over any number of axes, with uneven padding. Data is (batch, channels, *space)."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from netfmt import functions as F
from netfmt.errors import ShapeError
from netfmt.graph.dims import fixed
from netfmt.graph.build.arithmetic import divide
from netfmt.graph.build.constants import check_table_size, constant
from netfmt.graph.build.indexing import take
from netfmt.graph.build.layout import along, pad, squeeze, unsqueeze
from netfmt.graph.build.ranking import largest
from netfmt.graph.variable import Variable
from netfmt.model.tensors import Array


@dataclass(frozen=True)
class Window:
    """How a kernel slides along one axis. `overhang` is room past the padding, which no average counts."""

    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    overhang: int = 0

    def __post_init__(self) -> None:
        if min(self.kernel, self.stride, self.dilation) < 1:
            raise ShapeError("kernel, stride and dilation must be at least 1")

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def margins(self) -> tuple[int, int]:
        return self.before, self.after + self.overhang

    def count(self, size: int) -> int:
        """The number of places on an axis of `size`."""
        return (size + sum(self.margins) - self.span) // self.stride + 1

    def reaching(self, size: int, count: int) -> "Window":
        """With the overhang that `count` places need, as in ceil mode."""
        missing = (count - 1) * self.stride + self.span - (self.before + size + self.after)
        return dataclasses.replace(self, overhang=max(missing, 0))

    def taps(self, size: int) -> Array:
        """For each place, the indices that the kernel reads. Those outside the axis are padding."""
        check_table_size(self.count(size) * self.kernel)
        starts = np.arange(self.count(size)) * self.stride - self.before
        return starts[:, None] + np.arange(self.kernel) * self.dilation

    def is_even(self, size: int) -> bool:
        """Whether padding both ends by `before` gives the same places."""
        return self.before >= 0 and self.count(size) == (size + 2 * self.before - self.span) // self.stride + 1


def convolution(
    x: Variable, weight: Variable, bias: Variable | None, windows: Sequence[Window], group: int = 1
) -> Variable:
    padding = [window.before for window in windows]
    if not all(window.is_even(size) for window, size in _by_axis(x, windows)):
        x, padding = pad(x, [window.margins for window in windows]), [0] * len(windows)
    strides, dilations = [window.stride for window in windows], [window.dilation for window in windows]
    return F.convolution(x, weight, bias, pad=padding, stride=strides, dilation=dilations, group=group)


def deconvolution(
    x: Variable, weight: Variable, bias: Variable | None, windows: Sequence[Window], group: int = 1
) -> Variable:
    """`before` and `after` are cut from the full result. Subtract any output padding from `after`."""
    strides, dilations = [window.stride for window in windows], [window.dilation for window in windows]
    layer = functools.partial(F.deconvolution, x, weight, stride=strides, dilation=dilations, group=group)
    if all(w.before >= 0 and 0 <= w.before - w.after < w.stride for w in windows):
        return layer(bias, pad=[w.before for w in windows], output_padding=[w.before - w.after for w in windows])
    y = pad(layer(), [(-window.before, -window.after) for window in windows])
    return y if bias is None else y + along(bias, 1, y.ndim)


def max_pool(x: Variable, windows: Sequence[Window]) -> Variable:
    return _pool(x, windows, F.max_pooling, lambda taps, axis: largest(taps, [axis], keepdims=False), -math.inf)


def sum_pool(x: Variable, windows: Sequence[Window]) -> Variable:
    return _pool(x, windows, F.sum_pooling, F.sum, 0.0)


def average_pool(x: Variable, windows: Sequence[Window], count_padding: bool) -> Variable:
    axes = _by_axis(x, windows)
    overhangs = any(window.overhang for window in windows)
    if _is_native(x, windows) and not (count_padding and overhangs):
        return _native(functools.partial(F.average_pooling, including_pad=count_padding), x, windows)
    counts = []
    for window, size in axes:
        low, high = (-window.before, size + window.after) if count_padding else (0, size)
        counts.append(((window.taps(size) >= low) & (window.taps(size) < high)).sum(axis=1))
    check_table_size(math.prod(map(len, counts)))
    return divide(sum_pool(x, windows), constant(functools.reduce(np.multiply.outer, counts)))


def _by_axis(x: Variable, windows: Sequence[Window]) -> list[tuple[Window, int]]:
    if x.ndim != len(windows) + 2:
        raise ShapeError(f"a kernel of {len(windows)} axes does not fit an input of shape {x.shape}")
    return list(zip(windows, fixed(x.shape[2:])))


def _is_native(x: Variable, windows: Sequence[Window]) -> bool:
    axes = _by_axis(x, windows)
    return len(axes) <= 3 and all(w.dilation == 1 and w.before < w.kernel and w.is_even(size) for w, size in axes)


def _native(pooling: Callable[..., Variable], x: Variable, windows: Sequence[Window]) -> Variable:
    if len(windows) == 1:  # nnabla pools two or three axes
        return squeeze(_native(pooling, unsqueeze(x, [2]), [Window(1), *windows]), [2])
    return pooling(x, [w.kernel for w in windows], [w.stride for w in windows], pad=[w.before for w in windows])


def _pool(
    x: Variable,
    windows: Sequence[Window],
    pooling: Callable[..., Variable],
    reduce: Callable[[Variable, int], Variable],
    neutral: float,
) -> Variable:
    if _is_native(x, windows):
        return _native(pooling, x, windows)
    x = pad(x, [window.margins for window in windows], value=neutral)
    windows = [Window(window.kernel, window.stride, window.dilation) for window in windows]
    if _is_native(x, windows):
        return _native(pooling, x, windows)
    for axis, (window, size) in enumerate(_by_axis(x, windows), 2):
        x = reduce(take(x, constant(window.taps(size)), axis), axis + 1)
    return x

"""Convolution and pooling over any number of axes, with any padding. Data is (batch, channels, *space).

Each is nnabla's own function where that means the same, and else an internal operator.
"""

import functools
from collections.abc import Sequence

import numpy as np

from netfmt import functions as F
from netfmt.errors import ShapeError
from netfmt.graph.build.arithmetic import add
from netfmt.graph.build.constants import check_table_size, constant, positions, size_as_value
from netfmt.graph.build.layout import along, pad
from netfmt.graph.dims import Dim
from netfmt.graph.operators import Window
from netfmt.graph.variable import Variable, apply


def convolution(
    x: Variable, weight: Variable, bias: Variable | None, windows: Sequence[Window], group: int = 1
) -> Variable:
    windows = _over(x, windows)
    if not all(window.is_even(size) for window, size in zip(windows, x.shape[2:])):
        return apply("PaddedConvolution", [x, weight, bias], {"windows": windows, "group": group})[0]
    strides, dilations = [window.stride for window in windows], [window.dilation for window in windows]
    padding = [window.before for window in windows]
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
    return _pool(x, "max", windows, count_padding=False)


def sum_pool(x: Variable, windows: Sequence[Window]) -> Variable:
    return _pool(x, "sum", windows, count_padding=False)


def average_pool(x: Variable, windows: Sequence[Window], count_padding: bool) -> Variable:
    return _pool(x, "average", windows, count_padding)


def _pool(x: Variable, reduction: str, windows: Sequence[Window], count_padding: bool) -> Variable:
    windows = _over(x, windows)
    if len(windows) > 1 and x.dtype.kind == "f" and fits_nnabla(x, windows, count_padding):
        return nnabla_pooling(x, reduction, windows, count_padding)
    return apply("Pool", [x], {"reduction": reduction, "windows": windows, "count_padding": count_padding})[0]


def _over(x: Variable, windows: Sequence[Window]) -> tuple[Window, ...]:
    if x.ndim != len(windows) + 2:
        raise ShapeError(f"a kernel of {len(windows)} axes does not fit an input of shape {x.shape}")
    return tuple(window.at(size) for window, size in zip(windows, x.shape[2:]))


def fits_nnabla(x: Variable, windows: Sequence[Window], count_padding: bool) -> bool:
    """Whether nnabla's pooling has these windows, given two axes at least."""
    return len(windows) <= 3 and all(
        w.dilation == 1 and w.before < w.kernel and w.is_even(size) and not (count_padding and w.overhang)
        for w, size in zip(windows, x.shape[2:])
    )


def nnabla_pooling(x: Variable, reduction: str, windows: Sequence[Window], count_padding: bool) -> Variable:
    geometry = x, [w.kernel for w in windows], [w.stride for w in windows], True, [w.before for w in windows]
    if reduction == "average":
        return F.average_pooling(*geometry, including_pad=count_padding)
    return F.max_pooling(*geometry) if reduction == "max" else F.sum_pooling(*geometry)


def margins(x: Variable, windows: Sequence[Window]) -> list[tuple[Dim, Dim]]:
    """What to pad each spatial axis by, so that the windows need no padding of their own."""
    sides = (window.padding(size) for window, size in zip(windows, x.shape[2:]))
    return [(before, after + window.overhang) for window, (before, after) in zip(windows, sides)]


def taps(window: Window, size: Dim) -> Variable:
    """For each place, the indices that the kernel reads. Those outside the axis are padding."""
    count, before = window.count(size), window.padding(size)[0]
    offsets = np.arange(window.kernel) * window.dilation
    if isinstance(count, int) and isinstance(before, int):
        check_table_size(count, window.kernel)
        return constant(np.add.outer(np.arange(count) * window.stride - before, offsets))
    starts = add(positions(count) * window.stride, size_as_value(-before))
    return add(along(starts, 0, 2), constant(offsets))

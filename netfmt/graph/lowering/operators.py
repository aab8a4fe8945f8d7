"""The internal operators in nnabla's functions, as its CPU build runs them correctly.

There, Max never answers less than -1e8, nor Min more than 1e8, and sorts put ties in any order.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from netfmt import functions as F
from netfmt.errors import warn
from netfmt.graph.build.arithmetic import add, divide, multiply, round_to_even, subtract, where
from netfmt.graph.build.constants import check_table_size, constant, positions, size_as_value
from netfmt.graph.build.indexing import coordinates, from_zero, take
from netfmt.graph.build.layout import (
    along,
    move_axis,
    other_axes,
    pad,
    reshape,
    slice_axis,
    squeeze,
    transpose,
    unsqueeze,
    with_rank,
)
from netfmt.graph.build.ranking import argmax, largest
from netfmt.graph.build.windows import fits_nnabla, margins, nnabla_pooling, sum_pool, taps
from netfmt.graph.dims import Dim, Symbolic, evaluate, is_fixed, size_of, symbols_in
from netfmt.graph.dtypes import EXACT_INTEGERS, FLOAT32
from netfmt.graph.lowering.registry import Sizes, decomposes, with_gradient_of
from netfmt.graph.operators import Window
from netfmt.graph.shapes.checks import replaced
from netfmt.graph.variable import Variable, cast, stored_tensor


@decomposes("Size", ignores="dtype")
def count_size(*, size: Dim) -> Variable:
    def counted(dim: Symbolic) -> Variable | None:
        return F.sum(F.constant(1, (dim,)), axes=0) if symbols_in([dim]) == (dim,) else None

    def on_variables(operation: Callable[[Variable, Variable], Variable]) -> Callable[..., Variable]:
        return lambda *pair: operation(*(x if isinstance(x, Variable) else constant(x) for x in pair))

    operations = {"//": lambda a, b: F.floor(a / b), "min": F.minimum2, "max": F.maximum2}
    value = evaluate(size, counted, {name: on_variables(operation) for name, operation in operations.items()})
    return value if isinstance(value, Variable) else constant(value)


@decomposes("Range", ignores="dtype")
def count_up(*, count: Dim) -> Variable:
    return positions(count) if isinstance(count, int) else F.cumsum(F.constant(1, (count,)), axis=0, exclusive=True)


@decomposes("Log1p")
def log1p(x: Variable) -> Variable:
    """Near 0, where the sum would round the digits away, this is the Taylor series. So is Expm1."""
    is_small = abs(x) < 0.03
    near = where(is_small, x, 0)
    series = near * (1 - near * (1 / 2 - near * (1 / 3 - near * (1 / 4 - near * (1 / 5)))))
    return where(is_small, series, F.log(x + 1))


@decomposes("Expm1")
def expm1(x: Variable) -> Variable:
    is_small = abs(x) < 0.1
    near = where(is_small, x, 0)
    series = near * (1 + near * (1 / 2 + near * (1 / 6 + near * (1 / 24 + near * (1 / 120)))))
    return where(is_small, series, F.exp(x) - 1)


@decomposes("ExactGELU")
def exact_gelu(x: Variable) -> Variable:
    return x * (F.erf(x / math.sqrt(2)) + 1) * 0.5


@decomposes("Truncate")
def truncate(x: Variable) -> Variable:
    return F.where(x < 0, F.ceil(x), F.floor(x))


@decomposes("RoundToEven")
def round_halves_to_even(x: Variable) -> Variable:
    return F.where(F.equal_scalar(x - F.floor(x), 0.5), F.round(x * 0.5) * 2, F.round(x))


@decomposes("Clip")
def clip(x: Variable, *, low: float, high: float) -> Variable:
    raised = x if low == -math.inf else F.maximum_scalar(x, low)
    return raised if high == math.inf else F.minimum_scalar(raised, high)


@decomposes("ReduceMax")
def reduce_max(x: Variable, *, axes: Sizes, keep_dims: bool) -> Variable:
    kept = other_axes(x, axes)
    shape = [1 if axis in axes else dim for axis, dim in enumerate(x.shape) if keep_dims or axis in kept]
    rows = transpose(x, [*kept, *axes])
    rows = reshape(rows, (*(rows.shape[: len(kept)] or (1,)), size_of(rows.shape[len(kept) :])))
    return reshape(F.top_k_data(rows, 1, base_axis=rows.ndim - 1), shape)


@decomposes("ReduceMin")
def reduce_min(x: Variable, *, axes: Sizes, keep_dims: bool) -> Variable:
    return -largest(-x, axes, keep_dims)


@decomposes("ArgMax")
def position_of_largest(x: Variable, *, axis: int, keep_dims: bool, last: bool) -> Variable:
    if last:
        first = cast(argmax(F.flip(x, axis), axis, keep_dims), FLOAT32, lossless=True)
        return add(-1 - first, size_as_value(x.shape[axis]))
    index: Variable = F.max(F.equal(x, largest(x, [axis], keepdims=True)), axis, keep_dims, only_index=True)
    return index


@decomposes("ArgMin")
def position_of_smallest(x: Variable, *, axis: int, keep_dims: bool, last: bool) -> Variable:
    return argmax(-x, axis, keep_dims, last)


@decomposes("TopK")
def top_k(x: Variable, *, k: Dim, axis: int, descending: bool) -> tuple[Variable, Variable]:
    rows = move_axis(-x if descending else x, axis, -1)
    size, shape = rows.shape[-1], (*rows.shape[:-1], k)
    rows = with_rank(rows, 2)
    values = slice_axis(F.sort(rows), -1, 0, k)
    if isinstance(size, Symbolic):  # with twice the room, rounding at a huge size can reorder only equal values
        rows = add(multiply(F.searchsorted(values, rows), size_as_value(2 * size)), positions(size))
    elif (int(k) + 1) * size <= EXACT_INTEGERS:
        rows = add(F.searchsorted(values, rows) * size, positions(size))
    else:
        warn(f"among the top {k:,} of {size:,} values, equal ones may be listed in another order")
    indices = slice_axis(F.sort(rows, only_index=True), -1, 0, k)
    values = -values if descending else values
    return move_axis(reshape(values, shape), -1, axis), move_axis(reshape(indices, shape), -1, axis)


@decomposes("Take")
def gather(x: Variable, indices: Variable, *, axis: int, from_end: bool) -> Variable:
    shape = replaced(x.shape, axis, *indices.shape)
    indices = with_rank(from_zero(indices, x.shape[axis]) if from_end else indices, 1)
    is_table = axis == 0 and x.ndim == 2 and stored_tensor(x) is not None
    return reshape(F.embed(indices, x) if is_table else F.gather(x, indices, axis), shape)


@decomposes("TakeAlong")
def gather_along(x: Variable, indices: Variable, *, axis: int) -> Variable:
    return F.gather_nd(x, coordinates(indices, axis))


@decomposes("PaddedConvolution")
def padded_convolution(
    x: Variable, weight: Variable, bias: Variable | None, *, windows: Sequence[Window], group: int
) -> Variable:
    strides, dilations = [window.stride for window in windows], [window.dilation for window in windows]
    return F.convolution(pad(x, margins(x, windows)), weight, bias, stride=strides, dilation=dilations, group=group)


@decomposes("Pool")
def pool(x: Variable, *, reduction: str, windows: Sequence[Window], count_padding: bool) -> Variable:
    windows = [window.at(size) for window, size in zip(windows, x.shape[2:])]
    if fits_nnabla(x, windows, count_padding):
        return _in_two_or_three_axes(x, reduction, windows, count_padding)
    if reduction == "average":
        return divide(sum_pool(x, windows), _window_sizes(x, windows, count_padding))
    x = pad(x, margins(x, windows), value=-math.inf if reduction == "max" else 0.0)
    windows = [Window(window.kernel, window.stride, window.dilation) for window in windows]
    if fits_nnabla(x, windows, count_padding):
        return _in_two_or_three_axes(x, reduction, windows, count_padding)
    for axis, window in enumerate(windows, 2):
        read = take(x, taps(window, x.shape[axis]), axis, from_end=False)
        x = largest(read, [axis + 1], keepdims=False) if reduction == "max" else F.sum(read, axis + 1)
    return x


def _in_two_or_three_axes(x: Variable, reduction: str, windows: Sequence[Window], count_padding: bool) -> Variable:
    if len(windows) == 1:
        return squeeze(nnabla_pooling(unsqueeze(x, [2]), reduction, [Window(1), *windows], count_padding), [2])
    return nnabla_pooling(x, reduction, windows, count_padding)


def _window_sizes(x: Variable, windows: Sequence[Window], count_padding: bool) -> Variable:
    """How many values each window averages, in a shape that broadcasts."""
    counts = []
    for axis, (window, size) in enumerate(zip(windows, x.shape[2:]), 2):
        before, after = window.padding(size)
        low, high = (0, before + size + after) if count_padding else (before, before + size)
        if is_fixed([size]):
            check_table_size(int(window.count(size)), window.kernel)
            places = np.add.outer(np.arange(int(window.count(size))) * window.stride, np.arange(window.span))
            places = places[:, :: window.dilation]
            counts.append(along(constant(((places >= int(low)) & (places < int(high))).sum(axis=1)), axis, x.ndim))
        else:
            read = add(taps(window, size), size_as_value(before))
            inside = (subtract(read, size_as_value(low)) >= 0) * (subtract(read, size_as_value(high)) < 0)
            counts.append(along(F.sum(inside, 1), axis, x.ndim))
    return functools.reduce(multiply, counts)


def _per_channel(x: Variable, values: Variable, axis: int) -> Variable:
    return values if values.size == 1 else along(values, axis, x.ndim)


@decomposes("Quantize")
def quantize(x: Variable, scale: Variable, zero_point: Variable, *, axis: int, training: bool) -> Variable:
    bounds = np.iinfo(zero_point.dtype)
    zero = cast(_per_channel(x, zero_point, axis), x.dtype)
    scaled = divide(x, _per_channel(x, scale, axis))
    rounded = with_gradient_of(scaled, round_to_even(scaled)) if training else round_to_even(scaled)
    return reshape(F.clip_by_value(add(rounded, zero), bounds.min, bounds.max), x.shape)


@decomposes("Dequantize")
def dequantize(x: Variable, scale: Variable, zero_point: Variable, *, axis: int) -> Variable:
    centred = subtract(cast(x, scale.dtype), cast(_per_channel(x, zero_point, axis), scale.dtype))
    return reshape(multiply(centred, _per_channel(x, scale, axis)), x.shape)

"""The functions that have no kernel, in terms of those that have one.

The runtime can neither compare nor branch. So a comparison is the sign of a difference, and a choice is a minimum and a
maximum against infinities. Both are exact for every number, but do not treat NaN as the source does.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from netfmt import functions as F
from netfmt.errors import UnsupportedError
from netfmt.graph.build import arithmetic
from netfmt.graph.build.constants import check_table_size, constant, known_values
from netfmt.graph.build.layout import (
    along,
    concatenate,
    move_axis,
    other_axes,
    placed,
    reshape,
    slice_axis,
    transpose,
    with_rank,
)
from netfmt.graph.build.ranking import largest, smallest
from netfmt.graph.dims import Shape, require_fixed, size_of
from netfmt.graph.resampling import interpolate_places
from netfmt.graph.rules import RuleBook
from netfmt.graph.shapes.checks import replaced
from netfmt.graph.variable import Variable, parameter
from netfmt.model.tensors import Array

Sizes = tuple[int, ...]

# A rule gives None where the kernel takes the function as it is.
REWRITES = rewrites = RuleBook(ignores="inplace")

# A gather that needs more slices than this is a product with a matrix instead.
_MOST_SLICES = 4
_LARGEST_FLOAT = float(np.finfo(np.float32).max)


def _around(x: Variable, axis: int) -> Variable:
    """`x` as (all before, the axis, all after)."""
    return reshape(x, (size_of(x.shape[:axis]), x.shape[axis], size_of(x.shape[axis + 1 :])))


@rewrites("Constant")
def stored_constant(*, val: float, shape: Shape) -> Variable:
    check_table_size(*require_fixed(shape))
    return parameter(np.full(require_fixed(shape), val, np.float32))


@rewrites("Identity")
@rewrites("Cast", ignores="dtype lossless")  # those that change a value went with the dtypes
def unchanged(x: Variable) -> Variable:
    return x


# Activations


@rewrites("ReLU6")
def relu6(x: Variable) -> Variable:
    return F.minimum_scalar(F.relu(x), 6)


@rewrites("HardTanh")
def hard_tanh(x: Variable) -> Variable:
    return arithmetic.clip(x, -1, 1)


@rewrites("SoftPlus")
def softplus(x: Variable, *, beta: float) -> Variable:
    x = arithmetic.scaled(x, beta)
    return arithmetic.scaled(F.relu(x) + F.log(F.exp(-abs(x)) + 1), 1 / beta if beta else math.inf)


@rewrites("SoftSign")
def softsign(x: Variable) -> Variable:
    return x / (abs(x) + 1)


@rewrites("LogSoftmax")
def log_softmax(x: Variable, *, axis: int) -> Variable:
    shifted = x - largest(x, [axis], keepdims=True)
    return shifted - F.log(F.sum(F.exp(shifted), axis, keepdims=True))


@rewrites("Erf", limit="within 1e-6")
def erf(x: Variable) -> Variable:
    """Formula 7.1.26 of Abramowitz and Stegun."""
    t = 1 / (abs(x) * 0.3275911 + 1)
    series = t * 1.061405429
    for coefficient in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
        series = (series + coefficient) * t
    return (1 - series * F.exp(-(x * x))) * F.sign(x, 0)


@rewrites("Cosh")
def cosh(x: Variable) -> Variable:
    half = F.exp(abs(x) - math.log(2))
    return half + 0.25 / half


@rewrites("Sinh")
def sinh(x: Variable) -> Variable:
    return F.tanh(x) * cosh(x)


@rewrites("BinaryTanh")
def binary_tanh(x: Variable) -> Variable:
    """Its kernel takes 0 as positive."""
    return F.sign(x, -1)


# Comparisons and choices


def _positive(x: Variable) -> Variable:
    return F.relu(F.sign(x, 0))


def _nonzero(x: Variable) -> Variable:
    return _positive(abs(x))


# Each takes a - b. That is NaN for two equal infinities, which `_positive` takes as it does 0.
_COMPARISONS: dict[str, Callable[[Variable], Variable]] = {
    "Greater": _positive,
    "Less": lambda difference: _positive(-difference),
    "GreaterEqual": lambda difference: 1 - _positive(-difference),
    "LessEqual": lambda difference: 1 - _positive(difference),
    "Equal": lambda difference: 1 - _nonzero(difference),
    "NotEqual": _nonzero,
}


def _add_comparison(function_type: str, decide: Callable[[Variable], Variable]) -> None:
    @rewrites(function_type, limit="not for NaN")
    def of_two(a: Variable, b: Variable) -> Variable:
        return decide(a - b)

    @rewrites(f"{function_type}Scalar", limit="not for NaN")
    def with_number(x: Variable, *, val: float) -> Variable:
        return decide(x - val if val else x)


for _comparison in _COMPARISONS.items():
    _add_comparison(*_comparison)


@rewrites("LogicalNot")
def logical_not(x: Variable) -> Variable:
    return 1 - _nonzero(x)


@rewrites("LogicalAnd")
def logical_and(a: Variable, b: Variable) -> Variable:
    return _positive(F.minimum2(abs(a), abs(b)))


@rewrites("LogicalOr")
def logical_or(a: Variable, b: Variable) -> Variable:
    return _positive(F.maximum2(abs(a), abs(b)))


@rewrites("IsInf")
def is_inf(x: Variable) -> Variable:
    return abs(x) > _LARGEST_FLOAT


@rewrites("Where", limit="not for NaN")
def where(condition: Variable, a: Variable, b: Variable) -> Variable:
    """A product with a mask would turn an infinity on the side that is not chosen into NaN."""
    gate = placed(F.sign(abs(condition), -1) * math.inf, 0, a.ndim)
    chosen = F.maximum2(F.minimum2(_unexpanded(a), gate), F.minimum2(_unexpanded(b), -gate))
    return broadcast(chosen, shape=a.shape)


def _unexpanded(x: Variable) -> Variable:
    """A constant without the axes along which it only repeats."""
    if (values := known_values(x)) is None or not values.size:
        return x
    for axis in range(values.ndim):
        first = values.take([0], axis)
        values = first if (values == first).all() else values
    return parameter(np.asarray(values, np.float32))


@rewrites("Floor")
def floor(x: Variable) -> Variable:
    nearest = F.round(x)
    return nearest - (nearest > x)


@rewrites("Ceil")
def ceil(x: Variable) -> Variable:
    nearest = F.round(x)
    return nearest + (x > nearest)


@rewrites("Truncate")
def truncate(x: Variable) -> Variable:
    return floor(abs(x)) * F.sign(x)


# Reductions


@rewrites("GlobalAveragePooling")
def global_average_pooling(x: Variable) -> Variable:
    return reshape(mean(x, axes=tuple(range(2, x.ndim)), keep_dims=True), (*x.shape[:2], 1, 1))


def _reduced_shape(x: Variable, axes: Sequence[int], keep_dims: bool) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape) if keep_dims or axis not in axes)


@rewrites("Mean")
def mean(x: Variable, *, axes: Sizes, keep_dims: bool) -> Variable:
    """Pooling, where it serves, is one function, and works in fixed point."""
    if x.ndim > 2 and axes == (x.ndim - 2, x.ndim - 1):
        return reshape(F.average_pooling(x, x.shape[-2:]), _reduced_shape(x, axes, keep_dims))
    count = int(size_of([x.shape[axis] for axis in axes]))
    return F.sum(x, axes, keep_dims) * (1 / count if count else math.nan) if axes else x


def _gathered(x: Variable, axes: Sizes) -> Variable:
    """`x` as (before, all of `axes`, after), with no Transpose if they are neighbours."""
    if axes and axes == tuple(range(axes[0], axes[-1] + 1)):
        parts = x.shape[: axes[0]], x.shape[axes[0] : axes[-1] + 1], x.shape[axes[-1] + 1 :]
        return reshape(x, [size_of(part) for part in parts])
    return reshape(transpose(x, [*other_axes(x, axes), *axes]), (-1, size_of([x.shape[axis] for axis in axes]), 1))


@rewrites("ReduceMax")
def reduce_max(x: Variable, *, axes: Sizes, keep_dims: bool) -> Variable:
    columns = _gathered(x, axes)
    return reshape(F.max_pooling(columns, (columns.shape[1], 1)), _reduced_shape(x, axes, keep_dims))


def _position_of_largest(x: Variable, axes: Sizes, keep_dims: bool, last: bool) -> Variable:
    columns = _gathered(x, axes)
    count = int(columns.shape[1])
    is_largest = columns >= largest(columns, [1], keepdims=True)
    ranks = np.arange(count) if last else np.arange(count)[::-1]
    best = largest(is_largest * along(constant(ranks), 1, 3), [1], keepdims=True)
    return reshape(best if last else count - 1 - best, _reduced_shape(x, axes, keep_dims))


@rewrites("ArgMax")
def argmax(x: Variable, *, axis: int, keep_dims: bool, last: bool) -> Variable:
    return _position_of_largest(x, (axis,), keep_dims, last)


@rewrites("Max")
def maximum(x: Variable, *, axes: Sizes, keep_dims: bool, with_index: bool, only_index: bool) -> list[Variable]:
    results = [largest(x, axes, keep_dims), _position_of_largest(x, axes, keep_dims, last=False)]
    return results[1:] if only_index else results if with_index else results[:1]


@rewrites("Min")
def minimum(x: Variable, *, axes: Sizes, keep_dims: bool, with_index: bool, only_index: bool) -> list[Variable]:
    results = [smallest(x, axes, keep_dims), _position_of_largest(-x, axes, keep_dims, last=False)]
    return results[1:] if only_index else results if with_index else results[:1]


@rewrites("Prod")
def product(x: Variable, *, axes: Sizes, keep_dims: bool) -> Variable:
    columns = _gathered(x, axes)
    while (count := int(columns.shape[1])) > 1:
        even = F.pad(columns, (0, 1, 0, 0), constant_value=1) if count % 2 else columns
        columns = slice_axis(even, 1, 0, None, 2) * slice_axis(even, 1, 1, None, 2)
    return reshape(columns, _reduced_shape(x, axes, keep_dims))


# Moving values


@rewrites("Broadcast")
def broadcast(x: Variable, *, shape: Shape) -> Variable:
    """One axis at a time, so that the stored ones are few."""
    x = with_rank(x, len(shape))
    for axis, size in enumerate(require_fixed(shape)):
        if x.shape[axis] != size:
            check_table_size(size)
            x = x * along(constant(np.ones(size)), axis, x.ndim)
    return x


@rewrites("Tile")
def tile(x: Variable, *, reps: Sizes) -> Variable:
    rank = max(x.ndim, len(reps))
    sizes, counts = (1,) * (rank - x.ndim) + x.shape, (1,) * (rank - len(reps)) + reps
    apart = reshape(x, [size for each in sizes for size in (1, each)])
    copies = broadcast(apart, shape=tuple(size for pair in zip(counts, sizes) for size in pair))
    return reshape(copies, [count * size for count, size in zip(counts, sizes)])


@rewrites("Embed", limit="multiplies by the whole table, which must be finite")
def embed(indices: Variable, table: Variable) -> Variable:
    return gather(table, indices, axis=0, batch_dims=0)


@rewrites("Gather", limit="no `batch_dims`; scattered indices multiply by a matrix, so the values must be finite")
def gather(x: Variable, indices: Variable, *, axis: int, batch_dims: int) -> Variable:
    if batch_dims:
        raise UnsupportedError("the runtime has no kernel for Gather, and netfmt no rewrite for its batch_dims")
    shape, size = replaced(x.shape, axis, *indices.shape), int(x.shape[axis])
    if (values := known_values(indices)) is not None:
        return reshape(taken(x, axis, values.astype(np.int64).ravel()), shape)
    check_table_size(size, int(indices.size))
    column = reshape(truncate(indices), (-1, 1))
    one_hot = F.relu(1 - abs(column - along(constant(np.arange(size)), 1, 2)))
    rows = F.affine(one_hot, reshape(transpose(_around(x, axis), (1, 0, 2)), (size, -1)))
    return reshape(transpose(reshape(rows, (indices.size, size_of(x.shape[:axis]), -1)), (1, 0, 2)), shape)


@rewrites("GatherNd", limit="the indices must be constant")
def gather_nd(x: Variable, indices: Variable) -> Variable:
    if (values := known_values(indices)) is None:
        raise UnsupportedError(
            "the runtime has no kernel for GatherNd, and netfmt rewrites it only at constant indices"
        )
    sizes = require_fixed(x.shape[: len(values)])
    flat = np.ravel_multi_index(tuple(values.astype(np.int64).reshape(len(sizes), -1)), sizes, mode="wrap")
    return reshape(
        taken(reshape(x, (math.prod(sizes), -1)), 0, np.asarray(flat)), indices.shape[1:] + x.shape[len(sizes) :]
    )


def taken(x: Variable, axis: int, indices: Array) -> Variable:
    """NumPy's take, at a vector of constant indices."""
    size = int(x.shape[axis])
    if not indices.size or indices.min() < 0 or indices.max() >= size:
        raise UnsupportedError(f"it has no index, or one outside an axis of size {size}")
    shape, columns = replaced(x.shape, axis, len(indices)), _around(x, axis)
    if (values := known_values(x)) is not None:
        check_table_size(*require_fixed(shape))
        return parameter(values.take(indices, axis), x.name)
    times = len(indices) // size
    if times > 1 and np.array_equal(indices, np.arange(size).repeat(times)):
        return reshape(F.unpooling(columns, (times, 1)), shape)
    if runs := _runs(indices.tolist()):
        parts = [_run_of(columns, *run) for run in runs]
        return reshape(concatenate(parts, 1), shape)
    check_table_size(size, len(indices))
    return _times_matrix(_finite(x), axis, np.arange(size)[:, None] == indices)


def _finite(x: Variable) -> Variable:
    """In a product with a matrix, 0 times an infinity would spoil a whole row."""
    return arithmetic.clip(x, -_LARGEST_FLOAT, _LARGEST_FLOAT)


def _times_matrix(x: Variable, axis: int, matrix: Array) -> Variable:
    rows = F.affine(move_axis(_around(x, axis), 1, 2), constant(matrix), base_axis=2)
    return reshape(move_axis(rows, 2, 1), replaced(x.shape, axis, matrix.shape[1]))


@rewrites("Interpolate", ignores="channel_last")
def enlarged(
    x: Variable, *, output_size: Sizes, mode: str, align_corners: bool, half_pixel: bool, half_pixel_for_nn: bool
) -> Variable:
    """Only linear enlargements come here. Gathering both neighbours of each place would take twice the RAM."""
    x = _finite(x)
    for axis, new in enumerate(output_size, x.ndim - len(output_size)):
        if (old := int(x.shape[axis])) != new:
            check_table_size(old, new)
            places = interpolate_places(old, new, mode, align_corners, half_pixel, half_pixel_for_nn)
            x = _times_matrix(x, axis, np.maximum(1 - abs(np.arange(old)[:, None] - places), 0))
    return x


def _runs(indices: list[int]) -> list[tuple[int, int, int]]:
    """The (start, step, count) of each evenly spaced run. Empty if there are too many."""
    runs: list[tuple[int, int, int]] = []
    for index in indices:
        start, step, count = runs[-1] if runs else (0, 0, 0)
        if count == 1 or (count and index == start + step * count):
            runs[-1] = start, index - start if count == 1 else step, count + 1
        elif len(runs) == _MOST_SLICES:
            return []
        else:
            runs.append((index, 1, 1))
    return runs


def _run_of(columns: Variable, start: int, step: int, count: int) -> Variable:
    if not step:
        return F.unpooling(slice_axis(columns, 1, start, start + 1), (count, 1))
    last = start + step * (count - 1)
    part = slice_axis(columns, 1, min(start, last), max(start, last) + 1, abs(step))
    return part if step > 0 else F.flip(part, [1])

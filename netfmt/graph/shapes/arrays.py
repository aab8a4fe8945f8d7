"""Functions that make, join, cut and rearrange arrays."""

import math

import numpy as np

from netfmt import limits
from netfmt.graph.dims import OPEN, Dim, Shape, ceil_divide, is_fixed, maximum, minimum, size_of, substitute, symbols_in
from netfmt.graph.dtypes import EXACT_INTEGERS
from netfmt.graph.shapes.checks import (
    agree,
    around,
    at_least,
    at_most,
    common,
    entries,
    least_rank,
    rank,
    replaced,
    require,
    stretches,
)
from netfmt.graph.shapes.elementwise import all_alike
from netfmt.graph.shapes.registry import shape_of


@shape_of("Constant")
def constant(*, shape: Shape, **_: object) -> Shape:
    return shape


@shape_of("Arange")
def arange(*, start: float, stop: float, step: float) -> Shape:
    """nnabla counts by adding `step` in float32, so rounding can add or drop the last value."""
    with np.errstate(all="ignore"):
        first, end, stride = np.array([start, stop, step], np.float32) * np.float32(math.copysign(1, step))
        estimate = (end - first) / stride
        require(stride > 0 and estimate <= EXACT_INTEGERS, f"cannot count from {start} to {stop} in steps of {step}")
        steps = np.full(2 * int(max(estimate, 0)) + 2, stride)
        steps[0] = first
        values = steps.cumsum()
    require(values[-1] >= end, f"a step of {step} is too small for float32 to reach {stop}")
    return (int(np.count_nonzero(values < end)),)


@shape_of("Linspace")
def linspace(*, num: int, **_: object) -> Shape:
    return (num,)


@shape_of("Shape")
def shape_vector(x: Shape, *, start: int, end: int) -> Shape:
    require(start >= -len(x) and x[start : end or None], f"there are no axes from {start} to {end or 'the end'}")
    return (len(x[start : end or None]),)


@shape_of("Concatenate")
def concatenate(x: Shape, *others: Shape, axis: int) -> Shape:
    for other in others:
        rank("each input", other, len(x))
        rest = common(replaced(x, axis), replaced(other, axis), f"the inputs may differ only on axis {axis}")
        x = (*rest[:axis], x[axis] + other[axis], *rest[axis:])
    return x


@shape_of("Split")
def split(x: Shape, *, axis: int) -> list[Shape]:
    require(0 < int(x[axis]) <= limits.UNROLLED_NODES, f"cannot split into {x[axis]} outputs")
    return [replaced(x, axis)] * int(x[axis])


@shape_of("Stack")
def stack(*inputs: Shape, axis: int) -> Shape:
    x = all_alike(*inputs)
    return (*x[:axis], len(inputs), *x[axis:])


def slice_length(dim: Dim, start: Dim, stop: Dim, step: int) -> Dim:
    if (start, stop, step) == (0, OPEN, 1):
        return dim
    if is_fixed((dim, start, stop)):
        return len(range(int(dim))[int(start) : None if stop == OPEN else int(stop) : step])
    first, last = _from_start(start, dim), _from_start(stop, dim)
    if step > 0:
        extent = (dim if stop == OPEN else minimum(last, dim)) - maximum(first, 0)
    else:
        extent = minimum(first, dim - 1) - (-1 if stop == OPEN else maximum(last, -1))
    return ceil_divide(maximum(extent, 0), abs(step))


def _from_start(bound: Dim, dim: Dim) -> Dim:
    """A bound whose sign depends on the sizes, such as `length - 3`, has the sign that it takes when they are large."""
    (at_large_sizes,) = substitute([bound], dict.fromkeys(symbols_in([bound]), OPEN))
    return bound + dim if at_large_sizes < 0 else bound


@shape_of("Slice")
def sliced(x: Shape, *, start: Shape, stop: Shape, step: tuple[int, ...]) -> Shape:
    return tuple(map(slice_length, x, start, stop, step))


@shape_of("Pad")
def pad(x: Shape, *, pad_width: Shape, **_: object) -> Shape:
    require(len(pad_width) % 2 == 0, "pad_width needs two entries for each padded axis")
    at_least(0, pad_width=pad_width)
    leading, sizes, _channel = around(x, len(pad_width) // 2)
    return (*leading, *(size + (a + b) for size, a, b in zip(sizes, pad_width[::2], pad_width[1::2])))


@shape_of("Transpose")
def transpose(x: Shape, *, axes: tuple[int, ...]) -> Shape:
    entries(len(x), axes=axes)
    return tuple(x[axis] for axis in axes)


@shape_of("Reshape")
def reshape(x: Shape, *, shape: Shape, **_: object) -> Shape:
    agree(f"the sizes of the input and of shape {shape}", size_of(x), size_of(shape))
    return shape


@shape_of("Broadcast")
def broadcast(x: Shape, *, shape: Shape) -> Shape:
    stretches(shape, x=(1,) * (len(shape) - len(x)) + x)
    return shape


@shape_of("BroadcastTo")
def broadcast_to(x: Shape, y: Shape, *, axis: int) -> Shape:
    least_rank("x", x, max(len(y), axis + 1))
    first = len(x) - len(y) if axis < 0 else axis
    common(y, x[first : first + len(y)], f"y must match x from axis {first} on")
    return x


@shape_of("Tile")
def tile(x: Shape, *, reps: Shape) -> Shape:
    at_least(1, reps=reps)
    padded = ((1,) * (len(reps) - len(x)) + x, (1,) * (len(x) - len(reps)) + reps)
    return tuple(dim * count for dim, count in zip(*padded))


@shape_of("Shift")
def shift(x: Shape, *, shifts: Shape, **_: object) -> Shape:
    at_most("the number of shifts", len(shifts), len(x))
    return x


@shape_of("Meshgrid")
def meshgrid(*inputs: Shape, ij_indexing: bool) -> list[Shape]:
    for x in inputs:
        rank("each input", x, 1)
    sizes = tuple(size for (size,) in inputs)
    return [sizes if ij_indexing else sizes[:2][::-1] + sizes[2:]] * len(inputs)

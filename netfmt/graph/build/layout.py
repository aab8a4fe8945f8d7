"""Moving values about. Work on constants is done at once, and a step that changes nothing adds no function."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from netfmt import functions as F
from netfmt.graph.build.constants import full, known_number, positions, precomputed
from netfmt.graph.dims import (
    Dim,
    Shape,
    always_at_least,
    equal_size,
    is_fixed,
    maximum,
    require_fixed,
    size_of,
)
from netfmt.graph.dtypes import FLOAT32
from netfmt.graph.shapes.checks import broadcast, from_start, replaced
from netfmt.graph.variable import Variable, apply, producer


def in_groups(x: Variable, axis: int, groups: int) -> Variable:
    """With an axis of channels split in two: the groups, and the channels of each."""
    return x.reshape((*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))


def reshape(x: Variable, shape: Sequence[Dim]) -> Variable:
    y = F.reshape(x, shape)
    if y.shape == x.shape:
        return x
    return precomputed(lambda values: values.reshape(require_fixed(y.shape)), x) or y


def as_matrix(x: Variable, axis: int) -> Variable:
    """The axes before `axis` as rows, and the others as columns."""
    return reshape(x, (size_of(x.shape[:axis]), size_of(x.shape[axis:])))


def squeeze(x: Variable, axes: Iterable[int]) -> Variable:
    dropped = {from_start(axis, x.ndim) for axis in axes}
    return reshape(x, [dim for axis, dim in enumerate(x.shape) if axis not in dropped])


def unsqueeze(x: Variable, axes: Sequence[int]) -> Variable:
    """`axes` count in the result."""
    shape = list(x.shape)
    for axis in sorted(from_start(axis, x.ndim + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return reshape(x, shape)


def with_rank(x: Variable, rank: int) -> Variable:
    """Leading axes of size 1 added."""
    return reshape(x, (1,) * (rank - x.ndim) + x.shape)


def along(x: Variable, axis: int, rank: int) -> Variable:
    """A vector laid along one of `rank` axes, ready to broadcast."""
    return reshape(x, replaced((1,) * rank, axis, x.size))


def placed(x: Variable, axis: int, rank: int) -> Variable:
    """`x` at `rank`, with its own axes from `axis` on."""
    return reshape(x, (1,) * axis + x.shape + (1,) * (rank - axis - x.ndim))


def positions_along(size: Dim, axis: int, rank: int, dtype: DTypeLike = FLOAT32) -> Variable:
    """0, 1, 2 and so on along one of `rank` axes."""
    return along(positions(size, dtype), axis, rank)


def other_axes(x: Variable, axes: Iterable[int]) -> list[int]:
    return sorted(set(range(x.ndim)) - set(axes))


def transpose(x: Variable, axes: Sequence[int]) -> Variable:
    """Merges with a Transpose before it, so that a chain of channel-last layers is transposed only at its ends."""
    order = [from_start(axis, x.ndim) for axis in axes]
    if order == list(range(x.ndim)):
        return x
    y = F.transpose(x, order)
    if (before := producer(x)) and before.type == "Transpose":
        source, merged = before.present_inputs[0], [before.arguments["axes"][axis] for axis in order]
        return source if merged == sorted(merged) else F.transpose(source, merged)
    return precomputed(lambda values: values.transpose(order), x, suffix="_transposed") or y


def move_axis(x: Variable, source: int, destination: int) -> Variable:
    order = list(range(x.ndim))
    order.insert(from_start(destination, x.ndim), order.pop(from_start(source, x.ndim)))
    return transpose(x, order)


def broadcast_shape(*shapes: Shape) -> Shape:
    """NumPy's rule."""
    result: Shape = (1,) * max(map(len, shapes), default=0)
    for shape in shapes:
        padded = (1,) * (len(result) - len(shape)) + shape
        result = broadcast(result, padded, f"shapes {' and '.join(map(str, shapes))} do not broadcast")
    return result


def expand(x: Variable, shape: Sequence[Dim]) -> Variable:
    """`x` broadcast with `shape`, by NumPy's rule."""
    target = broadcast_shape(x.shape, tuple(shape))
    if size_of(target) == x.size:
        return reshape(x, target)
    number = known_number(x)
    return F.broadcast(with_rank(x, len(target)), target) if number is None else full(target, number, x.dtype)


def slice_axis(x: Variable, axis: int, start: Dim | None, stop: Dim | None, step: int = 1) -> Variable:
    """Python's slice on one axis."""
    axis = from_start(axis, x.ndim)
    size = x.shape[axis]
    if start in (None, 0) and stop in (None, size) and step == 1:
        return x
    key = (*[slice(None)] * axis, slice(start, stop, step))
    y = x[key]
    folded = precomputed(lambda values: values[key], x, suffix="_part") if is_fixed((start, stop)) else None
    return folded or y


def split(x: Variable, axis: int, sizes: Sequence[Dim]) -> list[Variable]:
    bounds: list[Dim] = [0, *itertools.accumulate(sizes)]
    size = x.shape[from_start(axis, x.ndim)]
    equal_size(bounds[-1], size, f"parts of sizes {tuple(sizes)} do not fill an axis of size {size}")
    return [slice_axis(x, axis, start, stop) for start, stop in itertools.pairwise(bounds)]


def split_evenly(x: Variable, axis: int, count: int) -> list[Variable]:
    return split(x, axis, [x.shape[from_start(axis, x.ndim)] // count] * count)


def concatenate(parts: Sequence[Variable], axis: int) -> Variable:
    parts = [part for part in parts if 0 not in part.shape] or parts
    if len(parts) == 1:
        return parts[0]
    y = F.concatenate(*parts, axis=axis)
    return precomputed(lambda *arrays: np.concatenate(arrays, axis), *parts, suffix="_joined") or y


def stack(parts: Sequence[Variable], axis: int) -> Variable:
    return concatenate([unsqueeze(part, [axis]) for part in parts], axis)


def pad(x: Variable, widths: Sequence[tuple[Dim, Dim]], mode: str = "constant", value: float = 0.0) -> Variable:
    """Pad the last axes by (before, after). A negative width cuts."""
    for axis, (before, after) in enumerate(widths, x.ndim - len(widths)):
        stop = None if always_at_least(after, 0) else after if isinstance(after, int) else x.shape[axis] + after
        x = slice_axis(x, axis, maximum(-before, 0), stop)
    sides = [(maximum(before, 0), maximum(after, 0)) for before, after in widths]
    added = [width for pair in itertools.dropwhile(lambda pair: pair == (0, 0), sides) for width in pair]
    return apply("Pad", [x], {"pad_width": added, "mode": mode, "constant_value": value})[0] if added else x

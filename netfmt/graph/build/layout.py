"""Moving values about. Work on weights is done at once, and a step that changes nothing adds no function."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from netfmt import functions as F
from netfmt.errors import ShapeError
from netfmt.graph.dims import BATCH, Dim, Shape, Symbolic, fixed, follows_batch, size_of
from netfmt.graph.build.constants import known_number, positions, precomputed
from netfmt.graph.variable import Variable


def from_start(axis: int, rank: int) -> int:
    """An axis counted from 0."""
    if not -rank <= axis < rank:
        raise ShapeError(f"there is no axis {axis} among {rank}")
    return axis % rank


def replaced(shape: Shape, axis: int, *dims: Dim) -> Shape:
    """The shape with `dims` in the place of one axis."""
    axis = from_start(axis, len(shape))
    return (*shape[:axis], *dims, *shape[axis + 1 :])


def reshape(x: Variable, shape: Sequence[Dim]) -> Variable:
    y = F.reshape(x, shape)
    if y.shape == x.shape:
        return x
    return precomputed(lambda values: values.reshape(fixed(y.shape)), x) or y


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


def transpose(x: Variable, axes: Sequence[int]) -> Variable:
    order = [from_start(axis, x.ndim) for axis in axes]
    if order == list(range(x.ndim)):
        return x
    y = F.transpose(x, order)
    return precomputed(lambda values: values.transpose(order), x, suffix="_transposed") or y


def move_axis(x: Variable, source: int, destination: int) -> Variable:
    order = list(range(x.ndim))
    order.insert(from_start(destination, x.ndim), order.pop(from_start(source, x.ndim)))
    return transpose(x, order)


def broadcast_shape(*shapes: Shape) -> Shape:
    """NumPy's rule."""
    result: list[Dim] = []
    for dims in itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        sizes = set(dims) - {1} or {1}
        if len(sizes) > 1:
            fixed(sizes)  # a clash with the batch may go away once the batch is fixed
            raise ShapeError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
        result.insert(0, sizes.pop())
    return tuple(result)


def expand(x: Variable, shape: Sequence[Dim]) -> Variable:
    """`x` broadcast with `shape`, by NumPy's rule."""
    target = broadcast_shape(x.shape, tuple(shape))
    if size_of(target) == x.size:
        return reshape(x, target)
    number = known_number(x)
    return F.broadcast(with_rank(x, len(target)), target) if number is None else F.constant(number, target)


def slice_axis(x: Variable, axis: int, start: Dim | None, stop: Dim | None, step: int = 1) -> Variable:
    """Python's slice on one axis."""
    axis = from_start(axis, x.ndim)
    size = x.shape[axis]
    if start in (None, 0) and stop in (None, size) and step == 1:
        return x
    if isinstance(size, Symbolic) and (y := _slice_of_batch(x, axis, size.factor, start, stop, step)):
        return y
    key = (*[slice(None)] * axis, slice(start, stop, step))
    y = x[key]
    return precomputed(lambda values: values[key], x, suffix="_part") or y


def _slice_of_batch(
    x: Variable, axis: int, factor: int, start: Dim | None, stop: Dim | None, step: int
) -> Variable | None:
    """The slices of an axis of `factor` times the batch that have the same form at every batch."""

    def in_table(rows: Dim, columns: Dim, along: int, first: Dim | None, last: Dim | None) -> Variable:
        table = reshape(x, replaced(x.shape, axis, rows, columns))
        part = slice_axis(table, axis + along, first, last)
        return reshape(part, replaced(x.shape, axis, size_of(part.shape[axis : axis + 2])))

    if step == 1 and all(bound in (None, 0) or follows_batch(bound) for bound in (start, stop)):
        return in_table(factor, BATCH, 0, start and start // BATCH, stop and stop // BATCH)
    if step == -1 and start in (None, -1) and stop is None:
        return F.flip(x, [axis])
    if step > 1 and factor % step == 0 and (start or 0) in range(step) and stop in (None, x.shape[axis]):
        return in_table(x.shape[axis] // step, step, 1, start or 0, (start or 0) + 1)
    if step == 1 and start in (None, 0) and isinstance(stop, int) and 0 < stop <= factor:
        return F.gather(x, positions(stop), axis)
    return None


def split(x: Variable, axis: int, sizes: Sequence[Dim]) -> list[Variable]:
    bounds: list[Dim] = [0, *itertools.accumulate(sizes)]
    if bounds[-1] != x.shape[from_start(axis, x.ndim)]:
        raise ShapeError(f"parts of sizes {fixed(sizes)} do not fill an axis of size {int(x.shape[axis])}")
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


def pad(x: Variable, widths: Sequence[tuple[int, int]], mode: str = "constant", value: float = 0.0) -> Variable:
    """Pad the last axes by (before, after). A negative width cuts."""
    for axis, (before, after) in enumerate(widths, x.ndim - len(widths)):
        x = slice_axis(x, axis, max(-before, 0), after if after < 0 else None)
    added = list(itertools.dropwhile(lambda pair: max(pair) <= 0, widths))
    return F.pad(x, [max(width, 0) for pair in added for width in pair], mode, value) if added else x

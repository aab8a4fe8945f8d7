"""Reading and writing values at indices, which may be negative."""

import numpy as np

from netfmt import functions as F
from netfmt.errors import ShapeError
from netfmt.graph.dims import BATCH, Dim, Shape, Symbolic, is_fixed
from netfmt.graph.build.arithmetic import divide, multiply
from netfmt.graph.build.constants import constant, known_values, positions, size_as_value
from netfmt.graph.build.layout import (
    along,
    expand,
    from_start,
    move_axis,
    replaced,
    reshape,
    slice_axis,
    split,
    stack,
    with_rank,
)
from netfmt.graph.variable import Variable, stored_tensor


def from_zero(indices: Variable, size: Dim) -> Variable:
    """Indices into an axis of `size`, with the negative ones counted from its end."""
    values = known_values(indices)
    if values is not None and isinstance(size, int):
        if (outside := values[(values < -size) | (values >= size)]).size:
            raise ShapeError(f"index {outside[0]:.0f} is outside an axis of size {size}")
        return constant(values % size) if (values < 0).any() else indices
    return indices + multiply(indices < 0, size_as_value(size))


def take(x: Variable, indices: Variable, axis: int) -> Variable:
    """NumPy's take."""
    axis = from_start(axis, x.ndim)
    shape = replaced(x.shape, axis, *indices.shape)
    indices = from_zero(indices, x.shape[axis])
    values = known_values(indices)
    if values is not None and values.size and (np.diff(values.ravel()) == 1).all():
        return reshape(slice_axis(x, axis, int(values.min()), int(values.max()) + 1), shape)
    if axis == 0 and x.ndim == 2 and stored_tensor(x) is not None:
        return reshape(F.embed(with_rank(indices, 1), x), shape)
    return reshape(F.gather(x, with_rank(indices, 1), axis), shape)


def coordinates(indices: Variable, axis: int) -> Variable:
    """For each entry, its own position with its value in the place of `axis`, stacked on a new first axis."""
    axis = from_start(axis, indices.ndim)
    columns = [
        indices if other == axis else expand(along(positions(size), other, indices.ndim), indices.shape)
        for other, size in enumerate(indices.shape)
    ]
    return stack(columns, 0)


def take_along(x: Variable, indices: Variable, axis: int) -> Variable:
    """NumPy's take_along_axis, with no broadcasting."""
    return F.gather_nd(x, coordinates(indices, axis))


def scatter(values: Variable, places: Variable, shape: Shape, add: bool = False) -> Variable:
    """Zeros with `values` at `places`. ScatterNd can start from other values, but it overwrites them in place."""
    if is_fixed(shape) or (shape[0] == BATCH and is_fixed(shape[1:])):
        return F.scatter_nd(values, places, shape=shape, add=add)
    # A file can hold the batch only as the first entry of `shape`, so that axis needs a row of `places`, the first.
    axis, depth = next(axis for axis, dim in enumerate(shape) if isinstance(dim, Symbolic)), int(places.shape[0])
    added = range(places.ndim - 1, places.ndim + axis - depth)
    rows = [reshape(row, row.shape[1:] + (1,) * len(added)) for row in split(places, 0, [1] * depth)]
    outer = values.shape[: rows[0].ndim]
    rows += [along(positions(outer[other]), other, len(outer)) for other in added]
    # A multiple of the batch becomes two axes.
    factor, row, others = shape[axis] // BATCH, rows.pop(axis), replaced(shape, axis)
    sample = F.floor(divide(row, constant(int(factor))))
    places = stack([expand(each, outer) for each in (sample, row - sample * int(factor), *rows)], 0)
    table = F.scatter_nd(values, places, shape=(BATCH, factor, *others), add=add)
    return move_axis(reshape(table, (shape[axis], *others)), 0, axis)

"""Reading and writing values at indices, which may be negative."""

import numpy as np

from netfmt import functions as F
from netfmt.errors import ShapeError
from netfmt.graph.build.arithmetic import multiply
from netfmt.graph.build.constants import constant, known_values, positions, size_as_value
from netfmt.graph.build.layout import along, expand, reshape, slice_axis, stack
from netfmt.graph.dims import Dim, Shape
from netfmt.graph.shapes.checks import from_start, replaced
from netfmt.graph.variable import Variable, apply


def from_zero(indices: Variable, size: Dim) -> Variable:
    """Indices into an axis of `size`, with the negative ones counted from its end."""
    values = known_values(indices)
    if values is not None and isinstance(size, int):
        if (outside := values[(values < -size) | (values >= size)]).size:
            raise ShapeError(f"index {outside[0]:.0f} is outside an axis of size {size}")
        return constant(values % size, dtype=indices.dtype) if (values < 0).any() else indices
    return indices + multiply(indices < 0, size_as_value(size, indices.dtype))


def take(x: Variable, indices: Variable, axis: int, from_end: bool = True) -> Variable:
    """NumPy's take. Without `from_end`, no index is negative."""
    axis = from_start(axis, x.ndim)
    if (values := known_values(indices)) is not None:
        if isinstance(x.shape[axis], int):
            indices = from_zero(indices, x.shape[axis])
            values = values % max(int(x.shape[axis]), 1)
        from_end = bool((values < 0).any())
        if not from_end and values.size and (np.diff(values.ravel()) == 1).all():
            part = slice_axis(x, axis, int(values.min()), int(values.max()) + 1)
            if part.shape[axis] == values.size:
                return reshape(part, replaced(x.shape, axis, *indices.shape))
    return apply("Take", [x, indices], {"axis": axis, "from_end": from_end})[0]


def coordinates(indices: Variable, axis: int) -> Variable:
    """For each entry, its own position with its value in the place of `axis`, stacked on a new first axis."""
    axis = from_start(axis, indices.ndim)
    columns = [
        indices if other == axis else expand(along(positions(size, indices.dtype), other, indices.ndim), indices.shape)
        for other, size in enumerate(indices.shape)
    ]
    return stack(columns, 0)


def take_along(x: Variable, indices: Variable, axis: int) -> Variable:
    """NumPy's take_along_axis, with no broadcasting."""
    return apply("TakeAlong", [x, indices], {"axis": from_start(axis, x.ndim)})[0]


def scatter(values: Variable, places: Variable, shape: Shape, add: bool = False) -> Variable:
    """Zeros with `values` at `places`. ScatterNd can start from other values, but it overwrites them in place."""
    return F.scatter_nd(values, places, shape=shape, add=add)

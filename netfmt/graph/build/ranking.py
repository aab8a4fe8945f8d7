"""Extremes and their positions.

On a CPU, nnabla's Max never answers less than -1e8, nor Min more than 1e8, and its sorts put ties in any order.
"""

from collections.abc import Sequence

from netfmt import functions as F
from netfmt.errors import warn
from netfmt.graph.dims import Dim, Symbolic, size_of
from netfmt.graph.build.arithmetic import add, multiply
from netfmt.graph.build.constants import EXACT_INTEGERS, positions, size_as_value
from netfmt.graph.build.layout import from_start, move_axis, reshape, slice_axis, transpose, with_rank
from netfmt.graph.variable import Variable


def largest(x: Variable, axes: Sequence[int], keepdims: bool) -> Variable:
    reduced = sorted({from_start(axis, x.ndim) for axis in axes})
    kept = [axis for axis in range(x.ndim) if axis not in reduced]
    shape = [1 if axis in reduced else dim for axis, dim in enumerate(x.shape) if keepdims or axis in kept]
    rows = transpose(x, kept + reduced)
    rows = reshape(rows, (*(rows.shape[: len(kept)] or (1,)), size_of(rows.shape[len(kept) :])))
    return reshape(F.top_k_data(rows, 1, base_axis=rows.ndim - 1), shape)


def smallest(x: Variable, axes: Sequence[int], keepdims: bool) -> Variable:
    return -largest(-x, axes, keepdims)


def argmax(x: Variable, axis: int, keepdims: bool, last: bool = False) -> Variable:
    """The position of the first largest value, or of the last."""
    if last:
        return add(-1 - argmax(F.flip(x, axis), axis, keepdims), size_as_value(x.shape[axis]))
    index: Variable = F.max(F.equal(x, largest(x, [axis], keepdims=True)), axis, keepdims, only_index=True)
    return index


def top_k(x: Variable, k: Dim, axis: int, descending: bool = True) -> tuple[Variable, Variable]:
    """The first `k` values in sorted order, and their indices. Of equal values, the earlier comes first."""
    rows = move_axis(-x if descending else x, axis, -1)
    size, shape = rows.shape[-1], (*rows.shape[:-1], k)
    rows = with_rank(rows, 2)
    values = slice_axis(F.sort(rows), -1, 0, k)
    if isinstance(size, Symbolic):  # with twice the room, rounding at a huge batch can reorder only equal values
        rows = add(multiply(F.searchsorted(values, rows), size_as_value(2 * size)), positions(size))
    elif (k + 1) * size <= EXACT_INTEGERS:
        rows = add(F.searchsorted(values, rows) * size, positions(size))
    else:
        warn(f"among the top {k:,} of {size:,} values, nnabla may list equal ones in another order")
    indices = slice_axis(F.sort(rows, only_index=True), -1, 0, k)
    values = -values if descending else values
    return move_axis(reshape(values, shape), -1, axis), move_axis(reshape(indices, shape), -1, axis)

"""Functions that search, count and scatter."""

import functools
from collections.abc import Callable

from netfmt import functions as F
from netfmt.graph.build.arithmetic import truncate, where
from netfmt.graph.build.layout import placed, positions_along, reshape, slice_axis
from netfmt.graph.dims import Shape, require_fixed, size_of
from netfmt.graph.lowering.registry import decomposes, refuse_training, with_gradient_of
from netfmt.graph.variable import Variable

_ALL_PAIRS = "compares all pairs, so it suits small inputs"


def _with_axis(x: Variable, axis: int) -> Variable:
    return x.reshape((*x.shape[:axis], 1, *x.shape[axis:]))


def _wrapped(index: Variable, size: int) -> Variable:
    index = truncate(F.unlink(index))
    return index + (index < 0) * size


def _running(
    x: Variable,
    combine: Callable[[Variable, Variable], Variable],
    neutral: float,
    axis: int,
    exclusive: bool,
    reverse: bool,
) -> Variable:
    """Combines each element with those 1, 2, 4 and so on before it, so the graph grows with the logarithm."""
    size = int(x.shape[axis])

    def delayed(y: Variable, distance: int) -> Variable:
        widths = [0, distance] if reverse else [distance, 0]
        padded = F.pad(y, widths + [0, 0] * (y.ndim - axis - 1), constant_value=neutral)
        return slice_axis(padded, axis, widths[1], widths[1] + size)

    for power in range((size - 1).bit_length()):
        x = combine(x, delayed(x, 2**power))
    return delayed(x, 1) if exclusive else x


@decomposes("CumSum")
def cumsum(x: Variable, *, axis: int, exclusive: bool, reverse: bool) -> Variable:
    return _running(x, F.add2, 0, axis, exclusive, reverse)


@decomposes("CumProd")
def cumprod(x: Variable, *, axis: int, exclusive: bool, reverse: bool) -> Variable:
    return _running(x, F.mul2, 1, axis, exclusive, reverse)


@decomposes("OneHot")
def one_hot(x: Variable, *, shape: Shape) -> Variable:
    first, rank = x.ndim - 1, x.ndim - 1 + len(shape)
    matches = [
        F.equal(placed(_wrapped(index, size), 0, rank), positions_along(size, axis, rank))
        for axis, index, size in zip(range(first, rank), F.split(x, first), require_fixed(shape))
    ]
    return functools.reduce(F.mul2, matches)


@decomposes("SearchSorted", limit=_ALL_PAIRS)
def search_sorted(sequence: Variable, values: Variable, *, right: bool) -> Variable:
    sequence, values = _with_axis(sequence, sequence.ndim - 1), _with_axis(values, values.ndim)
    return F.sum(sequence <= values if right else sequence < values, -1)


@decomposes("TopKData", limit="equal values may come in another order")
def top_k_data(
    x: Variable, *, k: int, abs: bool, reduce: bool, base_axis: int, largest: bool, with_index: bool, training: bool
) -> list[Variable]:
    rows = reshape(x, (*x.shape[:base_axis], size_of(x.shape[base_axis:])))
    order = F.sort(F.unlink(F.abs(rows) if abs else rows), base_axis, reverse=largest, only_index=True)
    if not reduce:
        y = reshape(where(F.sort(order, base_axis, only_index=True) < k, rows, 0), x.shape)
        return [with_gradient_of(x, y) if training else y]
    indices = slice_axis(order, base_axis, 0, k)
    return [F.gather(rows, indices, base_axis, batch_dims=base_axis), indices][: 1 + with_index]


@decomposes("ScatterAdd", limit=_ALL_PAIRS)
def scatter_add(x: Variable, indices: Variable, updates: Variable, *, axis: int) -> Variable:
    for other, size in enumerate(indices.shape):
        updates = updates if size == updates.shape[other] else slice_axis(updates, other, 0, int(size))
    hits = F.equal(
        _with_axis(truncate(F.unlink(indices)), axis + 1), positions_along(x.shape[axis], axis + 1, x.ndim + 1)
    )
    added = F.sum(where(hits, _with_axis(updates, axis + 1), 0), axis)
    widths = [width for full, size in zip(x.shape, added.shape) for width in (0, int(full - size))]
    return x + (F.pad(added, widths) if any(widths) else added)


@decomposes("ScatterNd", limit=_ALL_PAIRS)
def scatter_nd(
    data: Variable, indices: Variable, start: Variable | None, *, shape: Shape, add: bool, training: bool
) -> Variable:
    refuse_training(training and start is not None, "it overwrites a variable")
    shape = start.shape if start else shape
    sizes = require_fixed(shape[: int(indices.shape[0])])
    slots, count, width = int(size_of(sizes)), size_of(indices.shape[1:]), size_of(shape[len(sizes) :])
    rows = F.split(indices.reshape((len(sizes), 1, count)), 0)
    flat = F.add_n(*(_wrapped(row, sizes[axis]) * int(size_of(sizes[axis + 1 :])) for axis, row in enumerate(rows)))
    hits, data = F.equal(positions_along(slots, 0, 2), flat), data.reshape((count, width))
    before = start.reshape((slots, width)) if start else F.constant(0, (slots, width))
    if add:
        return (before + F.affine(hits, data)).reshape(shape)
    last = F.max(hits * (positions_along(count, 1, 2) + 1), 1) - 1  # of two writes to one slot, the later wins
    return where(_with_axis(last >= 0, 1), F.gather(data, F.relu(last), 0), before).reshape(shape)


@decomposes("BoolScatter")
def bool_scatter(values: Variable, mask: Variable, start: Variable | None) -> Variable:
    chosen = F.not_equal_scalar(mask, 0)
    ranks = F.minimum_scalar(F.cumsum(chosen.reshape((-1,)), exclusive=True), int(values.shape[0]) - 1)
    spread = F.gather(values, ranks, 0).reshape(mask.shape + values.shape[1:])
    return where(placed(chosen, 0, spread.ndim), spread, start or 0)

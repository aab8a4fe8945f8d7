"""Reductions, sorting and searching."""

from typing import Any

from netfmt.graph.dims import Shape, data_size, size_of
from netfmt.graph.shapes.checks import at_least, at_most, common, least_rank, rank, replaced, require
from netfmt.graph.shapes.registry import shape_of


@shape_of("Sum", "Mean", "Prod")
def reduction(x: Shape, *, axes: tuple[int, ...], keep_dims: bool) -> Shape:
    return tuple(1 if axis in axes else dim for axis, dim in enumerate(x) if keep_dims or axis not in axes)


@shape_of("Norm")
def norm(x: Shape, *, p: float, **arguments: Any) -> Shape:
    at_least(1, p=p)
    return reduction(x, **arguments)


@shape_of("ReduceSum", "ReduceMean", "Sink")
def scalar(*_inputs: Shape, **_: object) -> Shape:
    return ()


@shape_of("Sort")
def sort(x: Shape, *, with_index: bool, only_index: bool, **_: object) -> list[Shape]:
    return [x, x] if with_index and not only_index else [x]


@shape_of("Max", "Min")
def extreme(x: Shape, *, axes: tuple[int, ...], keep_dims: bool, **flags: bool) -> list[Shape]:
    return sort(reduction(x, axes=axes, keep_dims=keep_dims), **flags)


@shape_of("TopKGrad")
def top_k_grad(x: Shape, *, k: int, base_axis: int, **_: object) -> Shape:
    at_least(1, k=k)
    at_most("k", k, size_of(x[base_axis:]))
    return x


@shape_of("TopKData")
def top_k_data(x: Shape, *, k: int, base_axis: int, reduce: bool, with_index: bool, **_: object) -> list[Shape]:
    top_k_grad(x, k=k, base_axis=base_axis)
    require(reduce or not with_index, "with_index needs reduce")
    return [(*x[:base_axis], k) if reduce else x] * (1 + with_index)


@shape_of("SearchSorted")
def searchsorted(sorted_sequence: Shape, values: Shape, **_: object) -> Shape:
    least_rank("sorted_sequence", sorted_sequence, 1)
    rank("values", values, len(sorted_sequence))
    return common(sorted_sequence[:-1], values[:-1], "the inputs may differ only on the last axis") + values[-1:]


@shape_of("NonZero")
def nonzero(x: Shape) -> Shape:
    return len(x), data_size()


@shape_of("Unique")
def unique(
    x: Shape, *, flatten: bool, axis: int, with_index: bool, with_inverse: bool, with_counts: bool, **_: object
) -> list[Shape]:
    if flatten:
        x, axis = (size_of(x),), 0
    count = data_size()
    extras = ((with_index, count), (with_inverse, x[axis]), (with_counts, count))
    return [replaced(x, axis, count), *((size,) for wanted, size in extras if wanted)]

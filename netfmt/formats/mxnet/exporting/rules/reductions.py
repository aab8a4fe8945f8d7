"""Reductions, sorting and linear algebra."""

from netfmt.errors import UnsupportedError
from netfmt.formats.mxnet.exporting.writer import KERNEL_RANK, MxnetValue, Sizes, SymbolWriter, exports
from netfmt.graph.dims import Dim, size_of


def reduced(op: SymbolWriter, operator: str, x: MxnetValue, axes: Sizes, keep_dims: bool) -> MxnetValue:
    if x.ndim > KERNEL_RANK and len(axes) > 1:
        for axis in axes:
            x = reduced(op, operator, x, (axis,), keep_dims=True)
        return x
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keep_dims or axis not in axes]
    return op(operator, x, axis=sorted(axes), keepdims=keep_dims, gives=shape) if axes else x


def _extreme(
    op: SymbolWriter, x: MxnetValue, operator: str, *, axes: Sizes, keep_dims: bool, with_index: bool, only_index: bool
) -> list[MxnetValue]:
    values = [] if only_index else [reduced(op, operator, x, axes, keep_dims)]
    if not (with_index or only_index):
        return values
    if len(axes) != 1:  # nnabla's index is flat over the reduced axes
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        shape = [*(x.shape[axis] for axis in kept), size_of(x.shape[axis] for axis in axes)]
        x, axes = x.transpose([*kept, *sorted(axes)]).reshape(shape), (len(kept),)
    return [*values, op(f"arg{operator}", x, axis=axes[0], keepdims=True, gives=x.resized(axes[0], 1))]


for function, name in {"Sum": "sum", "Mean": "mean", "Prod": "prod", "ReduceMax": "max", "ReduceMin": "min"}.items():
    exports(function)(lambda op, x, name=name, *, axes, keep_dims: reduced(op, name, x, axes, keep_dims))


@exports("Max")
def maximum(
    op: SymbolWriter, x: MxnetValue, *, axes: Sizes, keep_dims: bool, with_index: bool, only_index: bool
) -> list[MxnetValue]:
    return _extreme(op, x, "max", axes=axes, keep_dims=keep_dims, with_index=with_index, only_index=only_index)


@exports("Min")
def minimum(
    op: SymbolWriter, x: MxnetValue, *, axes: Sizes, keep_dims: bool, with_index: bool, only_index: bool
) -> list[MxnetValue]:
    return _extreme(op, x, "min", axes=axes, keep_dims=keep_dims, with_index=with_index, only_index=only_index)


@exports("CumSum", limit="along a free size, the values must be finite")
def cumsum(op: SymbolWriter, x: MxnetValue, *, axis: int, exclusive: bool, reverse: bool) -> MxnetValue:
    """A triangular matrix, for an axis whose size the decomposition cannot know."""
    size = x.shape[axis]
    if isinstance(size, int):
        raise UnsupportedError("MXNet has no running sum")
    positions = op("_contrib_arange_like", x, axis=axis, gives=[size])
    comparison = ("broadcast_lesser" if reverse else "broadcast_greater") + ("" if exclusive else "_equal")
    triangle = op(comparison, positions.reshape((size, 1)), positions.reshape((1, size)), gives=(size, size))
    order = [axis, *(other for other in range(x.ndim) if other != axis)]
    moved = x.transpose(order)
    rows = moved.reshape((size, size_of(moved.shape[1:])))
    sums = op("dot", triangle, rows, gives=rows.shape).reshape(moved.shape)
    return sums.transpose([order.index(other) for other in range(x.ndim)])


@exports("Sort", limit="equal values may come in another order")
def sort(
    op: SymbolWriter, x: MxnetValue, *, axis: int, reverse: bool, with_index: bool, only_index: bool
) -> list[MxnetValue]:
    if op.training and not only_index:
        raise UnsupportedError("MXNet's sort has a wrong gradient")
    operators = ["argsort"] if only_index else ["sort", "argsort"][: 1 + with_index]
    return [op(operator, x, axis=axis, is_ascend=not reverse) for operator in operators]


def _add_position(operator_type: str, name: str) -> None:
    @exports(operator_type)
    def position(op: SymbolWriter, x: MxnetValue, *, axis: int, keep_dims: bool, last: bool) -> MxnetValue:
        if last:
            raise UnsupportedError("MXNet gives the first position")
        return op(name, x, axis=axis, keepdims=True, gives=x.resized(axis, 1))


_add_position("ArgMax", "argmax")
_add_position("ArgMin", "argmin")


@exports("TopK")
def top_k(op: SymbolWriter, x: MxnetValue, *, k: Dim, axis: int, descending: bool) -> list[MxnetValue]:
    """MXNet lists equal values in any order. So its indices are sorted again, within each run of equal values."""
    order = {"axis": axis, "is_ascend": not descending}
    values = op.topk(x, k=0 if k == x.shape[axis] else int(k), ret_typ="value", **order, gives=op.result)
    if k == 1:
        return [values, op("argmax" if descending else "argmin", x, axis=axis, keepdims=True, gives=op.result)]
    if not isinstance(size := x.shape[axis], int):
        raise UnsupportedError("equal values need an axis of a fixed size")
    ranked, indices = op.several("topk", [x], [x.shape] * 2, k=0, ret_typ="both", dtype="float64", **order)
    before = op.Concat(ranked.cut(axis, 0, 1), ranked.cut(axis, 0, size - 1), dim=axis, num_args=2, gives=x.shape)
    runs = op("cumsum", op.Cast(op.broadcast_not_equal(ranked, before), dtype="float64"), axis=axis)
    keys = op.topk(runs * size + indices, k=int(k), ret_typ="value", axis=axis, is_ascend=True, gives=op.result)
    return [values, op.Cast(op("_mod_scalar", keys, scalar=size), dtype="float32")]


@exports("BatchMatmul")
def batch_matmul(op: SymbolWriter, a: MxnetValue, b: MxnetValue, *, transpose_a: bool, transpose_b: bool) -> MxnetValue:
    batch, count = op.result[:-2], size_of(op.result[:-2])
    a, b = (x.expand(batch + x.shape[-2:]).reshape((count, *x.shape[-2:])) for x in (a, b))
    return op.batch_dot(a, b, transpose_a=transpose_a, transpose_b=transpose_b, gives=(count, *op.result[-2:]))


@exports("BatchDet")
def batch_det(op: SymbolWriter, x: MxnetValue) -> MxnetValue:
    return op("_linalg_det", x, gives=x.shape[:-2])


@exports("BatchLogdet")
def batch_logdet(op: SymbolWriter, x: MxnetValue) -> MxnetValue:
    return op.several("_linalg_slogdet", [x], [x.shape[:-2]] * 2)[1]


@exports("BatchInv")
def batch_inv(op: SymbolWriter, x: MxnetValue) -> MxnetValue:
    return op("_linalg_inverse", x)


@exports("BatchCholesky")
def batch_cholesky(op: SymbolWriter, x: MxnetValue, *, upper: bool) -> MxnetValue:
    lower = op("_linalg_potrf", x)
    return lower.transpose((0, 2, 1)) if upper else lower

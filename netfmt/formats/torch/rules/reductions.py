"""Reductions, running totals and sorting."""

from netfmt.formats.torch.members import Sizes
from netfmt.formats.torch.syntax import call, shortest, unless
from netfmt.formats.torch.writer import TorchValue, Writer, dims, exports, only_if
from netfmt.graph.dims import Dim, size_of
from netfmt.graph.dtypes import INT64


def _reduced(method: str, x: TorchValue, axes: Sizes, keep_dims: bool, **keywords: object) -> str | TorchValue:
    """With no axes, PyTorch would reduce all of them."""
    if not axes:
        return x
    if len(axes) == x.ndim and not keep_dims:
        return call(f"{x}.{method}", **keywords)
    return call(f"{x}.{method}", dim=dims(axes), keepdim=unless(keep_dims, False), **keywords)


def _own_dtype(x: TorchValue) -> object:
    """PyTorch adds up narrow integers in int64, unless it is told their dtype."""
    return None if x.dtype.kind == "f" else unless(x.dtype, INT64)


def _as_last_axis(code: Writer, x: TorchValue, axes: Sizes) -> TorchValue:
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    rows = code.permute(x, [*kept, *axes])
    return code.reshape(rows, (*rows.shape[: len(kept)], size_of(rows.shape[len(kept) :])))


@exports("Sum")
def sum_(code: Writer, x: TorchValue, *, axes: Sizes, keep_dims: bool) -> str | TorchValue:
    return _reduced("sum", x, axes, keep_dims, dtype=_own_dtype(x))


@exports("Mean")
def mean(code: Writer, x: TorchValue, *, axes: Sizes, keep_dims: bool) -> str | TorchValue:
    if x.dtype.kind == "f":
        return _reduced("mean", x, axes, keep_dims)
    total = code.let(str(_reduced("sum", x, axes, keep_dims, dtype=_own_dtype(x))))
    return call("torch.div", total, code.size(size_of(x.shape[axis] for axis in axes)), rounding_mode="trunc")


@exports("Prod")
def product(code: Writer, x: TorchValue, *, axes: Sizes, keep_dims: bool) -> str | TorchValue:
    if len(axes) <= 1:
        return _reduced("prod", x, axes, keep_dims, dtype=_own_dtype(x))
    rows = _as_last_axis(code, x, axes)
    return code.reshape(code.let(call(f"{rows}.prod", dim=-1, dtype=_own_dtype(x)), rows.shape[:-1]), code.shape)


@exports("Norm")
@only_if(lambda call: bool(call.arguments["axes"]))
def norm(code: Writer, x: TorchValue, *, p: float, axes: Sizes, keep_dims: bool) -> str:
    return call("torch.linalg.vector_norm", x, shortest(p), dim=dims(axes), keepdim=unless(keep_dims, False))


@exports("ReduceMax", "ReduceMin")
def extreme(code: Writer, x: TorchValue, *, axes: Sizes, keep_dims: bool) -> str | TorchValue:
    return _reduced("amax" if code.call.type == "ReduceMax" else "amin", x, axes, keep_dims)


@exports("Max", "Min")
def extreme_and_index(
    code: Writer, x: TorchValue, *, axes: Sizes, keep_dims: bool, with_index: bool, only_index: bool
) -> list[TorchValue]:
    """Of equal values, the first gets the whole gradient. An index counts through all of `axes`."""
    method = code.call.type.lower()
    if len(axes) == 1:
        found, shape = call(f"{x}.{method}", dim=axes[0], keepdim=unless(keep_dims, False)), code.shape
    else:
        rows = _as_last_axis(code, x, axes)
        found, shape = f"{rows}.{method}(dim=-1)", rows.shape[:-1]
    if with_index and not only_index:
        results = code.unpack(found, [x.dtype, INT64])
    else:
        results = [code.let(f"{found}.indices", dtype=INT64) if only_index else code.let(f"{found}.values")]
    for y in results:
        y.shape = shape
    return [code.reshape(y, code.shape) for y in results]


@exports("ArgMax", "ArgMin")
def position_of_extreme(code: Writer, x: TorchValue, *, axis: int, keep_dims: bool, last: bool) -> str:
    x = code.cast(x, INT64) if x.dtype.kind == "b" else x
    searched = f"{x}.flip({axis})" if last else x
    found = call(f"{searched}.{code.call.type.lower()}", dim=axis, keepdim=unless(keep_dims, False))
    return f"{code.size(x.shape[axis] - 1)} - {found}" if last else found


@exports("CumSum", "CumProd")
def running_total(code: Writer, x: TorchValue, *, axis: int, exclusive: bool, reverse: bool) -> TorchValue:
    method = code.call.type.lower()
    if reverse:
        x = code.let(f"{x}.flip({axis})", dtype=x.dtype)
    if exclusive:
        x = code.let(call("delay", x, int(method == "cumprod"), dim=axis), dtype=x.dtype)
    y = code.let(call(f"{x}.{method}", axis, dtype=_own_dtype(x)))
    return code.let(f"{y}.flip({axis})") if reverse else y


@exports("Sort", limit="equal values may come in another order than in nnabla")
def sort(
    code: Writer, x: TorchValue, *, axis: int, reverse: bool, with_index: bool, only_index: bool
) -> list[TorchValue]:
    options = {"dim": axis, "descending": unless(reverse, False), "stable": True}
    if only_index:
        return [code.let(call(f"{x}.argsort", **options), dtype=INT64, name="order")]
    values, order = code.unpack(call(f"{x}.sort", **options), [x.dtype, INT64])
    return [values, code.call_it(order, "order")]


@exports("TopK")
def top_k(code: Writer, x: TorchValue, *, k: Dim, axis: int, descending: bool) -> list[TorchValue]:
    values, order = code.unpack(call("top_k", x, code.size(k), dim=axis, descending=descending), [x.dtype, INT64])
    return [values, code.call_it(order, "order")]


@exports("SearchSorted")
def search_sorted(code: Writer, sequence: TorchValue, values: TorchValue, *, right: bool) -> TorchValue:
    return code.let(call("torch.searchsorted", sequence, values, right=unless(right, False)), dtype=INT64)

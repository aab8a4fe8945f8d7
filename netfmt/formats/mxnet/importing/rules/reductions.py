"""Rules that reduce or order values. Outside NumPy mode there are no scalars, so a full reduction has shape (1,)."""

from collections.abc import Callable, Sequence

from netfmt import functions as F
from netfmt.errors import UnsupportedError
from netfmt.formats.mxnet.attributes import Ints
from netfmt.formats.mxnet.importing.book import imports, one_of
from netfmt.formats.mxnet.importing.dtypes import as_float, cast_to, dtype_named
from netfmt.graph.build import ranking
from netfmt.graph.build.arithmetic import divide, equal, subtract, where
from netfmt.graph.build.constants import full, size_as_value
from netfmt.graph.build.layout import along, expand, positions_along, reshape, slice_axis, squeeze, unsqueeze, with_rank
from netfmt.graph.dims import size_of
from netfmt.graph.dtypes import BOOL, FLOAT32, INT64
from netfmt.graph.shapes.checks import from_start
from netfmt.graph.variable import Variable, cast

Reduction = Callable[[Variable, Sequence[int], bool], Variable]


def _count(x: Variable, axes: Sequence[int], less: int = 0) -> Variable:
    return size_as_value(size_of(x.shape[axis] for axis in axes) - less, x.dtype)


def _mean(x: Variable, axes: Sequence[int], keepdims: bool) -> Variable:
    """Integers are summed and divided in their own type."""
    return F.mean(x, axes, keepdims) if x.dtype.kind == "f" else divide(F.sum(x, axes, keepdims), _count(x, axes))


def _without_nan(x: Variable, value: float) -> Variable:
    return F.reset_nan(x, value) if x.dtype.kind == "f" else x


def _euclidean(x: Variable, axes: Sequence[int], keepdims: bool) -> Variable:
    """As in MXNet, the values are scaled first, so that their squares neither overflow nor vanish."""
    largest = F.unlink(ranking.largest(abs(x), axes, keepdims=True))
    scale = where((largest > 0) * F.logical_not(F.isinf(largest)), largest, 1)
    ratios = x / scale
    norm = F.sum(ratios * ratios, axes, keepdims=True) ** 0.5 * scale
    return norm if keepdims else squeeze(norm, axes)


_REDUCTIONS: dict[str, Reduction] = {
    "sum": F.sum,
    "mean": _mean,
    "prod": F.prod,
    "max": ranking.largest,
    "min": ranking.smallest,
    "_square_sum": lambda x, axes, keepdims: F.sum(x * x, axes, keepdims),
    "nansum": lambda x, axes, keepdims: F.sum(_without_nan(x, 0), axes, keepdims),
    "nanprod": lambda x, axes, keepdims: F.prod(_without_nan(x, 1), axes, keepdims),
}


def _reduced(reduce: Reduction, x: Variable, axis: Ints | None, keepdims: bool, exclude: bool = False) -> Variable:
    named = {from_start(at, x.ndim) for at in axis or ()}
    axes = [at for at in range(x.ndim) if not named or (at in named) != exclude]
    if len(axes) == x.ndim and not keepdims:
        return reshape(reduce(with_rank(x, 1), axes or [0], True), (1,))
    return reduce(x, axes, keepdims) if axes else x


def _add_reduction(name: str, reduce: Reduction) -> None:
    @imports(name)
    def reduction(x: Variable, *, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False) -> Variable:
        return cast(_reduced(reduce, x, axis, keepdims, exclude), x.dtype)


for _name, _reduce in _REDUCTIONS.items():
    _add_reduction(_name, _reduce)


@imports("norm")
def norm(
    x: Variable, *, ord: int = 2, axis: Ints | None = None, keepdims: bool = False, out_dtype: str | None = None
) -> Variable:
    one_of("ord", ord, 1, 2)
    total = _reduced(F.sum, abs(x), axis, keepdims) if ord == 1 else _reduced(_euclidean, as_float(x), axis, keepdims)
    return cast_to(total, out_dtype or x.dtype.name)


@imports("moments")
def moments(x: Variable, *, axes: Ints | None = None, keepdims: bool = False) -> list[Variable]:
    deviation = x - _reduced(_mean, x, axes, True)
    return [_reduced(_mean, values, axes, keepdims) for values in (x, deviation * deviation)]


def _axes(x: Variable, axis: Ints | None) -> list[int]:
    """In NumPy mode, where an empty tuple names no axis."""
    return list(range(x.ndim)) if axis is None else sorted(from_start(at, x.ndim) for at in axis)


def _numpy_reduced(reduce: Reduction, x: Variable, axis: Ints | None, keepdims: bool, empty: float | None) -> Variable:
    """`empty` is the result for no values."""
    axes = _axes(x, axis)
    if empty is not None and any(x.shape[at] == 0 for at in axes):
        return full(
            [1 if at in axes else dim for at, dim in enumerate(x.shape) if keepdims or at not in axes], empty, x.dtype
        )
    return reduce(x, axes, keepdims) if axes else x


def _add_numpy_total(name: str, reduce: Reduction, empty: float) -> None:
    @imports(name, limit="no initial value")
    def total(
        x: Variable,
        *,
        axis: Ints | None = None,
        dtype: str | None = None,
        keepdims: bool = False,
        initial: float | None = None,
    ) -> Variable:
        one_of("initial", initial, None)
        x = cast(x, INT64) if x.dtype == BOOL else x
        if (
            dtype is not None
            and dtype_named(dtype).itemsize > x.dtype.itemsize
            and dtype_named(dtype).kind == x.dtype.kind
        ):
            x = cast_to(x, dtype)
        return cast_to(_numpy_reduced(reduce, x, axis, keepdims, empty), dtype)


def _add_numpy_extreme(name: str, test: str, reduce: Reduction, empty: bool) -> None:
    @imports(name, limit="no initial value")
    def extreme(
        x: Variable, *, axis: Ints | None = None, keepdims: bool = False, initial: float | None = None
    ) -> Variable:
        one_of("initial", initial, None)
        return _numpy_reduced(reduce, x, axis, keepdims, None)

    @imports(test)
    def holds(x: Variable, *, axis: Ints | None = None, keepdims: bool = False) -> Variable:
        return cast(_numpy_reduced(reduce, cast(cast(x, BOOL), FLOAT32), axis, keepdims, empty), BOOL, lossless=True)


_add_numpy_total("_np_sum", F.sum, 0)
_add_numpy_total("_np_prod", F.prod, 1)
_add_numpy_extreme("_np_max", "_np_any", ranking.largest, False)
_add_numpy_extreme("_np_min", "_np_all", ranking.smallest, True)


@imports("_npi_mean", limit="no initial value")
def numpy_mean(
    x: Variable,
    *,
    axis: Ints | None = None,
    dtype: str | None = None,
    keepdims: bool = False,
    initial: float | None = None,
) -> Variable:
    one_of("initial", initial, None)
    x = cast_to(x, dtype) if dtype == "float64" else as_float(x)
    return cast_to(_numpy_reduced(F.mean, x, axis, keepdims, float("nan")), dtype)


@imports("_npi_var")
def variance(
    x: Variable, *, axis: Ints | None = None, dtype: str | None = None, ddof: int = 0, keepdims: bool = False
) -> Variable:
    x = cast_to(x, dtype) if dtype == "float64" else as_float(x)
    deviation = x - numpy_mean(x, axis=axis, keepdims=True)
    squares = _numpy_reduced(F.sum, deviation * deviation, axis, keepdims, 0)
    return cast_to(divide(squares, _count(x, _axes(x, axis), ddof)), dtype)


@imports("_npi_std")
def standard_deviation(
    x: Variable, *, axis: Ints | None = None, dtype: str | None = None, ddof: int = 0, keepdims: bool = False
) -> Variable:
    return variance(x, axis=axis, dtype=dtype, ddof=ddof, keepdims=keepdims) ** 0.5


@imports("_npi_average", ignores="returned weighted")
def average(x: Variable, weights: Variable | None = None, *, axis: Ints | None = None) -> list[Variable]:
    x, axes = as_float(x), _axes(x, axis)
    if weights is None:
        mean = numpy_mean(x, axis=axis)
        return [mean, expand(_count(x, axes), mean.shape)]
    is_whole = weights.ndim == x.ndim
    total = F.sum(weights, axes if is_whole else 0)
    return [divide(F.sum(x * (weights if is_whole else along(weights, axes[0], x.ndim)), axes), total), total]


@imports("_npi_norm", limit="no norm that needs singular values")
def numpy_norm(
    x: Variable, *, ord: float = 2, axis: Ints | None = None, keepdims: bool = False, flag: int = -1
) -> Variable:
    """`flag` is -2 for all values as one vector, 1 for the Frobenius norm, and 0 or 2 for those of singular values."""
    x = as_float(x)
    if flag in (0, 2) or (flag == -1 and len(_axes(x, axis)) != 1):
        raise UnsupportedError("only vector norms and the Frobenius norm are supported")
    if ord == 2:
        return _numpy_reduced(_euclidean, x, axis, keepdims, 0)
    if ord == 0:
        return _numpy_reduced(F.sum, F.not_equal_scalar(x, 0), axis, keepdims, 0)
    return _numpy_reduced(F.sum, abs(x) ** ord, axis, keepdims, 0) ** (1 / ord)


@imports("_np_cumsum")
def cumsum(x: Variable, *, axis: int | None = None, dtype: str | None = None) -> Variable:
    x = cast_to(x, dtype or ("int64" if x.dtype == BOOL else None))
    return F.cumsum(*_along(x if x.ndim else reshape(x, (1,)), axis))


@imports("_npi_diff")
def diff(x: Variable, *, n: int = 1, axis: int = -1) -> Variable:
    if n > 64:
        raise UnsupportedError(f"n={n} is not supported")
    for _ in range(n):
        x = subtract(slice_axis(x, axis, 1, None), slice_axis(x, axis, None, -1))
    return x


def _along(x: Variable, axis: int | None) -> tuple[Variable, int]:
    """With no axis, all values are one row."""
    return (reshape(x, (x.size,)), 0) if axis is None else (x, from_start(axis, x.ndim))


def _add_position(name: str, find: Callable[[Variable, int, bool], Variable]) -> None:
    @imports(f"_npi_{name}")
    def numpy_position(x: Variable, *, axis: int | None = None, keepdims: bool = False) -> Variable:
        found = find(*_along(x, axis), keepdims)
        return with_rank(found, x.ndim) if keepdims else found

    @imports(name)
    def position(x: Variable, *, axis: int | None = None, keepdims: bool = False) -> Variable:
        if axis is None or x.ndim == 1:
            found = reshape(numpy_position(x, keepdims=True), (1,) * x.ndim if keepdims else (1,))
        else:
            found = numpy_position(x, axis=axis, keepdims=keepdims)
        return cast(found, x.dtype, lossless=x.dtype.itemsize > 2)


_add_position("argmax", ranking.argmax)
_add_position("argmin", ranking.argmin)


@imports("argmax_channel")
def argmax_channel(x: Variable) -> Variable:
    return cast(ranking.argmax(x, min(1, x.ndim - 1), keepdims=x.ndim == 1), x.dtype, lossless=True)


@imports("topk")
def topk(
    x: Variable,
    *,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: str = "indices",
    is_ascend: bool = False,
    dtype: str = "float32",
) -> Sequence[Variable]:
    one_of("ret_typ", ret_typ, "indices", "value", "both", "mask")
    rows, axis = _along(x, axis)
    size = rows.shape[axis]
    values, indices = ranking.top_k(rows, k if k > 0 else size, axis, descending=not is_ascend)
    if ret_typ == "mask":
        hits = equal(unsqueeze(indices, [axis + 1]), positions_along(size, axis + 1, rows.ndim + 1, INT64))
        return [reshape(F.sum(cast(hits, x.dtype), axis), x.shape)]
    indices = cast(indices, dtype_named(dtype), lossless=True)
    return [indices] if ret_typ == "indices" else [values, indices]


@imports("sort")
def sort(x: Variable, *, axis: int | None = -1, is_ascend: bool = True) -> Variable:
    return topk(x, axis=axis, k=0, ret_typ="value", is_ascend=is_ascend)[0]


@imports("argsort")
def argsort(x: Variable, *, axis: int | None = -1, is_ascend: bool = True, dtype: str = "float32") -> Variable:
    return topk(x, axis=axis, k=0, is_ascend=is_ascend, dtype=dtype)[0]

"""Rules that reduce or order values. MXNet has no scalars, so a full reduction has shape (1,)."""

from collections.abc import Callable, Sequence

from netfmt import functions as F
from netfmt.errors import ShapeError, UnsupportedError
from netfmt.formats.mxnet.attributes import Ints
from netfmt.formats.mxnet.importing.book import imports, one_of
from netfmt.formats.mxnet.importing.dtypes import cast_to
from netfmt.graph.build import ranking
from netfmt.graph.build.arithmetic import equal
from netfmt.graph.build.constants import positions
from netfmt.graph.build.layout import along, reshape, unsqueeze, with_rank
from netfmt.graph.shapes.checks import from_start
from netfmt.graph.variable import Variable, cast

Reduction = Callable[[Variable, Sequence[int], bool], Variable]

_REDUCTIONS: dict[str, Reduction] = {
    "sum": F.sum,
    "mean": F.mean,
    "prod": F.prod,
    "max": ranking.largest,
    "min": ranking.smallest,
    "nansum": lambda x, axes, keepdims: F.sum(F.reset_nan(x, 0), axes, keepdims),
    "nanprod": lambda x, axes, keepdims: F.prod(F.reset_nan(x, 1), axes, keepdims),
}


def _reduced(reduce: Reduction, x: Variable, axis: Ints | None, keepdims: bool, exclude: bool = False) -> Variable:
    named = {from_start(at, x.ndim) for at in axis or ()}
    axes = [at for at in range(x.ndim) if not named or (at in named) != exclude]
    if len(axes) == x.ndim and not keepdims:
        return reshape(reduce(x, axes, True), (1,))
    return reduce(x, axes, keepdims) if axes else x


def _add_reduction(name: str, reduce: Reduction) -> None:
    @imports(name, limit="not on integers" if name == "mean" else "")
    def reduction(x: Variable, *, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False) -> Variable:
        if name == "mean" and x.dtype.kind != "f":
            raise UnsupportedError("its input is of an integer type")
        return cast_to(_reduced(reduce, x, axis, keepdims, exclude), x.dtype.name)


for _name, _reduce in _REDUCTIONS.items():
    _add_reduction(_name, _reduce)


@imports("norm")
def norm(
    x: Variable, *, ord: int = 2, axis: Ints | None = None, keepdims: bool = False, out_dtype: str | None = None
) -> Variable:
    one_of("ord", ord, 1, 2)
    total = _reduced(F.sum, abs(x) if ord == 1 else x * x, axis, keepdims)
    return cast_to(total if ord == 1 else total**0.5, out_dtype or "float32")


@imports("argmax")
def argmax(x: Variable, *, axis: int | None = None, keepdims: bool = False) -> Variable:
    if axis is None or x.ndim == 1:
        y = with_rank(ranking.argmax(reshape(x, (x.size,)), 0, keepdims=True), x.ndim if keepdims else 1)
        return cast(y, x.dtype, lossless=True)
    return cast(ranking.argmax(x, axis, keepdims), x.dtype, lossless=True)


@imports("argmin")
def argmin(x: Variable, *, axis: int | None = None, keepdims: bool = False) -> Variable:
    return argmax(-x, axis=axis, keepdims=keepdims)


@imports("argmax_channel")
def argmax_channel(x: Variable) -> Variable:
    return argmax(x, axis=1)


@imports("topk", ignores="dtype")
def topk(
    x: Variable, *, axis: int | None = -1, k: int = 1, ret_typ: str = "indices", is_ascend: bool = False
) -> Sequence[Variable]:
    one_of("ret_typ", ret_typ, "indices", "value", "both", "mask")
    rows, axis = (reshape(x, (x.size,)), 0) if axis is None else (x, from_start(axis, x.ndim))
    size = int(rows.shape[axis])
    if k > size:
        raise ShapeError(f"cannot take the top {k} of {size}")
    values, indices = ranking.top_k(rows, k if k > 0 else size, axis, descending=not is_ascend)
    indices = cast(indices, "float32", lossless=True)
    if ret_typ == "mask":
        hits = equal(unsqueeze(indices, [axis + 1]), along(positions(size), axis + 1, rows.ndim + 1))
        return [reshape(F.sum(hits, axis), x.shape)]
    return [indices] if ret_typ == "indices" else [values, indices]


@imports("sort")
def sort(x: Variable, *, axis: int | None = -1, is_ascend: bool = True) -> Variable:
    rows, axis = (reshape(x, (x.size,)), 0) if axis is None else (x, axis)
    ordered: Variable = F.sort(rows, axis, reverse=not is_ascend)
    return ordered


@imports("argsort", ignores="dtype")
def argsort(x: Variable, *, axis: int | None = -1, is_ascend: bool = True) -> Variable:
    return topk(x, axis=axis, k=0, is_ascend=is_ascend)[0]

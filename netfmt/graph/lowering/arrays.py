"""Functions that make arrays or move their elements."""

import numpy as np

from netfmt import functions as F
from netfmt.graph.build.arithmetic import clip, minimum, where
from netfmt.graph.build.constants import check_table_size, constant, positions, size_as_value
from netfmt.graph.build.layout import expand, placed, positions_along
from netfmt.graph.dims import is_fixed, require_fixed
from netfmt.graph.lowering.registry import Sizes, decomposes
from netfmt.graph.variable import Variable


@decomposes("Arange")
def arange(*, start: float, stop: float, step: float) -> Variable:
    (count,) = require_fixed(F.arange(start, stop, step).shape)
    check_table_size(count)
    steps = np.full(count, step, np.float32)
    steps[:1] = start
    return constant(np.cumsum(steps))  # nnabla adds step by step in float32


@decomposes("Linspace")
def linspace(*, start: float, stop: float, num: int) -> Variable:
    check_table_size(num)
    return constant(np.linspace(start, stop, num))


@decomposes("EyeLike")
def eye_like(x: Variable, *, k: int) -> Variable:
    return F.equal(positions_along(x.shape[0], 0, 2) + k, positions_along(x.shape[1], 1, 2))


@decomposes("Trilu")
def trilu(x: Variable, *, k: int, upper: bool) -> Variable:
    rows, columns = (positions_along(x.shape[axis], axis, x.ndim) for axis in (x.ndim - 2, x.ndim - 1))
    return where(columns - rows >= k if upper else columns - rows <= k, x, 0)


@decomposes("MatrixDiag")
def matrix_diag(x: Variable) -> Variable:
    rows, columns = (positions_along(x.shape[-1], axis, x.ndim + 1) for axis in (x.ndim - 1, x.ndim))
    return where(F.equal(rows, columns), placed(x, 0, x.ndim + 1), 0)


@decomposes("MatrixDiagPart")
def matrix_diag_part(x: Variable) -> Variable:
    size = int(x.shape[-1])
    return x.reshape((*x.shape[:-2], size * size))[..., :: size + 1]


@decomposes("Meshgrid")
def meshgrid(*vectors: Variable, ij_indexing: bool) -> list[Variable]:
    axes = list(range(len(vectors)))
    if not ij_indexing:
        axes[:2] = reversed(axes[:2])
    shape = [vectors[axis].shape[0] for axis in axes]
    return [expand(placed(vector, axis, len(axes)), shape) for vector, axis in zip(vectors, axes)]


@decomposes("BroadcastTo")
def broadcast_to(like: Variable, x: Variable, *, axis: int) -> Variable:
    return expand(placed(x, like.ndim - x.ndim if axis < 0 else axis, like.ndim), like.shape)


@decomposes("BoolFill")
def bool_fill(x: Variable, mask: Variable, *, value: float) -> Variable:
    return where(placed(mask, x.ndim - mask.ndim, x.ndim), value, x)


@decomposes("Shift")
def shift(x: Variable, *, shifts: Sizes, border_mode: str) -> Variable:
    for axis, distance in zip(reversed(range(x.ndim)), reversed(shifts)):
        if distance and border_mode == "nearest" and not isinstance(x.shape[axis], int):
            shifted = clip(positions(x.shape[axis]) - distance, low=0)
            x = F.gather(x, minimum(shifted, size_as_value(x.shape[axis] - 1)), axis)
        elif distance:
            size = int(x.shape[axis])
            check_table_size(size)
            source = np.arange(size) - distance
            if border_mode == "reflect":
                source = abs(source + 2 * size) % (2 * size)
                source = np.minimum(source, 2 * size - 1 - source)
            x = F.gather(x, constant(source.clip(0, size - 1)), axis)
    return x


@decomposes("Shape")
def shape(x: Variable, *, start: int, end: int) -> Variable:
    sizes = x.shape[start : end or None]
    if is_fixed(sizes):
        return constant(require_fixed(sizes))
    return F.stack(*(size_as_value(size) for size in sizes))

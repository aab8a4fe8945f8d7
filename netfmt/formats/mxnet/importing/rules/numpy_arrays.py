"""Rules for NumPy mode's ways to rearrange arrays. Those that are only new names are with the classic rules."""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from netfmt import functions as F
from netfmt.errors import ShapeError
from netfmt.formats.mxnet.attributes import Ints
from netfmt.formats.mxnet.importing.book import imports, one_of
from netfmt.formats.mxnet.importing.dtypes import promoted
from netfmt.formats.mxnet.importing.fitting import failing_unless_zero
from netfmt.formats.mxnet.importing.rules import shapes
from netfmt.graph.build import layout
from netfmt.graph.build.arithmetic import equal, greater_equal, where
from netfmt.graph.build.constants import check_table_size, constant, positions
from netfmt.graph.build.indexing import take
from netfmt.graph.build.layout import along, expand, reshape, slice_axis, unsqueeze, with_rank
from netfmt.graph.dims import Dim, Shape, equal_size, linear_form, maximum, remainder, require_fixed
from netfmt.graph.shapes.checks import from_start
from netfmt.graph.variable import Variable

_INFER, _COPY, _SKIP, _COPY_REST, _MERGE, _SPLIT = range(-1, -7, -1)


@imports("_np_reshape")
def plain_reshape(x: Variable, *, newshape: Ints, order: str = "C") -> Variable:
    one_of("order", order, "C")
    return reshape(x, newshape)


@imports("_npx_reshape")
def reshape_by_codes(x: Variable, *, newshape: Ints, reverse: bool = False, order: str = "C") -> Variable:
    one_of("order", order, "C")
    step = -1 if reverse else 1
    dims, dropped = _decoded(newshape[::step], x.shape[::step])
    for axis in (range(x.ndim)[::step][at] for at in dropped):
        if isinstance(size := x.shape[axis], int) or linear_form(size):
            equal_size(size, 1, f"{_SKIP} drops an axis of size 1, and not one of size {size}")
        else:  # as in x[:, 1], where only run time tells whether the slice has its element
            x = shapes.cropped(failing_unless_zero(maximum(size - 1, 1 - size), x), axis, 0, 1)
    return reshape(x, dims[::step])


def _decoded(codes: Ints, have: Shape) -> tuple[list[Dim], list[int]]:
    """The sizes, and the axes that are dropped. The codes are not the classic Reshape's, since 0 is a size here."""
    dims: list[Dim] = []
    dropped: list[int] = []
    remaining, axis = iter(codes), 0
    for code in remaining:
        if code == _COPY_REST:
            dims += have[axis:]
            axis = len(have)
        elif code == _SPLIT:
            dims += shapes.split_size(have[axis], *itertools.islice(remaining, 2))
        elif code == _MERGE:
            dims.append(have[axis] * have[axis + 1])
        elif code == _SKIP:
            dropped.append(axis)
        elif code < _SPLIT:
            raise ShapeError(f"{code} has no meaning in a shape")
        else:
            dims.append(have[axis] if code == _COPY else code)
        axis += {_COPY_REST: 0, _MERGE: 2}.get(code, 1)
    return dims, dropped


@imports("_np_moveaxis")
def move_axes(x: Variable, *, source: Ints, destination: Ints) -> Variable:
    moves = {from_start(to, x.ndim): from_start(axis, x.ndim) for axis, to in zip(source, destination, strict=True)}
    others = iter(layout.other_axes(x, moves.values()))
    return layout.transpose(x, [moves[to] if to in moves else next(others, 0) for to in range(x.ndim)])


@imports("_npi_broadcast_to")
def broadcast_to(x: Variable, *, shape: Ints) -> Variable:
    """-2 keeps a size."""
    have = with_rank(x, len(shape)).shape
    return expand(x, [dim if size == _COPY else size for size, dim in zip(shape, have, strict=True)])


def _at_least_3d(x: Variable) -> Variable:
    return x if x.ndim > 2 else unsqueeze(with_rank(x, 2), [2])


@imports("_np_atleast_1d")
def at_least_1d(*arrays: Variable) -> list[Variable]:
    return [with_rank(x, 1) for x in arrays]


@imports("_np_atleast_2d")
def at_least_2d(*arrays: Variable) -> list[Variable]:
    return [with_rank(x, 2) for x in arrays]


@imports("_np_atleast_3d")
def at_least_3d(*arrays: Variable) -> list[Variable]:
    return [_at_least_3d(x) for x in arrays]


@imports("_npi_concatenate")
def concatenate(*parts: Variable, axis: int | None = 0) -> Variable:
    rows = [reshape(x, (x.size,)) for x in parts] if axis is None else parts
    return layout.concatenate(promoted(*rows), axis or 0)


@imports("_npi_vstack")
def stack_rows(*parts: Variable) -> Variable:
    return concatenate(*at_least_2d(*parts))


@imports("_npi_hstack", ignores="dim")
def stack_across(*parts: Variable) -> Variable:
    return concatenate(*at_least_1d(*parts), axis=int(parts[0].ndim > 1))


@imports("_npi_dstack", ignores="dim")
def stack_in_depth(*parts: Variable) -> Variable:
    return concatenate(*at_least_3d(*parts), axis=2)


@imports("_npi_column_stack")
def stack_columns(*parts: Variable) -> Variable:
    return concatenate(*(reshape(x, (x.size, 1)) if x.ndim < 2 else x for x in parts), axis=1)


@imports("_npi_hsplit", "_npi_dsplit")
def split_across(
    x: Variable, *, indices: Ints, axis: int = 1, squeeze_axis: bool = False, sections: int = 0
) -> Sequence[Variable]:
    return shapes.split(
        x, indices=indices, axis=min(axis, x.ndim - 1), squeeze_axis=squeeze_axis, sections=sections, numpy_shapes=True
    )


@imports("_npi_flip")
def flip(x: Variable, *, axis: Ints | None) -> Variable:
    axes = range(x.ndim) if axis is None else axis
    return F.flip(x, axes) if axes else x


@imports("_npi_rot90")
def rotate(x: Variable, *, k: int = 1, axes: Ints | None = None) -> Variable:
    first, second = axes or (0, 1)
    turned = flip(x, axis=[(), (second,), (first, second), (first,)][k % 4])
    return shapes.swap_axis(turned, dim1=first, dim2=second) if k % 2 else turned


@imports("_np_roll")
def roll(x: Variable, *, shift: Ints, axis: Ints | None = None) -> Variable:
    if axis is None:
        return reshape(roll(reshape(x, (x.size,)), shift=shift, axis=(0,)), x.shape)
    for at, steps in zip(axis, shift * len(axis) if len(shift) == 1 else shift, strict=True):
        size = x.shape[at]
        if size != 0 and (cut := remainder(-steps, size)) != 0:
            x = reshape(layout.concatenate([slice_axis(x, at, cut, None), slice_axis(x, at, 0, cut)], at), x.shape)
    return x


@imports("_npi_pad", limit="not to a maximum or a minimum")
def pad(
    x: Variable, *, pad_width: str, mode: str = "constant", constant_value: float = 0, reflect_type: str = "even"
) -> Variable:
    one_of("mode", mode, "constant", "edge", "reflect", "symmetric")
    one_of("reflect_type", reflect_type, "even")
    widths = tuple(map(int, re.findall(r"-?\d+", pad_width)))
    widths = widths * (2 * x.ndim // len(widths)) if len(widths) in (1, 2) else widths
    if mode != "symmetric":
        return shapes.pad(x, mode=mode, pad_width=widths, constant_value=constant_value)
    for axis, before, after in zip(range(x.ndim), widths[::2], widths[1::2], strict=True):
        if before or after:
            size = int(x.shape[axis])
            check_table_size(before + size + after)
            x = take(x, constant(np.pad(np.arange(size), (before, after), "symmetric")), axis)
    return x


def _above_diagonal(rows: Dim, columns: Dim, k: int) -> tuple[Variable, Variable]:
    """The numbers of the rows, moved by `k`, and those of the columns."""
    return along(positions(rows) + k, 0, 2), along(positions(columns), 1, 2)


@imports("_npi_tril")
def lower_triangle(x: Variable, *, k: int = 0) -> Variable:
    x = expand(x, x.shape * 2) if x.ndim == 1 else x
    return where(greater_equal(*_above_diagonal(x.shape[-2], x.shape[-1], k)), x, 0)


@imports("_np_diagonal")
def diagonal(x: Variable, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    pair = from_start(axis1, x.ndim), from_start(axis2, x.ndim)
    x = layout.transpose(x, [*layout.other_axes(x, pair), *pair])
    rows, columns = require_fixed(x.shape[-2:])
    row, column = max(-offset, 0), max(offset, 0)
    count = max(min(rows - row, columns - column), 0)
    start = row * columns + column
    flat = reshape(x, (*x.shape[:-2], rows * columns))
    return slice_axis(flat, -1, start, start + count * (columns + 1), columns + 1)


@imports("_linalg_extractdiag")
def last_diagonal(x: Variable, *, offset: int = 0) -> Variable:
    return diagonal(x, offset=offset, axis1=-2, axis2=-1)


@imports("_linalg_makediag")
def diagonal_matrix(x: Variable, *, offset: int = 0) -> Variable:
    padded = layout.pad(x, [(max(offset, 0), max(-offset, 0))])
    size = padded.shape[-1]
    return where(equal(*_above_diagonal(size, size, offset)), unsqueeze(padded, [-2]), 0)


@imports("diag", "_np_diag")
def diag(x: Variable, *, k: int = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    return diagonal_matrix(x, offset=k) if x.ndim == 1 else diagonal(x, offset=k, axis1=axis1, axis2=axis2)


@imports("_np_diagflat")
def diagflat(x: Variable, *, k: int = 0) -> Variable:
    return diagonal_matrix(reshape(x, (x.size,)), offset=k)


@imports("_np_trace")
def trace(x: Variable, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    return F.sum(diagonal(x, offset=offset, axis1=axis1, axis2=axis2), -1)

"""Rules that change shapes, or cut, join and repeat arrays."""

import itertools
from collections.abc import Sequence

import numpy as np

from netfmt import functions as F
from netfmt.errors import ShapeError
from netfmt.formats.mxnet.attributes import Bounds, Ints
from netfmt.formats.mxnet.importing.book import imports, one_of
from netfmt.formats.mxnet.importing.dtypes import converted_number, number_in
from netfmt.formats.mxnet.importing.fitting import failing_unless_zero
from netfmt.graph.build import images, layout
from netfmt.graph.build.arithmetic import add, multiply, where
from netfmt.graph.build.constants import check_table_size, constant, full, positions, size_as_value
from netfmt.graph.build.indexing import take
from netfmt.graph.build.layout import expand, reshape, slice_axis, unsqueeze
from netfmt.graph.dims import Dim, Shape, always_at_least, equal_size, is_fixed, maximum, size_of
from netfmt.graph.dtypes import INT64
from netfmt.graph.shapes.checks import common, from_start, replaced
from netfmt.graph.variable import Variable

_COPY, _INFER, _COPY_REST, _MERGE, _SPLIT = 0, -1, -2, -3, -4
_SQUEEZE_LIMIT = "with no axis it needs every size, since a size of 1 would go too"
_PAD_MODES = {"constant": "constant", "edge": "repeat", "reflect": "reflect"}


def alike(*operands: Variable) -> list[Variable]:
    """Operands that MXNet never broadcasts. If only run time tells whether their sizes agree, the graph checks that."""
    first, *others = operands
    difference: Dim = 0
    for x in others:
        common(first.shape, x.shape, f"its inputs differ in shape: {first.shape} and {x.shape}. Check the input shapes")
        difference += sum(maximum(a - b, b - a) for a, b in zip(first.shape, x.shape))
    return [failing_unless_zero(difference, first), *others]


@imports("Reshape")
def reshape_by_codes(
    x: Variable, *, shape: Ints = (), reverse: bool = False, target_shape: Ints = (), keep_highest: bool = False
) -> Variable:
    if shape:
        step = -1 if reverse else 1
        return reshape(x, _decoded(shape[::step], x.shape[::step])[::step])
    sizes = [size or _INFER for size in target_shape]
    return reshape(x, [x.shape[0], *sizes[1:]] if keep_highest else sizes)


def _decoded(codes: Ints, have: Shape) -> list[Dim]:
    """Each code uses up axes of the input. So does a plain size."""
    dims: list[Dim] = []
    remaining, axis = iter(codes), 0
    for code in remaining:
        if code == _COPY_REST:
            dims += have[axis:]
            axis = len(have)
        elif code == _SPLIT:
            dims += split_size(have[axis], *itertools.islice(remaining, 2))
        elif code == _MERGE:
            dims += [have[axis] * have[axis + 1]]
        elif code < _SPLIT:
            raise ShapeError(f"{code} has no meaning in a shape")
        else:
            dims += [have[axis] if code == _COPY else code]
        axis += {_COPY_REST: 0, _MERGE: 2}.get(code, 1)
    return dims


def split_size(size: Dim, *parts: int) -> list[Dim]:
    """Two sizes, of which one may be left to follow from the other."""
    first, second = parts
    return [size // second if first == _INFER else first, size // first if second == _INFER else second]


@imports("reshape_like")
def reshape_like(
    x: Variable,
    like: Variable,
    *,
    lhs_begin: int | None = None,
    lhs_end: int | None = None,
    rhs_begin: int | None = None,
    rhs_end: int | None = None,
) -> Variable:
    dims = list(x.shape)
    dims[lhs_begin:lhs_end] = like.shape[rhs_begin:rhs_end]
    return reshape(x, dims)


@imports("Flatten")
def flatten(x: Variable) -> Variable:
    return layout.as_matrix(x, 1)


@imports("expand_dims")
def expand_dims(x: Variable, *, axis: int) -> Variable:
    return unsqueeze(x, [axis])


@imports("squeeze", limit=_SQUEEZE_LIMIT)
def squeeze(x: Variable, *, axis: Ints | None = None) -> Variable:
    y = numpy_squeeze(x, axis=axis)
    return y if y.ndim else reshape(x, (1,))


@imports("_np_squeeze", limit=_SQUEEZE_LIMIT)
def numpy_squeeze(x: Variable, *, axis: Ints | None = None) -> Variable:
    if axis is None:
        return layout.squeeze(
            x, [at for at, dim in enumerate(x.shape) if not always_at_least(dim, 2) and int(dim) == 1]
        )
    for at in axis:
        equal_size(x.shape[at], 1, f"axis {at} of {x.shape} does not have size 1")
    return layout.squeeze(x, axis)


@imports("transpose", "_np_transpose")
def transpose(x: Variable, *, axes: Ints = ()) -> Variable:
    return layout.transpose(x, axes or range(x.ndim)[::-1])


@imports("SwapAxis")
def swap_axis(x: Variable, *, dim1: int = 0, dim2: int = 0) -> Variable:
    order = list(range(x.ndim))
    order[dim1], order[dim2] = order[dim2], order[dim1]
    return layout.transpose(x, order)


@imports("depth_to_space")
def depth_to_space(x: Variable, *, block_size: int) -> Variable:
    return images.depth_to_space(x, block_size)


@imports("space_to_depth")
def space_to_depth(x: Variable, *, block_size: int) -> Variable:
    return images.space_to_depth(x, block_size)


@imports("Concat", "_rnn_param_concat")
def concat(*parts: Variable, dim: int = 1) -> Variable:
    return layout.concatenate(parts, dim)


@imports("stack", "_npi_stack")
def stack(*parts: Variable, axis: int = 0) -> Variable:
    return layout.stack(parts, axis)


@imports("SliceChannel")
def slice_channel(
    x: Variable, *, num_outputs: int, axis: int = 1, squeeze_axis: bool = False, numpy_shapes: bool
) -> Sequence[Variable]:
    if squeeze_axis and x.ndim > 1 and x.shape[axis] == num_outputs > 1:
        return F.split(x, axis)
    parts = layout.split_evenly(x, axis, num_outputs)
    return _squeezed(parts, axis, numpy_shapes) if squeeze_axis else parts


@imports("_split_v2")
def split(
    x: Variable, *, indices: Ints, axis: int = 1, squeeze_axis: bool = False, sections: int = 0, numpy_shapes: bool
) -> Sequence[Variable]:
    size = x.shape[axis]
    if sections and isinstance(size, int) and size % sections:  # as in NumPy's array_split
        indices = tuple(part * (size // sections) + min(part, size % sections) for part in range(sections))
    elif sections:
        return slice_channel(x, num_outputs=sections, axis=axis, squeeze_axis=squeeze_axis, numpy_shapes=numpy_shapes)
    parts = [slice_axis(x, axis, *bounds) for bounds in zip(indices, [*indices[1:], None])]
    return _squeezed(parts, axis, numpy_shapes) if squeeze_axis else parts


def _squeezed(parts: list[Variable], axis: int, numpy_shapes: bool) -> list[Variable]:
    return [(numpy_squeeze if numpy_shapes else squeeze)(part, axis=(axis,)) for part in parts]


@imports("slice")
def slice_all(x: Variable, *, begin: Bounds, end: Bounds, step: Bounds = ()) -> Variable:
    steps = step or (None,) * len(begin)
    return x[tuple(slice(*bounds) for bounds in zip(begin, end, steps, strict=True))]


@imports("slice_axis")
def slice_one(x: Variable, *, axis: int, begin: int, end: int | None = None) -> Variable:
    """Unlike `slice`, it fails on bounds outside the axis. So on a free one, they tell the size of the result."""
    size = x.shape[axis]
    y = slice_axis(x, axis, begin, end)
    start, stop = (bound + size if bound < 0 else bound for bound in (begin, end or 0))
    length = (size if end is None else stop) - start
    return y if isinstance(size, int) or y.shape[axis] == length else cropped(x, axis, start, length)


@imports("slice_like")
def slice_like(x: Variable, like: Variable, *, axes: Ints = ()) -> Variable:
    for axis in [from_start(axis, x.ndim) for axis in axes] or range(x.ndim):
        x = cropped(x, axis, 0, like.shape[axis])
    return x


@imports("Crop")
def crop(
    x: Variable, like: Variable | None = None, *, offset: Ints = (0, 0), h_w: Ints = (0, 0), center_crop: bool = False
) -> Variable:
    for axis, start, size in zip((2, 3), offset, h_w if like is None else like.shape[2:], strict=True):
        x = cropped(x, axis, (x.shape[axis] - size) // 2 if center_crop else start, size)
    return x


def cropped(x: Variable, axis: int, start: Dim, size: Dim) -> Variable:
    """Exactly `size` elements. Where only run time tells whether the axis has them, the result fails if not."""
    y = slice_axis(x, axis, start, start + size)
    if y.shape[axis] == size:
        return y
    if is_fixed((x.shape[axis], start, size)) or always_at_least(0, size):
        raise ShapeError(
            f"cannot take {size} from position {start} of axis {axis} in {x.shape}. Check the input shapes"
        )
    indices = positions(size, INT64)
    y = take(x, indices if start == 0 else add(indices, size_as_value(start, INT64)), axis, from_end=False)
    return failing_unless_zero(maximum(start + size - x.shape[axis], -start, 0), y)


@imports("Pad")
def pad(x: Variable, *, mode: str, pad_width: Ints, constant_value: float = 0) -> Variable:
    one_of("mode", mode, *_PAD_MODES)
    if len(pad_width) != 2 * x.ndim:
        raise ShapeError(f"pad_width {pad_width} does not fit an input of shape {x.shape}")
    value = converted_number(x.dtype, constant_value)
    return layout.pad(x, list(zip(pad_width[::2], pad_width[1::2])), _PAD_MODES[mode], value)


@imports("reverse")
def reverse(x: Variable, *, axis: Ints) -> Variable:
    return F.flip(x, axis)


@imports("tile")
def tile(x: Variable, *, reps: Ints) -> Variable:
    return F.tile(layout.with_rank(x, len(reps)), (1,) * (x.ndim - len(reps)) + reps) if reps else x


@imports("repeat")
def repeat(x: Variable, *, repeats: int, axis: int | None = None) -> Variable:
    if axis is None:
        x, axis = reshape(x, (size_of(x.shape),)), 0
    column = reshape(x, replaced(x.shape, axis, x.shape[axis], 1))
    copies = expand(column, replaced(x.shape, axis, x.shape[axis], repeats))
    return reshape(copies, replaced(x.shape, axis, x.shape[axis] * repeats))


@imports("broadcast_to")
def broadcast_to(x: Variable, *, shape: Ints, numpy_shapes: bool) -> Variable:
    kept = _INFER if numpy_shapes else _COPY
    return expand(x, [dim if size == kept else size for size, dim in zip(shape, x.shape, strict=True)])


@imports("broadcast_axis")
def broadcast_axis(x: Variable, *, axis: Ints = (), size: Ints = ()) -> Variable:
    return _stretched(x, axis, size)


@imports("broadcast_like")
def broadcast_like(
    x: Variable, like: Variable, *, lhs_axes: Ints | None = None, rhs_axes: Ints | None = None
) -> Variable:
    if lhs_axes is None or rhs_axes is None:
        return expand(x, like.shape)
    return _stretched(x, lhs_axes, [like.shape[axis] for axis in rhs_axes])


def _stretched(x: Variable, axes: Ints, sizes: Sequence[Dim]) -> Variable:
    shape = x.shape
    for axis, size in zip(axes, sizes, strict=True):
        shape = replaced(shape, axis, size)
    return expand(x, shape)


@imports("_slice_assign")
def assign_slice(x: Variable, part: Variable, *, begin: Bounds, end: Bounds, step: Bounds = ()) -> Variable:
    """Each element takes the one of `part` at its place in the slice, if it has one."""
    inside = full((), 1)
    for axis, bounds in enumerate(zip(begin, end, step or (None,) * len(begin), strict=True)):
        if bounds[0] in (None, 0) and bounds[1] is None and bounds[2] in (None, 1):
            continue
        size = int(x.shape[axis])
        check_table_size(size)
        places = np.full(size, -1)
        places[slice(*bounds)] = np.arange(len(range(size)[slice(*bounds)]))
        inside = multiply(inside, layout.along(constant(places >= 0), axis, x.ndim))
        part = take(part, constant(places.clip(0)), axis) if part.size != 1 else part
    return where(inside, part, x)


@imports("_slice_assign_scalar")
def fill_slice(x: Variable, *, begin: Bounds, end: Bounds, step: Bounds = (), scalar: float = 0) -> Variable:
    return assign_slice(x, number_in(x.dtype, scalar), begin=begin, end=end, step=step)

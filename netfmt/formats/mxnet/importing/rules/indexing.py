"""Rules that read and write values at indices, and those that follow the lengths of sequences."""

import math

from netfmt import functions as F
from netfmt.errors import ShapeError
from netfmt.formats.mxnet.attributes import Ints
from netfmt.formats.mxnet.importing.book import imports, one_of
from netfmt.formats.mxnet.importing.dtypes import as_index, dtype_named, number_in
from netfmt.graph.build import indexing
from netfmt.graph.build.arithmetic import clip, divide, equal, less, minimum, remainder, subtract, truncate, where
from netfmt.graph.build.constants import constant, full, positions, size_as_value
from netfmt.graph.build.layout import (
    along,
    expand,
    positions_along,
    reshape,
    slice_axis,
    squeeze,
    stack,
    transpose,
    unsqueeze,
)
from netfmt.graph.dims import Dim, Shape
from netfmt.graph.dtypes import INT64
from netfmt.graph.shapes.checks import from_start, replaced
from netfmt.graph.variable import Variable, cast


def _within(indices: Variable, size: Dim, mode: str = "clip") -> Variable:
    """Whole numbers that lie on an axis. Where MXNet would raise an error, they wrap."""
    one_of("mode", mode, "clip", "wrap", "raise")
    indices = as_index(indices)
    if mode != "clip":
        return remainder(truncate(indices), size_as_value(size, indices.dtype))
    if isinstance(size, int):
        inside = clip(indices, 0, size - 1)
    else:
        inside = minimum(clip(indices, 0), size_as_value(size - 1, indices.dtype))
    return F.floor(inside) if inside.dtype.kind == "f" else inside


@imports("Embedding", ignores="input_dim output_dim dtype sparse_grad")
def embedding(indices: Variable, weight: Variable) -> Variable:
    return F.embed(_within(indices, weight.shape[0]), weight)


@imports("take")
def take(x: Variable, indices: Variable, *, axis: int = 0, mode: str = "clip") -> Variable:
    return indexing.take(x, _within(indices, x.shape[axis], mode), axis, from_end=False)


@imports("pick")
def pick(x: Variable, indices: Variable, *, axis: int = -1, keepdims: bool = False, mode: str = "clip") -> Variable:
    # A mask, unlike a gather, needs no coordinates along the batch. Unlink keeps gradients from the indices.
    indices = F.unlink(reshape(_within(indices, x.shape[axis], mode), replaced(x.shape, axis, 1)))
    hits = equal(indices, positions_along(x.shape[axis], axis, x.ndim, indices.dtype))
    picked = cast(F.sum(where(hits, x, 0), axis, keepdims=True), x.dtype, lossless=True)
    return picked if keepdims or x.ndim == 1 else squeeze(picked, [axis])


@imports("batch_take")
def batch_take(x: Variable, indices: Variable) -> Variable:
    return reshape(pick(reshape(x, (indices.size, -1)), indices), indices.shape)


def _coordinates(indices: Variable, shape: Shape) -> Variable:
    """Each row of `indices` wrapped onto its axis."""
    indices = as_index(indices)
    sizes = stack([size_as_value(size, indices.dtype) for size in shape[: int(indices.shape[0])]], 0)
    return remainder(truncate(indices), along(sizes, 0, indices.ndim))


@imports("gather_nd")
def gather_nd(x: Variable, indices: Variable, *, numpy_shapes: bool) -> Variable:
    y = F.gather_nd(x, _coordinates(indices, x.shape))
    return y if y.ndim or numpy_shapes else reshape(y, (1,))


@imports("scatter_nd")
def scatter_nd(x: Variable, indices: Variable, *, shape: Ints) -> Variable:
    return indexing.scatter(x, _coordinates(indices, shape), shape)


@imports("_contrib_index_copy")
def index_copy(old: Variable, indices: Variable, new: Variable) -> Variable:
    places = _coordinates(unsqueeze(indices, [0]), old.shape)
    is_new = indexing.scatter(full(indices.shape, 1), places, old.shape[:1])
    return F.where(is_new, indexing.scatter(new, places, old.shape), old)


@imports("_contrib_index_array")
def index_array(x: Variable, *, axes: Ints | None = None) -> Variable:
    chosen = [from_start(axis, x.ndim) for axis in (range(x.ndim) if axes is None else axes)]
    return stack([expand(positions_along(x.shape[axis], axis, x.ndim, INT64), x.shape) for axis in chosen], x.ndim)


@imports("_ravel_multi_index")
def ravel_multi_index(indices: Variable, *, shape: Ints) -> Variable:
    strides = constant([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], dtype=indices.dtype)
    return F.sum(indices * along(strides, 0, indices.ndim), 0)


@imports("_unravel_index")
def unravel_index(indices: Variable, *, shape: Ints) -> Variable:
    rest, rows = cast(indices, INT64), []
    for size in reversed(shape[1:]):
        rows.append(remainder(rest, number_in(INT64, size)))
        rest = divide(rest, number_in(INT64, size))
    rows.append(remainder(rest, number_in(INT64, shape[0])) if shape[0] > 0 else rest)
    return cast(stack(rows[::-1], 0), indices.dtype, lossless=True)


@imports("_contrib_boolean_mask", limit="axis is 0")
def boolean_mask(x: Variable, mask: Variable, *, axis: int = 0) -> Variable:
    one_of("axis", axis, 0)
    return F.bool_gather(x, mask)


@imports("_npx_nonzero")
def nonzero(x: Variable) -> Variable:
    return cast(transpose(F.nonzero(x), (1, 0)), INT64, lossless=True)


@imports("one_hot")
def one_hot(
    indices: Variable, *, depth: int, on_value: float = 1, off_value: float = 0, dtype: str = "float32"
) -> Variable:
    indices, result = as_index(indices), dtype_named(dtype)
    hits = equal(unsqueeze(truncate(indices), [-1]), positions(depth, indices.dtype))
    if (on_value, off_value) == (1, 0):
        return cast(hits, result)
    return where(hits, number_in(result, on_value), number_in(result, off_value))


def _steps_and_lengths(x: Variable, lengths: Variable | None, axis: int) -> tuple[Variable, Variable]:
    """Both ready to broadcast with `x`, whose first two axes are time and batch in some order."""
    one_of("axis", axis, 0, 1)
    if lengths is None:
        raise ShapeError("use_sequence_length needs a second input")
    if lengths.ndim != 1:
        raise ShapeError(f"its lengths need one axis, and not shape {lengths.shape}")
    lengths = as_index(lengths)
    whole = F.floor(lengths) if lengths.dtype.kind == "f" else lengths
    return positions_along(x.shape[axis], axis, x.ndim, lengths.dtype), along(whole, 1 - axis, x.ndim)


@imports("SequenceMask")
def sequence_mask(
    x: Variable, lengths: Variable | None = None, *, use_sequence_length: bool = False, value: float = 0, axis: int = 0
) -> Variable:
    if not use_sequence_length:
        return x
    return where(less(*_steps_and_lengths(x, lengths, axis)), x, number_in(x.dtype, value))


@imports("SequenceLast")
def sequence_last(
    x: Variable, lengths: Variable | None = None, *, use_sequence_length: bool = False, axis: int = 0
) -> Variable:
    if not use_sequence_length:
        return squeeze(slice_axis(x, axis, -1, None), [axis])
    _, lengths = _steps_and_lengths(x, lengths, axis)
    return pick(x, expand(lengths - 1, replaced(x.shape, axis, 1)), axis=axis)


@imports("SequenceReverse")
def sequence_reverse(
    x: Variable, lengths: Variable | None = None, *, use_sequence_length: bool = False, axis: int = 0
) -> Variable:
    one_of("axis", axis, 0)
    if not use_sequence_length:
        return F.flip(x, [0])
    steps, lengths = _steps_and_lengths(x, lengths, axis)
    sources = where(less(steps, lengths), subtract(lengths - 1, steps), steps)
    return indexing.take_along(x, expand(_within(sources, x.shape[0]), x.shape), 0)

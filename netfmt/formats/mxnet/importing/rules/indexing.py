"""Rules that read values at indices, and those that follow the lengths of sequences."""

from netfmt import functions as F
from netfmt.errors import ShapeError
from netfmt.formats.mxnet.importing.book import imports, one_of
from netfmt.formats.mxnet.importing.dtypes import cast_to
from netfmt.graph.build.arithmetic import clip, equal, less, remainder, subtract, truncate, where
from netfmt.graph.build.constants import constant, positions, size_as_value
from netfmt.graph.build.indexing import take_along
from netfmt.graph.build.layout import along, expand, reshape, slice_axis, squeeze, unsqueeze
from netfmt.graph.dims import Dim
from netfmt.graph.shapes.checks import replaced
from netfmt.graph.variable import Variable


def _within(indices: Variable, size: Dim, mode: str = "clip") -> Variable:
    """Whole numbers that lie on an axis. Where MXNet would raise an error, they are clipped."""
    one_of("mode", mode, "clip", "wrap", "raise")
    if mode == "wrap":
        return remainder(truncate(indices), size_as_value(size))
    return F.floor(clip(indices, 0, int(size) - 1))


@imports("Embedding", ignores="input_dim output_dim dtype sparse_grad")
def embedding(indices: Variable, weight: Variable) -> Variable:
    return F.embed(_within(indices, weight.shape[0]), weight)


@imports("take")
def take(x: Variable, indices: Variable, *, axis: int = 0, mode: str = "clip") -> Variable:
    return F.gather(x, _within(indices, x.shape[axis], mode), axis)


@imports("pick")
def pick(x: Variable, indices: Variable, *, axis: int = -1, keepdims: bool = False, mode: str = "clip") -> Variable:
    # A mask, unlike a gather, needs no coordinates along the batch. Unlink keeps gradients from the indices.
    indices = F.unlink(reshape(_within(indices, x.shape[axis], mode), replaced(x.shape, axis, 1)))
    hits = equal(indices, along(positions(x.shape[axis]), axis, x.ndim))
    picked = F.sum(where(hits, x, constant(0)), axis, keepdims=True)
    return picked if keepdims or x.ndim == 1 else squeeze(picked, [axis])


@imports("batch_take")
def batch_take(x: Variable, indices: Variable) -> Variable:
    return reshape(pick(reshape(x, (indices.size, -1)), indices), indices.shape)


@imports("gather_nd")
def gather_nd(x: Variable, indices: Variable) -> Variable:
    sizes = constant([int(size) for size in x.shape[: int(indices.shape[0])]])
    return F.gather_nd(x, remainder(truncate(indices), along(sizes, 0, indices.ndim)))


@imports("one_hot")
def one_hot(
    indices: Variable, *, depth: int, on_value: float = 1, off_value: float = 0, dtype: str = "float32"
) -> Variable:
    hits = equal(unsqueeze(truncate(indices), [-1]), positions(depth))
    return cast_to(where(hits, constant(on_value), constant(off_value)), dtype)


def _steps_and_lengths(x: Variable, lengths: Variable | None, axis: int) -> tuple[Variable, Variable]:
    """Both ready to broadcast with `x`, whose first two axes are time and batch in some order."""
    one_of("axis", axis, 0, 1)
    if lengths is None:
        raise ShapeError("use_sequence_length needs a second input")
    return along(positions(x.shape[axis]), axis, x.ndim), along(F.floor(lengths), 1 - axis, x.ndim)


@imports("SequenceMask")
def sequence_mask(
    x: Variable, lengths: Variable | None = None, *, use_sequence_length: bool = False, value: float = 0, axis: int = 0
) -> Variable:
    return where(less(*_steps_and_lengths(x, lengths, axis)), x, constant(value)) if use_sequence_length else x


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
    return take_along(x, expand(_within(sources, x.shape[0]), x.shape), 0)

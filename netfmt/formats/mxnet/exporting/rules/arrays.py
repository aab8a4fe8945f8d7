"""Functions that make arrays or move their elements."""

from collections.abc import Sequence

import numpy as np

from netfmt.errors import warn
from netfmt.formats.mxnet.exporting.writer import KERNEL_RANK, LAYOUT_RANK, MxnetValue, Sizes, SymbolWriter, exports
from netfmt.graph.build.constants import check_table_size
from netfmt.graph.dims import OPEN, Dim, Shape, is_fixed, require_fixed, size_of

_RANDOM = "random numbers come from MXNet's generator, so they differ from nnabla's"


@exports("Reshape")
def reshape(op: SymbolWriter, x: MxnetValue, *, shape: Shape) -> MxnetValue:
    return x.reshape(shape)


@exports("Transpose")
def transpose(op: SymbolWriter, x: MxnetValue, *, axes: Sizes) -> MxnetValue:
    return x.transpose(axes)


@exports("Broadcast")
def broadcast(op: SymbolWriter, x: MxnetValue, *, shape: Shape) -> MxnetValue:
    return x.reshape((1,) * (len(shape) - x.ndim) + x.shape).expand(shape)


@exports("Constant")
def constant(op: SymbolWriter, *, val: float, shape: Shape) -> MxnetValue:
    return op.full(shape, val)


@exports("Range", ignores="dtype")
def count_up(op: SymbolWriter, *, count: Dim) -> MxnetValue:
    return op("_contrib_arange_like", op.full((count,), 0), axis=0)


@exports("Rand", ignores="seed", limit="draws other numbers")
def rand(op: SymbolWriter, *, low: float, high: float, shape: Shape) -> MxnetValue:
    warn(_RANDOM)
    return op("_random_uniform_like", op.full(shape, 0), low=low, high=high)


@exports("Randn", ignores="seed", limit="draws other numbers")
def randn(op: SymbolWriter, *, mu: float, sigma: float, shape: Shape) -> MxnetValue:
    warn(_RANDOM)
    return op("_random_normal_like", op.full(shape, 0), loc=0.0, scale=1.0) * sigma + mu


@exports("Concatenate")
def concatenate(op: SymbolWriter, *parts: MxnetValue, axis: int) -> MxnetValue:
    shape = parts[0].resized(axis, sum(part.shape[axis] for part in parts))
    if len(shape) > LAYOUT_RANK:
        rows = (part.reshape((size_of(shape[:axis]), size_of(part.shape[axis:]))) for part in parts)
        return concatenate(op, *rows, axis=1)
    return op.Concat(*parts, dim=axis, num_args=len(parts), gives=shape)


@exports("Stack")
def stack(op: SymbolWriter, *parts: MxnetValue, axis: int) -> MxnetValue:
    if not parts[0].shape:
        return concatenate(op, *(part.flat() for part in parts), axis=0)
    return op.stack(*parts, axis=axis, num_args=len(parts), gives=op.result)


@exports("Split")
def split(op: SymbolWriter, x: MxnetValue, *, axis: int) -> list[MxnetValue]:
    count = int(x.shape[axis])
    return op.several("SliceChannel", [x], [op.result] * count, num_outputs=count, axis=axis, squeeze_axis=x.ndim > 1)


@exports("Slice")
def slice_(op: SymbolWriter, x: MxnetValue, *, start: Sizes, stop: Sizes, step: Sizes) -> MxnetValue:
    cuts = [axis for axis, size in enumerate(x.shape) if op.result[axis] != size or step[axis] < 0]
    require_fixed((*start, *stop))
    is_free = not is_fixed(x.shape[axis] for axis in cuts)
    if x.ndim <= KERNEL_RANK and (is_free or len(cuts) > 1 or any(step[axis] != 1 for axis in cuts)):
        end = [stop[axis] if axis in cuts and stop[axis] != OPEN else None for axis in range(x.ndim)]
        return op.slice(x, begin=start, end=end, step=step, gives=op.result)
    for axis in cuts:
        count = int(op.result[axis])
        if step[axis] == 1:
            x = x.cut(axis, start[axis], start[axis] + count)
        else:
            check_table_size(count)
            x = gather(op, x, op.table(start[axis] + step[axis] * np.arange(count)), axis=axis)
    return x


def padded(
    op: SymbolWriter, x: MxnetValue, widths: Sequence[int], mode: str = "constant", value: float = 0.0
) -> MxnetValue:
    """`widths` has a pair for each trailing axis. MXNet pads only the spatial axes of 4-D and 5-D data."""
    widths = [0] * (2 * x.ndim - len(widths)) + list(require_fixed(widths))
    pairs = list(zip(widths[::2], widths[1::2]))
    fits = mode != "reflect" or all(
        not isinstance(size, int) or max(pair) < size for pair, size in zip(pairs, x.shape) if any(pair)
    )
    if x.ndim in (4, 5) and any(widths) and not any(widths[:4]) and fits:
        shape = [size + sum(pair) for size, pair in zip(x.shape, pairs)]
        return op.Pad(x, mode=mode, pad_width=widths, constant_value=value, gives=shape)
    for axis, pair in enumerate(pairs):
        if any(pair):
            size = x.shape[axis]
            if fits:
                rows = x.reshape((size_of(x.shape[:axis]), 1, size, size_of(x.shape[axis + 1 :])))
                x = padded(op, rows, [*pair, 0, 0], mode, value).reshape(x.resized(axis, size + sum(pair)))
            else:
                check_table_size(int(size) + sum(pair))
                x = gather(op, x, op.table(np.pad(np.arange(int(size)), pair, "reflect")), axis=axis)
    return x


@exports("Pad")
def pad(op: SymbolWriter, x: MxnetValue, *, pad_width: Sizes, mode: str, constant_value: float) -> MxnetValue:
    return padded(op, x, pad_width, "edge" if mode == "repeat" else mode, constant_value)


@exports("Tile")
def tile(op: SymbolWriter, x: MxnetValue, *, reps: Sizes) -> MxnetValue:
    x = x.reshape((1,) * (len(require_fixed(reps)) - x.ndim) + x.shape)
    for axis, count in enumerate(reps, x.ndim - len(reps)):
        if count != 1:  # one axis at a time, as MXNet cannot tile more than two at once
            counts = [count if other == axis else 1 for other in range(x.ndim)]
            x = op.tile(x, reps=counts, gives=x.resized(axis, x.shape[axis] * count))
    return x


@exports("Flip")
def flip(op: SymbolWriter, x: MxnetValue, *, axes: Sizes) -> MxnetValue:
    return op.reverse(x, axis=sorted(set(axes))) if axes else x


@exports("Embed")
def embed(op: SymbolWriter, indices: MxnetValue, weight: MxnetValue) -> MxnetValue:
    rows, width = int(weight.shape[0]), int(size_of(weight.shape[1:]))
    shape = (*(indices.shape or (1,)), width)
    return op.Embedding(indices, weight.reshape((rows, width)), input_dim=rows, output_dim=width, gives=shape)


@exports("Gather")
def gather(op: SymbolWriter, x: MxnetValue, indices: MxnetValue, *, axis: int, batch_dims: int = 0) -> MxnetValue:
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    if not batch_dims:
        return op.take(x, indices, axis=axis, gives=before + (indices.shape or (1,)) + after)
    batch, between = size_of(x.shape[:batch_dims]), size_of(before[batch_dims:])
    x = x.reshape((batch, between, x.shape[axis], size_of(after))).transpose((0, 2, 1, 3))
    indices = indices.reshape((batch, size_of(indices.shape[batch_dims:])))
    samples = op("_contrib_arange_like", indices, axis=0, gives=[batch]).reshape((batch, 1)).expand(indices.shape)
    pairs = op.stack(op.BlockGrad(samples), indices, axis=0, num_args=2, gives=(2, *indices.shape))
    return op.gather_nd(x, pairs, gives=indices.shape + x.shape[2:]).transpose((0, 2, 1, 3))


@exports("GatherNd")
def gather_nd(op: SymbolWriter, x: MxnetValue, indices: MxnetValue) -> MxnetValue:
    if indices.ndim == 1:
        indices = indices.reshape((*indices.shape, 1))
    if op.training:  # MXNet counts a negative index from the end on the way forward, but not on the way back
        sizes = op.table(require_fixed(x.shape[: int(indices.shape[0])])).reshape(
            (indices.shape[0], *[1] * (indices.ndim - 1))
        )
        indices += op("_lesser_scalar", indices, scalar=0.0) * sizes
    return op.gather_nd(x, indices, gives=indices.shape[1:] + x.shape[int(indices.shape[0]) :])

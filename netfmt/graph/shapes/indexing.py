"""Functions that pick or place elements by indices, masks or lengths."""

from netfmt.graph.dims import Shape, data_size, depends_on_data, maximum, size_of
from netfmt.graph.shapes.checks import agree, at_least, at_most, common, expect, least_rank, rank, require
from netfmt.graph.shapes.registry import shape_of


@shape_of("OneHot")
def one_hot(x: Shape, *, shape: Shape) -> Shape:
    least_rank("x", x, 1)
    at_least(1, shape=shape)
    agree("the size of the last axis and the length of shape", x[-1], len(shape))
    return x[:-1] + shape


@shape_of("Gather")
def gather(x: Shape, indices: Shape, *, axis: int, batch_dims: int) -> Shape:
    require(0 <= batch_dims <= axis, f"batch_dims must be from 0 to the axis, {axis}, not {batch_dims}")
    common(x[:batch_dims], indices[:batch_dims], f"the first {batch_dims} axes of the inputs must match")
    return x[:axis] + indices[batch_dims:] + x[axis + 1 :]


@shape_of("GatherNd")
def gather_nd(x: Shape, indices: Shape) -> Shape:
    least_rank("indices", indices, 2)
    at_most("the first axis of indices", int(indices[0]), len(x))
    return indices[1:] + x[int(indices[0]) :]


@shape_of("ScatterNd")
def scatter_nd(data: Shape, indices: Shape, out: Shape | None, *, shape: Shape, **_: object) -> Shape:
    expect(shape, out=out)
    expect(gather_nd(shape, indices), data=data)
    return shape


@shape_of("ScatterAdd")
def scatter_add(x0: Shape, indices: Shape, x1: Shape, *, axis: int) -> Shape:
    rank("indices", indices, len(x0))
    rank("x1", x1, len(x0))
    for at, size in enumerate(indices):
        for limit in (x1[at],) if at == axis else (x1[at], x0[at]):
            at_most(f"axis {at} of indices", size, limit)
    return x0


@shape_of("BoolGather")
def bool_gather(x: Shape, mask: Shape) -> Shape:
    """nnabla flattens the axes that the mask leaves."""
    common(mask, x[: len(mask)], "the mask must match the leading axes")
    return (data_size(), size_of(x[len(mask) :])) if len(x) > len(mask) else (data_size(),)


@shape_of("BoolScatter")
def bool_scatter(x: Shape, mask: Shape, output: Shape | None) -> Shape:
    least_rank("input", x, 1)
    expect(mask + x[1:], output=output)
    return mask + x[1:]


@shape_of("PackPaddedSequence")
def pack_padded_sequence(padded: Shape, lengths: Shape, *, batch_first: bool) -> list[Shape]:
    least_rank("padded_sequence", padded, 2)
    steps, batch = padded[1::-1] if batch_first else padded[:2]
    expect((batch,), lengths=lengths)
    return [(data_size(), *padded[2:]), (steps,)]


@shape_of("PadPackedSequence")
def pad_packed_sequence(
    packed: Shape, batch_sizes: Shape, *, batch_first: bool, total_length: int, **_: object
) -> list[Shape]:
    least_rank("packed_sequence", packed, 1)
    rank("batch_sizes", batch_sizes, 1)
    steps = batch_sizes[0]
    if total_length > 0 and not depends_on_data(steps):
        steps = maximum(steps, total_length)
    batch = data_size()
    return [((batch, steps) if batch_first else (steps, batch)) + packed[1:], (batch,)]

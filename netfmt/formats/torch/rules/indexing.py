"""Functions that pick or place elements by indices, masks or lengths."""

from netfmt.formats.torch.syntax import Snippet, call, unless
from netfmt.formats.torch.writer import TorchValue, Writer, exports, only_if, subscript
from netfmt.graph.dims import Shape, size_of
from netfmt.graph.dtypes import BOOL, INT64


def _embedded(code: Writer, table: TorchValue, indices: TorchValue, from_end: bool) -> str | TorchValue:
    """An nn.Embedding, if the table is a weight."""
    if table.ndim > 1 and table.weight and (table.weight.source.need_grad or code.call.type == "Embed"):
        rows = code.reshape(table, (table.shape[0], size_of(table.shape[1:])))
        if layer := code.layer("nn.Embedding", rows.shape, {}, {"weight": rows}):
            if from_end:
                indices = code.let(call("from_start", indices, rows.shape[0]), indices.shape, INT64)
            return code.reshape(code.let(f"{layer}({indices})", (*indices.shape, rows.shape[1])), code.shape)
    return f"{table}[{indices}]"


@exports("Embed")
def embed(code: Writer, indices: TorchValue, table: TorchValue) -> str | TorchValue:
    return _embedded(code, table, code.index(indices), from_end=False)


@exports("Take")
def take(code: Writer, x: TorchValue, indices: TorchValue, *, axis: int, from_end: bool) -> str | TorchValue:
    if axis == 0 and x.weight:
        return _embedded(code, x, code.index(indices), from_end)
    x = x.before("cast")
    key = int(indices.number) if indices.number is not None and not indices.ndim else code.index(indices)
    return code.let(subscript(x, {axis: str(key)}), dtype=x.dtype)


@exports("Gather")
def gather(code: Writer, x: TorchValue, indices: TorchValue, *, axis: int, batch_dims: int) -> str | TorchValue:
    if not batch_dims:
        return take(code, x, indices, axis=axis, from_end=False)
    picks = size_of(indices.shape[batch_dims:])
    spread = (*indices.shape[:batch_dims], *[1] * (axis - batch_dims), picks, *[1] * (x.ndim - axis - 1))
    text = call("torch.take_along_dim", x, code.reshape(code.index(indices), spread), dim=axis)
    return code.reshape(code.let(text, (*x.shape[:axis], picks, *x.shape[axis + 1 :])), code.shape)


@exports("TakeAlong")
def take_along(code: Writer, x: TorchValue, indices: TorchValue, *, axis: int) -> TorchValue:
    x = x.before("cast")
    return code.let(call(f"{x}.gather", axis, code.index(indices)), dtype=x.dtype)


@exports("GatherNd")
def gather_nd(code: Writer, x: TorchValue, indices: TorchValue) -> str:
    return f"{x}[{code.index(indices)}.unbind()]"


@exports("ScatterNd", limit="without `add`, PyTorch picks among repeated indices")
def scatter_nd(
    code: Writer, data: TorchValue, indices: TorchValue, out: TorchValue | None, *, shape: Shape, add: bool
) -> str:
    places = Snippet(f"{code.index(indices)}.unbind()")
    return call(f"{out or code.filled(shape, 0, data.dtype)}.index_put", places, data, accumulate=unless(add, False))


@exports("ScatterAdd")
def scatter_add(code: Writer, x: TorchValue, indices: TorchValue, updates: TorchValue, *, axis: int) -> str:
    if longer := {at: f":{code.size(dim)}" for at, dim in enumerate(indices.shape) if dim != updates.shape[at]}:
        updates = code.let(subscript(updates, longer), indices.shape)
    return call(f"{x}.scatter_add", axis, code.index(indices), updates)


@exports("OneHot")
@only_if(lambda call: len(call.arguments["shape"]) == 1)
def one_hot(code: Writer, x: TorchValue, *, shape: Shape) -> TorchValue:
    """A negative class counts from the end, and one that is out of range gives zeros."""
    count = code.size(shape[0])
    return code.let(f"{call('from_start', code.index(x), count)} == {code.positions(shape[0])}", dtype=BOOL)


@exports("NonZero")
def nonzero(code: Writer, x: TorchValue) -> TorchValue:
    return code.let(f"{x.before('cast')}.nonzero().T", dtype=INT64, name="indices")


@exports("BoolGather")
def bool_gather(code: Writer, x: TorchValue, mask: TorchValue) -> TorchValue:
    return code.reshape(code.let(f"{x}[{code.truth(mask)}]", (code.shape[0], *x.shape[mask.ndim :])), code.shape)


@exports("BoolScatter")
def bool_scatter(code: Writer, rows: TorchValue, mask: TorchValue, output: TorchValue | None) -> str:
    return call("scatter_rows", output or code.filled(code.shape, 0, rows.dtype), code.truth(mask), rows)


@exports("Unique")
def unique(
    code: Writer,
    x: TorchValue,
    *,
    flatten: bool,
    axis: int,
    sorted: bool,
    with_index: bool,
    with_inverse: bool,
    with_counts: bool,
) -> list[TorchValue]:
    x, axis = (code.reshape(x, (size_of(x.shape),)), 0) if flatten else (x, axis)
    results = code.unpack(call("unique", x, dim=axis, sort=sorted), [x.dtype, INT64, INT64, INT64])
    wanted = [y for y, is_wanted in zip(results, (True, with_index, with_inverse, with_counts)) if is_wanted]
    for y, output in zip(wanted, code.call.outputs):
        y.shape = output.shape
    return wanted


@exports("PackPaddedSequence")
def pack_padded_sequence(code: Writer, x: TorchValue, lengths: TorchValue, *, batch_first: bool) -> list[TorchValue]:
    x = code.move_axis(x, 1, 0) if batch_first else x
    return code.unpack(call("pack_padded", x, code.index(lengths)), [x.dtype, INT64])


@exports("PadPackedSequence", ignores="padding_value total_length")  # nnabla pads with zeros, whatever it is told
def pad_packed_sequence(code: Writer, x: TorchValue, batch_sizes: TorchValue, *, batch_first: bool) -> list[TorchValue]:
    steps = code.size(code.shape[batch_first])
    text = call("pad_packed", x, code.index(batch_sizes), steps, batch_first=batch_first)
    return code.unpack(text, [x.dtype, INT64])

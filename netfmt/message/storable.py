"""Rewrites a program into the few forms that nnabla's message can hold: its functions, float32, and a free batch.

nnabla reads a leading -1 in an argument named `shape` as the batch size, and a later -1 in Reshape as "infer".
Every other dependence on the batch has to be built from those two. Its C++ runtime cannot infer, so it runs only the
Reshapes that leave the batch an axis of its own.
"""

import dataclasses
from collections.abc import Sequence

from netfmt import functions as F
from netfmt.errors import Refusals, listed, option, warn
from netfmt.graph.build.arithmetic import divide
from netfmt.graph.build.constants import constant, full, positions
from netfmt.graph.build.layout import along, expand, move_axis, reshape, slice_axis, split, stack
from netfmt.graph.dims import (
    BATCH,
    OPEN,
    Dim,
    Shape,
    Symbolic,
    SymbolicError,
    depends_on_data,
    follows_batch,
    is_fixed,
    require_fixed,
    size_of,
    size_text,
    symbols_in,
)
from netfmt.graph.free_sizes import written_with_sizes_free
from netfmt.graph.lowering import layers_of, refusal
from netfmt.graph.lowering.operators import count_up
from netfmt.graph.operators import OPERATORS
from netfmt.graph.program import Program, fix_sizes, rewrite, swap
from netfmt.graph.shapes.checks import replaced
from netfmt.graph.variable import Call, Variable, apply, producer
from netfmt.message.adapting import adapt_to_nnabla
from netfmt.message.float32 import lower_to_float32

_DATA_SIZES = "nnabla cannot load a network whose shapes depend on the data"


def storable(program: Program, is_foreign: bool = False) -> Program:
    """An equal program that can be written. Where the batch cannot stay free, it is fixed, with a warning."""
    if is_foreign:
        program = _with_one_batch(_without_empty_inputs(program))
    return written_with_sizes_free(program, lambda sized: _storable(sized, is_foreign))


def _without_empty_inputs(program: Program) -> Program:
    """nnabla would read a size of 0 as the batch."""
    empty = {name: x for name, x in program.inputs.items() if 0 in x.shape}
    if not empty:
        return program
    warn(f"an input with no elements is left out: {listed(empty)}")
    inputs = {name: x for name, x in program.inputs.items() if name not in empty}
    return swap(dataclasses.replace(program, inputs=inputs), {x: full(x.shape, 0, x.dtype) for x in empty.values()})


def _with_one_batch(program: Program) -> Program:
    """nnabla has one free size. A source may give the first axis of each input a name of its own."""
    others = {dim for x in program.inputs.values() for dim in x.shape[1:]}
    leading = [x.shape[0] for x in program.inputs.values() if x.ndim and BATCH not in x.shape]
    merged = [size for size in symbols_in(leading) if size in leading and size not in others]
    if len(merged) + program.has_variable_batch > 1:
        sizes = [BATCH, *merged] if BATCH in program.size_names else merged
        names = listed(program.size_names.get(size, size_text(size)) for size in sizes)
        warn(f"the sizes {names} all become the batch. {option('input_shapes')} sets them apart")
    return fix_sizes(program, dict.fromkeys(merged, BATCH))


def _storable(program: Program, is_foreign: bool) -> Program:
    for name, x in program.inputs.items():
        if not is_fixed(dim for dim in x.shape if dim != BATCH):
            raise SymbolicError(f'nnabla keeps only the batch free, but input "{name}" has shape {x.shape}', x.shape)
    program = lower_to_float32(program, lambda call: call.type not in OPERATORS, "nnabla")
    refusals, layers = Refusals(), layers_of(program)
    for call in program.calls:
        if call.type in OPERATORS and call.type != "Cast":  # a Cast is left only behind another of them
            refusals.add(*layers[call], refusal(call) or "nnabla has nothing like it")
        elif is_foreign and _makes_data_size(call):
            refusals.add(*layers[call], _DATA_SIZES)
    refusals.raise_any("convert to nnabla")
    program = rewrite(program, _batch_as_an_axis)
    return rewrite(adapt_to_nnabla(_count_batch_from_input(program)) if is_foreign else program, _storable_call)


def _makes_data_size(call: Call) -> bool:
    return depends_on_data(*call.outputs[0].shape) and not any(depends_on_data(*x.shape) for x in call.present_inputs)


def _count_batch_from_input(program: Program) -> Program:
    """NnpLoader overwrites a leading -1 with the first batch size that it is asked for. A count would stay at that."""
    x = next((x for x in program.inputs.values() if x.shape.count(BATCH) == 1 and 0 not in x.shape), None)
    if x is None:
        return program
    corner = x[tuple(slice(None) if dim == BATCH else slice(1) for dim in x.shape)] if x.ndim > 1 else x
    others = [axis for axis, dim in enumerate(x.shape) if dim != BATCH]
    zeros = F.reset_nan((F.sum(corner, others) if others else corner) * 0, 0)

    def replace(call: Call, inputs: list[Variable | None]) -> Sequence[Variable] | None:
        is_count = call.type == "Constant" and call.arguments["shape"] == (BATCH,)
        return [F.unlink(zeros) + call.arguments["val"]] if is_count else None

    return rewrite(program, replace)


def _batch_as_an_axis(call: Call, inputs: list[Variable | None]) -> Sequence[Variable] | None:
    """Slice and ScatterNd cannot follow a multiple of the batch, until a Reshape has given the batch its own axis."""
    if call.type == "Slice" and (x := inputs[0]) and _cuts_free_axis(call):
        for axis, bounds in enumerate(zip(*(call.arguments[name] for name in ("start", "stop", "step")))):
            start, stop, step = (None if bound == OPEN else bound for bound in bounds)
            x = _slice(x, axis, start, stop, int(step or 1))
        return [x]
    if call.type == "ScatterNd" and inputs[0] and inputs[1] and not inputs[2]:
        shape = call.arguments["shape"]
        if not is_fixed(shape[shape[:1] == (BATCH,) :]) and sum(map(follows_batch, shape)) == 1:
            return [_scatter(inputs[0], inputs[1], shape, call.arguments["add"])]
    return None


def _cuts_free_axis(call: Call) -> bool:
    axes = zip(call.present_inputs[0].shape, *(call.arguments[name] for name in ("start", "stop", "step")))
    return any(not is_fixed((size, *bounds)) and bounds != [0, OPEN, 1] for size, *bounds in axes)


def _slice(x: Variable, axis: int, start: Dim | None, stop: Dim | None, step: int) -> Variable:
    """Only some slices of a multiple of the batch have the same form at every batch."""
    size = x.shape[axis]
    if is_fixed((size, start, stop)) or (start, stop, step) == (0, None, 1):
        return slice_axis(x, axis, start, stop, step)

    def in_table(rows: Dim, columns: Dim, along: int, first: Dim | None, last: Dim | None) -> Variable:
        table = reshape(x, replaced(x.shape, axis, rows, columns))
        part = slice_axis(table, axis + along, first, last)
        return reshape(part, replaced(x.shape, axis, size_of(part.shape[axis : axis + 2])))

    if (start, stop, step) == (-1, None, -1):
        return F.flip(x, [axis])
    if follows_batch(size):
        factor = int(size // BATCH)
        if step == 1 and all(bound in (None, 0) or follows_batch(bound) for bound in (start, stop)):
            return in_table(factor, BATCH, 0, start and start // BATCH, stop and stop // BATCH)
        if step > 1 and factor % step == 0 and start in range(step) and stop is None:
            return in_table(size // step, step, 1, start, (start or 0) + 1)
        if (start, step) == (0, 1) and isinstance(stop, int) and 0 < stop <= factor:
            return F.gather(x, positions(stop), axis)
    raise SymbolicError(f"nnabla cannot slice an axis of size {size}", [size, start or 0, stop or 0])


def _scatter(values: Variable, places: Variable, shape: Shape, add: bool) -> Variable:
    # A file can hold the batch only as the first entry of `shape`, so that axis needs a row of `places`, the first.
    axis, depth = next(axis for axis, dim in enumerate(shape) if isinstance(dim, Symbolic)), int(places.shape[0])
    added = range(places.ndim - 1, places.ndim + axis - depth)
    rows = [reshape(row, row.shape[1:] + (1,) * len(added)) for row in split(places, 0, [1] * depth)]
    outer = values.shape[: rows[0].ndim]
    rows += [along(count_up(count=outer[other]), other, len(outer)) for other in added]
    # A multiple of the batch becomes two axes.
    factor, row, others = shape[axis] // BATCH, rows.pop(axis), replaced(shape, axis)
    sample = F.floor(divide(row, constant(int(factor))))
    places = stack([expand(each, outer) for each in (sample, row - sample * int(factor), *rows)], 0)
    table = F.scatter_nd(values, places, shape=(BATCH, factor, *others), add=add)
    return move_axis(reshape(table, (shape[axis], *others)), 0, axis)


def _is_lazy_fill(x: Variable) -> bool:
    """nnabla fills a Constant when it is first read, also through the functions that share their input's memory."""
    while (call := producer(x)) and call.type in ("Reshape", "Unlink"):
        x = call.present_inputs[0]
    return call is not None and call.type == "Constant"


def _storable_call(call: Call, inputs: list[Variable | None]) -> Sequence[Variable] | None:
    x = inputs[0] if inputs else None
    if x is not None and call.type == "Split" and len(call.outputs) == 1:  # nnabla's Split needs two outputs
        return [F.sum(x, call.arguments["axis"])]
    if x is not None and call.type in ("Concatenate", "AddN", "MulN") and len(inputs) == 1:  # and these two inputs
        return [F.identity(x)]
    if x is not None and call.type == "Mod2" and _is_lazy_fill(x):  # it asks for a dtype that these do not have yet
        return apply(call.type, [F.identity(x), *inputs[1:]], call.arguments, call.name)
    symbolic = [name for name, value in call.arguments.items() if isinstance(value, tuple) and not is_fixed(value)]
    if not symbolic:
        return None
    if symbolic != ["shape"]:
        raise SymbolicError(f"nnabla cannot make {symbolic[0]} of {call.type} follow the batch")
    shape = call.arguments["shape"]
    is_inferred = call.type == "Reshape"
    if not is_inferred and not all(isinstance(dim, int) or follows_batch(dim) for dim in shape):
        raise SymbolicError(f"nnabla cannot give {call.label} the shape {shape}", shape)
    if call.type == "Constant":  # nnabla's C++ runtime takes -1 in Broadcast, but not in Constant
        return [_broadcast(F.constant(call.arguments["val"], (1,) * len(shape)), shape)]
    if call.type in ("RandomCrop", "ImageAugmentation") and is_fixed(shape[1:]):  # they keep the axes left out
        return apply(call.type, inputs, {**call.arguments, "shape": shape[1:]}, call.name)
    if shape[0] == BATCH and is_fixed(shape[1:]):
        return None
    if x is not None and call.type == "Reshape":
        return [_reshape(x, shape)]
    if x is not None and call.type == "Broadcast":
        return [_broadcast(x, shape)]
    if x is None:  # random values, whose layout is free
        values = apply(call.type, [], {**call.arguments, "shape": (BATCH, int(call.outputs[0].size // BATCH))})
        return [_reshape(values[0], shape)]
    raise SymbolicError(f"nnabla cannot give {call.type} the shape {shape}")


def _reshape(x: Variable, shape: Shape) -> Variable:
    if sum(isinstance(dim, Symbolic) for dim in shape) > 1:
        raise SymbolicError(f"nnabla cannot reshape to {shape}")
    if isinstance(shape[0], Symbolic) and shape[0] != BATCH:
        return F.sum(F.reshape(x, (1, *shape)), axis=0)  # only a later -1 means "infer"
    return F.reshape(x, shape)


def _broadcast(x: Variable, shape: Shape) -> Variable:
    if x.ndim < len(shape):
        x = _reshape(x, (1,) * (len(shape) - x.ndim) + x.shape)
    repeats = [1 if have == want else want for have, want in zip(x.shape, shape)]
    if is_fixed(repeats):
        return F.tile(x, require_fixed(repeats))
    if shape[0] == BATCH and is_fixed(shape[1:]):
        return F.broadcast(x, shape)
    axis, dim = next((axis, dim) for axis, dim in enumerate(shape) if isinstance(dim, Symbolic))
    before, after = require_fixed(shape[:axis]), require_fixed(shape[axis + 1 :])
    rest = x.shape[:axis] + x.shape[axis + 1 :]
    copies = F.broadcast(F.reshape(x, (1, 1, *rest)), (BATCH, dim // BATCH, *before, *after))
    order = [*range(2, axis + 2), 0, 1, *range(axis + 2, len(shape) + 1)]
    return _reshape(F.transpose(copies, order) if axis else copies, shape)

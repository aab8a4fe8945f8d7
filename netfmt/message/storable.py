"""Rewrites a symbolic batch into the few forms that a file can hold.

nnabla reads a leading -1 in an argument named `shape` as the batch size, and a later -1 in Reshape as "infer".
Every other dependence on the batch has to be built from those two. Its C++ runtime cannot infer, so it runs only the
Reshapes that leave the batch an axis of its own.
"""

from collections.abc import Sequence

from netfmt import functions as F
from netfmt.errors import warn
from netfmt.graph.dims import BATCH, UNKNOWN, Shape, Symbolic, SymbolicError, fixed, is_fixed
from netfmt.graph.program import Program, pinned, rewrite
from netfmt.graph.variable import Call, Variable, apply


def storable(program: Program) -> Program:
    """An equal program whose arguments can be written. Where there is none, the batch is pinned, with a warning."""
    try:
        for name, x in program.inputs.items():
            if not is_fixed(dim for dim in x.shape if dim != BATCH):
                raise SymbolicError(f'nnabla cannot declare input "{name}" with shape {x.shape}')
        return rewrite(program, _storable_call)
    except SymbolicError as error:
        warn(f'network "{program.name}" is fixed at batch size {program.batch_size}: {error}')
        return rewrite(pinned(program), _storable_call)


def _storable_call(call: Call, inputs: list[Variable | None]) -> Sequence[Variable] | None:
    x = inputs[0] if inputs else None
    if x is not None and call.type == "Split" and len(call.outputs) == 1:  # nnabla's Split needs two outputs
        return [F.sum(x, call.arguments["axis"])]
    if x is not None and call.type in ("Concatenate", "AddN", "MulN") and len(inputs) == 1:  # and these two inputs
        return [F.identity(x)]
    symbolic = [name for name, value in call.arguments.items() if isinstance(value, tuple) and not is_fixed(value)]
    if not symbolic:
        return None
    if symbolic != ["shape"]:
        raise SymbolicError(f"nnabla cannot make {symbolic[0]} of {call.type} follow the batch")
    shape = call.arguments["shape"]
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
        return F.tile(x, fixed(repeats))
    if shape[0] == BATCH and is_fixed(shape[1:]):
        return F.broadcast(x, shape)
    axis, dim = next((axis, dim) for axis, dim in enumerate(shape) if isinstance(dim, Symbolic))
    before, after = fixed(shape[:axis]), fixed(shape[axis + 1 :])
    if dim == UNKNOWN:
        raise SymbolicError("nnabla cannot broadcast to a size that depends on the data")
    rest = x.shape[:axis] + x.shape[axis + 1 :]
    copies = F.broadcast(F.reshape(x, (1, 1, *rest)), (BATCH, dim.factor, *before, *after))
    order = [*range(2, axis + 2), 0, 1, *range(axis + 2, len(shape) + 1)]
    return _reshape(F.transpose(copies, order) if axis else copies, shape)

"""Rewrites the functions that an exporter has no rule for in terms of simpler ones."""

from collections.abc import Callable, Sequence

from netfmt.errors import UnsupportedError, warn
from netfmt.graph.dims import SymbolicError
from netfmt.graph.lowering import (  # noqa: F401 - importing a family adds its rules
    arrays,
    einsum,
    elementwise,
    indexing,
    layers,
    losses,
    normalization,
    quantization,
    resizing,
    sampling,
    signals,
    training_only,
)
from netfmt.graph.lowering.layers import CHANNEL_LAST, channel_first
from netfmt.graph.lowering.registry import DECOMPOSITIONS, Note
from netfmt.graph.program import Program, pinned, rewrite
from netfmt.graph.variable import Call, Variable

__all__ = ["DECOMPOSITIONS", "lower", "refusal"]


def lower(program: Program, is_native: Callable[[Call], bool], training: bool = False) -> Program:
    """An equal program in which every call is native and has its channels first, as far as that can be done.

    The other calls stay, and `refusal` says why. With `training`, gradients are equal too. If a decomposition needs
    a fixed batch, the batch is pinned, with a warning.
    """
    notes: list[str] = []
    try:
        lowered = _lowered(program, is_native, training, notes.append)
    except SymbolicError as error:
        notes = [f'network "{program.name}" is fixed at batch size {program.batch_size}: {error}']
        lowered = _lowered(pinned(program), is_native, training, notes.append)
    for note in dict.fromkeys(notes):
        warn(note)
    return lowered


def refusal(call: Call, training: bool = False) -> str:
    """Why `lower` left a call as it is. Empty if its function has no decomposition."""
    try:
        _decomposed(call, call.inputs, training, lambda note: None)
    except (UnsupportedError, SymbolicError) as error:
        return str(error)
    return ""


def _lowered(program: Program, is_native: Callable[[Call], bool], training: bool, note: Note) -> Program:
    """Each pass is linear, and there are as many as decompositions nest: a handful, whatever the graph."""
    changed = True

    def replace(call: Call, inputs: list[Variable | None]) -> Sequence[Variable] | None:
        nonlocal changed
        if not call.arguments.get("channel_last") and is_native(call):
            return None
        try:
            outputs = _decomposed(call, inputs, training, note)
        except UnsupportedError:
            return None
        except SymbolicError as error:
            if program.has_variable_batch:
                raise SymbolicError(f"{call.type}: {error}") from None
            return None
        changed |= outputs is not None
        return outputs

    while changed:
        changed = False
        program = rewrite(program, replace)
    return program


def _decomposed(call: Call, inputs: Sequence[Variable | None], training: bool, note: Note) -> Sequence[Variable] | None:
    if call.arguments.get("channel_last") and call.type in CHANNEL_LAST:
        return channel_first(call, inputs)
    if call.type not in DECOMPOSITIONS:
        return None
    outputs = DECOMPOSITIONS[call.type](*inputs, arguments={**call.arguments, "training": training, "note": note})
    return [outputs] if isinstance(outputs, Variable) else list(outputs)

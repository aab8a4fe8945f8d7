"""Reads the model to convert: as nnabla's message, as weights alone, or as a Program."""

import dataclasses
from dataclasses import dataclass

from netfmt.errors import GraphError, NetfmtError, UsageError, collecting_warnings, option, warn
from netfmt.formats.mxnet.arrays import read_arrays
from netfmt.formats.mxnet.checkpoint import checkpoint_of
from netfmt.formats.reading import Reading
from netfmt.formats.registry import MXNET, SUFFIXES, WEIGHTS_ONLY
from netfmt.graph.dims import require_fixed
from netfmt.graph.program import Program, fix_batch
from netfmt.message.selection import Selection
from netfmt.message.trace import trace
from netfmt.model.model import Model


@dataclass(frozen=True)
class SourceModel:
    """What a conversion starts from.

    Attributes:
        reading: the files, with any input shapes that the batch size called for.
        selection: what is still to be picked from `model`.
        model: the message or the weights. A network in another format has none.
        program: the network, unless the conversion goes from message to message.
    """

    reading: Reading
    selection: Selection
    model: Model | None
    program: Program | None = None


def read_message(reading: Reading, selection: Selection, suffix: str) -> SourceModel:
    """The model for a `suffix` file that takes nnabla's message, or weights, with nothing translated."""
    if suffix in WEIGHTS_ONLY and selection.batch_size:
        raise UsageError(f"a {suffix} file holds weights alone, so it has no batch size")
    if suffix in WEIGHTS_ONLY and reading.is_foreign:
        return SourceModel(reading, selection, _weights_of(reading, selection, suffix))
    model = reading.model(selection)
    # A cut has picked its network already.
    if selection.batch_size and not reading.options.input_shapes and _has_fixed_batch(model):
        saved = Selection() if reading.is_cut else dataclasses.replace(selection, batch_size=None)
        reading = _rebatched(reading, trace(model, saved), selection)
        model = reading.model(selection)
    return SourceModel(reading, Selection(batch_size=selection.batch_size) if reading.is_cut else selection, model)


def read_program(reading: Reading, selection: Selection, model: Model | None, *, fixes_batch: bool) -> SourceModel:
    """`model` is an nnabla file's uncut content. Without `fixes_batch`, a batch size is only the default one."""
    size, any_batch = selection.batch_size, dataclasses.replace(selection, batch_size=None)
    if size and not reading.options.input_shapes and (model is None or _has_fixed_batch(model)):
        with collecting_warnings():
            program = reading.program(any_batch, model)
        if not program.has_variable_batch:
            reading = _rebatched(reading, program, selection)
    program = reading.program(selection if model is not None and fixes_batch else any_batch, model)
    if size and program.has_variable_batch:
        program = fix_batch(program, size) if fixes_batch else dataclasses.replace(program, batch_size=size)
    elif size and model is None and not any(x.shape[:1] == (size,) for x in program.inputs.values()):
        raise UsageError(f"{reading.name}: {option('input_shapes')} leaves no variable batch to set to {size}")
    return SourceModel(reading, selection, model, program)


def _weights_of(reading: Reading, selection: Selection, suffix: str) -> Model:
    """The tensors as the source has them, which needs no operator to be supported."""
    if reading.options.inputs or reading.options.outputs or selection != Selection():
        raise UsageError(f"{reading.name}: its weights are copied as they are, so no part of it can be picked")
    if reading.format is SUFFIXES[suffix] is MXNET and not reading.options.weights:
        # Only the array files themselves know their "arg:" and "aux:" keys.
        parts = checkpoint_of(reading.sources, reading.options.epoch, find_arrays=True, find_symbol=False)
        return read_arrays(parts.arrays, False)
    outline = reading.outline()
    return outline.model or Model(parameters=outline.tensors, metadata=outline.metadata)


def _has_fixed_batch(model: Model) -> bool:
    networks = model.proto.network
    return bool(networks) and not any(-1 in value.shape.dim for network in networks for value in network.variable)


def _rebatched(reading: Reading, program: Program, selection: Selection) -> Reading:
    """The reading whose inputs have the selected batch size. The batch is taken to be axis 0 of every input.

    It is refused unless that changes axis 0 of every output too, and nothing else about them.
    """
    size = selection.batch_size
    shapes = {name: require_fixed(x.shape) for name, x in program.inputs.items()}
    old_sizes = {shape[0] if shape else None for shape in shapes.values()}
    if size is None or old_sizes == {size}:
        return reading
    refusal = f"{reading.name}: the batch is fixed, and cannot be set to {size}"
    if len(old_sizes) != 1 or None in old_sizes:
        raise UsageError(f"{refusal}: the inputs share no first axis. {option('input_shapes')} gives each a shape")
    new_shapes = {name: (size, *shape[1:]) for name, shape in shapes.items()}
    reading = reading.changed(input_shapes=new_shapes)
    try:
        resized = reading.program(dataclasses.replace(selection, batch_size=None))
    except NetfmtError as error:
        raise GraphError(f"{refusal}: {str(error).removeprefix(f'{reading.name}: ')}") from error
    for (name, before), after in zip(program.outputs.items(), resized.outputs.values()):
        if after.shape != (size, *before.shape[1:]):
            raise GraphError(f'{refusal}: output "{name}" would go from shape {before.shape} to {after.shape}')
    warn(f"{reading.name}: the batch was fixed at {old_sizes.pop()}, so axis 0 of every input is set to {size}")
    return reading

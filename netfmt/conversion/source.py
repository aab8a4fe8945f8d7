"""Reads the model to convert: weights alone, a part of a network, or a fixed batch at another size."""

import collections
import dataclasses
from collections.abc import Collection, Mapping

from netfmt.errors import GraphError, NetfmtError, UsageError, collecting_warnings, listed, warn
from netfmt.formats.mxnet.arrays import read_arrays
from netfmt.formats.mxnet.checkpoint import checkpoint_of
from netfmt.formats.reading import Reading
from netfmt.formats.registry import MXNET, SUFFIXES, WEIGHTS_ONLY
from netfmt.graph.dims import require_fixed
from netfmt.graph.program import Program
from netfmt.message.selection import Selection
from netfmt.message.trace import trace
from netfmt.model.model import Model


def read_source(reading: Reading, selection: Selection, suffix: str) -> tuple[Reading, Model, Selection]:
    """The model for a `suffix` file, with the reading that gave it and the selection that is still to be made."""
    if suffix in WEIGHTS_ONLY and selection.batch_size:
        raise UsageError(f"a {suffix} file holds weights alone, so it has no batch size")
    if suffix in WEIGHTS_ONLY and reading.is_foreign:
        return reading, _weights_of(reading, selection, suffix), selection
    model = reading.model(selection)
    if selection.batch_size and not reading.options.input_shapes and _has_fixed_batch(model):
        saved = dataclasses.replace(_remaining(selection, reading), batch_size=None)
        reading = _rebatched(reading, trace(model, saved), selection)
        model = reading.model(selection)
    return reading, model, _remaining(selection, reading)


def read_program(reading: Reading, selection: Selection, model: Model | None) -> tuple[Reading, Program]:
    """The network for a target that takes a Program, with the reading that gave it. `model` is an nnabla file's."""
    if selection.batch_size and not reading.options.input_shapes and (model is None or _has_fixed_batch(model)):
        with collecting_warnings():
            program = reading.program(dataclasses.replace(selection, batch_size=None), model)
        if not program.has_variable_batch:
            reading = _rebatched(reading, program, selection)
    return reading, reading.program(selection, model)


def _remaining(selection: Selection, reading: Reading) -> Selection:
    """Cutting an nnabla file has picked its network already."""
    return Selection(batch_size=selection.batch_size) if reading.is_cut and not reading.is_foreign else selection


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
        raise UsageError(f"{refusal}: the inputs share no first axis. --input-shape gives each another shape")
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


def new_names(names: Collection[str], replacements: Mapping[str, str], prefix: str) -> dict[str, str]:
    """The names that change when `prefix` is stripped and then each replacement is made in turn.

    A replacement whose old text is a whole name changes that name alone. Any other applies wherever it occurs.
    """
    if prefix and not any(name.startswith(prefix) for name in names):
        raise UsageError(f'no weight starts with "{prefix}". The weights are {listed(names)}')
    renamed = {name: name.removeprefix(prefix) for name in names}
    for old, new in replacements.items():
        current = renamed.values()
        if not old or not any(old in name for name in current):
            raise UsageError(f'no weight has "{old}" in its name. The weights are {listed(current)}')
        whole = old in current
        renamed = {key: name if whole and name != old else name.replace(old, new) for key, name in renamed.items()}
    for name, count in collections.Counter(renamed.values()).items():
        if count > 1 or not name:
            raise UsageError(f'{listed(key for key in renamed if renamed[key] == name)} would be named "{name}"')
    return {old: new for old, new in renamed.items() if old != new}

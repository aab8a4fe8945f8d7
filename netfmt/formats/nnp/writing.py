"""Checks a Model, and writes it as an archive or as one of nnabla's bare files."""

import numbers
from typing import IO

from netfmt import limits
from netfmt.errors import UsageError, listed, warn
from netfmt.formats.left_out import warn_of_losses
from netfmt.formats.nnp import index, inline, layout
from netfmt.formats.nnp.compatibility import incompatibilities
from netfmt.formats.nnp.hdf5_writer import parameter_file, state_file
from netfmt.formats.nnp.layout import UNNAMED_OPTIMIZER
from netfmt.formats.nnp.scopes import confusable, hdf5_path
from netfmt.formats.nnp.text_writer import text_of
from netfmt.formats.options import WriteOptions
from netfmt.io import raw
from netfmt.io.files import Destination, replacing
from netfmt.io.zip_reader import is_safe_name
from netfmt.io.zip_writer import ZipWriter, writing_zip
from netfmt.model.model import Model, States, checked_metadata, state_tensors
from netfmt.model.tensors import Tensor
from netfmt.schema import messages as pb

# What one value takes in text, at the least.
_TEXT_BYTES_PER_VALUE = len("  data: 0.0\n")


def write_model(destination: Destination, suffix: str, model: Model, options: WriteOptions) -> None:
    """`model` is a copy that this may change."""
    _gather_tensors(model)
    _require_sound(model)
    with replacing(destination, durable=options.durable) as file:
        if suffix == ".nnp":
            write_archive(file, model, options)
        else:
            raw.write_pieces(file, _bare_hdf5(model) if suffix == ".h5" else _bare_message(model, suffix))
        # Still inside the block, so that a caller who turns warnings into errors keeps the old file.
        if model.unknown_fields and suffix != ".h5":
            warn(f"the saved file lacks what was skipped when the model was read: {listed(model.unknown_fields)}")
        _warn_of_misfits(model)
        is_hdf5 = suffix == ".h5" or (suffix == ".nnp" and options.parameter_format == "h5")
        for severity, message in incompatibilities(model, hdf5=is_hdf5):
            if severity != "note":
                warn(message)


def _gather_tensors(model: Model) -> None:
    """Move any tensors that the caller put in the message to where the writers look for them."""
    parameters = inline.take_parameters(model.proto, "the model")
    parameters.absorb(model.parameters)
    model.parameters = parameters
    for optimizer in model.proto.optimizer:
        if states := inline.take_states(optimizer, "the model"):
            model.solver_states[optimizer.name] = states | model.solver_states.get(optimizer.name, {})
    model.solver_states = {name: states for name, states in model.solver_states.items() if states}


def _require_sound(model: Model) -> None:
    raw.require_storable(_all_tensors(model))
    for states in model.solver_states.values():
        for name, state in states.items():
            if not isinstance(state.t, numbers.Integral) or not 0 <= int(state.t) < 1 << 63:
                raise UsageError(f'the step count of "{name}" must be a whole number from 0 up, not {state.t!r}')
            if unfit := [key for key in state.tensors if key in ("t", "", ".") or "/" in key]:
                raise UsageError(f'{listed(unfit)} cannot name a tensor in the solver state of "{name}"')


def _warn_of_misfits(model: Model) -> None:
    """Weights whose shape a network or their solver state contradicts. The file is written, so that nothing is lost."""
    weights, misfits = model.parameters, {}
    for network in model.proto.network:
        for variable in network.variable:
            if variable.type == "Parameter" and variable.name in weights:
                declared, stored = tuple(variable.shape.dim), weights.lazy(variable.name).shape
                if declared != stored and min(declared, default=-1) >= 0:
                    misfits[variable.name] = f'has shape {stored}, but network "{network.name}" needs {declared}'
    for optimizer, states in model.solver_states.items():
        for name in filter(weights.__contains__, states):
            stored = weights.lazy(name).shape
            if any(tensor.shape != stored for _, tensor in states[name].tensors.lazy_items()):
                misfits.setdefault(name, f'has shape {stored}, but its solver state in "{optimizer}" has another')
    if misfits:
        first, *others = misfits
        rest = f". So it is with {listed(others)}" if others else ""
        warn(f'weight "{first}" {misfits[first]}{rest}. The saved model cannot be used until they agree')


def _bare_hdf5(model: Model) -> list[raw.Piece]:
    is_state = len(model.solver_states) == 1 and not model.parameters
    warn_of_losses(model, ".h5", kept=["solver state" if is_state else "need_grad"])
    model.proto.Clear()  # What is not saved cannot trouble nnabla.
    if not is_state:
        return parameter_file(model.parameters).pieces
    (states,) = model.solver_states.values()
    if names := confusable(states):
        warn(f"from HDF5, nnabla gives {listed(names)} the solver state of longer names. Save as .protobuf instead")
    return state_file(states).pieces


def _bare_message(model: Model, suffix: str) -> list[raw.Piece]:
    warn_of_losses(model, suffix, kept=["graph", "set-up", "need_grad", "solver state"])
    inline.warn_of_narrowing(_all_tensors(model))
    root = pb.NNablaProtoBuf()
    root.CopyFrom(model.proto)
    optimizers = {optimizer.name: optimizer for optimizer in root.optimizer}
    for name, states in model.solver_states.items():
        inline.put_states((optimizers[name] if name in optimizers else root.optimizer.add(name=name)).solver, states)
    parameters = list(inline.parameter_pieces(model.parameters))
    if not parameters and not root.ListFields():
        raise UsageError(f"the model is empty, and so its {suffix} file would be")
    if suffix != ".protobuf":
        values = sum(tensor.size for _, tensor in _all_tensors(model))
        limits.check("the size of the weights as text", values * _TEXT_BYTES_PER_VALUE, limits.GRAPH_BYTES)
        root.MergeFromString(b"".join(map(raw.bytes_of, parameters)))
        return [text_of(root)]
    if parameters or model.proto.ListFields() or len(root.optimizer) > 1:
        return [inline.serialized(root), *parameters]
    # Solver state alone takes the form that nnabla's Solver.load_states reads.
    (optimizer,) = root.optimizer
    if optimizer.name == UNNAMED_OPTIMIZER:
        optimizer.ClearField("name")
    return [inline.serialized(optimizer)]


def _all_tensors(model: Model) -> list[tuple[str, Tensor]]:
    states = [item for states in model.solver_states.values() for item in state_tensors(states)]
    return model.parameters.lazy_items() + states


def write_archive(file: IO[bytes], model: Model, options: WriteOptions) -> None:
    metadata = {"metadata": checked_metadata(model), "dtypes": dict(sorted(model.dtypes.items()))}
    with writing_zip(file) as archive:
        archive.add(layout.VERSION_MEMBER, [b"0.1\n"])
        entries = {layout.GRAPH_MEMBER: index.stamp(archive.add(layout.GRAPH_MEMBER, [text_of(model.proto)]))}
        entries |= _add_parameters(archive, model, options.parameter_format)
        entries |= _add_states(archive, model, options.solver_state_format)
        for name in model.members:
            archive.add(layout.escape_member_name(name), [model.members[name]])
        if model.metadata or model.dtypes:
            archive.add(layout.METADATA_MEMBER, [index.encoded(metadata)])
        copy = archive.add(layout.GRAPH_COPY_MEMBER, [model.proto.SerializeToString(deterministic=True)])
        entries[layout.GRAPH_COPY_MEMBER] = index.stamp(copy)
        archive.add(layout.INDEX_MEMBER, [index.encoded({"members": entries})])


def _add_parameters(archive: ZipWriter, model: Model, form: str) -> dict[str, index.Entry]:
    tensors = model.parameters.lazy_items()
    if form == "protobuf":
        inline.warn_of_narrowing(tensors)
        archive.add("parameter.protobuf", list(inline.parameter_pieces(model.parameters)))
        return {}
    pieces, places = parameter_file(model.parameters)
    entry = index.tensor_entry(tensors, places, archive.add("parameter.h5", pieces))
    return {"parameter.h5": entry | {"frozen": [name for name, _ in tensors if name in model.parameters.frozen]}}


def _add_states(archive: ZipWriter, model: Model, form: str) -> dict[str, index.Entry]:
    solver_types = {optimizer.name: optimizer.solver.type for optimizer in model.proto.optimizer}
    entries, message = {}, pb.NNablaProtoBuf()
    for optimizer, states in model.solver_states.items():
        solver_type, tensors = solver_types.get(optimizer, ""), state_tensors(states)
        name = layout.state_member(optimizer, solver_type)
        if form == "h5" and not _needs_protobuf(name, states):
            pieces, places = state_file(states)
            entries[name] = index.tensor_entry(tensors, places, archive.add(name, pieces))
            entries[name]["steps"] = {owner: int(state.t) for owner, state in states.items()}
        else:
            inline.warn_of_narrowing(tensors)
            inline.put_states(message.optimizer.add(name=optimizer, solver=pb.Solver(type=solver_type)).solver, states)
    if message.optimizer:
        archive.add(layout.PROTOBUF_STATE_MEMBER, [inline.serialized(message)])
    return entries


def _needs_protobuf(member: str, states: States) -> bool:
    """Whether this state would be misread from an HDF5 member. The protobuf form keeps any name apart."""
    is_renamed = any(not name or hdf5_path(name) != name for name in states)
    return is_renamed or bool(confusable(states)) or "/" in member or not is_safe_name(member)

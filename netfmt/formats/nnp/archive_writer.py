"""Writes a .nnp: nnabla's own members, then the index, the graph's copy and the metadata."""

from typing import IO

from netfmt.formats.nnp import index, inline, layout
from netfmt.formats.nnp.hdf5_writer import parameter_file, state_file
from netfmt.formats.nnp.scopes import confusable, hdf5_path
from netfmt.formats.nnp.text_writer import text_of
from netfmt.formats.options import WriteOptions
from netfmt.io.zip_reader import is_safe_name
from netfmt.io.zip_writer import ZipWriter, writing_zip
from netfmt.model.model import Model, States, checked_metadata, state_tensors
from netfmt.schema import messages as pb


def write_archive(file: IO[bytes], model: Model, options: WriteOptions) -> None:
    metadata = {"metadata": checked_metadata(model), "dtypes": dict(sorted(model.dtypes.items()))}
    with writing_zip(file) as archive:
        archive.add(layout.VERSION_MEMBER, [b"0.1\n"])
        entries = {layout.GRAPH_MEMBER: index.stamp(archive.add(layout.GRAPH_MEMBER, [text_of(model.proto)]))}
        entries |= _add_parameters(archive, model, options.parameter_format)
        entries |= _add_states(archive, model, options.solver_state_format)
        for name in model.members:
            archive.add(layout.sheltered(name), [model.members[name]])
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

"""From a model's messages to a Program, with every shape worked out again."""

from collections.abc import Mapping, Sequence

from netfmt.errors import (
    GraphError,
    ShapeError,
    UnsupportedError,
    UnsupportedNode,
    UsageError,
    listed,
    unknown_name,
    warn,
)
from netfmt.graph.catalogue import is_function
from netfmt.graph.dims import BATCH, Dim
from netfmt.graph.program import Program, pinned
from netfmt.graph.wiring import free_inputs, loose_outputs, running_order
from netfmt.message.loops import Node, unroll
from netfmt.message.parameters import parameter_variables
from netfmt.message.replay import Replay, has_side_outputs, survey
from netfmt.message.selection import Selection, chosen
from netfmt.model.model import Model
from netfmt.schema import messages as pb


def trace(model: Model, selection: Selection = Selection()) -> Program:  # noqa: B008 - frozen
    """The chosen network, with loops unrolled and the batch symbolic. If the network needs a fixed batch, warn."""
    network, executor = chosen(model.proto, selection)
    flat = unroll(network)
    generators = {entry.variable_name: entry for entry in executor.generator_variable}
    data = [entry.variable_name for entry in executor.data_variable]
    outputs = list(selection.outputs) or [entry.variable_name for entry in executor.output_variable]
    for name in (*selection.inputs, *selection.outputs, *selection.input_shapes):
        if name not in flat.variables:
            raise unknown_name("variable", name, flat.variables)
    side_outputs = {name for node in flat.nodes if has_side_outputs(node) for name in node.outputs[1:]}
    outputs = outputs or [name for name in loose_outputs(flat.nodes) if name not in side_outputs]
    given = list(dict.fromkeys([*selection.inputs, *data]))
    nodes = running_order(flat.nodes, outputs, given)
    _require_supported(network.name, nodes, side_outputs, outputs)
    leaves = free_inputs(nodes, outputs)
    if selection.inputs or selection.outputs:
        given = [name for name in given if name in leaves]
    if dangling := [name for name in (*given, *leaves) if name not in flat.variables]:
        raise GraphError(f'network "{network.name}" uses {listed(dangling)}, which it neither declares nor computes')
    weights = [name for name in leaves if name not in given and flat.variables[name].type == "Parameter"]
    parameters = parameter_variables(model, flat, weights, selection.init)
    supplied = {*given, *generators, *parameters}
    inputs = given + [name for name in leaves if name not in supplied]
    saved_batch = max(network.batch_size, 1)

    def build(batch: Dim) -> Program:
        replay = Replay(flat, batch, saved_batch)
        shapes = {name: replay.declared(name, dims) for name, dims in selection.input_shapes.items()}
        if selection.inputs:
            replay.shapes = survey(flat, batch, saved_batch, shapes)[0]
        replay.shapes |= shapes
        replay.values |= parameters
        replay.values |= {name: replay.generated(entry) for name, entry in generators.items() if name in leaves}
        fed = {name: replay.leaf(name) for name in inputs}
        replay.values |= fed
        for node in nodes:
            replay.add(node)
        for note in dict.fromkeys(replay.notes):
            warn(note)
        dtypes = {name: model.dtypes[name] for name in (*inputs, *outputs) if name in model.dtypes}
        size = batch if isinstance(batch, int) else saved_batch
        return Program(fed, {name: replay.values[name] for name in outputs}, network.name, size, dtypes)

    if executor.need_back_propagation:
        warn(f'executor "{executor.name}" also runs a backward pass in nnabla. Only its forward pass is kept')
    try:
        program = build(BATCH)
    except ShapeError as error:
        program = build(selection.batch_size or saved_batch)
        if not selection.batch_size:
            warn(f'network "{network.name}" is fixed at batch size {saved_batch}: {error}')
        return program
    if not selection.batch_size:
        return program
    require_batch_size(network, selection.batch_size, selection.input_shapes)
    return pinned(program, selection.batch_size)


def require_batch_size(network: "pb.Network", batch_size: int, input_shapes: Mapping[str, Sequence[int]]) -> None:
    """Refuse a batch size that the network would ignore."""
    buffers = (variable.shape.dim for variable in network.variable if variable.type != "Parameter")
    shapes = [*input_shapes.values(), *buffers]
    if not any(-1 in shape for shape in shapes) and not any(shape[0] == batch_size for shape in shapes[:1] if shape):
        raise UsageError(f'network "{network.name}" has no variable batch. --input-shape gives an input another shape')


def _require_supported(network: str, nodes: Sequence[Node], side_outputs: set[str], outputs: Sequence[str]) -> None:
    unsupported = [
        UnsupportedNode(n.type, n.name, "nnabla has no such function") for n in nodes if not is_function(n.type)
    ]
    used = side_outputs & {*outputs, *(name for node in nodes for name in node.inputs)}
    with_statistics = [n for n in nodes if n.type != "Dropout" and used.intersection(n.outputs)]
    unsupported += [UnsupportedNode(n.type, n.name, "its batch statistics are used") for n in with_statistics]
    if unsupported:
        raise UnsupportedError.listing(f'read network "{network}"', unsupported)

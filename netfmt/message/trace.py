"""From a model's messages to a Program, with every shape worked out again."""

from collections.abc import Mapping, Sequence

from netfmt.errors import (
    GraphError,
    UnsupportedError,
    UnsupportedNode,
    UsageError,
    collecting_warnings,
    listed,
    unknown_name,
    warn,
)
from netfmt.graph.catalogue import is_function
from netfmt.graph.dims import BATCH, Dim, Sizes, substitute
from netfmt.graph.free_sizes import with_sizes_free
from netfmt.graph.program import Program, fix_batch
from netfmt.graph.wiring import free_inputs, loose_outputs, running_order
from netfmt.message.float32 import with_typed_ends
from netfmt.message.loops import Node, unroll
from netfmt.message.parameters import parameter_variables
from netfmt.message.replay import Replay, has_side_outputs, infer_shapes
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

    def build(sizes: Sizes) -> Program:
        batch = sizes.get(BATCH, BATCH)
        replay = Replay(flat, batch, saved_batch)
        shapes = {name: substitute(shape, sizes) for name, shape in selection.input_shapes.items()}
        if selection.inputs:
            replay.shapes = infer_shapes(flat, batch, saved_batch, shapes)[0]
        replay.shapes |= shapes
        replay.values |= parameters
        replay.values |= {name: replay.generated(entry) for name, entry in generators.items() if name in leaves}
        fed = {name: replay.leaf(name) for name in inputs}
        replay.values |= fed
        for node in nodes:
            replay.add(node)
        size = batch if isinstance(batch, int) else saved_batch
        program = Program(
            fed, {name: replay.values[name] for name in outputs}, network.name, size, dict(model.metadata)
        )
        return with_typed_ends(program, model.dtypes)

    if executor.need_back_propagation:
        warn(f'executor "{executor.name}" also runs a backward pass in nnabla. Only its forward pass is kept')
    declared = {name: Replay(flat, BATCH, saved_batch).declared(name) for name in flat.variables.keys() & leaves}
    with collecting_warnings() as warnings:
        program = with_sizes_free(build, declared | dict(selection.input_shapes), selection.batch_size or saved_batch)
    for message in warnings:
        if not (selection.batch_size and message.startswith("the batch is fixed")):
            warn(message)
    if not selection.batch_size or (
        not program.has_variable_batch and program.batch_size == selection.batch_size != saved_batch
    ):
        return program
    require_batch_size(network, selection.batch_size, selection.input_shapes)
    return fix_batch(program, selection.batch_size)


def require_batch_size(network: "pb.Network", batch_size: int, input_shapes: Mapping[str, Sequence[Dim]]) -> None:
    """Refuse a batch size that the network would ignore."""
    buffers = (variable.shape.dim for variable in network.variable if variable.type != "Parameter")
    shapes = [*input_shapes.values(), *buffers]
    if not any(-1 in shape or BATCH in shape for shape in shapes) and not any(
        shape[0] == batch_size for shape in shapes[:1] if shape
    ):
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

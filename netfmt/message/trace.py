"""From a model's messages to a Program, with every shape worked out again."""

from collections.abc import Mapping, Sequence

from netfmt.errors import (
    GraphError,
    Refusals,
    ShapeError,
    UsageError,
    collecting_warnings,
    listed,
    unknown_name,
    warn,
)
from netfmt.graph.catalogue import is_function
from netfmt.graph.dims import BATCH, Dim, Shape, Sizes, substitute, unnamed_size
from netfmt.graph.free_sizes import with_sizes_free
from netfmt.graph.program import Program, fix_sizes
from netfmt.graph.wiring import free_inputs, loose_outputs, running_order
from netfmt.message.float32 import with_typed_ends
from netfmt.message.loops import Step, unroll
from netfmt.message.parameters import parameter_variables
from netfmt.message.replay import Replay, has_side_outputs, infer_shapes
from netfmt.message.selection import Selection, chosen
from netfmt.model.model import Model
from netfmt.schema import messages as pb


def trace(model: Model, selection: Selection = Selection()) -> Program:  # noqa: B008 - frozen
    """The chosen network, with loops unrolled. If it needs a fixed batch, there is a warning."""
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

    declared = {name: Replay(flat, BATCH, saved_batch).declared(name) for name in (*inputs, *selection.input_shapes)}
    input_shapes, given_batch = _with_batch_set_apart(selection.input_shapes, declared)
    if selection.batch_size and given_batch not in (None, selection.batch_size):
        raise UsageError(f"the input shapes have batch {given_batch}, but the batch size is {selection.batch_size}")
    wanted_batch = selection.batch_size or given_batch

    def build(sizes: Sizes) -> Program:
        batch = sizes.get(BATCH, BATCH)
        replay = Replay(flat, batch, saved_batch)
        shapes = {name: substitute(shape, sizes) for name, shape in input_shapes.items()}
        if selection.inputs:
            replay.shapes = infer_shapes(flat, batch, saved_batch, shapes)[0]
        if shapes:
            replay.resize(nodes, shapes, outputs)
        replay.values |= parameters
        replay.values |= {name: replay.generated(entry) for name, entry in generators.items() if name in leaves}
        fed = {name: replay.leaf(name) for name in inputs}
        replay.values |= fed
        for node in nodes:
            replay.add(node)
        if replay.resizing:
            replay.resizing.report()
        size = batch if isinstance(batch, int) else saved_batch
        program = Program(
            fed, {name: replay.values[name] for name in outputs}, network.name, size, dict(model.metadata)
        )
        return with_typed_ends(program, model.dtypes)

    if executor.need_back_propagation:
        warn(f'executor "{executor.name}" also runs a backward pass in nnabla. Only its forward pass is kept')
    if wanted_batch is None:
        return with_sizes_free(build, declared | input_shapes, saved_batch)
    # Built with a free batch first, a Slice that stops at the saved batch size is seen for what it is.
    try:
        with collecting_warnings() as warnings:
            program = build({})
    except ShapeError:
        shapes = {name: substitute(shape, {BATCH: wanted_batch}) for name, shape in (declared | input_shapes).items()}
        return with_sizes_free(lambda sizes: build({**sizes, BATCH: wanted_batch}), shapes)
    for message in warnings:
        warn(message)
    if selection.batch_size:
        require_batch_size(network, selection.batch_size, selection.input_shapes)
    return fix_sizes(program, {BATCH: wanted_batch})


def _with_batch_set_apart(
    input_shapes: Mapping[str, Shape], declared: Mapping[str, Shape]
) -> tuple[dict[str, Shape], Dim | None]:
    """A size on an axis that the network declares as the batch is the batch of every other variable too."""
    ranked = {name: declared[name] for name, shape in input_shapes.items() if len(shape) == len(declared[name])}
    sizes = {size for name in ranked for size, dim in zip(input_shapes[name], ranked[name]) if dim == BATCH}
    if len(sizes) != 1 or sizes == {BATCH}:
        return dict(input_shapes), None
    free = {}
    for name, shape in ranked.items():
        # A -1 beside a batch that was given, as in 1,3,32,-1, is another size.
        free[name] = tuple(
            BATCH if dim == BATCH else unnamed_size(name, axis) if size == BATCH and BATCH in shape else size
            for axis, (size, dim) in enumerate(zip(input_shapes[name], shape))
        )
    return {**input_shapes, **free}, sizes.pop()


def require_batch_size(network: "pb.Network", batch_size: int, input_shapes: Mapping[str, Sequence[Dim]]) -> None:
    """Refuse a batch size that the network would ignore."""
    buffers = (variable.shape.dim for variable in network.variable if variable.type != "Parameter")
    shapes = [*input_shapes.values(), *buffers]
    if not any(-1 in shape or BATCH in shape for shape in shapes) and not any(
        shape[0] == batch_size for shape in shapes[:1] if shape
    ):
        raise UsageError(f'network "{network.name}" has no variable batch. --input-shape gives an input another shape')


def _require_supported(network: str, nodes: Sequence[Step], side_outputs: set[str], outputs: Sequence[str]) -> None:
    refusals = Refusals()
    used = side_outputs & {*outputs, *(name for node in nodes for name in node.inputs)}
    for node in nodes:
        if not is_function(node.type):
            refusals.add(node.type, node.name, "nnabla has no such function")
        elif node.type != "Dropout" and used.intersection(node.outputs):
            refusals.add(node.type, node.name, "its batch statistics are used")
    refusals.raise_any(f'read network "{network}"')

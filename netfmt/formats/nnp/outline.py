"""Describes nnabla's files without reading a tensor. Loops are shown as the file has them, not unrolled."""

from collections.abc import Mapping, Sequence

from netfmt.errors import NetfmtError
from netfmt.graph.dims import BATCH, Shape
from netfmt.graph.wiring import free_inputs, loose_outputs, running_order
from netfmt.message.loops import FlatNetwork, stored_arguments, unroll
from netfmt.message.replay import infer_shapes
from netfmt.model.model import Model
from netfmt.model.outline import GraphOutline, Layer, Outline, OutlineShape
from netfmt.schema import messages as pb


def outline_of(model: Model, input_shapes: Mapping[str, Shape]) -> Outline:
    """A broken network is described as far as it goes, and its faults are listed in `problems`."""
    outline = Outline("nnabla", "nnabla model", [], model.parameters, {}, model.metadata, model)
    given = dict(input_shapes)
    for network in model.proto.network:
        graph = _as_declared(network, model)
        outline.graphs.append(graph)
        try:
            flat = unroll(network)
            _sort_layers(graph, flat)
            faults = _work_out_shapes(graph, flat, max(network.batch_size, 1), given)
        except NetfmtError as error:
            faults = [error]
        outline.problems += [f'network "{network.name}": {fault}' for fault in faults]
    return outline


def _as_declared(network: "pb.Network", model: Model) -> GraphOutline:
    layers = [Layer(f.name, f.type, list(f.input), list(f.output), stored_arguments(f)) for f in network.function]
    weights = dict.fromkeys(variable.name for variable in network.variable if variable.type == "Parameter")
    inputs = [name for name in free_inputs(layers, ()) if name not in weights]
    shapes = {variable.name: _shown(_batched(variable.shape.dim)) for variable in network.variable}
    dtypes = {name: dtype for name, dtype in model.dtypes.items() if name in shapes}
    return GraphOutline(network.name, inputs, loose_outputs(layers), layers, list(weights), shapes, dtypes)


def _sort_layers(graph: GraphOutline, flat: FlatNetwork) -> None:
    """By when each first runs."""
    nodes = running_order(flat.nodes, [name for node in flat.nodes for name in node.outputs], ())
    computed = dict.fromkeys(_name_in_file(flat, name) for node in nodes for name in node.outputs)
    turns = {name: turn for turn, name in enumerate(computed)}
    graph.layers.sort(key=lambda layer: min((turns.get(name, 0) for name in layer.outputs), default=0))


def _work_out_shapes(
    graph: GraphOutline, flat: FlatNetwork, saved_batch: int, given: dict[str, Shape]
) -> Sequence[NetfmtError]:
    """With a variable batch if the network allows it, else at the size that it was saved with."""
    shapes, faults = infer_shapes(flat, BATCH, saved_batch, given)
    if faults:
        shapes, faults = infer_shapes(flat, saved_batch, saved_batch, given)
    graph.shapes |= {_name_in_file(flat, name): _shown(shape) for name, shape in shapes.items()}
    return faults


def _name_in_file(flat: FlatNetwork, name: str) -> str:
    return flat.variables[name].name if name in flat.variables else name


def _batched(dims: Sequence[int]) -> Shape:
    return tuple(BATCH if dim < 0 else dim for dim in dims)


def _shown(shape: Shape) -> OutlineShape:
    return tuple(dim if isinstance(dim, int) else str(dim) for dim in shape)

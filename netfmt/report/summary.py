"""What a model holds: the data behind `netfmt inspect`."""

import fnmatch
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from netfmt.errors import unknown_name
from netfmt.formats.layer_names import title_of
from netfmt.formats.reading import InputShapes, Plugins
from netfmt.formats.validation import wrong
from netfmt.message.selection import image_scale
from netfmt.model.outline import GraphOutline, OutlineShape
from netfmt.model.tensors import array_of, stored_form
from netfmt.report import configs
from netfmt.report.costs import multiply_adds
from netfmt.report.outlined_model import Loop, OutlinedModel, Progress, Reportable
from netfmt.report.values import Statistics, statistics_of
from netfmt.schema import messages as pb


@dataclass
class ValueSummary:
    """`shape` is None where it is not known, and `dtype` where the file does not state it."""

    name: str
    shape: OutlineShape | None
    dtype: str | None


@dataclass
class LayerSummary:
    """A shared weight counts at its first use. The counts cover all passes of the `loops`, and None is unknown.

    `title` is the name or, where that is generated, the scope of the layer's weights.
    """

    name: str
    title: str
    type: str
    inputs: list[str]
    outputs: list[ValueSummary]
    arguments: dict[str, Any]
    loops: list[Loop]
    parameters: int | None
    multiply_adds: int | None


@dataclass
class NetworkSummary:
    name: str
    inputs: list[ValueSummary]
    outputs: list[ValueSummary]
    parameters: int | None
    multiply_adds: int | None
    layer_types: dict[str, int]
    layers: list[LayerSummary]


@dataclass
class TensorSummary:
    name: str
    shape: tuple[int, ...]
    dtype: str
    size: int
    bytes: int
    need_grad: bool
    statistics: Statistics | None = None


@dataclass
class Summary:
    """`network` names the main one of `networks`. `parameters` counts the stored values, and `sizes` are in bytes."""

    file: str
    format: str
    kind: str
    parameters: int
    network: str | None
    networks: list[NetworkSummary]
    tensors: list[TensorSummary]
    executors: list[dict[str, Any]]
    optimizers: list[dict[str, Any]]
    monitors: list[dict[str, Any]]
    datasets: list[dict[str, Any]]
    training: dict[str, Any]
    metadata: dict[str, str]
    sizes: dict[str, int]
    problems: list[str]


def inspect(
    source: Reportable,
    *,
    network: str | None = None,
    weights: bool | str = False,
    input_shapes: InputShapes = None,
    epoch: int | None = None,
    progress: Progress = None,
    plugin: Plugins = (),
    pair_by_order: bool = False,
    encoding: str | None = None,
) -> Summary:
    """Summarise a model. No tensor is read unless `weights` asks for it.

    Args:
        source: what `netfmt.load` takes, or a Model.
        network: the one to call the main network. By default, that of the first executor.
        weights: True for statistics of every tensor, or a part of a name or a glob for only those that match.
        input_shapes: shapes by input name, where the file leaves them open.
        epoch: which .params file beside an MXNet symbol file to use.
        progress: called with the bytes read so far and the total.
        plugin, pair_by_order, encoding: as for `netfmt.load`.
    """
    outlined = OutlinedModel.of(
        source, input_shapes, epoch, plugin=plugin, pair_by_order=pair_by_order, encoding=encoding
    )
    outline, proto = outlined.outline, outlined.model.proto
    return Summary(
        file=outlined.name,
        format=outline.format,
        kind=outline.kind,
        parameters=sum(tensor.size for _, tensor in outline.tensors.lazy_items()),
        network=outlined.graph(network).name if outline.graphs or network else None,
        networks=[_network(outlined, graph) for graph in outline.graphs],
        tensors=_tensors(outlined, weights, progress),
        executors=[_executor(outlined, executor) for executor in proto.executor],
        optimizers=_optimizers(outlined),
        monitors=[{"name": "", "network_name": ""} | configs.plain(monitor) for monitor in proto.monitor],
        datasets=[{"name": "", "uri": ""} | configs.plain(dataset) for dataset in proto.dataset],
        training=configs.plain(proto.training_config),
        metadata=dict(outline.metadata),
        sizes=outline.sizes,
        problems=outline.problems,
    )


def _values(graph: GraphOutline, names: Iterable[str]) -> list[ValueSummary]:
    return [ValueSummary(name, graph.shapes.get(name), graph.dtypes.get(name)) for name in names if name]


def _total(counts: Iterable[int | None]) -> int | None:
    counts = list(counts)
    return None if None in counts else sum(filter(None, counts))


def _network(outlined: OutlinedModel, graph: GraphOutline) -> NetworkSummary:
    uncounted, loops_of = outlined.weight_sizes(graph), outlined.loops_of_layers(graph)
    weights, layers = set(graph.weights), []
    for layer in graph.layers:
        loops = loops_of.get(layer.name, [])
        cost = multiply_adds(outlined.outline.format, graph, layer)
        summary = LayerSummary(
            name=layer.name,
            title=title_of(layer, weights),
            type=layer.type,
            inputs=layer.inputs,
            outputs=_values(graph, layer.outputs),
            arguments=layer.arguments,
            loops=loops,
            parameters=_total(uncounted.pop(name, 0) for name in layer.inputs),
            multiply_adds=cost and cost * math.prod(loop.times for loop in loops),
        )
        layers.append(summary)
    return NetworkSummary(
        name=graph.name,
        inputs=_values(graph, graph.inputs),
        outputs=_values(graph, graph.outputs),
        parameters=_total(layer.parameters for layer in layers),
        multiply_adds=_total(layer.multiply_adds for layer in layers),
        layer_types=dict(Counter(layer.type for layer in layers).most_common()),
        layers=layers,
    )


def _tensors(outlined: OutlinedModel, weights: bool | str, progress: Progress) -> list[TensorSummary]:
    tensors = outlined.outline.tensors
    summaries = [
        TensorSummary(name, tensor.shape, dtype, tensor.size, size, name not in tensors.frozen)
        for name, tensor in tensors.lazy_items()
        for dtype, size in [stored_form(tensor)]
    ]
    if not isinstance(weights, bool | str):
        raise wrong("weights", "True, False, or a pattern for the names", weights)
    if weights is False:
        return summaries
    if weights is not True:
        summaries = [s for s in summaries if weights in s.name or fnmatch.fnmatchcase(s.name, weights)]
        if not summaries:
            raise unknown_name("tensor that matches", weights, tensors)
    done, total = 0, sum(summary.bytes for summary in summaries)
    for summary in summaries:
        summary.statistics = statistics_of(array_of(tensors.lazy(summary.name)))
        done += summary.bytes
        if progress:
            progress(done, total)
    return summaries


def _executor(outlined: OutlinedModel, executor: "pb.Executor") -> dict[str, Any]:
    nothing = GraphOutline("", [], [], [])
    graph = next((graph for graph in outlined.outline.graphs if graph.name == executor.network_name), nothing)
    shapes = (graph.shapes.get(entry.variable_name) for entry in executor.data_variable)
    return {
        "name": executor.name,
        "network_name": executor.network_name,
        "inputs": _values(graph, (entry.variable_name for entry in executor.data_variable)),
        "outputs": _values(graph, (entry.variable_name for entry in executor.output_variable)),
        "image_scale": image_scale(outlined.model, executor, shapes),
        **configs.plain(executor),
    }


def _optimizers(outlined: OutlinedModel) -> list[dict[str, Any]]:
    """State whose optimizer the file does not describe, as in a bare solver file, gets an entry too."""
    model = outlined.model
    described = {optimizer.name for optimizer in model.proto.optimizer}
    bare = [pb.Optimizer(name=name) for name in model.solver_states if name not in described]
    summaries = []
    for optimizer in (*model.proto.optimizer, *bare):
        states = model.solver_states.get(optimizer.name, {})
        summary = {
            "name": optimizer.name,
            "network_name": optimizer.network_name,
            "type": optimizer.solver.type,
            "hyperparameters": configs.hyperparameters(optimizer.solver),
            "schedule": configs.schedule(optimizer.solver),
            "step": max((state.t for state in states.values()), default=None),
            "states": {name: {"t": state.t, "tensors": list(state.tensors)} for name, state in states.items()},
        }
        summaries.append(summary | configs.plain(optimizer))
    return summaries

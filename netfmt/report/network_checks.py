"""Checks of each network's wiring, and of the weights that it needs."""

from collections.abc import Iterator

from netfmt.errors import GraphError, LimitError
from netfmt.graph.catalogue import is_function
from netfmt.graph.wiring import free_inputs, running_order
from netfmt.message.loops import FlatNetwork, unroll
from netfmt.message.parameters import stored_name
from netfmt.model.outline import GraphOutline
from netfmt.model.tensors import Tensors
from netfmt.model.text import shape_text
from netfmt.report.findings import Finding, Level, about
from netfmt.report.subject import Subject


def check_networks(subject: Subject, graph_only: bool) -> Iterator[Finding]:
    """`graph_only` is for a kind of file that is not meant to hold weights."""
    outline = subject.outline
    yield from (Finding("error", "graph", problem) for problem in outline.problems)
    executed = {executor.network_name for executor in subject.model.proto.executor}
    # The stored name of each weight that a network needs, or None.
    keys: dict[str, str | None] = {}
    # Training can start from initializers, but running cannot.
    essential: set[str] = set()
    is_complete = True
    for graph in outline.graphs:
        if outline.format != "nnabla":
            yield from _foreign_wiring(graph)
            needed = {name: name if name in outline.tensors else None for name in graph.weights}
        else:
            try:
                flat = unroll(subject.network(graph))
            except (GraphError, LimitError):  # It is among the problems.
                is_complete = False
                continue
            weights = [name for name, variable in flat.variables.items() if variable.type == "Parameter"]
            needed = {name: stored_name(flat, name, outline.tensors) for name in weights}
            yield from _nnabla_wiring(graph.name, flat)
            yield from _weight_shapes(flat, needed, outline.tensors)
            used = free_inputs(flat.nodes, ())
            needed = {name: key for name, key in needed.items() if key or name in used}
        keys |= needed
        if graph.name in executed or not executed:
            essential.update(needed)
    missing = [name for name, key in keys.items() if key is None]
    if graph_only and missing:
        yield Finding("warning", "weights", "this is a graph without its weights. Give their file too", tuple(missing))
    else:
        level: Level = "error" if essential.intersection(missing) else "warning"
        yield from about(missing, level, "weights", "weights are missing")
    if outline.graphs and is_complete:
        used_keys = set(keys.values())
        unused = (name for name in outline.tensors if name not in used_keys)
        yield from about(unused, "warning", "weights", "weights are stored but unused")


def _foreign_wiring(graph: GraphOutline) -> Iterator[Finding]:
    known = {"", *graph.inputs, *graph.weights}
    dangling = (name for name in free_inputs(graph.layers, graph.outputs) if name not in known)
    yield from about(dangling, "error", "graph", "the network uses dangling names, which nothing supplies")
    try:
        running_order(graph.layers, [name for layer in graph.layers for name in layer.outputs], ())
    except GraphError as error:
        yield Finding("error", "graph", str(error))


def _nnabla_wiring(network: str, flat: FlatNetwork) -> Iterator[Finding]:
    used = (name for node in flat.nodes for name in (*node.inputs, *node.outputs))
    dangling = (name for name in used if name not in flat.variables)
    yield from about(dangling, "error", "graph", f'network "{network}" uses dangling names, which it does not declare')
    unknown = (node.type for node in flat.nodes if not is_function(node.type))
    yield from about(unknown, "error", "graph", f'network "{network}" has functions that nnabla does not know')


def _weight_shapes(flat: FlatNetwork, keys: dict[str, str | None], tensors: Tensors) -> Iterator[Finding]:
    for name, key in keys.items():
        declared = tuple(flat.variables[name].shape.dim)
        if key and min(declared, default=0) >= 0 and (stored := tensors.lazy(key).shape) != declared:
            message = (
                f'weight "{name}" is stored with shape {shape_text(stored)}, not the {shape_text(declared)} declared'
            )
            yield Finding("error", "weights", message, (name,))

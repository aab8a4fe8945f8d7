"""The differences between two networks of one format."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Any

from netfmt.model.outline import GraphOutline, Layer
from netfmt.model.text import shape_text
from netfmt.report import configs
from netfmt.report.differences import Difference, changes
from netfmt.report.matching import IndexedGraph, Matching
from netfmt.report.outlined_model import OutlinedModel

# The names that each format's writers make up for inputs, outputs and constants.
_GENERATED = {
    "nnabla": r"@.*|[A-Z]\w*_(Input|Output)(_\d+)?",
    "nnb": r".*",  # the file has no names
    "onnx": r"@.*|onnx::.*|(val_)?\d+|.*_output_\d+",
    "mxnet": r"@.*|.*_output\d*",
}


def is_generated(format_name: str, name: str) -> bool:
    return format_name in _GENERATED and re.fullmatch(_GENERATED[format_name], name) is not None


class GraphDiff:
    """Names inside a network never count. Those of its inputs, outputs and weights do, unless they are generated."""

    def __init__(self, first: OutlinedModel, a: GraphOutline, second: OutlinedModel, b: GraphOutline) -> None:
        self.format = first.outline.format
        self._title = f'network "{a.name}"'
        self._prefix = f"{self._title}, " if len(first.outline.graphs) > 1 else ""
        self.a, self.b = (IndexedGraph(_in_full(s, graph), self._is_given) for s, graph in ((first, a), (second, b)))
        self.matching = Matching(self.a, self.b)
        self.names = self.matching.values
        self._declared = _declarations(first, a), _declarations(second, b)
        self._settings = _settings(first, a), _settings(second, b)

    def _is_given(self, name: str) -> bool:
        return not is_generated(self.format, name)

    def differences(self) -> Iterator[Difference]:
        yield from (Difference("graph", self._title, what) for what in changes(*self._settings))
        for where, what in (*self._ends(), *self._layers()):
            yield Difference("graph", self._prefix + where, what)

    def _ends(self) -> Iterator[tuple[str, str]]:
        a, b = self.a.graph, self.b.graph
        for role, old, new in (("input", a.inputs, b.inputs), ("output", a.outputs, b.outputs)):
            yield from self._interface(role, old, new)
        weights = set(a.weights)
        for name in self.a.ends:
            if (counterpart := self.names.get(name)) in self.b.ends:
                where = f'{"weight" if name in weights else "variable"} "{name}"'
                yield from ((where, what) for what in changes(self._declared[0][name], self._declared[1][counterpart]))

    def _interface(self, role: str, old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[str, str]]:
        wanted = set(new)
        # An output that keeps its name may now come from another layer.
        counterparts = {name: self.names.get(name) for name in old}
        moved = [name for name in old if counterparts[name] != name and name in wanted and self._is_given(name)]
        counterparts |= dict(zip(moved, moved))
        for name, counterpart in counterparts.items():
            if counterpart not in wanted:
                yield f'{role} "{name}"', "removed"
            elif counterpart != name and (self._is_given(name) or self._is_given(counterpart)):
                yield f'{role} "{name}"', f'renamed to "{counterpart}"'
        yield from ((f'{role} "{name}"', f"is now {_origin(self.b, name)}") for name in moved)
        kept = set(counterparts.values())
        yield from ((f'{role} "{name}"', "added") for name in new if name not in kept)
        # An nnabla network has no order of its own: its executors do.
        if self.format != "nnabla" and kept == wanted and list(map(counterparts.get, old)) != new:
            yield f"{role}s", f"order: {list(old)} -> {list(new)}"

    def _layers(self) -> Iterator[tuple[str, str]]:
        for i, layer in enumerate(self.a.layers):
            j = self.matching.layers.get(i)
            found = ["removed"] if j is None else self._layer_changes(layer, self.b.layers[j])
            yield from ((_label(layer), what) for what in found)
        paired = set(self.matching.layers.values())
        yield from ((_label(layer), "added") for j, layer in enumerate(self.b.layers) if j not in paired)

    def _layer_changes(self, old: Layer, new: Layer) -> list[str]:
        found = (
            [f"type: {old.type} -> {new.type}"] if old.type != new.type else [*changes(old.arguments, new.arguments)]
        )
        for role, before, after in (("inputs", old.inputs, new.inputs), ("outputs", old.outputs, new.outputs)):
            if len(before) != len(after):
                found.append(f"{role}: {len(before)} -> {len(after)}")
        return found + [
            f"input {port}: {_origin(self.a, x)} -> {_origin(self.b, y)}"
            for port, (x, y) in enumerate(zip(old.inputs, new.inputs))
            if self.names.get(x) != y
        ]


def _label(layer: Layer) -> str:
    return f'{layer.type} "{layer.name}"'


def _origin(side: IndexedGraph, name: str) -> str:
    if name not in side.makers:
        return f'"{name}"' if name else "nothing"
    layer = side.layers[side.makers[name]]
    return f"output {layer.outputs.index(name)} of {_label(layer)}" if len(layer.outputs) > 1 else _label(layer)


def _in_full(outlined: OutlinedModel, graph: GraphOutline) -> GraphOutline:
    """With each nnabla function's loops and context among its arguments, and all that configs read as outputs."""
    extras = {
        function.name: {
            name: value
            for name, value in configs.plain(function).items()
            if name in ("repeat_id", "context", "repeat_param", "recurrent_param")
        }
        for function in outlined.network(graph).function
        if function.repeat_id or function.HasField("context") or function.type in ("RepeatEnd", "RecurrentOutput")
    }
    layers = [dataclasses.replace(x, arguments=x.arguments | extras.get(x.name, {})) for x in graph.layers]
    computed = {name for layer in layers for name in layer.outputs}
    outputs = dict.fromkeys([*filter(computed.__contains__, _read_by_configs(outlined, graph)), *graph.outputs])
    return dataclasses.replace(graph, layers=layers, outputs=list(outputs))


def _read_by_configs(outlined: OutlinedModel, graph: GraphOutline) -> Iterator[str]:
    proto = outlined.model.proto
    for config in map(configs.plain, (*proto.executor, *proto.optimizer, *proto.monitor)):
        if config.get("network_name") == graph.name:
            yield from (entry.get("variable_name", "") for role in configs.roles(config) for entry in config[role])


def _settings(outlined: OutlinedModel, graph: GraphOutline) -> dict[str, Any]:
    network = outlined.network(graph)
    return {"batch_size": network.batch_size, "loop": {loop.id: loop.times for loop in network.repeat_info}}


def _declarations(outlined: OutlinedModel, graph: GraphOutline) -> dict[str, dict[str, Any]]:
    """What the graph says about each value. A computed shape follows from the rest, and a tensor has its own."""
    computed = {name for layer in graph.layers for name in layer.outputs}
    used = (name for layer in graph.layers for name in layer.inputs)
    variables = {variable.name: variable for variable in outlined.network(graph).variable}
    weights = set(graph.weights)
    declared: dict[str, dict[str, Any]] = {}
    for name in dict.fromkeys((*graph.inputs, *graph.weights, *graph.outputs, *used)):
        facts = declared[name] = {}
        if name in computed:
            continue
        if name in variables:
            facts |= configs.plain(variables[name]) | {"name": None, "shape": tuple(variables[name].shape.dim)}
        elif name not in weights:
            facts["shape"] = shape_text(graph.shapes.get(name)) or None
    for name in (*graph.inputs, *graph.outputs):
        declared[name]["dtype"] = graph.dtypes.get(name, "float32")
    return declared

"""The model that a report is about."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from netfmt.api import describe
from netfmt.errors import UsageError, unknown_name
from netfmt.formats.reading import Files, InputShapes, files_in
from netfmt.formats.validation import as_shapes
from netfmt.io.locations import without_secrets
from netfmt.model.model import Model
from netfmt.model.outline import GraphOutline, Outline
from netfmt.schema import messages as pb

Reportable = Files | Model
# Told the work done so far and the whole, in any one unit.
Progress = Callable[[int, int], None] | None


@dataclass(frozen=True)
class Loop:
    name: str
    times: int


@dataclass
class OutlinedModel:
    """An outline, the name by which to speak of it, and the input shapes that it was given."""

    name: str
    outline: Outline
    input_shapes: InputShapes = None

    def __post_init__(self) -> None:
        graphs = self.outline.graphs
        known = dict.fromkeys(name for graph in graphs for name in graph.inputs)
        for name in self.input_shapes or ():
            if name not in known and not any(name in graph.shapes for graph in graphs):
                raise unknown_name("input", name, known)

    @classmethod
    def of(
        cls, source: Reportable, input_shapes: InputShapes = None, epoch: int | None = None, **options: Any
    ) -> "OutlinedModel":
        """`options` are further ones of `load`."""
        if isinstance(source, Model):
            from netfmt.formats.nnp.outline import outline_of

            return cls("<model>", outline_of(source, as_shapes(input_shapes)), input_shapes)
        outline = describe(source, input_shapes=input_shapes, epoch=epoch, **options)
        return cls(name_of(source), outline, input_shapes)

    @cached_property
    def model(self) -> Model:
        """Holds the configs and solver state. It is empty for the formats that have none."""
        return self.outline.model or Model()

    def graph(self, name: str | None = None) -> GraphOutline:
        """The network called `name`. By default, that of the first executor, or else the first."""
        graphs = {graph.name: graph for graph in self.outline.graphs}
        if not graphs:
            raise UsageError(f"{self.name}: holds no network. Give the file with the graph too")
        if name is not None and name not in graphs:
            raise unknown_name("network", name, graphs)
        choices = [name, *(executor.network_name for executor in self.model.proto.executor), *graphs]
        return next(graphs[choice] for choice in choices if choice in graphs)

    def network(self, graph: GraphOutline) -> "pb.Network":
        """The message behind an nnabla graph. It is empty for other formats."""
        return next((network for network in self.model.proto.network if network.name == graph.name), pb.Network())

    def loops_of_layers(self, graph: GraphOutline) -> dict[str, list[Loop]]:
        """The loops around each layer that is in any, outermost first."""
        network = self.network(graph)
        times = {loop.id: loop.times for loop in network.repeat_info}
        looped = (function for function in network.function if function.repeat_id)
        return {f.name: [Loop(name, times.get(name, 1)) for name in f.repeat_id] for f in looped}

    def weight_sizes(self, graph: GraphOutline) -> dict[str, int | None]:
        """The number of values in each weight, stored or not. One inside a loop has a copy for each pass."""
        network, tensors = self.network(graph), self.outline.tensors
        times = {loop.id: loop.times for loop in network.repeat_info}
        copies = {v.name: math.prod(times.get(name, 1) for name in v.repeat_id) for v in network.variable}
        sizes: dict[str, int | None] = {}
        for name in graph.weights:
            shape = tensors.lazy(name).shape if name in tensors else graph.shapes.get(name, ("?",))
            known = [dim for dim in shape if isinstance(dim, int)]
            sizes[name] = math.prod(known) * copies.get(name, 1) if len(known) == len(shape) else None
        return sizes


def name_of(source: Files) -> str:
    files = files_in(source)
    names = (file if isinstance(file, str | os.PathLike) else getattr(file, "name", "<file>") for file in files)
    return " + ".join(without_secrets(str(name)) for name in names)

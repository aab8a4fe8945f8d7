"""Follows a network's buffers, to find the value that each function really reads."""

from dataclasses import dataclass, field

from netfmt import limits
from netfmt.formats.nnb.file import Function, Memory, Network, View
from netfmt.formats.nnb.function_ids import FUNCTION_IDS, OLDEST_IDS
from netfmt.graph.catalogue import spec_of
from netfmt.graph.names import UniqueNames
from netfmt.model.tensors import Array


@dataclass(frozen=True)
class Weight:
    """An Affine stores its weight as (outputs, inputs), under the shape that it has in nnabla."""

    view: View
    is_transposed: bool

    def values(self) -> Array:
        view = self.view
        assert view.memory.data is not None
        values = view.encoding.decode(view.memory.data, view.size)
        if self.is_transposed and view.shape and view.size:
            values = values.reshape(-1, view.shape[0]).T.copy()
        return values.reshape(view.shape)


@dataclass(frozen=True)
class Step:
    """A function, with a name for each value. An alias reads one variable's memory as another, and runs no code."""

    function: Function
    inputs: list[str]
    outputs: list[str]
    is_alias: bool = False


@dataclass
class Dataflow:
    """A network in which each value is written once. `views` has the variable that holds each value.

    `problems` are the reads that give no defined value. The value that such a read names has no step and no weight.
    """

    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    views: dict[str, View] = field(default_factory=dict)
    weights: dict[str, Weight] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def clears_buffer(function: Function) -> bool:
    """MulScalar by 0 in place is a way to clear the output of a BatchMatmul."""
    memories = [view.memory for view in (*function.inputs, *function.outputs)]
    is_in_place = len(memories) == 2 and memories[0] is memories[1]
    return function.type == "MulScalar" and function.arguments["val"] == 0 and is_in_place


def operands_of(function: Function) -> list[tuple[str, View]]:
    """The inputs that a kernel reads, each with its name. A binary layer never reads its float weight."""
    ports = [port.name for port in spec_of(function.type).inputs] if function.id in FUNCTION_IDS else []
    named = [(ports[at] if at < len(ports) else f"x{at}", view) for at, view in enumerate(function.inputs)]
    if "binary_weight" in ports:
        return [(name, view) for name, view in named if name != "weight"]
    return [] if clears_buffer(function) else named


def follow_buffers(network: Network) -> Dataflow:
    """Inputs are named x0, x1 and outputs y0, y1. Other values take the names of their functions."""
    return _Follower(network).flow


class _Follower:
    def __init__(self, network: Network) -> None:
        self.flow = Dataflow()
        self._names = UniqueNames()
        self._written = network.written_memories
        self._latest: dict[Memory, str] = {}
        # On Spresense, the variable of an input points at the caller's memory, whatever is written to its buffer.
        self._given: dict[View, str] = {}
        self._weight_names: dict[Weight, str] = {}
        self._decoded: set[Memory] = set()
        for position, view in enumerate(network.inputs):
            name = self._latest[view.memory] = self._given[view] = self._define(f"x{position}", view)
            self.flow.inputs.append(name)
        writers = {view: function for function in network.functions for view in function.outputs}
        last_writers = {view.memory: function for function in network.functions for view in function.outputs}
        ends = {view: f"y{at}" for at, view in reversed(list(enumerate(network.outputs)))}
        for function in network.functions:
            is_affine = function.type in ("Affine", "BinaryConnectAffine", "BinaryWeightAffine")
            inputs = [
                self._read(view, f"{function.name}/{port}", is_affine and port.endswith("weight"))
                for port, view in operands_of(function)
            ]
            outputs = []
            for view in function.outputs:
                is_end = view in ends and writers[view] is last_writers[view.memory] is function
                outputs.append(self._define(ends[view] if is_end else f"{function.name}_out", view))
                self._latest[view.memory] = outputs[-1]
                self._given.pop(view, None)
            self.flow.steps.append(Step(function, inputs, outputs))
        for position, view in enumerate(network.outputs):
            name = f"y{position}"
            if name not in self.flow.views:
                self._alias(self._read(view, f"{name}/value"), view, name)
            self.flow.outputs.append(name)

    def _define(self, wanted: str, view: View) -> str:
        name = self._names.claim(wanted)
        self.flow.views[name] = view
        return name

    def _read(self, view: View, role: str, is_transposed: bool = False) -> str:
        if view in self._given:
            return self._given[view]
        if view.memory.data is not None and view.memory not in self._written:
            return self._weight(Weight(view, is_transposed), role)
        if view.memory not in self._latest:
            return self._undefined(view, role, "reads a buffer before anything is written to it")
        latest = self._latest[view.memory]
        held = self.flow.views[latest]
        if (held.shape, held.encoding) == (view.shape, view.encoding):
            return latest
        if held.encoding.type != view.encoding.type or held.size < view.size:
            found = f'"{latest}" has left {held.size:,} of {held.encoding}'
            return self._undefined(view, role, f"reads {view.size:,} values of {view.encoding} where {found}")
        return self._alias(latest, view, role)

    def _weight(self, weight: Weight, role: str) -> str:
        view = weight.view
        if view.byte_count > view.memory.size:
            return self._undefined(view, role, f"has shape {view.shape}, but its block has {view.memory.size:,} bytes")
        if weight not in self._weight_names:
            if view.memory in self._decoded:
                limits.spend("weights that share a block", bytes=4 * view.size)
            self._decoded.add(view.memory)
            name = self._weight_names[weight] = self._define(role, view)
            self.flow.weights[name] = weight
        return self._weight_names[weight]

    def _undefined(self, view: View, role: str, problem: str) -> str:
        self.flow.problems.append(f'"{role}" {problem}')
        return self._define(role, view)

    def _alias(self, source: str, view: View, wanted: str) -> str:
        name = self._define(wanted, view)
        held = self.flow.views[source]
        function = Function(OLDEST_IDS["Reshape"], [held], [view], {"shape": view.shape}, name=f"{name}/alias")
        self.flow.steps.append(Step(function, [source], [name], is_alias=True))
        return name

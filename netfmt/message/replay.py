"""Runs a network's nodes through the shape rules, reading their arguments as nnabla's loader does."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from netfmt import functions as F
from netfmt.errors import GraphError, NetfmtError, ShapeError, UnsupportedError, collecting_warnings, naming, warn
from netfmt.graph.catalogue import FunctionSpec, is_function, spec_of
from netfmt.graph.dims import OPEN, Dim, Shape, at_batch, follows_batch, size_of
from netfmt.graph.variable import Variable, apply
from netfmt.graph.wiring import free_inputs, running_order
from netfmt.message.loops import FlatNetwork, Step
from netfmt.message.resizing import Resizing
from netfmt.schema import messages as pb


def infer_shapes(
    flat: FlatNetwork, batch: Dim, saved_batch: int, input_shapes: dict[str, Shape] | None = None
) -> tuple[dict[str, Shape], list[NetfmtError]]:
    """The shape of every variable as far as the rules reach, and what stopped them. Needs no weights."""
    replay = Replay(flat, batch, saved_batch)
    nodes = running_order(flat.nodes, [name for node in flat.nodes for name in node.outputs], ())
    if input_shapes:
        replay.resize(nodes, input_shapes)
    replay.values |= {name: replay.leaf(name) for name in free_inputs(nodes, ()) if name in flat.variables}
    problems: list[NetfmtError] = []
    with collecting_warnings():
        for node in nodes:
            if is_function(node.type) and all(name in replay.values for name in node.inputs):
                try:
                    replay.add(node)
                except (GraphError, UnsupportedError) as error:
                    problems.append(error)
    return {name: variable.shape for name, variable in replay.values.items()}, problems


@dataclasses.dataclass
class Replay:
    """The variables of the nodes added so far, with `batch` wherever the file says -1."""

    flat: FlatNetwork
    batch: Dim
    saved_batch: int
    values: dict[str, Variable] = dataclasses.field(default_factory=dict)
    shapes: dict[str, Shape] = dataclasses.field(default_factory=dict)
    resizing: Resizing | None = None

    def resize(self, nodes: Sequence[Step], input_shapes: Mapping[str, Shape], outputs: Sequence[str] = ()) -> None:
        """Give inputs other shapes than they were saved with."""
        self.shapes |= input_shapes
        saved, problems = infer_shapes(self.flat, self.batch, self.saved_batch)
        if problems:
            saved = infer_shapes(self.flat, self.saved_batch, self.saved_batch)[0]
        if any(saved.get(name, shape) != shape for name, shape in input_shapes.items()):
            self.resizing = Resizing(nodes, saved, self.values, outputs)

    def declared(self, name: str) -> Shape:
        return tuple(self.batch if dim < 0 else dim for dim in self.flat.variables[name].shape.dim)

    def leaf(self, name: str) -> Variable:
        return Variable(self.shapes.get(name, self.declared(name)), name=name)

    def generated(self, entry: "pb.GeneratorVariable") -> Variable:
        name, scale, shape = entry.variable_name, entry.multiplier, self.declared(entry.variable_name)
        if entry.type == "Constant":
            variable = F.constant(scale, shape)
        elif entry.type == "Normal":
            variable = F.randn(0, scale, shape)
        elif entry.type == "Uniform":
            variable = F.rand(-scale, scale, shape)
        elif entry.type == "Range":
            variable = F.arange(0, int(size_of(shape))).reshape(shape) * scale
        else:
            raise GraphError(f'generator variable "{name}" has the unknown type "{entry.type}"')
        variable.name = name
        return variable

    def add(self, node: Step) -> None:
        inputs = [self.values[name] for name in node.inputs]
        arguments = self._arguments(node, inputs)
        if self.resizing:
            with naming(f'{node.type} "{node.name}" cannot follow the input shapes'):
                self.resizing.adapt(node, inputs, arguments)
        outputs = apply(node.type, aligned(spec_of(node.type), inputs, arguments), arguments, node.name)
        if node.type == "Dropout" and len(node.outputs) == 2:
            outputs += (F.constant(1, inputs[0].shape),)  # in inference, the mask keeps everything
        if len(outputs) < len(node.outputs) and not has_side_outputs(node):
            raise ShapeError(f'{node.type} "{node.name}" gives {len(outputs)} outputs, not {len(node.outputs)}')
        for name, variable in zip(node.outputs, outputs):
            variable.name = name
            self.values.setdefault(name, variable)

    def _arguments(self, node: Step, inputs: Sequence[Variable]) -> dict[str, Any]:
        arguments = dict(node.arguments)
        for name, argument in spec_of(node.type).arguments.items():
            # nnabla fills in an empty geometry itself, and a file older than a string argument means its default.
            is_geometry = (argument.computed or "").startswith(("spatial", "kernel"))
            if arguments[name] == "" or (is_geometry and not arguments[name]):
                arguments[name] = None
        if arguments.get("shape", ())[:1] == (-1,):
            arguments["shape"] = (self.batch, *arguments["shape"][1:])
        if node.type == "Slice" and inputs:
            arguments["stop"] = self._slice_stops(node, inputs[0].shape)
        return arguments

    def _slice_stops(self, node: Step, shape: Shape) -> list[int]:
        """nnabla stores `x[:, a:b]` with the batch size of the day as the stop of axis 0."""
        start, stop, step = (list(node.arguments[name]) for name in ("start", "stop", "step"))
        saved = at_batch(shape, self.saved_batch)
        for back in range(-min(map(len, (start, stop, step, shape))), 0):
            if follows_batch(shape[back]) and (start[back], stop[back], step[back]) == (0, saved[back], 1):
                warn(
                    f"a Slice that stops at the saved batch size, {self.saved_batch}, is taken to keep the whole "
                    "batch. nnabla itself would cut a larger batch short"
                )
                stop[back] = OPEN
        return stop


def has_side_outputs(node: Step) -> bool:
    """Old files store Dropout's mask as a second output, and `output_stat` adds a normalization's statistics."""
    return node.type == "Dropout" or node.type.endswith(("Normalization", "Standardization"))


def aligned(spec: FunctionSpec, inputs: Sequence[Variable], arguments: Mapping[str, Any]) -> list[Variable | None]:
    """One entry for each input that the function declares, None where it is absent."""
    if spec.inputs and spec.inputs[0].variadic:
        return list(inputs)
    absent = _absent(spec.type, inputs, arguments)
    remaining = iter(inputs)
    placed = [None if port.name in absent else next(remaining, None) for port in spec.inputs]
    if next(remaining, None) is not None:
        raise ShapeError(f"{spec.type} has {len(inputs)} inputs, which is too many")
    return placed


def _absent(function_type: str, inputs: Sequence[Variable], arguments: Mapping[str, Any]) -> set[str]:
    if "no_bias" in arguments:
        return {name for name, flag in (("beta", "no_bias"), ("gamma", "no_scale")) if arguments[flag]}
    if function_type in ("RNN", "GRU", "LSTM") and arguments["num_layers"] == 1:
        return {"weight"}
    if function_type == "DeformableConvolution" and len(inputs) == 4 and inputs[3].ndim == 1:
        return {"mask"}
    if function_type == "FusedConvolution":
        # A bias and batch normalization exclude each other.
        if len(inputs) >= 6:
            return {"bias"}
        has_bias = len(inputs) > 2 and inputs[2].ndim == 1
        return {"beta", "gamma", "mean", "variance"} | (set() if has_bias else {"bias"})
    return set()

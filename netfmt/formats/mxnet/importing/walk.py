"""One pass over a symbol that converts every node it can, and keeps what went wrong with the others."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from netfmt import limits
from netfmt.errors import (
    FormatError,
    GraphError,
    NetfmtError,
    Refusals,
    ShapeError,
    UnsupportedError,
    UsageError,
    naming,
)
from netfmt.formats.mxnet.attributes import Ints
from netfmt.formats.mxnet.importing.book import converted, imports
from netfmt.formats.mxnet.importing.fitting import Needs, fitted
from netfmt.formats.mxnet.importing.weights import usual_weight_shapes, weight_shapes
from netfmt.formats.mxnet.plugins import Plugin, operator_name
from netfmt.formats.mxnet.symbol import Node, Ref, Symbol
from netfmt.graph.build.constants import known_values
from netfmt.graph.dims import Dim, data_size, depends_on_data, is_fixed, require_fixed
from netfmt.graph.shapes.checks import common
from netfmt.graph.variable import Variable, placeholder, producer
from netfmt.model.tensors import Array, Tensor, array_of

TASK = "convert from MXNet"
NO_RULE = "there is no rule for this operator"

# Their `shape` may leave sizes open.
_FILLED = re.compile(r"(_npi)?_(zeros|ones|full)|_random_\w+(?<!_like)")
# Operators whose inputs' axes do not correspond.
_UNALIGNED = ("dot", "take", "gather_nd")


@dataclass(frozen=True)
class Context:
    """What a walk shares with the walks of its subgraphs. With `stops_at_fault`, it ends at the first.

    `needs` collects the nodes, by label, that fit their inputs at some of the free sizes only.
    """

    training: bool = False
    weights: Mapping[Variable, Tensor] = field(default_factory=dict)
    plugins: Mapping[str, Plugin] = field(default_factory=dict)
    stops_at_fault: bool = False
    needs: dict[str, Needs] = field(default_factory=dict)

    def values_of(self, x: Variable) -> Array | None:
        return array_of(self.weights[x]).reshape(require_fixed(x.shape)) if x in self.weights else known_values(x)


@dataclass(frozen=True)
class _Subgraph:
    symbol: Symbol
    context: Context

    def __call__(self, inputs: Sequence[Variable], /) -> list[Variable]:
        symbol = self.symbol
        if len(inputs) != len(symbol.inputs):
            raise ShapeError(f"its subgraph has {len(symbol.inputs)} inputs, but gets {len(inputs)}")
        limits.spend("a subgraph", nodes=len(symbol.nodes))
        walk = Walk(symbol, symbol.behind(symbol.heads), symbol.heads, dict(zip(symbol.inputs, inputs)), self.context)
        walk.refusals.raise_any(TASK)
        if walk.faults:
            raise walk.faults[0]
        return [walk.values[ref] for ref in symbol.heads]


class Walk:
    """Converts the nodes at `order`, which lead to `ends`, given the `values` that are known. It passes over the rest.

    Recurrent layers start from zeros whose batch size, or more, is left open. Each such size gets a symbol of its own,
    until a node joins it with a known size. Then the nodes that waited for it are converted again.
    """

    def __init__(
        self,
        symbol: Symbol,
        order: Sequence[int],
        ends: Sequence[Ref],
        values: Mapping[Ref, Variable],
        context: Context,
    ) -> None:
        self.symbol = symbol
        self.values = dict(values)
        self.refusals = Refusals()
        self.faults: list[NetfmtError] = []
        self.needs = context.needs
        self._given = set(values)
        self._context = context
        self._waiting: dict[Dim, set[int]] = {}
        self._open_sizes: dict[tuple[int, int], Dim] = {}
        self._settled: dict[Dim, Dim] = {}
        operators = [index for index in order if not symbol.nodes[index].is_variable]
        self._ends = {ref.node for ref in ends}
        self._readers: dict[int, list[Node]] = {}
        for index in operators:
            for source in {ref.node for ref in symbol.nodes[index].data_inputs}:
                self._readers.setdefault(source, []).append(symbol.nodes[index])
        for index in operators:
            self._attempt(index)
            if self.faults and context.stops_at_fault:
                return
        if all(Ref(index) in self.values for index in operators):
            for index in sorted({min(waiting) for waiting in self._waiting.values()}):
                self._refuse(symbol.nodes[index], "nothing tells the size that its shape leaves at 0")

    def _attempt(self, index: int) -> None:
        node = self.symbol.nodes[index]
        try:
            with naming(node.label, GraphError, UsageError, FormatError):
                if node.op not in imports and operator_name(node) not in self._context.plugins:
                    raise UnsupportedError(NO_RULE)
                self._check_weights(node)
                if all(ref in self.values for ref in node.data_inputs):
                    self._settle_sizes(index)
                    self._convert(index)
        except UnsupportedError as error:
            for refused in error.nodes:
                self.refusals.add(*refused)
            if not error.nodes:
                self._refuse(node, str(error))
        except NetfmtError as error:
            self.faults.append(GraphError(str(error)) if isinstance(error, UsageError) else error)
        except (ArithmeticError, IndexError, ValueError) as error:
            shapes = [self.values[ref].shape for ref in node.inputs if ref in self.values]
            self.faults.append(ShapeError(f"{node.label}: its arguments do not fit inputs {shapes}: {error}"))

    def _refuse(self, node: Node, reason: str) -> None:
        self.refusals.add(node.op, node.name, reason)

    def _inputs(self, node: Node) -> list[Variable]:
        inputs, needs = fitted(node, [self.values[ref] for ref in node.data_inputs])
        if needs:
            self.needs[node.label] = needs
        return inputs

    def _check_weights(self, node: Node) -> None:
        """Compare each weight with the shape that it needs. One with no values takes that shape."""
        if not node.weight_inputs or node.inputs[0] not in self.values:
            return
        x = self._inputs(node)[0] if all(ref in self.values for ref in node.inputs) else self.values[node.inputs[0]]
        for ref, shape in zip(node.weight_inputs, usual_weight_shapes(node, x.shape)):
            if ref not in self.values and self.symbol.nodes[ref.node].is_variable:
                self.values[ref] = placeholder(shape, x.dtype if x.dtype.kind == "f" else "float32")
        for ref, shape in zip(node.weight_inputs, weight_shapes(node, x.shape)):
            if ref in self.values and (stored := self.values[ref].shape) != shape:
                problem = f"has shape {stored}, but an input of shape {x.shape} needs {shape}. Check the input shapes"
                common(stored, shape, f'"{self.symbol.name_of(ref)}" {problem}')

    def _settle_sizes(self, index: int) -> None:
        node = self.symbol.nodes[index]
        for size, waiting in list(self._waiting.items()):
            if not any(ref.node in waiting for ref in node.data_inputs):
                continue
            if (told := self._told_by(node, size)) is None:
                waiting.add(index)
                continue
            self._settled[size] = told
            for earlier in sorted(self._waiting.pop(size)):
                self._convert(earlier)

    def _told_by(self, node: Node, size: Dim) -> Dim | None:
        """What another input has on the axis where one has `size`. A 1 that could be broadcast tells nothing."""
        shapes = [self.values[ref].shape for ref in node.data_inputs if ref not in node.weight_inputs]
        if node.op == "_foreach":  # its states are like one step of its first input
            shapes = [shapes[0][1:], *(shape for shape in shapes[1:] if size in shape)]
        for shape in shapes if node.op not in _UNALIGNED else ():
            for dim in (peer[shape.index(size)] for peer in shapes if size in shape and len(peer) == len(shape)):
                if not depends_on_data(dim) and (dim != 1 or not node.op.startswith("broadcast")):
                    return dim
        return None

    def _open_size(self, index: int, axis: int) -> Dim:
        size = self._open_sizes.setdefault((index, axis), data_size())
        if size not in self._settled:
            self._waiting.setdefault(size, {index})
        return self._settled.get(size, size)

    def _convert(self, index: int) -> None:
        node = self.symbol.nodes[index]
        results = self._results(index, self._inputs(node))
        for ref, name in self.symbol.outputs[index].items():
            if ref.output >= len(results):
                raise UnsupportedError(f"its output {ref.output} is not available")
            if ref in self._given:
                continue
            result = results[ref.output]
            if is_fixed(result.shape) and not result.size and not self.symbol.numpy_shapes:
                raise ShapeError(f"its result is empty, of shape {result.shape}")
            self.values[ref] = result
            if not result.name and (call := producer(result)):
                result.name, call.name = name, call.name or node.name

    def _results(self, index: int, inputs: Sequence[Variable]) -> Sequence[Variable]:
        node, context = self.symbol.nodes[index], self._context
        if plugin := context.plugins.get(operator_name(node)):
            return plugin(node, inputs, context.training)
        filled = {}
        if _FILLED.fullmatch(node.op):
            unknown = -1 if self.symbol.numpy_shapes else 0
            sizes = enumerate(node.get("shape", Ints, ()))
            filled["shape"] = tuple(self._open_size(index, axis) if size == unknown else size for axis, size in sizes)
        return converted(
            node,
            inputs,
            training=context.training,
            numpy_shapes=self.symbol.numpy_shapes,
            subgraphs=[_Subgraph(symbol, context) for symbol in node.subgraphs],
            values_of=context.values_of,
            readers=None if index in self._ends else self._readers.get(index, []),
            **filled,
        )

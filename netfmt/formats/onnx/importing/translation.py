"""Walks an ONNX graph. Each node is folded, converted by its rule or its function body, kept as it is, or refused."""

import contextlib
import dataclasses
import functools
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx
from onnx import helper

from netfmt import limits
from netfmt.errors import GraphError, LimitError, Refusals, UnsupportedError, naming
from netfmt.formats.onnx.cutting import outer_names
from netfmt.formats.onnx.file import (
    LocalFunctions,
    OnnxFile,
    name_of,
    nodes_within,
    one_line,
    opsets_of,
    subgraphs,
    type_of,
)
from netfmt.formats.onnx.importing.folding import Folder
from netfmt.formats.onnx.importing.node import RULES, Subgraph, rule_inputs
from netfmt.formats.onnx.importing.scope import Scope, trimmed
from netfmt.formats.onnx.importing.signatures import (
    Result,
    as_result,
    body_of,
    has_body,
    inferred_types,
    partial_type,
    schema_of,
)
from netfmt.formats.onnx.importing.source_nodes import source_node
from netfmt.formats.onnx.importing.values import (
    BetterInOnnx,
    Constant,
    OnlyInOnnx,
    Ratio,
    SizeArray,
    TensorValue,
    Unknown,
    Value,
    empty_value,
    require_computable,
    tensor_value,
)
from netfmt.formats.onnx.importing.weights import can_be_trained
from netfmt.formats.onnx.tensors import decoded, densified
from netfmt.graph.build import arithmetic
from netfmt.graph.build.constants import constant, folding_weights, size_as_value
from netfmt.graph.build.layout import reshape, slice_axis, stack
from netfmt.graph.dims import BATCH, Dim, Symbolic, SymbolicError, depends_on_data, evaluate, size_of, symbols_in
from netfmt.graph.dtypes import INT64, DType
from netfmt.graph.rules import Rule
from netfmt.graph.variable import Variable, cast, placeholder, producer

# What Python raises when a rule meets arguments that make no sense, such as a list of the wrong length.
_MISFITS = (ValueError, TypeError, AttributeError, LookupError, ArithmeticError)
# These have no rule.
_ONLY_IN_ONNX = {"MelWeightMatrix", "Multinomial", "TfIdfVectorizer"}
# ONNX gets these back as they are. Their rules, which compute in floats or in several steps, serve other targets.
_KEPT_FOR_ONNX = {"ConvInteger", "DynamicQuantizeLinear", "MatMulInteger", "QLinearConv", "QLinearMatMul"}
_KEPT_FOR_ONNX |= {"ScatterElements", "ScatterND"}


class Translation:
    """One conversion of a file's graph. `sizes` has the meaning of the file's names for dimensions.

    Attributes:
        squeezed_sizes: the free sizes that a Squeeze with no axes kept, though ONNX drops them when they are 1.
    """

    def __init__(self, file: OnnxFile, sizes: Mapping[str, Dim], training: bool) -> None:
        self.squeezed_sizes: set[Symbolic] = set()
        self._file = file
        self._training = training
        self._functions = LocalFunctions(file.proto.functions)
        self._noted_types = {value.name: value.type for value in file.proto.graph.value_info}
        self._sizes = sizes
        self._read_names = _names_in_use(file.proto)
        self._folder = Folder(sum(file.sizes.values()), training)
        self._refusals = Refusals()
        self._node_count = 0
        # The variables that no input's values reach, each with the free sizes that it is computed from.
        self._from_sizes: dict[Variable, tuple[Symbolic, ...]] = {}
        # For each size that only the data tells, a variable and the axis of it that has that size.
        self._data_axes: dict[Dim, tuple[Variable, int]] = {}
        self._size_variables: dict[SizeArray, Variable] = {}

    def run(self, values: dict[str, Value]) -> dict[str, Variable]:
        """The graph's outputs from its inputs and weights, or one error that lists every unsupported node."""
        graph = self._file.proto.graph
        self._file.check_functions()
        scope = Scope(ChainMap(values), opsets_of(self._file.proto.opset_import) or {"": 1})
        self._run_nodes(graph.node, scope)
        self._refusals.raise_any("convert from ONNX")
        return {y.name: self._variable(tensor_value(scope[y.name], f'output "{y.name}"')) for y in graph.output}

    def _run_nodes(self, nodes: Sequence[onnx.NodeProto], scope: Scope) -> None:
        self._count(len(nodes) or 1)
        for node in nodes:
            for name, value in zip(node.output, self._attempt(node, scope)):
                scope.values[name] = value
                if scope.depth == 0:
                    _name(value, name, node.name)

    def _count(self, nodes: int) -> None:
        self._node_count += nodes
        self._file.check_node_count(self._node_count)
        limits.spend("the graph's loops and functions", nodes=nodes)

    def _attempt(self, node: onnx.NodeProto, scope: Scope) -> Sequence[Value]:
        """The node's results. If it is refused, that is noted and stand-ins take their place."""
        label = f'{type_of(node)} "{name_of(node)}"'
        try:
            results = self._convert(node, scope)
            if len(results) < len(trimmed(node.output)):
                raise UnsupportedError(f"its output {len(results)} is not supported")
            return results
        except UnsupportedError as error:
            if isinstance(error, OnlyInOnnx) and (sizes := self._sizes_behind(error.value)):
                raise SymbolicError(f"{label}: {error}", sizes) from None
            blamed, reason = scope.owner or node, f"its {node.op_type}: {error}" if scope.owner else str(error)
            self._refusals.add(type_of(blamed), name_of(blamed), reason)
            return self._stand_ins(node, scope)
        except (GraphError, LimitError, *_MISFITS) as error:
            if self._refusals and not isinstance(error, SymbolicError | LimitError):  # a stand-in may be the cause
                return [Unknown() for _ in node.output]
            if isinstance(error, _MISFITS):
                raise GraphError(f"{label}: {one_line(error)}") from error
            with naming(label, GraphError, LimitError):
                raise

    def _convert(self, node: onnx.NodeProto, scope: Scope) -> Sequence[Value]:
        function, node = self._functions.called_by(node), scope.resolved(node)
        if function:
            return self._call(function, node, scope)
        inputs = [scope[name] for name in node.input]
        opset = scope.opsets.get(node.domain, 0)
        schema, rule = schema_of(node.op_type, node.domain, opset), RULES.get(type_of(node))
        is_known = rule or has_body(schema) or type_of(node) in _ONLY_IN_ONNX
        if is_known and any(isinstance(value, Unknown) for value in inputs):
            return [Unknown() for _ in node.output]
        context = {
            "operator": node.op_type,
            "version": schema.since_version,
            "output_count": len(node.output),
            "only_first_output": self._read_names.isdisjoint(node.output[1:]),
            "training": self._training,
            "squeezed_sizes": self.squeezed_sizes,
        }
        if rule and "inputs" in rule.keywords:
            tools = {
                "convert": functools.partial(self._convert_new, scope),
                "plan": functools.partial(self._plan, scope),
            }
            attributes = self._attributes(node, scope)
            return list(rule(arguments=attributes, inputs=inputs, variable=self._variable, **tools, **context))
        if not is_known or not all(isinstance(value, TensorValue | None) for value in inputs):
            raise UnsupportedError("netfmt has no rule for it")
        tensors = _tensors(inputs)
        results = [as_result(*each) for each in inferred_types(node, schema, scope.opsets, tensors)]
        if folded := self._folder.fold(node, scope.opsets, tensors, results):
            return folded
        if not rule and has_body(schema):
            body = body_of(node, schema, opset, tensors)
            return self._call(body, node, dataclasses.replace(scope, owner=scope.owner or node))
        dtypes = [require_computable(result.dtype, "its result") for result in results]
        outputs = self._by_rule(rule, node, scope, tensors, dtypes, context)
        self._note(node, tensors, outputs)
        return [empty_value(y.shape, y.dtype) if 0 in y.shape else y for y in outputs]

    def _by_rule(
        self,
        rule: Rule | None,
        node: onnx.NodeProto,
        scope: Scope,
        inputs: Sequence[TensorValue | None],
        dtypes: Sequence[DType],
        context: Mapping[str, Any],
    ) -> Sequence[Variable]:
        """The node's results from its rule, or from the node itself where the rule cannot serve."""
        opset = scope.opsets[""]
        keep = functools.partial(source_node, node, opset, inputs, self._variable)
        if rule is None:
            return keep("netfmt has no rule for it")
        ports = [port.name for port in schema_of(node.op_type, "", opset).inputs]

        def run(variables: Sequence[Variable | None], decomposing: bool) -> list[Variable]:
            results = rule(*variables, arguments=arguments, result_dtype=dtypes[0], decomposing=decomposing, **context)
            pairs = zip([results] if isinstance(results, Variable) else results, dtypes)
            return [cast(y, dtype, lossless=True) for y, dtype in pairs]

        def decompose(*variables: Variable | None) -> list[Variable]:
            with contextlib.nullcontext() if context["training"] else folding_weights():
                return run(variables, decomposing=True)

        try:
            variables, keywords = rule_inputs(rule, ports, inputs, self._variable)
            arguments = self._attributes(node, scope) | keywords
            outputs = run(variables, decomposing=False)
        except BetterInOnnx:
            assert not keywords
            return keep("", decompose=decompose)
        except OnlyInOnnx as error:
            if (sizes := self._sizes_behind(error.value)) == (BATCH,):  # at a fixed batch, every target can have it
                raise
            return keep(str(error), [size for size in sizes if size != BATCH])
        except SymbolicError as error:
            if error.solution or set(error.sizes) <= {BATCH}:
                raise
            return keep(str(error), [size for size in error.sizes if size != BATCH and not depends_on_data(size)])
        shapes = [y.shape for y in outputs]
        if _is_kept_for_onnx(node, inputs):
            return keep("", shapes=shapes, decompose=decompose)
        needed = {size for x in inputs if isinstance(x, SizeArray) for size in x.symbols if depends_on_data(size)}
        if keywords and needed - set(symbols_in(dim for x in variables if x for dim in x.shape)):
            # As an argument, such a size would not tie the node to the one that tells it.
            return keep("the shape of its result depends on the data", shapes=shapes)
        return outputs

    def _note(self, node: onnx.NodeProto, inputs: Sequence[TensorValue | None], outputs: Sequence[Variable]) -> None:
        for y in outputs:
            for axis, dim in enumerate(y.shape):
                if depends_on_data(dim):
                    self._data_axes.setdefault(dim, (y, axis))
        if all(x in self._from_sizes for x in inputs if isinstance(x, Variable)):
            sizes = symbols_in(size for x in inputs for size in self._sizes_behind(x))
            if not any(isinstance(x, SizeArray) and depends_on_data(*x.symbols) for x in inputs):
                self._from_sizes |= dict.fromkeys(outputs, sizes)
            self._folder.charge(node, inputs, outputs)

    def _sizes_behind(self, value: Value) -> tuple[Symbolic, ...]:
        """The free sizes that the value is computed from, if numbers for them would make it a constant."""
        if isinstance(value, SizeArray):
            return () if depends_on_data(*value.symbols) else value.symbols
        return self._from_sizes.get(value, ()) if isinstance(value, Variable) else ()

    def _variable(self, value: TensorValue) -> Variable:
        if not isinstance(value, SizeArray):
            return value.variable if isinstance(value, Constant) else value
        if value not in self._size_variables:
            items = [self._size_variable(item, value.dtype) for item in value.array.flat]
            self._size_variables[value] = reshape(stack(items, 0) if value.shape else items[0], value.shape)
        return self._size_variables[value]

    def _size_variable(self, item: Dim | Ratio | float, dtype: DType) -> Variable:
        if isinstance(item, Ratio):
            return self._size_variable(item.numerator, dtype) / constant(item.denominator, dtype=dtype)
        if not isinstance(item, Symbolic):
            return constant(item, dtype=dtype)
        if not depends_on_data(item):
            return size_as_value(item, dtype)
        return cast(evaluate(item, self._measured, _SIZE_OPERATIONS), dtype, lossless=True)

    def _measured(self, dim: Symbolic) -> Variable | None:
        if dim not in self._data_axes:
            return None if depends_on_data(dim) else size_as_value(dim, INT64)
        x, axis = self._data_axes[dim]
        node = helper.make_node("Shape", ["x"], ["shape"])
        (shape,) = source_node(node, 13, [x], self._variable, "the shape of its input depends on the data")
        return reshape(slice_axis(shape, 0, axis, axis + 1), ())

    def _call(self, function: onnx.FunctionProto, node: onnx.NodeProto, scope: Scope) -> list[Value]:
        inner = scope.inside_function(function, node)
        self._run_nodes(function.node, inner)
        return [inner.values.get(name) for name in function.output]

    def _subgraph(self, graph: onnx.GraphProto, scope: Scope) -> Subgraph:
        arrays = {tensor.name: decoded(tensor) for tensor in graph.initializer}
        arrays |= {sparse.values.name: densified(sparse) for sparse in graph.sparse_initializer}
        weights: dict[str, Value] = {
            name: Constant(array, name, can_be_trained(array)) for name, array in arrays.items()
        }

        outer = {name: x for name in outer_names(graph) if isinstance(x := scope.values.get(name), Variable)}

        def run(inputs: Sequence[Value], repeats: int, captured: Sequence[Variable] = ()) -> list[Value]:
            given = dict(zip(outer, captured)) | weights | {port.name: x for port, x in zip(graph.input, inputs)}
            inner = scope.inside_subgraph(given, repeats)
            self._run_nodes(graph.node, inner)
            results = [inner[port.name] for port in graph.output]
            if any(isinstance(value, Unknown) for value in results):
                raise UnsupportedError("its subgraph has an unsupported node")
            return results

        return Subgraph(run, max(self._functions.expanded_size(graph.node), 1), list(outer.values()))

    def _convert_new(self, scope: Scope, operator: str, *inputs: Value, **attributes: Any) -> Value:
        values = {f"input {index}": value for index, value in enumerate(inputs)}
        node = helper.make_node(operator, list(values), ["output"], **attributes)
        opsets = {"": max(scope.opsets.get("", 0), 18)}
        self._count(1)
        return self._convert(node, Scope(ChainMap(values), opsets, scope.depth + 1, owner=scope.owner))[0]

    def _plan(self, scope: Scope, count: int) -> None:
        self._file.check_node_count(self._node_count + count * scope.repeats)

    def _attributes(self, node: onnx.NodeProto, scope: Scope) -> dict[str, Any]:
        def plain(value: Any) -> Any:
            if isinstance(value, list):
                return [plain(item) for item in value]
            if isinstance(value, onnx.GraphProto):
                return self._subgraph(value, scope)
            if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
                return decoded(value) if isinstance(value, onnx.TensorProto) else densified(value)
            return value.decode() if isinstance(value, bytes) else value

        return {attribute.name: plain(helper.get_attribute_value(attribute)) for attribute in node.attribute}

    def _stand_ins(self, node: onnx.NodeProto, scope: Scope) -> list[Value]:
        """Results for a refused node, with the right shapes where they are known, so that later nodes can be tried."""
        noted = self._noted_types if scope.depth == 0 else {}
        types = [partial_type(noted.get(name, onnx.TypeProto()), self._sizes) for name in node.output]
        with contextlib.suppress(GraphError, UnsupportedError):
            node = scope.resolved(node)
            schema = schema_of(node.op_type, node.domain, scope.opsets.get(node.domain, 0))
            inputs = _tensors([scope[name] for name in node.input])
            if not subgraphs(node):  # onnx 1.17 crashes on those outside a whole model
                types[: len(node.output)] = inferred_types(node, schema, scope.opsets, inputs)
        results: list[Result] = [as_result(*each) for each in types]
        return [Unknown() if shape is None else placeholder(shape, dtype) for dtype, shape in results]


def _is_kept_for_onnx(node: onnx.NodeProto, inputs: Sequence[TensorValue | None]) -> bool:
    if node.op_type == "ConvInteger" and any(x and size_of(x.shape) != 1 for x in inputs[2:]):
        return False  # ONNX Runtime has no zero points by channel
    return type_of(node) in _KEPT_FOR_ONNX


def _on_integers(operation: Callable[[Variable, Variable], Variable]) -> Callable[..., Variable]:
    return lambda *pair: operation(*(x if isinstance(x, Variable) else constant(x, dtype=INT64) for x in pair))


_SIZE_OPERATIONS = {
    "//": _on_integers(lambda a, b: (a - arithmetic.remainder(a, b)) / b),
    "min": _on_integers(arithmetic.minimum),
    "max": _on_integers(arithmetic.maximum),
}


def _names_in_use(proto: onnx.ModelProto) -> set[str]:
    """Those that a node reads or a graph gives, in any scope."""
    names = {port.name for port in proto.graph.output} | {name for each in proto.functions for name in each.output}
    for node in nodes_within([*proto.graph.node, *(node for function in proto.functions for node in function.node)]):
        names.update(node.input, (port.name for graph in subgraphs(node) for port in graph.output))
    return names


def _tensors(values: Sequence[Value]) -> list[TensorValue | None]:
    return [None if value is None else tensor_value(value) for value in values]


def _name(value: Value, name: str, node_name: str) -> None:
    """A result keeps the first name that the graph gives it."""
    if isinstance(value, Constant):
        value.name = value.name or name
    elif isinstance(value, Variable) and not value.name and (call := producer(value)):
        value.name = name
        call.name = call.name or node_name

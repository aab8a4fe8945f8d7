"""An ONNX file, parsed, with its weights set apart and unread."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from netfmt import limits
from netfmt.errors import FormatError, NetfmtError, ShapeError, UsageError, listed, warn
from netfmt.formats.onnx.tensors import TensorReader, densified
from netfmt.io.files import Source
from netfmt.io.locations import Url
from netfmt.model.tensors import Tensors, array_of
from netfmt.schema import wire

# The most that one protobuf message holds.
_MESSAGE_BYTES = 2**31 - 1
# A tensor of more elements than this holds no shape or list of axes, so inference does not need its values.
SHAPE_ELEMENTS = 64
# The newest that ONNX Runtime 1.20 takes.
_IR_VERSION_OF_EVERY_RUNTIME, _OPSET_OF_EVERY_RUNTIME = 10, 21
# Loops and functions may unroll to this many nodes, and to this many more for each node that the file holds.
_UNROLLED_NODES, _UNROLLED_PER_NODE = 15_000, 30
# The field numbers of ModelProto.graph, GraphProto.initializer and TensorProto.raw_data.
_RAW_DATA_PATH = 7, 5, 9
_LARGE_DATA_BYTES = 1 << 16
_PASS_VALUES_ON = {"Add", "Cast", "Concat", "Gather", "Identity", "Mul", "Slice", "Squeeze", "Sub", "Unsqueeze"}
_MOST_COPIES = 256

NESTING = "the nesting of subgraphs and functions"


@dataclass(frozen=True)
class OnnxFile:
    """`proto` has no initializers in its main graph, neither as tensors nor as inputs: they are in `weights`.

    `problems` has an error for each weight whose external data cannot be reached.
    """

    name: str
    proto: onnx.ModelProto
    weights: Tensors
    sizes: dict[str, int]
    problems: dict[str, NetfmtError]

    @classmethod
    def open(cls, sources: Sequence[Source], given: Tensors) -> "OnnxFile":
        """`given` weights take the place of the file's own, and of inputs of the same name."""
        if len(sources) > 1:
            raise UsageError(f"{listed(source.name for source in sources)} each hold an ONNX model. Give one")
        source = sources[0]
        proto, raw_data = _parsed(source)
        reader = TensorReader(source)
        graph = proto.graph
        for tensor in _inner_tensors(proto):
            if tensor.data_location == tensor.EXTERNAL:
                tensor.CopyFrom(reader.inlined(tensor))
        lazy = {tensor.name: reader.lazy(tensor, raw_data.get(at)) for at, tensor in enumerate(graph.initializer)}
        weights, problems = Tensors(lazy), {}
        weights.update({sparse.values.name: densified(sparse) for sparse in graph.sparse_initializer})
        for tensor in graph.initializer:
            try:
                if tensor.data_location == tensor.EXTERNAL and tensor.name not in given:
                    reader.external_data(tensor)
            except NetfmtError as error:
                problems[tensor.name] = error
        _replace_weights(weights, given, [value.name for value in graph.input], source.name)
        inputs = [value for value in graph.input if value.name not in weights]
        for field in ("initializer", "sparse_initializer", "input"):
            graph.ClearField(field)
        graph.input.extend(inputs)
        sizes = {source.name: source.size} | {location: file.size for location, file in reader.files.items()}
        return cls(source.name, proto, weights, sizes, problems)

    @property
    def metadata(self) -> dict[str, str]:
        return {entry.key: entry.value for entry in self.proto.metadata_props}

    @cached_property
    def _most_nodes(self) -> int:
        return _UNROLLED_NODES + _UNROLLED_PER_NODE * sum(1 for _ in _all_nodes(self.proto))

    def check_node_count(self, count: int) -> None:
        limits.check("the number of nodes, with loops and functions unrolled,", count, self._most_nodes)

    def check_functions(self) -> None:
        """Refuse functions that call each other so often that inlining them would never end."""
        if self.proto.functions:
            self.check_node_count(LocalFunctions(self.proto.functions).expanded_size(self.proto.graph.node))

    def copy_of_proto(self) -> onnx.ModelProto:
        proto = onnx.ModelProto()
        proto.CopyFrom(self.proto)
        proto.ir_version = max(proto.ir_version, 4)  # before that, every initializer had to be an input too
        return proto

    def whole(self) -> onnx.ModelProto:
        """The model with its weights back inside. It may be too large to serialize."""
        self.check_functions()
        proto = self.copy_of_proto()
        _declare_oldest_versions(proto)
        for name, tensor in self.weights.lazy_items():
            limits.check(f'{self.name}: the size in bytes of "{name}", to run it,', tensor.nbytes, _MESSAGE_BYTES)
            proto.graph.initializer.append(numpy_helper.from_array(array_of(tensor), name))
        return proto

    def inferred_types(self, strict: bool = False) -> dict[str, onnx.TypeProto]:
        """What onnx can tell of each value's type and shape. With `strict`, a conflict is a ShapeError."""
        self.check_functions()
        proto = self.copy_of_proto()
        for name, tensor in self.weights.lazy_items():
            if tensor.size <= SHAPE_ELEMENTS and name not in self.problems:
                proto.graph.initializer.append(numpy_helper.from_array(array_of(tensor), name))
            else:
                element_type = helper.np_dtype_to_tensor_dtype(tensor.dtype)
                proto.graph.input.append(helper.make_tensor_value_info(name, element_type, tensor.shape))
        for node in proto.graph.node:
            if node.op_type == "MeanVarianceNormalization" and not node.attribute:  # onnx trips on its own default
                node.attribute.append(helper.make_attribute("axes", [0, 2, 3]))
        try:
            proto = onnx.shape_inference.infer_shapes(proto, strict, strict, data_prop=_values_stay_short(proto))
        except ONNX_ERRORS as error:
            if strict:
                raise ShapeError(one_line(error)) from None
        graph = proto.graph
        return {value.name: value.type for value in (*graph.value_info, *graph.output, *graph.input)}


class LocalFunctions:
    """The functions that a model defines for itself."""

    def __init__(self, functions: Iterable[onnx.FunctionProto]) -> None:
        self._functions = {(function.domain, function.name, function.overload): function for function in functions}
        self._sizes: dict[int, int] = {}

    def called_by(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self._functions.get((node.domain, node.op_type, node.overload))

    def expanded_size(self, nodes: Iterable[onnx.NodeProto], depth: int = 0) -> int:
        """The number of nodes once every call is replaced by its function."""
        limits.check(NESTING, depth, limits.NESTING_DEPTH)
        total = 0
        for node in nodes:
            function = self.called_by(node)
            if function and id(function) not in self._sizes:
                self._sizes[id(function)] = self.expanded_size(function.node, depth + 1)
            total += 1 + self._sizes.get(id(function), 0)
            total += sum(self.expanded_size(graph.node, depth + 1) for graph in subgraphs(node))
        return total


ONNX_ERRORS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError, IndexError)


def one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300]


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(opset.domain): opset.version for opset in imports}


def domain_of(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def type_of(node: onnx.NodeProto) -> str:
    """The operator's name, after its domain unless that is the standard one."""
    return f"{node.domain}.{node.op_type}" if domain_of(node.domain) else node.op_type


def name_of(node: onnx.NodeProto) -> str:
    return node.name or next(filter(None, node.output), node.op_type)


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    single = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    return single + [graph for attribute in node.attribute for graph in attribute.graphs]


def nodes_within(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes, and those of their subgraphs at any depth."""
    pending = [nodes]
    while pending:
        for node in pending.pop():
            yield node
            pending += [graph.node for graph in subgraphs(node)]


def _parsed(source: Source) -> tuple[onnx.ModelProto, dict[int, Source]]:
    """At a URL, the data of each large initializer is not fetched. It is returned apart, by its position."""
    limits.check(f"{source.name}: the size in bytes", source.size, _MESSAGE_BYTES)
    try:
        data, raw_data = _without_large_data(source) if isinstance(source.location, Url) else (source.read(), {})
        proto = onnx.ModelProto.FromString(data)
    except (DecodeError, ValueError):
        raise FormatError(
            f"{source.name}: starts as an ONNX model, but is damaged. Was the download cut short?"
        ) from None
    if not proto.HasField("graph") or (proto.ir_version >= 3 and not proto.opset_import):
        raise FormatError(f"{source.name}: is an ONNX model with no graph or no opset. Was the download cut short?")
    if not all(isinstance(text, str) for text in _texts(proto)):  # protobuf gives bytes for those
        raise FormatError(f"{source.name}: holds a name that is not UTF-8. The file is damaged")
    return proto, raw_data


def _without_large_data(source: Source) -> tuple[bytes, dict[int, Source]]:
    stream, positions, raw_data = source.stream(), itertools.count(), {}

    def copied(start: int, end: int, path: Sequence[int], position: int = 0) -> bytes:
        parts = []
        for field in wire.fields_of(stream, end, start):
            if field.end > end:
                raise ValueError("a field runs past the end of its message")
            leads_on = field.number == path[0] and field.kind == wire.SIZED
            position = next(positions) if leads_on and len(path) == 2 else position
            if not leads_on or field.end - field.value < _LARGE_DATA_BYTES:
                stream.seek(field.start)
                parts.append(stream.read(field.end - field.start))
            elif path[1:]:
                parts.append(wire.sized(field.number, copied(field.value, field.end, path[1:], position)))
            else:
                raw_data[position] = source.window(field.value, field.end - field.value, source.name)
        return b"".join(parts)

    return copied(0, source.size, _RAW_DATA_PATH), raw_data


def _all_nodes(proto: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    return nodes_within([*proto.graph.node, *(node for function in proto.functions for node in function.node)])


def _values_stay_short(proto: onnx.ModelProto) -> bool:
    """Whether onnx can follow the values of shapes safely. Each Concat in a chain can double their length."""
    if any(node.op_type == "Concat" for function in proto.functions for node in nodes_within(function.node)):
        return False
    copies: dict[str, int] = {}
    for node in _all_nodes(proto):
        if node.op_type in _PASS_VALUES_ON or node.domain:
            counts = [copies.get(name, 1) for name in node.input]
            count = sum(counts) if node.op_type == "Concat" else max(counts, default=1)
            if count > _MOST_COPIES:
                return False
            copies |= dict.fromkeys(node.output, count)
    return True


def _declare_oldest_versions(proto: onnx.ModelProto) -> None:
    """Runtimes refuse versions newer than themselves, even where the model uses nothing new."""
    proto.ir_version = min(proto.ir_version, _IR_VERSION_OF_EVERY_RUNTIME)
    imports = [*proto.opset_import, *(opset for function in proto.functions for opset in function.opset_import)]
    standard = [opset for opset in imports if not domain_of(opset.domain)]
    operators = {node.op_type for node in _all_nodes(proto) if not domain_of(node.domain)}
    for opset in standard:
        if _OPSET_OF_EVERY_RUNTIME < opset.version <= onnx.defs.onnx_opset_version():
            with contextlib.suppress(onnx.defs.SchemaError):
                changes = [onnx.defs.get_schema(operator, opset.version).since_version for operator in operators]
                opset.version = max([_OPSET_OF_EVERY_RUNTIME, *changes])


def _texts(proto: onnx.ModelProto) -> Iterator[object]:
    graph = proto.graph
    yield graph.name
    for values in (graph.input, graph.output, graph.value_info):
        for value in values:
            yield from (value.name, *(dim.dim_param for dim in value.type.tensor_type.shape.dim))
    yield from (tensor.name for tensor in graph.initializer)
    yield from (entry.value for tensor in graph.initializer for entry in tensor.external_data)
    yield from (opset.domain for opset in proto.opset_import)
    yield from (text for entry in proto.metadata_props for text in (entry.key, entry.value))
    for node in _all_nodes(proto):
        yield from (node.name, node.op_type, node.domain, *node.input, *node.output, *(a.name for a in node.attribute))


def _inner_tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Every tensor but the main graph's dense initializers."""
    sparse = list(proto.graph.sparse_initializer)
    attributes = [attribute for function in proto.functions for attribute in function.attribute_proto]
    for node in _all_nodes(proto):
        attributes += node.attribute
        for graph in subgraphs(node):
            yield from graph.initializer
            sparse += graph.sparse_initializer
    for attribute in attributes:
        yield from (attribute.t, *attribute.tensors)
        sparse += [attribute.sparse_tensor, *attribute.sparse_tensors]
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def _replace_weights(weights: Tensors, given: Tensors, inputs: Sequence[str], filename: str) -> None:
    for name, tensor in given.lazy_items():
        if name in weights:
            own = weights.lazy(name)
            if own.shape != tensor.shape:
                raise ShapeError(f'weight "{name}" is given with shape {tensor.shape}, but the graph needs {own.shape}')
            weights[name] = tensor if tensor.dtype == own.dtype else array_of(tensor).astype(own.dtype)
        elif name in inputs:
            weights[name] = tensor
    if unused := [name for name in given if name not in weights]:
        warn(f"{filename}: has no use for the weights {listed(unused)}")

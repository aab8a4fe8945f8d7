"""The part of an ONNX graph that the caller asks for, with the input shapes that they give."""

import dataclasses
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

import onnx
from onnx import helper

from netfmt.errors import GraphError, UsageError, option, unknown_name
from netfmt.formats.onnx.file import OnnxFile, subgraphs, type_of
from netfmt.formats.options import ReadOptions
from netfmt.graph.dims import Shape, size_text
from netfmt.graph.wiring import dependency_order
from netfmt.model.outline import OutlineShape
from netfmt.model.tensors import Tensors


def shape_of(value_type: onnx.TypeProto) -> OutlineShape | None:
    """Sizes and symbols, with "?" where the file gives neither. None if even the rank is open."""
    if not value_type.tensor_type.HasField("shape"):
        return None
    dims = value_type.tensor_type.shape.dim
    return tuple(d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or "?" for d in dims)


def is_named(dim: int | str) -> bool:
    """Exporters have several ways to write that a size has no name."""
    return isinstance(dim, str) and dim not in ("?", "-1", "None")


def batch_name(graph: onnx.GraphProto) -> str | None:
    """The size that is called the batch, or else the first one that leads an input, if that has a name."""
    shapes = [shape for value in graph.input if (shape := shape_of(value.type))]
    names = [dim for shape in shapes for dim in shape if isinstance(dim, str)]
    called_so = sorted((name for name in names if re.fullmatch("B|(?i:batch(_?size)?)", name)), key="batch".__ne__)
    leading = [shape[0] for shape in shapes if isinstance(shape[0], str) and not re.search(r"[-+*/]", shape[0][1:])]
    return next((name for name in (called_so or leading)[:1] if is_named(name)), None)


def cut(file: OnnxFile, options: ReadOptions) -> OnnxFile:
    """Only the nodes and weights that the outputs need, in running order."""
    graph = file.proto.graph
    declared = [value.name for value in graph.input]
    names = dict.fromkeys([*declared, *file.weights, *(name for node in graph.node for name in node.output if name)])
    for name in (*options.inputs, *options.outputs):
        if name not in names:
            raise unknown_name("value", name, names)
    starts = list(dict.fromkeys([*options.inputs, *declared]))
    ends = list(dict.fromkeys(options.outputs or [value.name for value in graph.output]))
    if not ends:
        raise GraphError(f"the graph has no outputs. Name some with {option('outputs')}")
    for name in options.input_shapes.keys() - starts:
        raise unknown_name("input", name, starts)
    file = shaped(file, {name: shape for name, shape in options.input_shapes.items() if name in declared})
    nodes, used = _nodes_behind(graph.node, ends, {*starts, *file.weights})
    is_cut = options.inputs or options.outputs
    types = file.inferred_types() if options.inputs else {value.name: value.type for value in file.proto.graph.input}
    if not is_cut:
        types = {value.name: value.type for value in file.proto.graph.output} | types
    for name in options.inputs:
        if name in file.weights:
            tensor = file.weights.lazy(name)
            types[name] = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(tensor.dtype), tensor.shape)
        elif name not in types or not types[name].WhichOneof("value"):
            types[name] = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)

    inputs = [name for name in starts if name in used or name in options.inputs or not is_cut]
    proto = file.copy_of_proto()
    inner = [value for value in file.proto.graph.value_info if value.name in used and value.name not in starts]
    ports = [[onnx.ValueInfoProto(name=name, type=types.get(name)) for name in side] for side in (inputs, ends)]
    proto.graph.CopyFrom(helper.make_graph(nodes, graph.name, ports[0], ports[1], value_info=inner))
    if options.training or options.drops_training_mode:
        _drop_training_mode(proto.graph)
    weights = Tensors({name: w for name, w in file.weights.lazy_items() if name in used and name not in inputs})
    for name in file.problems:
        if name in weights:
            raise file.problems[name]
    part = dataclasses.replace(file, proto=proto, weights=weights)
    return shaped(part, {name: options.input_shapes[name] for name in inputs if name in options.input_shapes})


def shaped(file: OnnxFile, input_shapes: Mapping[str, Shape]) -> OnnxFile:
    """With the given shapes on the inputs. A size given to a symbol holds for the other inputs that have it too."""
    if not input_shapes:
        return file
    proto = file.copy_of_proto()
    shapes = {value.name: shape_of(value.type) for value in proto.graph.input}
    symbols: dict[int | str, int | str] = {}
    for name, sizes in input_shapes.items():
        if name not in shapes:
            raise unknown_name("input", name, shapes)
        declared, given = shapes[name], tuple(size if isinstance(size, int) else size_text(size) for size in sizes)
        if declared is not None and len(declared) != len(given):
            raise UsageError(f'{file.name}: input "{name}" has shape {declared}, which {tuple(sizes)} does not fit')
        symbols |= {dim: size for dim, size in zip(declared or (), given) if is_named(dim)}
        shapes[name] = given
    for value in proto.graph.input:
        if (shape := shapes[value.name]) is not None:
            shape = shape if value.name in input_shapes else tuple(symbols.get(dim, dim) for dim in shape)
            dims = [None if dim == "?" else dim for dim in shape]
            value.type.CopyFrom(helper.make_tensor_type_proto(value.type.tensor_type.elem_type, dims))
    # The shapes that the file notes were for its own inputs.
    for value in (*proto.graph.value_info, *proto.graph.output):
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    return dataclasses.replace(file, proto=proto)


def names_read(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, and the outer values that its subgraphs use."""
    return [name for name in node.input if name] + [name for graph in subgraphs(node) for name in outer_names(graph)]


def outer_names(graph: onnx.GraphProto) -> list[str]:
    """The values that a subgraph reads from the graphs around it."""
    own = {value.name for value in graph.input} | {name for node in graph.node for name in node.output}
    own |= {tensor.name for tensor in graph.initializer} | {each.values.name for each in graph.sparse_initializer}
    read = [name for node in graph.node for name in names_read(node)] + [value.name for value in graph.output]
    return [name for name in dict.fromkeys(read) if name not in own]


def _nodes_behind(
    nodes: Iterable[onnx.NodeProto], outputs: Sequence[str], given: Collection[str]
) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that compute `outputs` from `given`, in running order, and the names that they touch."""
    makers: dict[str, onnx.NodeProto] = {}
    for node in nodes:
        for name in filter(None, node.output):
            if name in makers:
                raise GraphError(f'value "{name}" is computed twice')
            makers[name] = node

    def sources(name: str) -> list[str]:
        if name not in given and name not in makers:
            raise GraphError(f'value "{name}" is neither an input, nor a weight, nor the result of a node')
        return [] if name in given else names_read(makers[name])

    def cycle(name: str) -> GraphError:
        return GraphError(f'value "{name}" is computed from itself: the graph has a cycle')

    used = dependency_order(outputs, sources, cycle)
    needed = {id(makers[name]): makers[name] for name in used if name not in given}
    return [_without_outputs(node, given) for node in needed.values()], set(used)


def _without_outputs(node: onnx.NodeProto, given: Collection[str]) -> onnx.NodeProto:
    """Where one of a node's results has become an input, the node gives it another name."""
    if not any(name in given for name in node.output):
        return node
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    copy.output[:] = [f"{name} (unused)" if name in given else name for name in node.output]
    return copy


def _drop_training_mode(graph: onnx.GraphProto) -> None:
    """A target that trains has a switch of its own, so the mode in which the file was exported must not stay fixed."""
    read = {name for node in graph.node for name in names_read(node)} | {value.name for value in graph.output}
    for node in graph.node:
        if type_of(node) == "Dropout":
            del node.input[2:]
        elif type_of(node) == "BatchNormalization" and read.isdisjoint(filter(None, node.output[1:])):
            del node.output[1:]
            for attribute in node.attribute:
                if attribute.name == "training_mode":
                    attribute.i = 0

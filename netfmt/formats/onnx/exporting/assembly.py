"""From the writer's nodes to a ModelProto: drops what nothing uses, and settles the names."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

from netfmt import __version__
from netfmt.formats.onnx.exporting.writer import OnnxNode, OnnxValue, OnnxWriter, Subgraph
from netfmt.graph.dims import Dim, Symbolic, depends_on_data, size_text
from netfmt.graph.names import UniqueNames
from netfmt.graph.program import Program
from netfmt.graph.wiring import dependency_order
from netfmt.model.tensors import Tensor


@dataclass
class Exported:
    """A model without its initializers, and their tensors, most of them still unread."""

    proto: onnx.ModelProto
    tensors: dict[str, Tensor]


def assembled(
    op: OnnxWriter, inputs: Mapping[str, OnnxValue], outputs: Mapping[str, OnnxValue], program: Program
) -> Exported:
    names = {value: name for name, value in inputs.items()}
    results = []
    for name, value in outputs.items():
        op.scope = name
        results.append(op.copy(value) if value.tensor is not None or names.get(value, name) != name else value)
        names[results[-1]] = name
    needed = set(dependency_order(results, _sources))
    nodes = list(_needed_nodes(op.nodes, needed))
    values = dict.fromkeys(value for node in nodes for value in _ports(node))
    widenings = [_widening(value) for value in values if _is_widened_weight(value)]
    values = dict.fromkeys([*(value for node in widenings for value in node.inputs if value), *values])
    _name_the_rest(names, values, [*widenings, *nodes])

    opsets = [helper.make_opsetid("", op.opset)]
    proto = onnx.ModelProto(producer_name="netfmt", producer_version=__version__, opset_import=opsets)
    proto.ir_version = helper.find_min_ir_version_for(opsets)
    node_names = UniqueNames()

    def fill(target: onnx.GraphProto, graph: Subgraph, name: str) -> onnx.GraphProto:
        target.name = name
        target.input.extend(_port(names[value], value, program.size_names) for value in graph.inputs)
        target.output.extend(_port(names[value], value, program.size_names) for value in graph.outputs)
        for node in graph.nodes:
            if not needed.isdisjoint(node.outputs):
                label = node_names.claim(node.scope if node.outputs[0].name else f"{node.scope}/{node.type}")
                attributes = [
                    helper.make_attribute(key, fill(onnx.GraphProto(), x, key) if isinstance(x, Subgraph) else x)
                    for key, x in node.attributes.items()
                ]
                sources, targets = ([names[x] if x else "" for x in ports] for ports in (node.inputs, node.outputs))
                target.node.add(op_type=node.type, name=label, input=sources, output=targets, attribute=attributes)
        return target

    fill(proto.graph, Subgraph(list(inputs.values()), [*widenings, *op.nodes], results), program.name or "main")
    tensors = {names[x]: x.tensor for x in values if x.tensor is not None and not _is_widened_weight(x)}
    return Exported(proto, tensors)


def _subgraphs(node: OnnxNode) -> list[Subgraph]:
    return [value for value in node.attributes.values() if isinstance(value, Subgraph)]


def _sources(value: OnnxValue) -> list[OnnxValue]:
    """What the node that computes a value reads, and the outputs of its subgraphs."""
    if value.node is None:
        return []
    return [*filter(None, value.node.inputs), *(y for graph in _subgraphs(value.node) for y in graph.outputs)]


def _needed_nodes(nodes: Iterable[OnnxNode], needed: set[OnnxValue]) -> Iterator[OnnxNode]:
    """Those of subgraphs too."""
    for node in nodes:
        if not needed.isdisjoint(node.outputs):
            yield node
            for graph in _subgraphs(node):
                yield from _needed_nodes(graph.nodes, needed)


def _ports(node: OnnxNode) -> list[OnnxValue]:
    return [*filter(None, node.inputs), *node.outputs, *(x for graph in _subgraphs(node) for x in graph.inputs)]


def _is_widened_weight(value: OnnxValue) -> bool:
    """A weight that is stored as float16 stays so in the file, even where the network computes in a wider type."""
    is_float = value.tensor is not None and value.dtype.kind == "f"
    return is_float and value.exact is not None and value.exact.dtype == np.float16


def _widening(value: OnnxValue) -> OnnxNode:
    to = helper.np_dtype_to_tensor_dtype(value.dtype)
    return OnnxNode("Cast", [value.exact], [value], {"to": to}, f"{value.name or 'weight'}/widened")


def _name_the_rest(names: dict[OnnxValue, str], values: Iterable[OnnxValue], nodes: Sequence[OnnxNode]) -> None:
    """The source's own names go first, so that no made-up name can take one."""
    unique = UniqueNames(names.values())
    for value in values:
        if value.name and value not in names:
            names[value] = unique.claim(value.name)
    for node in nodes:
        for port in _ports(node):
            if port not in names:
                names[port] = unique.claim(f"{node.scope}/{'constant' if port.tensor is not None else node.type}")


def _port(name: str, value: OnnxValue, size_names: Mapping[Symbolic, str]) -> onnx.ValueInfoProto:
    shape = None if value.known_shape is None else [_dimension(dim, size_names) for dim in value.shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)


def _dimension(dim: Dim, size_names: Mapping[Symbolic, str]) -> int | str | None:
    """A free size goes by the source's own name for it, inside an expression too."""
    if isinstance(dim, int):
        return dim
    if dim in size_names or depends_on_data(dim):
        return size_names.get(dim)
    names = {size_text(size): name if name.isidentifier() else f"({name})" for size, name in size_names.items()}
    return re.sub(r"[A-Za-z_]\w*", lambda word: names.get(word[0], word[0]), size_text(dim))

"""From the writer's nodes to a ModelProto: drops what nothing uses, and settles the names."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import onnx
from onnx import helper

from netfmt import __version__
from netfmt.formats.onnx.exporting.writer import Node, OnnxWriter, Value
from netfmt.graph.dims import Dim, depends_on_data, size_text
from netfmt.graph.names import UniqueNames
from netfmt.model.tensors import Tensor


@dataclass
class Exported:
    """A model without its initializers, and their tensors, most of them still unread."""

    proto: onnx.ModelProto
    tensors: dict[str, Tensor]


def assembled(op: OnnxWriter, outputs: Mapping[str, Value], graph_name: str) -> Exported:
    names = {value: name for name, value in op.inputs.items()}
    for name, value in outputs.items():
        if value.tensor is not None or names.setdefault(value, name) != name:
            copy = Value(op, value.dtype)
            op.nodes.append(Node("Identity", [value], [copy], {}, name))
            names[copy] = name
    nodes = _needed(op.nodes, names)
    values = dict.fromkeys(value for node in nodes for value in (*node.inputs, *node.outputs) if value)
    _name_the_rest(names, values, nodes)

    opsets = [helper.make_opsetid("", op.opset)]
    proto = onnx.ModelProto(producer_name="netfmt", producer_version=__version__, opset_import=opsets)
    proto.ir_version = helper.find_min_ir_version_for(opsets)
    proto.graph.name = graph_name or "main"
    proto.graph.input.extend(_port(name, value) for name, value in op.inputs.items())
    proto.graph.output.extend(_port(name, value) for name, value in outputs.items())
    node_names = UniqueNames()
    for node in nodes:
        proto.graph.node.add(
            op_type=node.type,
            name=node_names.claim(node.scope if node.outputs[0].name else f"{node.scope}/{node.type}"),
            input=[names[value] if value else "" for value in node.inputs],
            output=[names[value] for value in node.outputs],
            attribute=[helper.make_attribute(name, value) for name, value in node.attributes.items()],
        )
    return Exported(proto, {names[value]: value.tensor for value in values if value.tensor is not None})


def _needed(nodes: Sequence[Node], results: Iterable[Value]) -> list[Node]:
    wanted: set[Value | None] = set(results)
    kept = []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.outputs):
            wanted.update(node.inputs)
            kept.append(node)
    return kept[::-1]


def _name_the_rest(names: dict[Value, str], values: Iterable[Value], nodes: Sequence[Node]) -> None:
    """nnabla's own names go first, so that no made-up name can take one."""
    unique = UniqueNames(names.values())
    for value in values:
        if value.name and value not in names:
            names[value] = unique.claim(value.name)
    for node in nodes:
        for ports, label in ((node.inputs, "constant"), (node.outputs, node.type)):
            for port in ports:
                if port and port not in names:
                    names[port] = unique.claim(f"{node.scope}/{label}")


def _port(name: str, value: Value) -> onnx.ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(name, element_type, [_dimension(dim) for dim in value.shape])


def _dimension(dim: Dim) -> int | str | None:
    if isinstance(dim, int):
        return dim
    return None if depends_on_data(dim) else size_text(dim)

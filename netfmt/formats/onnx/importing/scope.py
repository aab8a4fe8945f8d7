"""What the names in a graph, a subgraph or a function body stand for."""

from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import onnx
from onnx import helper

from netfmt import limits
from netfmt.errors import GraphError
from netfmt.formats.onnx.file import NESTING, domain_of, opsets_of
from netfmt.formats.onnx.importing.values import Value


@dataclass(frozen=True)
class Scope:
    """`attributes` are those of the enclosing function's call.

    `owner` is the node that takes the blame inside the definition of a standard operator. `repeats` is how often
    the loops around it will still convert this graph.
    """

    values: ChainMap[str, Value]
    opsets: Mapping[str, int]
    depth: int = 0
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    owner: onnx.NodeProto | None = None
    repeats: int = 1

    def __post_init__(self) -> None:
        limits.check(NESTING, self.depth, limits.NESTING_DEPTH)

    def __getitem__(self, name: str) -> Value:
        if name and name not in self.values:
            raise GraphError(f'value "{name}" is used before anything computes it')
        return self.values[name] if name else None

    def inside_subgraph(self, values: dict[str, Value], repeats: int) -> "Scope":
        return replace(self, values=self.values.new_child(values), depth=self.depth + 1, repeats=self.repeats * repeats)

    def inside_function(self, function: onnx.FunctionProto, call: onnx.NodeProto) -> "Scope":
        values = dict.fromkeys(function.input) | {port: self[name] for port, name in zip(function.input, call.input)}
        attributes = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
        opsets = {**self.opsets, **opsets_of(function.opset_import)}
        return Scope(ChainMap(values), opsets, self.depth + 1, attributes, self.owner, self.repeats)

    def resolved(self, node: onnx.NodeProto) -> onnx.NodeProto:
        """The node with its function's attributes in the place of references, and no absent names at the end."""
        inputs = trimmed("" if self[name] is None else name for name in node.input)
        outputs = [name or f"unused {index}" for index, name in enumerate(trimmed(node.output))]
        result = helper.make_node(node.op_type, inputs, outputs, node.name, domain=domain_of(node.domain))
        for attribute in node.attribute:
            if given := self.attributes.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
                result.attribute.append(given)
                result.attribute[-1].name = attribute.name
        return result


def trimmed(names: Iterable[str]) -> list[str]:
    kept = list(names)
    while kept and not kept[-1]:
        kept.pop()
    return kept

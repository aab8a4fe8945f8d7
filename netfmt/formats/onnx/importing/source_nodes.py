"""Keeps a node as it is, where netfmt has no form of its own for it. Only ONNX can then be the target."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import onnx
from onnx import helper

from netfmt.errors import GraphError, UnsupportedError
from netfmt.formats.onnx.importing.node import AsVariable
from netfmt.formats.onnx.importing.signatures import inferred_types, schema_of
from netfmt.formats.onnx.importing.values import Constant, TensorValue, require_computable
from netfmt.graph.dims import Dim, Shape, data_size
from netfmt.graph.operators import source  # noqa: F401 - defines the operator
from netfmt.graph.shapes.checks import from_start
from netfmt.graph.variable import Variable, apply

_OLDEST_WRITTEN = 11
# The opsets in which an operator changed its meaning, and not only what it accepts.
_CHANGES = {"DFT": 20, "GridSample": 20, "GroupNormalization": 21, "Resize": 11, "RoiAlign": 16}
_CHANGES |= dict.fromkeys(("Hardmax", "LogSoftmax", "Softmax"), 13)


def source_node(
    node: onnx.NodeProto,
    opset: int,
    inputs: Sequence[TensorValue | None],
    variable: AsVariable,
    reason: str,
    sizes: Sequence[Dim] = (),
    shapes: Sequence[Shape] = (),
    decompose: Callable[..., Sequence[Variable]] | None = None,
) -> Sequence[Variable]:
    """`reason`, `sizes` and `decompose` are for other targets. `shapes` are the results', if they are known."""
    node = _without_defaults(node, opset)
    types = inferred_types(node, schema_of(node.op_type, "", opset), {"": opset}, inputs)
    results = []
    for index, (dtype, inferred) in enumerate(types):
        dims = shapes[index] if shapes else _partial_shape(node, inputs, inferred)
        if dims is None:
            raise UnsupportedError(f"{reason}, and not even the rank of its result is known")
        shape = tuple(data_size() if dim is None else dim for dim in dims)
        results.append((shape, require_computable(dtype, "its result")))
    if not (opsets := _opsets(node, opset, inputs)):
        raise UnsupportedError(f"{reason}, and its form in opset {opset} is too old to be written")
    attributes: dict[str, Any] = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    arguments = {"operator": node.op_type, "attributes": attributes, "opsets": opsets, "results": tuple(results)}
    elsewhere = {"reason": reason, "sizes": tuple(sizes)} | ({"decompose": decompose} if decompose else {})
    return apply("SourceNode", [x and variable(x) for x in inputs], arguments | elsewhere)


def _without_defaults(node: onnx.NodeProto, opset: int) -> onnx.NodeProto:
    """An older opset may lack an attribute, and that does no harm where it has its default."""
    known = schema_of(node.op_type, "", opset).attributes
    plain = helper.make_node(node.op_type, node.input, node.output)
    for attribute in node.attribute:
        default = known[attribute.name].default_value
        if not default.type or helper.get_attribute_value(default) != helper.get_attribute_value(attribute):
            plain.attribute.append(attribute)
    return plain


def _opsets(node: onnx.NodeProto, opset: int, inputs: Sequence[TensorValue | None]) -> tuple[int, ...]:
    """Those in which the node is valid, and means what it does in `opset`."""
    change = _CHANGES.get(node.op_type, 0)
    is_valid: dict[int, bool] = {}
    found = []
    for other in range(_OLDEST_WRITTEN, onnx.defs.onnx_opset_version() + 1):
        with contextlib.suppress(UnsupportedError, GraphError):
            schema = schema_of(node.op_type, "", other)
            if schema.since_version not in is_valid:
                is_valid[schema.since_version] = False
                inferred_types(node, schema, {"": other}, inputs)
                is_valid[schema.since_version] = (other >= change) == (opset >= change)
            if is_valid[schema.since_version]:
                found.append(other)
    return tuple(found)


def _partial_shape(
    node: onnx.NodeProto, inputs: Sequence[TensorValue | None], inferred: Sequence[Dim | None] | None
) -> Sequence[Dim | None] | None:
    """What onnx inferred, and what it leaves out. None stands for a size, or a rank, that only the data tells."""
    x, *others = [*inputs, None, None, None]
    if (
        x
        and node.op_type == "Slice"
        and (starts := others[0])
        and (others[2] is None or isinstance(others[2], Constant))
    ):
        axes = others[2].array.tolist() if others[2] else range(int(starts.shape[0]))
        cut = {from_start(axis, len(x.shape)) for axis in axes}
        return [None if axis in cut else dim for axis, dim in enumerate(x.shape)]
    if inferred is not None or x is None:
        return inferred
    if node.op_type in ("ConstantOfShape", "Reshape"):
        return [None] * int((others[0] or x).shape[0])
    keeps_axes = node.op_type.startswith("Reduce") and not any(each.name == "keepdims" for each in node.attribute)
    if keeps_axes or node.op_type in ("Pad", "Resize", "Slice", "Split", "Tile", "TopK"):
        return [None] * len(x.shape)
    return None

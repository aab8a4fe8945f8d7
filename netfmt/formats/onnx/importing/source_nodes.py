"""Keeps a node as it is, where netfmt has no form of its own for it. Only ONNX can then be the target."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import onnx
from onnx import helper

from netfmt import limits
from netfmt.errors import GraphError, UnsupportedError
from netfmt.formats.onnx.importing.node import AsVariable
from netfmt.formats.onnx.importing.signatures import inferred_types, schema_of
from netfmt.formats.onnx.importing.values import Constant, TensorValue, require_computable
from netfmt.graph.build.constants import known_values
from netfmt.graph.dims import Dim, Shape, always_at_least, data_size, is_fixed
from netfmt.graph.operators import source  # noqa: F401 - defines the operator
from netfmt.graph.shapes.checks import from_start
from netfmt.graph.variable import Variable, apply, producer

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
    variables = [variable(x) if x else None for x in inputs]
    results = []
    for index, (dtype, inferred) in enumerate(types):
        dims = shapes[index] if shapes else _given_shape(node, variables) or _partial_shape(node, inputs, inferred)
        if dims is None:
            raise UnsupportedError(f"{reason}, and not even the rank of its result is known")
        shape = tuple(data_size() if dim is None else dim for dim in dims)
        results.append((shape, require_computable(dtype, "its result")))
    if not (opsets := _opsets(node, opset, inputs)):
        raise UnsupportedError(f"{reason}, and its form in opset {opset} is too old to be written")
    attributes: dict[str, Any] = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    arguments = {"operator": node.op_type, "attributes": attributes, "opsets": opsets, "results": tuple(results)}
    elsewhere = {"reason": reason, "sizes": tuple(sizes)} | ({"decompose": decompose} if decompose else {})
    return apply("SourceNode", variables, arguments | elsewhere)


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


def _given_shape(node: onnx.NodeProto, inputs: Sequence[Variable | None]) -> list[Dim | None]:
    """The sizes that are known in an input which lists those of the result. Most often only one or two are not."""
    position = {"ConstantOfShape": 0, "Reshape": 1, "Resize": 3}.get(node.op_type, len(inputs))
    is_plain = not any(each.name in ("axes", "keep_aspect_ratio_policy") for each in node.attribute)
    if not is_plain or position >= len(inputs) or not (shape := inputs[position]) or not is_fixed(shape.shape):
        return []
    limits.check("the length of a shape", int(shape.size), limits.RANK)
    sizes: list[Dim | None] = []
    parts = [shape]
    while parts:
        call, known = producer(part := parts.pop()), known_values(part)
        if call and call.type in ("Concatenate", "Reshape") and part.ndim < 2:
            parts += reversed(call.present_inputs)
        elif call and call.type == "Size":
            sizes.append(call.arguments["size"])
        else:
            sizes += [None] * int(part.size) if known is None else known.ravel().tolist()
    return [size if size is not None and always_at_least(size, 1) else None for size in sizes]  # 0 and -1 are codes


def _partial_shape(
    node: onnx.NodeProto, inputs: Sequence[TensorValue | None], inferred: Sequence[Dim | None] | None
) -> Sequence[Dim | None] | None:
    """What onnx inferred, and what it leaves out. None stands for a size, or a rank, that only the data tells."""
    padded: list[TensorValue | None] = [*inputs, None, None, None, None]
    x, second, _, given_axes = padded[:4]
    if x and second and node.op_type == "Slice" and isinstance(given_axes, Constant | None):
        axes = given_axes.array.tolist() if given_axes else range(int(second.shape[0]))
        cut = {from_start(axis, len(x.shape)) for axis in axes}
        return [None if axis in cut else dim for axis, dim in enumerate(x.shape)]
    if inferred is not None or x is None:
        return inferred
    keeps_axes = node.op_type.startswith("Reduce") and not any(each.name == "keepdims" for each in node.attribute)
    if keeps_axes or node.op_type in ("Pad", "Resize", "Slice", "Split", "Tile", "TopK"):
        return [None] * len(x.shape)
    return None

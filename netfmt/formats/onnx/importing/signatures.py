"""What the onnx package knows about an operator: its schema, its result types and its function body."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import onnx
from onnx import defs, helper, numpy_helper

from netfmt.errors import GraphError, UnsupportedError
from netfmt.formats.onnx.cutting import shape_of
from netfmt.formats.onnx.file import ONNX_ERRORS, SHAPE_ELEMENTS, one_line
from netfmt.formats.onnx.importing.values import Constant, TensorValue
from netfmt.formats.onnx.tensors import dtype_of
from netfmt.graph.dims import Dim, Shape
from netfmt.graph.dtypes import DType

OLDEST_OPSET = 7


class Result(NamedTuple):
    """`shape` is None unless every size is known."""

    dtype: DType
    shape: Shape | None


# A dtype and a shape, with None for a size or a rank that is not known.
PartialType = tuple[DType, tuple[Dim | None, ...] | None]


def partial_type(value_type: onnx.TypeProto, sizes: Mapping[str, Dim]) -> PartialType:
    """`sizes` has the meaning of the names of dimensions."""
    dtype, shape = dtype_of(value_type.tensor_type.elem_type or onnx.TensorProto.FLOAT), shape_of(value_type)
    return dtype, None if shape is None else tuple(dim if isinstance(dim, int) else sizes.get(dim) for dim in shape)


def as_result(dtype: DType, dims: Sequence[Dim | None] | None) -> Result:
    known = tuple(dim for dim in dims or () if dim is not None)
    return Result(dtype, known if dims is not None and len(known) == len(dims) else None)


def _onnx_type(value: TensorValue, names: dict[Dim, str]) -> onnx.TypeProto:
    """Each free size that has no name in `names` gets one."""
    dims = [dim if isinstance(dim, int) else names.setdefault(dim, f"size {len(names)}") for dim in value.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), dims)


@functools.lru_cache(maxsize=1024)
def schema_of(operator: str, domain: str, opset: int) -> defs.OpSchema:
    try:
        schema = defs.get_schema(operator, opset, domain)
    except (defs.SchemaError, TypeError):
        reason = "it is no standard operator" if domain else f"opset {opset} has no such operator"
        raise UnsupportedError(reason) from None
    if not domain and opset < OLDEST_OPSET and schema_of(operator, "", OLDEST_OPSET).since_version > opset:
        raise UnsupportedError(f"its form in opset {opset} is too old. onnx.version_converter updates a model")
    return schema


def inferred_types(
    node: onnx.NodeProto, schema: defs.OpSchema, opsets: Mapping[str, int], inputs: Sequence[TensorValue | None]
) -> list[PartialType]:
    """One for each output. This also checks the node against its schema."""
    present = {name: value for name, value in zip(node.input, inputs) if value}
    names: dict[Dim, str] = {}
    types = {name: _onnx_type(value, names) for name, value in present.items()}
    if node.op_type == "STFT" and len(dims := types[node.input[0]].tensor_type.shape.dim) == 2:
        dims.add(dim_value=1)  # PyTorch leaves the last axis of a real signal out, and ONNX Runtime lets it
    data = {
        name: numpy_helper.from_array(value.array)
        for name, value in present.items()
        if isinstance(value, Constant) and value.tensor.size <= SHAPE_ELEMENTS
    }
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    try:
        results = onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=imports)
    except ONNX_ERRORS as error:
        shapes = ", ".join(str(value.shape) for value in present.values())
        raise GraphError(one_line(error) + (f". Its inputs have the shapes {shapes}" if shapes else "")) from None
    types_by_output = [results.get(name, onnx.TypeProto()) for name in node.output]
    for index, result in enumerate(types_by_output):
        if not result.tensor_type.elem_type:  # some schemas leave the types to their function body
            port = schema.outputs[min(index, len(schema.outputs) - 1)]
            alike = [name for name, other in zip(node.input, schema.inputs) if name and other.type_str == port.type_str]
            if alike:
                result.tensor_type.elem_type = types[alike[0]].tensor_type.elem_type
            elif port.types == {"tensor(bool)"}:
                result.tensor_type.elem_type = onnx.TensorProto.BOOL
    return [partial_type(result, {name: dim for dim, name in names.items()}) for result in types_by_output]


def has_body(schema: Any) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


def body_of(node: onnx.NodeProto, schema: Any, opset: int, inputs: Sequence[TensorValue | None]) -> onnx.FunctionProto:
    """The operator's definition in terms of other operators."""
    if schema.has_function:
        data = schema.get_function_with_opset_version(_nearest(schema.function_opset_versions, opset))
    else:
        names: dict[Dim, str] = {}
        types = [(_onnx_type(value, names) if value else onnx.TypeProto()).SerializeToString() for value in inputs]
        version = _nearest(schema.context_dependent_function_opset_versions, opset)
        data = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
    body = onnx.FunctionProto.FromString(data)
    if not body.node:
        raise UnsupportedError("ONNX does not define it for these arguments in terms of other operators")
    for name, attribute in schema.attributes.items():
        if attribute.default_value.type:
            body.attribute_proto.append(attribute.default_value)
            body.attribute_proto[-1].name = name
    return body


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))

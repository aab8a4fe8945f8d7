"""Describes an ONNX file in its own terms."""

import contextlib
import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import helper

from netfmt.errors import NetfmtError
from netfmt.formats.onnx.cutting import batch_name, names_read, shape_of, shaped
from netfmt.formats.onnx.file import ONNX_ERRORS, OnnxFile, name_of, nodes_within, opsets_of, type_of
from netfmt.formats.onnx.tensors import decoded, dtype_of
from netfmt.formats.options import ReadOptions
from netfmt.graph.names import UniqueNames
from netfmt.io.files import Source
from netfmt.model.outline import GraphOutline, Layer, Outline

_SHOWN_ELEMENTS = 8


def describe(sources: Sequence[Source], options: ReadOptions) -> Outline:
    file = shaped(OnnxFile.open(sources, options.weights), options.input_shapes)
    source, names = file.proto.graph, UniqueNames()
    functions = _function_digests(file.proto.functions)
    graph = GraphOutline(
        source.name,
        inputs=[value.name for value in source.input],
        outputs=[value.name for value in source.output],
        layers=[_layer(node, names.claim(name_of(node)), functions) for node in source.node],
    )
    used = {name for layer in graph.layers for name in layer.inputs} | set(graph.outputs)
    graph.weights = [name for name in file.weights if name in used]
    problems = [str(problem) for problem in file.problems.values()]
    types: dict[str, onnx.TypeProto] = {}
    try:
        types = file.inferred_types(strict=True)
    except NetfmtError as error:
        problems.append(str(error))
        with contextlib.suppress(NetfmtError):
            types = file.inferred_types()
    symbols: dict[int | str, str] = {batch_name(source) or "B": "B"}
    for name, value_type in types.items():
        if (shape := shape_of(value_type)) is not None:
            graph.shapes[name] = tuple("?" if str(dim).startswith("unk__") else symbols.get(dim, dim) for dim in shape)
        with contextlib.suppress(NetfmtError):
            graph.dtypes[name] = dtype_of(value_type.tensor_type.elem_type).name
    for name, tensor in file.weights.lazy_items():
        graph.shapes[name], graph.dtypes[name] = tensor.shape, tensor.dtype.name
    opset = opsets_of(file.proto.opset_import).get("")
    kind = f"ONNX model, opset {opset}" if opset else "ONNX model"
    return Outline("onnx", kind, [graph], file.weights, file.sizes, file.metadata, problems=problems)


def _function_digests(functions: Sequence[onnx.FunctionProto]) -> dict[str, str]:
    """For each of the model's own functions, one digest of them all, since they can call each other."""
    ordered = sorted(functions, key=lambda function: (function.domain, function.name, function.overload))
    digest = _digest("own functions", onnx.ModelProto(functions=ordered))
    return {f"{function.domain}.{function.name}": digest for function in functions}


def _layer(node: onnx.NodeProto, name: str, functions: Mapping[str, str]) -> Layer:
    captured = [value for value in dict.fromkeys(names_read(node)) if value not in node.input]
    arguments = {}
    for attribute in node.attribute:
        try:
            arguments[attribute.name] = _plain(helper.get_attribute_value(attribute))
        except (NetfmtError, *ONNX_ERRORS):
            arguments[attribute.name] = _digest("damaged attribute", attribute)
    for inner in nodes_within([node]):
        if type_of(inner) in functions:
            arguments["function"] = functions[type_of(inner)] + inner.overload
    return Layer(name, type_of(node), [*node.input, *captured], [value for value in node.output if value], arguments)


def _plain(value: Any) -> Any:
    """An attribute's value as JSON can hold it. A large one is a few words and a digest."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, onnx.GraphProto):
        return _digest(f"graph of {len(value.node)} nodes", value)
    if not isinstance(value, onnx.TensorProto):
        return _digest(type(value).__name__, value)
    array = decoded(value)
    if array.size <= _SHOWN_ELEMENTS and array.dtype.kind in "biuf":
        return f"{array.dtype} {array.tolist()}"
    return _digest(f"{array.dtype} {array.shape}", onnx.numpy_helper.from_array(array))


def _digest(summary: str, message: Any) -> str:
    return f"{summary} #{hashlib.sha256(message.SerializeToString(deterministic=True)).hexdigest()[:12]}"
